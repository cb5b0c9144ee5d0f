"""Lets the parts of `tools/bench/all` share a GPU: while one times, all others are stopped.

They spend most of their time compiling, which they can do at once. For a benchmark that runs by
itself, nothing here does anything.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

#: A folder with a lock, the parts' process `groups`, and the seconds that they were `stopped`.
VARIABLE = "TCC_BENCH_TURNS"
FOLDER = Path(os.environ[VARIABLE]) if VARIABLE in os.environ else None
NO_ROOM = "out of memory"
HAS_TURN = threading.Lock()
T = TypeVar("T")


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[None]:
    """Afterwards every part runs, even if the one before was killed in its turn."""
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            signal_others(folder, signal.SIGCONT)


def signal_others(folder: Path, number: int) -> None:
    for group in set(map(int, (folder / "groups").read_text().split())) - {os.getpgrp()}:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)


def wait_until_idle() -> None:
    """While the GPU works off what the others have queued, an empty kernel waits a time slice."""
    cuda = importlib.import_module("torch").cuda
    for _ in range(100):
        time.sleep(0.002)
        start = time.perf_counter()
        for _ in range(10):
            cuda._sleep(1)
            cuda.synchronize()
        if time.perf_counter() - start < 0.002:
            return


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """What is timed may itself tune a kernel, and then has the turn already."""
    if not FOLDER or HAS_TURN.locked():
        yield
        return
    with HAS_TURN, turn(FOLDER):
        start = clock()
        signal_others(FOLDER, signal.SIGSTOP)
        wait_until_idle()
        yield
        (FOLDER / "stopped").write_text(str(time.perf_counter() - start))


def clock() -> float:
    """Seconds, which stand still while the parts are stopped."""
    return time.perf_counter() - (float((FOLDER / "stopped").read_text()) if FOLDER else 0)


def with_room(measure: Callable[[], T]) -> T:
    """Gives the last case's memory back first. Tries again if the other parts leave too little."""
    for attempt in range(10 if FOLDER else 0):
        if attempt:
            gc.collect()
        importlib.import_module("torch").cuda.empty_cache()
        time.sleep(attempt)
        try:
            return measure()
        except Exception as error:
            if NO_ROOM not in str(error):
                raise
            print(f"Waiting for memory: {str(error)[:100]}", flush=True)
    return measure()
