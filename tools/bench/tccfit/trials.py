"""The programs and sizes to time, and what `--explain` says of them."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tccbench.suites import LAYOUTS
from tccbench.workloads import Case, all_workloads, directives

import tccrt

#: A kernel, as `--explain --json` prints it.
Kernel = dict[str, Any]

#: The integers of a program that does not say otherwise lie below this.
LIMIT = 100


@dataclass
class Trial:
    name: str
    source: str
    #: Each has `dtype`, `shape`, `strides` and perhaps the `limit` of its integers. None takes the
    #: parameter's default.
    inputs: list[dict[str, Any] | None]
    defines: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)

    def compile(self, library: tccrt.Library, arch: str | None) -> tccrt.Function:
        return tccrt.Function(library, self.source, self.settings, self.defines, arch)

    def describe_call(self, device: str) -> tccrt.Call:
        return tccrt.make_call(
            [
                tccrt.view(0, device, x["dtype"], x["shape"], x["strides"]) if x else None
                for x in self.inputs
            ]
        )

    def explain(self, library: Path, arch: str | None) -> list[Kernel]:
        """For the present GPU if `arch` is None. A program that tcc refuses has no kernels."""
        try:
            function = self.compile(tccrt.Library(library), arch)
            call = self.describe_call("cpu" if arch else "cuda")
            return json.loads(function.emit(call, tccrt.OUTPUT_EXPLAIN_JSON))["kernels"]
        except tccrt.TccError:
            return []


def dense_strides(shape: tuple[int, ...], channels_last: bool = False) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in (1, 3, 2, 0) if channels_last else reversed(range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return strides


def from_case(case: Case, *settings: str) -> Trial:
    channels_last = "channels-last" in directives(case.path, "layout")
    inputs: list[dict[str, Any] | None] = []
    for x in case.inputs():
        if x is None:
            inputs.append(None)
            continue
        strides = dense_strides(x.shape, channels_last and len(x.shape) == 4)
        inputs.append(spec := {"dtype": x.dtype, "shape": x.shape, "strides": strides})
        if x.recipe.startswith("integers"):
            spec["limit"] = eval(x.recipe, {**case.bindings, "integers": lambda _, end: end})
    defines = [f"{name}={value}" for name, value in case.constants().items()]
    name = " ".join([str(case), *settings])
    return Trial(name, case.path.read_text(), inputs, defines, list(settings))


def from_file(path: Path) -> Trial:
    """The JSON file of the same name lists the inputs."""
    inputs = json.loads(path.with_suffix(".json").read_text())
    return Trial(f"{path.parent.name}/{path.stem}", path.read_text(), inputs)


def shrink(case: Case, rng: random.Random) -> Case:
    """Divides the large sizes by up to 32 each. One in eight is then left odd."""

    def smaller(value: int | str) -> int | str:
        if isinstance(value, str) or value < 256:
            return value
        value = int(value / 2 ** rng.uniform(0, 5 if value < 1 << 20 else 12))
        return value | 1 if rng.random() < 1 / 8 else -(-value // 64) * 64

    return Case(case.path, " ".join(f"{k}={smaller(v)}" for k, v in case.bindings.items()))


def draw_trials(seed: int) -> list[Trial]:
    """Each workload at its own sizes, at smaller ones and unfused, and matmuls of random shapes."""
    rng, trials = random.Random(seed), []
    for path in all_workloads():
        cases = [Case(path, size) for size in directives(path, "bench")]
        trials += [from_case(case) for case in cases]
        trials += [from_case(shrink(rng.choice(cases), rng)) for _ in range(3)]
        if rng.random() < 1 / 4:
            trials.append(from_case(shrink(rng.choice(cases), rng), "fuse=0"))
    for _ in range(40):
        size = " ".join(f"{name}={8 * int(2 ** rng.uniform(1, 10.5))}" for name in "MNK")
        dtype = rng.choice(["bf16", "bf16", "bf16", "f32"])
        trials.append(from_case(Case(rng.choice(LAYOUTS), f"{size} T={dtype}")))
    return trials
