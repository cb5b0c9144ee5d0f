"""Operations with an exact result though their operands round, because both sides round alike."""

from __future__ import annotations

from .operations import Choices, common_type, operation, reduce_over
from .values import Value, broadcast, require


def are_equal(a: Value, b: Value) -> bool:
    return bool(a.draw) and (a.draw, a.dtype, a.shape) == (b.draw, b.dtype, b.shape)


@operation(1.5, "fine", "twin", "fine", "twin")
def equal_products(choices: Choices, x: Value, a: Value, b: Value, c: Value, d: Value) -> Value:
    require(are_equal(a, b) and are_equal(c, d) and a.dtype == c.dtype == common_type(a, x))
    p, q = choices.choice([
        (f"{a} * {a}", f"{b} * {b}"), (f"{a} ** 2", f"{b} ** 2"), (f"{a} ** 3", f"{b} ** 3"),
        (f"{a} * {c}", f"{d} * {b}"), (f"{a} * {c}", f"{b} * {d}"), (f"{a} * {x}", f"{b} * {x}"),
        (f"{a} * 0.1", f"{b} * 0.1"), (f"{a} * dt", f"{b} * dt"),
    ])  # fmt: skip
    zero = choices.choice([
        f"{p} - {q}", f"{p} - {q}", f"-({p}) + {q}", f"({p} - {q}) * ({p})", f"sqrt({p} - {q})",
        f"({p})[None][0] - {q}",
    ])  # fmt: skip
    shape = broadcast(broadcast(a.shape, c.shape), x.shape)
    return Value(f"({zero}) * ({x} + {c})", a.dtype, shape, 0)


@operation(2)
def own_extreme(choices: Choices, x: Value) -> Value:
    """Compares a value with its own maximum or minimum."""
    require(x.is_float and not x.is_f8)
    axes, name = choices.axes(x), choices.choice(["max", "max", "min"])
    y = choices.choice(["{}", "{}", "({} * 0.1)", "({} * dt)", "({} / 3 + 0.1)", "tanh({})"])
    y = y.format(x)
    peak = f"{name}({y}, axis={axes}, keepdims=True)"
    is_test = choices.random() < 0.5
    terms = x.moved(f"{y} == {peak}" if is_test else f"{y} - {peak}", x.shape)
    arguments, shape, n = reduce_over(choices, terms, axes)
    require(n and axes)
    if is_test:
        return Value(f"any({arguments})", "bool", shape, 1)
    return Value(f"{name}({arguments})", x.dtype, shape, 0)
