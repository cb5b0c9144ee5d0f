"""Runs one program on the reference and on the device under test, and compares."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import ml_dtypes
import numpy as np

import tccrt

from .program import DENSE, TILED, Input, Program
from .values import NARROW, SMALLEST, ULP, Value

NUMPY_TYPES: dict[str, Any] = {
    "bool": np.bool_, "i8": np.int8, "u8": np.uint8, "i32": np.int32, "i64": np.int64,
    "f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2, "f16": np.float16,
    "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
#: Bytes around each tensor that no kernel may write, and what they hold.
MARGIN, UNTOUCHED = 256, 0x5A
PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"

#: Values to force on a field of a schedule whose present value is one of them.
ALTERNATIVES = [
    ("shuffle", "tree"),
    ("two_pass", "cooperative", "atomic"),
    ("plain", "longest", "paired"),
]


@dataclass(frozen=True)
class Verdict:
    outcome: str
    message: str = ""

    @property
    def kind(self) -> str:
        """The same for failures that probably have one cause."""
        line = self.message.partition("\n")[0]
        return self.outcome + re.sub(r"[\d.]+|`[^`]*`|'[^']*'|\[.*\]", "", line)[:80]


class Mismatch(Exception):
    pass


class Buffer:
    """A tensor in one of the layouts, inside a larger allocation."""

    def __init__(self, dtype: str, shape: Sequence[int], layout: str) -> None:
        self.dtype, self.shape, self.layout = dtype, tuple(shape), layout if shape else DENSE
        outer = list(shape)
        if self.layout in ("padded", "strided"):
            outer[-1] = outer[-1] + 3 if layout == "padded" else 2 * outer[-1]
        self.outer = outer[::-1] if layout == "transposed" else outer
        width = np.dtype(NUMPY_TYPES[dtype]).itemsize
        self.start = MARGIN + width * (layout == "offset")
        size = self.start + int(np.prod(outer)) * width + MARGIN
        raw = np.full(size + MARGIN, UNTOUCHED, np.uint8)
        self.bytes = raw[-raw.ctypes.data % MARGIN :][:size]
        self.array = self.view_of(self.bytes)

    def view_of(self, memory: Any) -> Any:
        whole = memory[self.start : -MARGIN].view(NUMPY_TYPES[self.dtype]).reshape(self.outer)
        if self.layout == "repeated":
            return np.lib.stride_tricks.as_strided(
                whole.view(f"u{whole.itemsize}"), strides=(0, *whole.strides[1:])
            ).view(whole.dtype)
        if self.layout == "transposed":
            return whole.T
        if self.layout == "padded":
            return whole[..., :-3]
        step = {"reversed": -1, "strided": 2}.get(self.layout)
        return whole[..., ::step] if step else whole

    def describe(self, device: str, base: int) -> tccrt.Tensor:
        offset = self.array.ctypes.data - self.bytes.ctypes.data if self.array.size else self.start
        strides = [stride // self.array.itemsize for stride in self.array.strides]
        return tccrt.view(base + offset, device, self.dtype, self.shape, strides)

    def was_overrun(self) -> bool:
        expected = np.full_like(self.bytes, UNTOUCHED)
        bits = f"u{self.array.itemsize}"
        self.view_of(expected).view(bits)[...] = self.array.view(bits)
        return not np.array_equal(expected, self.bytes)


def draw(spec: Input, value: Value, seed: Sequence[int]) -> Buffer:
    random, shape = np.random.default_rng(seed), [extent.size for extent in value.shape]
    if value.is_float:
        data = np.asarray(random.integers(-16, 17, shape) / 4)
    else:
        low, high = {"bool": (0, 2), "u8": (0, 9)}.get(spec.dtype, (-4, 5))
        data = np.asarray(random.integers(low, high, shape))
    if spec.has_nan and value.is_float and data.size:
        data.flat[random.integers(data.size)] = np.nan
    buffer = Buffer(spec.dtype, shape, spec.layout)
    buffer.array[...] = data.astype(NUMPY_TYPES[spec.dtype])
    return buffer


def draw_inputs(program: Program, values: dict[int, Value]) -> list[Buffer]:
    return [draw(spec, values[i], (program.seed, i)) for i, spec in program.inputs().items()]


def compare(got: Any, want: Any, value: Value) -> None:
    if value.is_float:
        got, want = got.astype(np.float64), want.astype(np.float64)
        relative = value.relative + ULP[value.dtype] * (1 + value.relative)
        absolute = 1.5 * value.error + SMALLEST[value.dtype]
        rtol, atol = (1.2 * relative, absolute) if value.slack else (0, 0)
        wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    else:
        wrong = got != want
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise Mismatch(
            f"wrong values\n{wrong.sum()} of {wrong.size}; at {at} got {got[at]}, "
            f"expected {want[at]} within {value.slack:.2g}"
        )


class Executor:
    def __init__(self, library: tccrt.Library, device: str, nvrtc: bool) -> None:
        self.library, self.device, self.nvrtc = library, device, nvrtc

    @contextlib.contextmanager
    def placed(self, buffer: Buffer, device: str) -> Iterator[tccrt.Tensor]:
        """The buffer in the device's memory, and afterwards back in the host's."""
        if device != "cuda":
            yield buffer.describe(device, buffer.bytes.ctypes.data)
            return
        gpu, size = tccrt.Device(tccrt.DEVICES.index(device)), ctypes.c_size_t(buffer.bytes.size)
        host, memory = ctypes.c_void_p(buffer.bytes.ctypes.data), ctypes.c_void_p()
        self.library.call("allocate", gpu, size, ctypes.byref(memory))
        try:
            self.library.call("copy", gpu, memory, host, size, None)
            yield buffer.describe(device, memory.value or 0)
            self.library.call("copy", gpu, host, memory, size, None)
        finally:
            self.library.c.tcc_deallocate(gpu, memory)

    def run(
        self, function: tccrt.Function, device: str, inputs: list[Buffer], results: list[Buffer]
    ) -> None:
        with contextlib.ExitStack() as stack:
            views = {b: stack.enter_context(self.placed(b, device)) for b in {*inputs, *results}}
            function.run(tccrt.make_call([views[b] for b in inputs], [views[b] for b in results]))

    def compile(self, program: Program) -> tccrt.Function:
        arch = None if self.device == "cuda" else program.arch or "sm_90"
        return tccrt.Function(self.library, program.source(), program.settings, arch=arch)

    def emit(self, program: Program, output: int) -> bytes:
        # Nothing is read through these addresses. Only their alignment counts.
        buffers = draw_inputs(program, program.values())
        call = tccrt.make_call([b.describe(self.device, b.bytes.ctypes.data) for b in buffers])
        return self.compile(program).emit(call, output)

    def check(self, function: tccrt.Function, program: Program) -> None:
        values, rough = program.values(), program.values(approximate=True)
        inputs, returned = draw_inputs(program, values), [values[i] for i in program.results]
        specs = [(value.dtype, [extent.size for extent in value.shape]) for value in returned]
        expected = [Buffer(*spec, DENSE) for spec in specs]
        self.run(tccrt.Function(self.library, program.source()), "cpu", inputs, expected)

        results = [Buffer(*spec, program.result_layout) for spec in specs]
        for buffer in inputs if program.in_place else []:
            if (buffer.dtype, list(buffer.shape)) == specs[0] and buffer.layout != "repeated":
                results[0] = buffer
        self.run(function, self.device, inputs, results)
        for position, got, want in zip(program.results, results, expected):
            if got.was_overrun():
                raise Mismatch("memory outside a result was written")
            compare(got.array, want.array, (rough if got.dtype in NARROW else values)[position])

    def judge(self, program: Program) -> Verdict:
        try:
            with np.errstate(all="ignore"):
                function = self.compile(program)
                for call in program.calls():
                    self.check(function, call)
            if self.nvrtc:
                self.emit(program, tccrt.OUTPUT_CUBIN)
        except Mismatch as error:
            return Verdict(FAILED, str(error))
        except tccrt.TccError as error:
            forced = any("=" in word and word not in TILED for word in program.settings)
            unbound = tccrt.NO_SPECIALIZE in program.settings
            refused = forced and error.refuses_schedule
            needs_size = unbound and error.status == tccrt.ERROR_PROGRAM and "-D " in str(error)
            return Verdict(SKIPPED if refused or needs_size else FAILED, str(error))
        return Verdict(PASSED)

    def force_schedule(self, program: Program) -> Program:
        """Changes one or two of the fields that the program's schedules print."""
        text = self.emit(program, tccrt.OUTPUT_SCHEDULED).decode()
        choices = " ".join(re.findall(r"^\s*(?:target|schedule) .*", text, re.MULTILINE))
        fields = {"fuse": "1", **dict(re.findall(r"\b([a-z_]+)=(\w+)", choices))}
        random, forced = Random(program.seed), []
        for name in random.sample(sorted(fields), min(random.randint(1, 2), len(fields))):
            if (value := fields[name]).isdigit():
                number = int(value)
                others = (
                    [1 - number, 1 - number, 2]
                    if number < 2
                    else [1, number // 2, number * 2, number // 4]
                )
                forced.append(f"{name}={random.choice(others)}")
            forced += [f"{name}={random.choice(g)}" for g in ALTERNATIVES if value in g]
        return replace(program, settings=program.settings + tuple(forced))
