"""How each ATen operator is translated: by a rule here, or by PyTorch's decomposition."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tcc.torch._rules import (  # noqa: F401
    attention,
    convolutions,
    dropout,
    indexing,
    interpolation,
    lists,
    matmul,
    ordered,
    patches,
    pointwise,
    pooling,
    reductions,
    views,
    writes,
)
from tcc.torch._types import HALVES

aten = torch.ops.aten

# Those that come apart into operators with rules. The others are faster as PyTorch's own kernels.
_DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update_functional _fused_rms_norm
    _fused_rms_norm_backward _log_softmax_backward_data _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _prelu_kernel
    _prelu_kernel_backward _softmax_backward_data addcdiv addcmul aminmax
    binary_cross_entropy_with_logits celu channel_shuffle count_nonzero deg2rad diag_embed elu
    elu_backward eye frac gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward heaviside huber_loss huber_loss_backward
    isneginf isposinf leaky_relu_backward lerp linalg_cross linalg_vector_norm linspace
    log_sigmoid_backward log_sigmoid_forward logaddexp logit logit_backward mish_backward mse_loss
    mse_loss_backward nan_to_num nansum native_batch_norm native_batch_norm_backward
    native_dropout_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    norm pixel_shuffle pixel_unshuffle rad2deg rot90 select_backward sgn sigmoid_backward
    silu_backward slice_backward smooth_l1_loss soft_margin_loss soft_margin_loss_backward softplus
    softplus_backward softshrink tanh_backward threshold threshold_backward trace unsafe_split
    unsafe_split_with_sizes vdot xlogy
"""
# PyTorch's min-cut computes again only the operators on its list. These have rules, but must come
# apart to be on it: or a loss would save its log-softmax in f32, beside the logits that it is from.
_DECOMPOSED_FOR_TRAINING = "_log_softmax _softmax _unsafe_view detach masked_fill transpose"

_OWN = {
    aten._weight_norm_interface.default: reductions.weight_norm,
    aten._weight_norm_interface_backward.default: reductions.weight_norm_backward,
    aten.convolution.default: convolutions.convolution_and_bias,
    aten.convolution_backward.default: convolutions.convolution_backward_apart,
    aten.max_pool2d_with_indices_backward.default: pooling.max_pool_backward,
    aten.nll_loss_backward.default: indexing.nll_loss_backward,
    aten.nll_loss2d_backward.default: indexing.nll_loss_backward,
}


def _linspace(decompose: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """The kernel first truncates the bounds to integers, or rounds the step to 16 bits."""
    is_wide = (dtype or torch.get_default_dtype()) in (torch.float32, torch.float64)
    return decompose(*args, dtype=dtype, **kwargs) if is_wide else NotImplemented


def _hardtanh_backward(decompose: Any, gradient: Any, x: Any, *bounds: Any, **kwargs: Any) -> Any:
    """The kernel does not round the bounds to 16 bits."""
    return decompose(gradient, x.float() if x.dtype in HALVES else x, *bounds, **kwargs)


def _hardsigmoid_backward(decompose: Any, gradient: Any, *args: Any, **kwargs: Any) -> Any:
    """The CPU's kernel has its slope in f32."""
    is_wide = gradient.dtype == torch.float64
    return NotImplemented if is_wide else decompose(gradient, *args, **kwargs)


def _xlogy(decompose: Any, a: Any, b: Any, **kwargs: Any) -> Any:
    """The kernel lays its result out as any other of two operands does. The sum is never run."""
    result = decompose(a, b, **kwargs)
    return aten.copy(torch.empty_like(a + b, dtype=result.dtype), result)


# Where PyTorch's decomposition is not quite what its kernel does.
_AMENDED: dict[Any, Callable[..., Any]] = {
    aten.linspace: _linspace,
    aten.hardsigmoid_backward: _hardsigmoid_backward,
    aten.hardtanh_backward: _hardtanh_backward,
    aten.xlogy: _xlogy,
}


@functools.cache
def decompositions(trains: bool = True, eager_random: bool = False) -> dict[Any, Any]:
    names = _DECOMPOSED.split() + _DECOMPOSED_FOR_TRAINING.split() * trains
    operators = [getattr(aten, name) for name in names if hasattr(aten, name)]
    table = torch._decomp.get_decompositions(operators)
    for operator, decompose in table.items():
        if amend := _AMENDED.get(operator.overloadpacket):
            table[operator] = functools.partial(amend, decompose)
    if not eager_random:
        table[aten.native_dropout.default] = dropout.native_dropout
    return table | _OWN | lists.list_decompositions()
