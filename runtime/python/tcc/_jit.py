"""`@tcc.jit`: hands the text of a `def` to the compiler. Python never runs the body.

The text is preceded by the constants and the other `@tcc.jit` functions that it names. Each line
remembers its origin, so that an error points into the user's file.
"""

import ast
import contextlib
import functools
import inspect
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from tcc._errors import ArgumentError, Error, Origin
from tcc._function import Function, Options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Definition(NamedTuple):
    """A top-level statement of TX."""

    name: str
    lines: tuple[tuple[str, Origin], ...]


def _parse(lines: Iterable[str]) -> ast.FunctionDef:
    tree = ast.parse("\n".join(lines)).body[0]
    if not isinstance(tree, ast.FunctionDef):
        raise ArgumentError("tcc.jit takes a plain 'def'")
    return tree


def _read(function: FunctionType) -> _Definition:
    """The `def`, with no decorators, no indentation and no quotes around its annotations."""
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise Error(f"cannot read the source of '{function.__name__}'; use tcc.compile") from error
    indent = len(lines[0]) - len(lines[0].lstrip())
    cuts = [min(indent, len(line.rstrip()) - len(line.strip())) for line in lines]
    lines = [line[cut:].rstrip() for line, cut in zip(lines, cuts)]
    tree = _parse(lines)

    for annotation in [*(a.annotation for a in _parameters(tree)), tree.returns]:
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            row, start, end = (
                annotation.lineno - 1,
                annotation.col_offset,
                annotation.end_col_offset,
            )
            text = bytearray(lines[row].encode())
            text[start:end] = f" {annotation.value}".encode().ljust(len(text[start:end]))
            lines[row] = text.decode()

    file = function.__code__.co_filename
    located = [(line, Origin(file, first + i, cuts[i])) for i, line in enumerate(lines)]
    return _Definition(tree.name, tuple(located[tree.lineno - 1 :]))


def _parameters(tree: ast.FunctionDef) -> list[ast.arg]:
    return [node for node in ast.walk(tree.args) if isinstance(node, ast.arg)]


def _free_names(definition: _Definition) -> list[str]:
    """Names in the parameters' annotations are symbols and types, whatever Python binds them to."""
    tree = _parse(text for text, _ in definition.lines)

    def names(root: ast.AST | None) -> list[ast.Name]:
        return [node for node in ast.walk(root) if isinstance(node, ast.Name)] if root else []

    own = {name.id for name in names(tree) if isinstance(name.ctx, ast.Store)}
    for parameter in _parameters(tree):
        own.update([parameter.arg], (name.id for name in names(parameter.annotation)))
    return sorted({name.id for name in names(tree)} - own)


def _spell(value: object) -> str | None:
    """A compile-time value as TX, or None if it is something else."""
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, tuple | list):
        items = [_spell(item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    return None


def _captures(function: FunctionType, definition: _Definition) -> Iterator[_Definition]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            cells[name] = cell.cell_contents
    scope = ChainMap(cells, function.__globals__)
    origin = definition.lines[0][1]
    for name in _free_names(definition):
        if name not in scope:
            continue
        if isinstance(helper := scope[name], _JitFunction):
            yield from helper.definitions
            if helper.__name__ != name:
                yield _Definition(name, ((f"{name} = {helper.__name__}", origin),))
        elif text := _spell(scope[name]):
            yield _Definition(name, ((f"{name} = {text}", origin),))


class _JitFunction(Function):
    def __init__(self, function: FunctionType, options: Options) -> None:
        entry = _read(function)
        self.definitions: list[_Definition] = []
        by_name: dict[str, _Definition] = {}
        for definition in [*_captures(function, entry), entry]:
            earlier = by_name.setdefault(definition.name, definition)
            if earlier is definition and definition not in self.definitions:
                self.definitions.append(definition)
            elif [text for text, _ in earlier.lines] != [text for text, _ in definition.lines]:
                raise Error(
                    f"'{entry.name}' and its helpers use '{definition.name}' for two different "
                    "things; rename one"
                )

        lines = [line for definition in self.definitions for line in definition.lines]
        # Where there is room the entry keeps its line numbers, which the CUDA and reports quote.
        start = entry.lines[0][1]
        padding = [("", start)] * (start.line - 1 - len(lines) + len(entry.lines))
        texts, origins = zip(*padding, *lines)
        super().__init__("\n".join(texts) + "\n", start.file, options, origins)
        functools.update_wrapper(self, function, ("__module__", "__qualname__", "__doc__"), ())

    @property
    def source(self) -> str:
        return super().source.lstrip("\n")


@overload
def jit(function: Callable[..., Any], /, **options: "Unpack[Options]") -> Function: ...
@overload
def jit(**options: "Unpack[Options]") -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: "Unpack[Options]") -> Any:
    """Makes a `Function` of a `def` whose body is TX.

    Python evaluates annotations, so quote them or use `from __future__ import annotations`.
    """
    if function is None:
        return functools.partial(jit, **options)
    if not inspect.isfunction(function) or function.__code__.co_name == "<lambda>":
        raise ArgumentError(f"tcc.jit takes a 'def', not {function!r}")
    return _JitFunction(function, options)
