"""Convolution, pooling, borders and interpolation, at seeded random settings."""

import math
import os
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from on_torch import DEVICE, HOST, assert_exact, tx
from torch.testing import assert_close

import tcc

SEEDS = range(int(os.environ.get("SEEDS", "12")))
TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(params=SEEDS)
def pick(request):
    torch.manual_seed(request.param)
    return random.Random(request.param)


def quarters(pick, shape, dtype):
    """Values whose sums and products are exact and often tie, with the channels first or last."""
    x = (torch.randint(-4, 5, shape) / 4).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if pick.random() < 0.5 else x


def some(pick, rank, *choices):
    return tuple(pick.choice(choices) for _ in range(rank))


def some_options(pick):
    return pick.choice([{"device": "cpu"}, {}, {"arch": "sm_80"}, {"specialize": False}, {}])


def check(pick, name, tensors, exact=True, options=None, **settings):
    """The function of that name, and its gradients, give what PyTorch's do in f64."""
    dtype, names = tensors[0].dtype, ", ".join("xwb"[: len(tensors)])
    wide = [x.double().contiguous().clone().requires_grad_() for x in tensors]
    y = getattr(F, name)(*wide, **settings)
    spelled = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    call = f"{name}({names}, {spelled.replace('pad=', 'widths=') if name == 'pad' else spelled})"
    options = some_options(pick) if options is None else options
    print(call, options, [(x.dtype, x.shape, x.stride()) for x in tensors])
    if settings.get("return_indices"):
        got = tx(names, call, **options)(tensors[0].to(DEVICE))
        return assert_exact([got[0].cpu(), got[1].cpu()], [y[0].detach().to(dtype), y[1]])

    g = quarters(pick, y.shape, dtype)
    lines = f"y, backward = vjp(lambda {names}: {call}, {names})", "y, *backward(g)"
    got = tx(f"{names}, g", *lines, **options)(*[x.to(DEVICE) for x in (*tensors, g)])
    want = [y.detach(), *torch.autograd.grad(y, wide, g.double().contiguous())]
    compare = assert_exact if exact else assert_close
    return compare([x.cpu() for x in got], [x.to(dtype) for x in want])


CHANNELS = [
    (1, 3, 5),
    (1, 8, 40),
    (1, 16, 8),
    (1, 1, 9),
    (2, 8, 3),
    (3, 2, 2),
    (8, 1, 1),
    (3, 1, 2),
]


