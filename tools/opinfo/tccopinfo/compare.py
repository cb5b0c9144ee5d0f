"""How one run's results differ from eager's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

# The relative and absolute tolerances of torch.testing.assert_close. Its figures for f64 would let
# a detour through f32 pass.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-11, 1e-11),
}

Results = dict[str, Any]


def _values(tensor: Any) -> Any:
    dense = tensor.detach().to_dense().cpu().resolve_conj()
    return torch.view_as_real(dense) if dense.is_complex() else dense


def _wrong_values(actual: Any, eager: Any, exact: Callable[[], Any], terms: list[Any]) -> str:
    """A float may be near eager's, or as near to the result in f64 as a few times eager's worst."""
    actual, eager = _values(actual), _values(eager)
    if eager.dtype not in TOLERANCES:
        right = (actual == eager) | ((actual != actual) & (eager != eager))
    else:
        rtol, atol = TOLERANCES[eager.dtype]
        right = torch.isclose(actual, eager, rtol, atol, equal_nan=True)
        if not right.all() and (truth := exact()) is not None:
            truth = _values(truth).double()
            worst = (eager - truth).abs().nan_to_num(0, 0).max().item()
            for near in (truth, truth.to(eager.dtype).double()):
                right |= torch.isclose(actual.double(), near, rtol, atol + 4 * worst, True)
        if not right.all() and eager.itemsize == 2:
            # Two terms that eager rounds alike cancel. tcc may have kept one of them in f32.
            sizes = (_values(term).double().abs().nan_to_num(0, 0).max().item() for term in terms)
            rounding = max(sizes, default=0) * torch.finfo(eager.dtype).eps / 2
            right |= (eager == 0) & (actual.abs() <= rounding)
    if right.all():
        return ""
    wrong = ~right
    count = f"{wrong.sum()} of {wrong.numel()}"
    text = f"{count} are such as {actual[wrong][:3].tolist()}, not {eager[wrong][:3].tolist()}"
    if eager.dtype in TOLERANCES and (truth := exact()) is not None:
        text += f" (in f64, {_values(truth)[wrong][:3].tolist()})"
    return text


def _layout(tensor: Any) -> Any:
    """The strides that lead to an element, and the offset."""
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return tensor.layout
    return [s for s, n in zip(tensor.stride(), tensor.shape) if n > 1], tensor.storage_offset()


def differences(
    actual: Results,
    eager: Results,
    exact: Callable[[], Results],
    terms: list[Any],
    *,
    has_values: bool,
) -> dict[str, str]:
    """A message for each aspect of each result that differs.

    `exact` is eager's run in f64, and `terms` are the tensors that eager added or subtracted.
    """
    found = {}
    for name, expected in eager.items():
        given = actual.get(name)
        if not (isinstance(given, torch.Tensor) and isinstance(expected, torch.Tensor)):
            if repr(given) != repr(expected):
                found[name] = f"{given}, not {expected}"
        elif (kind := (given.dtype, given.shape)) != (expected.dtype, expected.shape):
            found[f"the type of {name}"] = f"{kind}, not {expected.dtype, expected.shape}"
        else:
            # Autograd promises no layout for a gradient.
            if not name.startswith("gradient") and _layout(given) != _layout(expected):
                found[f"the layout of {name}"] = f"{_layout(given)}, not {_layout(expected)}"
            truth = functools.partial(lambda name: exact().get(name), name)
            if has_values and (wrong := _wrong_values(given, expected, truth, terms)):
                found[f"the values of {name}"] = wrong
    return found
