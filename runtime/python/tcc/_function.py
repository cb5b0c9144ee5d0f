"""`Function` and the ways to get one. A call itself is native: see PythonFunction.h."""

import functools
import hashlib
import json
import os
import sys
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypedDict

from tcc import _core
from tcc._errors import ArgumentError, Origin, RequiresGrad, make_error

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    """What the options of the command do. `device` says what runs arrays in host memory."""

    entry: str
    defines: Mapping[str, object]
    device: Literal["cpu", "sim"]
    arch: str
    tf32: bool
    matmul: Literal["auto", "tcc", "cublas"]
    specialize: bool
    schedule: Mapping[str, object] | str
    tuning: str | os.PathLike[str]
    tune: bool
    import_paths: Sequence[str | os.PathLike[str]]
    grad: str | Sequence[str]
    grad_pass: Literal["whole", "forward", "backward"]


class Parameter(NamedTuple):
    name: str
    kind: Literal["tensor", "scalar", "constant", "any", "container"]
    optional: bool
    default: float | None
    """None unless it is a number."""


class Counters(NamedTuple):
    """Specialisations compiled and found; kernels from NVRTC and from the disk cache."""

    compiles: int
    hits: int
    nvrtc_compiles: int
    disk_hits: int


def choose(what: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(choices)}, not {given!r}")
    return given


def _settings(values: Mapping[str, object]) -> list[str]:
    def spell(value: object) -> str:
        return f"({','.join(map(str, value))})" if isinstance(value, tuple | list) else str(value)

    return [f"{name}={spell(value)}" for name, value in values.items()]


