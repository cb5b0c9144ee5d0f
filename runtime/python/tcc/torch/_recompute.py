"""Divides the joint graph into the two passes, so that no test in the backward one is upset.

PyTorch's min-cut saves some values and has the backward pass compute the others again. There they
may get other last bits, since another function has other FMAs, roundings and approximations. That
is harmless unless the value meets something that the forward pass derived from it, in a function
with steps: no element of `x == saved_amax(x)` may then hold, and the gradient is 0 / 0. Exactly
those values are barred from being computed again, and the graph is cut anew.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._functorch import partitioners
from torch.utils.checkpoint import CheckpointPolicy

from tcc.torch._constants import fold_constants
from tcc.torch._translate import (
    aten_name,
    find_rule,
    is_pure,
    is_random,
    is_view,
    mutates,
    tensors_of,
)

# These move, choose or round their operands, which gives the same bits in any function.
_EXACT = """
    _to_copy abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd convert_element_type
    copy flip full full_like gather index lift_fresh_copy masked_fill max maximum min minimum neg
    new_zeros ones relu scalar_tensor stack tril triu where zeros zeros_like
"""
# Beside those with no float result. `exp` is as steep as a step in `exp(x - logsumexp(x))` for a
# large x, and the backward operators compare their operands inside.
_STEPPED = """
    _cdist_backward _pdist_backward _segment_reduce_backward ceil exp exp2 floor floor_divide fmod
    remainder round sign trunc
"""


def _is_real(node: Any) -> bool:
    return any(tensor.is_floating_point() for tensor in tensors_of(node))


def _may_vary(node: Any) -> bool:
    moves = node.target is operator.getitem or is_view(node) or aten_name(node) in _EXACT.split()
    # A softmax subtracts its maximum in one exactly rounded step, or it would itself overflow.
    centres = aten_name(node) == "sub" and "softmax.default" in str(node.meta.get("original_aten"))
    return node.op == "call_function" and _is_real(node) and not moves and not centres


def _has_steps(node: Any) -> bool:
    if aten_name(node) in _STEPPED.split() or node.kwargs.get("rounding_mode"):
        return True
    results = tensors_of(node)
    return any(map(_is_real, node.all_input_nodes)) and not all(
        result.is_floating_point() for result in results
    )


def _union(sets: dict[str, int], nodes: Iterable[Any]) -> int:
    return functools.reduce(operator.or_, (sets.get(node.name, 0) for node in nodes), 0)


def _inconsistent(joint: Any, forward: Any, backward: Any) -> Iterator[Any]:
    """The nodes of `joint` to bar. A node has one name in all three graphs, and a set is an int."""
    in_both = {node.name for node in forward.nodes if node.op == "call_function"}
    in_both &= {node.name for node in backward.nodes if node.op == "call_function"}
    twice = [node for node in joint.nodes if node.name in in_both and _may_vary(node)]
    bit = {node.name: 1 << position for position, node in enumerate(twice)}

    # Which of those each value derives from. No tie with them outlasts a matmul.
    sources: dict[str, int] = {}
    operators = partitioners.get_default_op_list()
    for node in joint.nodes:
        inherited = (
            0 if operators.is_compute_intensive(node) else _union(sources, node.all_input_nodes)
        )
        sources[node.name] = inherited | bit.get(node.name, 0)

    # The same in the backward pass, by way of what it computes and of what was saved.
    fresh: dict[str, int] = {}
    saved = {node.name: sources.get(node.name, 0) for node in backward.find_nodes(op="placeholder")}
    gradients = {node for node in backward.nodes if partitioners._is_tangent(node)}
    for node in backward.nodes:
        if node.op != "call_function":
            continue
        operands = node.all_input_nodes
        again, before = _union(fresh, operands), _union(saved, operands)
        if (both := again & before) and _has_steps(node):
            # The last is enough for all that it derives from.
            while both:
                last = twice[both.bit_length() - 1]
                yield last
                both &= ~sources[last.name]
        if gradients.isdisjoint(operands):
            fresh[node.name], saved[node.name] = again | bit.get(node.name, 0), before
        else:
            gradients.add(node)


def _storages(nodes: Iterable[Any]) -> list[Any]:
    tensors = [tensor for node in nodes for tensor in tensors_of(node)]
    return [x.untyped_storage() for x in tensors if x.layout == torch.strided]


def _merge_repeats(graph: Any) -> None:
    """Each value is then computed, and saved, once. PyTorch's own pass would import Inductor."""
    returned = set(_storages(graph.output_node().all_input_nodes))
    first: dict[tuple[Any, str], Any] = {}
    for node in graph.nodes:
        is_known = aten_name(node) or getattr(node.target, "__module__", None) == "_operator"
        # Any other call that nothing reads is there for its effect.
        if mutates(node) or not (is_known or node.users or node.op != "call_function"):
            first.clear()
        elif (
            is_known
            and not is_random(node)
            and aten_name(node) != "empty"
            and not node.meta.get("unbacked_bindings")
            and returned.isdisjoint(_storages([node]))
        ):
            same = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if same is not node:
                node.replace_all_uses_with(same)
                graph.erase_node(node)


