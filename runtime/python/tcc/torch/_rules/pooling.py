"""Pooling."""

import itertools
import math
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, aten_name, rule

aten = torch.ops.aten

# Each is a load of its own in the kernel's text.
_MOST_TAPS = 25


def pair(numbers: Any) -> list[Any]:
    return (
        list(numbers) * (2 // len(numbers)) if isinstance(numbers, list | tuple) else [numbers] * 2
    )


def _is_small(kernel: Any, *others: Any) -> bool:
    numbers = [n for group in (kernel, *others) for n in pair(group)]
    return all(isinstance(n, int) for n in numbers) and math.prod(pair(kernel)) <= _MOST_TAPS


def _pool(w: Writer, name: str, x: str, *settings: Any) -> str:
    """TX's function of that name takes the operator's arguments."""
    if not w.dtype.is_floating_point:
        raise Unsupported("its elements are integers")
    spelled = (
        w.numbers(each)
        if isinstance(each, list | tuple)
        else each
        if each is None
        else w.number(each)
        for each in settings
    )
    return f"{name}({x}, {', '.join(map(str, spelled))})"


@rule(aten.avg_pool2d, aten.avg_pool3d, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def _average(w: Writer, x: Value, *settings: Any) -> str:
    return _pool(w, aten_name(w.node).lstrip("_"), x.rounded(), *settings)


@rule(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def _average_backward(w: Writer, gradient: Value, _x: Value, *settings: Any) -> str:
    pool = _pool(w, aten_name(w.node).removesuffix("_backward"), "x", *settings)
    return w.pull_back(pool, gradient)


@rule(aten._adaptive_avg_pool2d_backward)
def _adaptive_average_backward(w: Writer, gradient: Value, _x: Value) -> str:
    size = gradient.shape[-2:]
    if not all(statically_known_true(n % count == 0) for n, count in zip(w.shape[-2:], size)):
        raise Unsupported("its windows may overlap, for which TX would need a scatter")
    return w.pull_back(_pool(w, "adaptive_avg_pool2d", "x", size), gradient)


@rule(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def _maximum(w: Writer, x: Value, *settings: Any) -> list[str | None]:
    pool = _pool(w, aten_name(w.node).removesuffix("_with_indices"), x.rounded(), *settings)
    both = w.let("both", f"{pool.removesuffix(')')}, return_indices=True)")
    return [f"{both}[0]", f"{both}[1]"]


def max_pool_backward(
    gradient: Any, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, _: Any, at: Any
) -> Any:
    """Each element asks the windows that cover it whether they chose it.

    A byte of a position mostly tells apart those of one window, and then only that is saved.
    """
    stride, extents = stride or kernel, x.shape[-2:]
    if not _is_small(kernel, stride, padding, tuple(extents)) or pair(dilation) != [1, 1]:
        return NotImplemented
    kernel, stride, padding = map(pair, (kernel, stride, padding))
    places = [i * extents[1] + j for i, j in itertools.product(*map(range, kernel))]
    is_distinct = len({place % 256 for place in places}) == len(set(places))
    kind = torch.uint8 if is_distinct else at.dtype
    rows, columns = (torch.arange(n, device=x.device) for n in extents)
    own, chosen = (rows[:, None] * extents[1] + columns).to(kind), at.to(kind)

    def spread(y: Any, back: tuple[int, ...]) -> Any:
        """At each element, that of the window which lies so many before the last to cover it."""
        for axis, n, s, p, b in zip((-2, -1), extents, stride, padding, back):
            count = (n - 1 + p) // s + 1
            y = aten.constant_pad_nd(y, [0, 0] * (axis == -2) + [b, count - b - y.shape[axis]])
            shape = list(y.unsqueeze(axis).shape)
            shape[axis] = s
            y = y.unsqueeze(axis).expand(shape).flatten(axis - 1, axis).narrow(axis, p, n)
        return y

    terms = []
    for back in itertools.product(*(range(-(-k // s)) for k, s in zip(kernel, stride))):
        down, across = (
            (index + p) % s + b * s < k
            for index, p, s, b, k in zip((rows, columns), padding, stride, back, kernel)
        )
        is_chosen = down[:, None] & across & (spread(chosen, back) == own)
        terms.append(torch.where(is_chosen, spread(gradient, back), 0))
    return sum(terms[1:], terms[0]).clone(memory_format=suggest_memory_format(x))
