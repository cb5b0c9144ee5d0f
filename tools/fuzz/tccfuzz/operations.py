"""The operations of a random program. Each takes a source of choices and its operands, and gives
the TX expression with what is known of its value, or raises Unsuitable."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from tccrt import DTYPES

from .values import (
    INTEGERS,
    NARROW,
    ONE,
    ULP,
    UNSIGNED,
    Extent,
    Shape,
    Value,
    broadcast,
    computed,
    count,
    promote,
    real,
    require,
    roundings_in_sum,
    unit,
)

#: Run-time scalars, which the programs that use them have as parameters with these defaults.
SCALARS = {"factor": 0.75, "dt": 0.1, "tiny": 1e-8, "huge": 1e5, "steps": 7}


class Choices(Random):
    def __init__(self, seed: int, approximate: bool) -> None:
        super().__init__(seed)
        self.approximate = approximate

    def function_error(self, dtype: str) -> float:
        """Of a real function, as a share of its result."""
        return 2**-10 if self.approximate else 16 * unit(dtype)

    def axis(self, x: Value) -> int:
        require(x.rank)
        return x.rank - 1 if self.random() < 0.4 else self.randrange(x.rank)

    def axes(self, x: Value) -> tuple[int, ...]:
        if self.random() < 0.7:
            return (self.axis(x),)
        return tuple(sorted(self.sample(range(x.rank), self.randint(min(1, x.rank), x.rank))))


@dataclass(frozen=True)
class Operation:
    build: Callable[..., Value]
    weight: float
    #: What each operand after the first should be like, for the generator.
    partners: tuple[str, ...]


OPERATIONS: dict[str, Operation] = {}


def operation(weight: float, *partners: str) -> Callable[[Callable[..., Value]], None]:
    def register(build: Callable[..., Value]) -> None:
        OPERATIONS[build.__name__] = Operation(build, weight, partners)

    return register


def common_type(*operands: Value) -> str:
    require(not any(x.is_f8 for x in operands))
    return promote(operands[0].dtype, operands[-1].dtype)


def as_type(x: Value, dtype: str) -> Value:
    """An integer that meets a float is converted first, and may round."""
    return computed(x.code, dtype, x.shape, x.bound, 1, 0) if not x.is_float and dtype in ULP else x


def mix(code: str, shape: Shape, *operands: Value) -> Value:
    """Each element is one of an operand's."""
    dtype = operands[0].dtype if operands[0].dtype == operands[-1].dtype else common_type(*operands)
    parts = [as_type(x, dtype) for x in operands]
    return Value(
        code, dtype, shape, max(x.bound for x in parts), min(x.grid for x in parts),
        max(x.error for x in parts), max(x.relative for x in parts),
    )  # fmt: skip


# ---- Elementwise ----


def arithmetic(sign: str, a: Value, b: Value) -> Value:
    dtype, shape = common_type(a, b), broadcast(a.shape, b.shape)
    require(dtype != "bool")
    a, b = as_type(a, dtype), as_type(b, dtype)
    if sign == "*":
        error = a.slack * (b.bound + b.slack) + b.slack * a.bound
        return computed(f"{a} * {b}", dtype, shape, a.bound * b.bound, a.grid * b.grid, error)
    grid = min(a.grid, b.grid)
    return computed(f"{a} {sign} {b}", dtype, shape, a.bound + b.bound, grid, a.slack + b.slack)


@operation(14, "broadcast")
def binary(choices: Choices, a: Value, b: Value) -> Value:
    return arithmetic(choices.choice("++-**"), a, b)


@operation(3)
def with_scalar(choices: Choices, x: Value) -> Value:
    number = choices.choice([1, 2, 3, 0.5, SCALARS["factor"], -1.5, 0.1])
    dtype = real(x.dtype) if isinstance(number, float) else x.dtype
    grid = {0.1: 0}.get(number, 1 if isinstance(number, int) else 0.25)
    code = "factor" if number == SCALARS["factor"] else str(number)
    scalar = Value(code, dtype, (), abs(number), grid)
    return arithmetic(choices.choice("+-*"), *choices.sample([x, scalar], 2))


