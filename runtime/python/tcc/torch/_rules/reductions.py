"""Reductions, softmax and the layer norm."""

import functools
from typing import Any

import torch

from tcc.torch._rules.pointwise import convert
from tcc.torch._translate import RULES, Value, Writer, rule
from tcc.torch._types import TX_TYPES

aten, prims = torch.ops.aten, torch.ops.prims


def _over(w: Writer, x: Value, axes: Any, keep: bool) -> str:
    """The arguments that name the axes. To ATen, an empty list of them means all."""
    axes = [axes] if isinstance(axes, int) else axes
    text = f", axis={axes[0] if len(axes) == 1 else w.numbers(axes)}" if axes and x.ndim else ""
    return text + ", keepdims=True" * keep


def _accumulate(
    name: str, w: Writer, x: Value, axes: Any = None, keepdim: bool = False, **_: Any
) -> str:
    text = f"{name}({x if x.dtype == w.dtype else convert(x, w.dtype)}{_over(w, x, axes, keepdim)})"
    # TX sums every integer in 64 bits.
    return text if w.dtype.is_floating_point or w.dtype == torch.int64 else f"{text}.to({w.type})"


def _test(name: str, w: Writer, x: Value, axes: Any = None, keepdim: bool = False) -> str:
    truth = convert(x, torch.bool)
    # These two alone take an empty list to mean no axis.
    text = truth if axes == [] else f"{name}({truth}{_over(w, x, axes, keepdim)})"
    return text if w.dtype == torch.bool else f"{text}.to({w.type})"


def _select(name: str, w: Writer, x: Value, axes: Any = None, keepdim: bool = False) -> str:
    return f"{name}({x.rounded()}{_over(w, x, axes, keepdim)})"


def _select_both(name: str, w: Writer, x: Value, axis: int, keepdim: bool = False) -> list[str]:
    return [_select(prefix + name, w, x, axis, keepdim) for prefix in ("", "arg")]


for _name in ("sum", "prod", "mean", "logsumexp"):
    RULES[getattr(aten, _name)] = functools.partial(_accumulate, _name)
RULES[prims.sum] = RULES[aten.sum]
for _name in ("any", "all"):
    RULES[getattr(aten, _name)] = functools.partial(_test, _name)
for _name in ("amax", "amin", "argmax", "argmin"):
    RULES[getattr(aten, _name)] = functools.partial(_select, _name)
for _name in ("max", "min"):
    RULES[getattr(aten, _name).default] = functools.partial(_select, _name)
    RULES[getattr(aten, _name).dim] = functools.partial(_select_both, _name)


def _spread(
    name: str,
    w: Writer,
    x: Value,
    axes: Any = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> str | list[str]:
    over = _over(w, x, axes, keepdim)
    spread = f"{name}({x}{over}, correction={w.number(1 if correction is None else correction)})"
    return spread if isinstance(w.node.meta["val"], torch.Tensor) else [spread, f"mean({x}{over})"]


for _name in ("var", "std"):
    RULES[getattr(aten, _name).correction] = functools.partial(_spread, _name)
    RULES[getattr(aten, f"{_name}_mean").correction] = functools.partial(_spread, _name)


@rule(aten._softmax, aten._log_softmax)
def _softmax(w: Writer, x: Value, axis: int, _half_to_float: bool) -> str:
    return f"{w.node.target.overloadpacket.__name__[1:]}({x.to(w.dtype)}, {axis})"


@rule(aten._safe_softmax)
def _safe_softmax(w: Writer, x: Value, axis: int, _dtype: Any = None) -> str:
    scores = w.let("scores", x.to(w.dtype))
    return f"where(amax({scores}, {axis}, True) == -inf, 0, softmax({scores}, {axis}))"


@rule(aten.native_layer_norm)
def _layer_norm(
    w: Writer, x: Value, shape: list[Any], weight: Value | None, bias: Value | None, eps: Any
) -> list[str]:
    over = _over(w, x, list(range(x.ndim - len(shape), x.ndim)), True)
    average = w.let("mean", f"mean({x}{over})")
    centred = w.let("centred", f"{x} - {average}")
    scale = w.let("rstd", f"rsqrt(mean({centred} * {centred}{over}) + {w.number(eps)})")
    text = (
        f"{centred} * {scale}" + (f" * {weight}" if weight else "") + (f" + {bias}" if bias else "")
    )
    types = [TX_TYPES[result.dtype] for result in w.node.meta["val"]]
    return [f"cast({part}, {dtype})" for part, dtype in zip((text, average, scale), types)]


def _sum_slices(x: Any, axis: int) -> Any:
    """Over all axes but one. PyTorch's decomposition would sum a vector too."""
    others = [each for each in range(x.ndim) if each != axis % x.ndim]
    return x.sum(others, keepdim=True) if others else x


def weight_norm(v: Any, g: Any, axis: int = 0) -> Any:
    wide = v.to(torch.promote_types(v.dtype, torch.float32))
    norms = _sum_slices(wide * wide, axis).sqrt()
    return (wide * (g.reshape(norms.shape) / norms)).to(v.dtype), norms


def weight_norm_backward(gradient: Any, v: Any, g: Any, norms: Any, axis: int) -> Any:
    direction = v / norms
    of_g = _sum_slices(gradient * direction, axis)
    of_v = g.reshape(norms.shape) / norms * (gradient - direction * of_g)
    return of_v.to(v.dtype), of_g.to(g.dtype).view(g.shape)