def some_convolution(pick, transposed, types=TYPES, channels=CHANNELS):
    rank, dtype = pick.choice([1, 2, 2, 3]), pick.choice(types)
    groups, inputs, outputs = pick.choice(channels)
    sizes = some(pick, rank, *[1, 2, 3, 3, 4, 7][: 7 - rank])
    settings = {
        "stride": some(pick, rank, 1, 1, 2, 2, 3),
        "padding": some(pick, rank, 0, 1, 1, 2),
        "dilation": some(pick, rank, 1, 1, 1, 2, 3),
        "groups": groups,
    }
    spans = [d * (size - 1) + 1 for size, d in zip(sizes, settings["dilation"])]
    if transposed:
        lengths = [p * 2 + pick.randint(1, 9 // rank) for p in settings["padding"]]
        limits = map(max, settings["stride"], settings["dilation"])
        settings["output_padding"] = tuple(map(pick.randrange, limits))
        inputs, outputs = outputs, inputs
        weight = (groups * inputs, outputs, *sizes)
    else:
        if pick.random() < 0.2:
            settings |= {"stride": 1, "padding": pick.choice(["same", "valid"])}
        lengths = [span + pick.randrange(18 // rank) for span in spans]
        weight = (groups * outputs, inputs, *sizes)
    x = quarters(pick, (pick.randint(1, 3), groups * inputs, *lengths), dtype)
    tensors = [x[0] if pick.random() < 0.1 else x, quarters(pick, weight, dtype)]
    if pick.random() < 0.5:
        tensors.append(quarters(pick, (1, groups * outputs), dtype)[0])
    return f"conv{'_transpose' * transposed}{rank}d", tensors, settings


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(pick, transposed):
    name, tensors, settings = some_convolution(pick, transposed)
    # A bf16 product may be rounded before its bias.
    if tensors[0].dtype == torch.bfloat16:
        tensors = tensors[:2]
    check(pick, name, tensors, **settings)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_convolution_of_whole_slices(pick):
    """TMA loads its windows, if the channels are last."""
    channels = [(1, 64, 64), (1, 64, 40), (2, 64, 64)]
    name, tensors, settings = some_convolution(pick, pick.random() < 0.3, [torch.float16], channels)
    axis = int(tensors[0].ndim == tensors[1].ndim)
    x = tensors[0].movedim(axis, -1).contiguous().movedim(-1, axis)
    check(
        pick,
        name,
        [x, *tensors[1:]],
        options={"arch": "sm_90", "schedule": {"repack": 1}},
        **settings,
    )


@pytest.mark.parametrize("reorder", [0, 1])
def test_a_transposed_convolution_whose_taps_are_whole_strides(pick, reorder):
    rank, (groups, inputs, outputs) = pick.choice([1, 2, 3]), pick.choice(CHANNELS[:6])
    strides = some(pick, rank, 1, 2, 2, 3)
    sizes = [stride * pick.randint(1, 2) for stride in strides]
    padding = [pick.randrange(size) for size in sizes]
    x = quarters(pick, (2, groups * outputs, *some(pick, rank, 4, 5)), torch.float16)
    weight = quarters(pick, (groups * outputs, inputs, *sizes), torch.float16)
    settings = {"stride": strides, "padding": tuple(padding), "groups": groups}
    options = {"schedule": {"reorder": reorder}}
    check(pick, f"conv_transpose{rank}d", [x, weight], options=options, **settings)


def test_a_stencil_of_many_taps(pick):
    size = pick.choice([9, 11])
    x, weight = (quarters(pick, s, torch.float32) for s in [(1, 2, 12, 14), (2, 1, size, size)])
    check(pick, "conv2d", [x, weight], padding=size // 2, groups=2)


def some_pool(pick, kind):
    rank = pick.choice([1, 2, 2, 3])
    sizes = some(pick, rank, *[1, 2, 3, 3, 4, 9][: 7 - rank])
    settings = {
        "kernel_size": sizes,
        "padding": tuple(pick.randint(0, size // 2) for size in sizes),
        "ceil_mode": pick.random() < 0.5,
    }
    if pick.random() < 0.8:
        settings["stride"] = some(pick, rank, 1, 2, 2, 3, 5)
    dilation = some(pick, rank, 1, 1, 2) if kind == "max" else [1] * rank
    lengths = [d * (size - 1) + 1 + pick.randrange(18 // rank) for size, d in zip(sizes, dilation)]
    x = quarters(pick, (2, pick.choice([1, 3, 8]), *lengths), pick.choice(TYPES))
    if kind == "max":
        settings["dilation"] = dilation
        for special in pick.choice([[], [math.nan], [-math.inf] * 9]):
            x[torch.rand(x.shape) < 0.2] = special
    else:
        settings["count_include_pad"] = pick.random() < 0.5
        if rank > 1 and pick.random() < 0.2:
            settings["divisor_override"] = 7
    return f"{kind}_pool{rank}d", [x[0] if pick.random() < 0.1 else x], settings


def test_max_pool(pick):
    name, tensors, settings = some_pool(pick, "max")
    check(pick, name, tensors, return_indices=pick.random() < 0.3, **settings)


def test_avg_pool(pick):
    name, tensors, settings = some_pool(pick, "avg")
    check(pick, name, tensors, exact=False, **settings)


def test_adaptive_avg_pool(pick):
    rank = pick.choice([1, 2, 2, 3])
    x = quarters(pick, (2, 3, *some(pick, rank, 1, 4, 6, 7, 12)), pick.choice(TYPES))
    wanted = some(pick, rank, 1, 2, 3, 5, 7, *[None] * (rank > 1))
    check(pick, f"adaptive_avg_pool{rank}d", [x], exact=False, output_size=wanted)


def test_linear_enlargement(pick):
    mode, rank = pick.choice([("linear", 1), ("bilinear", 2), ("trilinear", 3)])
    x = quarters(pick, (2, 3, *some(pick, rank, 1, 2, 5)), pick.choice(TYPES))
    check(pick, "interpolate", [x], scale_factor=some(pick, rank, 2, 4), mode=mode)


def test_interpolate(pick):
    rank = pick.choice([1, 2, 2, 3])
    blending = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = pick.choice(["nearest", "nearest-exact", "area", *blending, *blending])
    settings = {"align_corners": pick.random() < 0.5} if mode in blending else {}
    if pick.random() < 0.5:
        settings["size"] = some(pick, rank, 1, 3, 8, 10, 13)
    else:
        settings["scale_factor"] = some(pick, rank, 0.5, 0.7, 1.0, 1.5, 1.7, 2.0, 3.0)
        settings["recompute_scale_factor"] = pick.random() < 0.3
    x = quarters(pick, (2, 3, *some(pick, rank, 4, 5, 7)), pick.choice(TYPES))
    if mode.startswith("nearest") and x.dtype == torch.float64:
        x = x.float()
    needs_sizes = {0.7, 1.7} & set(settings.get("scale_factor", ()))
    check(pick, "interpolate", [x], False, {} if needs_sizes else None, mode=mode, **settings)


def test_nearest_rounds_as_pytorch_does():
    for length, count in (2, 82), (14, 46), (26, 22), (6, 74):
        x = torch.arange(float(length), device=DEVICE)[None, None]
        for device in "cpu", "sim":
            got = tx("x", f"interpolate(x, {count})", device=device)(x)
            assert_exact(got, F.interpolate(x, count))


def test_borders(pick):
    rank, mode = pick.randint(1, 3), pick.choice(["reflect", "replicate", "circular"])
    x = quarters(pick, (2, 3, *some(pick, rank, 5, 8, 11)), pick.choice(TYPES))
    widths = some(pick, 2 * rank, -1, 0, 1, 2, 3, 4)
    check(pick, "pad", [x], pad=widths, mode=mode)


def test_pad_takes_the_arguments_of_pytorch():
    x = torch.arange(6.0, device=DEVICE).view(1, 2, 3)
    got = tx("x", "pad(x, (2, 1), 'reflect'), pad(x, (2, 1), 'constant', 7), pad(x, (2, 1), 7)")(x)
    assert_exact(got, (F.pad(x, (2, 1), "reflect"), *[F.pad(x, (2, 1), value=7)] * 2))


def test_unfold(pick):
    x = quarters(pick, (6, 9, 7), torch.float32).to(DEVICE)
    first, second = [(pick.randint(-3, 2), pick.randint(2, 5), pick.randint(1, 4)) for _ in "12"]
    second = (second[0] % 3, 1 if second[0] % 3 == first[0] % 3 else second[1], second[2])
    got = tx("x", f"x.unfold{first}.unfold{second} * 2", **some_options(pick))(x)
    assert_exact(got, x.unfold(*first).unfold(*second) * 2)


def test_the_example_finds_edges():
    image = torch.rand(20, 31)
    bell = torch.exp(-0.5 * (torch.arange(-4, 5) / 1.5) ** 2)
    sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    padded = F.pad(image[None], [5] * 4, "reflect")
    blurred = F.conv2d(padded, torch.outer(bell, bell)[None, None] / bell.sum() ** 2)
    want = F.conv2d(blurred, torch.stack([sobel, sobel.T])[:, None]).norm(dim=0)
    edges = tcc.load(Path(__file__).parents[2] / "examples/filter/edges.tx", **HOST)
    assert_close(edges(image.to(DEVICE)).cpu(), want)


def test_a_write_goes_through_windows_that_are_apart():
    x = torch.zeros(11, device=DEVICE)
    tx("x", "x.unfold(0, 2, 3)[1:] = 1", "None")(x)
    assert x.tolist() == [0, 0, 0, 1, 1, 0, 1, 1, 0, 1, 1]
    with pytest.raises(tcc.CompileError, match="windows that overlap"):
        tx("x", "x.unfold(0, 3, 2)[1:] = 1", "None")(x)


def test_an_error_gives_the_sizes_of_the_call():
    with pytest.raises(tcc.CompileError, match=r"does not fit .* \(w_size2 = 3, x_size2 = 5\)"):
        tx("x, w", "conv2d(x, w, dilation=4)")(torch.ones(1, 2, 5, 5), torch.ones(2, 2, 3, 3))


def test_integers():
    x = torch.randint(-128, 128, (2, 16, 9, 9), dtype=torch.int8)
    w = torch.randint(-128, 128, (40, 16, 3, 3), dtype=torch.int8)
    sums, peaks = tx("x, w", "conv2d(x, w, padding=1), max_pool2d(x, 3, 2, 1)")(
        x.to(DEVICE), w.to(DEVICE)
    )
    assert_exact(sums.cpu(), F.conv2d(x.double(), w.double(), padding=1).int())
    assert_exact(peaks.cpu(), F.max_pool2d(x.float(), 3, 2, 1).to(torch.int8))


def test_an_infinity_stays_within_its_windows():
    x, w = torch.ones(1, 2, 6, 6), torch.ones(2, 5, 3, 3)
    x[0, 0, 2, 3] = math.inf
    got = tx("x, w", "conv_transpose2d(x, w, stride=2, padding=1)")(x.to(DEVICE), w.to(DEVICE))
    assert_exact(got.cpu(), F.conv_transpose2d(x.double(), w.double(), stride=2, padding=1).float())


@pytest.mark.parametrize("specialize", [True, False])
def test_second_derivatives(specialize):
    x, w = (torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 7, 6), (5, 3, 3, 3)])
    y = F.conv2d(x, w, stride=2, padding=1)
    y = F.max_pool2d(y, 2, 1) if specialize else y
    dx, dw = torch.autograd.grad((y**2).sum(), (x, w), create_graph=True)
    want = torch.autograd.grad((dx**2).sum() + (dw**2).sum(), (x, w))
    y = "conv2d(x, w, stride=2, padding=1)"
    y = f"max_pool2d({y}, 2, 1)" if specialize else y
    lines = [
        f"slopes = grad(lambda x, w: sum({y} ** 2), (0, 1))",
        "grad(lambda x, w: sum([sum(d * d) for d in slopes(x, w)]), (0, 1))(x, w)",
    ]
    got = tx("x, w", *lines, specialize=specialize)(x.detach().to(DEVICE), w.detach().to(DEVICE))
    assert_close([each.cpu() for each in got], list(want))


def test_one_function_serves_many_sizes_under_autograd():
    f = tx("x, w", "max_pool2d(relu(conv2d(x, w, stride=2, padding=1)), 3, 2, 1, ceil_mode=True)")
    pick = random.Random(0)
    for batch, size in zip([2, 0, 3, 1, 2, 4, 2], range(5, 30, 3)):
        x, w = (
            quarters(pick, shape, torch.float32).to(DEVICE).requires_grad_()
            for shape in [(batch, 4, size, size + 1), (6, 4, 3, 3)]
        )
        got = f(x, w)
        want = F.max_pool2d(F.conv2d(x, w, None, 2, 1).relu(), 3, 2, 1, ceil_mode=True)
        assert_exact(got, want)
        assert_exact(*[torch.autograd.grad(y.sum(), (x, w)) for y in (got, want)])


@pytest.mark.parametrize("parts", [1, 2])
def test_a_nan_reaches_only_the_windows_that_hold_it(parts):
    x = torch.ones(1, 8, 8, 64, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    weight = torch.ones(64, 3, 3, 64, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    x[0, :, 5, 3] = math.nan
    schedule = {"loop": "wgmma", "split_depth": parts}
    f = tx("x, w", "conv2d(x, w, padding=1)", arch="sm_90", schedule=schedule)
    got = f(x.to(DEVICE), weight.to(DEVICE)).cpu()
    assert_exact(got, F.conv2d(x.double(), weight.double(), padding=1).bfloat16())
