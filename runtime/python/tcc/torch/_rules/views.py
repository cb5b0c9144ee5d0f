"""Views and joins. A result's shape is read off the node, where ATen has worked it out."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._rules.pointwise import scalar
from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, aten_name, rule
from tcc.torch._types import is_dense, memory_order

aten, prims = torch.ops.aten, torch.ops.prims

# ATen's way to say "to the end" is the largest integer.
_FAR = 1 << 62


def along(x: object, axis: int, key: str) -> str:
    """`x` indexed on one axis, which counts from the front."""
    return f"{x}[{':, ' * axis}{key}]"


def lying_along(x: str, axis: int, rank: int) -> str:
    """A vector, made to broadcast along `axis`."""
    return f"{x}[:{', None' * (rank - 1 - axis)}]" if axis < rank - 1 else x


@rule(aten.alias, aten.detach, aten.lift_fresh, prims.view_of)
def _alias(w: Writer, x: Value) -> str:
    return str(x)


def _reread(w: Writer, x: Value, lying: Any, read: Any) -> str:
    """The memory that `x` fills if it lies as `lying` does, seen as `read` sees it."""
    is_whole = statically_known_true(lying.numel() == read.numel())
    if not (is_whole and is_dense(lying) and is_dense(read)):
        raise Unsupported("it does not cover each element of its operand once")
    before, after = memory_order(lying), memory_order(read)
    memory = f"{x}.permute({w.numbers(before)}).reshape({w.numbers(read.shape[i] for i in after)})"
    return f"{memory}.permute({w.numbers(map(after.index, sorted(after)))})"


# _layouts.py keeps from these two any operand whose storage may not be as it was traced.


@rule(aten.as_strided)
def _restride(w: Writer, x: Value, *_: Any, **__: Any) -> str:
    return _reread(w, x, x.fake, w.node.meta["val"])


@rule(aten.as_strided_scatter)
def _strided_scatter(w: Writer, x: Value, part: Value, *layout: Any) -> str:
    if part.dtype != w.dtype:
        raise Unsupported("its operands differ in type")
    return _reread(w, part, x.fake.as_strided(*layout), x.fake)


@rule(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze, prims.squeeze)
@rule(prims.split_dim, prims.collapse_view)
def _reshape(w: Writer, x: Value, *_: Any) -> str:
    return f"{x}.reshape({w.numbers(w.shape)})"


@rule(aten.expand)
def _expand(w: Writer, x: Value, _shape: Any, *, implicit: bool = False) -> str:
    return f"{x}.broadcast_to({w.numbers(w.shape)})"


@rule(prims.broadcast_in_dim)
def _broadcast_in_dim(w: Writer, x: Value, shape: Any, axes: list[int]) -> str:
    key = ", ".join(":" if axis in axes else "None" for axis in range(len(shape)))
    return f"{x}[{key or '...'}].broadcast_to({w.numbers(w.shape)})"


@rule(aten.permute)
def _permute(w: Writer, x: Value, order: list[int]) -> str:
    return f"{x}.permute({w.numbers(axis % x.ndim for axis in order)})"


@rule(aten.t, aten.transpose.int)
def _transpose(w: Writer, x: Value, a: int = 0, b: int = 1) -> str:
    return f"{x}.transpose({a}, {b})" if x.ndim > 1 else str(x)


@rule(aten.slice.Tensor)
def _slice(
    w: Writer, x: Value, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> str:
    is_open = end is None or (isinstance(end, int) and end >= _FAR)
    key = f"{'' if start is None else w.number(start)}:{'' if is_open else w.number(end)}"
    return along(x, axis % x.ndim, key if w.number(step) == "1" else f"{key}:{w.number(step)}")


@rule(aten.select.int)
def _select(w: Writer, x: Value, axis: int, index: Any) -> str:
    return along(x, axis % x.ndim, w.number(index))


@rule(aten.split, aten.split_with_sizes)
def _split(w: Writer, x: Value, _sizes: Any, axis: int = 0) -> list[str]:
    parts, start = [], 0
    for part in w.node.meta["val"]:
        parts.append(_slice(w, x, axis, start, start := start + part.shape[axis]))
    return parts


@rule(aten.unbind.int)
def _unbind(w: Writer, x: Value, axis: int = 0) -> list[str]:
    return [_select(w, x, axis, index) for index in range(len(w.node.meta["val"]))]


@rule(aten.flip, prims.rev)
def _flip(w: Writer, x: Value, axes: list[int]) -> str:
    keys = ["::-1" if {axis, axis - x.ndim} & {*axes} else ":" for axis in range(x.ndim)]
    return f"{x}[{', '.join(keys) or '...'}]"


@rule(aten.repeat)
def _repeat(w: Writer, x: Value, counts: list[Any]) -> str:
    shape = [1] * (len(counts) - x.ndim) + list(x.shape)
    spaced, repeated = [], []
    for count, extent in zip(counts, shape):
        repeats = w.number(count) != "1"
        spaced += [1] * repeats + [extent]
        repeated += [count] * repeats + [extent]
    copies = f"{x}.reshape({w.numbers(spaced)}).broadcast_to({w.numbers(repeated)})"
    return f"{copies}.reshape({w.numbers(w.shape)})"


@rule(aten.roll)
def _roll(w: Writer, x: Value, shifts: list[Any], axes: Any = ()) -> str:
    if not axes or x.ndim == 0:
        return f"{x}.roll({w.number(shifts[0])})"
    return f"{x}.roll({w.numbers(shifts)}, {w.numbers(axes)})"


@rule(aten.diagonal.default)
def _diagonal(w: Writer, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> str:
    return f"{x}.diagonal({w.number(offset)}, {first}, {second}).reshape({w.numbers(w.shape)})"


@rule(aten.view.dtype)
def _bitcast(w: Writer, x: Value, _dtype: Any) -> str:
    return f"{x}.bitcast({w.type}).reshape({w.numbers(w.shape)})"


@rule(aten.cat)
def _concatenate(w: Writer, parts: list[Value], axis: int = 0) -> str:
    # ATen lets an empty vector stand among tensors of any rank.
    texts = [part.to(w.dtype) for part in parts if part.ndim == len(w.shape)]
    return f"cat([{', '.join(texts)}], {axis})"


@rule(aten.stack)
def _stack(w: Writer, parts: list[Value], axis: int = 0) -> str:
    return f"stack([{', '.join(part.to(w.dtype) for part in parts)}], {axis})"


@rule(aten.constant_pad_nd)
def _pad(w: Writer, x: Value, widths: list[Any], value: Any = 0) -> str:
    filler = value if w.dtype.is_floating_point or not isinstance(value, float) else int(value)
    return f"pad({x}, {w.numbers(widths)}, {w.number(filler)})"


_BORDERS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]


def _extend(w: Writer, x: str, widths: list[Any]) -> str:
    mode = "reflect" if aten_name(w.node).startswith("reflection") else "replicate"
    return f'pad({x}, {w.numbers(widths)}, "{mode}")'


@rule(*(getattr(aten, name) for name in _BORDERS))
def _border(w: Writer, x: Value, widths: list[Any]) -> str:
    return _extend(w, str(x), widths)


@rule(*(getattr(aten, f"{name}_backward") for name in _BORDERS))
def _border_backward(w: Writer, gradient: Value, _x: Value, widths: list[Any]) -> str:
    return w.pull_back(_extend(w, "x", widths), gradient)


@rule(aten.tril, aten.triu)
def _triangle(w: Writer, x: Value, diagonal: Any = 0) -> str:
    return f"{w.node.target.overloadpacket.__name__}({x}, {w.number(diagonal)})"


@rule(aten.slice_scatter)
def _slice_scatter(
    w: Writer, x: Value, part: Value, axis: int = 0, start: Any = None, _: Any = None, step: Any = 1
) -> str:
    axis %= x.ndim
    head = w.let("head", _slice(w, x, axis, 0, 0 if start is None else start))
    first, count = f"{head}.shape[{axis}]", w.number(part.shape[axis])
    if w.number(step) == "1":
        tail = along(x, axis, f"{first} + {count}:")
        return f"cat([{head}, {scalar(w, part)}, {tail}], {axis})"
    offset, stride = w.let("offset", f"arange({w.number(x.shape[axis])}) - {first}"), w.number(step)
    inside = f"(({offset} >= 0) & ({offset} < {count} * {stride}) & ({offset} % {stride} == 0))"
    spread = f"take({scalar(w, part)}, {offset} // {stride}, {axis})"
    return f"where({lying_along(inside, axis, x.ndim)}, {spread}, {x})"


@rule(aten.select_scatter)
def _select_scatter(w: Writer, x: Value, part: Value, axis: int, index: Any) -> str:
    axis %= x.ndim
    extent = w.number(x.shape[axis])
    chosen = lying_along(f"(arange({extent}) == {w.number(index)} % {extent})", axis, x.ndim)
    return f"where({chosen}, unsqueeze({scalar(w, part)}, {axis}), {x})"
