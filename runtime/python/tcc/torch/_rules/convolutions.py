"""Convolutions and their gradients, wherever tcc is expected to be quicker than cuDNN."""

import functools
import math
from typing import Any

import torch

from tcc._core import Spec
from tcc._errors import CompileError
from tcc._function import Function
from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, rule
from tcc.torch._types import HALVES, example

aten = torch.ops.aten
Shape = tuple[int, ...]

# With `f` the convolution, and `g` the gradient of its result.
_PASSES = ("{f}({x}, {w})", *(f"vjp({{f}}, {{x}}, {{w}})[1]({{g}})[{i}]" for i in (0, 1)))


def _channels_last(dtype: str, shape: Shape) -> Spec:
    _, channels, *plane = shape
    strides = [channels * math.prod(plane[axis:]) for axis in range(len(plane) + 1)]
    return Spec(dtype, shape, [strides[0], 1, *strides[1:]])


def _estimate_library(x: Shape, w: Shape, y: Shape, is_transposed: bool) -> float:
    """cuDNN's microseconds on an H100, fitted to 90 timings. `x` has the windows."""
    windows, taps = y[0] * math.prod(y[2:]), math.prod(w[2:])
    moved = 2 * (math.prod(x) + math.prod(w) + math.prod(y))
    if w[1] == 1 and x[1] > 1:
        return 4 + max(moved / 2.1e6, windows * taps * w[0] / 7e6) * (1 + 0.6 * is_transposed)
    # Its tiles are 32 channels deep, and each tap is read from the L2 cache. Groups that do not
    # divide such a tile get a far slower kernel.
    groups = x[1] // w[1]
    products = windows * taps * max(w[1], 32) * max(w[0], 32 * groups)
    products *= 20 if groups > 1 and w[1] < 32 and 32 % w[1] else 1
    return 6 + max(moved / 2.6e6, windows * taps * max(x[1], 32) / 3.2e6, products / 3.1e8)


@functools.cache
def _is_quicker(text: str, dtype: str, x: Shape, w: Shape, y: Shape, limit: float) -> bool:
    """Asks the cost model, about an H100 too. Both would convert channels that are not last."""
    parameters = ", ".join(f"{name}: {dtype}{list(shape)}" for name, shape in zip("xwg", (x, w, y)))
    source = f"def f({parameters}): return moveaxis({text}, 1, -1)"
    try:
        specs = (_channels_last(dtype, shape) for shape in (x, w, y))
        return Function(source, options={"arch": "sm_90"}).estimate(*specs) < limit
    except CompileError:
        return False


def _convolve(w: Writer, which: int, x: Value, weight: Value, g: Value | None, *more: Any) -> str:
    stride, padding, dilation, is_transposed, extra, groups = more
    if x.dtype not in HALVES:
        raise Unsupported("cuDNN has tensor cores for f32, and may use them")
    if not all(isinstance(n, int) for n in (*stride, *padding, *dilation, *extra, groups)):
        raise Unsupported("its settings are not constants")
    name = f"conv{'_transpose' * is_transposed}{x.ndim - 2}d"
    settings = f"{stride=}, {padding=}, {dilation=}, {groups=}"
    f = f"(lambda x, w: {name}(x, w, {settings}{f', output_padding={extra}' * is_transposed}))"

    shapes = [tuple(map(example, each.shape)) for each in (x, weight, g or w)]
    if not all(map(math.prod, shapes)):
        raise Unsupported("it is empty")
    ends = shapes[::-1] if is_transposed else shapes
    limit = _estimate_library(ends[0], ends[1], ends[2], which == int(not is_transposed))
    # cuDNN would also end the region. And about every other result of its would cost a pass more,
    # for work that tcc does in the epilogue.
    limit += 5 + (2 * math.prod(map(example, w.shape)) / 3e6 if which < 2 else 0)
    text = _PASSES[which].format(f=f, x="x", w="w", g="g")
    if not _is_quicker(text, w.type, *shapes, limit):
        raise Unsupported("cuDNN is expected to be faster")

    def spell(operand: Value, number: int) -> str:
        """A gradient needs only the shape of what it belongs to."""
        return (
            f"zeros({w.numbers(operand.shape)}, {w.type})" if which == number else operand.rounded()
        )

    text = _PASSES[which].format(f=f, x=spell(x, 1), w=spell(weight, 2), g=g and g.rounded())
    return f"cast({text}, {w.type})"


