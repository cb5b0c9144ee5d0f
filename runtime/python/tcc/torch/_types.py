"""PyTorch's types and sizes, in TX's terms."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tcc._core import Spec
from tcc._frameworks import DTYPES

TORCH_TYPES = {tx: getattr(torch, name) for tx, name in DTYPES.items()}
TX_TYPES = {dtype: tx for tx, dtype in TORCH_TYPES.items()}
HALVES = (torch.float16, torch.bfloat16)


def example(number: Any) -> Any:
    """The value of a symbolic number in the call being traced, or None. It adds no guard."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return number.node.hint if is_symbolic else number


def offset_of(tensor: Any) -> int:
    """In bytes from the start of its storage."""
    return (example(tensor.storage_offset()) or 0) * tensor.itemsize


def example_spec(tensor: Any) -> Spec:
    shape, strides = ([example(n) for n in numbers] for numbers in (tensor.shape, tensor.stride()))
    return Spec(
        TX_TYPES[tensor.dtype], shape, None if None in strides else strides, offset_of(tensor)
    )


def memory_order(tensor: Any) -> list[int]:
    """The axes from the slowest in memory to the fastest.

    Those of one element count too, since ATen tells a memory format by their strides.
    """
    return sorted(
        range(tensor.ndim),
        key=lambda axis: (-example(tensor.stride(axis)), example(tensor.shape[axis]) <= 1),
    )


def is_dense(tensor: Any) -> bool:
    """Whether its elements lie side by side from the start of its storage, at any sizes."""
    step = 1
    for axis in reversed(memory_order(tensor)):
        extent = tensor.shape[axis]
        if not statically_known_true((extent == 1) | (tensor.stride(axis) == step)):
            return False
        step = step * extent
    return statically_known_true(tensor.storage_offset() == 0)
