"""Times derived gradients beside PyTorch's, under autograd, and a whole step of GPT-2."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch.nn import attention, functional

import tcc

from . import timing, turns
from .adamw import time_eagerly
from .peers import take_turns_at_tuning
from .results import Results
from .workloads import ROOT

Formula = Callable[..., Any]
Row = dict[str, float]


@dataclass
class Case:
    #: Of `x`, `y` and `z`, in TX.
    body: str
    #: Those of an `int` are classes below that number, one for each row of `x`.
    shapes: list[tuple[int, ...] | int]
    #: The first is the reference. Each is made only when it is needed.
    peers: dict[str, Callable[[], Formula]] = field(default_factory=dict)
    times_both_passes: bool = False


def liger(module: str, name: str, *more: Any) -> Callable[[], Formula]:
    def load() -> Formula:
        function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name)
        return lambda *arguments: function.apply(*arguments, *more)

    return load


def plain(formula: Formula, **others: Callable[[], Formula]) -> dict[str, Callable[[], Formula]]:
    return {"eager": lambda: formula, "compile": lambda: torch.compile(formula), **others}


def rotate(x: Any) -> Any:
    rates = 1e4 ** (-torch.arange(0, x.shape[-1], 2, device=x.device) / x.shape[-1])
    angle = torch.arange(x.shape[-2], device=x.device)[:, None] * rates
    a, b = x.chunk(2, -1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


ROTATE = """angle = arange(x.shape[-2])[:, None] * 1e4 ** (-arange(0, x.shape[-1], 2) / x.shape[-1])
    a, b = chunk(x, 2, -1)
    c, s = cos(angle), sin(angle)
    return cat([a * c - b * s, b * c + a * s], -1).to(x.dtype)"""


def attend(shape: tuple[int, ...], mask: str, score: str = "s") -> Case:
    """The mask is of the positions `i` and `j`. FlexAttention takes what cuDNN cannot."""
    allows = eval(f"lambda b, h, i, j: {mask}")
    change = eval(f"lambda s, b, h, i, j: {score}", {"tanh": torch.tanh})

    def eager(x: Any, y: Any, z: Any) -> Any:
        at = torch.arange(shape[2], device=x.device)
        s = change(x @ y.mT / shape[3] ** 0.5, 0, 0, 0, 0)
        return s.where(allows(0, 0, at[:, None], at), -torch.inf).softmax(-1) @ z

    def cudnn(x: Any, y: Any, z: Any) -> Any:
        with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(x, y, z, is_causal=mask == "j <= i")

    def flex() -> Formula:
        module = importlib.import_module("torch.nn.attention.flex_attention")
        blocks = module.create_block_mask(allows, None, None, shape[2], shape[2])
        return lambda *xs: torch.compile(module.flex_attention)(*xs, change, blocks)

    body = f"""i, j = arange(x.shape[2])[:, None], arange(x.shape[2])
    s = x @ y.mT / sqrt(x.shape[3])
    return softmax(where({mask}, {score}, -inf)) @ z"""
    rival = {"cudnn": lambda: cudnn} if mask in ("j <= i", "j >= 0") else {"flex": flex}
    # At full size the scores would take too much memory.
    return Case(body, [shape] * 3, rival if shape[2] > 1024 else {"eager": lambda: eager})


def list_cases(is_small: bool) -> dict[str, Case]:
    m, n, v = (24, 64, 100) if is_small else (16384, 4096, 128256)
    heads = (1, 2, 96) if is_small else (4, 32, 4096)
    cases = {
        "rmsnorm": Case(
            "return rms_norm(x, y)",
            [(m, n), (n,)],
            plain(
                lambda x, y: functional.rms_norm(x, [n], y, 1e-6),
                liger=liger("rms_norm", "LigerRMSNormFunction", 1e-6, 0.0, "llama", False),
            ),
        ),
        "layernorm": Case(
            "return layer_norm(x, y, z)",
            [(m, n), (n,), (n,)],
            plain(
                lambda x, y, z: functional.layer_norm(x, [n], y, z),
                liger=liger("layer_norm", "LigerLayerNormFunction", 1e-5),
            ),
        ),
        "softmax": Case("return softmax(x)", [(m, n)], plain(lambda x: x.softmax(-1))),
        "swiglu": Case(
            "return silu(x) * y", [(m, n)] * 2, plain(lambda x, y: functional.silu(x) * y)
        ),
        "rotary": Case(ROTATE, [(*heads, 128)], plain(rotate)),
        "cross_entropy": Case(
            "return cross_entropy(x, y)", [(m // 2, v), v], plain(functional.cross_entropy)
        ),
        "attention": attend((*heads, 128), "j >= 0"),
        "attention causal": attend((*heads, 128), "j <= i"),
        "attention causal 64": attend((*heads, 64), "j <= i"),
        "attention window": attend((*heads, 128), "(j <= i) & (i - j < 1024)", "50 * tanh(s / 50)"),
        "attention documents": attend((*heads, 128), "(j <= i) & (i // 700 == j // 700)"),
    }
    for rows in (m // 2, 2 * m):
        cases[f"linear with loss {rows}"] = Case(
            "return cross_entropy(x @ y.T / 64, z)",
            [(rows, n), (v, n), v],
            plain(lambda x, y, z: functional.cross_entropy(x @ y.T / 64, z)),
            times_both_passes=True,
        )
    return cases


def find_peak(step: Callable[[], Any]) -> float:
    """In MiB, above what is there before. A first call may tune kernels, with memory of its own."""
    step()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return round((torch.cuda.max_memory_allocated() - before) / 2**20)


def time_eagerly_in_turns(steps: list[Callable[[], Any]], calls: int) -> list[float]:
    rounds = [[time_eagerly(step, calls) for step in steps] for _ in range(3)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure(case: Case, device: str | None, budget_ms: float) -> Row:
    where = "cpu" if device else "cuda"
    arguments: list[Any] = []
    for shape in case.shapes:
        arguments.append(
            torch.randint(shape, arguments[0].shape[:1], device=where)
            if isinstance(shape, int)
            else torch.randn(shape, dtype=torch.bfloat16, device=where, requires_grad=True)
        )
    leaves = [x for x in arguments if x.requires_grad]
    source = f"def f({', '.join('xyz'[: len(arguments)])}):\n    {case.body}\n"
    formulas: dict[str, Formula] = {"tcc": tcc.compile(source, device="sim")}
    for name, load in case.peers.items():
        is_there = name != "liger" or importlib.util.find_spec("liger_kernel")
        if is_there and (not device or name == "eager"):
            formulas[name] = load()
    g = torch.randn_like(formulas["tcc"](*arguments).detach())

    def make_step(formula: Formula) -> Callable[..., Any]:
        if case.times_both_passes:
            return lambda *_: torch.autograd.grad(formula(*arguments), leaves, g)
        result = formula(*arguments)
        return lambda *_: torch.autograd.grad(result, leaves, g, retain_graph=True)

    steps = {name: make_step(formula) for name, formula in formulas.items()}
    pairs = zip(steps["tcc"](), steps[next(iter(case.peers))](), strict=True)
    row = {"error": max(((a - b).float().norm() / b.float().norm()).item() for a, b in pairs)}
    if device:
        return row
    row |= {f"{name}_mib": find_peak(step) for name, step in steps.items()}
    if case.times_both_passes:
        times = time_eagerly_in_turns(list(steps.values()), 2)
    else:
        times = timing.time_in_turns([timing.record(step, 1) for step in steps.values()], budget_ms)
        row["copy_us"] = timing.time_copy(2 * sum(x.nbytes for x in leaves) + g.nbytes, budget_ms)
    return row | {f"{name}_us": time for name, time in zip(steps, times, strict=True)}


def train_gpt2(device: str | None) -> Row:
    """From one start, on one text. PyTorch also runs from another seed, to show the spread."""
    transformers = importlib.import_module("transformers")
    where, batch, length, count = ("cpu", 2, 16, 2) if device else ("cuda", 16, 1024, 200)
    small = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 256} if device else {}
    config = transformers.GPT2Config(attn_pdrop=0, resid_pdrop=0, embd_pdrop=0, **small)
    text = torch.tensor(list((ROOT / "docs" / "language.md").read_bytes()), device=where)
    rows = text.unfold(0, length + 1, 1)

    def start(seed: int) -> Any:
        torch.manual_seed(seed)
        return transformers.GPT2LMHeadModel(config).to(where)

    def ours() -> Callable[[Any], Any]:
        w = {name: x.detach() for name, x in start(0).transformer.named_parameters()}
        means, squares = ({name: torch.zeros_like(x) for name, x in w.items()} for _ in range(2))
        step = torch.zeros((), dtype=torch.int32, device=where)
        train = tcc.load(ROOT / "examples" / "gpt2" / "gpt2.tx", device="sim")
        return lambda tokens: train(w, means, squares, tokens, step, config.n_head, True)

    def theirs(seed: int) -> Callable[[Any], Any]:
        model = start(seed)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

        @torch.compile(disable=bool(device))
        def loss(tokens: Any) -> Any:
            with torch.autocast(where, torch.bfloat16):
                logits = model(tokens[:, :-1], use_cache=False).logits
                return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

        def train(tokens: Any) -> Any:
            (value := loss(tokens)).backward()
            optimizer.step()
            optimizer.zero_grad()
            return value.detach()

        return train

    row: Row = {}
    trainers = {"tcc": ours(), "compile": theirs(0), "other_seed": theirs(1)}
    batches = torch.randint(len(rows), (count, batch), generator=torch.manual_seed(0))
    for name, train in trainers.items():
        row[f"{name}_loss"] = torch.stack([train(rows[i]) for i in batches])[-10:].mean().item()
    if not device:
        steps = {name: partial(trainers[name], rows[batches[0]]) for name in ("tcc", "compile")}
        for (name, step), time in zip(steps.items(), time_eagerly_in_turns([*steps.values()], 5)):
            row |= {f"{name}_us": time, f"{name}_mib": find_peak(step)}
    return row | {"error": abs(row["tcc_loss"] / row["compile_loss"] - 1)}


def run(device: str | None, output: Path, budget_ms: float, pattern: str) -> bool:
    """Whether all results agree with PyTorch's. With a `device` it only checks that."""
    most_error = 0.02
    if not device:
        torch.cuda.set_stream(torch.cuda.Stream())
        take_turns_at_tuning(turns.alone)
    # A compiled backward pass is run more than once.
    torch._functorch.config.donated_buffer = False

    def measure_all() -> Iterator[tuple[str, Row]]:
        for name, case in list_cases(bool(device)).items():
            if re.search(pattern, name):
                yield name, turns.with_room(partial(measure, case, device, budget_ms))
        if re.search(pattern, "gpt2"):
            yield "gpt2", turns.with_room(partial(train_gpt2, device))

    rows = {}
    for name, row in measure_all():
        rows[name] = row
        print(f"{name}:", *(f"{key}={value:.5g}" for key, value in row.items()), flush=True)
        Results(figures={"training": rows}).save(output)
    return all(row["error"] <= most_error for row in rows.values())
