"""Works out the integers and bools that no input decides, such as positions and masks.

A model that is traced cannot look at its mask, so it builds the most general one: `transformers`
finds where packed sequences begin by a scan of `arange`, and masks attention that sees every key.
What turns out to be the same everywhere becomes a `full`, a mask that hides nothing or only later
keys leaves the attention, and an index that is in range needs no check.
"""

import contextlib
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import _disable_current_modes

from tcc.torch._translate import aten_name, find_rule, is_pure, is_view, tensors_of

aten = torch.ops.aten

# What one graph may spend on this. It covers a few masks of 8192 by 8192.
_MOST_BYTES = 1 << 29


def _compact(x: Any) -> Any:
    """With each repeated axis cut to one element."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def _bounds(x: Any) -> list[int]:
    numbers = x.view(torch.uint8) if x.dtype == torch.bool else x
    return [numbers.min().item(), numbers.max().item()]


def _evaluate(node: Any, known: dict[Any, Any], most_bytes: int) -> Any:
    """On the CPU, which gives the same integers as any device."""
    fake = node.meta.get("val")
    if (
        not isinstance(fake, torch.Tensor)
        or fake.dtype not in (torch.bool, torch.int32, torch.int64)
        or not all(isinstance(extent, int) and extent for extent in fake.shape)
        or not find_rule(node.target)
        or "empty" in aten_name(node)
        or not all(operand in known for operand in node.all_input_nodes)
    ):
        return None
    values, shape = {operand: known[operand] for operand in node.all_input_nodes}, fake.shape
    if torch.Tag.pointwise in node.target.tags:
        values = {operand: _compact(value) for operand, value in values.items()}
        shape = torch.broadcast_shapes(*(value.shape for value in values.values()))
    target = aten.reshape if aten_name(node) in ("view", "_unsafe_view") else node.target
    if (target is aten.reshape or not is_view(node)) and math.prod(
        shape
    ) * fake.itemsize > most_bytes:
        return None
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.get)
    if any(argument.name == "device" for argument in node.target._schema.arguments):
        kwargs = {**kwargs, "device": "cpu"}
    # Such as an index that is out of range: the call will report it.
    with contextlib.suppress(RuntimeError, IndexError):
        return target(*args, **kwargs).expand(fake.shape)
    return None


def _fill(node: Any, value: float, device: Any) -> None:
    fake = node.meta["val"]
    node.target, node.args = aten.full.default, (list(fake.shape), value)
    node.kwargs = {"dtype": fake.dtype, "device": device}
    if device != fake.device:
        with fake.fake_mode:
            node.meta["val"] = torch.empty(fake.shape, **node.kwargs)


def _move_scalar(module: Any, node: Any) -> None:
    """`x[i] = 1` makes a tensor on the host, which each call would copy and read back."""
    devices = {tensor.device for user in node.users for tensor in tensors_of(user)}
    is_filler = all(user.target is aten.fill.Tensor for user in node.users)
    if (
        node.args[0].op == "get_attr"
        and node.meta["val"].ndim == 0
        and is_filler
        and len(devices) == 1
    ):
        constant = getattr(module, node.args[0].target)
        if constant.device.type == "cpu" and not constant.is_complex():
            _fill(node, constant.item(), devices.pop())


def _condition_of(mask: Any) -> Any:
    """The `where(c, 0, low)` that `scaled_dot_product_attention` makes of a mask of bools."""
    while aten_name(mask) in ("expand", "alias", "detach"):
        mask = mask.args[0]
    _, maker = (mask.meta.get("source_fn_stack") or [("", None)])[-1]
    is_atens = aten_name(mask) == "where" and maker is F.scaled_dot_product_attention
    return mask if is_atens and mask.args[1].args == (0,) else None


def _unmask(node: Any, known: dict[Any, Any], patterns: dict[Any, str]) -> None:
    """Of a fused attention or its gradient."""
    named = node.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
    role = "attn_bias" if "attn_bias" in named else "attn_mask"
    if not named.get(role) or named["is_causal"] or not (mask := _condition_of(named[role])):
        return
    if (condition := mask.args[0]) not in known:
        return
    if condition not in patterns:
        sees = _compact(torch.atleast_2d(known[condition]))
        is_lower = sees.shape[-1] == sees.shape[-2] and sees.equal(torch.ones_like(sees).tril())
        patterns[condition] = (
            "all" if sees.all() else "lower" if is_lower else "some" if sees.any(-1).all() else ""
        )
    if patterns[condition] == "some":
        mask.meta["hides_no_row"] = True
    elif patterns[condition]:
        named |= {role: None, "is_causal": patterns[condition] == "lower"}
        parameters = node.target._schema.arguments
        node.args = tuple(named[p.name] for p in parameters if not p.kwarg_only)
        node.kwargs = {p.name: named[p.name] for p in parameters if p.kwarg_only}


def fold_constants(module: Any) -> None:
    """Also gives each such node the `bounds` of its elements."""
    graph, budget = module.graph, _MOST_BYTES
    if not is_pure(graph):
        return
    known: dict[Any, Any] = {}
    patterns: dict[Any, str] = {}
    with _disable_current_modes():
        for node in graph.nodes:
            if node.target is aten.lift_fresh_copy.default:
                _move_scalar(module, node)
            if aten_name(node).startswith("_scaled_dot_product"):
                _unmask(node, known, patterns)
            if (value := _evaluate(node, known, budget)) is None:
                continue
            low, high = node.meta["bounds"] = _bounds(_compact(value))
            known[node] = value.new_full((), low).expand(value.shape) if low == high else value
            if not is_view(node):
                budget -= _compact(known[node]).nbytes
                if low == high and node.all_input_nodes and node.meta["val"].is_contiguous():
                    _fill(node, low, node.meta["val"].device)
    graph.eliminate_dead_code()
