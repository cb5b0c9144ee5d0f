"""The one way in which everything is timed: calls on rotating inputs, replayed as a CUDA graph."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch

MIN_CALLS, MAX_SETS = 8, 2048
MIN_REPLAYS, MAX_REPLAYS = 5, 50


def count_sets(set_bytes: int) -> int:
    """Enough sets of inputs that a call finds none of its own in the L2 cache."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    return min(max(2, math.ceil(4 * l2_bytes / max(set_bytes, 1))), MAX_SETS)


def replay(graph: Any, times: int) -> list[float]:
    """The milliseconds of each replay. An untimed one goes first, to keep the queue ahead."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(times + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def time_calls(call: Callable[[int], Any], sets: int, budget_ms: float) -> float:
    """The median microseconds of `call(set)`. The current stream must not be the default one."""
    calls = sets * math.ceil(MIN_CALLS / sets)
    # A peer's results are kept, so that they rotate through memory as tcc's do.
    results: list[Any] = [None] * sets
    call(0)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for i in range(calls):
            results[i % sets] = None
            results[i % sets] = call(i % sets)
    finally:
        graph.capture_end()
    replays = min(max(MIN_REPLAYS, int(budget_ms / replay(graph, 1)[0])), MAX_REPLAYS)
    return statistics.median(replay(graph, replays)) * 1000 / calls


@functools.cache
def time_copy(total_bytes: int, budget_ms: float) -> float:
    """The faster of the driver's copy and a vectorised kernel, moving `total_bytes` in all."""
    words = max(total_bytes // 8, 1)
    sets = count_sets(4 * words)
    sources = [torch.randn(words, device="cuda") for _ in range(sets)]
    targets = [torch.empty_like(source) for source in sources]
    return min(
        time_calls(lambda i: targets[i].copy_(sources[i]), sets, budget_ms),
        time_calls(lambda i: torch.neg(sources[i], out=targets[i]), sets, budget_ms),
    )
