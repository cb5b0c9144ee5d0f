"""Each workload as a PyTorch user would write it, with the library's own operator where there is
one. These are what eager mode and torch.compile run, and on wider inputs they are the reference.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Tensor = Any
Formula = Callable[..., Any]


def wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def rmsnorm(x: Tensor, w: Tensor) -> Tensor:
    return functional.rms_norm(x, w.shape, w, 1e-6)


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    update = (m / (1 - 0.9**10)) / (torch.sqrt(v / (1 - 0.999**10)) + 1e-8)
    return p - 1e-3 * (update + 0.01 * p), m, v


def add_rmsnorm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    h = x + residual
    return rmsnorm(h, w), h


def dropout_norm(
    x: Tensor, bias: Tensor, residual: Tensor, w: Tensor, b: Tensor, key: Tensor
) -> Tensor:
    return functional.layer_norm(residual + functional.dropout(x + bias, 0.1), w.shape, w, b)


def random_bits(key: Tensor, count: int) -> Tensor:
    """Philox-4x32-10 in int64, whose products wrap."""
    k, low = key.tolist(), 2**32 - 1
    first = torch.arange((count + 3) // 4, device=key.device)
    c = [first, *[torch.zeros_like(first)] * 3]
    for _ in range(10):
        p, q = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [(q >> 32 ^ c[1] ^ k[0]) & low, q & low, (p >> 32 ^ c[3] ^ k[1]) & low, p & low]
        k = [k[0] + 0x9E3779B9, k[1] + 0xBB67AE85]
    return torch.stack(c, -1).flatten()[:count]


def dropout_norm_by_key(
    x: Tensor, bias: Tensor, residual: Tensor, w: Tensor, b: Tensor, key: Tensor
) -> Tensor:
    keep = (random_bits(key, x.numel()) >> 8).reshape(x.shape) < round(0.9 * 2**24)
    return functional.layer_norm(residual + keep * (x + bias) / 0.9, w.shape, w, b)


def rmsnorm_backward(x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    r = torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + 1e-6)
    unit, g = x * r, wide(dy) * w
    dx = (g - unit * (g * unit).mean(-1, keepdim=True)) * r
    return dx.to(x.dtype), (dy * unit).sum(0)


def rmsnorm_quant(x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    y = rmsnorm(wide(x), wide(w))
    scale = y.abs().amax(-1, keepdim=True) / 448
    return (y / scale).to(torch.float8_e4m3fn), scale


def rope(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    lo, hi = x.chunk(2, -1)
    c, s = c[:, None], s[:, None]
    return torch.cat([lo * c - hi * s, hi * c + lo * s], -1).to(x.dtype)


def layernorm_backward(x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    centred, dy = wide(x) - wide(x).mean(-1, keepdim=True), wide(dy)
    r = torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
    unit, g = centred * r, dy * w
    dx = (g - g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True)) * r
    return dx.to(x.dtype), (dy * unit).sum(0), dy.sum(0)


def histogram(x: Tensor) -> Tensor:
    """`bincount` would wait for the GPU, and `histc` takes integers only there."""
    return torch.histc(x if x.is_cuda else x.double(), 256, 0, 256).long()


def int4_linear(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
    nibbles = torch.stack([w & 15, w >> 4], -1).flatten(-2)
    return x @ ((nibbles.to(x.dtype) - 8) * scale[:, :, None]).flatten(1).T


def block_quant(x: Tensor) -> tuple[Tensor, ...]:
    blocks = wide(x).reshape(x.shape[0] // 128, 128, -1, 128)
    scale = blocks.abs().amax((1, 3), keepdim=True) / 448
    return (blocks / scale).reshape(x.shape).to(torch.float8_e4m3fn), scale[:, 0, :, 0]


def kl_loss(student: Tensor, teacher: Tensor) -> Tensor:
    log_q, log_p = (wide(x).log_softmax(-1) for x in (student, teacher))
    return functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


def channel_norm(x: Tensor, w: Tensor) -> Tensor:
    return functional.layer_norm(x.mT, w.shape, w, eps=1e-6).mT.contiguous()


def group_norm_nhwc(x: Tensor, w: Tensor) -> Tensor:
    variance, mean = torch.var_mean(wide(x), (1, 3), keepdim=True, correction=0)
    return functional.silu((x - mean) * torch.rsqrt(variance + 1e-5) * w).to(x.dtype)


def distances(a: Tensor, b: Tensor) -> Tensor:
    return wide(a).square().sum(-1)[:, None] + wide(b).square().sum(-1) - 2 * (a @ b.T)


def fp8_linear(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
    if x.dtype == torch.float64 or not x.is_cuda:
        return wide(x) @ wide(w).T * scale
    return torch._scaled_mm(x, w.T, scale, torch.ones_like(scale), out_dtype=torch.bfloat16)


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def attention(q: Tensor, k: Tensor, v: Tensor, window: int = 0, cap: float = 0) -> Tensor:
    """A window makes it causal."""
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    if window:
        position = torch.arange(q.shape[-2], device=q.device)
        distance = position[:, None] - position
        scores.masked_fill_((distance < 0) | (distance >= window), -torch.inf)
    return scores.softmax(-1) @ v


def head_norm(x: Tensor, w: Tensor, g: Tensor) -> Tensor:
    return rmsnorm((x @ w.T).unflatten(-1, (-1, len(g))), g)


def sigmoid_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.sigmoid(q @ k.mT / q.shape[-1] ** 0.5 - math.log(k.shape[-2])) @ v


def retention(q: Tensor, k: Tensor, v: Tensor, gamma: Tensor) -> Tensor:
    position = torch.arange(q.shape[-2], device=q.device)
    distance = position[:, None] - position
    decay = torch.where(distance >= 0, gamma[:, None, None] ** distance, 0)
    return (q @ k.mT * decay).to(v.dtype) @ v


def batch_norm_gradient(dy: Tensor, x: Tensor, centre: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
    dy, x = dy.permute(0, 2, 3, 1), x.permute(0, 2, 3, 1)
    unit = (wide(x) - centre) * scale
    a, b = wide(dy).mean((0, 1, 2)), (dy * unit).mean((0, 1, 2))
    return ((dy - a - unit * b) * scale).to(x.dtype), a, b


def gate_gradient(
    dy: Tensor, x: Tensor, a: Tensor, b: Tensor, wa: Tensor, wb: Tensor, down: Tensor
) -> tuple[Tensor, ...]:
    a, b = a.flatten(0, 1), b.flatten(0, 1)
    dh, s = dy @ down, a.sigmoid()
    db, da = dh * a * s, dh * b * s * (1 + a * (1 - s))
    return db.T @ x, da.T @ x, db @ wb + da @ wa


def gravity(place: Tensor, mass: Tensor) -> Tensor:
    def pull(some: Tensor) -> Tensor:
        d = place[None] - some[:, None]
        r = ((d * d).sum(-1, keepdim=True) + 0.01).rsqrt()
        return (d * (r * r * r * mass[:, None])).sum(1)

    return torch.cat([pull(some) for some in place.split(1024)])


def heat_steps(u: Tensor) -> Tensor:
    for _ in range(4):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u = u + 0.2 * functional.pad(around - 4 * u[1:-1, 1:-1], (1, 1, 1, 1))
    return u


def loss_gradient(logits: Tensor, target: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    wanted = torch.arange(logits.shape[-1], device=x.device) == target[..., None]
    g = (wide(logits).softmax(-1) - wanted.float()).to(x.dtype).flatten(0, 1)
    return g.T @ x, g @ w


def packed_attention(q: Tensor, k: Tensor, v: Tensor, document: Tensor) -> Tensor:
    at = torch.arange(q.shape[2], device=q.device)
    keep = (at <= at[:, None]) & (document[:, None, :, None] == document[:, None, None, :])
    return functional.scaled_dot_product_attention(q, k, v, keep)


def linear_recurrence(a: Tensor, b: Tensor) -> Tensor:
    states = b.clone()
    for t in range(1, a.shape[1]):
        states[:, t].addcmul_(a[:, t], states[:, t - 1])
    return states


def selective_scan(x: Tensor, dt: Tensor, decay: Tensor, into: Tensor, out: Tensor) -> Tensor:
    h, y = x.new_zeros(()), torch.empty_like(x)
    for t, step in enumerate(dt[..., None].unbind(1)):
        h = torch.exp(-step * decay) * h + step * x[:, t, :, None] * into[:, t, None]
        y[:, t] = (h * out[:, t, None]).sum(-1)
    return y


def top(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` may order equal values in any way, so the reference, in f64, is a stable sort."""
    values, indices = x.sort(descending=True, stable=True) if x.itemsize == 8 else x.topk(k)
    return values[..., :k], indices[..., :k]


