"""A result that overwrites an argument, in each family of kernels and with axes of one element.

Only the thread that stores an element may read it. The simulator reports any other as a race.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tcc

SIZES = {"B": (1, 3), "M": (1, 5, 136), "N": (1, 17, 64), "K": (1, 64)}

# Each parameter's axes, the result, which overwrites `y`, and the fields of the schedule to force.
PROGRAMS = [
    ("a:MK b:KN y:MN", "a @ b + y", {"as_sums": 0}),
    ("a:K b:KN y:N", "a @ b + y", {"loop": "thin", "tile_rows": 2}),
    ("a:MK b:KN y:MN", "a @ b + y", {"loop": "simt"}),
    ("a:BMK b:BKN y:BMN", "a @ b + y", {"as_sums": 0}),
    ("a:BMK b:BKN y:BMN", "a @ b + y", {"as_sums": 1}),
    ("q:BMK k:BKK v:BKN y:BMN", "softmax(q @ k.mT / 8) @ v + y", {}),
    ("y:MN", "y - y.max(axis=1, keepdims=True)", {}),
    ("y:BMN", "y - y.max(axis=1, keepdims=True)", {}),
    ("a:MN y:M", "a.sum(axis=1) + y", {}),
    ("a:MN y:N", "a.sum(axis=0) + y", {}),
    ("a:BNM y:BMN", "a.mT + y", {}),
]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("parameters", "result", "schedule"), PROGRAMS)
def test_result_overwrites_argument(parameters, result, schedule, arch):
    axes = dict(word.split(":") for word in parameters.split())
    signature = ", ".join(f"{name}: bf16[{', '.join(shape)}]" for name, shape in axes.items())
    source = f"def f({signature}): return {result}"
    function = tcc.compile(source, device="sim", arch=arch, schedule=schedule)
    symbols, random = sorted(set("".join(axes.values()))), np.random.default_rng(0)
    for extents in itertools.product(*(SIZES[symbol] for symbol in symbols)):
        sizes = dict(zip(symbols, extents))
        # Sums of these products are exact in bf16. Only the softmax rounds.
        values = {
            name: random.integers(-1, 2, [sizes[symbol] for symbol in shape]).astype(np.float64)
            for name, shape in axes.items()
        }
        expected = eval(result, {"softmax": softmax}, values)
        arrays = {name: value.astype(ml_dtypes.bfloat16) for name, value in values.items()}
        function(**arrays, out=arrays["y"])
        error = np.abs(arrays["y"].astype(np.float64) - expected).max()
        assert error <= (2**-6 if "softmax" in result else 0), sizes


def test_a_copy_that_reorders_the_kernels_leaves_other_inputs_whole():
    source = """
def f(x, y, z):
    u = take_along_axis(x, (arange(1024)[:, None] + arange(1024) * 3) % 1024, 1)
    v = cat([u[1:], z[:1]]) + u
    w = cat([v[2:], z.T[:2]]) + v
    return y[:17] * 2, w.T, u
"""
    x, y, z = np.random.default_rng(0).normal(size=(3, 1024, 1024)).astype(np.float32)
    expected = tcc.compile(source, device="cpu")(x, y, z)
    y, z = y.copy(), z.copy()
    planned = tcc.compile(source, device="sim")
    got = planned(x, y, z, out=(np.empty((17, 1024), np.float32), z, y))
    for actual, wanted in zip(got, expected):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_a_reversed_result_whose_stride_is_no_symbol():
    x, out = np.arange(81.0).reshape(9, 9), np.empty((9, 8))[::-1]
    source = "def f(x: f64[M, N]):\n    return x[:, 1:] * 2"
    tcc.compile(source, device="sim", specialize=False)(x, out=out)
    np.testing.assert_array_equal(out, x[:, 1:] * 2)


def test_a_result_whose_stride_has_no_provable_sign():
    x = np.arange(4.0).reshape(2, 2, 1)
    source = "def f(x: f64[M, N, P]):\n    return x[:, 1:] * 2"
    got = tcc.compile(source, device="sim", specialize=False)(x)
    np.testing.assert_array_equal(got, x[:, 1:] * 2)
