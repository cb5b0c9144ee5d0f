"""The language in executable form: evaluates a valid .tx program with NumPy, floats in float64.

It gives values and result types only. It does not diagnose invalid programs. Each module adds its
functions to the library as it is imported.
"""

from txref import folds, indexing, layers, pointwise, views, windows
from txref.programs import Function, evaluate, is_ellipsis, load, run, tensor_type
from txref.randomness import philox
from txref.tensor import DTYPES, FLOATS, Tensor, cast

__all__ = [
    "DTYPES",
    "FLOATS",
    "Function",
    "Tensor",
    "cast",
    "evaluate",
    "folds",
    "indexing",
    "is_ellipsis",
    "layers",
    "load",
    "philox",
    "pointwise",
    "run",
    "tensor_type",
    "views",
    "windows",
]
