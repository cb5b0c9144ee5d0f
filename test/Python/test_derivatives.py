"""Gradients against finite differences in f64, on generated programs. It needs only NumPy.

TCC_PROGRAMS says how many programs to try.
"""

import os
import re
from random import Random

import numpy as np
import pytest

import tcc

# Each takes an x of rank 3, and gives one whose values stay small. `y` is an earlier value.
SMOOTH = """
-x; abs(x); sqrt(x * x + 1); rsqrt(x * x + 1); exp(sin(x)); exp2(cos(x)); expm1(tanh(x))
log(x * x + 1); log2(x * x + 1); log10(x * x + 1); log1p(x * x); erf(x); erfc(x)
erfinv(0.9 * sin(x)); lgamma(sin(x) * 0.4 - 1.5); lgamma(sin(x) + 1.3); atan2(x, cos(x) + 2)
x * floor(x) + ceil(x) * round(x) * sign(x); x % (2 + sin(x)); fmod(x, 2 + sin(x)); x // 0.7 * x
(2 + sin(x)) ** cos(x); maximum(x, sin(3 * x)); minimum(0.3, x); where(x > 0.1, x * x, -x)
x / (2 + cos(x)); tan(sin(x)); asin(0.9 * sin(x)); acos(0.9 * sin(x)); atan(x); sinh(sin(x))
cosh(sin(x)); asinh(x); acosh(x * x + 2); atanh(0.9 * sin(x)); hypot(x, cos(x)); logaddexp(x, -x)
copysign(x, sin(3 * x)); lerp(x, x * x, sin(x)); nan_to_num(x); relu(x) + x; leaky_relu(x)
elu(x, cos(x)); sigmoid(x); silu(x); softplus(x); mish(x); logsigmoid(x); hardswish(x)
hardsigmoid(x); hardtanh(x, cos(x) - 1.5, 1) + x; clamp(x, cos(x) - 1, cos(2 * x) + 1.1); gelu(x)
gelu(x, "tanh"); x * mean(y); x + y[:1, :1, :1]; tril(x) + x; dropout(x, 0.3, random_key(1)) + x
"""
FOLDS = """
x * sum(x, {a}, True); x - amax(x, {a}, True) / 2; x * amin(x, (0, 2), True)
x * prod(sin(x), {a}, True)
x + var(x, {a}, True, correction=0); x * std(cat([x, -x], {a}), {a}, True, correction=1)
logsumexp(x, {a}, True) * x; x / vector_norm(x, {k}, {a}, True) + x; softmax(x, {a}) + x
log_softmax(x, {a}) + x; rms_norm(x) + x; layer_norm(x, x[0, 0], x[-1, -1], 0.1)
exp(x - amax(x, {a}, True)) / sum(exp(x - amax(x, {a}, True)), {a}, True) + x
exp(x - amax(x, {a}, True)) / sum(exp(x - amax(x, {a}, True)), {b}, True) + x
exp(2 * (x - amax(x, {a}, True))) / sum(exp(x - amax(x, {a}, True)), {a}, True) + x
log(sum(exp(x - amax(x, {a}, True)), {a}, True)) + amax(x, {a}, True) * {k} + x
x @ x.mT; sin(x.mT @ x[0]); einsum("abc,abd->bcd", x, sin(x)); x * (x[0, 0] @ x[-1, -1])
log_softmax(x @ x[0].T, {a}) @ x[-1]; x * cross_entropy(x, argmax(sin(3 * x), -1), 0, "sum", 0.1)
scaled_dot_product_attention(x, sin(x), x, is_causal=True); softmax(x, {a}) @ x.mT
exp(x - logsumexp(x, {a}, True)) @ x[0].T; (exp(x) * (1 / sum(exp(x), -1, True))) @ x.mT * mean(y)
dropout(softmax(cat([x, x[..., :1] * x[..., -1:]], -1))[..., :-1], 0.3,
    random_key(2)) @ x.mT + x[..., :1]
"""
VIEWS = """
transpose(x, {a}, {b}); permute(x, 2, 0, 1); x.reshape(x.shape[2], x.shape[0], -1); flip(x, {a})
x.flatten(0, 1)[None]; x[:, ::2]; x[::-{k}, :, ::{k}]; x[-2:, :{k}, -1::-2]; x[:, -1, None]
repeat_interleave(x, {k}, {a}); tile(x, 1, 2, 1); broadcast_to(x[:1], 2, *x.shape[1:])
cat([x, sin(x)], {a}); stack([x[0], x[-1] * 2], {a}); pad(x, (1, 2, 0, 1), mean(y))
roll(x, {k}, {a})
diagonal(x, 0, 0, 2)[None]
x[0, arange(minimum(x.shape[1], x.shape[2])), arange(minimum(x.shape[1], x.shape[2]))][None, None]
take(x, ids % x.shape[{a}] - 1, {a}); take_along_axis(x, argmax(x, {a}, True), {a})
x[ids % x.shape[0], ids[::-1] % x.shape[1]][None]; take(x, ids, {a}, fill_value=0.5)
sort(x, {a}, {k} == 1); topk(x, 1, {a})[0]; x[ids[0] % x.shape[0]][None]
"""
WRITES = """
x.at[ids].{write}(sin(x[ids % x.shape[0]] + arange(5)[:, None, None]), mode="drop")
x.at[:, ids % x.shape[1], 0].{write}(cos(mean(y) * arange(1, 6)))
x.at[:, ::2].{write}(cos(x[:, ::2])); x.at[ids[0] % x.shape[0]].{write}(mean(y)); written(x)
segment_sum(x[ids % x.shape[0]], ids % 2, 2)
"""
SCANS = """
cumsum(x, {a}, {back}); cumprod(sin(x), {a}, {back}) + x; cummax(x, {a}, {back}) + x
cummin(x, None).reshape(x.shape) + x; logcumsumexp(x, {a}, {back}); cumsum(x).reshape(x.shape)
associative_scan(lambda l, r: (l[0] * r[0], r[0] * l[1] + r[1]), (sin(x), x), {a}, {back})[1]
sum(associative_scan(lambda l, r: (l[0] * r[0], r[0] * l[1] + r[1]), (sin(x), x), {a}, {back}))
associative_scan(lambda l, r: l + r + mean(y) * l * r, sin(x) / 2, {a}, {back})
associative_scan(lambda l, r: (l[0] * r[0] - l[1] * r[1], l[0] * r[1] + l[1] * r[0]), (sin(x),
    cos(x)), {a}, {back})[1]
scan(lambda c, e: (tanh(c * x[0] + sigmoid(e)), c * e), x[-1], x, reverse={back})[1]
scan(lambda c, e: ((c[1], sin(c[0] + c[1] * mean(y))), None), (x, 0.5), length=3)[0][1]
scan(lambda c, e: (relu(c + sum(e)) / 2, sum(c * e, 0, True)), x[0], x)[1] + x
scan(lambda c, e: (softmax(c + e), c), x[0], x, reverse={back})[1] + x
scan(lambda c, e: ((c[0] + 1, c[1] + e * c[0]), cumsum(sin(c[1]), 0)), (0, x[0]), x)[1]
"""
# A step ends at a semicolon or with its line, unless the next line is indented.
KINDS = [
    [step.strip() for step in re.split(r";|\n(?! )", kind.strip())]
    for kind in (SMOOTH, FOLDS, VIEWS, WRITES, SCANS)
]
STEPS = [step for kind in KINDS for step in kind]

