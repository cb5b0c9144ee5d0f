"""One ATen node as lines of TX. The rules are in _rules/; this is what they are written with."""

import enum
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from tcc.torch._sizes import DEPENDS_ON_DATA, Sizes, Symbol, Unsupported
from tcc.torch._types import HALVES, TX_TYPES, example

MAX_RANK = 8
MAX_OPERANDS = 48
NO_RULE = "TX has no such operation"

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}


def rule(*operators: Any) -> Callable[[Rule], Rule]:
    """Registers a function of a `Writer` and the operator's arguments, with a `Value` for a tensor.

    It returns the result's TX, or a list with that of each result, or None where it has none.
    """

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def find_rule(target: Any) -> Callable[..., Any] | None:
    return RULES.get(target) or RULES.get(getattr(target, "overloadpacket", None))


def aten_name(node: Any) -> str:
    """Such as "add". It is empty unless the operator is ATen's or one of PyTorch's primitives."""
    is_own = getattr(node.target, "namespace", None) in ("aten", "prims")
    return node.target.overloadpacket.__name__ if is_own else ""


def name_of(node: Any) -> str:
    """A number at the end keeps a node called `sum` from hiding the function."""
    name = node.name.replace("_scaled_dot_product", "sdp")
    return name if name.rpartition("_")[2].isdigit() else f"{name}_0"


def tensors_of(node: Any) -> list[Any]:
    leaves = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        node = node.args[0]
    return (
        getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default
    )


def mutates(node: Any) -> bool:
    return hasattr(node.target, "_schema") and node.target._schema.is_mutable


