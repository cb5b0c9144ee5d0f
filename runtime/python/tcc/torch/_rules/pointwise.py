"""Elementwise operators, casts and makers. Operands are cast to the type that ATen computes in."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc.torch._sizes import Unsupported
from tcc.torch._translate import RULES, Value, Writer, rule
from tcc.torch._types import HALVES, TX_TYPES, example, is_dense, memory_order

aten, prims = torch.ops.aten, torch.ops.prims

_WRAPPING = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.uint32)


def operand(w: Writer, x: Any, dtype: Any = None) -> str:
    """`x` as an operand of an operation in `dtype`, which by default is the result's."""
    return x.to(dtype or w.dtype) if isinstance(x, Value) else w.number(x)


def scalar(w: Writer, x: Any, dtype: Any = None) -> str:
    """The same, but a number too has that type, and is rounded to it."""
    if isinstance(x, Value):
        return operand(w, x, dtype)
    return f"full((), {w.number(x)}, {TX_TYPES[dtype or w.dtype]})"


def _arithmetic(w: Writer, form: str, *operands: Any) -> str:
    """Fills in `form`. Beside 16 bits, a wider tensor of rank 0 keeps 32, as a number does."""

    def is_wide(x: Any) -> bool:
        return isinstance(x, Value) and x.ndim == 0 and x.dtype in (torch.float32, torch.float64)

    texts = [
        operand(w, x, torch.float32 if w.dtype in HALVES and is_wide(x) else None) for x in operands
    ]
    if not any(isinstance(x, Value) for x in operands):
        texts[0] = scalar(w, operands[0])
    text = form.format(*texts)
    return f"cast({text}, {w.type})" if w.dtype in HALVES and any(map(is_wide, operands)) else text


def _by_form(form: str) -> Callable[..., str]:
    return lambda w, *operands: _arithmetic(w, form, *operands)


_NAMESAKES = """
    abs acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log log10
    log1p log2 mish relu rsqrt sigmoid silu sin sinh sqrt tan tanh
"""
for _name in _NAMESAKES.split():
    RULES[getattr(aten, _name)] = _by_form(_name + "({})")

for _operator, _form in {
    aten.neg: "-{}",
    aten.reciprocal: "1 / {}",
    aten.maximum: "maximum({}, {})",
    aten.minimum: "minimum({}, {})",
    aten.max.other: "maximum({}, {})",
    aten.min.other: "minimum({}, {})",
    aten.clamp_min: "maximum({}, {})",
    aten.clamp_max: "minimum({}, {})",
    aten.bitwise_and: "{} & {}",
    aten.bitwise_or: "{} | {}",
    aten.bitwise_xor: "{} ^ {}",
    aten.bitwise_not: "~{}",
    aten.bitwise_left_shift: "{} << {}",
    aten.bitwise_right_shift: "{} >> {}",
    aten.__lshift__: "{} << {}",
    aten.__rshift__: "{} >> {}",
    aten.atan2: "atan2({}, {})",
    aten.hypot: "hypot({}, {})",
}.items():
    RULES[_operator] = _by_form(_form)


@rule(aten.add)
def _add(w: Writer, a: Any, b: Any, alpha: Any = 1) -> str:
    if w.dtype == torch.bool:
        return _arithmetic(w, "{} | ({} & {})", a, b, bool(alpha))
    return _sum(w, "+", a, b, alpha)


def _sum(w: Writer, sign: str, a: Any, b: Any, alpha: Any) -> str:
    if type(alpha) in (int, float) and alpha == 1:
        return _arithmetic(w, f"{{}} {sign} {{}}", a, b)
    return _arithmetic(w, f"{{}} {sign} {{}} * {{}}", a, b, alpha)


@rule(aten.sub)
def _subtract(w: Writer, a: Any, b: Any, alpha: Any = 1) -> str:
    return _sum(w, "-", a, b, alpha)


@rule(aten.rsub)
def _subtract_from(w: Writer, a: Any, b: Any, alpha: Any = 1) -> str:
    return _sum(w, "-", b, a, alpha)


@rule(aten.mul)
def _multiply(w: Writer, a: Any, b: Any) -> str:
    return _arithmetic(w, "{} & {}" if w.dtype == torch.bool else "{} * {}", a, b)


def _exact_operands(w: Writer, a: Any, b: Any, dtype: Any) -> tuple[str, str]:
    """Those of a quotient that is rounded to a whole number, or of its remainder."""
    if not w.dtype.is_floating_point and (
        isinstance(b, Value) or not statically_known_true(b != 0)
    ):
        raise Unsupported("an integer divisor may be 0, for which TX and ATen give other results")
    x, y = (
        f"cast({convert(x, w.dtype)}, {TX_TYPES[dtype]})"
        if isinstance(x, Value)
        else scalar(w, x, dtype)
        for x in (a, b)
    )
    return w.let("a", x), w.let("b", y)


