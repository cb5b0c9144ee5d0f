"""The backend of `torch.compile`: rewrites AOTAutograd's graphs so that tcc runs their regions."""

import contextlib
import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler

from tcc._errors import ArgumentError
from tcc._function import Options, choose
from tcc.torch._assemble import assemble
from tcc.torch._cache import caching
from tcc.torch._constants import fold_constants
from tcc.torch._in_place import find_destinations, make_updates
from tcc.torch._layouts import needing_their_storage, writing_loses_storage
from tcc.torch._partition import Partition, Region
from tcc.torch._program import Program, listener, publish
from tcc.torch._recompute import divide_passes
from tcc.torch._region import Refused, RegionFunction
from tcc.torch._report import Leftover, Report
from tcc.torch._rules import decompositions
from tcc.torch._rules.dropout import draw_keys_at_once
from tcc.torch._rules.interpolation import keeping_interpolation
from tcc.torch._rules.lists import order_by_tensor
from tcc.torch._sizes import DEPENDS_ON_DATA, Sizes, Unsupported, with_guessed_sizes
from tcc.torch._translate import Kind, Statement, computes, is_pure, tensors_of, translate
from tcc.torch._types import example

_OWN_OPTIONS = ("report", "leave", "eager_random", "cuda_graphs")
_MODES = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"cuda_graphs": True, "tune": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}


def _translate_graph(graph: Any, sizes: Sizes, reasons: dict[Any, str]) -> dict[Any, Statement]:
    """Translates the nodes that have no entry in `reasons`, and adds one where it cannot."""
    has_gpu = any(tensor.is_cuda for node in graph.nodes for tensor in tensors_of(node))
    may_generate = is_pure(graph)
    statements: dict[Any, Statement] = {}
    generated: set[Any] = set()
    for node in graph.nodes:
        if node.op != "call_function" or node in reasons:
            continue
        try:
            statement = translate(node, sizes, statements)
            if statement.device.type != ("cuda" if has_gpu else "cpu"):
                raise Unsupported(f"it is on the device {statement.device.type}")
        except Unsupported as error:
            reasons[node] = str(error)
            continue
        except Exception as error:  # A fault in a rule need not stop the model.
            reasons[node] = f"tcc failed: {error!r}"
            continue
        statements[node] = statement
        if may_generate and generated.issuperset(statement.reads):
            generated.add(node)
            if statement.kind == Kind.COMPUTE:
                statement.kind = Kind.GENERATED
    return statements


def _frame() -> str:
    """Tells apart, in a profile, the kernels of a model's several graphs."""
    number = getattr(torch._guards.CompileContext.current_compile_id(), "frame_id", None)
    return f"_frame{number}" if number else ""


def compile_graph(kind: str, module: Any, *, leave: Sequence[str] = (), **options: Any) -> Program:
    if kind == "inference":
        fold_constants(module)
    draw_keys_at_once(module.graph)
    order_by_tensor(module.graph)
    graph, sizes = module.graph, Sizes(module.graph)
    reasons = dict.fromkeys(needing_their_storage(graph), "its operand's whole storage is needed")
    reasons |= dict.fromkeys(with_guessed_sizes(graph), DEPENDS_ON_DATA)
    reasons |= {
        node: "the option `leave` names it"
        for node in graph.nodes
        if any(part in str(node.target) for part in ([leave] if isinstance(leave, str) else leave))
    }
    kept = set(reasons)
    while True:
        statements = _translate_graph(graph, sizes, reasons)
        if updates := list(make_updates(graph, kept, taken=statements)):
            reasons |= dict.fromkeys(updates, "it writes to a part of an input, in place")
            graph.eliminate_dead_code()
            continue
        partition = Partition(graph, statements, sizes)
        names = (f"{kind}{i}{_frame()}" for i in itertools.count())
        try:
            steps = [
                RegionFunction(next(names), step, partition, cast(Options, options))
                if isinstance(step, Region)
                else step
                for step in partition.steps
            ]
            break
        except Refused as refused:
            for node in refused.nodes:
                culprit = node.args[0] if node.target is operator.getitem else node
                reasons[culprit] = refused.reason

    regions = [step for step in steps if isinstance(step, RegionFunction)]
    summary = Report(
        kind,
        [region.function for region in regions],
        [region.example for region in regions],
        sum(map(computes, statements)),
        [
            Leftover(n.name, str(n.meta.get("operator", n.target)), reasons[n])
            for n in graph.nodes
            if n in reasons and computes(n)
        ],
    )
    return assemble(module, partition, steps, find_destinations(graph, partition.steps), summary)


