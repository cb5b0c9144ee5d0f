"""What the backend stores: saved tensors, inputs that are written to, and what regions hand on."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from on_torch import DEVICE, compiled, left_over, random
from torch.testing import assert_close

import tcc

on_a_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="there is no GPU")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def saved_bytes(function, *inputs):
    """Beside those of the inputs."""
    storages = {}

    def note(x):
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        result = function(*inputs)
    for x in inputs:
        storages.pop(x.untyped_storage().data_ptr(), None)
    return sum(storages.values()), torch.autograd.grad(result.sum(), inputs[0])


@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, y: F.cross_entropy(logits.float(), y),
        lambda logits, y: F.cross_entropy(logits.float(), y, label_smoothing=0.1),
        lambda logits, y: logits.float().softmax(-1).square().sum(),
    ],
)
def test_a_loss_saves_nothing_as_large_as_its_logits(loss):
    inputs = random(8, 256, dtype=torch.bfloat16, grad=True), torch.arange(8, device=DEVICE)
    size, gradient = saved_bytes(compiled(loss, []), *inputs)
    assert size < inputs[0].numel() / 4
    assert_close(gradient, torch.autograd.grad(loss(inputs[0].float(), inputs[1]), inputs[0]))


def test_a_pooling_saves_a_byte_for_each_window():
    def f(x):
        return F.max_pool2d(x, 3, 2, 1)

    x = random(2, 8, 16, 16, grad=True)
    size, gradient = saved_bytes(compiled(f, []), x)
    assert size < 1.5 * f(x).numel()
    assert_close(gradient, saved_bytes(f, x)[1])


def test_what_is_saved_is_made_where_its_operand_is():
    def f(x):
        return F.max_pool2d(x, 2).cummax(-1).values.sin()

    reports = []
    compiled(f, reports)(random(2, 8, 8, grad=True))
    first = reports[0].functions[0].results(*reports[0].examples[0])
    assert {"f32", "u8"} <= {result.dtype for result in first}
    assert not any(result.dtype == "i64" and result.shape == (2, 4, 4) for result in first)


def test_a_value_is_computed_in_the_region_that_reads_it():
    def f(x, variance):
        y = x.sin().cummax(-1).values
        scale = variance.rsqrt()
        return y * scale

    reports, inputs = [], (random(4, 8), random(8).abs())
    assert_close(compiled(f, reports)(*inputs), f(*inputs))
    assert ["rsqrt(" in function.source for function in reports[0].functions] == [False, True]


def test_a_reduction_stays_with_what_it_reduces():
    def f(x):
        y = x.sin()
        total = y.sum()
        return y.amax(0).cummax(-1).values * total

    reports, x = [], random(4, 8)
    assert_close(compiled(f, reports)(x), f(x))
    assert ["sum(" in function.source for function in reports[0].functions] == [True, False]


def index_copy(cache, at, x):
    cache.index_copy_(1, at, x * 2)
    return cache.sum(1)


def index_put(cache, at, x):
    cache[:, at] = x * 2
    return cache.sum(1)


def nested_slices(cache, at, x):
    cache[1][2:4] = x[0] * 2
    before = cache.sum(1)
    cache[0, at] = x[1] * before[0]
    return cache.sum(1)


def whole(cache, at, x):
    cache.mul_(0.5).add_(x.sum())
    return x + 1


def old_value_is_read_later(cache, at, x):
    old = cache.clone()
    cache[:, at] = x
    return (cache.sum(1).cummax(-1).values[:, None] * old).sum(1)


def shifted(cache, at, x):
    cache[:, 1:] = cache[:, :-1].clone()
    return x + 1


def new_value_is_returned(cache, at, x):
    new = cache.index_copy(1, at, x)
    cache.copy_(new)
    return new


def old_value_is_read_by_a_later_region(cache, at, x):
    new = cache + 1
    result = new.cummax(-1).values * cache
    cache.copy_(new)
    return result


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "is_in_place"),
    [
        *((function, True) for function in (index_copy, index_put, nested_slices, whole)),
        (old_value_is_read_later, False),
        (shifted, False),
        (new_value_is_returned, False),
        (old_value_is_read_by_a_later_region, False),
    ],
)
def test_an_input_is_written_to(function, is_in_place, dynamic):
    at, x = torch.tensor([5, 2], device=DEVICE), random(3, 2, 4)
    cache = random(1024, 3, 4).transpose(0, 1)
    twin, traced = cache.clone(), compiled(function, [], dynamic=dynamic)
    first = traced(cache, at, x), function(twin, at, x)
    version = cache._version
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        second = traced(cache, at, x)
    assert_close((first[0], second, cache), (first[1], function(twin, at, x), twin))
    assert cache._version > version
    if is_in_place:
        sizes = [max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events()]
        assert 0 < max(sizes) < cache.nbytes


@pytest.mark.parametrize("function", [index_copy, index_put])
def test_a_region_writes_the_rows_of_a_cache(function):
    at, x, reports = torch.tensor([5, 2], device=DEVICE), random(3, 2, 4), []
    cache = random(3, 1024, 4)
    twin = cache.clone()
    assert_close((compiled(function, reports)(cache, at, x), cache), (function(twin, at, x), twin))
    [region], [example] = reports[0].functions, reports[0].examples
    assert not reports[0].left
    arguments = [{tuple(t.shape): t for t in (cache, at, x)}[spec.shape] for spec in example]
    out = [cache, twin.sum(1), torch.tensor(True, device=DEVICE)]
    kernels = region.explain_json(*arguments, out=out)["kernels"]
    assert sum(kernel["bytes_written"] for kernel in kernels) < cache.nbytes / 20


def test_two_inputs_are_swapped():
    def f(a, b):
        old = a.clone()
        a.copy_(b * 2)
        b.copy_(old * 3)

    a, b = random(5, 7), random(5, 7)
    expected = b * 2, a * 3
    compiled(f, [])(a, b)
    assert_close((a, b), expected)


def test_a_failed_allocation_is_the_librarys_own_error(monkeypatch):
    def allocator(like, shape, dtype):
        def allocate():
            if shape != (0,):
                raise torch.OutOfMemoryError("no room")

        return allocate

    monkeypatch.setattr(tcc._frameworks.find(torch.Tensor), "allocator", allocator)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        compiled(torch.sin, [])(random(4))


def test_a_region_keeps_no_argument_alive():
    x, function = random(4), tcc.compile("def f(x): return x + 1, x[:0]")
    alive, arguments, expected = weakref.ref(x), [x], [x + 1, random(0)]
    del x
    assert_close(function._consume(arguments, ()), expected)
    arguments.clear()
    assert alive() is None


@on_a_gpu
def test_a_backward_pass_frees_what_was_saved_as_it_goes():
    def f(x, weights):
        for w in weights:
            x = (x @ w).sin()
        return x.sum()

    weights = [random(2048, 2048, dtype=torch.bfloat16, grad=True) for _ in range(8)]
    x, reports = random(2048, 2048, dtype=torch.bfloat16), []
    loss = compiled(f, reports, matmul="tcc")(x, weights)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss.backward()
    assert not left_over(reports)
    assert torch.cuda.max_memory_allocated() - before < 6 * x.nbytes
