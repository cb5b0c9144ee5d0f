"""Runs the `def`s of a program."""

from __future__ import annotations

import ast
import builtins
import contextlib
from typing import Any

import numpy as np

from txref.tensor import FLOATS, LIBRARY, Tensor, cast


def tensor_type(annotation: ast.expr | None) -> tuple[str, list[ast.expr]] | None:
    """The element type's name and the dimensions of `f32[M, N]`; None for other annotations."""
    if not isinstance(annotation, ast.Subscript) or not isinstance(annotation.value, ast.Name):
        return None
    dims = annotation.slice
    return annotation.value.id, list(dims.elts) if isinstance(dims, ast.Tuple) else [dims]


def is_ellipsis(dim: ast.expr) -> bool:
    return isinstance(dim, ast.Constant) and dim.value is Ellipsis


def evaluate(node: ast.expr, scope: dict[str, Any]) -> Any:
    return eval(ast.unparse(node), {}, scope)


class Function:
    """One `def`: binds its symbols and type variables from the arguments, then runs its body."""

    def __init__(self, node: ast.FunctionDef, scope: dict[str, Any]) -> None:
        self.node, self.scope = node, dict(scope)
        self.parameters = {a.arg: a.annotation for a in node.args.args}
        defaults = [evaluate(d, self.scope) for d in node.args.defaults]
        self.defaults = dict(zip(list(self.parameters)[::-1], defaults[::-1]))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        values = {**self.defaults, **dict(zip(self.parameters, args)), **keywords}
        for name, annotation in self.parameters.items():
            if isinstance(annotation, ast.Name) and annotation.id in ("float", *FLOATS):
                values[name] = values[name] * 1.0
        scope = {**self.scope, **self.bind(values), **values}
        body = ast.parse(
            f"def body({', '.join(scope)}): pass"
        )  # as parameters, a local may shadow them
        body.body[0].body = self.node.body  # type: ignore[attr-defined]
        made: dict[str, Any] = {}
        exec(builtins.compile(ast.fix_missing_locations(body), self.node.name, "exec"), made)
        return self.convert(made["body"](**scope), self.node.returns, scope)

    def bind(self, values: dict[str, Any]) -> dict[str, Any]:
        bound: dict[str, Any] = {}
        products = []
        for name, annotation in self.parameters.items():
            if declared := tensor_type(annotation):
                bound.setdefault(declared[0], values[name].dtype)
                for dim, size in zip(declared[1][::-1], values[name].shape[::-1]):
                    if isinstance(dim, ast.Name):
                        bound.setdefault(dim.id, size)
                    elif isinstance(dim, ast.BinOp) and isinstance(dim.op, ast.Mult):
                        products += [(dim.left, dim.right, size), (dim.right, dim.left, size)]
        for factor, symbol, size in products:
            known = {**self.scope, **values, **bound}
            if isinstance(symbol, ast.Name) and symbol.id not in known:
                with contextlib.suppress(NameError):
                    bound[symbol.id] = size // evaluate(factor, known)
        return bound

    def convert(self, result: Any, annotation: ast.expr | None, scope: dict[str, Any]) -> Any:
        declared = tensor_type(annotation)
        if declared is None:
            return result
        if declared[0] == "tuple":
            return tuple(
                self.convert(r, a, scope) for r, a in zip(result, declared[1], strict=True)
            )
        shape = tuple(evaluate(d, scope) for d in declared[1] if not is_ellipsis(d))
        tail = (
            result.shape[result.ndim - len(shape) :]
            if len(shape) < len(declared[1])
            else result.shape
        )
        if tail != shape:
            raise TypeError(f"{self.node.name} returns {result.shape}, not {shape}")
        return result if result.dtype == scope[declared[0]] else cast(result, scope[declared[0]])


def load(source: str) -> Function:
    """Returns the program's entry, its last `def`."""
    scope = dict(LIBRARY)
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            entry = scope[node.name] = Function(node, scope)
        elif isinstance(node, ast.Assign):
            exec(ast.unparse(node), dict(scope), scope)
    return entry


def run(entry: Function, arguments: dict[str, Any]) -> list[Tensor]:
    """Returns the entry's results, each rounded to its type, and then what it has written to."""
    own = {k: cast(v, v.dtype) if isinstance(v, Tensor) else v for k, v in arguments.items()}
    with np.errstate(all="ignore"):
        results = entry(**own)
        results = () if results is None else results if isinstance(results, tuple) else (results,)
        written = [
            own[name] for name in entry.parameters if getattr(own.get(name), "is_written", 0)
        ]
        return [cast(r, r.dtype) for r in (*results, *written)]