@operation(2, "broadcast")
def divide(choices: Choices, a: Value, b: Value) -> Value:
    dtype, shape = real(common_type(a, b)), broadcast(a.shape, b.shape)
    require(b.is_float)
    error = as_type(a, dtype).slack + a.bound * (b.slack + choices.function_error(dtype))
    return computed(f"{a} / (abs({b}) + 1)", dtype, shape, a.bound, 0, error)


@operation(2, "broadcast")
def extremum(choices: Choices, a: Value, b: Value) -> Value:
    require(common_type(a, b) != "bool")
    return mix(
        f"{choices.choice(['maximum', 'minimum'])}({a}, {b})", broadcast(a.shape, b.shape), a, b
    )


@operation(2, "broadcast")
def compare(choices: Choices, a: Value, b: Value) -> Value:
    dtype = common_type(a, b)
    require(not as_type(a, dtype).slack and not as_type(b, dtype).slack)
    sign = choices.choice(["==", "!=", "<", "<=", ">", ">="])
    return Value(f"{a} {sign} {b}", "bool", broadcast(a.shape, b.shape), 1)


@operation(3, "broadcast", "broadcast")
def where(_: Choices, a: Value, b: Value, c: Value) -> Value:
    require(not c.slack and not c.is_f8 and common_type(a, b))
    shape = broadcast(broadcast(a.shape, b.shape), c.shape)
    return mix(f"where({c if c.dtype == 'bool' else f'{c} > 1'}, {a}, {b})", shape, a, b)


@operation(3, "broadcast")
def on_integers(choices: Choices, a: Value, b: Value) -> Value:
    dtype = common_type(a, b)
    require(dtype in INTEGERS)
    sign = choices.choice(["&", "|", "^"] + ["//", "%", "<<", ">>"] * (dtype != "bool"))
    bound = math.inf if sign == "<<" else 2 * max(a.bound, b.bound)
    return computed(f"{a} {sign} {b}", dtype, broadcast(a.shape, b.shape), bound, 1, 0)


@operation(4)
def simple(choices: Choices, x: Value) -> Value:
    require(not x.is_f8)
    if x.dtype == "bool":
        return x.moved(f"~{x}", x.shape)
    continuous = ["-{}", "abs({})", "relu({})", "clamp({}, 0, 2)", "hardtanh({}, 0, 1)"]
    steps = [
        "sign({})",
        "floor({})",
        "ceil({})",
        "round({})",
        "{} // 3",
        "{} % 3",
        "trunc({})",
        "fmod({}, 3)",
    ]
    template = choices.choice(continuous + steps)
    require(template in continuous or not x.slack)
    bound = UNSIGNED.get(x.dtype, max(x.bound, 3) if template in steps else x.bound)
    return replace(x, code=template.format(x), bound=bound)


