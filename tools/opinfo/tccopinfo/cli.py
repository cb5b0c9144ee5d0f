"""Runs PyTorch's OpInfo samples, forward and backward, through the backend of torch.compile, and
compares values, types, shapes and strides with eager's. Every operator has a turn before any has
its next, so a run that is cut short has still seen them all."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from .protocol import FAILED, PASSED, SKIPPED, UNTOUCHED, Case, Verdict

# PyTorch's samples start CUDA as they are imported, which a forked process could then not use.
SPAWN = multiprocessing.get_context("spawn")
DTYPES = "float32,bfloat16,int64,float64,float16,int32,uint8,int8,bool"
SAMPLES_IN_A_TURN = 3


def serve(options: argparse.Namespace, connection: Connection, log: str) -> None:
    with open(log, "w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    from .judge import Judge

    judge = Judge(options)
    connection.send(judge.cases())
    while True:
        connection.send(judge.judge(connection.recv()))


class Worker:
    """A Judge in a child process, so that a crash or a hang is one more verdict."""

    def __init__(self, options: argparse.Namespace, log: str) -> None:
        self.options, self.log = options, log
        self.child: Any = None

    def start(self) -> list[Case]:
        self.connection, theirs = SPAWN.Pipe()
        self.child = SPAWN.Process(target=serve, args=(self.options, theirs, self.log), daemon=True)
        self.child.start()
        theirs.close()
        try:
            return self.connection.recv()
        except EOFError:
            raise SystemExit(f"a worker could not start:\n{self.stop()}") from None

    def stop(self) -> str:
        """Gives the child's last words."""
        if not self.child:
            return ""
        self.child.kill()
        self.child.join()
        status, self.child = self.child.exitcode, None
        with open(self.log, errors="replace") as file:
            return "".join(file.readlines()[-6:]) + f"exit status {status}"

    def judge(self, case: Case) -> Verdict:
        if not self.child:
            self.start()
        self.connection.send(case)
        if not self.connection.poll(self.options.timeout):
            self.stop()
            return Verdict(FAILED, "timed out")
        try:
            verdict: Verdict = self.connection.recv()
        except (EOFError, ConnectionError):
            self.child.join(1)
            return Verdict(FAILED, f"crashed: {self.stop()}")
        if verdict.lost_device:
            self.stop()
        return verdict


class Run:
    """The queue of cases that the workers share, and what has come of them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.deadline = options, time.monotonic() + options.budget
        self.lock = threading.Lock()
        self.queue: deque[Case] = deque()
        self.chosen: list[Case] | None = None
        self.outcomes: Counter[str] = Counter()
        self.skips: Counter[str] = Counter()

    def choose(self, cases: list[Case]) -> None:
        with self.lock:
            if self.chosen is None:
                random.Random(self.options.seed).shuffle(cases)
                self.chosen = cases[: self.options.count]
                self.queue.extend(self.chosen)

    def record(self, case: Case, verdict: Verdict) -> None:
        with self.lock:
            self.outcomes[verdict.outcome] += 1
            case.failures += verdict.outcome == FAILED
            if verdict.outcome == SKIPPED:
                self.skips[verdict.message.partition(":")[0]] += 1
            if self.options.verbose or (
                verdict.outcome == FAILED and case.failures <= self.options.most
            ):
                print(f"{verdict.outcome.upper()} {case}: {verdict.message}", flush=True)
        case.advance(verdict)

    def work(self, worker: Worker) -> None:
        def has_more(case: Case) -> bool:
            return case.done < min(case.samples, self.options.samples)

        self.choose(worker.start())
        with contextlib.suppress(IndexError):
            while time.monotonic() < self.deadline:
                case = self.queue.popleft()
                # Turns grow, since a worker makes all of a case's samples for each.
                end = 2 * case.done + SAMPLES_IN_A_TURN
                while has_more(case) and case.done < end and time.monotonic() < self.deadline:
                    self.record(case, worker.judge(case))
                if has_more(case):
                    self.queue.append(case)
        worker.stop()

    def summarise(self) -> None:
        chosen = self.chosen or []
        for reason, count in self.skips.most_common():
            print(f"skipped {count}: {reason}")
        if failing := [f"{c.operator} {c.dtype} ({c.failures})" for c in chosen if c.failures]:
            print("failing:", ", ".join(sorted(failing)))
        if self.queue:
            begun = sum(case.done > 0 for case in chosen)
            finished = len(chosen) - len(self.queue)
            print(f"out of time: of {len(chosen)} cases, {begun} begun and {finished} finished")
        print(", ".join(f"{self.outcomes[o]} {o}" for o in (PASSED, FAILED, SKIPPED, UNTOUCHED)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/opinfo/run", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("sim", "cuda", "cpu"), default="sim")
    add("--dtypes", default=DTYPES, help="PyTorch's names, with commas; by default %(default)s")
    add("-k", dest="pattern", default="", help="a regular expression for the operators' names")
    add("--seed", type=int, default=0, help="orders the cases, and the samples of each")
    add("--count", type=int, help="of cases; a case is an operator with a type")
    add("--samples", type=int, default=sys.maxsize, help="the most of one case")
    add("--reference", action="store_true", help="take reference_inputs, which have extreme values")
    add("--strided", action="store_true", help="give every tensor gaps in memory")
    add("--dynamo", action="store_true", help="always trace with Dynamo, which is slower")
    add("--dynamic", action="store_true", help="trace with Dynamo, and with symbolic sizes")
    add("--jobs", type=int, default=1)
    add("--budget", type=float, default=float("inf"), help="seconds after which no sample starts")
    add("--timeout", type=float, default=120, help="seconds for one sample")
    add("--most", type=int, default=2, help="failures that are printed for one case")
    add("-v", dest="verbose", action="store_true", help="print every verdict")
    options = parser.parse_args()

    run = Run(options)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        os.environ.update(
            TCC_CACHE_DIR=f"{folder}/cache", OMP_NUM_THREADS="1", PYTHONWARNINGS="ignore"
        )
        # Otherwise a convolution would magnify the last bits of its operands.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        # No graph comes twice.
        os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
        workers = [Worker(options, f"{folder}/{job}.log") for job in range(options.jobs)]
        try:
            list(pool.map(run.work, workers))
        finally:
            run.deadline = 0
    run.summarise()
    return 0 if run.outcomes[PASSED] and not run.outcomes[FAILED] else 1
