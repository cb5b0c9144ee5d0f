# RUN: env PYTHONPATH=%S/../../tools/bench:%S/../../tools/common TCC_CUDA_PATH=%t.absent \
# RUN:   %python %s %build/lib/libtccrt.so
"""`tools/bench/fit` joins the times as the compiler does, and finds hidden constants."""

import sys
from pathlib import Path

from tccfit.solve import Samples, fit, read_constants
from tccfit.trials import draw_trials

trials = draw_trials(seed=0)[::16]
for trial in trials:
    plan = trial.explain(Path(sys.argv[1]), "h100")
    trial.kernels = [{**kernel, "measured_us": kernel["estimated_us"]} for kernel in plan]
present = read_constants()
samples = Samples(trials, present)
assert len(samples.kernels) >= len(trials) and abs(samples.get_ratios(present) - 1).max() < 1e-3

hidden = {**present, "MemoryShare": present["MemoryShare"] / 2, "LaunchSeconds": 3e-6}
samples.measured *= samples.get_ratios(hidden)
found = fit(samples)
assert abs(samples.get_ratios(found) - 1).max() < 0.1, found
assert all(abs(found[name] / hidden[name] - 1) < 0.05 for name in ("MemoryShare", "LaunchSeconds"))
