"""A plain `tcc.Function` under PyTorch's autograd and inside `torch.compile`."""

import pytest
import torch
from tcc.language import argmin, f32, sum, symbols

import tcc
import tcc.torch

M, N = symbols("M N")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

MODEL = """
def model(x: f32[..., N], w: dict, scale: float = 2.0, power=2):
    y = tanh(x @ w["layer"][0] * scale + w["bias"]) ** power
    return {"y": y, "best": argmax(y, -1), "loss": mean(y)}
"""


def model(x, w, scale=2.0, power=2):
    y = torch.tanh(x @ w["layer"][0] * scale + w["bias"]) ** power
    return {"y": y, "best": y.argmax(-1), "loss": y.mean()}


def draw(*shape, grad=True):
    return torch.randn(shape, device=DEVICE).requires_grad_(grad)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager", "tcc"])
@pytest.mark.parametrize("frozen", [False, True])
def test_containers_and_numbers(backend, frozen):
    function = tcc.compile(MODEL, device="sim")

    def step(f, x, w):
        results = f(x * 2, w, power=3, scale=0.25)
        assert len(both(x, x[0])) == 3
        return results["loss"] + results["y"][0].sum() * results["best"].sum()

    ours = torch.compile(step, backend=backend, fullgraph=True, dynamic=True) if backend else step
    w = {"layer": [draw(4, 6)], "bias": draw(6, grad=not frozen), "unused": draw(2, grad=False)}
    for rows in (3, 5):
        x = draw(rows, 4)
        leaves = [x, w["layer"][0], *[w["bias"]] * (not frozen)]
        found = ours(function, x, w), step(model, x, w)
        torch.testing.assert_close(*found)
        torch.testing.assert_close(*(torch.autograd.grad(y, leaves) for y in found))


@tcc.jit
def both(x: f32[M, N], w: f32[N]):
    return x * w, argmin(x, 1), sum(x * x, 1)


@pytest.mark.parametrize("kind", ["plain", "compiled", "operator", "compiled operator"])
def test_several_results(kind):
    function = both
    if "operator" in kind:
        function = tcc.torch.custom_op(f"derived::{kind.replace(' ', '_')}", both)

    def step(x, w):
        return function(x, w)[2].sum() + function(x, w)[0].mean()

    if "compiled" in kind:
        step = torch.compile(step, backend="aot_eager", fullgraph=True)
    x, w = draw(3, 4), draw(4)
    step(x, w).backward()
    torch.testing.assert_close((x.grad, w.grad), (2 * x + w / 12, x.sum(0) / 12))


def test_writes_inside_a_graph():
    function = tcc.compile("def f(cache, i, x):\n    cache[i] = x\n    return sum(cache), x + 1")

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(cache, i, x, out):
        tcc_total, _ = function(cache, i, x * 2)
        function(cache, i - 1, x, out=(out[0], out[1:]))
        return tcc_total + cache.sum()

    cache, out = torch.zeros(4, device=DEVICE), torch.zeros(2, device=DEVICE)
    total = step(cache, torch.tensor([2], device=DEVICE), torch.ones(1, device=DEVICE), out)
    assert (total.item(), cache.tolist(), out.tolist()) == (5, [0, 1, 2, 0], [3, 2])


def test_export():
    class Module(torch.nn.Module):
        def forward(self, x, w):
            return both(x, w)[0]

    x, w = draw(3, 4, grad=False), draw(4, grad=False)
    torch.testing.assert_close(
        torch.export.export(Module(), (x, w)).module()(x + 1, w), (x + 1) * w
    )


def test_what_has_no_gradient_raises():
    x, w = draw(3, 4), draw(4)
    with pytest.raises(tcc.ArgumentError, match="twice"):
        torch.autograd.grad(both(x, w)[2].sum(), x, create_graph=True)
    with pytest.raises(tcc.ArgumentError, match="writes to its arguments or to `out`"):
        tcc.compile("def f(x): return x + 1")(x, out=torch.empty_like(x))
    with pytest.raises(tcc.ArgumentError, match="writes to its arguments"):
        tcc.compile("def f(x): x[0] = 1")(x)
    with pytest.raises(tcc.ArgumentError, match=r"torch\.func"):
        torch.vmap(lambda row: both(x.detach(), row))(x.detach())
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(w.detach(), w.detach())
        for first in (x, x.detach()):
            with pytest.raises(tcc.ArgumentError, match="forward mode"):
                both(first, dual)


def test_an_argument_changed_before_the_backward_pass_is_noticed():
    x, w = draw(3, 4), draw(4, grad=False)
    y = both(x, w)[0].sum()
    w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_matmuls_are_saved_and_not_computed_again():
    source = "def f(x, a, b): return (amax(gelu(x @ a) @ b, 1),)"
    function, (x, a, b) = tcc.compile(source, device="sim"), (draw(5, 9), draw(9, 8), draw(8, 7))
    found = function(x, a, b), (torch.nn.functional.gelu(x @ a) @ b).amax(1)
    assert [tuple(each.shape) for each in found[0].grad_fn.saved_tensors[3:]] == [(5, 8), (5, 7)]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (x, a, b)) for y in found))


@pytest.mark.parametrize("results", ["y, size", "{'y': y, 'size': size}"])
@pytest.mark.parametrize("annotation", ["", ": f32[M, N]"])
def test_an_unused_result_passes_nothing_back(results, annotation):
    body = f"y, size = x * 2, sqrt(mean(x * x, axis=-1))\n    return {results}"
    x = torch.zeros(2, 3, device=DEVICE, requires_grad=True)
    out = tcc.compile(f"def f(x{annotation}):\n    {body}")(x)
    out["y" if isinstance(out, dict) else 0].sum().backward()
    assert x.grad.tolist() == [[2] * 3] * 2


@pytest.mark.parametrize("rows", [2, 70])
def test_keys_past_a_length_reach_no_gradient(rows):
    f = tcc.compile(
        "def f(q, k, v, n):\n"
        "    return softmax(where(arange(k.shape[1]) < n, q @ k.mT / 4, -inf)) @ v",
        device="sim",
        grad="q,k,v",
    )
    q, k, v, g = (draw(1, n, 16, grad=False).half() for n in (rows, 9, 9, rows))
    n = torch.tensor(5, device=DEVICE)
    expected = f(q, k, v, n, g)
    k[:, 5:] = v[:, 5:] = torch.nan
    torch.testing.assert_close(f(q, k, v, n, g), expected, rtol=2e-3, atol=2e-3)


def test_gradients_see_the_imports_that_were_loaded(tmp_path, monkeypatch):
    (tmp_path / "lib.tx").write_text("def relu(x):\n    return 3 * x\n")
    (tmp_path / "f.tx").write_text("from lib import relu\ndef f(x):\n    return relu(x)\n")
    monkeypatch.chdir(tmp_path)
    moved, edited = tcc.load("f.tx"), tcc.load("f.tx")
    monkeypatch.chdir(tmp_path.parent)
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(moved(x), x)[0] == 3
    (tmp_path / "lib.tx").write_text("def relu(x):\n    return 4 * x\n")
    with pytest.raises(tcc.ArgumentError, match="imports has changed"):
        edited(x)


def test_no_comparison_depends_on_a_saved_maximum():
    source = "def f(x):\n    y = exp(x)\n    return sum(where(y - amax(y, 1, True) == 0, x, 0), 1)"
    forward = tcc.compile(source, grad="x", grad_pass="forward")
    assert forward(torch.ones(2, 3))[1] == {}