def residual_stack(x: Tensor, gain: Tensor, up: Tensor, down: Tensor) -> Tensor:
    for i in range(len(gain)):
        x = x + functional.silu(rmsnorm(x, gain[i]) @ up[i].T) @ down[i].T
    return x


def rotated_key(q: Tensor, k: Tensor, keys: Tensor, values: Tensor, at: Tensor) -> Tensor:
    def rotate(x: Tensor) -> Tensor:
        angle = at * 10000.0 ** (-torch.arange(64, device=x.device).float() / 64)
        (a, b), c, s = x.chunk(2, -1), angle.cos(), angle.sin()
        return torch.cat([a * c - b * s, b * c + a * s], -1).to(x.dtype)

    place = torch.arange(keys.shape[1], device=q.device)
    keys = torch.where(place[:, None] == at, rotate(k)[:, None], keys)
    operands = (x[None] for x in (rotate(q), keys, values, place <= at))
    return functional.scaled_dot_product_attention(*operands)[0]


def separable_blur(image: Tensor, taps: Tensor) -> Tensor:
    (height, width), padded = image.shape, functional.pad(image, (7, 7, 7, 7))
    across: Tensor = sum(padded[:, i : i + width] * taps[i] for i in range(15))
    return sum(across[i : i + height] * taps[i] for i in range(15))


