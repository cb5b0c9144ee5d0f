"""Each rule of the backend against eager PyTorch. A trace is slow, so each has many expressions."""

import math

import pytest
import torch
import torch.nn.functional as F
from on_torch import DEVICE, compiled, left_over, random
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from tcc.torch._backend import compile_graph


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def check(function, *inputs, left=(), exact=False, **options):
    reports = []
    actual, expected = compiled(function, reports, **options)(*inputs), function(*inputs)
    for i, pair in enumerate(zip(actual, expected, strict=True)):
        tolerance = {"rtol": 0, "atol": 0} if exact else {}
        assert_close(
            *pair, equal_nan=True, msg=lambda text, i=i: f"result {i}: {text}", **tolerance
        )
    assert reports and left_over(reports) <= set(left), "\n".join(map(str, reports))
    return actual, expected


def check_gradients(function, *inputs, left=(), reference=None, **options):
    reports = []
    results = compiled(function, reports, **options)(*inputs), (reference or function)(*inputs)
    assert_close(*results)
    weights = [torch.randn_like(result) for result in results[1]]
    leaves = [x for x in inputs if x.requires_grad]
    assert_close(*(torch.autograd.grad(ys, leaves, weights) for ys in results))
    assert left_over(reports) <= set(left), "\n".join(map(str, reports))
    return reports


def is_one_region_each(reports):
    return [len(report.functions) for report in reports] == [1, 1]


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def test_grouped_products():
    def f(x, w, y, z):
        ends = tensor([8, 8, 32], torch.int32)
        pairs = [(x, w, ends), (w.mT, x.T, ends), (x.T, y, ends), (w, z, None)]
        return [torch._grouped_mm(*each) for each in pairs]

    # Small integers make each sum exact.
    shapes = (32, 16), (3, 16, 8), (32, 8), (3, 8, 8)
    check(f, *(random(*shape).round().bfloat16() for shape in shapes), exact=True)


