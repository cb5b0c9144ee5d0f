"""Finds the constants of lib/Cost that bring the estimates nearest to the measured times.

`--explain` gives the time that each kind of work would take alone. A constant only scales one of
those, so no more of the model is repeated here than how the times are joined.
"""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray
from tccbench.workloads import ROOT

from .trials import Trial

Array = NDArray[np.float64]

#: For each key of `alone_us`: its constant, and the power of it that the time goes with.
SCALES = {
    "memory": ("MemoryShare", -1),
    "l2": ("CacheBytesPerSecond", -1),
    "instructions": ("InstructionShare", -1),
    "tensor_cores": ("TensorShare", -1),
    "wavefronts": ("WavefrontsPerSecond", -1),
    "waits": ("WaitSeconds", 1),
    "serial_instructions": ("SerialSeconds", 1),
}
NAMES = [name for name, _ in SCALES.values()] + ["Overlap", "LaunchSeconds"]
TOLERANCE = 0.25

Constants = dict[str, float]


def read_constants() -> Constants:
    text = "".join((ROOT / f).read_text() for f in ("lib/Cost/Cost.cpp", "include/tcc/Cost/Cost.h"))
    found = dict(re.findall(r"constexpr double (\w+) = ([\d.e-]+);", text))
    return {name: float(found[name]) for name in NAMES}


class Samples:
    """The timed kernels. Alike ones count once, and those whose loops depend on data not at all."""

    def __init__(self, trials: list[Trial], counted_with: Constants) -> None:
        chosen = [
            (f"{trial.name}: kernel {number + 1}", kernel)
            for trial in trials
            for number, kernel in enumerate(trial.kernels)
            if kernel["same_as"] == number and kernel["measured_us"] and not kernel["loops_on_data"]
        ]
        self.labels, self.kernels = [label for label, _ in chosen], [k for _, k in chosen]
        self.alone = np.array([[k["alone_us"][key] for key in SCALES] for k in self.kernels])
        self.measured = np.array([k["measured_us"] for k in self.kernels])
        #: The constants of the library that gave `alone_us`.
        self.counted_with = counted_with

    def get_ratios(self, constants: Constants) -> Array:
        """Estimated over measured."""
        scales = [(constants[n] / self.counted_with[n]) ** power for n, power in SCALES.values()]
        joined = np.linalg.norm(self.alone * scales, constants["Overlap"], axis=1)
        return (joined + 1e6 * constants["LaunchSeconds"]) / self.measured


def fit(samples: Samples) -> Constants:
    """Changes one constant at a time, by ever smaller factors. A few far misses weigh little."""

    def loss(constants: Constants) -> float:
        return float(np.log1p((np.log(samples.get_ratios(constants)) / 0.15) ** 2).sum())

    best = samples.counted_with
    for factor in (1.3, 1.1, 1.03, 1.01):
        while True:
            tries = [{**best, n: best[n] * f} for n in NAMES for f in (factor, 1 / factor)]
            better = min(tries, key=loss)
            if loss(better) > loss(best) - 0.01:
                break
            best = better
    return best


def format_share(ratios: Array) -> str:
    return f"{np.mean(abs(ratios - 1) <= TOLERANCE):.1%} of {len(ratios)}"


def report(samples: Samples, constants: Constants, misses: int) -> None:
    print(f"{'constant':22}{'present':>10}{'fitted':>10}")
    for name in NAMES:
        print(f"{name:22}{samples.counted_with[name]:10.3g}{constants[name]:10.3g}")

    present, fitted = samples.get_ratios(samples.counted_with), samples.get_ratios(constants)
    families = np.array([kernel["family"] for kernel in samples.kernels])
    print(f"\n{f'within {TOLERANCE:.0%}':14}{'present':>16}{'fitted':>16}")
    for family in ["all", *sorted(set(families))]:
        chosen = (families == family) | (family == "all")
        print(f"{family:14}{format_share(present[chosen]):>16}{format_share(fitted[chosen]):>16}")

    print("\nThe worst misses: fitted over measured, the measured microseconds, and the limit.")
    for i in np.argsort(-abs(np.log(fitted)))[:misses]:
        kernel = samples.kernels[i]
        print(
            f"{fitted[i]:5.2f} {kernel['measured_us']:8.1f}  {kernel['limit']:20}"
            f"{samples.labels[i]} ({kernel['family']})"
        )
