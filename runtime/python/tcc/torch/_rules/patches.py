"""Windows as views, and the sums that put them back: `unfold`, `F.unfold` and `F.fold`."""

from typing import Any

import torch

from tcc.torch._rules.indexing import require_axes
from tcc.torch._rules.pooling import pair
from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, rule

aten = torch.ops.aten


def _windows(w: Writer, x: object, axis: int, size: Any, step: Any) -> str:
    return f"unfold({x}, {axis}, {w.number(size)}, {w.number(step)})"


@rule(aten.unfold)
def _unfold(w: Writer, x: Value, *settings: Any) -> str:
    require_axes(x)
    return _windows(w, x, *settings)


@rule(aten.unfold_backward)
def _unfold_backward(w: Writer, gradient: Value, _shape: Any, *settings: Any) -> str:
    return w.pull_back(_windows(w, "x", *settings), gradient)


def _patches(w: Writer, x: object, shape: Any, *settings: Any) -> str:
    """Each column of the result, which has that `shape`, is one patch."""
    sizes, dilations, paddings, strides = map(pair, settings)
    if not all(isinstance(n, int) for n in (*sizes, *dilations, *paddings, *strides)):
        raise Unsupported("its settings are not constants")
    text = f"pad({x}, {w.numbers([paddings[1]] * 2 + [paddings[0]] * 2)})"
    for size, dilation, stride in zip(sizes, dilations, strides):
        # The first windows add an axis, so that the width too is then the last but one.
        text = f"{_windows(w, text, -2, dilation * (size - 1) + 1, stride)}[..., ::{dilation}]"
    return f"moveaxis({text}, (-2, -1), (-4, -3)).reshape({w.numbers(shape)})"


@rule(aten.im2col)
def _image_to_columns(w: Writer, x: Value, *settings: Any) -> str:
    return _patches(w, x, w.shape, *settings)


@rule(aten.col2im)
def _columns_to_image(w: Writer, columns: Value, _size: Any, *settings: Any) -> str:
    return w.pull_back(_patches(w, "x", columns.shape, *settings), columns)