# fmt: off
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_real_functions(dtype):
    def f(x, y):
        return [
            x.sqrt(), x.rsqrt(), x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(),
            x.log1p(), x.sin(), x.cos(), x.tanh(), x.erf(), x.sigmoid(), F.silu(x), F.mish(x),
            x.relu(), x.abs(), -x, x.reciprocal(), x.floor(), x.ceil(), x.round(), x.trunc(),
            x.sign(), x.isnan(), x.isinf(), F.gelu(y), F.gelu(y, approximate="tanh"),
            F.leaky_relu(x, 0.2), x ** 2, x ** 3.0, x ** -0.5, x ** -1, x ** -2, x ** 1.5, 2 ** x,
            x.abs() ** y, torch.maximum(x, y), torch.min(x, y), x.clamp(-1, 1), x.clamp(min=y),
            x.add(y, alpha=2), x.sub(y, alpha=-0.5), 1 - x, x / y, x % 2, x % -1.5, x.nan_to_num(),
            x // 0.75, x.div(-0.5, rounding_mode="trunc"),
        ]
    x = tensor([-math.inf, -2.5, -0.75, 0, 0.5, 1.5, 3.25, math.inf, math.nan], dtype)
    check(f, x, random(9, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_more_real_functions(dtype):
    def f(x, y, u, n):
        inside = [torch.tan, torch.asin, torch.acos, torch.atanh, torch.erfinv]
        anywhere = [torch.atan, torch.sinh, torch.cosh, torch.asinh, torch.acosh, torch.erfc]
        pairs = [torch.atan2, torch.hypot, torch.copysign, torch.fmod]
        return (
            *(g(u) for g in inside), *(g(x) for g in anywhere), *(g(x, y) for g in pairs),
            x.lgamma(), n.sinh(), n.fmod(-3), x.fmod(0.75), x.copysign(-0.0), (x * 0).signbit(),
            n.signbit(),
        )  # fmt: skip

    x, y = random(4, 9, dtype=dtype), random(9, dtype=dtype)
    check(f, x, y, x.tanh(), torch.arange(-4, 5, device=DEVICE))


def test_bits_and_more_integers():
    def f(x, n, unsigned):
        words = (x * 2).view(torch.int32)
        return (
            words >> 23, (words & 0x7FFFFFFF).view(torch.float32) + 1, x.view(torch.uint8) + 1,
            x.view(torch.int64) ^ 5, n << n, n >> 2, n * 9000 + 1, n.sum(),
            (x * 1e5).to(torch.int16),
            unsigned.to(torch.int64) + 1, n.to(torch.uint16).float(), words.view(torch.uint32),
            x.diagonal(1) + 1, (x + 1).diagonal(-2, 1, 0), x.roll(7), x.roll((1, -9), (0, 1)),
        )  # fmt: skip

    n = torch.arange(-3, 20, dtype=torch.int16, device=DEVICE)
    check(f, random(4, 6), n, n.to(torch.uint32), exact=True)


def test_promotion_is_atens():
    def f(h, b, i, u, s, wide, long):
        return [
            h * wide, h + long, i + long, u + long, i * 0.5, i / 2, u + s, h + i, h.half() + h,
            b + b.flip(0), b * b.flip(0), b + 1, b * 2.5, i > 0.5, h == 0.1, h < wide, u == i,
            torch.where(b, h, wide), torch.where(b, 1, 2.5), torch.cat([i, h]), b.sum(), u.sum(),
            i.sum(dtype=torch.int32), u.any(), u.prod(), i.sqrt().floor(), i.clamp(0.5, 2.5),
            h.masked_fill(b, -math.inf), i.masked_fill(b, 2.7), ~b, ~i, i & 6, u | 1, b ^ b.flip(0),
            i.logical_and(h), h.logical_not(), i ** 2, i // -2, i % -3, u + 300, u * -1,
            i.div(2, rounding_mode="trunc"), torch.maximum(b, b.flip(0)),
        ]
    check(
        f, tensor([0.1, -2, 0, 7], torch.bfloat16), tensor([True, False, True, True]),
        tensor([-3, 0, 1, 7], torch.int32), tensor([0, 1, 200, 255], torch.uint8),
        tensor([-128, 5, 127, 0], torch.int8), tensor(0.25, torch.float64), tensor(100),
        exact=True, left=["add", "mul"],
    )


def test_casts_are_atens():
    def f(x, large):
        narrow = large.to(torch.float8_e4m3fn), large.to(torch.float8_e5m2)
        return [
            x.to(torch.uint8), x.int(), x.bool(), x.long().to(torch.int8), large.half(),
            x.bfloat16().float(), *(y.float() for y in narrow),
        ]
    x, large = tensor([-1.5, 0, 0.4, 200.7, 300.2]), tensor([440, 464, 465, -1e6, math.inf])
    check(f, x, large, exact=True, left=["_to_copy"])


def test_views_joins_and_makers():
    def f(x):
        y, z = x * 1, x.clone()
        y[1, :, 1:3] = 7
        z[:, ::2] = x[:, 1:2]
        return [v + 0 for v in [
            y, z, x.permute(2, 0, 1), x.mT.reshape(-1, 3), x[None, -1, 1:, ::3], x[:, 5:],
            x[:, :1].expand(2, 5, 4).squeeze(), *x.split([1, 3], -1), *x.chunk(2, 1), *x.unbind(0),
            x.flip(0, -1), x.repeat(2, 1, 2, 1), x.roll((1, -1), (1, 2)), torch.stack([x, -x], -1),
            torch.cat([x, x.new_empty(0), x], 1), F.pad(x, (1, -2, 0, 1), value=3), x.tril(-1),
            x.triu(), torch.arange(7, 1, -2, device=DEVICE), x.new_full((2,), 1.5),
            torch.arange(0.5, 2, 0.25, device=DEVICE), torch.ones_like(x), x.new_zeros(()),
            torch.eye(3, device=DEVICE), x.repeat_interleave(2, 1),
        ]]
    actual, expected = check(f, random(2, 3, 4), exact=True, left=["lift_fresh_copy"])
    assert actual[2].stride() == expected[2].stride()


def test_reductions_and_products():
    def f(x, m):
        v = m[0]
        return [
            x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.prod(2), x.amax((0, 1)), x.min(),
            *x.max(1), *x.round().min(-1, keepdim=True), x.argmax(), x.argmin(0), x.logsumexp(1),
            (x > 0).any(1), (x > -1).all(), x.var(), x.std(1, correction=0), *torch.var_mean(x, 2),
            x.cumsum(1), (x > 0).cumsum(-1), x.softmax(1), x.log_softmax(-1), x.norm(dim=1),
            x.sum().sum(0), x @ m, x @ x.mT, m @ v, v @ v, torch.addmm(v, m, m, beta=2, alpha=3),
            torch.addmm(v / 0, m, m, beta=0), F.layer_norm(x, (3, 4)), F.rms_norm(x, (4,), v),
        ]
    check(f, random(2, 3, 4), random(4, 4))


def test_gathers():
    def f(x, i):
        j = i - 2
        return [
            F.embedding(i, x[0]), x.index_select(2, i[0]), x[1].gather(1, i), x[j], x[:, j],
            x[i, j], x[:, i, j[0]], x[j, :, i[:, :1]],
        ]
    check(f, random(3, 4, 5), tensor([[0, 2, 1], [2, 2, 0]]), exact=True)


def test_gradients():
    def f(x, w, target):
        images = x.view(2, 4, 3), w[:4], w[2:]
        return [
            F.gelu(x), F.silu(x), x.tanh(), x.sigmoid(), x.relu(), F.elu(x), F.softplus(x),
            F.hardswish(x), F.leaky_relu(x), F.glu(x), x.softmax(0), x[1], x[:, 1::2], x.amax(1),
            F.layer_norm(x, (6,), w, w), F.group_norm(images[0], 2, *images[1:]), x.var(0),
            F.batch_norm(images[0], None, None, *images[1:], training=True), F.mse_loss(x[0], w),
            F.cross_entropy(x, target),
            F.cross_entropy(x, target, w.detach().abs(), reduction="none"),
        ]
    check_gradients(f, random(4, 6, grad=True), random(6, grad=True), tensor([5, -100, 0, 2]))
# fmt: on


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_remainder_is_exact_where_the_quotient_overflows(dtype):
    """ATen's vector code for the CPU gives NaN there, so Python's arithmetic is the reference."""
    a = tensor([8.5, -8.4375, 3e38, -3e38, 1e30], dtype)
    b = tensor([torch.finfo(dtype).tiny, 3 * torch.finfo(dtype).tiny, 0.3, 0.3, -1e-30], dtype)
    reports, expected = [], tensor([x % y for x, y in zip(a.tolist(), b.tolist())], dtype)
    assert_close(compiled(lambda a, b: a % b, reports)(a, b), expected, rtol=0, atol=0)
    assert reports and not left_over(reports)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_gives_zero_for_a_row_that_is_masked_out(dtype):
    def f(q, k, v, mask, attend=F.scaled_dot_product_attention):
        bias = torch.where(mask, q[0, 0, :, :8], -math.inf)
        return [
            attend(q, k, v, mask),
            attend(q, k, v, bias, scale=0.3),
            attend(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
            attend(q[0], k[0], v[0], mask),
        ]

    q, k, v = (random(2, 4, 8, 64, dtype=dtype) for _ in range(3))
    mask, reports = (random(8, 8) > 0).index_fill(0, tensor([3]), False), []
    # For cuDNN, ATen masks with a large finite number instead.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        actual = compiled(f, reports)(q, k, v, mask)
    expected = f(q.cpu().double(), k.cpu().double(), v.cpu().double(), mask.cpu())
    # Scores of up to 10 are rounded to the type, which moves a weight by 5 units in the last place.
    bound = 16 * torch.finfo(dtype).eps * v.abs().max().item()
    assert_close([y.cpu().double() for y in actual], expected, rtol=0, atol=bound)
    assert not actual[0][:, :, 3].any() and not left_over(reports)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["grouped", "mask", "bias"])
def test_the_backward_pass_of_attention_is_taken(kind, dtype):
    def f(q, k, v, mask):
        if kind == "grouped":
            k, v, mask = k[:, :2], v[:, :2], None
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, scale=0.1, enable_gqa=mask is None
        )

    def differentiate(function, *arguments):
        leaves = [x.detach().requires_grad_() for x in arguments[:3]]
        return torch.autograd.grad(function(*leaves, arguments[3]), leaves, arguments[4])

    q, k, v, g = (random(2, 4, 72, 64, dtype=dtype) for _ in range(4))
    mask, reports = (random(72, 72) > 0).index_fill(0, tensor([3]), False), []
    mask = torch.where(mask, q[0, 0, :, :1], -math.inf) if kind == "bias" else mask
    arguments = q, k, v, mask, g
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        actual = differentiate(compiled(f, reports), *arguments)
    wide = (x.cpu() if x.dtype == torch.bool else x.cpu().double() for x in arguments)
    for got, want in zip(actual, differentiate(f, *wide), strict=True):
        assert (got.cpu() - want).norm() <= 4 * torch.finfo(dtype).eps * want.norm()
    assert not left_over([report for report in reports if report.kind == "backward"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_whole_results_do_not_fall_short(dtype):
    def f(n, tens, twos):
        exact = tens.log10(), twos.log2(), n.exp2(), (n * n).sqrt(), (1 / twos).reciprocal()
        return [y.floor() for y in exact]

    n = torch.arange(11, dtype=dtype, device=DEVICE)
    tens, twos = (tensor([base**i for i in range(11)], dtype) for base in (10.0, 2.0))
    assert_close(compiled(f, [])(n, tens, twos), [n, n, twos, n, twos], rtol=0, atol=0)


def test_f64_keeps_all_the_bits_of_numbers_and_integers():
    def f(x, i, scale):
        n = x.shape[0]
        return [x * scale, x / n * 0.1, x + i, x * (n / 7), x.clamp(max=0.1), F.leaky_relu(x, 0.3)]

    x, i = tensor([1, -1, 0.5], torch.float64), tensor([(1 << 40) + 1, 3, -5])
    assert_close(compiled(f, [], dynamic=True)(x, i, 0.1), f(x, i, 0.1), rtol=1e-15, atol=0)


def test_a_wide_mask_is_not_narrowed():
    q, mask = random(1, 2, 16, 16, dtype=torch.float16), torch.zeros(16, 16, device=DEVICE)
    mask[3], mask[4, :8], mask[5], mask[5, 2] = -1e9, 1e5, 4096, 4097
    actual = compiled(F.scaled_dot_product_attention, [])(q, q, q, mask)
    expected = F.scaled_dot_product_attention(*[q.cpu().float()] * 3, mask.cpu())
    bound = 16 * torch.finfo(q.dtype).eps * q.abs().max().item()
    assert_close(actual.cpu().float(), expected, rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_factor_of_zero_hides_the_nans_that_eager_hides(dtype):
    def f(ones, nans):
        return [
            torch.addmm(ones, nans, nans, alpha=0),
            torch.addmv(ones[0], nans, nans[0], alpha=0.0),
            torch.baddbmm(ones, nans[None], nans[None], alpha=-0.0),
            torch.addmm(nans, ones, ones, beta=-0.0),
            torch.add(ones, nans, alpha=0),
        ]

    ones = torch.ones(4, 4, dtype=dtype, device=DEVICE)
    check(f, ones, ones * math.nan, exact=True, left=["addmm", "addmv", "baddbmm"])


def test_an_integer_divisor_of_zero_does_what_it_does_in_eager():
    def f(a, b):
        return [b.__rmod__(a), 7 % b, a // b, a.div(b, rounding_mode="trunc")]

    a, left = tensor([7, -7, 0]), ["remainder", "floor_divide", "div"]
    check(f, a, tensor([-2, 3, 5]), exact=True, left=left)
    if DEVICE == "cuda":
        check(f, a, tensor([0, 0, 0]), exact=True, left=left)
    else:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            compiled(f, [])(a, tensor([0, 0, 0]))


def test_numbers_beside_16_bits_are_rounded_only_where_aten_rounds_them():
    def f(x):
        return [x // 0.1, x.div(0.1, rounding_mode="trunc"), x % 0.1, x == 0.1]

    x = tensor([0.1, -0.1, 0.55, 1.05, 0.7], torch.float16)
    check(f, x, exact=True)
    check_gradients(lambda x: [F.hardtanh(x, -0.1, 0.1)], x.requires_grad_())


def test_where_pytorchs_decompositions_differ_from_its_kernels():
    def steps():
        types = torch.int64, torch.bfloat16
        return [torch.linspace(50.3, -3, 50, dtype=dtype, device=DEVICE) * 2 for dtype in types]

    def loss(x):
        return F.smooth_l1_loss(x, torch.zeros_like(x))

    check(steps, exact=True, left=["linspace"])
    x = tensor([math.nan, 2.0]).requires_grad_()
    gradients = (torch.autograd.grad(f(x), x) for f in (compiled(loss, []), loss))
    assert_close(*gradients, equal_nan=True)
    x = tensor(1.0, torch.float64).requires_grad_()
    gradients = (torch.autograd.grad(f(x), x) for f in (compiled(F.hardsigmoid, []), F.hardsigmoid))
    assert_close(*gradients, rtol=0, atol=0)


def test_a_size_that_the_trace_only_guessed():
    def f(x, index, value):
        return [x.index_fill(1, index, value * 2)]

    inputs = random(3, 5, grad=True), tensor([0, 1, 1, 4]), random(grad=True)
    check_gradients(f, *inputs, left=["index_fill", "_unique", "index_select", "sum"])


@pytest.mark.skipif(DEVICE == "cuda", reason="a device assertion ends the process's use of CUDA")
@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: x[i], 3),
        (lambda x, i: F.nll_loss(x[:1], i), 4),
    ],
)
def test_an_index_out_of_range_is_an_error(function, wrong):
    x, traced = random(3, 4), compiled(function, [])
    assert_close(traced(x, tensor([2])), function(x, tensor([2])))
    for call in (traced, function):
        with pytest.raises(IndexError):
            call(x, tensor([wrong]))


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_pooling(order):
    def f(x):
        windows = [(2,), (3, 2, 1), ((3, 2), (1, 3), (0, 1))]
        return [pool(x, *window) for window in windows for pool in (F.max_pool2d, F.avg_pool2d)]

    def positions(x):
        return F.max_pool2d(x, 3, 2, 1, return_indices=True)

    # Whole numbers tie, and the first of them gets the gradient.
    x = random(2, 3, 7, 8).round().contiguous(memory_format=order)
    # On a GPU, PyTorch 2.11 gets the gradient of a padded average wrong if the channels are last.
    check_gradients(f, x.clone().requires_grad_(), reference=lambda x: f(x.contiguous()))
    x[0, 0, 2:4, 3] = math.nan
    check(positions, x, exact=True)


def test_other_poolings():
    def f(x):
        return [
            *F.max_pool2d(x, 3, 2, 1, dilation=2, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 6, 1),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 5)),
            F.max_pool3d(x, 2),
            F.avg_pool3d(x, 2, divisor_override=3),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (9, 5), mode="bilinear"),
        ]

    check(f, random(2, 3, 7, 8))


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_and_its_gradient_have_no_scatter(dynamic):
    def f(x):
        return [
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (3, 11), mode="nearest-exact"),
            F.interpolate(x, (x.shape[2] + 2, 4), mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=(2, 3), mode="bicubic"),
            F.interpolate(x[0], 9, mode="linear"),
        ]

    reports = check_gradients(
        f, random(2, 3, 4, 5, dtype=torch.float64, grad=True), dynamic=dynamic
    )
    assert is_one_region_each(reports) and ".at[" not in reports[1].source