def _require_usual_strides(w: Writer, a: Any, b: Any) -> None:
    if isinstance(a, Value) and isinstance(b, Value):
        traced, real = w.node.meta["val"], a.fake / b.fake
        if memory_order(traced) != memory_order(real):
            raise Unsupported("the trace gives it other strides than ATen's kernel does")


@rule(aten.copysign)
def _copy_sign(w: Writer, a: Any, b: Any) -> str:
    _require_usual_strides(w, a, b)
    return _arithmetic(w, "copysign({}, {})", a, b)


@rule(aten.div, aten.true_divide, prims.div)
def _divide(w: Writer, a: Any, b: Any, *, rounding_mode: str | None = None) -> str:
    if rounding_mode is None and w.dtype.is_floating_point:
        return _arithmetic(w, "{} / {}", a, b)
    _require_usual_strides(w, a, b)
    # Beside 16 bits, ATen divides by a number in f32, and rounds only the whole quotient.
    dtype = torch.float32 if w.dtype in HALVES and not isinstance(b, Value) else w.dtype
    x, y = _exact_operands(w, a, b, dtype)
    if w.dtype.is_floating_point:
        if rounding_mode == "floor":
            return f"cast({x} // {y}, {w.type})"
        quotient = w.let("quotient", f"cast({x} / {y}, {TX_TYPES[dtype]})")
        return f"cast(trunc({quotient}), {w.type})"
    if rounding_mode == "floor":
        return f"{x} // {y}"
    return f"{x} // {y} + (({x} % {y} != 0) & (({x} < 0) != ({y} < 0))).to({w.type})"


@rule(aten.floor_divide)
def _floor_divide(w: Writer, a: Any, b: Any) -> str:
    return _divide(w, a, b, rounding_mode="floor")


@rule(aten.remainder)
def _remainder(w: Writer, a: Any, b: Any) -> str:
    return "{} % {}".format(*_exact_operands(w, a, b, w.dtype))


@rule(aten.fmod)
def _truncated_remainder(w: Writer, a: Any, b: Any) -> str:
    return "fmod({}, {})".format(*_exact_operands(w, a, b, w.dtype))


@rule(aten.pow)
def _power(w: Writer, a: Any, b: Any) -> str:
    if not w.dtype.is_floating_point and not (type(b) is int and b >= 0):
        raise Unsupported("ATen has rules of its own for an integer's negative powers")
    forms = {1: "{}", -0.5: "rsqrt({})", -1: "1 / {}", -2: "1 / ({0} * {0})"}
    if type(b) in (int, float) and b in forms:
        return _arithmetic(w, forms[b], a)
    return _arithmetic(w, "{} ** {}", a, int(b) if type(b) is float and b in (2, 3, 4) else b)


@rule(aten.clamp)
def _clamp(w: Writer, x: Value, min: Any = None, max: Any = None) -> str:
    bounds = ("None" if bound is None else scalar(w, bound) for bound in (min, max))
    return f"clamp({operand(w, x)}, {', '.join(bounds)})"


@rule(aten.gelu)
def _gelu(w: Writer, x: Value, *, approximate: str = "none") -> str:
    return f'gelu({x}, approximate="{approximate}")'


@rule(aten.leaky_relu)
def _leaky_relu(w: Writer, x: Value, slope: Any = 0.01) -> str:
    return f"leaky_relu({x}, {w.number(slope)})"


def _by_step(form: str) -> Callable[..., str]:
    """A function with steps sees the very value that ATen has."""

    def write(w: Writer, x: Value) -> str:
        return form.format(x.rounded())

    return write


for _operator, _form in {
    aten.floor: "floor({})",
    aten.ceil: "ceil({})",
    aten.round: "round({})",
    aten.trunc: "trunc({})",
    aten.signbit: "copysign(1, {}) < 0",
    aten.sign: "where(isnan({0}), 0, sign({0}))",
    aten.isnan: "isnan({})",
    aten.isinf: "isinf({})",
    aten.logical_not: "~{}.to(bool)",
}.items():
    RULES[_operator] = _by_step(_form)


