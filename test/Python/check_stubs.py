"""Compares the names in `_core.pyi` with those of the extension module."""

import ast
from pathlib import Path

from tcc import _core


def declared(scope):
    for node in scope.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield (node.targets[0] if isinstance(node, ast.Assign) else node.target).id


def compare(scope, real):
    names = getattr(real, "__members__", vars(real))
    sides = [{n for n in side if not n.startswith("__")} for side in (declared(scope), names)]
    assert sides[0] == sides[1], sides[0] ^ sides[1]
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            compare(node, getattr(real, node.name))


compare(ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text()), _core)
