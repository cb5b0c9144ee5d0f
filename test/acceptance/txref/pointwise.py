"""Functions of each element."""

from __future__ import annotations

import math
import operator
from typing import Any

import ml_dtypes
import numpy as np

from txref.tensor import (
    FLOATS,
    LIBRARY,
    Tensor,
    cast,
    define,
    elementwise,
    operand,
    promote,
    raw,
    real,
)

erf = np.vectorize(math.erf, otypes=[float])
for _name in ["abs", "sign", "floor", "ceil", "round", "maximum", "minimum"]:
    LIBRARY[_name] = elementwise(getattr(np, _name))
for _name in [
    "sqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tanh",
]:
    LIBRARY[_name] = elementwise(getattr(np, _name), "real")
LIBRARY.update(
    pow=elementwise(operator.pow),
    isnan=elementwise(np.isnan, "test"),
    isinf=elementwise(np.isinf, "test"),
    erf=elementwise(erf, "real"),
    rsqrt=elementwise(lambda x: 1 / np.sqrt(x), "real"),
    relu=elementwise(lambda x: np.maximum(x, 0)),
    sigmoid=elementwise(lambda x: 1 / (1 + np.exp(-x)), "real"),
    silu=elementwise(lambda x: x / (1 + np.exp(-x)), "real"),
    softplus=elementwise(lambda x: np.logaddexp(x, 0), "real"),
)


@define("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    v = x.data
    if approximate == "tanh":
        gate = np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))
    else:
        gate = erf(v / math.sqrt(2))
    return Tensor(0.5 * v * (1 + gate), real(x.dtype))


@define("clamp")
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else LIBRARY["maximum"](x, min)
    return x if max is None else LIBRARY["minimum"](x, max)


@define("where")
def where(condition: Any, a: Any, b: Any) -> Tensor:
    dtype = promote(a, b)
    return Tensor(np.where(raw(condition), operand(a, dtype), operand(b, dtype)), dtype)


define("masked_fill")(lambda x, mask, value: where(mask, value, x))


define("mish")(lambda x: x * x.softplus().tanh())
define("leaky_relu")(lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope))
define("elu")(lambda x, alpha=1.0: where(x > 0, x, x.expm1() * alpha))


def bisect_erf(y: float) -> float:
    """The inverse of erf."""
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    low, high = abs(y) / 2, min(abs(y) * 6, 6.0)
    for _ in range(60):
        x = (low + high) / 2
        is_below = math.erf(x) < abs(y) if abs(y) < 0.5 else math.erfc(x) > 1 - abs(y)
        low, high = (x, high) if is_below else (low, x)
    return math.copysign(low, y)


def log_gamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


for _name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]:
    LIBRARY[f"a{_name}"] = LIBRARY[f"arc{_name}"] = elementwise(getattr(np, f"arc{_name}"), "real")
for _name in ["tan", "sinh", "cosh", "hypot", "copysign", "logaddexp", "reciprocal"]:
    LIBRARY[_name] = elementwise(getattr(np, _name), "real")
for _name, _function in {"erfc": math.erfc, "erfinv": bisect_erf, "lgamma": log_gamma}.items():
    LIBRARY[_name] = elementwise(np.vectorize(_function, otypes=[float]), "real")
LIBRARY.update(
    square=elementwise(np.square),
    trunc=elementwise(np.trunc),
    fmod=elementwise(np.fmod),
    isfinite=elementwise(np.isfinite, "test"),
    lerp=elementwise(lambda a, b, weight: a * (1 - weight) + b * weight),
    logsigmoid=elementwise(lambda x: -np.logaddexp(-x, 0), "real"),
    hardsigmoid=elementwise(lambda x: np.clip(x / 6 + 0.5, 0, 1), "real"),
    hardswish=elementwise(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), "real"),
    hardtanh=lambda x, min_val=-1, max_val=1: clamp(x, min_val, max_val),
)


@define("nan_to_num")
def nan_to_num(x: Tensor, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if x.dtype not in FLOATS:
        return x
    largest = float(ml_dtypes.finfo(FLOATS[x.dtype]).max)
    high, low = (largest if posinf is None else posinf), (-largest if neginf is None else neginf)
    return Tensor(np.nan_to_num(cast(x, x.dtype).data, nan=nan, posinf=high, neginf=low), x.dtype)
