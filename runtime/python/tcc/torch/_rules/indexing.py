"""Gathers. TX gives NaN for an index that is out of range, so each comes with ATen's check."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, rule

aten = torch.ops.aten


def _is_within(index: Value, extent: Any) -> bool:
    low, high = index.node.meta.get("bounds", (-1, -1))
    return low >= 0 and statically_known_true(high < extent)


def checked(w: Writer, index: Value, extent: Any, *, wraps: bool = False) -> str:
    if index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("it indexes with a mask")
    text, limit = index.to(torch.int64), w.number(extent)
    if not _is_within(index, extent):
        w.check(f"({text} >= {f'-{limit}' if wraps else 0}) & ({text} < {limit})")
    return text


def require_axes(x: Value) -> None:
    if x.ndim == 0:
        raise Unsupported("it indexes a tensor of rank 0")


@rule(aten.embedding)
def _embedding(w: Writer, table: Value, index: Value, *_: Any) -> str:
    return f"take({table}, {checked(w, index, table.shape[0])}, 0)"


@rule(aten.index_select)
def _index_select(w: Writer, x: Value, axis: int, index: Value) -> str:
    require_axes(x)
    return f"take({x}, {checked(w, index, x.shape[axis])}.reshape(-1), {axis})"


@rule(aten.gather)
def _gather(w: Writer, x: Value, axis: int, index: Value, *, sparse_grad: bool = False) -> str:
    require_axes(x)
    # Along the other axes, ATen lets the indices be shorter than the tensor.
    keys = [":" if i == axis % x.ndim else f":{w.number(n)}" for i, n in enumerate(index.shape)]
    return f"gather({x}[{', '.join(keys) or '...'}], {axis}, {checked(w, index, x.shape[axis])})"


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(w: Writer, x: Value, indices: list[Any]) -> str:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    texts = [checked(w, indices[axis], x.shape[axis], wraps=True) for axis in axes]
    if len(axes) == 1:
        return f"take({x}, {texts[0]}, {axes[0]})"

    # The indexed axes become one: where they are if they are neighbours, and otherwise the first.
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    others = [axis for axis in range(x.ndim) if axis not in axes]
    order = w.numbers(others[:first] + axes + others[first:])
    position = "0"
    for axis, text in zip(axes, texts):
        extent = w.number(x.shape[axis])
        if not _is_within(indices[axis], x.shape[axis]):
            text = f"where({text} < 0, {text} + {extent}, {text})"
        position = f"({position} * {extent} + {text})"
    return (
        f"take({x}.permute({order}).flatten({first}, {first + len(axes) - 1}), {position}, {first})"
    )


_NONE, _MEAN = 0, 1


@rule(aten.nll_loss_forward, aten.nll_loss2d_forward)
def _nll_loss(
    w: Writer, x: Value, target: Value, weight: Value | None, reduction: int, ignored: Any
) -> list[str]:
    if x.ndim < 2:
        raise Unsupported("it has no batch")
    index = target.to(torch.int64)
    counts = w.let("counts", f"{index} != {w.number(ignored)}")
    each = f"take({weight}, {target}, 0)" if weight is not None else f"full((), 1, {w.type})"
    weights = w.let("weight", f"where({counts}, {each}, 0)")
    w.check(f"~{counts} | (({index} >= 0) & ({index} < {w.number(x.shape[1])}))")
    picked = f"take_along_axis({x}, {index}[:, None], 1)[:, 0]"
    losses = w.let("losses", f"where({counts}, -{picked} * {weights}, 0)")
    if reduction == _NONE:
        return [losses, f"full((), 0, {w.type})"]
    total = w.let("total", f"sum({weights})")
    return [f"sum({losses}) / {total}" if reduction == _MEAN else f"sum({losses})", total]


def nll_loss_backward(
    gradient: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: Any, total: Any
) -> Any:
    """A decomposition, so that `x`, which only gives the shape, is not saved."""
    if x.ndim < 2:
        return NotImplemented
    counts, each = target != ignored, -gradient.to(torch.promote_types(x.dtype, torch.float32))
    if weight is not None:
        each = each * weight.index_select(0, (target * counts).flatten()).view(target.shape)
    if reduction == _MEAN:
        each = each / total
    classes = torch.arange(x.shape[1], device=x.device).view(-1, *[1] * (x.ndim - 2))
    chosen = counts[:, None] & (target[:, None] == classes)
    return torch.where(chosen, each[:, None] if each.ndim else each, 0).contiguous().to(x.dtype)
