"""Numbers for parameters with no annotation mean what constants do, and seldom compile."""

import numpy as np
import pytest

import tcc

X = np.array([[1, -2, 3, 0.5], [4, 0.25, -6, 7]], np.float32)
RATES = [1 / step for step in range(3, 23)]
STEPS = list(range(5, 25))


def source(body):
    return "def f(x, p):\n" + "".join(f"    {line}\n" for line in body.split("; "))


def outcome(call):
    try:
        results = call()
    except tcc.CompileError as error:
        return str(error)
    results = results if isinstance(results, tuple) else [results]
    return [(y.dtype, y.shape, y.tobytes()) for y in results]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_changing_number_costs_one_compile(device):
    f = tcc.compile(source("return x * p"), device=device)
    for step in range(1, 101):
        np.testing.assert_allclose(f(X, 1 / step), X / step, rtol=1e-6)
    assert f.counters.compiles == 1


@pytest.mark.parametrize(
    ("body", "values", "compiles"),
    [
        ("return x * (1 - 0.999**p)", STEPS, 1),
        ("return x * sqrt(1 - p**2) + maximum(p, 0.1) * cos(p)", RATES, 1),
        ("return x.to(f64) * p, x.to(f16) * p, p, full((2,), p, bf16), p > 0.1", RATES, 1),
        ("return x.to(f64) * (arange(4) * p), x.to(f64) * p.to(f32)", RATES, 1),
        ("return x * (p / x.shape[1]), pad(x, (1, 0), p), clamp(x, -p, p)", RATES, 1),
        ("return where(arange(4) < p - 7, x, p), x.to(i32) // p, ~p, ~(p > 9), p << 3", STEPS, 1),
        ("return x * int(p * 100), where(p, x, 0), rms_norm(x, eps=p)", RATES, 1),
        ("return x * (p * 1e-60 * 1e60 - p + 1e-300 / p * 1e300)", RATES, 1),
        ("for i in range(40): x = x + p * i; return x", RATES, 1),
        ("return take(x, arange(3), 0, fill_value=p), x.to(f64) * (p / x.shape[1])", RATES, 1),
        ("return x if p is None else x + p", RATES, 1),
        ("return x * p if p > 0.1 else x - p", RATES, 2),
        ("return x * (p or 2)", [0.0, *RATES], 2),
        ("return x * p if p in (5, 6) else x", STEPS, 3),
        ("return x if (p > 9) is True else -x", STEPS, 2),
        ("assert 0 < p < 0.1; return x * p", RATES, 1),
        ("return x[p % 2] * p", STEPS, 2),
        ("return x[:, : int(p * 4)] * p", RATES, 2),
        ("return x**p", [2, 3, 2.0, 0.5, -1.0, 1, 4], 7),
        ("return abs(x) ** p", [0.3, 0.7, 1.7, 2.7], 1),
        ("return x.to(i32) ** p", [5, -1, 6, 2], 2),
        ("return x * 2**p", [1, 2, 62, 63, -1, -2], 2),
        ("return x * (1 / p)", [1.5, 0.0, 2.5], 1),
        ("return x * (x.shape[1] // p)", [1, 0, 2, 3], 1),
        ("return x.to(i8) + p", [1, 300, -128, -129], 1),
        ("return x * int(p)", [1.5, 1e30, 2.5], 1),
        ("return x * p", [0.0, -0.0, 1e300, 1, True, False], 4),
        ("for i in range(p): x = x * 2; return x", [0, 1, 2, 1, 1.0], 3),
        ("return sum(x, p), sum(x, 0, p)", [0, 1, -1, 2, 0], 3),
        ("return x.reshape(p, 2)", [4, -1, 3], 2),
        ("return x.reshape(p - 1, 2), pad(x, (p - 1, 0))", [5, 0], 2),
        ("return x.reshape(-1, x.shape[1] // p)", [1, 2, 4, 2], 3),
        ("return pad(x.to(i32), (1, 0), p)", [1.0, 1.5, 2.0], 2),
        ("return stack([x] * p)", [1, 2, 1.5], 2),
        ("return max(x, axis=0)[p % 4]", [0, 2], 1),
        ("for i in range(300): x = x + p * i; return x", [0.5, 0.25], 2),
    ],
)
def test_it_means_what_a_constant_does(body, values, compiles):
    f = tcc.compile(source(body), device="sim")
    for p in values:
        constant = tcc.compile(source(body), device="sim", defines={"p": p})
        assert outcome(lambda: f(X, p)) == outcome(lambda: constant(X)), p  # noqa: B023
    assert f.counters.compiles == compiles


def test_one_number_that_is_needed_leaves_the_others_free():
    f = tcc.compile(
        "def f(rate, x, axis, eps: f32): return sum(x, axis) * rate + eps", device="sim"
    )
    for step, rate in enumerate(RATES):
        np.testing.assert_allclose(f(rate, X, step % 2, 9), X.sum(step % 2) * rate + 9, rtol=1e-6)
    assert f.counters.compiles == 2