class Function(_core.Function):
    """A TX function and the kernels compiled for it so far. Threads may share it.

    Call it with arrays, numbers, and lists, tuples and dicts of them, by position or by name. It
    returns an array of the same library for each result, or writes them to `out=`. The methods take
    the same arguments, and a `Spec` for any array.
    """

    #: A traced graph can hold only a function's `_key`, by which it is found among these.
    _instances: ClassVar["weakref.WeakSet[Function]"] = weakref.WeakSet()

    def __init__(
        self,
        source: str | bytes,
        filename: str = "<source>",
        options: Options | None = None,
        origins: Sequence[Origin] = (),
        imported: str | None = None,
    ) -> None:
        options = options or {}
        for option in options:
            choose("an option", option, list(Options.__annotations__))
        matmul = choose("matmul", options.get("matmul", "auto"), list(_core.Matmul.__members__))
        schedule = options.get("schedule", {})
        native = _core.Options(
            entry=options.get("entry", ""),
            arch=options.get("arch", ""),
            defines=_settings(options.get("defines", {})),
            schedule=[schedule] if isinstance(schedule, str) else _settings(schedule),
            tf32=options.get("tf32", False),
            specialize=options.get("specialize", True),
            matmul=_core.Matmul[matmul],
            export_name="",
            tuning=os.fspath(options.get("tuning") or ""),
            tune=options.get("tune", False),
        )
        folders = options.get("import_paths", [])
        if isinstance(folders, str | os.PathLike):
            raise ArgumentError("import_paths takes a list of folders")
        native.import_paths = [os.fspath(folder) for folder in folders]
        wanted = options.get("grad", "")
        native.grad = wanted if isinstance(wanted, str) else ",".join(wanted)
        passes = list(_core.Pass.__members__)
        native.grad_pass = _core.Pass[
            choose("grad_pass", options.get("grad_pass", "whole"), passes)
        ]
        super().__init__(
            source.encode() if isinstance(source, str) else source,
            os.fsencode(filename),
            native,
            choose("device", options.get("device", "cpu"), ["cpu", "sim"]) == "sim",
            functools.partial(make_error, filename, origins),
        )
        texts = [Path(path).read_bytes() for path in self._imports()]
        digest = hashlib.sha256(repr(texts).encode()).hexdigest()
        if imported not in (None, digest):
            raise ArgumentError(f"what '{filename}' imports has changed since it was loaded")
        # A copy or a gradient reads the imports again, perhaps from another working directory.
        filename = os.path.abspath(filename) if os.path.isfile(filename) else filename
        options = {**options, "import_paths": [os.path.abspath(path) for path in folders]}
        self._recipe = (source, filename, options, origins, digest)
        self.__name__ = self._name()
        kinds: Any = ("tensor", "scalar", "constant", "any", "container")
        self.parameters = tuple(
            Parameter(name, kinds[kind], optional, default)
            for name, kind, optional, default in self._parameters()
        )
        self._key = hashlib.sha256(repr((source, digest, options)).encode()).hexdigest()[:32]
        self._passes: dict[tuple[str, str], Function] = {}
        Function._instances.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and (torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting()):
            from tcc.torch._autograd import trace

            return trace(self._key, args, kwargs)
        try:
            return self._call(*args, **kwargs)
        except RequiresGrad:
            pass
        from tcc.torch._autograd import record

        return record(self, args, kwargs, is_traced=False)

    def _derive(self, wanted: str, kind: Any) -> "Function":
        """The function that `grad=wanted, grad_pass=kind` gives."""
        source, filename, options, origins, imported = self._recipe
        if "grad" in options:
            raise ArgumentError("a backward function has no gradient; nest grad() in the TX")
        if (wanted, kind) not in self._passes:
            # Its groups are others than those that a schedule was written for.
            options = {**options, "grad": wanted, "grad_pass": kind, "schedule": {}}
            self._passes[wanted, kind] = Function(source, filename, options, origins, imported)
        return self._passes[wanted, kind]

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, self._recipe

    def __repr__(self) -> str:
        return f"<tcc.Function {self.__name__}({', '.join(p.name for p in self.parameters)})>"

    @property
    def source(self) -> str:
        """The TX."""
        source = self._recipe[0]
        if isinstance(source, str):
            return source
        is_wide = source[:2] in (b"\xff\xfe", b"\xfe\xff")
        return source.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")

    @property
    def counters(self) -> Counters:
        return Counters(*self._counters())

    def results(self, /, *args: Any, **kwargs: Any) -> list[_core.Spec]:
        """The types and shapes of the results. Compiles no kernel."""
        return self._results(args, kwargs)

    def written(self, /, *args: Any, **kwargs: Any) -> list[str]:
        """The parameters that this call writes to, or the paths of leaves. Compiles no kernel."""
        return self._written(args, kwargs)

    def check(self) -> None:
        """Waits for the GPU, and raises `OutOfRangeError` if a call has written out of range."""
        self._check()

    def prepare(self, /, *args: Any, **kwargs: Any) -> int:
        """Compiles and loads all that this call needs, and returns its bytes of workspace."""
        return self._prepare(args, kwargs)

    def cuda_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels for this call; with no arguments, kernels for every size. Needs no GPU."""
        return self._emit(_core.Output.cuda, args, kwargs)

    def ptx(self, /, *args: Any, **kwargs: Any) -> str:
        return self._emit(_core.Output.ptx, args, kwargs)

    def ir(
        self, stage: Literal["graph", "fused", "scheduled", "kernel"], /, *args: Any, **kwargs: Any
    ) -> str:
        """The program after `stage`."""
        choose("the stage", stage, ["graph", "fused", "scheduled", "kernel"])
        return self._emit(_core.Output[stage], args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What was fused and why not more, each schedule, and what it costs. Needs no GPU."""
        return self._emit(_core.Output.explain, args, kwargs)

    def explain_json(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return json.loads(self._emit(_core.Output.explain_json, args, kwargs))

    def estimate(self, /, *args: Any, **kwargs: Any) -> float:
        """The microseconds that the cost model expects: rougher than `explain`, and quicker."""
        return float(self._emit(_core.Output.estimate, args, kwargs))

    def tuning(self, /, *args: Any, **kwargs: Any) -> str:
        """The tuned schedule that serves this call, as a tuning file; empty if there is none."""
        return self._emit(_core.Output.tuning, args, kwargs)


def compile(source: str, /, **options: "Unpack[Options]") -> Function:
    """Parses TX source. Kernels are compiled when they are first needed."""
    return Function(source, options=options)


def load(path: str | os.PathLike[str], /, **options: "Unpack[Options]") -> Function:
    """Parses a .tx file."""
    # Past this the parser refuses it, so an endless file is an error too.
    enough = 8 << 20
    with open(path, "rb") as file:
        return Function(file.read(enough), os.fspath(path), options)