def _hoist(forward: Any) -> None:
    """What is computed only to be saved comes last, so its operands would be stored until then."""
    last_input = forward.graph.find_nodes(op="placeholder")[-1:]
    for node in list(forward.graph.nodes):
        is_for_saving = node.meta.get("partitioner_tag") == "is_backward"
        is_plain = node.op == "call_function" and find_rule(node.target)
        if is_for_saving and is_plain and (earlier := node.all_input_nodes + last_input):
            max(earlier).append(node)


def _written_inputs(joint: Any) -> set[str]:
    """Those that the graph writes to, and those that AOTAutograd writes to after it."""
    graph = joint.graph
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    later = [getattr(result, "mutated_input", None) for result in graph.output_node().meta["desc"]]
    inputs = graph.find_nodes(op="placeholder")
    return {n.args[0].name for n in copies} | {n.name for n in inputs if n.meta["desc"] in later}


def _save_old_values(forward: Any, outputs: int, names: set[str]) -> None:
    """Saves copies of the inputs that are written to, whose old values the backward pass needs."""
    graph = forward.graph
    written = {node for node in graph.nodes if node.name in names}
    first = next(node for node in graph.nodes if node.op != "placeholder")
    copies: dict[Any, Any] = {}

    def preserve(node: Any) -> Any:
        source = node
        while source not in written and isinstance(source, torch.fx.Node) and is_view(source):
            source = source.args[0]
        if source in written and node not in copies:
            with graph.inserting_before(first if node is source else node.next):
                copies[node] = graph.call_function(torch.ops.aten.clone.default, (node,))
            copies[node].meta["val"] = node.meta["val"].clone()
        return copies.get(node, node)

    results = graph.output_node().args[0]
    graph.output_node().args = ((*results[:outputs], *map(preserve, results[outputs:])),)
    forward.recompile()


def divide_passes(joint: Any, inputs: Any, **keywords: Any) -> tuple[Any, Any]:
    """AOTAutograd's `partition_fn`."""
    fold_constants(joint)
    _merge_repeats(joint.graph)
    written = _written_inputs(joint)
    while True:
        with torch._functorch.config.patch(cse=False):
            forward, backward = partitioners.min_cut_rematerialization_partition(
                joint, inputs, **keywords
            )
        barred = [
            node
            for node in _inconsistent(joint.graph, forward.graph, backward.graph)
            if node.meta.get("recompute") != CheckpointPolicy.MUST_SAVE
        ]
        if not barred:
            _save_old_values(forward, keywords["num_fwd_outputs"], written)
            if is_pure(forward.graph):
                _hoist(forward)
            return forward, backward
        for node in barred:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
