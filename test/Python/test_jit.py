"""`@tcc.jit`: what it captures, and where its errors point."""

from __future__ import annotations

import linecache
import re

import numpy as np
import pytest

import tcc

X = np.arange(6, dtype=np.float32).reshape(2, 3)
OFFSETS = (1, 0.5)
N = 1000


@tcc.jit
def shift(x):
    """Adds the offsets."""
    return x + OFFSETS[0] + OFFSETS[1]


@tcc.jit
def misshapen(x):
    return x + x.T


def test_helpers_and_constants_are_captured():
    gain, moved = 3.0, shift

    @tcc.jit(
        device="sim",
    )
    def scaled(x: f32[M, N], power: int = 2) -> f32[M, N]:
        return shift(moved(x)) ** power * gain / N

    np.testing.assert_allclose(scaled(X), (X + 3) ** 2, rtol=1e-6)
    assert (shift.__name__, shift.__doc__) == ("shift", "Adds the offsets.")


def test_quoted_annotations():
    @tcc.jit
    def total(x: "f32[M, N]") -> "f16[M]":
        return sum(x, axis=1)

    assert total(X).dtype == np.float16 and list(total(X)) == [3, 12]


def text_at_error(function):
    with pytest.raises(tcc.CompileError) as raised:
        function(X)
    file, line, column = re.match(r"(.*):(\d+):(\d+): error", str(raised.value)).groups()
    assert file == __file__
    return linecache.getline(file, int(line))[int(column) - 1 :].rstrip()


def test_errors_point_into_this_file():
    @tcc.jit
    def nested(x):
        y = shift(x)
        return y * unknown + 1

    @tcc.jit
    def caller(x):
        return misshapen(x)

    assert text_at_error(nested) == "unknown + 1"
    assert text_at_error(caller) == "+ x.T"


def test_a_name_with_two_meanings_is_refused():
    OFFSETS = (7,)
    with pytest.raises(tcc.Error, match="'OFFSETS' for two different things"):

        @tcc.jit
        def clash(x):
            return shift(x) + OFFSETS[0]


def test_only_a_def_is_taken():
    with pytest.raises(tcc.ArgumentError, match="takes a 'def'"):
        tcc.jit(lambda x: x)
