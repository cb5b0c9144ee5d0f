"""The symbolic sizes of a graph, as formulas that are both TX and Python."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tcc.torch._types import example


class Unsupported(Exception):
    """Why a node is left to PyTorch."""


DEPENDS_ON_DATA = "a size depends on the data"


def with_guessed_sizes(graph: Any) -> Iterator[Any]:
    """The nodes that read a tensor whose traced size need not be its real one.

    `_unique`, as in the gradient of `index_fill`, has no rule for its shape, so the tracer runs it
    on zeros. Other such operators get a symbol with no example.
    """
    guessed = set(graph.find_nodes(op="call_function", target=torch.ops.aten._unique.default))
    for node in graph.nodes:
        if not guessed.isdisjoint(node.all_input_nodes):
            yield node
            if getattr(node.meta.get("val"), "ndim", None) != 0:
                guessed.add(node)


@dataclass(frozen=True)
class Symbol:
    """A number that an input of the graph gives: by its value, or by its extent along `axis`."""

    name: str
    source: Any
    axis: int | None
    example: int
    is_size: bool
    """Otherwise it may be negative, and is passed as a run-time scalar."""


_OPERATORS = {
    "Add": " + ",
    "Mul": " * ",
    "FloorDiv": " // ",
    "CleanDiv": " // ",
    "Mod": " % ",
    "PythonMod": " % ",
    "IntTrueDiv": " / ",
    "FloatTrueDiv": " / ",
}
_FUNCTIONS = {"Max": "max", "Min": "min", "ToFloat": "1.0 * ", "Identity": ""}


class Sizes:
    def __init__(self, graph: Any) -> None:
        self.symbols: dict[Any, Symbol] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor) and not value.is_nested:
                for axis, extent in enumerate(value.shape):
                    self._add(extent, node, axis)
        for node in graph.find_nodes(op="placeholder"):
            self._add(node.meta.get("val"), node, None)

    def _add(self, number: Any, source: Any, axis: int | None) -> None:
        if not isinstance(number, torch.SymInt) or example(number) is None:
            return
        expr = number.node.expr
        if not expr.is_number and expr not in self.symbols:
            name = str(expr) if expr.is_Symbol else f"n{len(self.symbols)}"
            is_size = axis is not None or number.node.shape_env.bound_sympy(expr).lower >= 0
            self.symbols[expr] = Symbol(name, source, axis, example(number), bool(is_size))

    def find(self, number: Any) -> Symbol | None:
        """The symbol that stands for all of `number`, unless it can be written in others."""
        if not isinstance(number, torch.SymInt):
            return None
        used: dict[Symbol, None] = {}
        try:
            text = self.spell(number, used)
        except Unsupported:
            return None
        return next((symbol for symbol in used if symbol.name == text), None)

    def spell(self, number: Any, used: dict[Symbol, None]) -> str:
        """A number as an operand. Its symbols are added to `used`."""
        if isinstance(number, torch.SymInt | torch.SymFloat):
            return self._spell(number.node.expr, used)
        if isinstance(number, float) and math.isnan(number):
            return "nan"
        if not isinstance(number, int | float):
            raise Unsupported(f"TX has no {type(number).__name__}")
        return f"({number!r})" if repr(number).startswith("-") else repr(number)

    def _spell(self, expr: Any, used: dict[Symbol, None]) -> str:
        if expr.is_Integer or expr.is_Float:
            return self.spell(int(expr) if expr.is_Integer else float(expr), used)
        kind, operands = type(expr).__name__, expr.args
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and 0 < operands[1] <= 8:
            kind, operands = "Mul", [operands[0]] * int(operands[1])
        is_known = kind in _OPERATORS or kind in _FUNCTIONS
        # A backward graph may be given a product of sizes, and none of its factors.
        if expr in self.symbols and not (is_known and expr.free_symbols <= self.symbols.keys()):
            used[self.symbols[expr]] = None
            return self.symbols[expr].name
        if not is_known:
            raise Unsupported(f"the inputs' sizes do not give it {expr}")
        parts = [self._spell(operand, used) for operand in operands]
        if kind in _OPERATORS:
            return f"({_OPERATORS[kind].join(parts)})"
        return f"({_FUNCTIONS[kind]}({', '.join(parts)}))"