#: Each with the largest result for operands up to `b`. None has a slope above 1.2.
FUNCTIONS: dict[str, Callable[[float], float]] = {
    **dict.fromkeys(["tanh({})", "erf({})", "sigmoid({})", "sin({})", "cos({})"], lambda b: 1),
    **dict.fromkeys(["exp(-abs({}))", "exp2(-abs({}))", "expm1(-abs({}))"], lambda b: 1),
    **dict.fromkeys(["rsqrt(abs({}) + 1)", "pow(abs({}) + 1, -0.75)"], lambda b: 1),
    **dict.fromkeys(["silu({})", "gelu({})", 'gelu({}, approximate="tanh")'], lambda b: b),
    **dict.fromkeys(["softplus({})", "elu({})", "leaky_relu({})", "mish({})"], lambda b: b + 1),
    **dict.fromkeys(["log1p(abs({}))", "log(abs({}) + 1)"], lambda b: math.log(b + 3)),
    **dict.fromkeys(["atan({})", "erfc({})", "hardsigmoid({})", "acos(sin({}) / 2)"], lambda b: 3),
    **dict.fromkeys(
        [f"{f}(sin({{}}) / 2)" for f in ("tan", "asin", "atanh", "erfinv")], lambda b: 1
    ),
    **dict.fromkeys(["sinh(sin({}) / 2)", "cosh(sin({}))", "lgamma(sin({}) + 2)"], lambda b: 2),
    **dict.fromkeys(["asinh({})", "acosh(abs({}) + 2)", "logsigmoid({})"], lambda b: b + 2),
    **dict.fromkeys(["hypot({}, 1)", "logaddexp({}, 1)", "atan2({}, 2)"], lambda b: b + 2),
    "log2(abs({}) + 2)": lambda b: math.log2(b + 2),
    "sqrt(abs({}) + 1)": lambda b: math.sqrt(b + 1),
}


@operation(6)
def function(choices: Choices, x: Value) -> Value:
    require(x.is_float and not x.is_f8 and x.bound <= 1024)
    template = choices.choice(list(FUNCTIONS))
    bound = FUNCTIONS[template](x.bound)
    error = 1.2 * x.slack + choices.function_error(x.dtype) * bound
    return computed(template.format(x), x.dtype, x.shape, bound, 0, error)


@operation(5)
def cast(choices: Choices, x: Value) -> Value:
    return x.cast(choices.choice([*DTYPES, "f32", "f32", "bf16"]))


@operation(2)
def bitcast(choices: Choices, x: Value) -> Value:
    require(x.dtype != "bool" and not x.is_f8)
    code, have = x.code, int(x.dtype.lstrip("bfiu"))
    if x.is_float:
        # Devices may differ in the sign of a zero, and in the bits of a NaN that they make.
        require(not x.slack)
        code = f"where(isnan({x}), 1, abs({x}))"
    want = choices.choice([have, have, 8, 16, 32, 64]) if x.rank else have
    dtype, shape = f"{choices.choice('iu')}{want}", x.shape
    if want != have:
        require(shape[-1].size * have % want == 0)
        scale = f"{{}} * {have // want}" if have > want else f"{{}} // {want // have}"
        shape = (*shape[:-1], Extent.of(scale, shape[-1]))
    if x.rank and choices.random() < 0.3:
        floats = {8: "f8e5m2", 16: "bf16", 32: "f32", 64: "f64"}
        code += f".view({floats[want]})[::-1]"
    return Value(f"{code}.view({dtype})", dtype, shape, INTEGERS[dtype])


@operation(1)
def add_position(choices: Choices, x: Value) -> Value:
    axis = choices.axis(x)
    spread = "[:" + ", None" * (x.rank - 1 - axis) + "]"
    shape = (x.shape[axis],) + (ONE,) * (x.rank - 1 - axis)
    return arithmetic(
        "+", x, Value(f"arange({x}.shape[{axis}]){spread}", "i64", shape, count(shape))
    )


@operation(3)
def draw(choices: Choices, x: Value) -> Value:
    require(not x.is_f8)
    key = f"random_key({choices.choice(['steps', choices.getrandbits(40)])})"
    key = choices.choice([key, key, f"fold_in({key}, {choices.randrange(9)})"])
    form = choices.randrange(6)
    if form < 2:
        require(x.is_float)
        error = 2 * x.slack + choices.function_error(x.dtype) * x.bound * form
        code = f"dropout({x}, {['0.5', 'factor / 2'][form]}, {key})"
        return computed(code, x.dtype, x.shape, 2 * x.bound, x.grid, error)
    noise = [
        Value(f"random_bits({key}, {x}.shape)", "u32", x.shape, 2**32),
        Value(f"bernoulli({key}, 0.3, {x}.shape)", "bool", x.shape, 1),
        Value(f"uniform({key}, {x}.shape)", "f32", x.shape, 1, 2**-24),
        Value(f"normal({key}, {x}.shape)", "f32", x.shape, 6, 0, 0, choices.function_error("f32")),
    ][form - 2]
    return arithmetic("+", x, noise)


