"""Each attention's derived backward pass stores no scores, and skips masked tiles."""

import math

import pytest
import torch

import tcc

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

SOURCE = """
def f(q, k, v, bias, sink, document):
    i, j = arange(q.shape[2])[:, None], arange(k.shape[2])
    group = q.shape[1] // k.shape[1]
    k, v = repeat_interleave(k, group, 1), repeat_interleave(v, group, 1)
    s = q @ k.mT / sqrt(q.shape[3])
    {body}
"""
CAUSAL = "s = where(j <= i, s, -inf); "
# The body, and whether its mask hides whole tiles.
VARIANTS = {
    "plain": ("return softmax(s) @ v", False),
    "causal": (CAUSAL + "return softmax(s) @ v", True),
    "added mask": ("return softmax(s + where(j <= i, 0, -inf).to(s.dtype)) @ v", True),
    "capped window": (
        "return softmax(where((j <= i) & (i - j < 100), 5 * tanh(s / 5), -inf)) @ v",
        True,
    ),
    "biased": ("return softmax(s + bias) @ v", False),
    "slopes": (CAUSAL + "return softmax(s - (sink * (i - j)).to(s.dtype) / 64) @ v", True),
    "documents": ("return softmax(where(document[:, None] == document, s, -inf)) @ v", True),
    "sink in the sum": (
        CAUSAL + "m = amax(s, -1, True); e = exp(s - m); "
        "return e / (sum(e, -1, True) + exp(sink - m)) @ v",
        True,
    ),
    "finite shift": (
        CAUSAL + "e = exp(s - maximum(amax(s, -1, True), -1e4)); return e / sum(e, -1, True) @ v",
        True,
    ),
    "joined sink": (
        CAUSAL + "return softmax(cat([s, broadcast_to(sink, *s.shape[:3], 1)], -1))[..., :-1] @ v",
        True,
    ),
    "dropout": (CAUSAL + "return dropout(softmax(s), 0.25, random_key(3)) @ v", True),
    "divided afterwards": (
        CAUSAL + "e = exp(s - amax(s, -1, True)); return e @ v / sum(e, -1, True)",
        True,
    ),
    "logsumexp": (CAUSAL + "l = logsumexp(s, -1, True); return exp(s - l) @ v + l", True),
    "library": ("return scaled_dot_product_attention(q, k, v, is_causal=True)", True),
    "library with a mask": (
        "return scaled_dot_product_attention(q, k, v, (j < i) & (document[:, None] == document))",
        True,
    ),
    "no softmax": ("return where(j <= i, sigmoid(s - 3), 0) @ v", True),
}


def compile_backward(body, wanted="q,k,v", **options):
    return tcc.compile(SOURCE.format(body=body), grad=wanted, **options)


def describe(length, head, heads=4, shared=2):
    q, k = ([1, count, length, head] for count in (heads, shared))
    return [q, k, k, [heads, length, length], [heads, 1, 1], [length], q]


def compare(body, wanted, length, head, dtype=torch.bfloat16, **options):
    torch.manual_seed(0)
    arguments = [torch.randn(shape).to(dtype) for shape in describe(length, head, 2, 1)]
    arguments[5] = torch.arange(length) // 70
    exact = compile_backward(body, wanted)(
        *(x.double() if x.is_floating_point() else x for x in arguments)
    )
    function = compile_backward(body, wanted, device="sim", **options)
    found = function(*(x.to(DEVICE) for x in arguments))
    for name, got, want in zip(wanted.split(","), found, exact, strict=True):
        assert (got.cpu() - want).norm() <= 2 * torch.finfo(dtype).eps * want.norm(), name


@pytest.mark.parametrize("variant", VARIANTS)
def test_values(variant):
    others = ",bias" if variant == "biased" else ",sink" if "sink" in VARIANTS[variant][0] else ""
    compare(VARIANTS[variant][0], "q,k,v" + others, 200, 64, schedule={"scan_mask": 1})


def test_a_maximum_that_counts():
    compare(CAUSAL + "return softmax(s) @ v + amax(s, -1, True)", "q,k,v", 100, 40, torch.float16)


@pytest.mark.parametrize(
    ("head", "dtype", "options"),
    [
        (128, torch.float16, {}),
        (40, torch.bfloat16, {}),
        (128, torch.bfloat16, {"schedule": {"tile_rows": 128}}),
        (64, torch.float16, {"schedule": {"pair": 0, "stage_keys": 0}}),
        (64, torch.bfloat16, {"schedule": {"stages": 2, "tile_keys": 16, "blocks": 1, "stage": 0}}),
        (128, torch.bfloat16, {"arch": "sm_86"}),
        (64, torch.float16, {"arch": "sm_80", "schedule": {"hold_queries": 0}}),
    ],
)
def test_loops(head, dtype, options):
    compare(VARIANTS["causal"][0], "q,k,v", 131, head, dtype, **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_plans(variant):
    shapes = describe(4096, 128, 16, 4)
    specs = [tcc.Spec("i64" if len(shape) == 1 else "bf16", shape) for shape in shapes]
    function = compile_backward(VARIANTS[variant][0], arch="h100")
    text = function.ir("scheduled", *specs)
    chains = text.count(" queries against ")
    assert chains == (2 if variant == "no softmax" else 3)
    assert text.count("Tiles that the mask hides are skipped") == chains * VARIANTS[variant][1]
    assert function.explain_json(*specs)["workspace_bytes"] < math.prod(shapes[3]) // 4


def test_the_forward_pass_saves_the_output_and_two_numbers_for_each_row():
    body, shapes = VARIANTS["causal"][0], describe(1024, 64)
    specs = [tcc.Spec("i64" if len(shape) == 1 else "bf16", shape) for shape in shapes]
    forward, backward = (compile_backward(body, grad_pass=kind) for kind in ("forward", "backward"))
    _, saved = forward._assemble(tuple(specs[:-1]), forward.results(*specs[:-1]))
    assert [x.shape for x in saved.values()] == [(1, 4, 1024), (1, 4, 1024), (1, 4, 1024, 64)]
    assert forward.ir("scheduled", *specs[:-1]).count(" queries against ") == 1
    text = backward.ir("scheduled", *specs, saved)
    assert text.count(" queries against ") == text.count("the mask hides are skipped") == 2


@pytest.mark.parametrize("variant", ["causal", "joined sink", "logsumexp"])
def test_under_autograd(variant):
    torch.manual_seed(0)
    *arguments, g = (torch.randn(shape).bfloat16() for shape in describe(100, 32, 2, 1))
    found = []
    for dtype, device, engine in (torch.bfloat16, DEVICE, "sim"), (torch.float64, "cpu", "cpu"):
        given = [x.to(device, dtype).requires_grad_(i < 3) for i, x in enumerate(arguments)]
        result = tcc.compile(SOURCE.format(body=VARIANTS[variant][0]), device=engine)(*given)
        found.append(torch.autograd.grad(result, given[:3], g.to(device, dtype)))
    for got, want in zip(*found, strict=True):
        assert (got.cpu() - want).norm() <= 2 * torch.finfo(torch.bfloat16).eps * want.norm()
