"""`mode="reduce-overhead"`: replays each graph through Inductor's trees of CUDA graphs."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends import cudagraphs
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents

from tcc.torch._program import Boxed, Program

_log = logging.getLogger("tcc")


def _replayed(run: Boxed, static: Sequence[int], **facts: Any) -> Boxed:
    captured = list[Boxed]()

    def replay(arguments: list[Any]) -> Any:
        # Only real arguments show which are sizes, each value of which gets a graph.
        if not captured:
            captured.append(cudagraph_trees.cudagraphify_impl(run, arguments, static, **facts))
        return captured[0](arguments)

    return replay


def _after_replay(backward: Boxed, device: int | None) -> Boxed:
    """The forward pass's memory is free only once the trees know that this has begun."""

    def run(arguments: list[Any]) -> Any:
        cudagraph_trees.get_manager(device).set_to_running_backward()
        return backward(arguments)

    return run


class Replayer:
    """For one traced function. Its backward pass is captured only if its forward pass is."""

    def __init__(self) -> None:
        self.device: int | None = None

    def compile(self, compile_graph: Callable[..., Program], kind: str, module: Any) -> Program:
        wrap = self._choose_wrapper(kind, module)
        program = compile_graph(kind, module)
        program.wrap = wrap
        return program

    def _choose_wrapper(self, kind: str, module: Any) -> Callable[[Boxed], Boxed] | None:
        is_backward = kind == "backward"
        if is_backward and self.device is None:
            return None
        # Parameters stay where they are, and so does what a captured forward pass has saved.
        static = (
            range(count_tangents(module))
            if is_backward
            else torch._guards.TracingContext.get().fw_metadata.static_input_indices
        )
        devices = list(cudagraphs.get_device_node_mapping(module))
        # The trees themselves refuse a write to an input that is not static, as a cache is.
        writable = len(module.graph.find_nodes(op="placeholder"))
        obstacle = cudagraphs.check_for_skip(module, writable) if devices else "it has no tensors"
        if obstacle:
            _log.info("the %s graph is not captured: %s", kind, obstacle)
            return functools.partial(_after_replay, device=self.device) if is_backward else None

        self.device = devices[0].index
        return functools.partial(
            _replayed,
            static=static,
            device_index=self.device,
            is_backward=is_backward,
            is_inference=kind == "inference",
            stack_traces=cudagraphs.get_stack_traces(module),
            placeholders=get_placeholder_info(module.graph),
            mutated_input_idxs=tuple(cudagraphs.find_input_mutations(module.graph)),
        )
