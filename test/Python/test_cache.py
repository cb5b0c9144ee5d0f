"""The backend's cache on disk: what it finds again, and what it must not."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from on_torch import DEVICE, compiled, random
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with torch._functorch.config.patch(enable_autograd_cache=True):
        yield


def start(function, *inputs, **options):
    """As a new process would. Gives the compiled function, and whether the cache had it."""
    torch._dynamo.reset()
    reports = []
    traced = compiled(function, reports, **options)
    assert_close(traced(*inputs), function(*inputs))
    return traced, reports[0].cached


def layer(x, w):
    y = checkpoint(torch.sin, x @ w, use_reentrant=False).cummax(-1).values
    return (y * torch.tensor([1.0, 2.0, 3.0], device=x.device)).flatten()[1:]


def train():
    x, w = random(4, 5), random(5, 3, grad=True)
    traced, is_cached = start(layer, x, w, dynamic=True)
    for x in (random(4, 5), random(7, 5)):
        loss = traced(x, w).sum()
        for _ in range(2):
            found = torch.autograd.grad(loss, w, retain_graph=True)
            assert_close(found, torch.autograd.grad(layer(x, w).sum(), w))
    return is_cached


def test_another_process_translates_nothing():
    assert not train()
    script = """
import test_cache, tcc, torch
torch._functorch.config.enable_autograd_cache = True
del tcc.torch._backend.translate, tcc.torch._backend.assemble
assert test_cache.train()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def test_a_first_trace_loads_none_of_inductors_lowerings_and_leaves_the_collector_on():
    script = """
import gc, sys, test_cache, torch
torch._dynamo.reset = lambda: None  # With a GPU, that loads them.
assert not test_cache.train()
assert "torch._inductor.lowering" not in sys.modules and gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def test_constants_are_saved_and_loaded_as_real_tensors(monkeypatch):
    """That is what one on a GPU needs, to be copied."""
    kinds, reduce = [], torch.Tensor.__reduce_ex__

    def note(*_):
        kinds.append(type(torch.ones(1)))

    def load(data, load=pickle.loads):
        return note() or load(data)

    monkeypatch.setattr(torch.Tensor, "__reduce_ex__", lambda *args: note() or reduce(*args))
    assert not train() and set(kinds) == {torch.Tensor}
    kinds.clear()
    monkeypatch.setattr(pickle, "loads", load)
    assert train() and set(kinds) == {torch.Tensor}


def test_what_changes_the_trace_is_in_the_key():
    x = torch.ones(4, 4, device=DEVICE)
    assert [start(F.linear, x, x + 1)[1] for _ in range(2)] == [False, True]
    for inputs in [(x, x.T + 1), (x.half(), x.half()), (x, (x + 1).requires_grad_()), (x, x[:])]:
        assert not start(F.linear, *inputs)[1]
    assert not start(F.linear, x, x + 1, leave=["mm"])[1]
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(DEVICE, dtype):
            assert not start(F.linear, x, x + 1)[1]


def test_a_cached_graph_keeps_its_guards():
    def f(x):
        return F.adaptive_avg_pool1d(x, 2), x[:, :6] * 2

    start(f, random(3, 8), dynamic=True)
    traced, is_cached = start(f, random(4, 10), dynamic=True)
    assert is_cached
    assert_close(traced(x := random(2, 5)), f(x))


def test_a_float_is_not_taken_from_an_earlier_call():
    def f(x, slope):
        return F.leaky_relu(x * slope, slope)

    for slope in (0.5, 0.25):
        traced, _ = start(f, x := -random(5).abs(), slope, dynamic=True)
        assert_close(traced(x, 0.125), f(x, 0.125))


def test_a_users_operator_may_have_changed():
    for factor in (2, 3):
        with torch.library._scoped_library("mine", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, n=factor: x * n, "CompositeImplicitAutograd")
            assert not start(lambda x: torch.ops.mine.scale(x), random(3))[1]


@pytest.mark.parametrize("damage", [lambda b: b[:99], lambda b: b.replace(b"= sin(", b"= cos(")])
def test_a_damaged_entry_is_made_again(damage, tmp_path):
    start(torch.sin, x := random(3))
    [entry] = tmp_path.glob("aotautograd/*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [start(torch.sin, x)[1] for _ in range(2)] == [False, True]


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "aotautograd").touch()
    assert not start(torch.sin, random(3))[1]


def test_a_cached_region_that_fails_is_left_to_pytorch():
    def f(x):
        return (x.T * x.shape[0]).softmax(0)

    options = {"dynamic": True, "may_fail": True, "schedule": {"threads": 33}}
    assert [start(f, random(rows, 4), **options)[1] for rows in (3, 5)] == [False, True]
