"""Element types, promotion, and the tensor with its operators and its indexing."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

INTS: dict[str, Any] = {
    f"{kind[0]}{bits}": getattr(np, f"{kind}{bits}")
    for bits in (8, 16, 32, 64)
    for kind in ("int", "uint")
}
FLOATS = {
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
DTYPES = {"bool": np.bool_, **INTS, **FLOATS}
LIBRARY: dict[str, Any] = {"inf": math.inf, "nan": math.nan, "pi": math.pi, "range": range}
LIBRARY.update({name: name for name in DTYPES})
KEYWORD_ALIASES = {"dim": "axis", "keepdim": "keepdims"}


class Tensor:
    """A value and its TX element type. Floats are held in float64 and rounded only by cast()."""

    def __init__(self, data: Any, dtype: str) -> None:
        self.data = np.asarray(data).astype(np.float64 if dtype in FLOATS else DTYPES[dtype])
        self.dtype, self.shape, self.ndim = dtype, self.data.shape, self.data.ndim
        self.owner, self.is_written = self, False

    def share(self, data: Any) -> Tensor:
        """The tensor of `data`, which NumPy has made of this one's, as a view or as a copy."""
        made = Tensor(data, self.dtype)
        if np.may_share_memory(data, self.data):
            made.data, made.owner = data, self.owner
        return made

    def __getattr__(self, name: str) -> Any:
        if name in ("T", "mT"):
            return self.share(self.data.swapaxes(-1, -2))
        if name == "at":
            return Update(self, None)
        if name == "float":
            return lambda: cast(self, "f32")
        if name not in LIBRARY:
            raise AttributeError(name)
        return functools.partial(LIBRARY[name], self)

    def __getitem__(self, key: Any) -> Tensor:
        key, inside = locate(self, key)
        if inside.all():
            return self.share(self.data[key])
        return Tensor(np.where(inside, self.data[key], missing_value(self.dtype)), self.dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        self.data[...] = self.at[key].set(values).data
        self.owner.is_written = True

    def __matmul__(self, other: Tensor) -> Tensor:
        return LIBRARY["matmul"](self, other)

    def __bool__(self) -> bool:
        raise TypeError("a tensor is no compile-time value")


def define(*names: str) -> Callable[[Callable[..., Any]], Any]:
    def register(function: Callable[..., Any]) -> Any:
        def call(*args: Any, **keywords: Any) -> Any:
            return function(*args, **{KEYWORD_ALIASES.get(k, k): v for k, v in keywords.items()})

        LIBRARY.update(dict.fromkeys(names, call))
        return call

    return register


def raw(value: Any) -> Any:
    return value.data if isinstance(value, Tensor) else value


def join(a: str, b: str) -> str:
    mixed = {frozenset(("f16", "bf16")): "f32", frozenset(("i8", "u8")): "i32"}
    if a in INTS and b in INTS and {a, b} != {"i8", "u8"}:
        return next(k for k, t in DTYPES.items() if t == np.promote_types(INTS[a], INTS[b]))
    return mixed.get(frozenset((a, b))) or max(a, b, key=list(DTYPES).index)


def promote(*values: Any) -> str:
    dtype = functools.reduce(join, (v.dtype for v in values if isinstance(v, Tensor)), "bool")
    if dtype not in FLOATS and any(isinstance(v, float) for v in values):
        return "f32"
    if dtype == "bool" and any(type(v) is int for v in values):
        return "i64"
    return dtype


def real(dtype: str) -> str:
    return dtype if dtype in FLOATS else "f32"


def operand(value: Any, dtype: str) -> Any:
    """A weak scalar or an integer becomes f32 where it meets a float narrower than f64."""
    if dtype in FLOATS and dtype != "f64" and getattr(value, "dtype", None) not in FLOATS:
        value = np.asarray(raw(value)).astype(np.float32)
    return Tensor(raw(value), dtype).data


def elementwise(function: Callable[..., Any], kind: str = "same") -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        dtype = real(promote(*values)) if kind == "real" else promote(*values)
        if not any(isinstance(v, Tensor) for v in values):
            return np.asarray(function(*(Tensor(v, dtype).data for v in values))).item()
        if kind == "test" and all(getattr(v, "dtype", "") in INTS for v in values):
            return Tensor(function(*map(raw, values)), "bool")
        result = function(*(operand(v, dtype) for v in values))
        return Tensor(result, "bool" if kind == "test" else dtype)

    return apply


@define("cast", "to", "astype")
def cast(x: Any, dtype: str) -> Tensor:
    data = np.asarray(raw(x))
    if dtype in INTS and data.dtype.kind == "f":
        limits, data = np.iinfo(INTS[dtype]), np.nan_to_num(data, nan=0.0)
        inside = np.clip(data, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(INTS[dtype])
        data = np.where(data >= limits.max, limits.max, inside)
    elif dtype.startswith("f8"):
        largest = float(ml_dtypes.finfo(FLOATS[dtype]).max)
        data = np.clip(data, -largest, largest)
    return Tensor(data.astype(DTYPES[dtype]), dtype)


OPERATORS = {
    "same": "add sub mul floordiv mod pow and_ or_ xor lshift rshift",
    "real": "truediv",
    "test": "eq ne lt le gt ge",
}
for _kind, _names in OPERATORS.items():
    for _name in _names.split():
        _apply = elementwise(getattr(operator, _name), _kind)
        setattr(Tensor, f"__{_name.rstrip('_')}__", _apply)
        setattr(Tensor, f"__r{_name.rstrip('_')}__", lambda a, b, f=_apply: f(b, a))
for _name in ("neg", "invert"):
    setattr(Tensor, f"__{_name}__", elementwise(getattr(operator, _name)))


def missing_value(dtype: str) -> Any:
    if dtype not in INTS:
        return math.nan if dtype in FLOATS else False
    return np.iinfo(INTS[dtype]).min or np.iinfo(INTS[dtype]).max


def locate(x: Tensor, key: Any) -> tuple[tuple[Any, ...], Any]:
    """NumPy's key, with 0 for each index out of range, and which elements of x[key] have none."""
    items = [raw(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    axis, inside = 0, np.array(True)
    outside = {}
    for i, item in enumerate(items):
        if isinstance(item, np.ndarray):
            index, size = item.astype(np.int64), x.shape[axis]
            outside[i] = (index < -size) | (index >= size)
            items[i] = np.where(outside[i], 0, index)
        axis += spare if item is ... else item is not None
    # The same key, with flags for indices, shows where each index lands in the result.
    for i, flags in outside.items():
        at = sum(spare if item is ... else item is not None for item in items[:i])
        shape = [2 if a == at else n for a, n in enumerate(x.shape)]
        table = np.broadcast_to(np.array([True, False]).reshape(2, *[1] * (x.ndim - at - 1)), shape)
        inside = inside & table[(*items[:i], flags.astype(np.int64), *items[i + 1 :])]
    return tuple(items), inside


class Update:
    """`x.at` and `x.at[key]`. The elements are written one after the other."""

    def __init__(self, x: Tensor, key: Any) -> None:
        self.x, self.key = x, key

    def __getitem__(self, key: Any) -> Update:
        return Update(self.x, key)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        def update(values: Any, mode: str = "raise") -> Tensor:
            x = cast(self.x, self.x.dtype)
            key, inside = locate(x, self.key)
            if mode != "drop" and not inside.all():
                raise IndexError("a write is out of range")
            targets = np.arange(x.data.size).reshape(x.shape)[key]
            given = np.empty(targets.shape, x.data.dtype)
            given[...] = cast(values, x.dtype).data if name == "set" else operand(values, x.dtype)
            inside, flat = np.broadcast_to(inside, targets.shape), x.data.flatten()
            if name == "set":
                for target, value in zip(targets[inside], given[inside]):
                    flat[target] = value
            else:
                combine = getattr(np, {"max": "maximum", "min": "minimum"}.get(name, name))
                combine.at(flat, targets[inside], given[inside])
            return cast(flat.reshape(x.shape), x.dtype)

        return update
