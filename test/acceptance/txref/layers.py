"""Norms, losses and attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from txref.folds import log_softmax, softmax
from txref.pointwise import where
from txref.randomness import dropout
from txref.tensor import INTS, Tensor, define, promote, real
from txref.views import chunk


@define("layer_norm")
def layer_norm(x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    y = rms_norm(x - x.mean(-1, True), weight, eps)
    return y if bias is None else y + bias


@define("rms_norm")
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6) -> Tensor:
    y = x * ((x * x).mean(-1, True) + eps).rsqrt()
    return y if weight is None else y * weight


@define("linear")
def linear(x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    return x @ weight.T if bias is None else x @ weight.T + bias


@define("glu")
def glu(x: Tensor, axis: int = -1) -> Tensor:
    value, gate = chunk(x, 2, axis)
    return value * gate.sigmoid()


@define("one_hot")
def one_hot(ids: Tensor, num_classes: int, dtype: str = "i64") -> Tensor:
    return Tensor(ids.data[..., None] == np.arange(num_classes), dtype)


@define("vector_norm")
def vector_norm(x: Tensor, ord: float = 2, axis: Any = None, keepdims: bool = False) -> Tensor:
    norm = np.linalg.vector_norm(x.data * 1.0, ord=ord, axis=axis, keepdims=keepdims)
    return Tensor(norm, real(x.dtype))


@define("group_norm")
def group_norm(
    x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    y = layer_norm(x.reshape(x.shape[0], num_groups, -1), eps=eps).reshape(x.shape).moveaxis(1, -1)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).moveaxis(-1, 1)


@define("cross_entropy")
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0,
) -> Tensor:
    classes, are_classes = logits.shape[-1], target.dtype in INTS
    shares = one_hot(target, classes).data if are_classes else target.data
    shares = shares * (1 - label_smoothing) + label_smoothing / classes
    losses = -np.sum(shares * log_softmax(logits).data, -1, where=shares != 0)
    counts = target.data != ignore_index if are_classes else np.ones(losses.shape, bool)
    if are_classes:
        losses = np.where((target.data >= 0) & (target.data < classes), losses, np.nan)
    losses = np.where(counts, losses, 0)
    reduced = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counts.sum()}
    return Tensor(reduced[reduction], logits.dtype if are_classes else promote(logits, target))


@define("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
    dropout_key: Any = None,
) -> Tensor:
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.data @ k.mT.data * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        mask = attn_mask.data
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:]) > 0, scores, -np.inf)
    weights = where((scores > -np.inf).any(-1, keepdims=True), softmax(Tensor(scores, q.dtype)), 0)
    return (dropout(weights, dropout_p, dropout_key) if dropout_p else weights) @ v
