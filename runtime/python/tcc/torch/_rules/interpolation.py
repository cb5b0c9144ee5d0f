"""`F.interpolate` and its gradient.

A trace takes it apart into gathers before autograd sees it. Their gradients are scatters, which
must sort their indices. So it is kept whole, and TX's own gradient has no scatter.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, aten_name, rule
from tcc.torch._types import example

aten = torch.ops.aten

_MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
}
_FORWARD = [getattr(aten, name) for name in _MODES]
_BACKWARD = [getattr(aten, f"{name}_backward").default for name in _MODES]


def _is_heeded(factor: Any, old: Any, new: Any) -> bool:
    """Kernels have shortcuts for a size that stays or doubles, whatever factor has led to it."""
    if not isinstance(factor, float) or factor <= 0:
        return False
    is_other = statically_known_true((new != old) & (new != 2 * old))
    return factor < 1 or factor.is_integer() or is_other


def _resize(w: Writer, x: object, shape: Any, size: Any, *settings: Any) -> str:
    """The settings are `align_corners`, if the mode blends, and then a factor for each axis."""
    if not w.dtype.is_floating_point:
        raise Unsupported("its elements are integers")
    mode = _MODES[aten_name(w.node).removesuffix("_backward")]
    corners, *factors = (None, *settings) if "nearest" in mode else settings
    if not any(factors) or corners:
        target = f"size={w.numbers(size)}"
    elif len(factors) == len(size) and all(map(_is_heeded, factors, shape[2:], size)):
        target = f"scale_factor={w.numbers(factors)}"
    else:
        raise Unsupported("some of ATen's kernels ignore such a factor")
    return f'interpolate({x}, {target}, mode="{mode}", align_corners={corners})'


@rule(*(packet.default for packet in _FORWARD))
def _interpolate(w: Writer, x: Value, *settings: Any) -> str:
    return _resize(w, x, x.shape, *settings)


def _gathers(mode: str, shape: Any, size: Any, corners: Any) -> bool:
    """TX has views for the other cases."""
    factors = range(1, 9) if "nearest" in mode else () if corners or "cubic" in mode else (1, 2, 4)
    return not all(
        any(statically_known_true(new == factor * old) for factor in factors)
        for old, new in zip(shape[2:], size)
    )


@rule(*_BACKWARD)
def _backward(w: Writer, gradient: Value, size: Any, shape: Any, *settings: Any) -> str:
    is_last = example(gradient.fake.stride(1)) == 1 < example(shape[1])
    if is_last and _gathers(aten_name(w.node), shape, size, settings[0]):
        raise Unsupported("PyTorch is faster where the channels are last")
    return w.pull_back(_resize(w, "x", shape, size, *settings), gradient)


def _with_size(operator: Any, x: Any, size: Any, *settings: Any) -> Any:
    """ATen's own step from the overload `vec` to the default one takes no symbolic sizes."""
    *corners, factors = settings
    size = upsample_compute_output_size(x.shape, size, factors)
    return operator(x, size, *corners, *(factors or ()))


def _fake_gradient(gradient: Any, _size: Any, shape: Any, *_: Any) -> Any:
    layout = suggest_memory_format(gradient)
    return torch.empty(shape, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


@contextlib.contextmanager
def _replacing(operator: Any, kernels: dict[Any, Any]) -> Iterator[None]:
    """Some of the kernels in Python that only a trace runs. None removes one."""
    table = {key: kernel for key, kernel in (operator.py_kernels | kernels).items() if kernel}
    try:
        with mock.patch.dict(operator.py_kernels, table, clear=True):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def keeping_interpolation() -> Iterator[None]:
    """For a call of AOTAutograd."""
    keys = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as stack:
        for packet, backward in zip(_FORWARD, _BACKWARD):
            forward = functools.partial(_with_size, packet.default)
            stack.enter_context(_replacing(packet.vec, dict.fromkeys(keys, forward)))
            stack.enter_context(_replacing(packet.default, dict.fromkeys(keys)))
            stack.enter_context(_replacing(backward, {DispatchKey.Meta: _fake_gradient}))
        yield