def _as_product(w: Writer, x: Value, weight: Value, stride: Any) -> str | None:
    """Where no two windows share an element, they are the rows of a matrix."""
    window, steps = ([w.number(n) for n in pair] for pair in (weight.shape[2:], (stride * 2)[:2]))
    channels_are_last = example(x.fake.stride(1)) == 1
    batch, channels, *plane = w.shape
    if window == ["1", "1"] and channels_are_last:
        rows = f"{x.rounded()}[:, :, ::{steps[0]}, ::{steps[1]}].permute(0, 2, 3, 1)"
    elif window == steps != ["1", "1"]:
        pairs = list(zip(plane, weight.shape[2:]))
        whole = ", ".join(f":{w.number(count * size)}" for count, size in pairs)
        split = w.numbers([*x.shape[:2], *pairs[0], *pairs[1]])
        patches = f"{x.rounded()}[:, :, {whole}].reshape({split})"
        rows = f"{patches}.permute(0, 2, 4, {'3, 5, 1' if channels_are_last else '1, 3, 5'})"
    else:
        return None
    columns = f"{weight}{'.permute(0, 2, 3, 1)' * channels_are_last}.flatten(1).T"
    product = f"{rows}.flatten(3).flatten(0, 2) @ {columns}"
    shape = w.numbers([batch, *plane, channels])
    return f"cast({product}, {w.type}).reshape({shape}).permute(0, 3, 1, 2)"


@rule(aten.convolution)
def _convolution(w: Writer, x: Value, weight: Value, bias: Value | None, *settings: Any) -> str:
    stride, padding, dilation, is_transposed, _, groups = settings
    if bias or x.ndim != weight.ndim:
        raise Unsupported("it has no batch")
    is_real = w.dtype in HALVES if w.on_gpu else w.dtype.is_floating_point
    is_plain = not any(map(example, padding)) and all(example(n) == 1 for n in (*dilation, groups))
    is_matrix = x.ndim == 4 and is_real and is_plain and not is_transposed
    product = _as_product(w, x, weight, list(stride)) if is_matrix else None
    return product or _convolve(w, 0, x, weight, None, *settings)


@rule(aten.convolution_backward)
def _convolution_backward(
    w: Writer, g: Value, x: Value, weight: Value, _bias: Any, *settings: Any
) -> list[str | None]:
    *more, wanted = settings
    return [
        _convolve(w, which, x, weight, g, *more) if is_wanted else None
        for which, is_wanted in enumerate(wanted[:2], 1)
    ] + [None]


def convolution_and_bias(x: Any, weight: Any, bias: Any, *args: Any) -> Any:
    """cuDNN's bias is a pass of its own over the result. Apart, it joins the next kernel."""
    if bias is None or x.ndim != weight.ndim:
        return NotImplemented
    result = aten.convolution(x, weight, None, *args)
    return result + bias.view(-1, *[1] * (x.ndim - 2))


def convolution_backward_apart(gradient: Any, *args: Any) -> Any:
    """Each gradient is a kernel of its own, and may be tcc's or cuDNN's."""
    *args, (of_input, of_weight, of_bias) = args  # type: ignore[assignment]
    if not of_bias and not (of_input and of_weight):
        return NotImplemented

    def take(position: int) -> Any:
        mask = [position == each for each in range(3)]
        return aten.convolution_backward(gradient, *args, mask)[position]

    return (
        take(0) if of_input else None,
        take(1) if of_weight else None,
        gradient.sum([0, *range(2, gradient.ndim)]) if of_bias else None,
    )
