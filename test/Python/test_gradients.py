"""Gradients against PyTorch's, at kinks, ties, masks and infinities."""

import math

import pytest
import torch
import torch.nn.functional as F

import tcc

inf = math.inf
POINTS = [-800.0, -100.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 100.0, 800.0]
NAMES = {name: getattr(home, name) for home in (torch, F) for name in dir(home)} | {
    "inf": inf,
    "cummax": lambda x, axis: torch.cummax(x, axis)[0],
    "cummin": lambda x, axis: torch.cummin(x, axis)[0],
    "sort": lambda x, axis, down: torch.sort(x, dim=axis, descending=down, stable=True)[0],
    "vector_norm": torch.linalg.vector_norm,
    "stop_gradient": torch.detach,
}


def listed(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def compare(formula, *inputs, device="sim", like=None, tolerance=1e-9):
    inputs = [torch.as_tensor(x, dtype=torch.float64) if isinstance(x, list) else x for x in inputs]
    names = "xyz"[: len(inputs)]
    ours = tcc.compile(f"def f({', '.join(names)}): return {formula}", device=device)
    theirs = like or eval(f"lambda {', '.join(names)}: {formula}", NAMES)
    found = []
    for function in (ours, theirs):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        result = function(*leaves)
        weights = torch.linspace(0.5, 2, result.numel(), dtype=result.dtype).view(result.shape)
        found.append(torch.autograd.grad(result, [x for x in leaves if x.requires_grad], weights))
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize(
    "formula",
    listed("""
    relu(x); abs(x); sign(x) * x; leaky_relu(x); elu(x); sigmoid(x); silu(x); softplus(x); mish(x)
    logsigmoid(x); hardtanh(x); hardsigmoid(x); hardswish(x); gelu(x); gelu(x, approximate="tanh")
    tanh(x); clamp(x, -1, 1); clamp(x, 0); clamp(x, 1, -1); sqrt(abs(x) + 1); asinh(x); atan(x)
    sinh(x / 2); cosh(x / 2); asin(clamp(x, -0.9, 0.9)); acosh(abs(x) + 1.5); x ** 2; x ** 3
    x ** 0; abs(x) ** 1.5; 2 ** x; fmod(x, 2); x % 2; trunc(x) + x; expm1(-abs(x))
    nan_to_num(1 / x) * 0 + x; x * stop_gradient(x); lgamma(abs(x) + 0.01); erfc(x)"""),
)
def test_points(formula):
    compare(formula, POINTS, tolerance=1e-7)


@pytest.mark.parametrize(
    "formula",
    ["maximum(x, y)", "minimum(x, y)", "logaddexp(x, y)", "hypot(x, y + 2)", "atan2(x, y)"]
    + ["abs(x) ** abs(y / 100)", "clamp(x, y)", "clamp(x, None, y)", "where(x > y, x, y)"],
)
def test_pairs(formula):
    x = torch.tensor(POINTS, dtype=torch.float64)
    compare(formula, x[:, None], x)


ROWS = [[1.0, 3, 3, 0], [0, 0, 0, 0], [-2, 0, -2, 5], [4, 4, 1, 4]]


@pytest.mark.parametrize(
    "formula",
    listed("""
    amax(x, 1); amin(x, 0); amax(x); prod(x, 1); cumprod(x, 1); cummax(x, 1); cummin(x, 0)
    sort(x, 1, False); sort(x, 0, True); logcumsumexp(x, 1); std(x, 1, correction=1)
    vector_norm(x, 2, 1); vector_norm(x, 1, 1); vector_norm(x, 3, 1); vector_norm(x, inf, 1)
    vector_norm(x, -inf, 1); logsumexp(x * 500, 1); softmax(x * 500, 1)"""),
)
def test_ties(formula):
    compare(formula, ROWS)


@pytest.mark.parametrize(
    "formula",
    listed("""
    softmax(x, 1); logsumexp(x, 1); log_softmax(x, 1)[:, 2]; logsumexp(1 / (x - 2), 1)
    exp(x - amax(x, 1, True)) / sum(exp(x - amax(x, 1, True)), 1, True)"""),
)
def test_masked_positions(formula):
    compare(formula, [[-inf, 1.0, 2, -inf], [0, -inf, 3, 3]])


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(smoothing):
    logits = torch.randn(5, 7, dtype=torch.float64, generator=torch.manual_seed(0))
    formula = f"cross_entropy(x, y, label_smoothing={smoothing})"
    compare(formula, logits, torch.tensor([0, -100, 6, 6, 2]))


def test_query_that_sees_no_key():
    x, y = torch.randn(2, 2, 3, 4, dtype=torch.float64, generator=torch.manual_seed(0))
    mask = torch.tensor([[True, False, True], [False] * 3, [True] * 3])
    compare("scaled_dot_product_attention(x, y, y, z)", x, y, mask)
    formula = "scaled_dot_product_attention(x, y, y, log(z.to(x.dtype)))"
    compare(formula, x, y, mask)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("max", "amax"), ("min", "amin"), ("multiply", "prod")]
)
def test_writes_with_ties(ours, theirs):
    compare(
        f"x.at[z].{ours}(y)",
        [2.0, 0, 1],
        [2.0, 2, 0, -1, 3],
        torch.tensor([0, 0, 1, 1, 0]),
        like=lambda x, y, z: x.scatter_reduce(0, z, y, theirs),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_layer_in_each_type(dtype):
    torch.manual_seed(0)
    inputs = torch.randn(40, 32).to(dtype), torch.randn(32, 48).to(dtype) / 6
    compare(
        "silu(rms_norm(x) @ y)",
        *inputs,
        like=lambda x, y: F.silu(F.rms_norm(x.double(), [32], eps=1e-6) @ y.double()).to(dtype),
        tolerance={torch.float32: 1e-5, torch.bfloat16: 6e-2, torch.float16: 1e-2}[dtype],
    )


def test_a_cast_passes_the_gradient_through():
    x = torch.tensor([0.3, 1e-3, 7.7], requires_grad=True)
    function = tcc.compile("def f(x): return x.to(f8e4m3).to(f16).float() * 1.001", device="sim")
    assert torch.equal(torch.autograd.grad(function(x).sum(), x)[0], torch.full((3,), 1.001))


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("sizes", [[3, 0, 40, 2], [1] * 50, [0, 9]])
def test_ragged_dot(sizes, device):
    def by_groups(x, w, sizes):
        *groups, rest = x.split([*sizes.tolist(), 50 - sizes.sum()])
        return torch.cat([*map(torch.mm, groups, w), torch.zeros(len(rest), 7)]).sin()

    x, w = torch.randn(50, 6).double(), torch.randn(len(sizes), 6, 7).double()
    x[sum(sizes) :] = math.nan
    compare("sin(ragged_dot(x, y, z))", x, w, torch.tensor(sizes), device=device, like=by_groups)


def test_dotted_keys_still_make_branches():
    source = """
def loss(layers: dict[str, dict[str, f64[N]]]):
    return sum(layers["a"]["w"] * layers["b"]["w"])

def f(weights: dict):
    return grad(loss)(weights)
"""
    a, b = torch.tensor([1.0, 2.0]).double(), torch.tensor([3.0, 5.0]).double()
    slopes = tcc.compile(source)({"a.w": a, "b.w": b})
    assert {key: x.tolist() for key, x in slopes.items()} == {"a.w": [3, 5], "b.w": [1, 2]}
