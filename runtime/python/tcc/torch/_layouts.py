"""Finds the results whose place in their storage matters, and which tcc could not lay out so.

A result of tcc's is dense, in ATen's order of axes. One of ATen's may have gaps or an offset:
`copy` and the `*_scatter` operators keep their operand's whole storage. Most readers cannot tell.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tcc.torch._translate import aten_name, find_rule, is_view
from tcc.torch._types import is_dense

_KEEP_STORAGE = (
    "copy",
    "select_scatter",
    "slice_scatter",
    "diagonal_scatter",
    "as_strided_scatter",
)
_READ_STORAGE = (
    "as_strided",
    "_reshape_alias",
    "resize",
    "set",
    "sym_stride",
    "sym_storage_offset",
)
# Whoever runs these, the result's strides are the traced ones. A global pooling restrides a `mean`,
# and autograd restrides the others.
_LAID_OUT_AS_TRACED = ("mean", "new_zeros", "new_empty_strided")


def _has_storage(value: Any) -> bool:
    return isinstance(value, FakeTensor) and value.layout == torch.strided


def _fills_its_storage(tensor: Any) -> bool:
    if not _has_storage(tensor):
        return True
    return guard_or_false(tensor.untyped_storage().nbytes() == tensor.numel() * tensor.itemsize)


def _has_its_operands_storage(node: Any) -> bool:
    """Or a copy of all of it, which the traced result does not always show."""
    return is_view(node) or aten_name(node) in _KEEP_STORAGE


def _is_foreign(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OperatorBase) and not aten_name(node)


def _returned(graph: Any) -> Iterator[Any]:
    """The outputs, but for those that are only copied back into an input."""
    output = graph.output_node()
    roles = output.meta.get("desc") or []
    for position, node in enumerate(torch.utils._pytree.tree_leaves(output.args)):
        if position >= len(roles) or type(roles[position]).__name__ != "InputMutationAOTOutput":
            yield node


def _with_known_storage(graph: Any) -> set[Any]:
    """The nodes that fill a storage of the graph's own making, as a result of tcc's would."""
    known = set()
    for node in graph.nodes:
        inherits = _has_its_operands_storage(node) and node.args[0] in known
        if inherits or aten_name(node) in _LAID_OUT_AS_TRACED:
            value = node.meta.get("val")
            if _has_storage(value) and is_dense(value) and _fills_its_storage(value):
                known.add(node)
    return known


def needing_their_storage(graph: Any) -> Iterator[Any]:
    """The nodes that have a rule, but must be PyTorch's."""
    with_gaps = set()
    for node in graph.nodes:
        inherits = _has_its_operands_storage(node) and node.args[0] in with_gaps
        if inherits or not _fills_its_storage(node.meta.get("val")):
            with_gaps.add(node)

    seen, known = with_gaps.intersection(_returned(graph)), _with_known_storage(graph)
    for node in reversed(graph.nodes):
        if node in known:
            continue
        if aten_name(node).startswith(_READ_STORAGE):
            # Gaps or none: no guard holds an input to the storage that it was traced with.
            seen.update(node.all_input_nodes)
            if find_rule(node.target):
                yield node
        elif _is_foreign(node):
            seen.update(with_gaps.intersection(node.all_input_nodes))
        elif node in seen and _has_its_operands_storage(node):
            seen.add(node.args[0])
            if not is_view(node) and find_rule(node.target):
                yield node


def writing_loses_storage(graph: Any) -> bool:
    """Whether AOTAutograd would make a tensor of Dynamo's graph dense where that can be seen.

    It turns `x.mul_(2)` into `x * 2`, which has none of the gaps of `x`. An input is written back.
    """
    is_read = any("as_strided" in str(node.target) for node in graph.nodes)
    storages = set()
    for node in graph.nodes:
        tensor = node.meta.get("example_value")
        if not _has_storage(tensor) or tensor.untyped_storage() in storages:
            continue
        storages.add(tensor.untyped_storage())
        is_written = not tensor.is_inference() and tensor._version > 0
        if is_written and (is_read or node.op != "placeholder") and not _fills_its_storage(tensor):
            return True
    return False