# ---- Reductions ----


def reduce_over(choices: Choices, x: Value, axes: tuple[int, ...]) -> tuple[str, Shape, int]:
    """The arguments of a reduction, the shape of its result, and how many terms it has."""
    require(not x.is_f8)
    keep = choices.random() < 0.6
    shape = tuple(ONE if i in axes else e for i, e in enumerate(x.shape) if keep or i not in axes)
    named = "" if len(axes) == x.rank else f", axis={axes[0] if len(axes) == 1 else axes}"
    return f"{x}{named}{', keepdims=True' * keep}", shape, count(tuple(x.shape[i] for i in axes))


def sum_type(x: Value) -> str:
    return x.dtype if x.is_float or x.dtype == "u64" else "i64"


@operation(9)
def total(choices: Choices, x: Value) -> Value:
    arguments, shape, n = reduce_over(choices, x, choices.axes(x))
    dtype = sum_type(x)
    return computed(
        f"sum({arguments})", dtype, shape, n * x.bound, x.grid, n * x.slack, roundings_in_sum(n)
    )


@operation(4)
def moment(choices: Choices, x: Value) -> Value:
    arguments, shape, n = reduce_over(choices, x, choices.axes(x))
    dtype = real(x.dtype)
    rounding = roundings_in_sum(n) * unit(dtype) + choices.function_error(dtype)
    error = x.slack + rounding * x.bound
    if choices.random() < 0.7:
        value = computed(f"mean({arguments})", dtype, shape, x.bound, 0, error)
    else:
        code = f"var({arguments}, correction=0)"
        value = computed(code, dtype, shape, x.bound**2, 0, 5 * (x.bound + error) * error)
    return replace(value, may_be_nan=n == 0)


@operation(7)
def extreme(choices: Choices, x: Value) -> Value:
    axes = choices.axes(x)
    arguments, shape, n = reduce_over(choices, x, axes)
    name = choices.choice(["max", "max", "min", "argmax", "argmin", "any", "all", "prod"])
    if name in ("max", "min"):
        require(n)
        return x.moved(f"{name}({arguments})", shape)
    require(not x.slack)
    if name == "prod":
        require(not x.is_float or (x.grid and n * math.log2(max(x.bound, 1) / x.grid) <= 24))
        bound, grid = (max(x.bound, 1) ** n, x.grid**n) if x.is_float else (math.inf, 1)
        return computed(f"prod({arguments})", sum_type(x), shape, bound, grid, 0)
    if name in ("any", "all"):
        return Value(f"{name}({arguments})", "bool", shape, 1)
    require(n and len(axes) in (1, x.rank))
    return Value(f"{name}({arguments})", "i64", shape, n)


def softmax_error(choices: Choices, x: Value, n: int) -> float:
    """As a share of each probability."""
    require(x.is_float and not x.is_f8 and x.bound <= 32)
    rounding = (roundings_in_sum(n) + 8 * x.bound) * unit(x.dtype)
    return math.expm1(min(2 * x.slack, 10)) + rounding + 3 * choices.function_error(x.dtype)


