"""Interval arithmetic in NumPy: for each element, every value that the language allows it.

It shares nothing with tcc, and holds at any magnitude and through any cast. An element whose two
ends are NaN must be NaN. One that runs from -inf to inf may be anything, NaN too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from .values import INTEGERS, NARROW, NUMPY_TYPES, ULP, promote, require

#: The type of floats that are made of integers and weak numbers alone. Beside f64 they are f64.
WEAK = "weak"
#: The error of a quotient or a real function, in units in the last place.
FUNCTION_ULPS = 16
#: How large an attention's weights may be before it divides them by their sum.
LAZY_MAXIMUM = 1024


@dataclass(frozen=True, eq=False)
class Bounds:
    dtype: str
    #: Of f64 for a float, and else of the type itself.
    low: Any
    high: Any
    #: Which integers were read out of range, or computed from one that was.
    lost: Any = False
    #: Whether it came of arithmetic, so that a matmul may round it before a factor is applied.
    computed: bool = False
    #: A bf16 matmul's result, which may be rounded, as it is when widened by name.
    unrounded: Bounds | None = None
    #: Where it must be infinite or NaN, whichever.
    overflows: Any = False
    #: Of a multiple of a widened 16-bit value: that value, and the factor.
    narrow: tuple[Bounds, float] | None = None

    @staticmethod
    def of(x: Any, dtype: str | None = None) -> Bounds:
        """Of an array or a Python number."""
        if isinstance(x, Bounds):
            return x
        dtype = dtype or (WEAK if isinstance(x, float) else "i64")
        data = np.array(x, NUMPY_TYPES[dtype] if dtype in INTEGERS else np.float64)
        return Bounds(dtype, data, data)

    @property
    def exact(self) -> Any:
        require(np.array_equal(self.low, self.high, equal_nan=True))
        return self.low

    @property
    def magnitude(self) -> Any:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def unknown(self) -> Any:
        return (self.low == -np.inf) & (self.high == np.inf)

    @property
    def may_be_zero(self) -> Any:
        return (self.low <= 0) & (self.high >= 0)

    @property
    def may_overflow(self) -> Any:
        """Where roundings decide whether it is finite."""
        return np.isinf(self.magnitude) & (self.low != self.high) & (self.overflows == 0)

    def holds(self, x: Any) -> Any:
        inside = (self.low <= x) & (x <= self.high) | self.unknown | np.isnan(self.low) & (x != x)
        return np.where(self.overflows, ~np.isfinite(x), inside)

    def moved(self, move: Callable[[Any], Any]) -> Bounds:
        lost = move(np.broadcast_to(self.lost, self.low.shape))
        narrow = self.narrow and (self.narrow[0].moved(move), self.narrow[1])
        low, high = move(self.low), move(self.high)
        return Bounds(self.dtype, low, high, lost, self.computed, narrow=narrow)

    def unless(self, unknown: Any) -> Bounds:
        low, high = np.where(unknown, -np.inf, self.low), np.where(unknown, np.inf, self.high)
        return replace(self, low=low, high=high)

    def widened(self, share: Any, amount: Any = 0) -> Bounds:
        low = self.low * (1 - share * np.sign(self.low)) - amount
        return replace(self, low=low, high=self.high * (1 + share * np.sign(self.high)) + amount)

    def rounded(self, ulps: Any = 1, flushes: bool = False) -> Bounds:
        """As computed in f32 or f64. It may also keep more bits, as the product in an FMA does."""
        limits = limits_of(self.dtype)
        x = self.widened(ulps * limits.eps.item(), flushes * limits.tiny * (self.magnitude > 0))
        low, high = (np.asarray(end).astype(limits.dtype) for end in (x.low, x.high))
        return Bounds(self.dtype, np.minimum(x.low, low), np.maximum(x.high, high), computed=True)


def limits_of(dtype: str) -> Any:
    """Of the type that arithmetic is done in."""
    return np.finfo(np.float64 if dtype in ("f64", WEAK) else np.float32)


def hull(dtype: str, *corners: Any) -> Bounds:
    low, high = (functools.reduce(pick, corners) for pick in (np.minimum, np.maximum))
    return Bounds(dtype, low, high).unless(
        np.isnan(low) & ~np.isnan(functools.reduce(np.fmin, corners))
    )


def monotone(function: Callable[..., Any], x: Bounds, y: Bounds | None = None) -> Bounds:
    """Of a function that only rises or only falls in each operand, and passes a NaN on."""
    if y is None:
        return hull(x.dtype, function(x.low), function(x.high)).unless(x.unknown)
    corners = [function(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    return hull(x.dtype, *corners).unless(x.unknown | y.unknown)


def as_real(x: Any, dtype: str = WEAK) -> Bounds:
    """As an operand of arithmetic on floats of that type."""
    x = Bounds.of(x)
    if x.dtype in ULP:
        return x if dtype == WEAK else replace(x, dtype=dtype)
    # Beside a narrower float, a weak tensor would have been computed with fewer bits.
    require(x.dtype != WEAK or dtype in ("f64", WEAK) or not x.low.ndim)
    return Bounds(dtype, x.low * 1.0, x.high * 1.0).rounded(4)


def unify(a: Any, b: Any, real: bool = False) -> tuple[Bounds, Bounds]:
    """Promotes two operands, which may be Python numbers."""
    strong = [x.dtype for x in (a, b) if isinstance(x, Bounds) and x.dtype != WEAK]
    dtype = promote(strong[0], strong[-1]) if strong else "i64"
    a, b = Bounds.of(a), Bounds.of(b)
    if dtype in INTEGERS and not real and WEAK not in (a.dtype, b.dtype):
        return cast(a, dtype), cast(b, dtype)
    dtype = dtype if dtype in ULP else WEAK
    return as_real(a, dtype), as_real(b, dtype)


def arithmetic(function: Callable[..., Any], a: Any, b: Any) -> Bounds:
    x, y = unify(a, b, real=function is np.divide)
    if x.dtype in INTEGERS:
        return replace(Bounds.of(function(x.exact, y.exact), x.dtype), lost=x.lost | y.lost)
    if function is np.multiply and a is b:
        x = y = absolute(x)
    result = monotone(function, x, y)
    if function is np.divide:
        result = result.unless(y.may_be_zero).rounded(FUNCTION_ULPS, flushes=True)
    else:
        result = result.rounded()
    if x.narrow and function in (np.multiply, np.divide) and isinstance(b, int | float):
        return replace(result, narrow=(x.narrow[0], function(x.narrow[1], b)))
    return result


def absolute(x: Bounds) -> Bounds:
    if x.dtype in INTEGERS:
        return replace(Bounds.of(np.abs(x.exact), x.dtype), lost=x.lost)
    least = np.where(x.may_be_zero, 0, np.minimum(np.abs(x.low), np.abs(x.high)))
    return Bounds(x.dtype, least, x.magnitude, computed=x.computed).unless(x.unknown)


def cast(x: Bounds, dtype: str) -> Bounds:
    target = NUMPY_TYPES[dtype]
    require(x.dtype != WEAK)
    if dtype == "bool":
        return Bounds(dtype, ~x.may_be_zero, (x.low != 0) | (x.high != 0))
    if dtype in INTEGERS and x.dtype in INTEGERS:
        return replace(Bounds.of(x.exact.astype(target), dtype), lost=x.lost)
    if dtype in INTEGERS:
        least, most = np.iinfo(target).min, np.iinfo(target).max
        low, high = (
            np.where(end >= most, most, np.clip(np.nan_to_num(end), least, most).astype(target))
            for end in (x.low, x.high)
        )
        return Bounds(dtype, low, high)
    if dtype not in NARROW and x.dtype in (*NARROW, "f32"):
        is_exact = x.dtype in ("f16", "bf16") and not x.computed
        return replace(x.unrounded or x, dtype=dtype, narrow=(x, 1.0) if is_exact else x.narrow)
    if dtype == "f32" and x.narrow and x.narrow[1] == 1:
        return replace(x, dtype=dtype)
    largest = float(ml_dtypes.finfo(target).max) if dtype.startswith("f8") else np.inf
    # ml_dtypes rounds through f32, which a margin of one of its units makes up for.
    ends = Bounds(dtype, x.low * 1.0, x.high * 1.0).widened(ULP["f32"] * (dtype in NARROW))
    result = monotone(lambda e: np.clip(e, -largest, largest).astype(target).astype(float), ends)
    result = replace(result, computed=x.computed, overflows=x.overflows & (largest == np.inf))
    return replace(result, narrow=(result, 1.0)) if dtype in ("f16", "bf16") else result


def total(x: Bounds, axis: int, keepdims: bool = False) -> Bounds:
    """In any order."""

    def add(terms: Any) -> Any:
        return np.sum(terms, axis, keepdims=keepdims)

    sizes = np.where(np.isfinite(x.magnitude), x.magnitude, 0)
    return accumulated(hull(x.dtype, add(x.low), add(x.high)), add(sizes), x.low.shape[axis])


def accumulated(exact: Bounds, size: Any, ulps: float) -> Bounds:
    """A sum whose finite terms have magnitudes that add up to `size`."""
    limits = limits_of(exact.dtype)
    error = ulps * (limits.eps.item() * size + limits.tiny.item() * (size > 0))
    return exact.widened(0, error).unless(size + error > limits.max.item()).rounded()


def matmul_operand(x: Bounds, dtype: str, axis: int) -> Bounds:
    """It may be rounded before a factor of its row is applied, but that hides no overflow."""
    result = cast(replace(x, unrounded=None), dtype)
    if not x.computed or dtype not in ("f16", "bf16"):
        return result
    peak = np.max(np.nan_to_num(x.magnitude, posinf=0), axis, keepdims=True)
    step = 2.0**-24 if dtype == "f16" else 2.0**-126
    vanishes = peak * LAZY_MAXIMUM * x.low.shape[axis] < step / 2
    return result.widened(ULP[dtype], step * np.maximum(peak, 1) * ~vanishes)


def sum_products(a: Bounds, b: Bounds, dtype: str) -> tuple[Bounds, Any]:
    """Also gives the sums of their magnitudes."""
    depth = a.low.shape[-1]
    if np.isfinite(a.magnitude).all() and np.isfinite(b.magnitude).all():
        centre = ((a.low + a.high) / 2) @ ((b.low + b.high) / 2)
        radius = ((a.high - a.low) @ b.magnitude + a.magnitude @ (b.high - b.low)) / 2
        size = a.magnitude @ b.magnitude
        return accumulated(Bounds(dtype, centre - radius, centre + radius), size, 2 * depth), size
    x, y = a.moved(lambda e: e[..., None]), b.moved(lambda e: e[..., None, :, :])
    masked = x.may_be_zero & ~np.isfinite(y.magnitude)  # Such a term may be left out.
    terms = replace(monotone(np.multiply, x, y), dtype=dtype).unless(masked)
    return total(terms.rounded(depth), -2), np.nan_to_num(terms.magnitude, posinf=0).sum(-2)


def matmul(a: Bounds, b: Bounds, dtype: str | None = None) -> Bounds:
    common = weight_type = unify(a, b)[0].dtype
    # Weights that were rounded and widened again may be an attention's, like any 16-bit ones.
    if common == "f32" and a.narrow and a.computed and (b.narrow or b.dtype != "f32"):
        weights, factor = a.narrow
        weight_type = weights.dtype
        a = arithmetic(np.multiply, cast(matmul_operand(weights, weight_type, -1), "f32"), factor)
    a, b = (as_real(x, common) if x.dtype == WEAK else x for x in (a, b))
    a, b = matmul_operand(a, common, -1), matmul_operand(b, common, -2)
    result, size = sum_products(a, b, dtype or ("f32" if common.startswith("f8") else common))
    if common.startswith("f8"):  # Each of 128 terms may be cut to 13 bits.
        result = result.widened(0, size * 2**-6)
    if a.computed and weight_type in ("f16", "bf16"):  # Weights that overflow may give inf or NaN.
        overflows = np.any(np.isinf(a.low) & (a.low == a.high), -1, keepdims=True)
        result = result.unless(np.any(np.isinf(a.magnitude), -1, keepdims=True))
        result = replace(result, overflows=overflows)
    if a.computed and weight_type == "bf16":  # A limit in docs/attention.md: it sums, then divides.
        largest = np.fmax(size, np.fmax.reduce(b.magnitude, -2, keepdims=True)) * LAZY_MAXIMUM
        result = result.unless(largest * a.low.shape[-1] > limits_of("f32").max.item())
    if result.dtype != "bf16":
        return result
    return replace(result.widened(ULP["bf16"] / 2, 2.0**-133 * (size > 0)), unrounded=result)
