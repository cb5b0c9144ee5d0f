"""Checks tcc against NVIDIA's own tools, on a GPU.

counters  compares what --explain predicts with what Nsight Compute (ncu) counts, and prints a table
sanitize  runs the examples under compute-sanitizer's memcheck and racecheck

The status is 1 if a count is off by more than 5%, or if a sanitizer finds a fault.
"""

import argparse
import csv
import itertools
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TOLERANCE = 0.05


@dataclass(frozen=True)
class Case:
    title: str
    entry: str
    sizes: str
    flags: str = ""
    #: Whether the assembler merges neighbouring shared accesses. tcc cannot foresee that, so the
    #: shared counts are shown as upper bounds and held to be no more than that.
    is_merged: bool = False

    def arguments(self) -> list[str]:
        defines = [f"-D{size}" for size in self.sizes.split()]
        return [str(HERE / "cases.tx"), f"--entry={self.entry}", *defines, *self.flags.split()]


CASES = [
    Case("pointwise", "pointwise", "M=2048 N=2048"),
    Case("every third column", "strided", "M=2048 N=1000"),
    Case("offset views", "offset", "M=2048 N=1026"),
    Case("row", "row", "M=2048 N=4096 T=bf16"),
    Case("row of 4097", "row", "M=2048 N=4097 T=bf16"),
    Case("column sum", "column", "M=4096 N=1024", is_merged=True),
    Case("f32 transpose", "transpose", "M=2048 N=2048 T=f32"),
    Case("f32 transpose, `pad=0`", "transpose", "M=2048 N=2048 T=f32", "--schedule pad=0", True),
    Case("bf16 transpose", "transpose", "M=2048 N=2048 T=bf16", is_merged=True),
    Case("bf16 transpose, `pad=0`", "transpose", "M=2048 N=2048 T=bf16", "--schedule pad=0", True),
    Case("f32 matmul", "matmul", "M=2048 N=2048 K=512 T=f32", "--matmul tcc"),
    Case("f32 matmul of 1025", "matmul", "M=1025 N=1025 K=1025 T=f32", "--matmul tcc"),
    Case("`mma.sync` matmul", "matmul", "M=2048 N=2048 K=512 T=bf16", "--schedule loop=mma"),
    Case("thin matmul", "linear", "M=8 N=4096 K=2048 T=bf16", "--matmul tcc"),
]


@dataclass(frozen=True)
class Counter:
    """The sum of `fields` of --explain's JSON should be `metric`, less `baseline` if given."""

    title: str
    fields: tuple[str, ...]
    metric: str
    baseline: str | None = None


# The banks' own counters (l1tex__data_bank_conflicts_*) also count the cycles lost to other users
# of the L1 cache, which depend on timing. Those taken by instruction do not.
WAVEFRONTS = "memory_l1_wavefronts_shared"
COUNTERS = [
    Counter(
        "load sectors", ("global_load_sectors",), "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
    ),
    Counter(
        "store sectors", ("global_store_sectors",), "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
    ),
    Counter("shared wavefronts", ("shared_load_wavefronts", "shared_store_wavefronts"), WAVEFRONTS),
    Counter(
        "bank conflicts",
        ("shared_load_conflicts", "shared_store_conflicts"),
        WAVEFRONTS,
        f"{WAVEFRONTS}_ideal",
    ),
]

#: The examples run at each of these sizes. Any other symbol, and `...`, is as large as M.
SIZES = [
    {"M": 67, "N": 1001, "K": 129, "B": 1, "H": 2},
    {"M": 136, "N": 4096, "K": 320, "B": 2, "H": 1},
]


class Failure(Exception):
    """A command that did not succeed, with what it printed."""


def output_of(command: list[str]) -> str:
    try:
        done = subprocess.run(command, text=True, capture_output=True, timeout=120, check=False)
    except subprocess.TimeoutExpired as error:
        raise Failure(str(error)) from error
    if done.returncode != 0:
        raise Failure((done.stdout + done.stderr).strip()[-1000:])
    return done.stdout


def parse_count(text: str | None) -> float:
    """NaN for a metric that this GPU or this ncu does not give."""
    number = re.match(r"[\d,]+", text or "")
    return float(number[0].replace(",", "")) if number else math.nan


def profile(options: argparse.Namespace, case: Case) -> list[dict[str, float]]:
    """The metrics of each kernel that the case launches."""
    metrics = {name for c in COUNTERS for name in (c.metric, c.baseline) if name}
    metrics.update(options.metric)
    ncu = ["ncu", "--clock-control=none", "--csv", "--page=raw", "--print-units=base"]
    tcc = [options.tcc, *case.arguments(), "--run", "--device=cuda"]
    report = output_of([*ncu, "--metrics", ",".join(metrics), *tcc])
    rows = csv.DictReader(line for line in report.splitlines() if line.startswith('"'))
    # The row of units has no ID.
    return [{name: parse_count(row.get(name)) for name in metrics} for row in rows if row["ID"]]


