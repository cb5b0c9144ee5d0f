"""Runs random TX programs as generated kernels, compares them with the reference interpreter or
with NumPy, and prints a reduced program for each kind of disagreement. A seed always gives the
same program."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import tccrt

from .execute import FAILED, PASSED, SKIPPED, Executor, Verdict
from .generate import generate
from .program import Program
from .shrink import shrink

FORK = multiprocessing.get_context("fork")


class Sandbox:
    """An Executor in a child process, so that a crash or a hang is one more verdict."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.child: Any = None

    def serve(self, connection: Connection, log: int) -> None:
        self.connection.close()
        os.dup2(log, sys.stderr.fileno())
        executor = Executor(
            tccrt.Library(self.options.library), self.options.device, self.options.nvrtc
        )
        while True:
            method, program = connection.recv()
            connection.send(getattr(executor, method)(program))

    def start(self) -> None:
        self.connection, theirs = FORK.Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.child = FORK.Process(target=self.serve, args=(theirs, self.log.fileno()), daemon=True)
        self.child.start()
        theirs.close()

    def stop(self) -> str:
        """Gives the child's last words."""
        if not self.child:
            return ""
        self.child.kill()
        self.child.join()
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").splitlines()
        status, self.child = self.child.exitcode, None
        return "\n".join(reversed(lines[-6:])) or f"exit status {status}"

    def ask(self, method: str, program: Program) -> Any:
        if not self.child:
            self.start()
        self.connection.send((method, program))
        if not self.connection.poll(self.options.timeout):
            self.stop()
            return Verdict(FAILED, "timed out")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.child.join(1)
            return Verdict(FAILED, f"crashed: {self.stop()}")

    def judge(self, program: Program) -> Verdict:
        verdict = self.ask("judge", program)
        if verdict.outcome == FAILED and self.options.device == "cuda":
            self.stop()  # The context may be lost.
        return verdict


def test_seed(sandbox: Sandbox, seed: int) -> tuple[Program, Verdict]:
    """Every third program also runs with a forced schedule. That may be refused."""
    program = generate(seed, sandbox.options.large, sandbox.options.attention)
    verdict = sandbox.judge(program)
    if verdict.outcome == PASSED and seed % 3 == 0:
        forced = sandbox.ask("force_schedule", program)
        if isinstance(forced, Verdict):
            return program, forced
        if (second := sandbox.judge(forced)).outcome == FAILED:
            return forced, second
    return program, verdict


def report(sandbox: Sandbox, program: Program, verdict: Verdict) -> None:
    if sandbox.options.shrink and verdict.message != "timed out":
        program = shrink(program, lambda edited: sandbox.judge(edited).kind == verdict.kind)
        verdict = sandbox.judge(program)
    print(f"FAIL seed {program.seed}: {verdict.message}\n{program.describe()}", flush=True)


def test_seeds(options: argparse.Namespace, seeds: range) -> Counter[str]:
    sandbox = Sandbox(options)
    outcomes: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    for seed in seeds:
        program, verdict = test_seed(sandbox, seed)
        outcomes[verdict.outcome] += 1
        if verdict.outcome == FAILED:
            kinds[verdict.kind] += 1
            if kinds[verdict.kind] <= options.most:
                report(sandbox, program, verdict)
    sandbox.stop()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/fuzz/run", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("sim", "cuda", "cpu"), default="sim")
    add("--seed", type=int, default=0, help="of the first program")
    add("--count", type=int, default=300)
    add("--large", action="store_true", help="let every program have large tensors; slower")
    add("--attention", action="store_true", help="start every program with an attention")
    add("--nvrtc", action="store_true", help="also compile the CUDA of what is simulated")
    add("--jobs", type=int, default=1)
    add("--library", type=Path, default=tccrt.DEFAULT_LIBRARY)
    add("--timeout", type=float, default=120, help="seconds for one program")
    add("--most", type=int, default=3, help="programs that a job prints for one kind of failure")
    add("--no-shrink", dest="shrink", action="store_false", help="print failures as generated")
    add("--print", action="store_true", help="print the programs and run nothing")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    if options.print:
        for seed in seeds:
            print(generate(seed, options.large, options.attention).describe())
        return 0
    if not options.library.exists():
        parser.error(f"{options.library} is missing; run `tools/dev build`")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(options.jobs, FORK) as pool:
        os.environ["TCC_CACHE_DIR"] = cache
        shares = [
            pool.submit(test_seeds, options, seeds[i :: options.jobs]) for i in range(options.jobs)
        ]
        outcomes = sum((share.result() for share in shares), Counter())
    print(f"{outcomes[PASSED]} passed, {outcomes[FAILED]} failed, {outcomes[SKIPPED]} need a size")
    return 0 if outcomes[PASSED] and not outcomes[FAILED] else 1
