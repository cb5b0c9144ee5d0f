"""Times the kernels of a trial, as `tcc --bench` does."""

from __future__ import annotations

import json
from typing import Any

import torch
from tccbench.tensors import DTYPES, make_call

import tccrt

from .trials import LIMIT, Kernel, Trial


def draw(spec: dict[str, Any], device: str) -> Any:
    span = 1 + sum((size - 1) * stride for size, stride in zip(spec["shape"], spec["strides"]))
    if "f" in spec["dtype"]:
        flat = torch.randn(span, device=device)
    else:
        limit = 2 if spec["dtype"] == "bool" else spec.get("limit", LIMIT)
        flat = torch.randint(limit, (span,), device=device)
    return flat.to(DTYPES[spec["dtype"]]).as_strided(spec["shape"], spec["strides"])


def time_kernels(trial: Trial, library: tccrt.Library, device: str) -> list[Kernel]:
    """On the CPU, it does all but run them."""
    function = trial.compile(library, None)
    inputs = [spec and draw(spec, device) for spec in trial.inputs]
    results = [
        torch.empty(shape, dtype=DTYPES[dtype], device=device)
        for dtype, shape in function.results(make_call(device, inputs))
    ]
    call = make_call(device, inputs, results)
    if device == "cpu":
        return json.loads(function.emit(call, tccrt.OUTPUT_EXPLAIN_JSON))["kernels"]
    torch.cuda.synchronize()
    return json.loads(function.benchmark(call))["explain"]["kernels"]
