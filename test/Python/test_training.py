"""What a training loop or a server asks of the backend, beyond one forward pass."""

import copy

import pytest
import torch
from on_torch import DEVICE, compiled, left_over, random
from test_backend import make_model
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tcc


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def test_dropout_is_seeded_by_pytorch():
    def f(x):
        return nn.functional.dropout(x.T * 2, 0.25), nn.functional.dropout(x, 0.5)

    x, reports = random(60, 50, grad=True), []
    function = compiled(f, reports, dynamic=True)
    torch.manual_seed(1)
    (a, b), other = function(x), function(x)
    torch.manual_seed(1)
    assert_close(function(x), (a, b))
    assert not torch.equal(other[0], a) and a.stride() == x.T.stride()
    for dropped, share in ((a == 0, 0.25), (b == 0, 0.5), ((a.T == 0) & (b == 0), 0.125)):
        assert dropped.float().mean().item() == pytest.approx(share, abs=0.03)
    assert_close(a, x.T * 2 / 0.75 * (a != 0))
    assert_close(torch.autograd.grad(a.sum() + b.sum(), x)[0], (a.T + b) / x)
    assert [left.operator for report in reports for left in report.left] == ["aten.randint.low"]
    assert "the key of tcc's dropout" in str(reports[0])


@pytest.mark.parametrize("leave", [(), "keep"])
def test_a_checkpoint_draws_the_same_dropout_again(leave):
    def f(x):
        return checkpoint(lambda x: nn.functional.dropout(x.exp()), x, use_reentrant=False) * 3

    x = random(100, grad=True)
    y = compiled(f, [], leave=leave)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert 30 < y.count_nonzero() < 70


@pytest.mark.parametrize("kind", ["AdamW", "Adam", "SGD", "RMSprop"])
def test_optimizers(kind):
    settings = {"SGD": {"momentum": 0.9}, "Adam": {"amsgrad": True}}.get(kind, {})
    ours = [random(3, i % 5 + 1, grad=True) for i in range(50 if kind == "AdamW" else 3)]
    theirs, reports = copy.deepcopy(ours), []
    optimizers = [
        getattr(torch.optim, kind)(p, 0.1, foreach=True, **settings) for p in (ours, theirs)
    ]
    steps = compiled(optimizers[0].step, reports), optimizers[1].step
    for _ in range(2):
        for a, b in zip(ours, theirs):
            a.grad = b.grad = torch.randn_like(a)
        for step in steps:
            step()
    assert_close(ours, theirs)
    assert not left_over(reports) and reports[-1].taken
    # No region hands a value to another, and the tensors of one share their launches.
    for function, example in zip(reports[-1].functions, reports[-1].examples):
        assert function.ir("kernel", *example).count("\nkernel ") <= 6


def test_autocast():
    model, x = (
        nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU()).to(DEVICE),
        random(8, 16),
    )
    with torch.autocast(DEVICE, torch.bfloat16):
        results = compiled(model, [])(x), model(x)
    assert_close(*results, atol=0.02, rtol=0.02)
    found, wanted = (torch.autograd.grad(y.sum(), model.parameters()) for y in results)
    for a, b in zip(found, wanted):
        assert a.dtype == b.dtype and (a - b).norm() < 0.02 * b.norm()


@pytest.mark.parametrize("cache", ["static", None])
def test_generate(cache):
    model, reports = make_model("llama"), []
    prompt = torch.randint(50, (2, 5), device=DEVICE)
    settings = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": cache}
    wanted = model.generate(prompt, disable_compile=True, **settings)
    model.forward = compiled(model.forward, reports, dynamic=None)
    assert_close(model.generate(prompt, disable_compile=True, **settings), wanted)
    assert 2 <= len(reports) <= 3 and all(report.taken for report in reports)
    if cache:
        assert "index_copy" not in left_over(reports) and reports[-1].source.count(".set(") == 4


def test_generate_compiles_its_own_steps(monkeypatch):
    def assemble(*args, real=tcc.torch._backend.assemble):
        programs.append(real(*args))
        return programs[-1]

    monkeypatch.setattr(tcc.torch._backend, "assemble", assemble)
    model, prompt, programs = make_model("llama"), torch.randint(50, (1, 5), device=DEVICE), []
    config = pytest.importorskip("transformers").CompileConfig(backend="tcc")
    config._compile_all_devices = True
    settings = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    wanted = model.generate(prompt, disable_compile=True, **settings)
    assert_close(model.generate(prompt, compile_config=config, **settings), wanted)
    [step] = programs
    assert "aten.copy_" not in step.source, step.source
    assert bool(step.wrap) == (DEVICE == "cuda")


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_modes(mode):
    model = nn.Sequential(nn.Linear(16, 16), nn.SiLU()).to(DEVICE)
    function = torch.compile(model, backend="tcc", mode=mode)
    for _ in range(4):
        x = random(4, 16)
        assert_close(
            *(torch.autograd.grad(f(x).sum(), model.parameters()) for f in (function, model))
        )


def test_a_region_that_fails_is_left_to_pytorch():
    def f(x, total, ids):
        total += x.sum()
        return (x.T * x.shape[0]).softmax(0), torch.zeros_like(x).reshape(-1)[ids]

    reports = []
    function = compiled(f, reports, dynamic=True, may_fail=True, schedule={"threads": 33})
    for rows in (3, 5):
        x, ids = random(rows, 4), torch.tensor([1, 2], device=DEVICE)
        totals = [torch.ones((), device=DEVICE) for _ in range(2)]
        assert_close(function(x, totals[0], ids), f(x, totals[1], ids))
        assert_close(*totals)
    [_, failure] = reports
    assert failure.taken == 0 and "tcc failed: " in str(failure) and "threads=33" in str(failure)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "quick"}, "mode must be one of"),
        ({"options": {"cuda_graph": True}}, "one of .*cuda_graphs.*tune.*not 'cuda_graph'"),
        ({"options": {"report": True}}, "`report` must be a function"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(tcc.ArgumentError, match=message):
        tcc.torch.backend(None, [], **settings)
