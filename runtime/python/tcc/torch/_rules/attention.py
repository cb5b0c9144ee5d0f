"""ATen's fused attentions, and their gradients."""

import functools
import math
from typing import Any

import torch

from tcc._core import Spec
from tcc._function import Function
from tcc.torch._sizes import Unsupported
from tcc.torch._translate import Value, Writer, rule
from tcc.torch._types import HALVES, TX_TYPES, example

aten = torch.ops.aten

# Unfused attention stores its scores. Up to this many, that costs no more than a few launches.
_MOST_STORED_SCORES = 1 << 20


@functools.cache
def _fuses_attention(dtype: Any, depth: int, columns: int) -> bool:
    """Asks the compiler."""
    attention = Function("def f(q, k, v): return softmax(q @ k.mT) @ v")
    operands = (Spec(TX_TYPES[dtype], [256, head]) for head in (depth, depth, columns))
    return any(line.startswith("chain") for line in attention.ir("fused", *operands).split("\n"))


def _as_condition(w: Writer, mask: Value) -> tuple[Any, bool]:
    """The `c` of a mask that is `where(c, 0, -inf)`, as ATen makes of a mask of bools, and whether
    each row is known to see a key. If so, cuDNN's finite number does as well as `-inf`."""

    def constant(node: Any) -> Any:
        return node.args[0] if node.target is aten.scalar_tensor.default else None

    node = mask.node
    while node.target in (aten.expand.default, aten.alias.default):
        node = node.args[0]
    sees = node.meta.get("hides_no_row", False)
    if node.target is aten.where.self and (
        sees or list(map(constant, node.args[1:])) == [0, -math.inf]
    ):
        return w.value(node.args[0]), sees
    return None, False


def _is_small(w: Writer, q: Value, k: Value) -> bool:
    count = math.prod(q.shape[:-1]) * k.shape[-2]
    return not w.on_gpu or (isinstance(count, int) and count <= _MOST_STORED_SCORES)


def _require_fused(w: Writer, q: Value, k: Value, v: Value, dropout: float, causal: bool) -> None:
    if dropout != 0:
        raise Unsupported("it draws random numbers")
    heads = example(q.shape[-1]), example(v.shape[-1])
    if not _is_small(w, q, k) and not _fuses_attention(q.dtype, *heads):
        raise Unsupported(
            "PyTorch has a fused kernel for this type and head size, and tcc has none"
        )
    is_flash = w.on_gpu and "flash" in str(w.node.target)
    if is_flash and causal and w.number(q.shape[-2]) != w.number(k.shape[-2]):
        raise Unsupported("its causal mask ends at the last key, and does not begin at the first")


def _per_query_head(w: Writer, q: Value, x: Value) -> str:
    heads, own = w.number(q.shape[-3]), w.number(x.shape[-3])
    text = x.rounded()
    return text if heads == own else f"repeat_interleave({text}, {heads} // {own}, -3)"


def _scaling(w: Writer, q: Value, scale: Any) -> str:
    return f"/ sqrt({w.number(q.shape[-1])})" if scale is None else f"* {w.number(scale)}"


def _score(w: Writer, q: Value, k: Value, mask: Any, causal: bool, scale: Any) -> tuple[str, str]:
    """The scores, and where a row sees a key, unless each row is known to see one."""
    scores = f"{q} @ {_per_query_head(w, q, k)}.mT {_scaling(w, q, scale)}"
    conditions, visible, sees = [], [], mask is None
    if causal:
        rows, columns = w.number(q.shape[-2]), w.number(k.shape[-2])
        conditions.append(w.let("causal", f"arange({rows})[:, None] >= arange({columns})"))
    if mask is not None:
        condition, sees = (mask, False) if mask.dtype == torch.bool else _as_condition(w, mask)
        if condition is None:
            scores += f" + {mask}"
            visible.append(f"({mask} != -inf)")
        else:
            conditions.append(str(condition))
    if conditions:
        scores = f"where({' & '.join(conditions)}, {scores}, -inf)"
    return w.let("scores", scores), "" if sees else " & ".join(conditions + visible)


