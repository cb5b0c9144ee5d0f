"""Dropout with tcc's random numbers, from a key that is drawn from PyTorch's generator."""

import functools
from typing import Any

import torch

from tcc._function import Function, compile
from tcc.torch._translate import Value, Writer, rule

aten = torch.ops.aten


def _keeping(key: object, p: object, shape: object) -> str:
    return f"bernoulli(cast({key}, u32), 1 - {p}, {shape})"


@functools.cache
def _keeper() -> Function:
    return compile(f"def keep(key, like, p): return {_keeping('key', 'p', 'like.shape')}")


@torch.library.custom_op(
    "tcc::keep", mutates_args=(), schema="(Tensor key, float p, SymInt[] shape) -> Tensor"
)
def _keep(key: Any, p: float, shape: list[int]) -> Any:
    return _keeper()(key, key[0].expand(shape), p)


_keep.register_fake(lambda key, p, shape: key.new_empty(shape, dtype=torch.bool))


@rule(torch.ops.tcc.keep.default)
def keep(writer: Writer, key: Value, p: float, shape: Any) -> str:
    return _keeping(key, writer.number(p), writer.numbers(shape))


def native_dropout(x: Any, p: Any, train: bool | None) -> Any:
    if train is False or not isinstance(p, float) or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    key = aten.randint.low(0, 1 << 32, [2], device=x.device)
    # Drawn in the order of memory, in which neighbours share a number of the generator.
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(x)[0]
    kept = _keep(key, p, [x.shape[axis] for axis in order])
    kept = kept.permute([*map(order.index, range(x.ndim))])
    return x * kept * (1 / (1 - p)), kept


def draw_keys_at_once(graph: Any) -> None:
    """One launch then makes all of a graph's keys."""
    users = graph.find_nodes(op="call_function", target=torch.ops.tcc.keep.default)
    keys = [*dict.fromkeys(n.args[0] for n in users if n.args[0].target is aten.randint.low)]
    for key in keys:
        key.meta["is_key"] = True
    if len(keys) < 2 or len({key.meta["val"].device for key in keys}) > 1:
        return
    with graph.inserting_before(keys[0]):
        every = graph.call_function(aten.randint.low, (0, 1 << 32, [len(keys), 2]), keys[0].kwargs)
    every.meta["is_key"] = True
    with (fake := keys[0].meta["val"]).fake_mode:
        every.meta["val"] = fake.new_empty(len(keys), 2)
        for i, key in enumerate(keys):
            key.target, key.args, key.kwargs = aten.select.int, (every, 0, i), {}
            key.meta["val"] = every.meta["val"][i]
