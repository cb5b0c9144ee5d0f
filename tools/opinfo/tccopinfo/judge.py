"""Runs one sample in eager and through the backend, and gives the verdict."""

import argparse
import contextlib
import functools
import logging
import random
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import is_integer_dtype
from torch.testing._internal import common_methods_invocations as opinfo
from torch.testing._internal.common_utils import set_rng_seed
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tcc.torch
from tcc.torch._translate import NO_RULE

from .compare import Results, differences
from .protocol import FAILED, PASSED, SKIPPED, UNTOUCHED, Case, Verdict

UNINITIALISED = re.compile(r"(new_)?empty.*|resize_.*")


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()
        self.terms: list[Any] = []
        self.is_undefined = False

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators.add(str(operator))
        if operator in (torch.ops.aten.add.Tensor, torch.ops.aten.sub.Tensor):
            self.terms += [x for x in args if isinstance(x, torch.Tensor) and x.numel()]
        result = operator(*args, **(kwargs or {}))
        if operator is torch.ops.aten._to_copy.default and is_integer_dtype(result.dtype):
            limit = 2.0**63 if result.dtype == torch.int64 else 2.0**31
            if args[0].is_floating_point():
                self.is_undefined |= not (args[0].to_dense().double().abs() < limit).all()
        return result


class StableOrder(TorchDispatchMode):  # type: ignore[misc]
    """PyTorch leaves the order of equal elements open. This takes the one that tcc promises."""

    @staticmethod
    def applies_to(operators: set[str]) -> bool:
        return bool(operators & {"aten.sort.default", "aten.sort.stable", "aten.topk.default"})

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def sort(x: Any, dim: int = -1, descending: bool = False, **_: Any) -> Any:
            return tuple(torch.sort(x, stable=True, dim=dim, descending=descending))

        def topk(x: Any, k: int, dim: int = -1, largest: bool = True, *_: Any) -> Any:
            return tuple(y.narrow(dim, 0, k).contiguous() for y in sort(x, dim, largest))

        forms: dict[Any, Any] = {torch.ops.aten.sort: sort, torch.ops.aten.topk: topk}
        stable = forms.get(operator.overloadpacket)
        return (stable if stable and args[0].ndim else operator)(*args, **(kwargs or {}))


def _widen(tensor: Any) -> Any:
    return tensor.double() if tensor.is_floating_point() else tensor


def _copy(tensor: Any, convert: Callable[[Any], Any] | None) -> Any:
    """With the whole storage, of which `as_strided` may see more than the tensor."""
    copy = tensor.detach()
    if copy.layout != torch.strided:
        copy = copy.clone()
    else:
        storage = copy.new_empty(0).set_(copy.untyped_storage().clone())
        storage = convert(storage) if convert else storage
        copy = storage.as_strided(copy.shape, copy.stride(), copy.storage_offset()).detach()
    return copy.requires_grad_(tensor.requires_grad)


class Call(torch.nn.Module):  # type: ignore[misc]
    """A sample as a function from its tensors to a list."""

    def __init__(self, operator: Any, sample: Any) -> None:
        super().__init__()
        self.function = operator.get_op()
        self.graph = torch.fx.Graph()  # What Dynamo would have given the backend.
        self.leaves, self.tree = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]

    def forward(self, *tensors: Any) -> list[Any]:
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, tensors):
            leaves[place] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        return pytree.tree_leaves(self.function(*args, **kwargs))

    def run(
        self,
        compile: Callable[..., Any] | None = None,
        *,
        convert: Callable[[Any], Any] | None = None,
    ) -> Results:
        """The results, the inputs afterwards, and their gradients."""
        inputs = [_copy(self.leaves[place], convert) for place in self.places]
        function = compile(self, inputs) if compile else self
        torch.manual_seed(0)
        outputs = function(*inputs)
        results = {f"result {i}": output for i, output in enumerate(outputs)}
        results |= {f"input {i}": tensor for i, tensor in enumerate(inputs)}

        leaves = {i: tensor for i, tensor in enumerate(inputs) if tensor.requires_grad}
        roots = [output for output in outputs if getattr(output, "requires_grad", False)]
        if leaves and roots:
            # Every type holds these weights exactly.
            draw = functools.partial(torch.randint, -8, 9, generator=torch.Generator())
            weights = [(draw(root.shape) / 4).to(root) for root in roots]
            gradients = torch.autograd.grad(
                roots, list(leaves.values()), weights, materialize_grads=True
            )
            results |= {f"gradient {i}": gradient for i, gradient in zip(leaves, gradients)}
        return results


def _by_aot_autograd(backend: str, call: Call, inputs: list[Any], **keywords: Any) -> Any:
    return torch._dynamo.lookup_backend(backend)(call, inputs, **keywords)


