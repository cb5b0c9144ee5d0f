"""Writes to a graph's inputs where they lie.

AOTAutograd turns a write to an input into a new value, which a `copy_` at the end writes back. A
token's keys would then cost two copies of the whole cache. Here a region stores a new value
straight into the input, and touches only the rows that a scatter changes. Any other write to a
part becomes an `update` for PyTorch, which needs no copy if nothing reads the old value after it.
"""

import math
import operator
from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tcc.torch._partition import Region
from tcc.torch._translate import aten_name, is_view, is_write_back

aten = torch.ops.aten

# Each with the view that it writes to, whose arguments it has after its second.
_THROUGH_A_VIEW = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_INDEXED = """
    index_add index_copy index_fill index_put masked_scatter scatter scatter_add scatter_reduce
"""


def update(buffer: Any, views: Any, write: Any, *args: Any, **kwargs: Any) -> None:
    """In a graph that is not yet assembled, it stands for a copy of `buffer` that is so updated."""
    part = buffer
    for view, *arguments in views:
        part = view(part, *arguments)
    write(part, *args, **kwargs)


def _base_of(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def _writes_a_part(node: Any) -> bool:
    if node.target in _THROUGH_A_VIEW:
        return not node.kwargs
    return aten_name(node) in _INDEXED.split() and "unsafe" not in node.target._overloadname


def _is_view_of(node: Any, base: Any, views: list[tuple[Any, ...]]) -> bool:
    for view in reversed(views):
        if node.kwargs or (node.target, *node.args[1:]) != view:
            return False
        node = node.args[0]
    return node is base


def _turn_into_update(node: Any) -> None:
    """`x[i][j] = y` is a scatter into `x` of a scatter into `x[i]`. It becomes one update."""
    buffer, inner = node.args[0], node
    views: list[tuple[Any, ...]] = []
    while inner.target in _THROUGH_A_VIEW:
        views.append((_THROUGH_A_VIEW[inner.target], *inner.args[2:]))
        inner = inner.args[1]
        is_nested = len(inner.users) == 1 and _writes_a_part(inner)
        if not (is_nested and _is_view_of(inner.args[0], buffer, views)):
            arguments, keywords = (aten.copy_.default, inner), {}
            break
    else:
        write = getattr(getattr(aten, f"{aten_name(inner)}_"), inner.target._overloadname)
        arguments, keywords = (write, *inner.args[1:]), inner.kwargs
    node.meta["operator"] = node.target
    node.target, node.args, node.kwargs = update, (buffer, tuple(views), *arguments), keywords


def _escaping(graph: Any, write_back: Any) -> set[Any]:
    """What must outlive `write_back`, and so cannot lie in its input's memory."""
    copies = graph.find_nodes(op="call_function", target=write_back.target)
    sources = [node.args[1] for node in copies if node is not write_back]
    return set(map(_base_of, [*graph.output_node().all_input_nodes, *sources]))


def _stays_a_scatter(node: Any, write_back: Any) -> bool:
    """Whether a region that takes `node` is sure to get the input as its destination."""
    buffer = write_back.args[0]
    return (
        node.target not in _THROUGH_A_VIEW
        and node.args[0] is buffer
        and set(buffer.users) == {node, write_back}
        and _is_laid_out_alike(node.meta["val"], buffer.meta["val"])
    )


def make_updates(graph: Any, kept: Container[Any], taken: Container[Any]) -> Iterator[Any]:
    """Rewrites each chain of writes to parts that leads from an input to its write-back."""
    for write_back in list(filter(is_write_back, graph.nodes)):
        chain, (buffer, node, *_) = [], write_back.args
        while _writes_a_part(node) and node not in kept:
            chain.append(node)
            node = node.args[0]
        if chain and chain[0] in taken and _stays_a_scatter(chain[0], write_back):
            continue
        if chain and node is buffer and _escaping(graph, write_back).isdisjoint(chain):
            for node in chain:
                _turn_into_update(node)
                yield node


def _is_laid_out_alike(a: Any, b: Any) -> bool:
    return (a.dtype, a.device, a.is_neg()) == (b.dtype, b.device, b.is_neg()) and all(
        statically_known_true(sym_eq(*pair))
        for pair in ((a.shape, b.shape), (a.stride(), b.stride()))
    )


def _reads(step: Any) -> Iterable[Any]:
    if isinstance(step, Region):
        return step.inputs
    return [step.args[1]] if is_write_back(step) else step.all_input_nodes


def _may_alias(step: Any) -> bool:
    """Whether its result may be an operand's memory, though no schema says so."""
    if isinstance(step, Region) or step.target in (update, operator.getitem):
        return False
    return not aten_name(step) or aten_name(step).startswith("unsafe_")


def find_destinations(graph: Any, steps: list[Any]) -> dict[Any, Any]:
    """For each update or result of a region that may overwrite another node's memory, that node."""
    last_read: dict[Any, float] = {}
    for time, step in enumerate(steps):
        for base in map(_base_of, _reads(step)):
            last_read[base] = max(last_read.get(base, 0), math.inf if _may_alias(step) else time)

    write_backs = list(filter(is_write_back, graph.nodes))
    returned = set(map(_base_of, graph.output_node().all_input_nodes))
    buffers = {node.args[1]: node.args[0] for node in write_backs if node.args[1] not in returned}
    destinations = {}
    for time, step in enumerate(steps):
        if isinstance(step, Region):
            for node in step.outputs:
                buffer = buffers.get(node)
                if (
                    buffer
                    and last_read.get(buffer, 0) <= time
                    and _is_laid_out_alike(node.meta["val"], buffer.meta["val"])
                ):
                    destinations[node] = buffer
        elif step.target is update:
            buffer, others = step.args[0], list[Any]()
            torch.fx.map_arg((step.args[1:], step.kwargs), others.append)
            if last_read[buffer] == time and buffer not in map(_base_of, others):
                destinations[step] = buffer
    return destinations
