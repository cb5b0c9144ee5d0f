"""Views, joins, and tensors that are made from nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from txref.tensor import DTYPES, LIBRARY, Tensor, cast, define, promote, raw


def view(name: str, function: Callable[..., Any]) -> None:
    @define(*name.split())
    def apply(x: Tensor, *sizes: Any, **named: Any) -> Tensor:
        sizes += tuple(named.values())
        return x.share(function(x.data, sizes if isinstance(sizes[0], int) else sizes[0]))


view("reshape", np.reshape)
view("unsqueeze", np.expand_dims)
view("squeeze", np.squeeze)
view("permute", np.transpose)
view("broadcast_to", np.broadcast_to)
view("transpose swapaxes", lambda x, axes: x.swapaxes(*axes))


@define("bitcast")
def bitcast(x: Tensor, dtype: str) -> Tensor:
    stored = cast(x, x.dtype).data.astype(DTYPES[x.dtype], order="C")
    return Tensor(stored.view(DTYPES[dtype]), dtype)


define("view")(
    lambda x, *shape: bitcast(x, *shape) if isinstance(shape[0], str) else x.reshape(*shape)
)


@define("concat", "cat")
def concat(parts: Any, axis: int = 0) -> Tensor:
    return Tensor(np.concatenate([p.data for p in parts], axis), promote(*parts))


@define("stack")
def stack(parts: Any, axis: int = 0) -> Tensor:
    return Tensor(np.stack([p.data for p in parts], axis), promote(*parts))


@define("chunk")
def chunk(x: Tensor, n: int, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.share(part) for part in np.split(x.data, n, axis))


@define("split")
def split(x: Tensor, sizes: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.share(part) for part in np.split(x.data, np.cumsum(sizes)[:-1], axis))


@define("repeat_interleave")
def repeat_interleave(x: Tensor, n: int, axis: int) -> Tensor:
    return Tensor(np.repeat(x.data, n, axis), x.dtype)


@define("flatten")
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, end = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


@define("pad")
def pad(x: Tensor, widths: Any, value: Any = 0, mode: str = "constant") -> Tensor:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
    if mode == "constant":
        return Tensor(np.pad(x.data, pairs, constant_values=value), x.dtype)
    border: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return Tensor(np.pad(x.data, pairs, border), x.dtype)


define("size")(lambda x, axis: x.shape[axis])


define("tril")(lambda x, diagonal=0: Tensor(np.tril(x.data, diagonal), x.dtype))
define("triu")(lambda x, diagonal=0: Tensor(np.triu(x.data, diagonal), x.dtype))


@define("arange")
def arange(*bounds: Any, **step: Any) -> Tensor:
    return Tensor(np.arange(*bounds, **step), "i64")


@define("full")
def full(shape: Any, value: Any, dtype: str = "f32") -> Tensor:
    return cast(np.full(shape, value), dtype)


LIBRARY.update(
    full_like=lambda x, value, dtype=None: full(x.shape, value, dtype or x.dtype),
    zeros_like=lambda x, dtype=None: full(x.shape, 0, dtype or x.dtype),
    ones_like=lambda x, dtype=None: full(x.shape, 1, dtype or x.dtype),
    eye=lambda n, m=None, k=0, dtype="f32": Tensor(np.eye(n, m, k), dtype),
)


def filled(value: int, *shape: Any, dtype: str = "f32") -> Tensor:
    if isinstance(shape[-1], str):
        shape, dtype = shape[:-1], shape[-1]
    return full(shape[0] if len(shape) == 1 else shape, value, dtype)


LIBRARY.update(zeros=functools.partial(filled, 0), ones=functools.partial(filled, 1))


def rearrange(name: str, function: Callable[..., Any]) -> None:
    define(name)(
        lambda x, *args, **named: Tensor(function(x.data, *map(raw, args), **named), x.dtype)
    )


for _name in ("roll", "diagonal", "moveaxis"):
    rearrange(_name, getattr(np, _name))
rearrange("flip", lambda x, *axes, axis=None: np.flip(x, np.ravel(axes).tolist() or axis))
rearrange("tile", lambda x, *reps: np.tile(x, np.ravel(reps)))


@define("expand")
def expand(x: Tensor, *shape: Any) -> Tensor:
    sizes = np.ravel(shape).tolist()
    return x.broadcast_to([x.shape[i] if n == -1 else n for i, n in enumerate(sizes, -len(sizes))])


@define("unflatten")
def unflatten(x: Tensor, axis: int, sizes: Any) -> Tensor:
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis:][1:])


@define("unbind")
def unbind(x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(Tensor(part, x.dtype) for part in np.moveaxis(x.data, axis, 0))


@define("linspace")
def linspace(*args: Any, dtype: str = "f32", **named: Any) -> Tensor:
    points = np.linspace(*args, **named)
    return Tensor(points, dtype) if dtype in ("f32", "f64") else cast(np.floor(points), dtype)