def test_gradients_of_interpolation_with_the_channels_last():
    def f(x):
        blends = [{"align_corners": corners, "mode": "bilinear"} for corners in (False, True)]
        return [F.interpolate(x, scale_factor=2, **settings) for settings in ({}, *blends)]

    # On a GPU, a blend of fewer than 16 channels does not keep them last.
    x = random(2, 4, 5, 16, dtype=torch.float64).permute(0, 3, 1, 2).requires_grad_()
    reports = check_gradients(f, x, left=["upsample_bilinear2d_backward"])
    assert [len(report.left) for report in reports] == [0, 1]


def test_a_factor_that_atens_interpolation_may_ignore():
    def f(x):
        return [F.interpolate(x, scale_factor=each) for each in (1.1, (2.1, 1), 1.5, 0.7)]

    left = ["upsample_nearest2d", "upsample_nearest2d_backward"]
    reports = check_gradients(f, random(1, 2, 8, 6, grad=True), left=left)
    assert [len(report.left) for report in reports] == [2, 2]


def test_other_traces_still_take_an_interpolation_apart():
    def f(x):
        return [F.interpolate(x, scale_factor=2)]

    x = random(1, 2, 3, 3)
    check(f, x)
    assert "upsample" not in make_fx(f, tracing_mode="symbolic")(x).code


