"""Runs whole models, each in a process of its own.

They compile at once. Then each has the machine to itself while it is timed, since the time of a
model that waits for the host depends on what the other cores do. A second process then
makes the first call again, from the caches that the first has left.
"""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .models import Model
from .results import TCC, Results, Row, Timing

SPAWN = multiprocessing.get_context("spawn")


class Worker:
    def __init__(self, start: Callable[..., None], model: Model, row: Row, *arguments: Any) -> None:
        self.row, (self.pipe, theirs) = row, SPAWN.Pipe()
        self.process = SPAWN.Process(target=start, args=(model, row, *arguments, theirs))
        self.process.start()
        theirs.close()
        #: Whether its next phase must run alone; None while it runs, and once it has ended.
        self.alone: bool | None = None

    def receive(self, results: Results) -> bool:
        """Whether it goes on with its phase."""
        try:
            news, self.alone = self.pipe.recv()
        except (EOFError, OSError):
            return False
        self.row.timings.update(news.rows[0].timings)
        results.machine.update(news.machine)
        return self.alone is None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        timing = self.row.timings.setdefault(TCC, Timing())
        if not timing.us and not timing.error:
            timing.error = "its process crashed or hung"


def run_phase(workers: list[Worker], results: Results, output: Path, patience: float) -> None:
    """Until each has ended or waits. One that takes too long is stopped."""
    deadline, running = time.monotonic() + patience, {worker.pipe: worker for worker in workers}
    for worker in workers:
        if worker.alone is not None:
            worker.alone = None
            with contextlib.suppress(OSError):
                worker.pipe.send("go")
    while running and (
        ready := multiprocessing.connection.wait(list(running), deadline - time.monotonic())
    ):
        running = {p: w for p, w in running.items() if p not in ready or w.receive(results)}
        results.save(output)
    for worker in workers:
        if worker.alone is None:
            worker.stop()
    results.save(output)


def run_set(
    start: Callable[..., None],
    entries: list[tuple[Model, Row]],
    peers: set[str],
    device: str,
    results: Results,
    output: Path,
    patience: float,
) -> None:
    with tempfile.TemporaryDirectory(prefix="tcc-bench-", ignore_cleanup_errors=True) as folder:
        began = time.monotonic()
        for is_again in (False, True):
            workers = [
                Worker(start, model, row, peers, device, Path(folder))
                for model, row in entries
                if not is_again or (row.best(TCC) and not model.mode)
            ]
            while workers:
                for group in [[worker] for worker in workers] if workers[0].alone else [workers]:
                    run_phase(group, results, output, patience)
                workers = [worker for worker in workers if worker.alone is not None]
                print(f"[{time.monotonic() - began:.0f}s] {len(workers)} models go on", flush=True)
