"""Builds the graph that is run: calls of the regions' functions, among PyTorch's own nodes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false, make_contiguous_strides_for

from tcc.torch._fallback import Fallback
from tcc.torch._in_place import update
from tcc.torch._partition import Partition
from tcc.torch._program import Program, RegionCall
from tcc.torch._region import RegionFunction
from tcc.torch._report import Report
from tcc.torch._translate import is_host_scalar, is_write_back
from tcc.torch._types import memory_order

aten = torch.ops.aten

# A method takes a third of the time of its operator. A result of tcc's is dense where ATen's need
# not be, so a view of it may have to copy.
_METHODS = {
    aten.view.default: "reshape",
    aten._unsafe_view.default: "reshape",
    aten.expand.default: "expand",
    aten.permute.default: "permute",
    aten.t.default: "t",
    aten.transpose.int: "transpose",
    aten.unsqueeze.default: "unsqueeze",
}


def _is_static(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and all(
        isinstance(n, int) for n in (*x.shape, *x.stride(), x.storage_offset())
    )


def _is_dense(x: Any) -> bool:
    return _is_static(x) and is_non_overlapping_and_dense_or_false(x)


def _require(valid: Any, message: str) -> None:
    """Fails as ATen does: at once on the CPU, and by a device assertion on a GPU."""
    if valid.is_cuda:
        torch._assert_async(valid, message)
    elif not valid:
        raise IndexError(message)


@functools.cache
def _parse(formula: str) -> Callable[..., int]:
    return eval(formula, {})


def _size(formula: str, *symbols: int) -> int:
    return _parse(formula)(*symbols)


class _Assembler:
    def __init__(self, partition: Partition, destinations: dict[Any, Any]) -> None:
        self.partition, self.destinations = partition, destinations
        self.graph = torch.fx.Graph()
        self.program = self.graph.placeholder("program")
        self.made: dict[Any, Any] = {}
        self.exact: set[Any] = set()
        """The results that lie just as they were traced, so that any view of one is one call."""

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.graph.call_function(function, args, kwargs)

    def viewed(self, node: Any) -> Any:
        while node in self.partition.statements and self.partition.is_on_demand(node):
            node = node.args[0]
        return node

    def get(self, node: Any) -> Any:
        if node in self.made:
            return self.made[node]
        if node in self.partition.formulas:
            text, symbols = self.partition.formulas[node]
            formula = f"lambda {', '.join(symbol.name for symbol in symbols)}: {text}"
            made = self.call(_size, formula, *(self.made[symbol] for symbol in symbols))
        elif is_write_back(node) and self.made[node.args[0]] is self.get(node.args[1]):
            made = self.made[node.args[0]]
        elif node.target is update:
            buffer, *args = torch.fx.map_arg(node.args, self.get)
            made = (
                buffer if node in self.destinations else self.graph.call_method("clone", (buffer,))
            )
            self.call(update, made, *args, **torch.fx.map_arg(node.kwargs, self.get))
        elif (
            (base := self.viewed(node)) in self.exact
            and _is_static(view := node.meta["val"])
            and view.dtype == base.meta["val"].dtype
        ):
            offset = view.storage_offset() - base.meta["val"].storage_offset()
            layout = tuple(view.shape), view.stride(), offset
            made = self.graph.call_method("as_strided", (self.made[base], *layout))
        elif node.target in _METHODS and not node.kwargs:
            made = self.graph.call_method(
                _METHODS[node.target], torch.fx.map_arg(node.args, self.get)
            )
        else:
            made = self.graph.node_copy(node, self.get)
        self.made[node] = made
        return made

    def add_inputs(self, placeholders: list[Any]) -> None:
        """The list of inputs is emptied, so that each is freed after its last use."""
        inputs = self.graph.placeholder("inputs")
        for position, node in enumerate(placeholders):
            self.made[node] = self.call(operator.getitem, inputs, position)
        self.graph.call_method("clear", (inputs,))
        for symbol in self.partition.sizes.symbols.values():
            source = self.made[symbol.source]
            is_extent = symbol.axis is not None
            self.made[symbol] = (
                self.graph.call_method("size", (source, symbol.axis)) if is_extent else source
            )

    def result(self, node: Any) -> Any:
        """Autograd lets the caller write to an `_unsafe_view`, but not to the view made for it."""
        is_unsafe = "_unsafe_view" in str(node.meta.get("original_aten"))
        return self.graph.call_method("detach", (self.get(node),)) if is_unsafe else self.get(node)

    def laid_out(self, result: Any, like: Any) -> Any:
        """A contiguous result with its axes in memory's order, as ATen has it."""
        shape, strides, order = tuple(like.shape), like.stride(), memory_order(like)
        if _is_dense(like):
            if order == sorted(order) and strides == make_contiguous_strides_for(shape):
                return result
            # This also gives the strides that lead to no element.
            return self.graph.call_method("as_strided_", (result, shape, strides))
        if order == sorted(order):
            return result
        result = self.graph.call_method("permute", (result, *map(order.index, sorted(order))))
        # Autograd would not let the caller write to a view.
        return self.graph.call_method("detach", (result,))

    def destination(self, node: Any) -> Any:
        """The input that a region's result overwrites, with its axes in the result's order."""
        if node not in self.destinations:
            return None
        buffer, order = self.made[self.destinations[node]], memory_order(node.meta["val"])
        return (
            self.graph.call_method("permute", (buffer, order)) if order != sorted(order) else buffer
        )

    def add_region(self, step: RegionFunction) -> None:
        region = step.region

        def empty(*shape: Any) -> Any:
            return self.call(torch.empty, shape, dtype=torch.uint8, device=region.device)

        arguments = [
            self.graph.call_method("item", (self.get(node),))
            if is_host_scalar(node.meta["val"], region.device)
            else self.get(node)
            for node in region.inputs
        ]
        for symbol in step.symbols:
            arguments.append(empty(self.made[symbol], 0) if symbol.is_size else self.made[symbol])
        if step.marker:
            arguments.append(empty(0))

        out = tuple(map(self.destination, region.outputs))
        placed = step.place(self.destinations) if region.device.type == "cuda" else None
        target = RegionCall(step.function, Fallback(step), placed)
        called = self.call(
            target, self.call(list, arguments), out if any(out) else (), self.program
        )
        for position, node in enumerate(region.outputs):
            if node in self.destinations:
                self.made[node] = self.made[self.destinations[node]]
            else:
                result = self.call(operator.getitem, called, position)
                self.made[node] = self.laid_out(result, node.meta["val"])
                if _is_dense(node.meta["val"]):
                    self.exact.add(node)
        if step.checked:
            operators = " or ".join(sorted({str(node.target) for node in step.checked}))
            valid = self.call(operator.getitem, called, -1)
            self.call(_require, valid, f"index out of range in {operators}")


def assemble(
    module: Any,
    partition: Partition,
    steps: list[Any],
    destinations: dict[Any, Any],
    report: Report,
) -> Program:
    assembler = _Assembler(partition, destinations)
    assembler.add_inputs(module.graph.find_nodes(op="placeholder"))
    for step in steps:
        if isinstance(step, RegionFunction):
            assembler.add_region(step)
        else:
            assembler.get(step)
    assembler.graph.output(torch.fx.map_arg(module.graph.output_node().args[0], assembler.result))
    return Program(module, assembler.graph, report)
