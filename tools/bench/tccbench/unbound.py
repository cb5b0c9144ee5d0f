"""Times launchers that nvcc built with no size bound, beside the JIT's kernels for each size."""

from __future__ import annotations

import ast
import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tccrt

from . import tensors, timing, turns
from .results import Results
from .suites import Job
from .workloads import Case

#: How many times the JIT's time each family may take.
LIMITS = {"memory": 1.15, "matmul": 1.25, "attention": 1.25}
SCALARS: dict[str, Any] = {
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "int64_t": ctypes.c_int64,
}


def bound_for(case: Case) -> tuple[str, ...]:
    """Only the element type, and an attention's head size."""
    names = ("T", "D") if case.family == "attention" else ("T",)
    return tuple(f"{name}={value}" for name, value in case.bindings.items() if name in names)


class Launcher:
    def __init__(self, library: tccrt.Library, case: Case, folder: Path) -> None:
        function = tccrt.Function(library, case.path.read_text(), (), bound_for(case))
        source = function.emit(tccrt.make_call([]), tccrt.OUTPUT_LAUNCHER).decode()
        stem = folder / "_".join([case.name, *bound_for(case)])
        stem.with_suffix(".cu").write_text(source)
        flags = "".join(re.findall(r"no header: nvcc (\S+)", source)[:1])
        words = ["nvcc", flags, "-shared", "-Xcompiler=-fPIC", f"{stem}.cu", "-o", f"{stem}.so"]
        subprocess.run(words, check=True)
        name, parameters = re.findall(r'extern "C" int (\w+)_launch\((.*?)\)', source, re.DOTALL)[0]
        #: The type and the name of each, up to the workspace.
        self.parameters = [words.rsplit(maxsplit=1) for words in parameters.split(",")[:-2]]
        self.launch = ctypes.CDLL(f"{stem}.so")[f"{name}_launch"]
        self.count_bytes = ctypes.CDLL(f"{stem}.so")[f"{name}_workspace_bytes"]
        self.count_bytes.restype = ctypes.c_size_t

    def bind(self, case: Case) -> Callable[[list[Any]], None]:
        """A function of the inputs and the results."""
        entry = [n for n in ast.parse(case.path.read_text()).body if isinstance(n, ast.FunctionDef)]
        declared = entry[-1].args
        defaults = zip(reversed(declared.args), reversed(declared.defaults), strict=False)
        values = {p.arg: ast.literal_eval(value) for p, value in defaults} | case.bindings
        numbers = {
            name: SCALARS[kind.strip()](values[name])
            for kind, name in self.parameters
            if not name.startswith("*")
        }
        size = self.count_bytes(*(value for name, value in numbers.items() if name.isupper()))
        workspace = torch.empty(size, dtype=torch.uint8, device="cuda")

        def run(memory: list[Any]) -> None:
            addresses = (ctypes.c_void_p(x.data_ptr()) for x in [*memory, workspace])
            arguments = [
                numbers[n] if n in numbers else next(addresses) for _, n in self.parameters
            ]
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            if status := self.launch(*arguments, next(addresses), stream):
                raise tensors.WrongResult(f"the launcher returns {status}")

        return run


def prepare(library: tccrt.Library, case: Case) -> tuple[tccrt.Function, int]:
    function = tccrt.Function(library, case.path.read_text())
    return function, function.prepare(tensors.make_call("cuda", tensors.describe_inputs(case)))


def measure(
    case: Case, launcher: Launcher, function: tccrt.Function, scratch: int, budget_ms: float
) -> list[float]:
    """The microseconds of the JIT and of the launcher, whose results must agree."""
    first = tensors.draw_inputs(case, "cuda")
    sets = timing.count_sets(sum(x.nbytes for x in first if x is not None))
    arguments = [first, *([x if x is None else x.clone() for x in first] for _ in range(sets - 1))]
    inputs = [[x for x in given if x is not None] for given in arguments]
    specs = function.results(tensors.make_call("cuda", first))
    results = [
        [torch.empty(shape, dtype=tensors.DTYPES[kind], device="cuda") for kind, shape in specs]
        for _ in range(sets)
    ]
    workspace, launch = torch.empty(scratch, dtype=torch.uint8, device="cuda"), launcher.bind(case)

    def run_jit(i: int) -> None:
        call = tensors.make_call("cuda", arguments[i], results[i])
        call.workspace, call.workspace_bytes = workspace.data_ptr(), scratch
        call.stream = torch.cuda.current_stream().cuda_stream
        function.run(call)

    def run_launcher(i: int) -> None:
        launch(inputs[i] + results[i])

    run_jit(0)
    checker = tensors.Checker(case, inputs[0], [x.clone() for x in results[0]])
    for result in results[0]:
        result.flatten().view(torch.uint8).fill_(0xFF)
    run_launcher(0)
    checker.check(results[0], is_peer=False)
    recordings = [timing.record(run, sets) for run in (run_jit, run_launcher)]
    return timing.time_in_turns(recordings, budget_ms)


def run(jobs: list[Job], library_path: Path, output: Path, budget_ms: float) -> bool:
    """Whether every case is right and within its limit."""
    library, rows = tccrt.Library(library_path), {}
    cases = list(dict.fromkeys(job.case for job in jobs))
    programs = {(case.path, bound_for(case)): case for case in cases}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        built = pool.map(lambda case: Launcher(library, case, Path(folder)), programs.values())
        functions = list(pool.map(lambda case: prepare(library, case), cases))
        launchers = dict(zip(programs, built, strict=True))

    torch.cuda.set_stream(torch.cuda.Stream())
    for case, (function, scratch) in zip(cases, functions, strict=True):
        row: dict[str, Any] = {"passes": False}
        try:
            launcher = launchers[case.path, bound_for(case)]
            jit, nvcc = turns.with_room(
                partial(measure, case, launcher, function, scratch, budget_ms)
            )
            row |= {"jit": jit, "nvcc": nvcc, "passes": nvcc <= LIMITS[case.family] * jit}
            verdict = f"JIT {jit:.1f} us, nvcc {nvcc:.1f} us, {nvcc / jit:.2f}x"
        except tensors.WrongResult as error:
            verdict = row["error"] = str(error)
        print(f"{case}: {verdict}{'' if row['passes'] else '  MISSED'}", flush=True)
        rows[str(case)] = row
        Results(figures={"unbound": rows}).save(output)
    print(f"{sum(row['passes'] for row in rows.values())} of {len(rows)} within their limits")
    return all(row["passes"] for row in rows.values())