@operation(5)
def softmax(choices: Choices, x: Value) -> Value:
    axis = choices.axis(x)
    n = x.shape[axis].size
    error, bound = softmax_error(choices, x, n), 2 * x.bound + math.log(n + 3)
    form = choices.randrange(4)
    if form == 0:
        return Value(f"softmax({x}, axis={axis})", x.dtype, x.shape, 1, 0, 1e-35, error)
    if form == 1:
        code = f"softmax(where({x} > 0, {x}, -inf), axis={axis})"
        require(not x.slack)
        return Value(code, x.dtype, x.shape, 1, 0, 1e-35, error, may_be_nan=True)
    error += choices.function_error(x.dtype) * math.log(n + 3)
    if form == 2:
        return computed(f"log_softmax({x}, axis={axis})", x.dtype, x.shape, bound, 0, error)
    arguments, shape, _ = reduce_over(choices, x, (axis,))
    require(n)
    return computed(f"logsumexp({arguments})", x.dtype, shape, bound, 0, error)


@operation(1)
def softmax_with_sink(choices: Choices, x: Value) -> Value:
    axis = choices.axis(x)
    error = softmax_error(choices, x, x.shape[axis].size + 1)
    sink = f"sum({x} * 0, axis={axis}, keepdims=True)"
    pieces, kept = choices.choice([(f"{x}, {sink}", ":-1"), (f"{sink}, {x}", "1:")])
    code = f"softmax(cat([{pieces}], {axis}), axis={axis})[{':, ' * (axis % x.rank)}{kept}]"
    return Value(code, x.dtype, x.shape, 1, 0, 1e-35, 2 * error)


@operation(1, "broadcast")
def weighted_exponentials(choices: Choices, x: Value, g: Value) -> Value:
    axes = choices.axes(x)
    n = count(tuple(x.shape[i] for i in axes))
    require(n and axes and broadcast(x.shape, g.shape) == x.shape)
    error, shift = softmax_error(choices, x, n), f"max({x}, axis={axes}, keepdims=True)"
    terms = arithmetic("*", Value(f"exp({x} - {shift})", x.dtype, x.shape, 1, 0, error), g)
    arguments, shape, _ = reduce_over(choices, terms, axes)
    return computed(f"sum({arguments})", terms.dtype, shape, n * terms.bound, 0, n * terms.slack)


@operation(3)
def normalise(choices: Choices, x: Value) -> Value:
    require(x.is_float and not x.is_f8 and x.rank)
    n = x.shape[-1].size
    bound = min(2 * x.bound, math.sqrt(n))
    slack = 2 * x.slack + roundings_in_sum(n) * unit(x.dtype) * x.bound
    error = slack * (1 + bound) + 2 * choices.function_error(x.dtype) * bound
    name = choices.choice(["rms_norm", "layer_norm"])
    return computed(f"{name}({x}, eps=1.0)", x.dtype, x.shape, bound, 0, error)


# ---- Contractions ----


def contract(a: Value, b: Value, code: str, widened: bool = False, most: int = 1 << 20) -> Value:
    require(min(a.rank, b.rank) >= 1 and a.shape[-1] == b.shape[-min(2, b.rank)])
    common = a.dtype if a.dtype == b.dtype else common_type(a, b)
    require("bool" not in (a.dtype, b.dtype) and (common in ULP or not widened))
    shape = broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + b.shape[-1:] * (b.rank > 1)
    k = a.shape[-1].size
    # Each product of a batch may take a whole tile, which is slow to simulate.
    require(count(broadcast(a.shape[:-2], b.shape[:-2])) <= 200)
    require(count(shape) * max(k, 1) <= most)
    a, b = (x.cast(common) if x.is_float or common in ULP else x for x in (a, b))
    bytes_ = common in ("i8", "u8")
    dtype = "f32" if widened or common.startswith("f8") else "i32" if bytes_ else common
    error = k * (a.slack * (b.bound + b.slack) + b.slack * a.bound)
    # Tensor cores align their terms and truncate, so they are exact over fewer bits than f32.
    grid = a.grid * b.grid / (1024 if common.startswith("f8") else 4 if common in NARROW else 1)
    value = computed(
        code, dtype, shape, k * a.bound * b.bound, grid, error, 2 * roundings_in_sum(k)
    )
    return replace(value, relative=ULP[dtype]) if dtype in NARROW else value


