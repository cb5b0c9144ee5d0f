"""Fits the constants of the cost model in lib/Cost.

measure TIMES.json [FILE.tx ...]  times each kernel of a seeded set of programs; needs a GPU and
                                  PyTorch. A further FILE.tx has its inputs listed in FILE.json,
                                  each with its `dtype`, `shape` and `strides`
solve TIMES.json                  prints the constants that fit best, the share of the kernels
                                  that they estimate within 25%, and the worst misses
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import multiprocessing
import os
import random
import re
import sys
import time
from pathlib import Path

import tccrt

from .solve import Samples, fit, read_constants, report
from .trials import Kernel, Trial, draw_trials, from_file

#: A larger plan would take too much of the time.
MOST_KERNELS, MOST_MICROSECONDS = 40, 6000


def explain_all(trials: list[Trial], library: Path, arch: str | None) -> list[list[Kernel]]:
    """On every core. It leaves the kernels in the disk cache."""
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        return pool.map(functools.partial(Trial.explain, library=library, arch=arch), trials, 1)


def save(path: Path, arch: str, trials: list[Trial]) -> None:
    entries = [dataclasses.asdict(trial) for trial in trials]
    path.write_text(json.dumps({"arch": arch, "constants": read_constants(), "trials": entries}))


def measure(options: argparse.Namespace) -> None:
    trials = draw_trials(options.seed) + [from_file(path) for path in options.programs]
    trials = [trial for trial in trials if re.search(options.k, trial.name)]
    # Whenever the time is up, those that are done are a fair sample.
    random.Random(options.seed).shuffle(trials)
    plans = explain_all(trials, options.library, options.arch if options.dry_run else None)

    from .timing import time_kernels

    library, timed = tccrt.Library(options.library), list[Trial]()
    deadline = time.monotonic() + options.seconds
    try:
        for trial, plan in zip(trials, plans):
            is_long = sum(kernel["estimated_us"] for kernel in plan) > MOST_MICROSECONDS
            if not 0 < len(plan) <= MOST_KERNELS or is_long or time.monotonic() > deadline:
                continue
            try:
                trial.kernels = time_kernels(trial, library, "cpu" if options.dry_run else "cuda")
                timed.append(trial)
            except tccrt.TccError as error:
                print(f"{trial.name}: {error}", file=sys.stderr)
    finally:
        save(options.times, options.arch, timed)
    kernels = sum(len(trial.kernels) for trial in timed)
    print(f"{kernels} kernels of {len(timed)} programs, out of {len(trials)}")


def recount(trials: list[Trial], library: Path, arch: str) -> None:
    """Counts the work again. A kernel keeps its time only if its plan still looks the same."""

    def outline(kernels: list[Kernel]) -> list[object]:
        return [(k["schedule_fields"], k["grid"], k["flops"], k["registers"]) for k in kernels]

    for trial, plan in zip(trials, explain_all(trials, library, arch)):
        is_same = outline(plan) == outline(trial.kernels)
        pairs = zip(plan, trial.kernels) if is_same else []
        trial.kernels = [{**new, "measured_us": old["measured_us"]} for new, old in pairs]


def solve(options: argparse.Namespace) -> None:
    saved = json.loads(options.times.read_text())
    trials, constants = [Trial(**entry) for entry in saved["trials"]], saved["constants"]
    if options.recount:
        recount(trials, options.library, saved["arch"])
        constants = read_constants()
    samples = Samples(trials, constants)
    if not samples.kernels:
        sys.exit(f"{options.times} has no kernel with a measured time")
    report(samples, fit(samples), options.misses)


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/bench/fit", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("action", choices=["measure", "solve"])
    add("times", type=Path)
    add("programs", type=Path, nargs="*")
    add("--library", type=Path, default=tccrt.DEFAULT_LIBRARY, help="a build of these sources")
    add("--arch", default="h100", help="measure: the GPU's name, as `tcc --arch` takes it")
    add("--seed", type=int, default=0, help="measure: chooses the sizes")
    add("--seconds", type=float, default=60, help="measure: stop timing after this long")
    add("-k", default="", metavar="REGEX", help="measure: only the programs that match")
    add("--dry-run", action="store_true", help="measure: with no GPU, and no times")
    add("--recount", action="store_true", help="solve: count the work again, with this build")
    add("--misses", type=int, default=20, help="solve: how many to list")
    options = parser.parse_args()
    (measure if options.action == "measure" else solve)(options)


if __name__ == "__main__":
    main()
