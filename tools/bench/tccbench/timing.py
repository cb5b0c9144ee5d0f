"""The one way in which everything is timed: calls on rotating inputs, replayed as a CUDA graph."""

from __future__ import annotations

import functools
import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from . import turns

MIN_CALLS, MAX_SETS = 8, 2048
MIN_REPLAYS, MAX_REPLAYS = 7, 50


def count_sets(set_bytes: int) -> int:
    """Enough sets of inputs that a call finds none of its own in the L2 cache."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    return min(max(2, math.ceil(4 * l2_bytes / max(set_bytes, 1))), MAX_SETS)


@dataclass
class Recording:
    graph: Any
    calls: int
    #: Keeps alive the memory that the graph uses.
    call: Callable[[int], Any] | None = None
    #: A peer's results are kept, so that they rotate through memory as tcc's do.
    results: list[Any] = field(default_factory=list)


def record(call: Callable[[int], Any], sets: int) -> Recording:
    """Captures `call(set)` for each set. The current stream must not be the default one."""
    calls = sets * math.ceil(MIN_CALLS / sets)
    recording = Recording(torch.cuda.CUDAGraph(), calls, call, [None] * sets)
    call(0)
    torch.cuda.synchronize()
    # A graph has a pool of its own, and nothing can be freed for it during the capture.
    torch.cuda.empty_cache()
    recording.graph.capture_begin()
    try:
        for i in range(calls):
            recording.results[i % sets] = None
            recording.results[i % sets] = call(i % sets)
    finally:
        recording.graph.capture_end()
    return recording


def replay(order: Sequence[Recording]) -> list[float]:
    """The milliseconds of each replay. An untimed one goes first, to keep the queue ahead."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
    for recording, event in zip([order[-1], *order], events, strict=True):
        recording.graph.replay()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]


@turns.alone()
def time_in_turns(recordings: Sequence[Recording], budget_ms: float) -> list[float]:
    """The median microseconds of each one's call.

    A GPU at its power limit slows down as it warms up, so whoever went first would win. So they
    take turns, in an order that changes from round to round.
    """
    rounds = min(max(MIN_REPLAYS, int(budget_ms / min(replay(recordings)))), MAX_REPLAYS)
    shuffler, count = random.Random(0), len(recordings)
    order = [i for _ in range(rounds) for i in shuffler.sample(range(count), count)]
    samples: list[list[float]] = [[] for _ in recordings]
    for i, milliseconds in zip(order, replay([recordings[i] for i in order]), strict=True):
        samples[i].append(1000 * milliseconds / recordings[i].calls)
    return [statistics.median(times) for times in samples]


@functools.cache
def time_copy(total_bytes: int, budget_ms: float) -> float:
    """The faster of the driver's copy and a vectorised kernel, moving `total_bytes` in all."""
    words = max(total_bytes // 8, 1)
    sets = count_sets(4 * words)
    sources = [torch.randn(words, device="cuda") for _ in range(sets)]
    targets = [torch.empty_like(source) for source in sources]
    recordings = [
        record(lambda i: targets[i].copy_(sources[i]), sets),
        record(lambda i: torch.neg(sources[i], out=targets[i]), sets),
    ]
    return min(time_in_turns(recordings, budget_ms))
