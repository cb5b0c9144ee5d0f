"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from txref.tensor import LIBRARY, Tensor, cast, define, missing_value
from txref.views import full

define("gather")(lambda x, axis, ids: x.take_along_axis(ids, axis))


def gather(function: Callable[..., Any], x: Tensor, ids: Tensor, axis: int, fill: Any) -> Tensor:
    """Appends one fill element along the axis and sends every index out of range to it.

    An index that is computed from such an element is taken as it is.
    """
    size, index = x.shape[axis], ids.data.astype(np.int64)
    index = np.where((index < 0) & (ids.data > 0), size, index)
    index = np.where(index < 0, index + size, index)
    padding = [(0, int(a == axis % x.ndim)) for a in range(x.ndim)]
    fill = missing_value(x.dtype) if fill is None else cast(fill, x.dtype).data
    padded = np.pad(x.data, padding, constant_values=fill)
    return Tensor(
        function(padded, np.where((index < 0) | (index >= size), size, index), axis), x.dtype
    )


@define("take")
def take(x: Tensor, ids: Tensor, axis: int, fill_value: Any = None) -> Tensor:
    return gather(np.take, x, ids, axis, fill_value)


@define("take_along_axis")
def take_along_axis(x: Tensor, ids: Tensor, axis: int, fill_value: Any = None) -> Tensor:
    return gather(np.take_along_axis, x, ids, axis, fill_value)


def along(name: str, method: str) -> None:
    @define(name)
    def apply(x: Tensor, axis: int, index: Tensor, src: Any, mode: str = "raise") -> Tensor:
        key: list[Any] = list(np.indices(index.shape))
        values = src[tuple(key)] if isinstance(src, Tensor) and src.ndim else src
        key[axis] = index
        return getattr(x.at[tuple(key)], method)(values, mode)


along("scatter", "set")
along("scatter_add", "add")
define("copy", "clone")(lambda x: Tensor(x.data, x.dtype))


@define("index_add")
def index_add(
    x: Tensor, axis: int, index: Tensor, source: Any, alpha: Any = 1, mode: str = "raise"
) -> Tensor:
    return x.at[(*[slice(None)] * (axis % x.ndim), index)].add(source * alpha, mode)


@define("segment_sum")
def segment_sum(
    data: Tensor, segment_ids: Tensor, num_segments: int, mode: str = "raise"
) -> Tensor:
    ids = segment_ids.data.astype(np.int64)
    totals = full((num_segments, *data.shape[ids.ndim :]), 0, data.dtype)
    return totals.at[np.where(ids < 0, num_segments, ids)].add(data, mode)


@define("bincount")
def bincount(x: Tensor, weights: Any = None, *, length: int, mode: str = "raise") -> Tensor:
    weights = full(x.shape, 1, "i64") if weights is None else weights
    return segment_sum(weights.sum(()), x, length, mode)


LIBRARY.update(embedding=lambda ids, weight: take(weight, ids, 0))
