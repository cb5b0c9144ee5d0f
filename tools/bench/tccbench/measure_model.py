"""The process that holds one model: compiles it for each contender, then times and profiles it."""

from __future__ import annotations

import copy
import dataclasses
import functools
import importlib
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .formulas import Tensor
from .measure import describe_machine
from .models import TINY, Model
from .peers import GpuLock, take_turns_at_tuning
from .results import TCC, Results, Row, Timing
from .suites import COMPILE, EAGER

CALLS, ROUNDS = 3, 7
#: Of each tensor that is compared with the run in f32.
MOST_ELEMENTS = 1 << 16
ALONE, TOGETHER = True, False


def build(model: Model, device: str, is_tiny: bool) -> Any:
    if model.head:
        transformers = importlib.import_module("transformers")
        config = transformers.AutoConfig.for_model(
            model.architecture, use_cache=False, **model.config
        )
        config.update({k: v for k, v in TINY.items() if is_tiny and hasattr(config, k)})
        with torch.device(device):
            module = getattr(transformers, model.head).from_config(config)
    else:
        module = importlib.import_module("torchvision").models.get_model(model.architecture)
        module = module.to(device, memory_format=torch.channels_last)
    return module.train() if model.trains else module.eval().bfloat16()


def draw_batch(model: Model, device: str, is_tiny: bool) -> dict[str, Tensor]:
    batch, *others = model.shape
    shape = (min(batch, 2), *(min(n, 32) for n in others)) if is_tiny else model.shape
    if model.argument == "input_ids":
        ids = torch.randint(5, TINY["vocab_size"] if is_tiny else 30000, shape, device=device)
        return {"input_ids": ids, **({"labels": ids} if model.trains else {})}
    dtype = torch.float32 if model.trains else torch.bfloat16
    order = torch.contiguous_format if model.head else torch.channels_last
    return {
        model.argument: torch.empty(
            shape, device=device, dtype=dtype, memory_format=order
        ).normal_()
    }


def step(module: Any, batch: dict[str, Tensor], in_f32: bool = False) -> list[Tensor]:
    """The output; or the loss, and then the gradients."""
    if not module.training:
        output = module(**batch)
        return [output if isinstance(output, torch.Tensor) else output[0]]
    device = next(iter(batch.values())).device.type
    with torch.enable_grad(), torch.autocast(device, torch.bfloat16, enabled=not in_f32):
        loss = module(**batch)
        loss = loss.loss if hasattr(loss, "loss") else loss.float().logsumexp(-1).mean()
    loss.backward()
    gradients = [p.grad for p in module.parameters() if p.grad is not None]
    module.zero_grad()
    return [loss.detach(), *gradients]


