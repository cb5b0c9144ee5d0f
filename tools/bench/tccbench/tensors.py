"""Draws a case's inputs, and checks results against the reference."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

import tccrt

from .formulas import FORMULAS, KEYED, SCORES, Tensor
from .workloads import Case, Input, directives

DTYPES = {
    "bool": torch.bool, "i8": torch.int8, "u8": torch.uint8, "i16": torch.int16,
    "u16": torch.uint16, "i32": torch.int32, "u32": torch.uint32, "u64": torch.uint64,
    "i64": torch.int64, "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2,
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
}  # fmt: skip
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

#: As in the acceptance tests: an element may be off by this share of its own size plus the
#: result's typical size, and the whole result by half of it in norm.
TOLERANCE = {
    DTYPES[name]: share
    for name, share in (
        ("f64", 1e-11), ("f32", 2e-5), ("f16", 3e-3), ("bf16", 2e-2), ("f8e4m3", 0.13),
        ("f8e5m2", 0.26),
    )
}  # fmt: skip


class WrongResult(Exception):
    pass


class WrongElements(WrongResult):
    """Of a result that is right in norm."""


def draw(spec: Input, case: Case, device: str) -> Tensor:
    scope = {
        **case.bindings,
        "normal": lambda: torch.randn(spec.shape, device=device),
        "uniform": lambda a, b: torch.empty(spec.shape, device=device).uniform_(a, b),
        "integers": lambda a, b: torch.randint(a, b, spec.shape, device=device),
    }
    return lay_out(eval(spec.recipe, scope).to(DTYPES[spec.dtype]), case)


def lay_out(x: Tensor, case: Case) -> Tensor:
    is_asked = x.ndim == 4 and "channels-last" in directives(case.path, "layout")
    return x.contiguous(memory_format=torch.channels_last) if is_asked else x


def draw_inputs(case: Case, device: str) -> list[Tensor | None]:
    torch.manual_seed(0)
    return [spec and draw(spec, case, device) for spec in case.inputs()]


def describe_inputs(case: Case) -> list[Tensor | None]:
    """The inputs' shapes and types, with no memory."""
    return [
        spec and lay_out(torch.empty(spec.shape, dtype=DTYPES[spec.dtype], device="meta"), case)
        for spec in case.inputs()
    ]


def make_call(
    device: str, arguments: Sequence[Tensor | None], results: Sequence[Tensor] = ()
) -> tccrt.Call:
    def view(x: Tensor) -> tccrt.Tensor:
        return tccrt.view(x.data_ptr(), device, DTYPE_NAMES[x.dtype], x.shape, x.stride())

    given = [None if x is None else view(x) for x in arguments]
    return tccrt.make_call(given, [view(x) for x in results])


def as_list(results: Any) -> list[Tensor]:
    return list(results) if isinstance(results, tuple | list) else [results]


def reference(case: Case, inputs: Sequence[Tensor]) -> list[Tensor]:
    # These products would not fit in f64, and their inputs have 16 bits.
    precise = torch.float32 if case.family in ("attention", "folds", "windows") else torch.float64
    widened = [x.to(precise) if x.is_floating_point() else x for x in inputs]
    return as_list((FORMULAS | KEYED)[case.name](*widened, **case.constants()))


class Checker:
    def __init__(self, case: Case, inputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        self.score = functools.partial(SCORES[case.name], *inputs) if case.name in SCORES else None
        self.expected, self.is_random = expected, case.name in KEYED
        self.factor = float((directives(case.path, "tolerance") or ["1"])[0])
        self.input_tolerance = max((TOLERANCE.get(x.dtype, 0.0) for x in inputs), default=0.0)
        self.rounds_operands = case.family != "memory"

    def check(self, results: Sequence[Tensor], is_peer: bool) -> float:
        """A peer may round every step to its inputs' type, so only its error in norm is bounded.

        Returns the largest such error.
        """
        largest = 0.0
        for index, (got, want) in enumerate(zip(results, self.expected, strict=True)):
            if got.shape != want.shape:
                raise WrongResult(f"result {index} has shape {got.shape}, not {want.shape}")
            if self.score:
                got, want = self.score(got), self.score(want)
            if is_peer and self.is_random:
                got, want = got.double().norm().to(got.dtype), want.norm()
            if not got.is_floating_point():
                if wrong := int((got != want).sum()):
                    raise WrongResult(f"{wrong} elements of result {index} are wrong")
                continue
            floor = self.input_tolerance if is_peer or self.rounds_operands else 0.0
            tolerance = self.factor * max(floor, TOLERANCE[got.dtype])
            want = want.double()
            error, size = (got.double() - want).abs_(), float(want.norm())
            share = float(error.norm()) / max(size, 1e-300)
            if not share <= tolerance / 2:
                raise WrongResult(f"result {index} is off by {share:.2g} in norm")
            largest = max(largest, share)
            typical = size / max(want.numel(), 1) ** 0.5
            if not is_peer and (wrong := int((error > (want.abs() + typical) * tolerance).sum())):
                raise WrongElements(f"{wrong} elements of result {index} are wrong")
        return largest
