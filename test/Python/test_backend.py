"""The backend as a whole: regions, sizes, reports, and models."""

import copy

import pytest
import torch
from on_torch import DEVICE, compiled, left_over, random
from torch.testing import assert_close

import tcc


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def test_regions_are_as_large_as_they_can_be():
    def f(x, y):
        a = x.sin()
        b = y.cummax(-1).values.cos()
        return (a * b).cummax(-1).values + a

    x, y, reports = random(3, 5), random(3, 5), []
    assert_close(compiled(f, reports)(x, y), f(x, y))
    [report] = reports
    assert str(report).splitlines() == [
        "inference graph: tcc took 4 of 6 compute nodes, in 2 regions",
        "  left to PyTorch: 2 x aten.cummax.default: TX has no such operation",
    ]
    first = tcc.compile(report.source, entry="inference0")
    assert_close(first(x, y), (x.sin(), x.sin() * y.cos()))
    assert "pointwise" in report.explain()


def test_each_graph_has_names_of_its_own():
    def f(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    reports = []
    compiled(f, reports)(random(3, grad=True)).sum().backward()
    assert len({report.functions[0].__name__ for report in reports}) == 4


def test_an_operator_can_be_left_by_name():
    x, reports = random(3), []
    assert_close(compiled(lambda x: x.sin().exp(), reports, leave=["aten.sin"])(x), x.sin().exp())
    assert left_over(reports) == {"sin"} and "sin(" not in reports[0].source


def test_attention_is_taken_where_the_compiler_fuses_it():
    fuses = tcc.torch._rules.attention._fuses_attention
    assert fuses(torch.bfloat16, 128, 128) and not fuses(torch.float64, 128, 128)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_softmax_that_is_spelled_out_is_one_attention(dtype):
    def f(q, k, v):
        scores = q @ k.mT * 0.125
        e = (scores - scores.amax(-1, keepdim=True)).exp()
        return e / e.sum(-1, keepdim=True) @ v

    reports, x = [], [random(2, 40, 32, dtype=dtype) for _ in range(3)]
    want = f(*(each.float() for each in x))
    assert_close(compiled(f, reports)(*x).float(), want, rtol=0.02, atol=0.02)
    assert reports[0].explain().count("\nkernel ") == 1


def test_aliases_and_mutations_are_kept():
    def f(x, total):
        total += x.sum()
        y = x.T * 2
        return y, y[1:], x[0]

    x, total = random(3, 4), torch.ones((), device=DEVICE)
    y, part, row = compiled(f, [])(x, total)
    assert_close((y, total), (x.T * 2, x.sum() + 1))
    assert (part.data_ptr(), row.data_ptr()) == (y[1:].data_ptr(), x.data_ptr())


def test_a_permuted_result_may_be_written_to():
    x = random(3, 4, grad=True)
    compiled(lambda x: x.T * 2, [])(x).add_(1).sum().backward()
    assert_close(x.grad, torch.full_like(x, 2))


def test_a_batched_product_may_be_written_to():
    x, w = random(2, 3, 4, grad=True), random(4, 5)
    compiled(lambda x, w: x @ w, [])(x, w).add_(1).sum().backward()
    assert_close(x.grad, w.sum(1).expand_as(x))


def test_random_numbers_can_be_eagers():
    def f(x):
        return torch.rand_like(x.exp()) + torch.nn.functional.dropout(x) * torch.rand_like(x)

    x, results = random(64), []
    for function in (compiled(f, [], eager_random=True), f):
        torch.manual_seed(1)
        results.append(function(x))
    assert_close(*results)


def test_one_graph_serves_every_size():
    def f(x, n, scale):
        rows = torch.cat([x, x[1:]]).flatten()
        steps = torch.arange(rows.numel(), device=x.device)
        top = (rows * steps / x.shape[1] + n).cummax(-1).values
        return top.view(-1, x.shape[1])[: x.shape[0] // 2] * scale, x.new_ones(x.shape[0] + 1)

    reports = []
    traced = compiled(f, reports, dynamic=True)
    for shape, n, scale in [((4, 6), 3, 0.5), ((9, 5), -7, 1.5), ((7, 11), 1 << 20, 2.5)]:
        x = random(*shape, grad=True)
        actual, expected = traced(x, n, scale), f(x, n, scale)
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(y[0].sum(), x) for y in (actual, expected)))
    assert [report.kind for report in reports] == ["forward", "backward"]
    # `scale` comes as a tensor on the host, which is cast there if the others are on a GPU.
    on_host = {"convert_element_type"} if DEVICE == "cuda" else set()
    assert left_over(reports) <= {"cummax", "scatter_add", *on_host}


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_what_tx_lacks_is_left_with_a_reason():
    def f(x):
        return x[x > 0] * 2, x.to(torch.complex64) + 1

    x, reports = random(9), []
    assert_close(compiled(f, reports)(x), f(x))
    reasons = {left.reason for report in reports for left in report.left}
    assert reasons == {"a size depends on the data", "TX has no torch.complex64"}