def _attention(
    w: Writer, q: Value, k: Value, v: Value, mask: Any, dropout: float, causal: bool, scale: Any
) -> list[str | None]:
    _require_fused(w, q, k, v, dropout, causal)
    if any(user.users and user.args[1] != 0 for user in w.node.users):
        raise Unsupported("its backward pass needs results that only PyTorch's kernel has")
    scores, visible = _score(w, q, k, mask, causal, scale)
    weights = f"softmax({scores})"
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        weights += f".to({w.type})"
    result = f"{weights} @ {_per_query_head(w, q, v)}"
    if visible:
        # A row that is all masked out is 0 to ATen, and NaN to TX.
        result = f"where(any({visible}, -1, True), {result}, 0)"
    return [result, *[None] * (len(w.node.meta["val"]) - 1)]


@rule(aten._scaled_dot_product_flash_attention, aten._scaled_dot_product_flash_attention_for_cpu)
def _flash_attention(
    w: Writer,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0,
    causal: bool = False,
    _debug: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> list[str | None]:
    return _attention(w, q, k, v, attn_mask, dropout, causal, scale)


@rule(aten._scaled_dot_product_efficient_attention, aten._scaled_dot_product_cudnn_attention)
def _biased_attention(
    w: Writer,
    q: Value,
    k: Value,
    v: Value,
    bias: Any,
    _logsumexp: bool,
    dropout: float = 0,
    causal: bool = False,
    _debug: bool = False,
    *,
    scale: Any = None,
) -> list[str | None]:
    return _attention(w, q, k, v, bias, dropout, causal, scale)


@rule(
    aten._scaled_dot_product_flash_attention_backward,
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
    aten._scaled_dot_product_efficient_attention_backward,
    aten._scaled_dot_product_cudnn_attention_backward,
)
def _attention_backward(
    w: Writer, g: Value, q: Value, k: Value, v: Value, *_: Any, **__: Any
) -> list[str | None]:
    """The four forms have the same names for what matters, in different places."""
    given = w.node.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
    mask, out, logsumexp = torch.fx.map_arg(
        (given.get("attn_bias", given.get("attn_mask")), given["out"], given["logsumexp"]), w.value
    )
    _require_fused(w, q, k, v, given["dropout_p"], given["is_causal"])
    if q.dtype not in HALVES:
        raise Unsupported("the saved sums fit only the very bits of PyTorch's scores")
    if not _is_small(w, q, k):
        raise Unsupported("PyTorch's kernel has five products, where tcc's have seven")

    scores, _sees = _score(w, q, k, mask, given["is_causal"], given["scale"])
    # Some forms pad the rows. One that is all masked out may have an infinite sum, and no weights.
    shift = w.let("shift", f"{logsumexp}.flatten(2)[..., :{w.number(q.shape[-2])}, None]")
    weights = w.let("weights", f"exp({scores} - where(isinf({shift}), inf, {shift}))")
    change = f"{g} @ {_per_query_head(w, q, v)}.mT - sum({g.rounded()} * {out.rounded()}, -1, True)"
    slopes = w.let(
        "slopes", f"({weights} * ({change}) {_scaling(w, q, given['scale'])}).to({w.type})"
    )

    def per_own_head(text: str) -> str:
        heads, own = w.number(q.shape[-3]), w.number(k.shape[-3])
        return text if heads == own else f"sum(({text}).unflatten(-3, ({own}, -1)), -3)"

    return [
        f"{slopes} @ {_per_query_head(w, q, k)}",
        per_own_head(f"{slopes}.mT @ {q}"),
        per_own_head(f"{weights}.to({w.type}).mT @ {g}"),
        None,
    ]
