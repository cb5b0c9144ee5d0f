"""Times a step of AdamW over a list of tensors, in place, beside PyTorch's fused one."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tcc

from . import timing, turns
from .results import Results
from .workloads import ROOT

COUNT, MOST_LAUNCHES = 300, 3
Shapes = list[tuple[int, ...]]


def transformer(width: int) -> Shapes:
    """The weights and biases of GPT-2's blocks."""
    block: Shapes = [(width,)] * 4
    for rows, columns in ((3, 1), (1, 1), (4, 1), (1, 4)):
        block += [(rows * width, columns * width), (rows * width,)]
    return block * (COUNT // len(block))


def scattered(largest: int) -> Shapes:
    """Lengths from 1 up, as many in each octave."""
    draw = random.Random(0)
    return [(int(largest ** draw.random()),) for _ in range(COUNT)]


CASES = {
    "transformer 1024": transformer(1024),
    "transformer 256": transformer(256),
    "up to 2^22": scattered(1 << 22),
    "up to 2^14": scattered(1 << 14),
}


@turns.alone()
def time_eagerly(step: Callable[[], Any], calls: int = 20) -> float:
    """The microseconds of a call from Python, where the host may be the slower side."""
    step()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def measure(shapes: Shapes, device: str | None, budget_ms: float) -> dict[str, Any]:
    """With a `device` it only checks the results, on the host."""
    where = "cpu" if device else "cuda"
    params, grads = ([torch.randn(shape, device=where) for shape in shapes] for _ in range(2))
    means, squares = ([torch.zeros_like(p) for p in params] for _ in range(2))
    theirs = [p.clone() for p in params]
    for p, g in zip(theirs, grads, strict=True):
        p.grad = g
    peer = torch.optim.AdamW(theirs, fused=True, capturable=not device)
    source = ROOT / "examples" / "containers" / "adamw.tx"
    function = tcc.load(source, device="sim" if device == "sim" else "cpu")

    def step(number: int = 3) -> None:
        function(params, grads, means, squares, number)

    start = turns.clock()
    step(1)
    row: dict[str, Any] = {"first_call_seconds": round(turns.clock() - start, 2)}
    step(2)
    for _ in range(2):
        peer.step()
    torch.testing.assert_close(params, theirs)
    row["launches"] = function.ir("kernel", params, grads, means, squares, 1).count("\nkernel ")
    if not device:
        recordings = [timing.record(lambda _: step(), 1), timing.record(lambda _: peer.step(), 1)]
        times = timing.time_in_turns(recordings, budget_ms)
        times += [time_eagerly(step), time_eagerly(peer.step)]
        names = ("tcc_us", "torch_us", "tcc_eager_us", "torch_eager_us")
        row |= {name: round(value, 1) for name, value in zip(names, times, strict=True)}
        row["tcc_gb_per_s"] = round(7 * sum(p.nbytes for p in params) / times[0] / 1e3)
    return row


def run(device: str | None, output: Path, budget_ms: float) -> bool:
    """Whether each case takes few enough launches, and no longer than PyTorch's."""
    if not device:
        torch.cuda.set_stream(torch.cuda.Stream())
    rows = {}
    for name, shapes in ({"up to 2^6": scattered(1 << 6)} if device else CASES).items():
        row = rows[name] = turns.with_room(partial(measure, shapes, device, budget_ms))
        is_fast = bool(device) or row["tcc_us"] <= row["torch_us"]
        row["passes"] = row["launches"] <= MOST_LAUNCHES and is_fast
        print(f"{name}:", *(f"{key}={value}" for key, value in row.items()), flush=True)
    Results(figures={"adamw": rows}).save(output)
    return all(row["passes"] for row in rows.values())