def test_more_inputs_than_a_function_may_have():
    def f(*xs):
        return sum(xs)

    graph = torch.fx.experimental.proxy_tensor.make_fx(f, tracing_mode="fake")
    xs = [torch.full((2,), i, device=DEVICE) for i in range(260)]
    run = tcc.torch._backend.compile_graph("inference", graph(*xs))
    assert_close(run(list(xs)), f(*xs))
    assert len(run.report.functions) == 2 and not run.report.left


def test_a_convolutional_network_trains():
    nn, layout = torch.nn, torch.channels_last
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
    model.to(DEVICE, torch.float64, memory_format=layout)
    twin, x = copy.deepcopy(model), random(2, 3, 8, 8, dtype=torch.float64).to(memory_format=layout)
    results = compiled(twin, [])(x), model(x)
    assert_close(*results, check_stride=True)
    assert_close(twin.state_dict(), model.state_dict())
    gradients = [
        torch.autograd.grad(y.sum(), m.parameters()) for y, m in zip(results, (twin, model))
    ]
    assert_close(*gradients)


def make_model(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 32}
    if name == "llama":
        config = transformers.LlamaConfig(**sizes, intermediate_size=48, num_key_value_heads=2)
    else:
        config = transformers.GPT2Config(**sizes, n_positions=32, bos_token_id=0, eos_token_id=0)
    config.initializer_range = 0.2
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()


def share_taken(reports):
    taken = sum(report.taken for report in reports)
    return taken / (taken + sum(len(report.left) for report in reports))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_transformers_logits_and_gradients(name):
    model, reports = make_model(name), []
    ids = torch.randint(96, (2, 12), device=DEVICE)

    def run(model, forward):
        output = forward(ids, labels=ids, use_cache=False)
        return [output.logits, *torch.autograd.grad(output.loss, list(model.parameters()))]

    exact = copy.deepcopy(model).double()
    results = run(model, compiled(model, reports)), run(model, model), run(exact, exact)
    # Within rounding: no further from the model in f64 than a few times what eager is.
    for actual, eager, truth in zip(*results):
        assert (actual - truth).norm() <= 4 * (eager - truth).norm() + 1e-7 * truth.norm()
    print(*reports, sep="\n")
    assert share_taken(reports) >= 0.95


def test_a_transformer_with_dynamic_shapes():
    model, reports = make_model("llama"), []
    traced = compiled(model, reports, dynamic=True)
    with torch.no_grad():
        for shape in [(2, 7), (3, 10)]:
            ids = torch.randint(96, shape, device=DEVICE)
            assert_close(traced(ids).logits, model(ids).logits)
    print(*reports, sep="\n")
    # On a GPU, PyTorch keeps each layer's attention: it is in f32, and may be large.
    assert [len(report.functions) for report in reports] == [3 if DEVICE == "cuda" else 1]
