"""A linear layer and its loss take their rows in chunks, however they are written."""

import numpy as np
import pytest

import tcc

SOURCE = """
def loss(x, w, bias, y):
    s = x @ w.T
    {body}

def f(x: T[B, S, D], w: T[V, D], bias: T[V], y: i64[B, S]):
    value, slopes = value_and_grad(loss, (0, 1, 2))(x, w, bias, y)
    return value, *slopes
"""
LOSSES = {
    "plain": "return cross_entropy(s, y)",
    "smoothed": "return cross_entropy(s + bias, y, 3, label_smoothing=0.1)",
    "capped": "return cross_entropy((30 * tanh(s / 30)).to(s.dtype), y)",
    "z-loss": "return cross_entropy(s, y) + 1e-2 * mean(logsumexp(s, -1) ** 2)",
    "spelled out": "return -mean(take_along_axis(log_softmax(s), abs(y)[..., None] % 7, -1))",
    "flat": "return cross_entropy(s.flatten(0, 1), y.flatten(), reduction='sum')",
}


@pytest.mark.parametrize(("most", "chunks"), [(7000, 1), (5000, 2), (1100, 8)])
@pytest.mark.parametrize("name", LOSSES)
def test_values(name, most, chunks):
    random = np.random.default_rng(0)
    arguments = [random.normal(size=shape) for shape in ((3, 37, 8), (67, 8), 67)]
    y = np.where(random.random((3, 37)) < 0.2, -100, random.integers(0, 67, (3, 37)))
    source = SOURCE.format(body=LOSSES[name])
    function = tcc.compile(source, device="sim", schedule={"chunk_elements": most})
    assert function.ir("graph", *arguments, y).count("contract") == 3 * chunks
    for got, want in zip(function(*arguments, y), tcc.compile(source)(*arguments, y), strict=True):
        np.testing.assert_allclose(got, want, 1e-10, 1e-12)


@pytest.mark.parametrize(("classes", "most"), [(72, 3000), (4096, 100000)])
def test_logits_that_are_written_over_are_folded_first(classes, most):
    random = np.random.default_rng(0)
    arguments = [random.normal(size=(n, 8)).astype("f4") for n in (40, classes)]
    arguments.append(random.integers(0, classes, 40))
    source = """def f(x, w, y):
    value, slopes = value_and_grad(lambda x, w: cross_entropy(x @ w.T, y), (0, 1))(x, w)
    return value, *slopes"""
    function = tcc.compile(source, device="sim", schedule=f"chunk_elements={most} fold_results=1")
    groups = function.ir("scheduled", *arguments).split("schedule ")
    assert next(group for group in groups if "sumexp" in group).startswith("matmul")
    for got, want in zip(function(*arguments), tcc.compile(source)(*arguments), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_memory(name):
    sizes = {"B": 8, "S": 4096, "D": 1024, "V": 128256}
    source = SOURCE.format(body=LOSSES[name])
    report = tcc.compile(source, defines={"T": "bf16", **sizes}, arch="h100").explain_json()
    logits = sizes["B"] * sizes["S"] * sizes["V"] * 2
    assert report["workspace_bytes"] < logits / 2


@pytest.mark.parametrize(("dtype", "products"), [("bf16", (3, 0)), ("f16", (1, 3))])
def test_a_pair_of_passes_repeats_no_product_unless_f16_would_lose_gradients(dtype, products):
    source = "def f(x, w, y):\n    return cross_entropy(x @ w.T, y)"
    specs = tcc.Spec(dtype, [8192, 4096]), tcc.Spec(dtype, [128256, 4096]), tcc.Spec("i64", [8192])
    forward, backward = (
        tcc.compile(source, grad="x,w", grad_pass=kind) for kind in ("forward", "backward")
    )
    loss, saved = forward._assemble(specs, forward.results(*specs))
    graphs = forward.ir("graph", *specs), backward.ir("graph", *specs, loss, saved)
    assert tuple(graph.count("contract") for graph in graphs) == products


@pytest.mark.parametrize("name", ["x", "d_outer"])
def test_saved_gradients_are_scaled(name):
    source = f"def f({name}, w):\n    return sum({name} @ w)"
    backward = tcc.compile(source, grad=f"{name},w", grad_pass="backward", device="sim")
    x, w, saved = np.zeros((2, 3)), np.zeros((3, 4)), {"d0": np.ones((2, 3)), "d1": np.eye(3, 4)}
    for got, unscaled in zip(backward(x, w, np.array(2.5), saved), saved.values(), strict=True):
        np.testing.assert_array_equal(got, 2.5 * unscaled)
