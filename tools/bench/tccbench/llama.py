"""Times examples/llama, and the parts of other language models, on random weights."""

from __future__ import annotations

import dataclasses
import importlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import tcc

from . import timing, turns
from .peers import take_turns_at_tuning
from .results import Results
from .workloads import ROOT

MODEL, PARTS = ROOT / "examples/llama/llama.tx", ROOT / "tools/bench/llama/parts.tx"
#: The width, the hidden width, the layers, the heads, those of keys, and the vocabulary.
MODELS = {
    "1B": (2048, 8192, 16, 32, 8, 128256),
    "8B": (4096, 14336, 32, 32, 8, 128256),
    "tiny": (64, 96, 1, 4, 2, 100),
}
F8 = torch.float8_e4m3fn


@dataclasses.dataclass
class Trial:
    source: Path
    entry: str
    arguments: tuple[Any, ...]
    #: Gives the right result. Unless there is a `peer` or `moved`, it is timed too.
    reference: Callable[[], Any] | None = None
    peer: Callable[[], Any] | None = None
    #: The bytes that must be read. The peer is then a copy that moves as many.
    moved: int = 0
    #: Undoes what a call has changed.
    rewind: Callable[[], Any] = lambda: None


def random(*shape: int, scale: float = 1) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16) * scale


def compiled(function: Any) -> Any:
    on_gpu = torch.get_default_device().type == "cuda"
    return torch.compile(function, dynamic=False) if on_gpu else function


def model(name: str, batch: int, count: int, positions: int, entry: str = "step") -> Trial:
    """The last `count` tokens of sequences of so many positions."""
    width, hidden, layers, heads, groups, words = MODELS[name]
    numbers = {
        "hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": groups, "vocab_size": words,
        "rms_norm_eps": 1e-5, "tie_word_embeddings": name == "1B",
    }  # fmt: skip
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(**numbers)
    theirs = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    static = transformers.StaticCache(config, positions)
    tokens = torch.randint(words, (batch, count))
    theirs(tokens, past_key_values=static, logits_to_keep=1)
    cache = [[layer.keys.normal_(), layer.values.normal_()] for layer in static.layers]
    start = torch.full((batch,), positions - count)
    position = start.clone()

    @compiled
    def peer() -> torch.Tensor:
        for layer in static.layers:
            layer.cumulative_length.copy_(start[0])
        logits = theirs(tokens, past_key_values=static, logits_to_keep=1).logits[:, 0]
        return logits.argmax(-1, True) if entry == "step" else logits

    # Rounding decides among random logits, so only those are compared, and not the tokens.
    arguments = tokens, position, cache, dict(theirs.state_dict()), numbers
    reference = peer if entry == "forward" else None
    return Trial(MODEL, entry, arguments, reference, peer, rewind=lambda: position.copy_(start))


def sampling(words: int) -> Trial:
    logits, key = torch.randn(1, words), torch.tensor([1, 2], dtype=torch.uint32)

    def peer() -> torch.Tensor:
        top, tokens = logits.topk(50)
        share = (top / 0.8).softmax(-1)
        share = share * (share.cumsum(-1) - share < 0.9)
        return tokens.gather(-1, (share / torch.empty_like(share).exponential_()).argmax(-1, True))

    return Trial(MODEL, "sample", (logits, key, 0.8, 50, 0.9), peer=peer)


def grouped(rows: int, depth: int, width: int, groups: int, skew: float) -> Trial:
    shares = torch.arange(1, groups + 1).double() ** -skew
    ends = (shares.cumsum(0) / shares.sum() * rows).round().int()
    x, w = random(rows, depth), random(groups, width, depth).mT
    sizes = ends - F.pad(ends, (1, -1))
    return Trial(PARTS, "grouped", (x, w, sizes), lambda: torch._grouped_mm(x, w, ends))


