"""Rewrites that only large calls reach, once a size has become a run-time value.

Each result is NumPy's, and has the bits that a first call gives.
"""

import ml_dtypes
import numpy as np
import pytest

import tcc

BF16 = ml_dtypes.bfloat16


def moments(x):
    return x.mean(0), x.var(0)


def gate(x, w):
    a, b = np.split(x @ w.T, 2, -1)
    return [a * b]


CASES = {
    "a variance in chunks": (
        "def f(x: f32[M, N]): return mean(x, 0), var(x, 0, correction=0)",
        moments,
        lambda m: [(m, 260)],
        (16500, 16600, 17001),
        np.float32,
    ),
    "a tile that stays in registers": (
        "def f(x: f32[M, N]): return x - mean(x, 0), sum(x, 0)",
        lambda x: (x - x.mean(0), x.sum(0)),
        lambda m: [(m, 72)],
        (130, 140, 150, 160, 170, 181, 255),
        np.float32,
    ),
    "copied operands": (
        "def f(a: T[M, K], b: T[M, N]): return a.T @ b",
        lambda a, b: [a.T @ b],
        lambda m: [(m, 261), (m, 259)],
        (270, 280, 290, 300, 310, 321, 333),
        BF16,
    ),
    "a packed gate": (
        "def f(x: T[M, K], w: T[2 * N, K]):\n  a, b = chunk(x @ w.T, 2, -1)\n  return a * b",
        gate,
        lambda m: [(m, 64), (2 * m, 64)],
        (70, 72, 74, 76, 78, 80, 83),
        BF16,
    ),
}


def call(function, arguments):
    results = function(*arguments)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", CASES)
def test_later_calls(name):
    source, formula, shapes, sizes, dtype = CASES[name]
    random, seasoned = np.random.default_rng(0), tcc.compile(source, device="sim")
    for size in sizes:
        arguments = [random.normal(1, 1, shape).astype(dtype) for shape in shapes(size)]
        results = call(seasoned, arguments)
    expected = formula(*(argument.astype(np.float64) for argument in arguments))
    first = call(tcc.compile(source, device="sim"), arguments)
    tolerance = 2e-2 if dtype == BF16 else 2e-5
    for got, want, same in zip(results, expected, first, strict=True):
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=tolerance)
        assert got.tobytes() == same.tobytes()
