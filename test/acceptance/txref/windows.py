"""Windows: convolution, pooling and interpolation, a tap at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from txref.folds import contract
from txref.tensor import FLOATS, Tensor, cast, define, real


@define("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    windows = sliding_window_view(x.data, size, axis, writeable=True)
    return x.share(windows[(slice(None),) * (axis % x.ndim) + (slice(None, None, step),)])


def for_each_rank(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        for rank in (1, 2, 3):
            define(f"{name}{rank}d")(functools.partial(function, rank))
        return function

    return register


def each(rank: int, *settings: Any) -> list[Any]:
    return [np.broadcast_to(setting, rank) for setting in settings]


def padded(x: Any, before: Any, after: Any, fill: Any = 0) -> Any:
    return np.pad(
        x, [(0, 0)] * (x.ndim - len(before)) + [*zip(before, after)], constant_values=fill
    )


def taps(sizes: Any, counts: Any, stride: Any, dilation: Any) -> Iterator[tuple[Any, Any]]:
    """Each tap, and the slices that hold it for all the windows."""
    for tap in itertools.product(*map(range, sizes)):
        starts = dilation * tap
        yield (..., *tap), (..., *map(slice, starts, starts + (counts - 1) * stride + 1, stride))


def mix_channels(x: Any, matrix: Any, rank: int) -> Any:
    """`matrix` is [groups, outputs, inputs]."""
    x = np.moveaxis(x, -rank - 1, -1)
    y = np.einsum("goi,...gi->...go", matrix, x.reshape(*x.shape[:-1], len(matrix), -1))
    return np.moveaxis(y.reshape(*x.shape[:-1], -1), -1, -rank - 1)


def with_bias(y: Tensor, bias: Any, rank: int) -> Any:
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@for_each_rank("conv")
def conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    sizes, stride, dilation = each(rank, weight.shape[2:], stride, dilation)
    reach = dilation * (sizes - 1)
    total = reach * (padding == "same") if isinstance(padding, str) else 2 * each(rank, padding)[0]
    counts = (input.shape[-rank:] + total - reach - 1) // stride + 1

    def correlate(x: Any, w: Any) -> Any:
        x, w = padded(x, total // 2, total - total // 2), w.reshape(groups, -1, *w.shape[1:])
        return sum(
            mix_channels(x[at], w[tap], rank) for tap, at in taps(sizes, counts, stride, dilation)
        )

    return with_bias(contract(correlate, (input, weight), None), bias, rank)


@for_each_rank("conv_transpose")
def conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    sizes, counts = each(rank, weight.shape[2:], input.shape[-rank:])
    stride, padding, dilation = each(rank, stride, padding, dilation)
    lengths = (counts - 1) * stride + dilation * (sizes - 1) + 1 + output_padding

    def spread(y: Any, w: Any) -> Any:
        x = np.zeros((*y.shape[: -rank - 1], groups * w.shape[1], *lengths), y.dtype)
        w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
        for tap, at in taps(sizes, counts, stride, dilation):
            x[at] += mix_channels(y, w[tap], rank)
        inside: Any = (..., *map(slice, padding, lengths - padding))
        return x[inside]

    return with_bias(contract(spread, (input, weight), None), bias, rank)


def pool_taps(
    rank: int,
    x: Any,
    sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    fills: Any,
) -> Any:
    """All taps along a new first axis. `fills` are for the padding and for what lies past it."""
    sizes, stride, padding, dilation = each(rank, sizes, stride or sizes, padding, dilation)
    room = x.shape[-rank:] + 2 * padding - dilation * (sizes - 1) - 1
    counts = (room + ceil_mode * (stride - 1)) // stride + 1
    counts -= (counts - 1) * stride >= x.shape[-rank:] + padding
    x = padded(padded(x, padding, padding, fills[0]), 0 * stride, stride, fills[1])
    return np.stack([x[at] for _, at in taps(sizes, counts, stride, dilation)])


@for_each_rank("max_pool")
def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    settings, plane = (kernel_size, stride, padding, dilation, ceil_mode), input.shape[-rank:]
    values = pool_taps(rank, input.data, *settings, [cast(-math.inf, input.dtype).data] * 2)
    largest = values.max(0)
    if not return_indices:
        return Tensor(largest, input.dtype)
    positions = np.broadcast_to(np.arange(math.prod(plane)).reshape(plane), input.shape)
    at = pool_taps(rank, positions, *settings, (-1, -1))
    first = np.where((values == largest) & (at >= 0), at, math.prod(plane)).min(0)
    last_nan = np.where(np.isnan(values), at, -1).max(0)
    return Tensor(largest, input.dtype), Tensor(np.where(last_nan < 0, first, last_nan), "i64")


@for_each_rank("avg_pool")
def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor:
    settings = kernel_size, stride, padding, 1, ceil_mode
    counts = pool_taps(rank, np.ones(input.shape), *settings, (count_include_pad, 0)).sum(0)
    sums = pool_taps(rank, input.data * 1.0, *settings, (0, 0)).sum(0)
    return Tensor(sums / (divisor_override or counts), real(input.dtype))


@for_each_rank("adaptive_avg_pool")
def adaptive_avg_pool(rank: int, input: Tensor, output_size: Any) -> Tensor:
    x = input.data
    for axis, count in enumerate(each(rank, output_size)[0], -rank):
        length = x.shape[axis]
        count = count or length
        spans = [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return Tensor(x, real(input.dtype))


def cubic(distance: Any, a: float = -0.75) -> Any:
    d = abs(distance)
    return np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


@define("interpolate")
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
) -> Tensor:
    x, rank, lengths = input.data, input.ndim - 2, np.array(input.shape[2:])
    counts = (lengths * scale_factor).astype(int) if size is None else each(rank, size)[0]
    keeps_factor = size is None and not recompute_scale_factor
    steps = 1 / each(rank, scale_factor)[0] if keeps_factor else lengths / counts
    if mode == "area":
        return adaptive_avg_pool(rank, input, counts)
    for axis, length, count, step in zip(itertools.count(2), lengths, counts, steps):
        i = np.arange(count)
        if mode.startswith("nearest"):
            at = (i + 0.5 * (mode != "nearest")).astype(FLOATS["f32"]) * FLOATS["f32"](step)
            x = x.take(at.astype(int), axis, mode="clip")
            continue
        at = i * (length - 1) / max(count - 1, 1) if align_corners else (i + 0.5) * step - 0.5
        near = [
            np.floor(at).astype(int) + k for k in ((-1, 0, 1, 2) if mode == "bicubic" else (0, 1))
        ]
        weights = [cubic(at - j) if mode == "bicubic" else 1 - abs(at - j) for j in near]
        x = np.moveaxis(x, axis, -1)
        x = np.moveaxis(
            np.sum([w * x.take(j, -1, mode="clip") for j, w in zip(near, weights)], 0), -1, axis
        )
    return Tensor(x, input.dtype if mode.startswith("nearest") else real(input.dtype))