@pytest.mark.parametrize("dynamic", [False, True])
def test_patches(dynamic):
    def f(x):
        settings = (3, 2), (1, 2), (2, 1), (2, 1)
        return [
            F.unfold(x, *settings),
            F.unfold(x[0], 2, stride=3),
            F.fold(F.unfold(x, *settings).sin(), x.shape[2:], *settings),
            (x + 1).unfold(-1, 3, 2) * 2,
            (x + 2).unfold(1, 1, 2) * 2,
        ]

    assert is_one_region_each(check_gradients(f, random(2, 3, 5, 7, grad=True), dynamic=dynamic))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_global_pooling_with_the_channels_last(dynamic):
    def f(x):
        scale = F.adaptive_avg_pool2d(x, 1).sigmoid_()
        return [F.adaptive_avg_pool2d(x * scale, 1).relu_().flatten(1) * 2]

    x = random(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert is_one_region_each(check_gradients(f, x, dynamic=dynamic))


def test_layers_that_need_no_break():
    def f(x, v, g, target):
        y = x.flatten(1) * 2
        y.view(2, 3, 8)[:, 1].mul_(3)
        return [
            y,
            torch._weight_norm(v, g, 0),
            torch._weight_norm(v.T.contiguous(), g.T, 1),
            torch._weight_norm(v[0].exp(), v[1], 0),
            F.cross_entropy(x, target),
            F.cross_entropy(x, target, v[0, :3].detach().abs(), ignore_index=1, reduction="none"),
            F.adaptive_avg_pool2d(x, (1, 2)),
            F.pairwise_distance(v, v.flip(0)),
            F.channel_shuffle(x.view(2, 6, 2, 2), 2),
            sum(v.sin().unsafe_chunk(2, 1)),
            v * torch.bucketize(v, torch.arange(-1.0, 2, device=DEVICE)),
            v * torch.arange(6.0, 0.0, -1.0, dtype=torch.int64, device=DEVICE),
        ]

    inputs = (random(*shape, grad=True) for shape in [(2, 3, 2, 4), (4, 6), (4, 1)])
    target = torch.randint(0, 3, (2, 2, 4), device=DEVICE)
    assert is_one_region_each(check_gradients(f, *inputs, target))


def test_borders():
    def f(x):
        return [
            F.pad(x, (2, 1, 0, 3), "reflect"),
            F.pad(x, (1, -1, 2, 2), "replicate"),
            F.pad(x[0], (3, 0), "reflect"),
            F.pad(x, (1, 1, 0, 1, 1, 0), "replicate"),
            torch.true_divide(x, 3),
        ]

    check_gradients(f, random(2, 3, 5, 4, grad=True))


def test_a_pooling_whose_rows_are_256_apart():
    check_gradients(lambda x: [F.max_pool2d(x, 2)], random(1, 2, 256, grad=True))


def test_a_convolution_of_single_pixels_is_a_product():
    def f(x, weight, bias):
        squeezed = F.adaptive_avg_pool2d(x, 1)
        return [F.conv2d(x, weight, bias), F.conv2d(x, weight, stride=2), squeezed * x]

    shapes = (2, 8, 4, 4), (16, 8, 1, 1), (16,)
    x, weight, bias = (random(*shape).round().bfloat16() for shape in shapes)
    check(f, x.contiguous(memory_format=torch.channels_last), weight, bias)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_of_patches_is_a_product(order):
    x, weight = (random(*shape).round().bfloat16() for shape in [(2, 3, 9, 7), (8, 3, 4, 2)])
    check(lambda *xs: [F.conv2d(*xs, stride=(4, 2))], x.contiguous(memory_format=order), weight)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_convolutions_and_their_gradients(order):
    def f(x, dense, depthwise, bias):
        return [
            F.conv2d(x, dense, bias, stride=2, padding=1),
            F.conv2d(x, depthwise, padding=2, dilation=2, groups=8),
            F.conv_transpose2d(x, dense, stride=2, output_padding=(1, 0)),
            F.conv1d(x.flatten(2), dense[..., 0], padding=1),
        ]

    # Each sum is then exact.
    shapes = (1, 8, 5, 4), (8, 8, 3, 3), (8, 1, 3, 3), (8,)
    x, *others = (random(*shape).clamp(-1, 1).round().bfloat16() for shape in shapes)
    inputs = [each.requires_grad_() for each in (x.contiguous(memory_format=order), *others)]
    reports = []
    results = compiled(f, reports)(*inputs), f(*inputs)
    assert_close(*results, rtol=0, atol=0, check_stride=True)
    weights = [torch.randint_like(result, -1, 2) for result in results[1]]
    assert_close(*(torch.autograd.grad(ys, inputs, weights) for ys in results), rtol=0, atol=0)
    assert not left_over(reports), "\n".join(map(str, reports))


@pytest.mark.parametrize(("groups", "is_taken"), [(1, True), (32, False), (128, True)])
def test_a_large_convolution_goes_to_whoever_is_quicker(groups, is_taken):
    def f(x, weight):
        return [torch.ops.aten.convolution(x, weight, None, [1], [1], [1], False, [0], groups)]

    with FakeTensorMode():
        shapes = (32, 128, 56, 56), (128, 128 // groups, 3, 3)
        inputs = [torch.empty(shape, dtype=torch.bfloat16, device=DEVICE) for shape in shapes]
        graph = make_fx(f, tracing_mode="fake")(*inputs)
    assert bool(compile_graph("inference", graph).report.left) != is_taken


def test_a_convolutions_bias():
    shapes = (2, 3, 6), (4, 3, 3), (4,)
    inputs = [random(*shape, dtype=torch.float64, grad=True) for shape in shapes]
    left = ["convolution", "convolution_backward"]
    check_gradients(lambda *inputs: [F.conv1d(*inputs)], *inputs, left=left)


def test_scatters():
    def f(x, rows, index, source):
        distinct, part = rows.new_tensor([4, 0]), source[:2]
        return [
            x.index_put((distinct,), part),
            x.index_put((rows, rows - 3), source[:, 0], accumulate=True),
            x.index_put((x > 0,), x[0, 0]),
            x.index_copy(0, distinct, part),
            x.index_fill(1, rows, 2.5),
            x.index_add(0, rows, source, alpha=2),
            x.scatter(1, index, 1.0),
            x.scatter(0, distinct[:, None].expand(2, 6), source),
            x.scatter_add(1, index, source),
            x.scatter_reduce(0, index, source, "amax", include_self=False),
            x.scatter_reduce(0, index, source, "mean"),
            x.histc(7, -1, 2),
            x.histc(4),
        ]

    index = torch.randint(0, 5, (4, 3), device=DEVICE)
    check(f, random(5, 6), tensor([3, 0, 3, 1]), index, random(4, 6))


def test_the_gradient_of_an_embedding():
    def f(table, ids):
        return [F.embedding(ids, table, 2), F.embedding(ids + 1, table, scale_grad_by_freq=True)]

    check_gradients(f, random(9, 5, grad=True), torch.randint(0, 8, (3, 40), device=DEVICE))