def _offer_fused_attention(module: Any) -> None:
    """ATen stores the scores, in f32, of an attention whose mask is broadcast or transposed."""
    graph, attention = module.graph, torch.nn.functional.scaled_dot_product_attention
    for node in graph.find_nodes(op="call_function", target=attention):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        fake = mask and mask.meta.get("example_value")
        if (
            isinstance(fake, torch.Tensor)
            and fake.is_cuda
            and fake.ndim
            and example(fake.stride(-1)) != 1
        ):
            with graph.inserting_before(node):
                node.replace_input_with(mask, graph.call_method("contiguous", (mask,)))
            module.recompile()


def _allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return (
        matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    )


def _trace(
    module: Any,
    inputs: list[Any],
    *,
    eager_random: bool = False,
    cuda_graphs: bool = False,
    **options: Any,
) -> Callable[..., Any]:
    trains = any(
        getattr(leaf, "grad_fn", None)
        for node in module.graph.nodes
        for leaf in torch.utils._pytree.tree_leaves(node.meta.get("example_value"))
    )
    compiler: Callable[..., Program] = functools.partial(compile_graph, **options)
    if cuda_graphs:
        from tcc.torch._cuda_graphs import Replayer

        compiler = functools.partial(Replayer().compile, compiler)

    def compile_forward(forward: Any, _inputs: Any) -> Program:
        # No saved tensor is overwritten, so autograd may allow `retain_graph=True`.
        context = torch._guards.TracingContext.try_get()
        if donated := context and context.fw_metadata.bw_donated_idxs:
            donated.clear()
        return compiler("forward", forward)

    return aot_autograd(
        fw_compiler=SerializableAOTDispatchCompiler(Program, compile_forward),
        bw_compiler=lambda backward, _: compiler("backward", backward),
        inference_compiler=lambda whole, _: compiler("inference", whole),
        partition_fn=divide_passes,
        decompositions=decompositions(trains, eager_random),
        keep_inference_input_mutations=True,
    )(module, inputs)


@contextlib.contextmanager
def _collecting_later() -> Iterator[None]:
    """A trace makes many objects that last. Searching them for cycles takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def backend(
    module: Any,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`torch.compile(model, backend="tcc")`.

    `options` takes those of `tcc.compile`; `report`, a function such as `print` that is given the
    `Report` of each graph; `leave`, parts of the names of operators that PyTorch is to run; and
    `eager_random`, for a dropout with eager's numbers. `mode` is any of Inductor's.
    """
    chosen: dict[str, Any] = {
        "tf32": _allows_tf32(),
        **_MODES[choose("mode", mode or "default", [*_MODES])],
        **(options or {}),
    }
    for name in chosen:
        choose("an option", name, [*_OWN_OPTIONS, *Options.__annotations__])
    report = chosen.pop("report", None)
    if not (report is None or callable(report)):
        raise ArgumentError(f"the option `report` must be a function such as print, not {report!r}")
    if writing_loses_storage(module.graph):
        reason = "the graph writes to a tensor whose gaps in memory a trace would lose"
        calls = [node for node in module.graph.nodes if node.op.startswith("call")]
        left = [Leftover(node.name, str(node.target), reason) for node in calls]
        publish(Report("eager", [], [], 0, left), report)
        return module.forward
    _offer_fused_attention(module)
    token = listener.set(report)
    try:
        with caching(chosen), keeping_interpolation(), _collecting_later():
            return _trace(module, inputs, **chosen)
    finally:
        listener.reset(token)


# An installed package is known by its entry point, which PyTorch registers once it has loaded it.
if "tcc" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, "tcc")
