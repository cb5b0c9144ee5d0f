"""Times the Python package beside torch.compile, on a GPU: first calls, host time, and a Llama.

Each contender has a process of its own, and empty caches. The time of a first call leaves out
the imports of PyTorch and Dynamo and the start of CUDA, and includes all else.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import multiprocessing.connection
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from tccbench.timing import Recording, time_in_turns

WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, VOCABULARY = 4096, 14336, 32, 8, 128, 32000
RMSNORM = Path(__file__).parents[2] / "examples" / "rmsnorm.tx"


def random(*shape: int, scale: float = 1.0) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) * scale


def rmsnorm(x: Any, w: Any) -> Any:
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def make_llama(layers: int) -> tuple[Any, ...]:
    def linear(rows: int, columns: int) -> Any:
        return random(rows, columns, scale=columns**-0.5)

    def norm() -> Any:
        return 1 + random(WIDTH, scale=0.1)

    narrow = KV_HEADS * HEAD
    shapes = [(WIDTH, WIDTH), (narrow, WIDTH), (narrow, WIDTH), (WIDTH, WIDTH)]
    shapes += [(HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
    blocks = [[norm(), norm(), *(linear(*shape) for shape in shapes)] for _ in range(layers)]
    return random(VOCABULARY, WIDTH), blocks, norm(), linear(VOCABULARY, WIDTH)


def llama(ids: Any, cos: Any, sin: Any, table: Any, blocks: Any, norm: Any, head: Any) -> Any:
    """The layers of Llama 3 8B, written as `transformers` writes them."""

    def split(x: Any) -> Any:
        return x.unflatten(-1, (-1, HEAD)).transpose(1, 2)

    def rotate(x: Any) -> Any:
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    x = F.embedding(ids, table)
    for norm1, norm2, wq, wk, wv, wo, gate, up, down in blocks:
        h = rmsnorm(x, norm1)
        q, k, v = (split(F.linear(h, w)) for w in (wq, wk, wv))
        h = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + F.linear(h.transpose(1, 2).flatten(2), wo)
        h = rmsnorm(x, norm2)
        x = x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)
    return F.linear(rmsnorm(x, norm), head)


def first_call(call: Callable[[], Any]) -> tuple[Any, float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def host_microseconds(call: Callable[[], Any]) -> float:
    """The median over bursts that are too short to fill the GPU's queue."""

    def burst() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            call()
        return (time.perf_counter() - start) / 200 * 1e6

    return statistics.median(burst() for _ in range(15))


def capture(call: Callable[[], Any]) -> Recording:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return Recording(graph, calls=1)


def list_kernels(recording: Recording) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        recording.graph.replay()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_time > 0]
    return " ".join(f"{kernel.name[-24:]}={kernel.device_time:.1f}" for kernel in kernels)


def error(actual: Any, expected: Any) -> float:
    return float((actual.float() - expected).norm() / expected.norm())


# A job yields its findings, and None to wait until it has the GPU to itself.


def time_rmsnorm(backend: str) -> Iterator[str | None]:
    x, w = random(16, WIDTH), random(WIDTH)
    function: Any = None
    if backend != "tcc":
        importlib.import_module("torch._dynamo")

    def start() -> Any:
        nonlocal function
        if backend == "tcc":
            import tcc

            function = tcc.load(RMSNORM)
        else:
            function = torch.compile(rmsnorm, dynamic=False)
        return function(x, w)

    y, seconds = first_call(start)
    assert error(y, rmsnorm(x.float(), w.float())) < 2**-7
    yield f"first call {seconds:.2f} s"
    yield None
    yield f"host time {host_microseconds(lambda: function(x, w)):.1f} us"
    if backend == "tcc":
        yield f"host time with out= {host_microseconds(lambda: function(x, w, out=y)):.1f} us"


def time_llama(backend: str, tokens: int, layers: int, profiles: bool) -> Iterator[str | None]:
    importlib.import_module("torch._dynamo")
    torch.manual_seed(0)
    angles = torch.arange(tokens)[:, None] * 5e5 ** -(torch.arange(HEAD) % (HEAD // 2) * 2 / HEAD)
    cos, sin = (wave.to("cuda", torch.bfloat16) for wave in (angles.cos(), angles.sin()))
    inputs = torch.randint(VOCABULARY, (1, tokens), device="cuda"), cos, sin, *make_llama(layers)
    calls = {"eager": functools.partial(llama, *inputs)}
    logits = {"eager": calls["eager"]()}

    def start(name: str, **options: Any) -> Any:
        chosen = name if name == "inductor" else importlib.import_module("tcc.torch").backend
        calls[name] = functools.partial(
            torch.compile(llama, backend=chosen, dynamic=False, options=options or None), *inputs
        )
        logits[name] = calls[name]()

    yield f"first call {first_call(lambda: start(backend))[1]:.2f} s"
    # The replays take turns in one process, which is Inductor's since it is slower to compile.
    if backend == "tcc":
        return
    start("tcc")
    if tokens > 1:
        start("tcc with PyTorch's attention", leave=["attention"])
    tree_map = torch.utils._pytree.tree_map
    truth = llama(*tree_map(lambda x: x.float() if x.is_floating_point() else x, inputs))
    errors = {name: error(result, truth) for name, result in logits.items()}
    assert max(errors.values()) < 2 * errors["eager"], errors
    recordings = [capture(call) for call in calls.values()]
    yield "error from f32: " + ", ".join(f"{name} {value:.4f}" for name, value in errors.items())
    yield None

    times = time_in_turns(recordings, budget_ms=150)
    yield "replay: " + ", ".join(f"{name} {time:.0f} us" for name, time in zip(calls, times))
    for name, recording in list(zip(calls, recordings))[1:] if profiles else ():
        yield f"kernels of {name}: {list_kernels(recording)}"


def work(job: Iterator[str | None], name: str, pipe: Any) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for cache in ("TCC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[cache] = os.path.join(folder, cache)
        for finding in job:
            if finding is None:
                pipe.send("ready")
                pipe.recv()
            else:
                print(f"{name}: {finding}", flush=True)


class Worker:
    def __init__(self, name: str, job: Iterator[str | None]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=work, args=(job, name, theirs))
        self.process.start()
        theirs.close()

    def wait(self) -> None:
        """Until the job asks for the GPU, or ends."""
        multiprocessing.connection.wait([self.pipe, self.process.sentinel])

    def finish(self) -> bool:
        with contextlib.suppress(BrokenPipeError):
            self.pipe.send("go")
        self.process.join()
        return self.process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--tokens", type=int, nargs="*", default=[2048, 1])
    parser.add_argument("--together", action="store_true", help="compile in all processes at once")
    parser.add_argument("--profile", action="store_true", help="list the Llama's kernels")
    options = parser.parse_args()

    backends = ("tcc", "inductor")
    jobs = {f"rmsnorm, {backend}": time_rmsnorm(backend) for backend in backends}
    for tokens in options.tokens:
        for backend in backends:
            job = time_llama(backend, tokens, options.layers, options.profile)
            jobs[f"llama at {tokens} tokens, {backend}"] = job
    finished = 0
    for batch in [list(jobs)] if options.together else [[name] for name in jobs]:
        workers = [Worker(name, jobs[name]) for name in batch]
        for worker in workers:
            worker.wait()
        finished += sum(worker.finish() for worker in workers)
    return finished != len(jobs)


if __name__ == "__main__":
    raise SystemExit(main())
