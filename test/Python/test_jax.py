"""Calls on JAX arrays, on the device that JAX chooses."""

import numpy as np
import pytest

import tcc

jax = pytest.importorskip("jax")
summarize = tcc.compile("def f(x): return x * 2, sum(x), argmax(x)")


def test_results_are_new_jax_arrays():
    x = jax.numpy.arange(6, dtype="bfloat16").reshape(2, 3)
    first, second = summarize(x), summarize(-x)
    assert all(isinstance(y, jax.Array) and y.devices() == x.devices() for y in first)
    assert [str(y.dtype) for y in first] == ["bfloat16", "bfloat16", "int64"]
    assert np.array_equal(first[0], x * 2)
    assert [y.item() for y in (*first[1:], *second[1:])] == [15, 5, -15, 0]


def test_what_jax_forbids_is_refused():
    x = jax.numpy.ones(3)
    with pytest.raises(tcc.ArgumentError, match="immutable"):
        summarize(x, out=(x, x, x))
    with pytest.raises(tcc.ArgumentError, match="cannot be traced"):
        jax.grad(lambda x: summarize(x)[1])(x)
