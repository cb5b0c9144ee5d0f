"""Scans, sorts and searches."""

import functools
from typing import Any

import torch

from tcc.torch._rules.pointwise import convert
from tcc.torch._sizes import Unsupported
from tcc.torch._translate import RULES, Value, Writer, rule
from tcc.torch._types import example

aten = torch.ops.aten

# Past this length, PyTorch's radix sort finds the indices sooner than merging does.
_LONGEST_ARGSORT = 1 << 18


def _need_axes(x: Value) -> None:
    if not x.ndim:
        raise Unsupported("it has no axis to go along")


def _scan(name: str, w: Writer, x: Value, axis: int, *, dtype: Any = None) -> str:
    _need_axes(x)
    text = f"{name}({x if x.dtype == w.dtype else convert(x, w.dtype)}, {axis})"
    # TX accumulates every integer in 64 bits.
    return text if w.dtype.is_floating_point or w.dtype == torch.int64 else f"{text}.to({w.type})"


for _name in ("cumsum", "cumprod", "logcumsumexp"):
    RULES[getattr(aten, _name)] = functools.partial(_scan, _name)


def _need_short(x: Value, axis: int) -> None:
    if (example(x.shape[axis]) or 0) > _LONGEST_ARGSORT:
        raise Unsupported("PyTorch sorts so long an axis faster")


@rule(aten.sort)
def _sort(
    w: Writer, x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> list[str]:
    _need_axes(x)
    keys = w.let("keys", x.rounded())
    indices = f"argsort({keys}, {dim}, {descending})"
    if all(user.args[1] == 0 for user in w.node.users):
        return [f"sort({keys}, {dim}, {descending})", indices]
    _need_short(x, dim)
    indices = w.let("order", indices)
    return [f"take_along_axis({keys}, {indices}, {dim})", indices]


@rule(aten.topk)
def _topk(
    w: Writer, x: Value, k: Any, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> list[str]:
    _need_axes(x)
    if not isinstance(k, int) or k > 1024 or x.dtype.itemsize == 8:
        _need_short(x, dim)
    pair = w.let("top", f"topk({x.rounded()}, {w.number(k)}, {dim}, {largest})")
    return [f"{pair}[0]", f"{pair}[1]"]


@rule(aten.searchsorted.Tensor)
def _searchsorted(
    w: Writer,
    ordered: Value,
    x: Value,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> str:
    if sorter is not None or ordered.dtype != x.dtype:
        raise Unsupported("it has a sorter, or operands of two types")
    side = "right" if right else side or "left"
    return f'searchsorted({ordered.rounded()}, {x.rounded()}, "{side}").to({w.type})'


@rule(aten.bucketize.Tensor)
def _bucketize(w: Writer, x: Value, boundaries: Value, **settings: Any) -> str:
    return _searchsorted(w, boundaries, x, **settings)
