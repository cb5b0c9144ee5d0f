"""Gradients that test a forward value against something that the forward pass derived from it."""

import math

import pytest
import torch
import torch.nn.functional as F
from on_torch import compiled, random
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tcc


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def gradients(function, *inputs):
    return torch.autograd.grad(function(*inputs).sum(), inputs)


def in_two_checkpoints(y):
    peak = checkpoint(lambda: y().amax(-1), use_reentrant=False)
    return checkpoint(torch.sin, peak, use_reentrant=False)


def share_of_the_peak(y):
    peaks = (y - y.amax(-1, True).detach()) == 0
    return (y * peaks).sum(-1) / peaks.sum(-1)


REDUCTIONS = {
    "amax": lambda y: y().amax(-1),
    "min": lambda y: y().min(),
    "norm": lambda y: torch.linalg.vector_norm(y(), math.inf, -1),
    "matrix_norm": lambda y: torch.linalg.matrix_norm(y().view(-1, 2), math.inf),
    "dist": lambda y: torch.dist(y(), y().flip(0).detach(), math.inf),
    "median": lambda y: y().median(),
    "top": lambda y: (y() * (y() >= y().topk(3).values[:, -1:])).sin(),
    "mask": lambda y: share_of_the_peak(y()),
    "logsumexp": lambda y: (y() * 2.0**40).logsumexp(-1) / 2.0**40,
    "checkpoints": in_two_checkpoints,
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_product_that_only_the_backward_pass_would_fuse_into_a_sum(name):
    def f(x, s, b):
        return REDUCTIONS[name](lambda: x * s + b).sum() + (x * s).sum()

    inputs = random(8, 64, grad=True), random(64, grad=True), random(64, grad=True)
    assert_close(gradients(compiled(f, []), *inputs), gradients(f, *inputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["amax", "norm", "mask"])
def test_an_activation_that_the_passes_would_round_at_other_places(name, dtype):
    def f(x, b):
        return REDUCTIONS[name](lambda: F.gelu(x + b))

    # Each row has a clear peak, which no rounding moves.
    x = (random(8, 64) / 4 + 3 * torch.eye(8, 64).to(random(1))).to(dtype).requires_grad_()
    b = (random(64) / 4).to(dtype).requires_grad_()
    assert_close(gradients(compiled(f, []), x, b), gradients(f, x, b))


def test_other_values_are_still_computed_again():
    def f(x, w):
        return (F.layer_norm(F.gelu(x + w), w.shape) * w).relu().sum() + (x * w).sin().sum()

    def saved(function):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            function(random(8, 64, grad=True), random(64, grad=True))
        return sorted(sizes)

    min_cut = aot_autograd(
        fw_compiler=lambda module, _: module,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=tcc.torch._rules.decompositions(),
    )
    plain = torch.compile(f, backend=min_cut)
    assert saved(compiled(f, [])) == saved(plain)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(
    "before",
    [lambda s: s.clone(), lambda s: s + 1, lambda s: s[:4].exp(), lambda s: s.view(2, -1).T.sum(1)],
)
def test_a_gradient_sees_a_buffer_as_it_was_before_an_update(before, tracked):
    def f(x, state):
        y = (x[: len(before(state))] * before(state)).tanh()
        with torch.set_grad_enabled(tracked):
            state.mul_(2)
        return y

    x, state = random(8).requires_grad_(), random(8).requires_grad_(tracked)
    mine, theirs = state.clone(), state.clone()
    actual = torch.autograd.grad(compiled(f, [])(x, mine).sum(), x)
    assert_close((actual, mine), (torch.autograd.grad(f(x, theirs).sum(), x), theirs))


def test_a_repeat_is_merged_only_if_nothing_tells_it_apart():
    def f(x, w):
        noise = torch.rand_like(x) - torch.rand_like(x)
        return (x @ w).sin() * (x @ w), x.exp(), x.exp(), 1 / (x * 0.0) - 1 / (x * -0.0), noise + 0

    inputs, reports = (random(4, 4, grad=True), random(4, 4)), []
    *results, noise = compiled(f, reports)(*inputs)
    assert_close(results, f(*inputs)[:-1])
    assert noise.any() and results[1].data_ptr() != results[2].data_ptr()
    assert reports[0].source.count(" @ ") == 1
