"""Attention with and without a softmax: any mask of positions or data, in several spellings."""

from __future__ import annotations

import math
from dataclasses import replace

from .operations import Choices, arithmetic, contract, operation, softmax_error, transposed
from .values import NARROW, ULP, Value, computed, require

HEAD_SIZES = [8, 16, 20, 32, 32, 40, 64, 64, 96, 128, 136, 256]
QUERY_COUNTS = [1, 1, 2, 5, 16, 17, 64, 65, 128, 130, 200, 257]
KEY_COUNTS = [2, 7, 16, 63, 64, 65, 128, 129, 192, 256, 300, 400, 1024, 1100]
MOST_PRODUCTS = 1 << 23


def random_mask(choices: Choices, i: str, j: str, data: str, depth: int = 0) -> str:
    """Of the positions `i` and `j`, and of `data`, an integer from memory."""
    if depth < 2 and choices.random() < 0.45:
        a, b = (random_mask(choices, i, j, data, depth + 1) for _ in range(2))
        return f"{choices.choice(['', '', '~'])}(({a}) {choices.choice('&&|')} ({b}))"
    n, block = choices.choice([0, 1, 5, 63, 64, 65, 127, 128, 129]), choices.choice([3, 48, 64])
    left, right = choices.choice([
        (i, j), (i, j), (f"{i} + {n}", j), (f"{i} - {j}", n), (f"abs({i} - {j})", n), (j, n),
        (f"{i} // {block}", f"{j} // {block}"), (f"3 * {i} + {n}", f"2 * {j}"), (j, data),
        (f"{data} - {i}", f"{n} - {j}"), (f"{i} % {block} + {n}", j), (f"{j} % {block}", 2),
        (f"minimum({i}, {n})", f"({j} - {n}) // 2"), (i, n),
    ])  # fmt: skip
    return f"{left} {choices.choice(['<', '<=', '>', '>=', '>=', '==', '!='])} {right}"


def masked(choices: Choices, scores: str, q: Value, k: Value) -> str:
    data = f"(sum({k}[..., :1, :1].float(), axis=-1, keepdims=True) * 40 + 90).to(i32)"
    usable = not k.slack and not k.may_be_nan and k.shape[-1].size and k.shape[-2].size
    positions = f"arange({q}.shape[-2])[:, None]", f"arange({k}.shape[-2])"
    mask = random_mask(choices, *positions, data if usable else "70")
    if usable and choices.random() < 0.3:
        mask = f"({mask}) {choices.choice('&|')} ({k}[..., :1].mT.float() > 0)"
    low = choices.choice(["-inf", "-inf", "-1e9", "-200.0", "-3.0"])
    spellings = [f"where({mask}, {scores}, {low})", f"masked_fill({scores}, {mask}, {low})"]
    # A masked position may add nothing even if its score is NaN, but in the reference it does.
    if not q.may_be_nan and not k.may_be_nan:
        # In f32, a score is lost beside -1e9.
        spellings.append(f"({scores} + where({mask}, 0.0, {low.replace('1e9', '250.0')}))")
    return choices.choice(spellings)


@operation(0.2, "broadcast")
def dequantise(choices: Choices, stored: Value, scale: Value) -> Value:
    require(scale.dtype in NARROW and not scale.is_f8)
    return arithmetic("*", stored.cast(scale.dtype), scale).cast(scale.dtype)