@operation(7, "matrix")
def matmul(choices: Choices, a: Value, b: Value) -> Value:
    if a.dtype in NARROW and b.dtype != "f64" and choices.random() < 0.6:
        return contract(a, b, f"matmul({a}, {b}, dtype=f32)", widened=True)
    return contract(a, b, f"{a} @ {b}")


def transposed(x: Value) -> Value:
    require(x.rank >= 2)
    return x.moved(f"{x}.mT", (*x.shape[:-2], x.shape[-1], x.shape[-2]))


@operation(4, "weight")
def matmul_transposed(choices: Choices, a: Value, b: Value) -> Value:
    return OPERATIONS["matmul"].build(choices, a, transposed(b))


# ---- Views, joins and gathers ----


def with_extent(shape: Shape, axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@operation(6)
def permute(choices: Choices, x: Value) -> Value:
    require(x.rank >= 2)
    order = tuple(choices.sample(range(x.rank), x.rank))
    return x.moved(f"permute({x}, {order})", tuple(x.shape[i] for i in order))


#: The extent that each leaves, and the least that it needs.
SLICES = {
    "1:": ("{} - 1", 1), ":-1": ("{} - 1", 1), "3:-1": ("{} - 4", 4), "8:": ("{} - 8", 8),
    "::2": ("({} + 1) // 2", 0), "1::2": ("{} // 2", 1), "::-1": ("{}", 0),
    "::-3": ("({} + 2) // 3", 0), ":4": ("4", 4), "-1:": ("1", 1), "0": ("", 1), "-1": ("", 1),
}  # fmt: skip


@operation(6)
def subscript(choices: Choices, x: Value) -> Value:
    axis, key = choices.axis(x), choices.choice(list(SLICES))
    (template, least), old = SLICES[key], x.shape[axis]
    require(old.size >= least)
    new = [old] if template == "{}" else [Extent.of(template, old)] if "{}" in template else []
    if template.isdigit():
        new = [Extent.of(template)]
    return x.moved(f"{x}[{':, ' * axis}{key}]", with_extent(x.shape, axis, *new))


@operation(6)
def reshape(choices: Choices, x: Value) -> Value:
    axis, factor = choices.axis(x), choices.choice([2, 2, 3, 4, 8])
    old, number = x.shape[axis], Extent.of(str(factor))
    form = choices.choice(["merge", "merge", "split", "split", "insert", "repeat", "broadcast"])
    if form == "merge":
        require(axis > 0)
        merged = Extent.of("{} * {}", x.shape[axis - 1], old)
        shape = (*x.shape[: axis - 1], merged, *x.shape[axis + 1 :])
        return x.moved(f"flatten({x}, {axis - 1}, {axis})", shape)
    if form == "insert":
        return x.moved(f"unsqueeze({x}, {axis})", with_extent(x.shape, axis, ONE, old))
    if form == "repeat":
        shape = with_extent(x.shape, axis, Extent.of("{} * {}", old, number))
        return x.moved(f"repeat_interleave({x}, {factor}, {axis})", shape)
    sizes = [f"{x}.shape[{i}]" for i in range(x.rank)]
    if form == "broadcast":
        return x.moved(f"broadcast_to({x}, ({factor}, {', '.join(sizes)}))", (number, *x.shape))
    require(old.size % factor == 0)
    parts = [
        (str(factor), number),
        (f"{sizes[axis]} // {factor}", Extent.of("{} // {}", old, number)),
    ]
    choices.shuffle(parts)
    sizes[axis] = f"{parts[0][0]}, {parts[1][0]}"
    shape = with_extent(x.shape, axis, parts[0][1], parts[1][1])
    return x.moved(f"reshape({x}, ({', '.join(sizes)}))", shape)


@operation(3)
def rearrange(choices: Choices, x: Value) -> Value:
    axis, form = choices.axis(x), choices.choice(["flip", "roll", "roll", "tile", "diagonal"])
    if form == "flip":
        return x.moved(f"flip({x}, {axis})", x.shape)
    if form == "roll":
        shift = choices.choice([1, -3, 8, 32, "steps"])
        return x.moved(f"roll({x}, {shift}, {choices.choice([axis, axis, None])})", x.shape)
    if form == "tile":
        shape = with_extent(x.shape, axis, Extent.of("2 * {}", x.shape[axis]))
        return x.moved(f"tile({x}, {(2,) + (1,) * (x.rank - 1 - axis)})", shape)
    require(axis > 0)
    pair = x.shape[axis - 1 : axis + 1]
    length = pair[0] if pair[0] == pair[1] else Extent.of("min({}, {})", *pair)
    shape = (*x.shape[: axis - 1], *x.shape[axis + 1 :], length)
    return x.moved(f"diagonal({x}, 0, {axis - 1}, {axis})", shape)


@operation(0.2)
def runs(choices: Choices, x: Value) -> Value:
    require(x.rank and count(x.shape))
    length = Extent.of(str(choices.choice([16, 32, 64, 128])))
    require(x.shape[-1].size % length.size == 0)
    shape = with_extent(x.shape, x.rank - 1, Extent.of("{} // {}", x.shape[-1], length), length)
    return x.moved(
        f"reshape({x}, (*{x}.shape[:-1], {x}.shape[-1] // {length.text}, {length.text}))", shape
    )


@operation(4, "piece")
def join(choices: Choices, a: Value, b: Value) -> Value:
    differing = [i for i, (x, y) in enumerate(zip(a.shape, b.shape)) if x != y]
    require(a.rank == b.rank and len(differing) <= 1)
    axis = differing[0] if differing else choices.axis(a)
    if not differing and choices.random() < 0.4:
        shape = with_extent(a.shape, axis, a.shape[axis], Extent.of("2"))
        return mix(f"stack([{a}, {b}], axis={axis + 1})", shape, a, b)
    shape = with_extent(a.shape, axis, Extent.of("{} + {}", a.shape[axis], b.shape[axis]))
    return mix(f"concat([{a}, {b}], axis={axis})", shape, a, b)


@operation(2)
def pad_or_mask(choices: Choices, x: Value) -> Value:
    require(not x.is_f8 and x.dtype != "bool")
    if x.rank >= 2 and choices.random() < 0.4:
        return x.moved(
            f"{choices.choice(['tril', 'triu'])}({x}, {choices.randint(-1, 1)})", x.shape
        )
    axis, before, after = choices.axis(x), choices.choice([0, 1, 8]), choices.choice([1, 3, 8])
    widths = (0, 0) * (x.rank - 1 - axis) + (before, after)
    shape = with_extent(x.shape, axis, Extent.of(f"{{}} + {before + after}", x.shape[axis]))
    return replace(x.moved(f"pad({x}, {widths}, value=1)", shape), bound=max(x.bound, 1))


@operation(4, "indices")
def gather(choices: Choices, x: Value, ids: Value) -> Value:
    require(ids.dtype in INTEGERS and ids.dtype != "bool")
    fill = choices.choice(["", ", fill_value=True"])
    bound = max(x.bound, 1) if fill or x.is_float else INTEGERS[x.dtype]
    x = replace(x, bound=bound, grid=min(x.grid, 1), may_be_nan=not fill)
    differing = [i for i, (a, b) in enumerate(zip(x.shape, ids.shape)) if a != b]
    if x.rank == ids.rank and len(differing) <= 1:
        axis = differing[0] if differing else choices.axis(x)
        return x.moved(f"take_along_axis({x}, {ids}, axis={axis}{fill})", ids.shape)
    axis = choices.axis(x)
    shape = with_extent(x.shape, axis, *ids.shape)
    return x.moved(f"take({x}, {ids}, axis={axis}{fill})", shape)