SOURCE = """
def written(x):
    x = x * 1
    row = x[-1]
    x[:, 0] += sin(x[:, -1])
    return x * row

def f(x, ids):
    y = x
{body}
    return sum(sin(x + arange(x.shape[2])))

def check(x: f64[A, B, C], v: f64[A, B, C], ids: i64[5]):
    slope = lambda x: sum(grad(f)(x, ids) * v)
    return f(x, ids), slope(x), {second}
"""


def check(random, steps, has_second):
    choices = {
        "a": random.randrange(3),
        "b": random.randrange(3),
        "k": random.randint(1, 3),
        "back": random.random() < 0.5,
        "write": random.choice(["set", "add", "multiply", "max", "min"]),
    }
    body = "\n".join(f"    x, y = {step.format(**choices)}, x" for step in steps)
    source = SOURCE.format(body=body, second="sum(grad(slope)(x) * v)" if has_second else "0.0")
    numbers = np.random.default_rng(random.getrandbits(32))
    x, v = numbers.normal(size=(2, *numbers.integers(2, 5, 3)))
    ids = numbers.integers(-3, 6, 5)
    function, h = tcc.compile(source), 1e-6
    here, above, below = (np.array(function(x + step * v, v, ids)) for step in (0, h, -h))
    count = 2 if has_second else 1
    differences = (above - below)[:count] / (2 * h)
    np.testing.assert_allclose(here[1 : count + 1], differences, 1e-5, 1e-6, err_msg=source)
    schedule = {"chunk_elements": 16} if choices["back"] else {}
    kernels = tcc.compile(source, device="sim", schedule=schedule)(x, v, ids)
    np.testing.assert_allclose(kernels, here, 1e-8, 1e-9, err_msg=source)


