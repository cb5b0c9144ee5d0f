"""Runs a region's nodes in PyTorch, in the place of a function that the compiler has failed on."""

import operator
from dataclasses import dataclass
from typing import Any

import torch

from tcc.torch._region import RegionFunction
from tcc.torch._translate import computes
from tcc.torch._types import memory_order


@dataclass(frozen=True)
class _Named:
    name: str


@dataclass(frozen=True)
class _Number:
    type: Any
    formula: Any


@dataclass(frozen=True)
class _Blank:
    """A tensor of which the region only needs the shape."""

    shape: list[Any]
    dtype: Any
    device: Any


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Blank([*map(_describe, value.shape)], value.dtype, value.device)
    return _Number(value.node.pytype, value.node.expr) if hasattr(value, "node") else value


def _find_operator(name: str) -> Any:
    # A result of tcc's is dense where ATen's need not be.
    if name in ("aten.view.default", "aten._unsafe_view.default"):
        return torch.reshape
    is_item = name == str(operator.getitem)
    return operator.getitem if is_item else operator.attrgetter(name)(torch.ops)


class Fallback:
    """Takes and gives what `step.function` does. It holds no node, so it can be pickled."""

    def __init__(self, step: RegionFunction) -> None:
        region = step.region
        own = {*region.inputs, *region.nodes}

        def refer(node: Any) -> Any:
            return _Named(node.name) if node in own else _describe(node.meta["val"])

        expressions = {symbol: expr for expr, symbol in step.sizes.symbols.items()}
        self.inputs = [(node.name, _describe(node.meta["val"])) for node in region.inputs]
        self.symbols = [(expressions[symbol], symbol.is_size) for symbol in step.symbols]
        self.calls = [
            (node.name, str(node.target), torch.fx.map_arg((node.args, node.kwargs), refer))
            for node in region.nodes
        ]
        self.outputs = [(node.name, memory_order(node.meta["val"])) for node in region.outputs]
        self.computing = [(node.name, str(node.target)) for node in region.nodes if computes(node)]
        self.checks = bool(step.checked)

    def __call__(self, arguments: list[Any], out: tuple[Any, ...]) -> list[Any]:
        values, sizes = dict[str, Any](), dict[Any, Any]()
        for (name, like), value in zip(self.inputs, arguments):
            # A scalar of the host is passed as a number.
            values[name] = torch.as_tensor(value, dtype=like.dtype, device=like.device)
            extents = zip(like.shape, values[name].shape)
            sizes |= {n.formula: size for n, size in extents if isinstance(n, _Number)}
        for (formula, is_size), value in zip(self.symbols, arguments[len(self.inputs) :]):
            sizes[formula] = len(value) if is_size else value

        def get(x: Any) -> Any:
            if isinstance(x, _Blank):
                return torch.empty([*map(get, x.shape)], dtype=x.dtype, device=x.device)
            if isinstance(x, _Number):
                return x.type(x.formula.subs(sizes))
            return values[x.name] if isinstance(x, _Named) else x

        for name, target, operands in self.calls:
            args, kwargs = torch.fx.node.map_aggregate(operands, get)
            values[name] = _find_operator(target)(*args, **kwargs)

        results = [
            values[name].permute(order).clone(memory_format=torch.contiguous_format)
            for name, order in self.outputs
        ]
        for destination, result in zip(out, results):
            if destination is not None:
                destination.copy_(result)
        # PyTorch has made its own checks.
        return results + [torch.tensor(True)] * self.checks
