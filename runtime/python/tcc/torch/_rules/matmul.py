"""Matrix products."""

import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, rule
from tcc.torch._types import HALVES, example

aten = torch.ops.aten

# Up to this many results, the partial sums of groups stay in the L2 cache.
_MOST_PARTIAL_SUMS = 1 << 21


def _multiply(w: Writer, a: Value, b: Value) -> str:
    if a.dtype == w.dtype and w.dtype.is_floating_point:
        return f"{a} @ {b}"
    return f"matmul({a}, {b}, dtype={w.type})"


def _rounded(w: Writer, text: str) -> str:
    """A product is often stored, which TX would do in f32. A batch may be attention's scores."""
    return f"cast({text}, {w.type})" if w.dtype in HALVES and len(w.shape) < 3 else text


@rule(aten.mm, aten.bmm, aten.mv, aten.dot, aten._int_mm)
def _product(w: Writer, a: Value, b: Value, _dtype: Any = None) -> str:
    return _rounded(w, _multiply(w, a, b))


@rule(aten.addmm, aten.baddbmm, aten.addmv)
def _add_product(w: Writer, c: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> str:
    if not w.dtype.is_floating_point and float in (type(alpha), type(beta)):
        raise Unsupported("ATen first truncates the factors")
    if not statically_known_true(alpha != 0):
        raise Unsupported("with an alpha of 0, whether a NaN in the product counts is up to BLAS")
    if not statically_known_true(beta != 0) and not statically_known_true(beta == 0):
        raise Unsupported("beta may be 0")

    def scaled(text: str, factor: Any) -> str:
        return text if w.number(factor) in ("1", "1.0") else f"{text} * {w.number(factor)}"

    product = scaled(_multiply(w, a, b), alpha)
    # With a beta of 0, not even a NaN in the addend counts.
    addend = "" if example(beta) == 0 else f" + {scaled(str(c), beta)}"
    return _rounded(w, product + addend)


@rule(aten._grouped_mm)
def _grouped_product(
    w: Writer, a: Value, b: Value, ends: Value | None = None, bias: Any = None, _dtype: Any = None
) -> str:
    if bias is not None:
        raise Unsupported("ATen takes no bias yet")
    if ends is None:
        return _multiply(w, a, b)
    sizes = f"{ends} - pad({ends}, (1, -1))"
    if b.ndim == 3:
        return _rounded(w, f"ragged_dot({a}, {b}, {sizes}, dtype={w.type})")
    if a.ndim == 3:
        return _rounded(w, f"ragged_dot({b}.T, {a}.mT, {sizes}, dtype={w.type}).T")
    # Groups along the depth make the gradient of the matrices.
    if w.on_gpu and math.prod(map(example, w.shape)) > _MOST_PARTIAL_SUMS:
        raise Unsupported("tcc would store two partial sums for each element, and PyTorch none")
    matrices = f"zeros(({ends}.shape[0], {a}.shape[0], {b}.shape[1]), {w.type})"
    return f"vjp(lambda each: ragged_dot({a}.T, each, {sizes}), {matrices})[1]({b})[0]"