def is_random(node: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_collective(node: Any) -> bool:
    """Whether it starts an exchange among processes, or waits for one."""
    return "c10d" in getattr(node.target, "namespace", "")


def is_write_back(node: Any) -> bool:
    """Whether it is how AOTAutograd gives an input its new value."""
    return node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder"


def computes(node: Any) -> bool:
    """Whether a report counts it."""
    return (
        node.op == "call_function"
        and node.target is not operator.getitem
        and not is_view(node)
        and not is_write_back(node)
        and bool(tensors_of(node))
    )


def is_pure(graph: Any) -> bool:
    """Whether nothing that the graph computes is written to."""
    return all(map(is_write_back, filter(mutates, graph.nodes)))


def is_host_scalar(tensor: Any, device: Any) -> bool:
    """PyTorch lets a CPU tensor of rank 0 stand beside those of a GPU."""
    return tensor.device != device and tensor.device.type == "cpu" and tensor.ndim == 0


class Kind(enum.Enum):
    COMPUTE = enum.auto()
    """Runs in one region, and is handed to the others."""
    GENERATED = enum.auto()
    """Reads no memory, as a causal mask does not, so each region that needs it makes its own."""
    VIEW = enum.auto()
    """Each region takes it from its base, and so does PyTorch, for whom it must be an alias."""
    TUPLE = enum.auto()
    """What the results of an operator with several have in common."""


@dataclass
class Statement:
    device: Any
    kind: Kind = Kind.COMPUTE
    lines: list[str] = field(default_factory=list)
    reads: dict[Any, None] = field(default_factory=dict)
    symbols: dict[Symbol, None] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    """Conditions without which ATen reports an error."""
    results: Sequence[str | None] = ()


def _require_tensor(tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise Unsupported("its result is no tensor")
    if tensor.dtype not in TX_TYPES:
        raise Unsupported(f"TX has no {tensor.dtype}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.ndim > MAX_RANK:
        raise Unsupported(f"TX has only strided tensors of up to {MAX_RANK} axes")
    if None in map(example, tensor.shape):
        raise Unsupported(DEPENDS_ON_DATA)


class Value:
    """A tensor operand. It counts as read once it has been formatted."""

    def __init__(self, node: Any, statement: Statement) -> None:
        self.node, self.statement = node, statement
        self.fake = node.meta["val"]
        self.dtype, self.shape, self.ndim = self.fake.dtype, self.fake.shape, self.fake.ndim

    def __str__(self) -> str:
        _require_tensor(self.fake)
        device = self.statement.device
        if self.fake.device != device and not is_host_scalar(self.fake, device):
            raise Unsupported("it moves data between devices")
        self.statement.reads[self.node] = None
        return name_of(self.node)

    def to(self, dtype: Any) -> str:
        return str(self) if dtype == self.dtype else f"{self}.to({TX_TYPES[dtype]})"

    def rounded(self) -> str:
        """TX keeps a 16-bit value in f32 until it is cast. This is the value that ATen has."""
        return f"{self}.to({TX_TYPES[self.dtype]})" if self.dtype in HALVES else str(self)


class Writer:
    """Writes the statement of one node. `dtype` and `shape` are those of its first result."""

    def __init__(self, node: Any, sizes: Sizes) -> None:
        self.node, self.sizes = node, sizes
        result = node.meta.get("val")
        if isinstance(result, tuple | list):
            result = next((item for item in result if item is not None), None)
        _require_tensor(result)
        self.dtype, self.shape, self.type = result.dtype, result.shape, TX_TYPES[result.dtype]
        self.on_gpu = result.device.type == "cuda"
        self.statement = Statement(result.device)

    def value(self, node: Any) -> Any:
        if "val" not in node.meta:
            raise Unsupported(f"nothing is known of {node.name}")
        is_tensor = isinstance(node.meta["val"], torch.Tensor)
        return Value(node, self.statement) if is_tensor else node.meta["val"]

    def number(self, number: Any) -> str:
        return self.sizes.spell(number, self.statement.symbols)

    def numbers(self, numbers: Iterable[Any]) -> str:
        """A tuple."""
        items = [self.number(number) for number in numbers]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"

    def let(self, role: str, text: str) -> str:
        """Names an intermediate value."""
        name = f"{name_of(self.node)}_{role}"
        self.statement.lines.append(f"{name} = {text}")
        return name

    def pull_back(self, linear: str, gradient: Value) -> str:
        """The gradient of `x`, where `linear` is the TX of a linear function of it."""
        like = f"zeros({self.numbers(self.shape)}, {self.type})"
        return f"vjp(lambda x: {linear}, {like})[1]({gradient})[0]"

    def check(self, condition: str) -> None:
        self.statement.checks.append(f"all({condition})")


def translate(node: Any, sizes: Sizes, earlier: dict[Any, Statement]) -> Statement:
    """Raises `Unsupported` where TX would not give ATen's result."""
    text: Any
    if node.target is operator.getitem:
        parent, position = node.args
        if parent not in earlier or earlier[parent].results[position] is None:
            raise Unsupported("it is a result of PyTorch's")
        writer, text = Writer(node, sizes), earlier[parent].results[position]
        writer.statement.reads[parent] = None
    else:
        writer, text = _apply_rule(node, sizes)

    statement = writer.statement
    if isinstance(text, list):
        for user in node.users:
            if user.users and (user.target is not operator.getitem or text[user.args[1]] is None):
                raise Unsupported("TX does not give all of the results that are used")
        statement.kind, statement.results = Kind.VIEW if is_view(node) else Kind.TUPLE, text
        return statement

    if is_view(node):
        statement.kind = Kind.VIEW
    elif writer.dtype in HALVES and len(node.users) > 1 and aten_name(node) not in ("exp", "exp2"):
        # A value with several users tends to be stored, which takes half the bytes once rounded.
        # But a sum of exponentials needs no pass of its own only while they are exact.
        text = f"cast({text}, {writer.type})"
    statement.lines.append(f"{name_of(node)} = {text}")
    return statement


def _apply_rule(node: Any, sizes: Sizes) -> tuple[Writer, Any]:
    function = find_rule(node.target)
    if function is None or mutates(node):
        drawn = "the key of tcc's dropout" if node.meta.get("is_key") else "random numbers"
        raise Unsupported(f"it draws {drawn}" if is_random(node) else NO_RULE)
    if node.kwargs.get("pin_memory"):
        raise Unsupported("it pins memory")
    writer = Writer(node, sizes)
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), writer.value)
    try:
        inspect.signature(function).bind(writer, *args, **kwargs)
    except TypeError:
        raise Unsupported("this form of it has no translation") from None
    text = function(writer, *args, **kwargs)
    if len(writer.statement.reads) > MAX_OPERANDS:
        raise Unsupported(f"it has more than {MAX_OPERANDS} operands")
    return writer, text
