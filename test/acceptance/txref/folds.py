"""Reductions, products, scans and sorts."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from txref.tensor import FLOATS, LIBRARY, Tensor, cast, define, promote, real
from txref.views import stack


def reduction(names: str, function: Callable[..., Any], result: Callable[[str], str]) -> None:
    @define(*names.split())
    def apply(x: Tensor, axis: Any = None, keepdims: bool = False, **rest: Any) -> Tensor:
        if not isinstance(x, Tensor) and hasattr(x, "__iter__"):
            python = getattr(builtins, names.split()[0], math.prod)
            return python(x) if axis is None else python(x, axis)
        dtype = rest.pop("dtype", None)
        x = cast(x, dtype) if dtype else x
        return Tensor(
            function(x.data, axis=axis, keepdims=keepdims, **rest), dtype or result(x.dtype)
        )


def logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    peak = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    total = np.log(np.sum(np.exp(x - peak), axis=axis, keepdims=True)) + peak
    return total if keepdims else np.squeeze(total, axis)


for _name in ("sum", "prod"):
    reduction(_name, getattr(np, _name), lambda t: t if t in (*FLOATS, "u64") else "i64")
for _name in ("max", "min"):
    reduction(f"{_name} a{_name}", getattr(np, _name), lambda t: t)
    reduction(f"arg{_name}", getattr(np, f"arg{_name}"), lambda t: "i64")
for _name in ("any", "all"):
    reduction(_name, getattr(np, _name), lambda t: "bool")
for _name in ("mean", "var", "std"):
    reduction(_name, getattr(np, _name), real)
reduction("logsumexp", logsumexp, real)


@define("log_softmax")
def log_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    shifted = x.data - np.max(x.data, axis=axis, keepdims=True, initial=-np.inf)
    return Tensor(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), real(x.dtype))


@define("softmax")
def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    return Tensor(np.exp(log_softmax(x, axis).data), real(x.dtype))


def contract(function: Callable[..., Any], operands: tuple[Tensor, ...], dtype: Any) -> Tensor:
    common = promote(*operands)
    dtype = dtype or (
        "f32" if common.startswith("f8") else "i32" if common in ("i8", "u8") else common
    )
    wide = np.float64 if common in FLOATS else np.int64
    return Tensor(function(*(cast(x, common).data.astype(wide) for x in operands)), dtype)


@define("matmul")
def matmul(a: Tensor, b: Tensor, dtype: Any = None) -> Tensor:
    return contract(np.matmul, (a, b), dtype)


@define("einsum")
def einsum(equation: str, *operands: Tensor, dtype: Any = None) -> Tensor:
    return contract(functools.partial(np.einsum, equation, optimize=True), operands, dtype)


@define("ragged_dot")
def ragged_dot(x: Tensor, w: Tensor, group_sizes: Tensor, dtype: Any = None) -> Tensor:
    def by_groups(rows: Any, matrices: Any) -> Any:
        result, start = np.zeros((len(rows), matrices.shape[2]), rows.dtype), 0
        for matrix, size in zip(matrices, np.maximum(group_sizes.data, 0)):
            result[start : start + size] = rows[start : start + size] @ matrix
            start += size
        return result

    return contract(by_groups, (x, w), dtype)


@define("cumsum")
def cumsum(x: Tensor, axis: int) -> Tensor:
    return Tensor(np.cumsum(x.data, axis), x.dtype if x.dtype in FLOATS else "i64")


@define("scan")
def scan(step: Any, init: Any, xs: Any = None, length: Any = None) -> tuple[Any, Any]:
    outputs = []
    for i in range(length or (xs[0] if isinstance(xs, tuple) else xs).shape[0]):
        given = tuple(x[i] for x in xs) if isinstance(xs, tuple) else None if xs is None else xs[i]
        init, output = step(init, given)
        outputs.append(output)
    return init, None if outputs[0] is None else stack(outputs)


@define("associative_scan")
def associative_scan(combine: Any, xs: tuple[Tensor, ...], axis: int = 0) -> tuple[Tensor, ...]:
    steps = [tuple(x[(slice(None),) * axis + (i,)] for x in xs) for i in range(xs[0].shape[axis])]
    return tuple(stack(parts, axis) for parts in zip(*itertools.accumulate(steps, combine)))


@define("sort")
def sort(x: Tensor, axis: int = -1) -> Tensor:
    return Tensor(np.sort(x.data, axis), x.dtype)


@define("argsort")
def argsort(x: Tensor, axis: int = -1) -> Tensor:
    return Tensor(np.argsort(x.data, axis, kind="stable"), "i64")


@define("topk")
def topk(x: Tensor, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    indices = np.argsort(-x.data, axis, kind="stable").take(range(k), axis)
    return Tensor(np.take_along_axis(x.data, indices, axis), x.dtype), Tensor(indices, "i64")


LIBRARY.update(outer=lambda a, b: Tensor(np.outer(a.data, b.data), promote(a, b)))