def sample(tensors: list[Tensor]) -> list[Tensor]:
    """Evenly spread elements of each, weighted so that their norm stands for the whole one."""
    strides = [x.numel() // MOST_ELEMENTS | 1 for x in tensors]
    return [x.flatten()[::n].cpu().double() * n**0.5 for x, n in zip(tensors, strides)]


def distance(got: list[Tensor], expected: list[Tensor]) -> float | None:
    size = float(torch.cat(expected).norm()) if expected else 0
    return float((torch.cat(got) - torch.cat(expected)).norm()) / size if size else None


def profile(call: Callable[[], Any], device: str) -> list[dict[str, Any]]:
    """The kernels of one call. What a kernel spends waiting for the one before it is left out."""
    activity = getattr(torch.profiler.ProfilerActivity, device.upper())
    with torch.profiler.profile(activities=[activity], acc_events=True) as profiler:
        for _ in range(CALLS):
            call()
        torch.get_device_module(device).synchronize()
    events = [e for e in profiler.events() if e.device_type.name == device.upper()]
    events = [e for e in events if not e.is_user_annotation]
    runs, finished = defaultdict(list), 0.0
    for event in sorted(events, key=lambda e: e.time_range.end):
        start, end = event.time_range.start, event.time_range.end
        runs[event.name].append((end, end - max(start, finished)))
        finished = end
    kernels = []
    for name, spans in runs.items():
        count = max(len(spans) // CALLS, 1)
        for i in range(count):
            us = statistics.median(us for _, us in spans[i::count])
            kernels.append((spans[i][0], {"name": name, "measured_us": us}))
    return [kernel for _, kernel in sorted(kernels, key=lambda pair: pair[0])]


def add_plans(explain: dict[str, Any], reports: list[Any]) -> None:
    """Kernels with the same code all run under the name of one of them, whatever their grids. So
    only their order tells them apart, and that only if each graph has run once."""
    plans = [
        kernel
        for report in reports
        for function, example in zip(report.functions, report.examples)
        for kernel in function.explain_json(*example)["kernels"]
    ]
    by_name = {plan["name"]: plan for plan in plans}
    ours = [kernel for kernel in explain["kernels"] if kernel["name"] in by_name]
    if len(ours) != len(plans):
        plans = [by_name[kernel["name"]] for kernel in ours]
    for kernel, plan in zip(ours, plans):
        kernel.update(plan, measured_us=kernel["measured_us"])


def describe_regions(reports: list[Any]) -> list[dict[str, Any]]:
    """All that it takes to plan them again."""

    def describe(x: Any) -> Any:
        fields = ("dtype", "shape", "strides")
        return x if isinstance(x, int | float) else {name: getattr(x, name) for name in fields}

    return [
        {"source": function.source, "arguments": list(map(describe, example))}
        for report in reports
        for function, example in zip(report.functions, report.examples)
    ]


class Contest:
    def __init__(self, model: Model, row: Row, device: str, lock: GpuLock) -> None:
        self.row, self.lock, self.on_gpu, self.mode = row, lock, device == "cuda", model.mode
        self.device = "cuda" if self.on_gpu else "cpu"
        self.runtime = torch.get_device_module(self.device)
        torch.manual_seed(0)
        self.module = build(model, self.device, not self.on_gpu)
        for weight in self.module.parameters():
            # A classifier that starts at zero would hide every error before it.
            if weight.ndim > 1 and not weight.any():
                weight.normal_(std=0.02)
        self.batch = draw_batch(model, self.device, not self.on_gpu)
        self.calls: dict[str, Callable[[], Any]] = {}
        self.samples: dict[str, list[Tensor]] = {}
        self.reports: list[Any] = []
        self.options = {"report": self.reports.append} | ({} if self.on_gpu else {"device": device})
        # What the libraries and Dynamo do only once is no contender's cost.
        self.start(EAGER, self.module)
        torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1, device=self.device))

    def compile(self, name: str) -> None:
        if name == TCC:
            # `torch.compile` takes a mode or options, but not both.
            backend = functools.partial(
                importlib.import_module("tcc.torch").backend, mode=self.mode
            )
            settings = {"backend": backend, "options": self.options}
        else:
            take_turns_at_tuning(self.lock.hold)
            settings = {"mode": self.mode}
        self.start(name, torch.compile(self.module, dynamic=False, **settings))

    def start(self, name: str, module: Any) -> None:
        call = functools.partial(step, module, self.batch)
        start = time.perf_counter() - self.lock.waited
        try:
            results = call()
            self.runtime.synchronize()
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:500]
            self.row.timings[name] = Timing(error=reason, refused=name != TCC)
        else:
            seconds = time.perf_counter() - self.lock.waited - start
            self.row.timings[name] = Timing(compile_ms=1e3 * seconds)
            self.calls[name], self.samples[name] = call, sample(results)
            del results
        self.module.zero_grad()
        torch.cuda.empty_cache()

    def compare_with_f32(self) -> None:
        """Nothing is known of a model that draws random numbers: its runs differ."""
        get_state = torch.cuda.get_rng_state if self.on_gpu else torch.get_rng_state
        state = get_state()
        wide = {k: x.float() if x.is_floating_point() else x for k, x in self.batch.items()}
        with self.lock.hold(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = sample(step(copy.deepcopy(self.module).float(), wide, in_f32=True))
            torch.cuda.empty_cache()
        for name, got in self.samples.items() if state.equal(get_state()) else ():
            self.row.timings[name].relative_error = distance(got[:1], expected[:1])
            self.row.timings[name].gradient_error = distance(got[1:], expected[1:])

    def time_in_turns(self) -> None:
        times, shuffler = defaultdict(list), random.Random(0)
        for _ in range(ROUNDS + 1 if self.on_gpu else 2):
            for name in shuffler.sample(list(self.calls), len(self.calls)):
                self.runtime.synchronize()
                start = time.perf_counter()
                self.calls[name]()
                host = time.perf_counter() - start
                for _ in range(CALLS - 1):
                    self.calls[name]()
                self.runtime.synchronize()
                times[name].append((1e6 * (time.perf_counter() - start) / CALLS, 1e6 * host))
        for name, call in self.calls.items():
            timing = self.row.timings[name]
            timing.us, timing.host_us = map(statistics.median, zip(*times[name][1:]))
            # A replayed CUDA graph allocates nothing.
            if self.on_gpu and not self.mode:
                torch.cuda.reset_peak_memory_stats()
                resident = torch.cuda.memory_allocated()
                call()
                timing.peak_bytes = torch.cuda.max_memory_allocated() - resident
        torch.cuda.empty_cache()


def measure(
    model: Model, row: Row, peers: set[str], device: str, lock: GpuLock
) -> Iterator[bool | None]:
    """Fills in `row`. It yields how the next phase must run, or None only to have `row` saved."""
    contest = Contest(model, row, device, lock)
    if EAGER not in peers:
        del contest.calls[EAGER], contest.samples[EAGER], row.timings[EAGER]

    contest.compile(TCC)
    reports = contest.reports
    explain = {"regions": describe_regions(reports), "left": list(map(str, reports)), "kernels": []}
    row.timings[TCC].explain = explain
    yield None
    if COMPILE in peers:
        contest.compile(COMPILE)
    try:
        contest.compare_with_f32()
    except RuntimeError as error:
        print(f"{model.name} does not run in f32: {error}", flush=True)
    torch.cuda.empty_cache()

    yield ALONE
    contest.time_in_turns()
    yield TOGETHER
    # The profiler is slow to start, and slows every launch from then on.
    profile(lambda: None, contest.device)
    yield ALONE
    for name, call in contest.calls.items():
        timing = row.timings[name]
        timing.explain = {**(timing.explain or {}), "kernels": profile(call, contest.device)}
    torch.cuda.empty_cache()
    yield TOGETHER
    add_plans(row.timings[TCC].explain or {}, reports)


def measure_again(model: Model, row: Row, peers: set[str], device: str, lock: GpuLock) -> None:
    """In a second process. tcc goes first again, and so pays for the imports that both need."""
    contest = Contest(model, dataclasses.replace(row, timings={}), device, lock)
    for name in (TCC, COMPILE):
        if name in {TCC, *peers} and row.best(name):
            contest.compile(name)
            row.timings[name].warm_ms = contest.row.timings[name].compile_ms


def run(model: Model, row: Row, peers: set[str], device: str, folder: Path, pipe: Any) -> None:
    for cache in ("TCC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[cache] = str(folder / model.name / cache)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    results = Results(rows=[row])
    if device == "cuda":
        results.machine = describe_machine(importlib.import_module("tcc").__version__)
    arguments = model, row, peers, device, GpuLock(folder / "gpu.lock")
    if row.best(TCC):
        measure_again(*arguments)
    else:
        for phase in measure(*arguments):
            pipe.send((results, phase))
            if phase is not None:
                pipe.recv()
    pipe.send((results, None))
    pipe.close()
