"""Makes each peer into a function of a case's tensors."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import importlib
import inspect
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from . import suites
from .formulas import FORMULAS, SOFTCAP, WINDOW, Formula, Tensor
from .tensors import draw_inputs
from .workloads import Case


def compiled(formula: Formula, **options: Any) -> Formula:
    torch.compiler.reset()
    return torch.compile(formula, dynamic=False, fullgraph=True, options=options)


def liger(case: Case) -> Formula:
    module, name, *scalars = {
        "rmsnorm": ("rms_norm", "LigerRMSNormFunction", 1e-6),
        "add_rmsnorm": ("fused_add_rms_norm", "LigerFusedAddRMSNormFunction", 1e-6),
        "layernorm": ("layer_norm", "LigerLayerNormFunction", 1e-5),
        "softmax": ("softmax", "LigerSoftmaxFunction"),
    }[case.name]
    function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), str(name))
    return lambda *tensors: function.apply(*tensors, *scalars)


def cub(scans: bool, scratch_folder: Path) -> Formula:
    library = scratch_folder / "cub.so"
    if not library.exists():
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        source = Path(__file__).parents[1] / "cub.cu"
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    function = ctypes.CDLL(str(library))["cubScan" if scans else "cubSum"]
    scratch = torch.empty(1 << 24, dtype=torch.uint8, device="cuda")

    def run(x: Tensor) -> Tensor:
        total, size = x.new_empty(x.shape if scans else ()), ctypes.c_size_t(scratch.numel())
        memory, source, target = (ctypes.c_void_p(t.data_ptr()) for t in (scratch, x, total))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if status := function(memory, ctypes.byref(size), source, target, x.numel(), stream):
            raise RuntimeError(f"CUB failed with status {status}")
        return total

    return run


def fused_attention(case: Case, backend: str) -> Formula:
    attention = importlib.import_module("torch.nn.attention")
    causal = case.name == "causal_attention"

    def run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return run


def flex_attention(case: Case) -> Formula:
    flex = importlib.import_module("torch.nn.attention.flex_attention")
    length = case.bindings["S"]
    mask = flex.create_block_mask(
        lambda b, h, i, j: (i >= j) & (i - j < WINDOW), None, None, length, length
    )
    return functools.partial(
        compiled(flex.flex_attention),
        score_mod=lambda score, b, h, i, j: SOFTCAP * torch.tanh(score / SOFTCAP),
        block_mask=mask,
    )


def make_peer(name: str, case: Case, scratch_folder: Path) -> Formula:
    formula = FORMULAS[case.name]
    if constants := case.constants():
        formula = functools.partial(formula, **constants)
    makers = {
        suites.EAGER: lambda: formula,
        suites.COMPILE: lambda: compiled(formula),
        suites.COMPILE_TUNED: lambda: compiled(formula, coordinate_descent_tuning=True),
        suites.LIGER: lambda: liger(case),
        suites.CUB: lambda: cub(case.name == "prefix_sum", scratch_folder),
        suites.CUDNN: lambda: fused_attention(case, "CUDNN_ATTENTION"),
        suites.FLASH: lambda: fused_attention(case, "FLASH_ATTENTION"),
        suites.INDEX_PUT: lambda: lambda x, ids, rows: x.index_put_((ids,), rows, accumulate=True),
        suites.FLEX: lambda: flex_attention(case),
    }
    return makers[name]()


@dataclass
class GpuLock:
    """Shared by processes."""

    path: Path
    #: The seconds that this one has waited for it.
    waited: float = 0.0

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        with self.path.open("w") as file:
            start = time.perf_counter()
            fcntl.flock(file, fcntl.LOCK_EX)
            self.waited += time.perf_counter() - start
            yield


def take_turns_at_tuning(turn: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """Inductor keeps the configuration that it timed fastest, so two processes must not time at
    once: the peer would be left with a poor choice. A later call replaces an earlier one."""
    tuner = importlib.import_module("torch._inductor.runtime.triton_heuristics").CachingAutotuner
    bench = inspect.unwrap(tuner.bench)

    @functools.wraps(bench)
    def bench_alone(*args: Any, **keywords: Any) -> Any:
        with turn():
            return bench(*args, **keywords)

    tuner.bench = bench_alone


def warm_cache(name: str, case: Case, scratch_folder: Path) -> None:
    """Runs a peer once, in a worker process, to leave its kernels in the compiler's disk cache."""
    take_turns_at_tuning(GpuLock(scratch_folder / "tuning.lock").hold)
    with torch.no_grad():
        inputs = [tensor for tensor in draw_inputs(case, "cuda") if tensor is not None]
        make_peer(name, case, scratch_folder)(*inputs)
    del inputs
    torch.cuda.empty_cache()