def experts(rows: int, width: int, hidden: int, groups: int, k: int) -> Trial:
    x, router = random(rows, width), random(groups, width, scale=width**-0.5)
    up, down = random(groups, 2 * hidden, width, scale=width**-0.5), random(groups, width, hidden)

    @compiled
    def peer() -> torch.Tensor:
        scores, chosen = (x.float() @ router.float().T).topk(k)
        ids, order = chosen.flatten().sort(stable=True)
        ends = torch.searchsorted(ids, torch.arange(groups, device=x.device), right=True).int()
        gate, value = torch._grouped_mm(x[order // k], up.mT, ends).chunk(2, -1)
        y = torch._grouped_mm(F.silu(gate) * value, down.mT, ends)[order.argsort()]
        return (y.view(rows, k, width) * scores.softmax(-1)[..., None]).sum(1).to(x.dtype)

    return Trial(PARTS, "experts", (x, router, up, down, k), peer)


def four_bits(rows: int, width: int, depth: int) -> Trial:
    x, scale = random(rows, depth), random(width, depth // 128)
    w = torch.randint(256, (width, depth // 2), dtype=torch.uint8)
    nibbles = torch.stack([w & 15, w >> 4], -1).flatten(1)
    weights = (nibbles.to(x.dtype) - 8) * scale.repeat_interleave(128, 1)
    return Trial(PARTS, "four_bits", (x, w, scale), lambda: x @ weights.T, moved=w.nbytes)


def scaled_blocks(size: int, depth: int) -> Trial:
    x, w = random(size, depth).to(F8), random(size, depth).to(F8)
    xs, ws, one = (
        torch.rand(size, depth // 128),
        torch.rand(size // 128, depth // 128),
        torch.ones(()),
    )

    def reference() -> torch.Tensor:
        scales = ws.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return x.float() * xs.repeat_interleave(128, 1) @ (w.float() * scales).T

    plain = partial(torch._scaled_mm, x, w.T, one, one, out_dtype=torch.bfloat16)
    return Trial(PARTS, "scaled_blocks", (x, xs, w, ws), reference, plain)


def paged(batch: int, pages: int, dtype: torch.dtype) -> Trial:
    q = random(batch, 4, 128)
    k, v = (random(batch * pages, 16, 128).to(dtype) for _ in "kv")
    table = torch.randperm(batch * pages, dtype=torch.int32).view(batch, pages)
    length = torch.full((batch,), 16 * pages, dtype=torch.int32)

    def reference() -> torch.Tensor:
        keys, values = (x.to(q.dtype)[table].flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q, keys, values)

    return Trial(PARTS, "paged", (q, k, v, table, length), reference, moved=2 * k.nbytes)


def latent(batch: int, positions: int) -> Trial:
    q, cache = random(batch, 16, 576), random(batch, positions, 576)
    length = torch.full((batch,), positions, dtype=torch.int32)
    reference = partial(F.scaled_dot_product_attention, q, cache, cache[..., :512])
    return Trial(PARTS, "latent", (q, cache, length), reference, moved=cache.nbytes)


#: Each has its maker, its sizes, and the small ones of a check on the host.
CASES: dict[str, tuple[Callable[..., Trial], tuple[Any, ...], tuple[Any, ...] | None]] = {
    "1B logits": (model, ("1B", 1, 1, 128, "forward"), ("tiny", 2, 1, 16, "forward")),
    "1B decode": (model, ("1B", 1, 1, 128), None),
    "8B decode": (model, ("8B", 1, 1, 128), None),
    "1B batch 8": (model, ("1B", 8, 1, 2048), None),
    "1B batch 64": (model, ("1B", 64, 1, 2048), None),
    "1B prefill": (model, ("1B", 1, 2048, 2048), ("tiny", 1, 16, 16)),
    "sampling": (sampling, (128256,), (300,)),
    "even groups": (grouped, (131072, 2048, 1536, 128, 0), None),
    "skewed groups": (grouped, (131072, 2048, 1536, 128, 1), (100, 16, 24, 4, 1)),
    "experts": (experts, (16384, 2048, 768, 128, 8), (20, 32, 16, 4, 2)),
    "4 bits, 1 row": (four_bits, (1, 14336, 4096), (1, 16, 256)),
    "4 bits, 16 rows": (four_bits, (16, 14336, 4096), None),
    "scaled f8": (scaled_blocks, (4096, 4096), (128, 640)),
    "paged bf16": (paged, (128, 512, torch.bfloat16), None),
    "paged f8": (paged, (128, 512, F8), (2, 3, F8)),
    "latent": (latent, (128, 4096), (2, 40)),
}


def measure(trial: Trial, device: str | None, budget_ms: float) -> dict[str, Any]:
    """With a `device` it only checks the result, on the host."""
    row: dict[str, Any] = {}
    load = partial(tcc.load, trial.source, entry=trial.entry)
    with tempfile.TemporaryDirectory() as os.environ["TCC_CACHE_DIR"]:
        for cache in ["cold"] if device else ["cold", "warm"]:
            start = turns.clock()
            function = load(device="sim" if device == "sim" else "cpu")
            result = function(*trial.arguments).cpu()
            row[f"{cache}_first_call_seconds"] = round(turns.clock() - start, 2)
            trial.rewind()
    row["launches"] = function.ir("kernel", *trial.arguments).count("\nkernel ")
    if trial.reference:
        wanted = trial.reference().float().cpu()
        row["error"] = round(float((result - wanted).norm() / wanted.norm()), 4)
    peer = trial.peer or trial.reference
    assert peer
    if device:
        peer()
        return row

    # Operands that the L2 cache could hold take turns with copies.
    sets = timing.count_sets(trial.moved) if trial.moved else 1
    copies = [trial.arguments] + [[x.clone() for x in trial.arguments] for _ in range(sets - 1)]
    recordings = [timing.record(lambda i: (function(*copies[i]), trial.rewind()), sets)]
    if not trial.moved:
        recordings.append(timing.record(lambda _: peer(), 1))
    times = timing.time_in_turns(recordings, budget_ms)
    if trial.moved:
        times.append(timing.time_copy(trial.moved, budget_ms))
        row["gb_per_s"] = round(trial.moved / times[0] / 1e3)
    return row | {"tcc_us": round(times[0], 1), "peer_us": round(times[1], 1)}


@torch.no_grad()
def run(device: str | None, pattern: str, output: Path, budget_ms: float) -> bool:
    """Whether each result is right."""
    if not device:
        torch.set_default_device("cuda")
        torch.cuda.set_stream(torch.cuda.Stream())
        take_turns_at_tuning(turns.alone)

    def make_and_measure(make: Callable[..., Trial], sizes: tuple[Any, ...]) -> dict[str, Any]:
        torch.manual_seed(0)
        try:
            return measure(make(*sizes), device, budget_ms)
        finally:
            torch.compiler.reset()

    rows = {}
    for name, (make, sizes, small) in CASES.items():
        if re.search(pattern, name) and (chosen := small if device else sizes):
            row = rows[name] = turns.with_room(partial(make_and_measure, make, chosen))
            row["passes"] = row.get("error", 0) < 0.05
            print(f"{name}:", *(f"{key}={value}" for key, value in row.items()), flush=True)
            Results(figures={"llama": rows}).save(output)
    return all(row["passes"] for row in rows.values())