def _compare(sign: str, w: Writer, a: Any, b: Any) -> str:
    dtype = torch.result_type(*(x.fake if isinstance(x, Value) else example(x) for x in (a, b)))

    def side(x: Any) -> str:
        if isinstance(x, Value):
            return x.rounded() if x.dtype == dtype else x.to(dtype)
        return scalar(w, x, dtype) if dtype in HALVES else w.number(x)

    return f"{side(a)} {sign} {side(b)}"


def _connect(sign: str, w: Writer, a: Value, b: Value) -> str:
    return f"{convert(a, torch.bool)} {sign} {convert(b, torch.bool)}"


for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    RULES[getattr(aten, _name)] = functools.partial(_compare, _sign)
for _name, _sign in {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}.items():
    RULES[getattr(aten, _name)] = functools.partial(_connect, _sign)


@rule(aten.where.self)
def _where(w: Writer, condition: Value, a: Any, b: Any) -> str:
    return f"where({condition.to(torch.bool)}, {scalar(w, a)}, {scalar(w, b)})"


@rule(aten.masked_fill)
def _masked_fill(w: Writer, x: Value, mask: Value, value: Any) -> str:
    return _where(w, mask, value, x)


# Casts


@functools.cache
def _saturates(dtype: Any) -> bool:
    """Whether ATen's casts to `dtype` saturate, which depends on its version."""
    with torch.utils._python_dispatch._disable_current_modes():
        return math.isfinite(torch.tensor(1e9, device="cpu").to(dtype).item())


def convert(x: Value, dtype: Any) -> str:
    if x.dtype == dtype:
        return x.rounded()
    text = x.rounded()
    if x.dtype.is_floating_point and dtype in _WRAPPING:
        # TX would saturate. ATen truncates to a wide integer, which then wraps.
        text += ".to(i64)"
    elif dtype.is_floating_point and dtype.itemsize == 1 and not _saturates(dtype):
        if dtype != torch.float8_e4m3fn:
            raise Unsupported("TX saturates where ATen overflows to infinity")
        # 464 is halfway from the largest value to the next, which stands for NaN.
        text = f"where(abs({text}.float()) > 464, nan, {text}.float())"
    return f"{text}.to({TX_TYPES[dtype]})"


@rule(aten._to_copy, aten.clone, aten.lift_fresh_copy, prims.convert_element_type)
def _convert(w: Writer, x: Value, *_: Any, **__: Any) -> str:
    return convert(x, w.dtype)


@rule(aten.copy.default)
def _copy(w: Writer, _target: Value, source: Value, _non_blocking: bool = False) -> str:
    return f"broadcast_to({convert(source, w.dtype)}, {w.numbers(w.shape)})"


# Makers


def _full(w: Writer, value: Any) -> str:
    if isinstance(value, Value):
        return _copy(w, value, value)
    return f"full({w.numbers(w.shape)}, {w.number(value)}, {w.type})"


@rule(aten.full, aten.full_like, aten.fill, aten.new_full, aten.scalar_tensor)
def _filled(w: Writer, *args: Any, **_: Any) -> str:
    return _full(w, args[-1])


@rule(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
@rule(aten.empty, aten.empty_like, aten.new_empty, aten.empty_permuted)
def _zeros(w: Writer, *_: Any, **__: Any) -> str:
    return _full(w, 0)


@rule(aten.empty_strided, aten.new_empty_strided)
def _strided(w: Writer, *_: Any, **__: Any) -> str:
    if not is_dense(w.node.meta["val"]):
        raise Unsupported("its result is not dense")
    return _full(w, 0)


@rule(aten.ones, aten.ones_like, aten.new_ones)
def _ones(w: Writer, *_: Any, **__: Any) -> str:
    return _full(w, 1)


@rule(prims.iota)
def _iota(w: Writer, _length: Any, *, start: Any, step: Any, **_: Any) -> str:
    text = f"arange({w.number(w.shape[0])})"
    if isinstance(example(start), float) or isinstance(example(step), float):
        text += ".to(f64)"
    if (w.number(start), w.number(step)) != ("0", "1"):
        text = f"({text} * {w.number(step)} + {w.number(start)})"
    return text if w.dtype == torch.int64 and "f64" not in text else f"{text}.to({w.type})"


def _is_whole(number: Any) -> bool:
    return isinstance(number, float) and number.is_integer()


@rule(aten.arange)
def _arange(w: Writer, *bounds: Any, **_: Any) -> str:
    is_real = w.dtype.is_floating_point
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    start, step = (int(n) if _is_whole(n) and not is_real else n for n in (start, step))
    if not is_real and any(isinstance(example(n), float) and not _is_whole(n) for n in bounds):
        raise Unsupported("ATen first truncates the bounds")
    return _iota(w, None, start=start, step=step)
