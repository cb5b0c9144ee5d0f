"""What the backend made of one graph."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tcc._core import Spec
from tcc._function import Function


class Leftover(NamedTuple):
    """A node that PyTorch runs."""

    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Report:
    """Counts are of compute nodes: views and arithmetic on sizes cost nothing, and are left out."""

    kind: str
    """`inference`, `forward` or `backward`; or `eager`, for one that PyTorch runs untraced."""
    functions: list[Function]
    """One for each region."""
    examples: list[list[Spec | float]]
    """Arguments for each of the functions, with the sizes of the call that was traced."""
    taken: int
    left: list[Leftover]
    cached: bool = False
    """Whether the graph came from the cache on disk."""

    @property
    def source(self) -> str:
        """The TX of every region."""
        return "\n".join(function.source for function in self.functions)

    def explain(self) -> str:
        """The kernels of every region, as `Function.explain` reports them."""
        return "\n".join(f.explain(*example) for f, example in zip(self.functions, self.examples))

    def __str__(self) -> str:
        regions = f"{len(self.functions)} region{'s' * (len(self.functions) != 1)}"
        total = self.taken + len(self.left)
        lines = [f"{self.kind} graph: tcc took {self.taken} of {total} compute nodes, in {regions}"]
        lines[0] += ", from the cache" * self.cached
        for (operator, reason), count in Counter(left[1:] for left in self.left).items():
            lines.append(f"  left to PyTorch: {count} x {operator}: {reason}")
        return "\n".join(lines)