def widened_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, bias[:, None, None])


def first(x: Tensor) -> Tensor:
    """With the channels on axis 1, where they stay last in memory."""
    return x.permute(0, 3, 1, 2)


def last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def convolution(x: Tensor, w: Tensor, b: Tensor = None, stride: int = 1) -> Tensor:
    return last(functional.conv2d(first(x), first(w), b, stride, w.shape[1] // 2))


def convolution_gradients(x: Tensor, w: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    settings = None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False]
    dx, dw, _ = torch.ops.aten.convolution_backward(first(g), first(x), first(w), *settings)
    return last(dx), last(dw)


def depthwise(x: Tensor, w: Tensor) -> Tensor:
    return last(functional.conv2d(first(x), w, padding=w.shape[-1] // 2, groups=len(w)))


def causal_convolution(x: Tensor, w: Tensor) -> Tensor:
    return functional.silu(functional.conv1d(x.T, w, padding=3, groups=len(w))[:, : len(x)]).T


def window_maximum_gradient(x: Tensor, g: Tensor) -> Tensor:
    settings = [3, 3], [2, 2], [1, 1], [1, 1], False
    _, at = torch.ops.aten.max_pool2d_with_indices(first(x), *settings)
    return last(torch.ops.aten.max_pool2d_with_indices_backward(first(g), first(x), *settings, at))


def window_average_gradient(x: Tensor, g: Tensor) -> Tensor:
    settings = [3, 3], [2, 2], [1, 1], False, True, None
    # With the channels last, PyTorch 2.11's CUDA kernel leaves the padding out (its issue 188344).
    g, x = first(g).contiguous(), first(x).contiguous()
    return last(torch.ops.aten.avg_pool2d_backward(g, x, *settings))


WINDOW, SOFTCAP = 1024, 50

FORMULAS: dict[str, Formula] = {
    "adamw": adamw,
    "add": lambda a, b: a + b,
    "add_rmsnorm": add_rmsnorm,
    "argmax": lambda x: x.argmax(-1),
    "bias_gelu": lambda x, bias: gelu(x + bias),
    "column_sum": lambda x: x.sum(0, dtype=torch.promote_types(x.dtype, torch.float32)),
    "cross_entropy": lambda x, y: functional.cross_entropy(wide(x), y, reduction="none"),
    "groupnorm_silu": lambda x, w, b: functional.silu(functional.group_norm(x, 32, w, b)),
    "layernorm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    "rmsnorm": rmsnorm,
    "rmsnorm_backward": rmsnorm_backward,
    "rmsnorm_quant": rmsnorm_quant,
    "rope": rope,
    "softmax": lambda x: x.softmax(-1),
    "sum": lambda x: x.sum(),
    "swiglu": swiglu,
    "dropout_norm": dropout_norm,
    "transpose": lambda x: x.T.contiguous(),
    "batched": lambda a, b: torch.bmm(a, b),
    "gated_mlp": lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
    "int8_linear": lambda x, w, scale: (x @ w.to(x.dtype).T) * scale,
    "linear": lambda x, w: x @ w.T,
    "linear_gelu_residual": lambda x, w, b, r: gelu(functional.linear(x, w, b)) + r,
    "block_quant": block_quant,
    "int4_linear": int4_linear,
    "kl_loss": kl_loss,
    "layernorm_backward": layernorm_backward,
    "lora": lambda x, w, a, b: x @ w.T + 2 * ((x @ a.T) @ b.T),
    "batch_norm": lambda x, w, b: functional.batch_norm(x, None, None, w, b, training=True).relu(),
    "channel_norm": channel_norm,
    "column_softmax": lambda x: x.softmax(0),
    "distances": distances,
    "fp8_linear": fp8_linear,
    "group_norm_nhwc": group_norm_nhwc,
    "linear_layernorm": lambda x, w, r, g, b: functional.layer_norm(x @ w.T + r, g.shape, g, b),
    "max_pool": lambda x: functional.max_pool2d(x, 2),
    "odd_matmul": lambda a, b: a @ b,
    "packed_gate": lambda x, w: swiglu(x @ w.T),
    "variance": lambda x: x.var(),
    "cache_append": lambda keys, slot, k: keys.index_copy_(0, slot, k),
    "histogram": histogram,
    "scatter_add": lambda table, ids, rows: table.index_add_(0, ids, rows),
    "nn": lambda a, b: a @ b,
    "nt": lambda a, b: a @ b.T,
    "tn": lambda a, b: a.T @ b,
    "tt": lambda a, b: a.T @ b.T,
    "norm_linear": lambda x, g, w: rmsnorm(x, g) @ w.T,
    "sgemm": lambda a, b: a @ b,
    "linear_column_sum": lambda x, w: wide((x @ w).relu()).sum(0),
    "linear_head_norm": head_norm,
    "logits_argmax": lambda x, w: (x @ w.T).argmax(1),
    "logits_logsumexp": lambda x, w: wide(x @ w.T).logsumexp(1),
    "logits_max": lambda x, w: wide(x @ w.T).amax(1),
    "logits_sum": lambda x, w: functional.softplus(wide(x @ w.T)).sum(1),
    "nearest_centre": lambda x, c, c2: (c2 - 2 * x @ c.T).argmin(1),
    "relu_attention": lambda q, k, v: (q @ k.mT).relu() @ v,
    "retention": retention,
    "sigmoid_attention": sigmoid_attention,
    "small_mlp": lambda x, w1, w2: functional.gelu(x @ w1) @ w2,
    "attention": attention,
    "causal_attention": lambda q, k, v: attention(q, k, v, q.shape[-2]),
    "decode_attention": attention,
    "softcap_window_attention": lambda q, k, v, window=WINDOW: attention(q, k, v, window, SOFTCAP),
    "batch_norm_gradient": batch_norm_gradient,
    "gate_gradient": gate_gradient,
    "gravity": gravity,
    "heat_steps": heat_steps,
    "loss_gradient": loss_gradient,
    "packed_attention": packed_attention,
    "residual_stack": residual_stack,
    "rotated_key": rotated_key,
    "separable_blur": separable_blur,
    "widened_attention": widened_attention,
    "prefix_sum": lambda x: x.cumsum(0),
    "row_prefixes": lambda x: x.cumsum(1),
    "column_prefixes": lambda x: x.cumsum(0),
    "linear_recurrence": linear_recurrence,
    "selective_scan": selective_scan,
    "sorted_rows": lambda x: x.sort(stable=True).values,
    "sorted_positions": lambda x: x.argsort(stable=True),
    "top_50": lambda x: top(x, 50),
    "top_8": lambda x: top(x, 8),
    "short_sgemm": lambda x, w: x @ w.T,
    "convolution": convolution,
    "convolution_block": lambda x, w, b, r: (convolution(x, w, b) + r).relu(),
    "convolution_gradients": convolution_gradients,
    "stem": lambda x, w: convolution(x, w, stride=2),
    "depthwise": depthwise,
    "causal_convolution": causal_convolution,
    "window_maximum": lambda x: last(functional.max_pool2d(first(x), 3, 2, 1)),
    "window_average": lambda x: last(functional.avg_pool2d(first(x), 3, 2, 1)),
    "window_maximum_gradient": window_maximum_gradient,
    "window_average_gradient": window_average_gradient,
}

#: The references of those that draw random numbers. A peer draws others, so only the size of its
#: result is checked.
KEYED: dict[str, Formula] = {"dropout_norm": dropout_norm_by_key}

#: Rounding decides between near ties, so a position among products is judged by the score there.
SCORES: dict[str, Formula] = {
    "logits_argmax": lambda x, w, at: (wide(x) * w[at]).sum(1),
    "nearest_centre": lambda x, c, c2, at: c2[at] - 2 * (wide(x) * c[at]).sum(1),
}