def compare(options: argparse.Namespace, case: Case) -> tuple[str, bool]:
    """The case's row of the table, over all its kernels, and whether every count agrees."""
    try:
        report = json.loads(output_of([options.tcc, *case.arguments(), "--explain", "--json"]))
        kernels, launches = report["kernels"], profile(options, case)
        if len(kernels) != len(launches):
            raise Failure(f"{len(kernels)} kernels were explained, and {len(launches)} ran")
    except Failure as failure:
        return f"| {case.title} | failed: {failure} |", False

    def measure(metric: str | None) -> float:
        return sum(launch[metric] for launch in launches) if metric else 0

    cells, agrees = [case.title], True
    for counter in COUNTERS:
        predicted = sum(kernel[field] for kernel in kernels for field in counter.fields)
        measured = measure(counter.metric) - measure(counter.baseline)
        is_close = abs(predicted - measured) <= TOLERANCE * measured
        is_bound = case.is_merged and counter.metric == WAVEFRONTS and measured < predicted
        note = "" if is_close else " (merged)" if is_bound else " (off)"
        cells.append(f"{predicted:,.0f} / {measured:,.0f}{note}")
        agrees &= is_close or is_bound
    cells += [f"{measure(metric):,.0f}" for metric in options.metric]
    return f"| {' | '.join(cells)} |", agrees


def check_counters(options: argparse.Namespace) -> bool:
    titles = ["program", *(counter.title for counter in COUNTERS), *options.metric]
    print("Predicted / measured:\n")
    print(f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    cases = [case for case in CASES if options.k in case.title]
    # ncu profiles one kernel at a time, under a lock of its own; only the rest overlaps.
    with ThreadPoolExecutor(options.jobs) as pool:
        agrees = bool(cases)
        for row, is_close in pool.map(lambda case: compare(options, case), cases):
            print(row, flush=True)
            agrees &= is_close
    return agrees


def write_inputs(example: Path, sizes: dict[str, int], folder: Path) -> list[str]:
    """Random tensors for the entry. Files, unlike -D, leave --no-specialize its run-time sizes."""

    def extent(axis: str) -> int:
        factors = [factor.strip() for factor in axis.split("*")]
        return math.prod(int(f) if f.isdigit() else sizes.get(f, sizes["M"]) for f in factors)

    parameters = f"\n{example.read_text()}".rsplit("\ndef ", 1)[1].split(")")[0]
    flags = []
    for name, dtype, axes in re.findall(r"(\w+): (\w+)\[(.*?)\]", parameters):
        values = np.random.default_rng(0).normal(size=[extent(axis) for axis in axes.split(",")])
        path = folder / f"{example.stem}-{sizes['N']}-{name}.npy"
        np.save(path, abs(values).astype(np.int32) if dtype[0] in "iu" else values.astype("f4"))
        flags.append(f"--in={name}={path}")
    return flags


def sanitize(title: str, tool: str, command: list[str]) -> bool:
    try:
        output_of(["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *command])
    except Failure as failure:
        print(f"{title}: {tool} FAILED\n{failure}", flush=True)
        return False
    return True


def check_examples(options: argparse.Namespace) -> bool:
    examples = [path for path in sorted(ROOT.glob("examples/*.tx")) if options.k in path.name]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        runs = []
        for example, sizes in itertools.product(examples, SIZES):
            tcc = [options.tcc, str(example), "--run", "--device=cuda", "--matmul=tcc"]
            tcc += write_inputs(example, sizes, Path(folder))
            for tool, flags in itertools.product(
                ["memcheck", "racecheck"], [[], ["--no-specialize"]]
            ):
                title = " ".join([example.name, str(sizes), *flags])
                runs.append(pool.submit(sanitize, title, tool, tcc + flags))
        clean = sum(run.result() for run in runs)
    print(f"{clean} of {len(runs)} runs of {len(examples)} examples are clean")
    return 0 < clean == len(runs)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/validate/run",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("check", choices=["counters", "sanitize"])
    parser.add_argument("--tcc", default=str(ROOT / "build/bin/tcc"), help="the compiler")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases that contain this")
    parser.add_argument("-j", "--jobs", type=int, default=8, help="processes at a time")
    parser.add_argument("--metric", action="append", default=[], help="also show this of ncu's")
    options = parser.parse_args()
    for program in (options.tcc, "ncu" if options.check == "counters" else "compute-sanitizer"):
        if not shutil.which(program):
            parser.error(f"cannot find {program}")
    check = check_counters if options.check == "counters" else check_examples
    return 0 if check(options) else 1


if __name__ == "__main__":
    sys.exit(main())