@operation(1.5, "weight", "previous")
def attention(choices: Choices, q: Value, k: Value, v: Value) -> Value:
    require(q.rank >= 2 and q.is_float and not q.is_f8 and v.rank >= 2)
    require(q.dtype == k.dtype == v.dtype and not v.may_be_nan)
    # Scores that cannot round may be large, which makes a wrong key stand out.
    widened = q.dtype in NARROW and choices.random() < 0.8
    wide = [f"matmul({q}, {k}.mT, dtype=f32)", f"({q}.float() / 4) @ ({k}.float() * 2).mT * 2"]
    code = choices.choice(wide) if widened else f"{q} @ {k}.mT"
    product = contract(q, transposed(k), code, widened, MOST_PRODUCTS)
    scale = 2.0 ** -math.ceil(math.log2(max(product.bound / (32 if widened else 4), 1)))
    scores = arithmetic("*", product, Value(str(scale), product.dtype, (), scale, scale))
    keys = scores.shape[-1].size
    error = softmax_error(choices, scores, keys)
    has_mask = choices.random() < 0.7
    code = masked(choices, scores.code, q, k) if has_mask else f"({scores.code})"

    e = f"exp({code} - max({code}, axis=-1, keepdims=True))"
    floored = f"exp({code} - maximum(amax({code}, -1, True), -64.0))"
    power = f"exp2(({code} * 4 - amax({code} * 4, -1, True)) * {math.log2(math.e) / 4})"
    sink = f"broadcast_to(full((), 0.5), (*{code}.shape[:-1], 1))"
    spellings = [f"softmax({code}).to({v.dtype}) @ {v}"] * 3
    spellings += [f"(softmax({code}) @ {v}.float()).to({v.dtype})"] * 2
    if keys:
        spellings += [
            f"exp(log_softmax({code})).to({v.dtype}) @ {v}",
            f"({e}.to({v.dtype}) @ {v} / sum({e}, axis=-1, keepdims=True)).to({v.dtype})",
            f"({floored} / maximum(sum({floored}, -1, True), 1e-9)).to({v.dtype}) @ {v}",
            f"softmax(cat([{code}, {sink}], -1))[..., :-1].to({v.dtype}) @ {v}",
            f"softmax({code} - amax({code}, -1, True)).to({v.dtype}) @ {v}",
            f"({power} / sum({power}, -1, True)).to({v.dtype}) @ {v}",
            f"({v}.mT @ softmax({code}.mT, axis=-2).to({v.dtype})).mT",
        ]
    shape = contract(scores, v, "", most=MOST_PRODUCTS).shape
    error = (error + 2 * ULP[q.dtype]) * v.bound + v.cast(v.dtype).slack
    result = computed(choices.choice(spellings), q.dtype, shape, v.bound, 0, error)
    return replace(result, may_be_nan=has_mask)


@operation(1, "weight", "previous")
def chain(choices: Choices, q: Value, k: Value, v: Value) -> Value:
    require(q.rank >= 2 and q.is_float and not q.is_f8 and v.rank >= 2)
    require(q.dtype == k.dtype == v.dtype and not any(x.may_be_nan for x in (q, k, v)))
    widened = q.dtype in NARROW
    code = f"matmul({q}, {k}.mT, dtype=f32)" if widened else f"{q} @ {k}.mT"
    product = contract(q, transposed(k), code, widened, MOST_PRODUCTS)
    scale = 2.0 ** -math.ceil(math.log2(max(product.bound / 16, 1)))
    s = arithmetic("*", product, Value(str(scale), product.dtype, (), scale, scale))
    i, j = f"arange({q}.shape[-2])[:, None]", f"arange({k}.shape[-2])"
    base = choices.choice([0.99, -0.9, 0.0, 1.0])
    decayed = f"({s}) * ({base}) ** abs({i} - {j})"
    code = choices.choice([f"({s})", f"relu({s})", f"sigmoid({s})", f"gelu({s})", decayed])
    mask = random_mask(choices, i, j, "70")
    code = choices.choice([
        code, f"where({mask}, {code}, 0)", f"{code} * ({mask})", f"tril({code})",
        f"relu(where({mask}, {code}, -inf))",
    ])  # fmt: skip
    bound = max(s.bound, 1)
    error = 1.2 * s.slack + choices.function_error(q.dtype) * bound
    weights = computed(f"({code})", s.dtype, s.shape, bound, 0, error).cast(v.dtype)
    if widened and choices.random() < 0.3:
        unrounded = contract(weights, v, "", most=MOST_PRODUCTS)
        return replace(unrounded, code=f"(({code}) @ {v}.float()).to({v.dtype})")
    return contract(weights, v, f"{weights} @ {v}", most=MOST_PRODUCTS)