def _by_dynamo(dynamic: bool, backend: str, call: Call, _: list[Any], **keywords: Any) -> Any:
    torch._dynamo.reset()
    return torch.compile(call.forward, backend=backend, dynamic=dynamic, **keywords)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


class Judge:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.device = "cuda" if options.device == "cuda" else "cpu"
        self.operators = {operator.full_name: operator for operator in opinfo.op_db}
        self.samples = functools.lru_cache(1)(self._make_samples)
        # AOTAutograd alone makes the same graphs in less time, but only Dynamo can break one.
        self.tracers: list[Callable[..., Any]] = [functools.partial(_by_dynamo, options.dynamic)]
        if not options.dynamo and not options.dynamic:
            self.tracers.insert(0, _by_aot_autograd)
        # A trace would not keep this wrapper's seed. `Call.run` sets one.
        opinfo.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)
        logging.disable()

    def cases(self) -> list[Case]:
        return [
            Case(name, dtype)
            for name, operator in self.operators.items()
            for dtype in self.options.dtypes.split(",")
            if re.search(self.options.pattern, name)
            and operator.supports_dtype(getattr(torch, dtype), self.device)
        ]

    def _make_samples(self, name: str, dtype_name: str) -> list[Any]:
        operator, dtype = self.operators[name], getattr(torch, dtype_name)
        grad = dtype.is_floating_point and dtype in operator.supported_backward_dtypes(self.device)
        make = operator.reference_inputs if self.options.reference else operator.sample_inputs
        set_rng_seed(self.options.seed)
        samples = list(make(self.device, dtype, requires_grad=grad, set_seed=False))
        random.Random(self.options.seed).shuffle(samples)
        return samples

    def judge(self, case: Case) -> Verdict:
        try:
            samples = self.samples(case.operator, case.dtype)
        except Exception as error:
            return Verdict(SKIPPED, f"PyTorch cannot make the samples: {_describe(error)}", 0)
        if case.done >= len(samples):
            return Verdict(SKIPPED, "there are no samples", 0)
        sample = samples[case.done]
        verdict = self._judge(case, sample)
        verdict.samples = len(samples)
        if verdict.outcome == FAILED:
            verdict.message += f"\n    {sample.summary()}"
        if self.device == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                verdict.lost_device = True
        return verdict

    def _judge(self, case: Case, sample: Any) -> Verdict:
        try:
            sample = sample.noncontiguous() if self.options.strided else sample
            call = Call(self.operators[case.operator], sample)
            eager = call.run()
            # Under a mode some operators take other paths, so this run's results are not used.
            with Recorder() as recorder:
                call.run()
            if StableOrder.applies_to(recorder.operators):
                with StableOrder():
                    eager = call.run()
        except Exception as error:
            return Verdict(SKIPPED, f"eager fails: {_describe(error)}")
        if recorder.is_undefined:
            return Verdict(SKIPPED, "a cast of a float that no integer holds is undefined")
        if (operators := frozenset(recorder.operators)) in case.foreign:
            return Verdict(UNTOUCHED)

        @functools.cache
        def exact() -> Results:
            with contextlib.suppress(Exception):
                return call.run(convert=_widen)
            return {}

        def faults(compile: Callable[..., Any], expected: Results = eager) -> dict[str, str]:
            try:
                actual = call.run(compile)
            except Exception as error:
                return {"it raises": _describe(error)}
            has_values = not UNINITIALISED.fullmatch(case.operator)
            return differences(actual, expected, exact, recorder.terms, has_values=has_values)

        reports: list[tcc.torch.Report] = []

        def keep(report: Any) -> None:
            # PyTorch would give the right result, and hide the fault.
            if "tcc failed" in str(report):
                raise RuntimeError(str(report))
            reports.append(report)

        device = self.options.device.replace("cuda", "cpu")
        options = {"report": keep, "device": device, "eager_random": True}
        for tracer in self.tracers:
            reports.clear()
            by_tcc = functools.partial(tracer, "tcc", options=options)
            found = faults(by_tcc)
            excused = faults(functools.partial(tracer, "aot_eager")) if found else {}
            if "it raises" not in excused:
                break
        else:
            return Verdict(SKIPPED, f"aot_eager fails: {excused['it raises']}")
        if own := sorted(found.keys() - excused.keys()):
            with contextlib.suppress(Exception):
                if self.device == "cuda" and not faults(by_tcc, call.run(convert=torch.Tensor.cpu)):
                    return Verdict(SKIPPED, f"it is eager's on the CPU, not on the GPU: {found}")
            return Verdict(FAILED, "; ".join(f"{key}: {found[key]}" for key in own))
        if found:
            return Verdict(SKIPPED, f"aot_eager too differs from eager: {excused}")
        if any(report.functions for report in reports):
            return Verdict(PASSED)
        is_foreign = all(left.reason == NO_RULE for report in reports for left in report.left)
        return Verdict(UNTOUCHED, foreign=operators if is_foreign else None)
