"""A region as one TX function, and what must be passed to it."""

import itertools
import re
from typing import Any

from tcc._core import Spec
from tcc._errors import CompileError
from tcc._function import Function, Options
from tcc.torch._partition import Partition, Region
from tcc.torch._sizes import Symbol
from tcc.torch._translate import is_host_scalar, name_of
from tcc.torch._types import TX_TYPES, example_spec, memory_order, offset_of


class Refused(Exception):
    """The compiler does not take `nodes` as they were translated."""

    def __init__(self, nodes: list[Any], reason: str) -> None:
        self.nodes, self.reason = nodes, reason


class RegionFunction:
    """The parameters are the region's inputs, then `symbols`, then a `marker` if there is need.

    A size that no input has as an extent is passed as an empty tensor, `u8[size, 0]`, and a region
    with no tensors learns its device from the marker, `u8[0]`. The results are the outputs, each
    with its axes in ATen's order of memory, then whether all is well if anything is `checked`.
    """

    def __init__(self, name: str, region: Region, partition: Partition, options: Options) -> None:
        self.region, self.sizes = region, partition.sizes
        self.parameters: list[str] = []
        self.example: list[Spec | float] = []
        self.bound: set[Symbol] = set()
        self.body: list[tuple[str, Any]] = []
        statements = {node: partition.statements[node] for node in region.nodes}

        for node in region.inputs:
            self._add_input(node)
        used = {symbol: None for statement in statements.values() for symbol in statement.symbols}
        self.symbols = [symbol for symbol in used if symbol not in self.bound]
        for symbol in self.symbols:
            if symbol.is_size:
                self._add(
                    f"{symbol.name}_as_shape: u8[{symbol.name}, 0]", Spec("u8", [symbol.example, 0])
                )
            else:
                self._add(f"{symbol.name}: i64", symbol.example)
        self.marker = not any(isinstance(argument, Spec) for argument in self.example)
        if self.marker:
            self._add("device: u8[0]", Spec("u8", [0]))

        self.checked = [node for node, statement in statements.items() if statement.checks]
        valid = ""
        for node, statement in statements.items():
            self.body += [(line, node) for line in statement.lines]
            for check in statement.checks:
                self.body.append((f"valid = {valid}{check}", node))
                valid = "valid & "
        results = [self._lay_out(node) for node in region.outputs] + ["valid"] * bool(self.checked)

        self.head = [f"def {name}(", *(f"    {parameter}," for parameter in self.parameters), "):"]
        self.body.append((f"return {', '.join(results)}", None))
        self.results = self._try_out()
        self.function = Function(self._join(self.body), f"{name}.tx", options)

    def place(self, destinations: dict[Any, Any]) -> tuple[list[Spec | float], list[Spec]]:
        """The example and its results on their GPU, sharing memory as they will in a call."""
        gpu, apart = self.region.device.index, itertools.count(1 << 40, 1 << 40)
        starts = dict(zip(self.region.inputs, apart))

        def place(x: Any, node: Any) -> Any:
            if not isinstance(x, Spec):
                return x
            start = starts[node] + offset_of(node.meta["val"]) if node in starts else next(apart)
            return Spec(x.dtype, x.shape, x.strides, start, gpu)

        arguments = itertools.zip_longest(self.example, self.region.inputs)
        results = itertools.zip_longest(self.results, map(destinations.get, self.region.outputs))
        return [place(*pair) for pair in arguments], [place(*pair) for pair in results]

    def _add(self, parameter: str, argument: Spec | float) -> None:
        self.parameters.append(parameter)
        self.example.append(argument)

    def _add_input(self, node: Any) -> None:
        tensor, name = node.meta["val"], name_of(node)
        dtype = TX_TYPES[tensor.dtype]
        if is_host_scalar(tensor, self.region.device):
            self._add(f"{name}: {'f64' if tensor.is_floating_point() else 'i64'}", 1)
            self.body.append((f"{name} = cast({name}, {dtype})", None))
            return
        extents = []
        for axis, extent in enumerate(tensor.shape):
            if (symbol := self.sizes.find(extent)) and symbol.is_size:
                self.bound.add(symbol)
                extents.append(symbol.name)
            else:
                extents.append(str(extent) if str(extent).isdigit() else f"{name}_size{axis}")
        self._add(f"{name}: {dtype}[{', '.join(extents) or '()'}]", example_spec(tensor))

    def _lay_out(self, node: Any) -> str:
        order = memory_order(node.meta["val"])
        return name_of(node) + (f".permute{tuple(order)}" if order != sorted(order) else "")

    def _join(self, body: list[tuple[str, Any]]) -> str:
        return "\n".join([*self.head, *(f"    {line}" for line, _ in body), ""])

    def _try_out(self) -> list[Spec]:
        """Types the example, asserting that each value has ATen's type and shape.

        What fails here can still go to PyTorch, which is too late once the function is called.
        """
        body = []
        for line, node in self.body:
            body.append((line, node))
            if node and line.startswith(f"{name_of(node)} = "):
                name, spec = name_of(node), example_spec(node.meta["val"])
                agrees = f"{name}.dtype == {spec.dtype} and {name}.shape == {spec.shape}"
                body.append((f'assert {agrees}, "TX gives it another type or shape"', node))
        try:
            return Function(self._join(body)).results(*self.example)
        except CompileError as error:
            place = re.match(r".*?:(\d+):\d+: error: (.*)", str(error))
            index = int(place[1]) - len(self.head) - 1 if place else -1
            node = body[index][1] if 0 <= index < len(body) else None
            reason = place[2] if place else str(error)
            raise Refused([node] if node else self.region.nodes, reason) from None
