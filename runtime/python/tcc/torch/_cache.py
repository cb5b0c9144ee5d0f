"""Lets a later process skip AOTAutograd and the translation, through PyTorch's AOTAutogradCache.

That cache stores and finds the entries, and checks their guards on sizes. The key is ours.
PyTorch's takes seconds to import Inductor and to hash Triton, and lacks what may change a trace,
such as the type of an autocast. A graph is not cached if its text does not say all that it does.
"""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache
from torch._inductor.codecache import sha256_hash
from torch._subclasses.fake_tensor import FakeTensor, extract_tensor_metadata
from torch.utils._python_dispatch import _disable_current_modes

from tcc._core import version


@functools.cache
def _builds() -> tuple[Any, ...]:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    digest = hashlib.sha256(b"".join(sources)).hexdigest()
    return version, digest, torch.__version__, torch.version.git_version


def _settings() -> tuple[Any, ...]:
    """Those that a trace may read. Dynamo's own list has autocast, and the default type."""
    cuda = torch.backends.cuda
    return (
        torch._C._dynamo.guards.GlobalStateGuard().__getstate__(),
        torch.is_inference_mode_enabled(),
        torch._functorch.config.save_config(),
        torch.compiler.config.cache_key_tag,
        torch.nn.attention._cur_sdpa_kernel_backends(with_priority=True),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
        torch.backends.cudnn.enabled,
        torch.backends.mkldnn.enabled,
        torch.cuda.is_initialized() and (torch.cuda.current_device(), torch.cuda.get_device_name()),
    )


def _describe_input(value: Any) -> Any:
    if isinstance(value, torch.SymInt | int):
        return value
    if type(value) is not FakeTensor or value.layout != torch.strided:
        raise BypassAOTAutogradCache("an input is no plain tensor")
    return extract_tensor_metadata(value), value.is_leaf


def _is_plain(node: Any, module: Any) -> bool:
    """The text has neither the values of constants nor the rules of a user's operator."""
    if node.op == "get_attr":
        return isinstance(getattr(module, node.target, None), torch.fx.GraphModule)
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return node.target.name() == "tag_activation_checkpoint"
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target).startswith(("aten.", "prims."))
    return node.op != "call_module" and not node.meta.get("is_wrapped")


def _describe_graphs(root: Any) -> Iterator[tuple[str, str]]:
    for name, module in root.named_modules():
        if (
            not isinstance(module, torch.fx.GraphModule)
            or module.meta.get("_checkpoint_context_fn")
            or not all(_is_plain(node, module) for node in module.graph.nodes)
        ):
            raise BypassAOTAutogradCache("the graph's text does not say all that it does")
        autograd_cache.check_cacheable(module)
        yield name, module.code


def _drop_damaged(key: str) -> None:
    """PyTorch names an entry by its digest, but never checks that."""
    for path in Path(AOTAutogradCache._get_tmp_dir_for_key(key)).glob("[!.]*"):
        if path.name != sha256_hash(path.read_bytes()):
            path.unlink(missing_ok=True)


def _make_key(
    options: dict[str, Any], module: Any, inputs: Any, config: Any, *_: Any, **__: Any
) -> tuple[str, list[str]]:
    facts = (
        _builds(),
        _settings(),
        sorted(options.items()),
        list(_describe_graphs(module)),
        list(map(_describe_input, inputs)),
        config.static_input_indices,
    )
    # AOTAutograd has guards for those, which are not in an entry.
    storages = [x.untyped_storage() for x in inputs if isinstance(x, torch.Tensor)]
    if len(set(storages)) < len(storages):
        raise BypassAOTAutogradCache("inputs share their memory")
    key = f"tcc{hashlib.sha256(repr(facts).encode()).hexdigest()}"
    _drop_damaged(key)
    return key, []


def _save(*args: Any, save: Any = AOTAutogradCache.save, **keywords: Any) -> None:
    """PyTorch saves an entry among fake tensors, where no constant could be copied from a GPU."""
    with _disable_current_modes():
        save(*args, **keywords)


def require_guards_on_sizes() -> None:
    """An entry has no others, so a trace that has come to rely on a float is not stored."""
    guards = torch._guards.TracingContext.get().fake_mode.shape_env.guards
    if not all(symbol.is_integer for guard in guards for symbol in guard.expr.free_symbols):
        raise BypassAOTAutogradCache("the trace relies on the value of a float")


@contextlib.contextmanager
def caching(options: dict[str, Any]) -> Iterator[None]:
    """For a call of AOTAutograd. An entry holds both passes, so both are translated at once."""
    settings = {"bundled_autograd_cache": True, "force_non_lazy_backward_lowering": True}
    if not torch._guards.TracingContext.try_get():  # Only Dynamo's trace has guards to store.
        settings = {"enable_autograd_cache": False}
    with (
        torch._functorch.config.patch(settings),
        mock.patch.object(
            autograd_cache, "autograd_cache_key", functools.partial(_make_key, options)
        ),
        mock.patch.object(AOTAutogradCache, "save", staticmethod(_save)),
    ):
        yield