@pytest.mark.parametrize("step", STEPS)
def test_each_operation_twice_over(step):
    check(Random(step), [step], True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TCC_PROGRAMS", "60"))))
def test_programs(seed):
    random = Random(seed)
    steps = [random.choice(random.choice(KINDS)) for _ in range(random.randint(2, 4))]
    # Between the steps, so that no two elements are equal, and none is too large for differences.
    apart = "asinh(x) + sin(arange(prod(x.shape)) * 1.7 + 1).reshape(x.shape) / 3"
    check(random, [each for step in steps for each in (step, apart)], seed % 4 == 0)


def test_a_maximum_across_a_scan_is_one_of_its_elements():
    source = "def f(x): return sum(amax(cumsum(sin(x), 1), 2) ** 2)"
    x = np.random.default_rng(0).normal(size=(4, 40, 3))
    found, exact = (tcc.compile(source, grad="x", device=on) for on in ("sim", "cpu"))
    np.testing.assert_allclose(found(x, np.array(1.0)), exact(x, np.array(1.0)), 1e-10, 1e-12)


def test_the_gradients_of_slices_are_joined_unless_they_overlap():
    source = """def f(x, n: int):
    return grad(lambda x: sum(x[:2] * 2) + sum(x[n:5] * 3) + sum(x[6:] * 5))(x)"""
    function, x = tcc.compile(source, device="sim"), np.zeros(8)
    assert list(function(x, 3)) == [2, 2, 0, 3, 3, 0, 5, 5]
    assert list(function(x, 1)) == [2, 5, 3, 3, 3, 0, 5, 5]
    assert " add " not in function.ir("graph", x, 3) and " add " in function.ir("graph", x, 1)


def test_the_forms_of_a_call():
    source = """
def cost(w, x, *, power=1):
    return sum(w["a"] * x ** power) * w["b"][0], [x + 1]

def f(x):
    w = {"a": x, "b": [3.0], "unused": x}
    (value, aux), (dw, dx) = value_and_grad(cost, (0, -1), has_aux=True)(w, x, power=2)
    # What a function captures is a constant, even if it is the argument too.
    captured = grad(lambda a: sum(a * x * stop_gradient(a)))(x)
    y, back, same = vjp(lambda a, n: ((a * n, a), a), x, 5, has_aux=True)
    return value, aux, dw, dx, captured, back((x, None)), grad(grad(grad(sin)))(0.0)
"""
    x = np.array([1.0, 2.0])
    dw = {"a": 3 * x**2, "b": [9], "unused": [0, 0]}
    expected = 27, [x + 1], dw, 6 * x**2, x**2, (5 * x, None), -1
    np.testing.assert_equal(tcc.compile(source)(x), expected)


def test_a_rule_holds_inside_a_step():
    source = """
def f(x, w):
    def step(c, e):
        return c * stop_gradient(w) + relu(e) + sigmoid(w * 1000), None
    return scan(step, 0.0, x)[0]
"""
    backward = tcc.compile(source, grad="x,w", device="sim")
    found = backward(np.array([1.0, 0.0, 3.0]), np.array(-2.0), np.array(1.0))
    np.testing.assert_equal(found, ([4, 0, 1], 0))
