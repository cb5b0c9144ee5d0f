"""Positions and masks that no input decides."""

import functools

import pytest
import torch
import torch.nn.functional as F
from on_torch import DEVICE, compiled, left_over, random
from torch.testing import assert_close

import tcc


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def steps(count):
    return torch.arange(count, device=DEVICE)


def test_a_scan_of_constants_is_gone():
    def f(x):
        document = (steps(4096).diff() != 1).cumsum(0)
        return x + document[steps(8) * 3]

    x, reports = random(8), []
    assert_close(compiled(f, reports)(x), f(x))
    assert not left_over(reports) and "arange" not in reports[0].source


def test_only_an_index_that_is_in_range_goes_unchecked():
    x, reports = random(8, 3), []
    assert_close(compiled(lambda x: x[steps(4) * 2], reports)(x), x[::2])
    assert "valid" not in reports[0].source
    assert_close(compiled(lambda x: x[steps(4) - 2], [])(x), x[[-2, -1, 0, 1]])
    if DEVICE == "cpu":
        with pytest.raises(IndexError):
            compiled(lambda x: x[steps(4) * 3], [])(x)


def test_a_number_that_is_assigned_is_no_tensor():
    def f(x):
        mask = x.new_zeros(4, 4)
        mask[1:3, :2] = 7
        return x + mask

    x, reports = random(4, 4), []
    assert_close(compiled(f, reports)(x), f(x))
    assert not left_over(reports) and len(reports[0].examples[0]) == 1


# On a GPU, eager may run another of PyTorch's kernels.
close = functools.partial(assert_close, rtol=1e-4, atol=1e-4)

MASKS = {
    "all": (lambda i, j: (i >= 0).expand(2, 1, 16, 16), (False, False)),
    "causal": (lambda i, j: (j <= i).expand(2, 1, 16, 16), (False, True)),
    "strictly causal": (lambda i, j: (j < i) | (i == 0), (True, False)),
    "window": (lambda i, j: (j <= i) & (i - j < 4), (True, False)),
    "first key": (lambda i, j: (j == 0)[None], (True, False)),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_leaves_the_attention_where_it_can(name, monkeypatch):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, make(steps(16)[:, None], steps(16)))

    def assemble(module, *args, real=tcc.torch._backend.assemble):
        for node in module.graph.nodes:
            if "_scaled_dot_product" in str(node.target):
                named = node.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
                mask = named.get("attn_bias") or named.get("attn_mask")
                seen.append((mask is not None, named["is_causal"]))
        return real(module, *args)

    monkeypatch.setattr(tcc.torch._backend, "assemble", assemble)
    (make, expected), seen = MASKS[name], []
    inputs = [random(2, 2, 16, 16, grad=True) for _ in "qkv"]
    results = compiled(f, [])(*inputs), f(*inputs)
    close(*results)
    close(*(torch.autograd.grad(y.square().sum(), inputs) for y in results))
    with torch.no_grad():
        close(compiled(f, [])(*inputs), results[1])
    assert seen == [expected] * 3


def test_a_finite_mask_of_the_users_own_stays():
    def f(q, k, v):
        mask = torch.where(steps(4) <= steps(4)[:, None], 0.0, -2.0)
        return F.scaled_dot_product_attention(q, k, v, mask)

    inputs = [random(1, 2, 4, 8) for _ in "qkv"]
    assert_close(compiled(f, [])(*inputs), f(*inputs))
