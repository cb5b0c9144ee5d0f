"""What a graph becomes, and how that is run. It holds no node, so the cache can pickle it."""

import contextlib
import dataclasses
import functools
import importlib
import logging
import os
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import torch
from torch._inductor.output_code import OutputCode
from torch.fx.graph_module import _forward_from_src

from tcc._core import Spec
from tcc._errors import ArgumentError, DeviceError, Error, OutOfRangeError
from tcc._function import Function
from tcc.torch._cache import require_guards_on_sizes
from tcc.torch._fallback import Fallback
from tcc.torch._report import Leftover, Report

Boxed = Callable[[list[Any]], Any]
Listener = Callable[[Report], object] | None

#: The option `report` of the `torch.compile` that is at work, which a cached graph cannot hold.
listener: ContextVar[Listener] = ContextVar("listener", default=None)

_log = logging.getLogger("tcc")


def publish(report: Report, listen: Listener) -> None:
    _log.info("%s", report)
    _log.debug("%s", report.source)
    if listen:
        listen(report)


def _is_lazy(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_neg() or x._is_zerotensor())


@dataclasses.dataclass(eq=False)
class RegionCall:
    """A region, as the target of a node."""

    function: Function
    fallback: Fallback
    placed: tuple[list[Spec | float], list[Spec]] | None
    """On a GPU, the arguments and the results of the call that was traced."""

    def __post_init__(self) -> None:
        self.__name__ = self.function.__name__

    def prepare(self) -> None:
        """What fails here fails again in the call."""
        if self.placed:
            with contextlib.suppress(Error):
                self.function.prepare(*self.placed[0], out=self.placed[1])

    def __call__(self, arguments: list[Any], out: tuple[Any, ...], program: "Program") -> Any:
        """Nothing else holds the list of arguments, so each is freed after its last kernel.

        A trace does not tell which tensors will be lazy: autograd may pass one as a gradient.
        """
        if self in program.failed:
            return self.fallback(arguments, out)
        try:
            return self.function._consume(arguments, out)
        except Error as error:
            if isinstance(error, ArgumentError) and any(map(_is_lazy, arguments)):
                return self([x.clone() if _is_lazy(x) else x for x in arguments], out, program)
            # Those come when kernels may have run.
            if isinstance(error, DeviceError | OutOfRangeError) or any(
                x is None for x in arguments
            ):
                raise
            program.give_up(self, f"tcc failed: {error}".splitlines()[0])
        return self.fallback(arguments, out)


class Program(OutputCode):  # type: ignore[misc]
    """The Python of a graph whose placeholders are this program and the list of inputs."""

    def __init__(self, module: Any, graph: Any, report: Report) -> None:
        # Of the instance, so that PyTorch's wrappers copy it.
        self._boxed_call = True
        code = graph.python_code("self")
        self.source, self.report = code.src, report
        self.modules = {k: v.__name__ for k, v in code.globals.items() if type(v) is type(torch)}
        self.globals = {k: v for k, v in code.globals.items() if k not in self.modules}
        names = (node.target.partition(".")[0] for node in graph.find_nodes(op="get_attr"))
        self.constants = types.SimpleNamespace(**{name: getattr(module, name) for name in names})
        self.failed: set[RegionCall] = set()
        self.wrap: Callable[[Boxed], Boxed] | None = None
        """Such as in a CUDA graph."""
        self.run: Boxed | None = None
        self._announce()

    def _announce(self) -> None:
        self.listen = listener.get()
        publish(self.report, self.listen)

    def _link(self) -> Boxed:
        """Calls would compile one region after another, each on as few cores as it has kernels."""
        regions = [x for x in self.globals.values() if isinstance(x, RegionCall) and x.placed]
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            list(pool.map(RegionCall.prepare, regions))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        modules = {name: importlib.import_module(path) for name, path in self.modules.items()}
        forward = _forward_from_src(self.source, self.globals | modules)
        run = functools.partial(forward, self.constants, self)
        return self.wrap(run) if self.wrap else run

    def __call__(self, inputs: list[Any]) -> Any:
        if not self.run:
            self.run = self._link()
        return self.run(inputs)

    def give_up(self, region: RegionCall, reason: str) -> None:
        self.failed.add(region)
        _log.warning("PyTorch runs %s, since %s", region.__name__, reason)
        left = [Leftover(*node, reason) for node in region.fallback.computing]
        publish(Report(self.report.kind, [], [], 0, left), self.listen)

    def prepare_for_serialization(self) -> None:
        """Called on a copy, which then goes to the cache."""
        require_guards_on_sizes()
        self.report, self.listen = dataclasses.replace(self.report, cached=True), None

    def post_compile(self, *_: Any) -> None:
        """Called on what comes from the cache."""
        self._announce()
