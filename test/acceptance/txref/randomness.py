"""Random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from txref.pointwise import where
from txref.tensor import FLOATS, Tensor, cast, define, raw


def philox(key: Any, counter: Any) -> Any:
    """Philox-4x32-10. The last axis holds the words of a counter, and of the result."""
    c = list(np.moveaxis(np.asarray(counter, np.uint64), -1, 0))
    for step in range(10):
        k = [(int(key[i]) + step * w) % 2**32 for i, w in enumerate((0x9E3779B9, 0xBB67AE85))]
        (high0, low0), (high1, low1) = (
            divmod(c[0] * 0xD2511F53, 2**32),
            divmod(c[2] * 0xCD9E8D57, 2**32),
        )
        c = [high1 ^ c[1] ^ k[0], low1, high0 ^ c[3] ^ k[1], low0]
    return np.stack(c, -1).astype(np.uint32)


@define("random_key")
def random_key(seed: Any) -> Tensor:
    return Tensor(divmod(int(raw(seed)) % 2**64, 2**32)[::-1], "u32")


@define("fold_in")
def fold_in(key: Tensor, n: Any) -> Tensor:
    return Tensor(philox(key.data, [*random_key(n).data, 0, 1])[:2], "u32")


@define("random_bits")
def random_bits(key: Tensor, shape: Any) -> Tensor:
    count = int(np.prod(shape))
    counters = np.outer(np.arange((count + 3) // 4), [1, 0, 0, 0])
    return Tensor(philox(key.data, counters).ravel()[:count].reshape(shape), "u32")


def fractions(key: Tensor, shape: Any, dtype: str) -> Any:
    if dtype != "f64":
        return (random_bits(key, shape).data >> 8) * 2.0**-24
    words = random_bits(key, 2 * np.prod(shape, dtype=int)).data.view(np.uint64)
    return (words.reshape(shape) >> 11) * 2.0**-53


@define("uniform")
def uniform(key: Tensor, shape: Any, low: Any = 0, high: Any = 1, dtype: str = "f32") -> Tensor:
    low, high = (np.asarray(raw(end), float) for end in (low, high))
    last = np.nextafter(*(end.astype(FLOATS[dtype]) for end in (high, low))).astype(float)
    return cast(np.minimum(low + fractions(key, shape, dtype) * (high - low), last), dtype)


@define("normal")
def normal(key: Tensor, shape: Any, dtype: str = "f32") -> Tensor:
    middles = 2 * fractions(key, shape, dtype) - 1 + 2.0 ** (-53 if dtype == "f64" else -24)
    return cast(Tensor(middles, "f64").erfinv() * math.sqrt(2), dtype)


@define("bernoulli")
def bernoulli(key: Tensor, p: Any = 0.5, shape: Any = None) -> Tensor:
    return Tensor(
        fractions(key, p.shape if shape is None else shape, "f32") < cast(p, "f32").data, "bool"
    )


@define("categorical")
def categorical(key: Tensor, logits: Tensor, axis: int = -1) -> Tensor:
    small = (random_bits(key, logits.shape).data + 0.5) * 2.0**-32
    shifted = logits.data - logits.data.max(axis, keepdims=True)
    return Tensor(np.argmax(shifted - np.log(-np.log1p(-small)), axis), "i64")


@define("dropout")
def dropout(x: Tensor, p: Any, key: Tensor) -> Tensor:
    return where(bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)
