"""Strides, offsets and storage through the backend, and tensors that are not their memory."""

import pytest
import torch
from on_torch import DEVICE, compiled, random
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def numbered():
    return torch.arange(48.0, device=DEVICE).view(4, 12)


def check(function, make, **options):
    """Each side has inputs of its own, since it may write to them."""
    ours, theirs, reports = make(), make(), []
    actual, expected = compiled(function, reports, **options)(*ours), function(*theirs)
    assert_close((actual, ours), (expected, theirs), check_stride=True)
    assert [y.storage_offset() for y in actual] == [y.storage_offset() for y in expected]
    return reports


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("part", [lambda x: x[:, ::2], lambda x: x[1:], lambda x: x[:2, 3:].T])
def test_a_scatter_keeps_its_base_strides(part, dynamic):
    def f(x):
        return [
            torch.select_scatter(x, x[0] * 2, 0, 1),
            torch.slice_scatter(x, x[:1] * 3, 0, 1, 2)[1:],
            torch.diagonal_scatter(x.select_scatter(-x[0], 0, 0), x.diagonal() + 1),
            x.select_scatter(-x[1], 0, 0).as_strided((3, 2), (7, 1), 2) + 1,
            torch.as_strided_scatter(x * 2, x[:2, :2] + 1, (2, 2), (1, 3), 1),
        ]

    check(f, lambda: [part(numbered())], dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_of_a_storage_that_the_graph_made(dynamic):
    def f(x):
        made = x.new_empty_strided((4, 12), (1, 4)).copy_(x)
        return [
            made.as_strided((6, 2, 4), (1, 24, 6)) + 1,
            torch.as_strided_scatter(made, x.view(2, 24) * 2, (2, 24), (24, 1)),
            made.as_strided((4, 12), (1, 1)) + 1,
            made[1:].as_strided((3, 12), (12, 1), 0) + 1,
            torch.as_strided_scatter(made, x[0], (12,), (2,), 1),
        ]

    [report] = check(f, lambda: [numbered()], dynamic=dynamic)
    assert [left.operator for left in report.left] == ["aten.as_strided_scatter.default"]


def test_as_strided_sees_the_storage_that_eager_has():
    def f(x):
        x[:, 0] = 0
        x[1] += 1
        return [x.as_strided((2,), (12,), 1) * 1, x[1:].as_strided((3,), (5,)) * 1]

    check(f, lambda: [numbered()[:, :3]])


def test_an_input_may_lie_elsewhere_in_its_storage_than_when_it_was_traced():
    def f(x):
        return x.select_scatter(-x[0], 0, 1).as_strided((4,), (7,), 1) * 1

    traced = compiled(f, [])
    for x in (numbered()[:3].clone(), numbered()[1:]):
        assert_close(traced(x), f(x))


def test_a_tensor_that_was_made_with_strides_keeps_them():
    def f(x):
        def made():
            return torch.empty_strided((4, 12), (1, 8), device=x.device)

        rows = made()
        rows[:2], rows[2:] = x[:2] * 2, x[2:]
        copy = x.new_empty_strided((4, 12), (30, 2)).copy_(x + 1)
        return [copy, copy.as_strided((4,), (30,), 2) * 1, rows]

    check(f, lambda: [numbered()])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_operator_in_place_keeps_the_gaps(mode):
    def made(x):
        return [torch.empty_strided((4, 12), (30, 2), device=x.device).fill_(1).add_(x)]

    def given(x):
        return [x.mul_(2).as_strided((3,), (12,), 3) * 1]

    with mode():
        check(made, lambda: [numbered()])
        [report] = check(given, lambda: [numbered()[:, :3]])
    assert "gaps in memory" in str(report)


def test_strides_that_lead_to_no_element():
    def f(x):
        return [x[:1].clone(), x[:0].clone(), x.new_zeros(3, 0, 2)]

    check(f, lambda: [numbered()[:, :3]])


def test_a_result_that_the_trace_lays_out_wrongly():
    check(
        lambda a, b: [a // b, a.xlogy(b), b.xlogy(a + 1)],
        lambda: [numbered().T, numbered().view(12, 4) + 1],
    )


def test_gaps_that_nothing_sees_stay_fused():
    def f(x, y):
        x[:, 0] = y[:, 0] * 2
        return [x.select_scatter(x[0] + 1, 0, 1) * 2, (y + 1).relu_()[:, :2].detach() * 2]

    [report] = check(f, lambda: [numbered()[1:, :3], numbered()[1:]])
    assert [left.reason for left in report.left] == ["it writes to a part of an input, in place"]


def test_the_memory_format_of_one_channel_is_kept():
    def f(x, w):
        return [torch.conv2d(x.clone(memory_format=torch.channels_last), w)]

    x, w = random(2, 1, 4, 4, dtype=torch.float64), random(3, 1, 2, 2, dtype=torch.float64)
    check(f, lambda: [x, w])


def test_lazily_negated_tensors():
    def f(x, negated):
        return [torch.fft.ihfft(x).imag * 2, torch.complex(x, x).conj().imag + 1, negated.exp()]

    x = random(8)
    check(f, lambda: [x, torch._neg_view(x)])


@pytest.mark.parametrize(
    "lazy", [torch._neg_view, lambda dy: torch._efficientzerotensor(8, device=DEVICE)]
)
def test_a_lazy_gradient(lazy):
    x, dy = random(8, grad=True), lazy(random(8))
    [gradient] = torch.autograd.grad(compiled(lambda x: x.sin(), [])(x), x, dy)
    assert_close(gradient, x.cos() * dy.clone())
