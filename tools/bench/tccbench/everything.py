"""Measures every figure of the documentation with one build on one card, and rewrites its tables.

The results and each part's output go to FOLDER. It needs what its parts do, and the targets
tcc-python and tcc-host-bench.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import suites, turns
from .cli import warm_caches
from .workloads import ROOT

#: The words of `run` for each part. A lane runs its parts in order, and the lanes run at once.
#: Two that need half of the card's memory are in one lane.
LANES = [
    {"memory": "workloads -k ^memory/"},
    {"matmul": "workloads -k '^(matmul|further|common)/'"},
    {"folds": "workloads -k '^(attention|folds)/(?!nearest)'", "losses": "training -k linear"},
    {"cliffs": "workloads -k '^(cliffs|ordered|writes)/'"},
    {"windows": "workloads -k ^windows/", "shapes": "shapes"},
    {"sweep": "sweep"},
    {"ablations": "ablations", "variants": "variants", "adamw": "adamw"},
    {"unbound": "unbound"},
    {"gradients": "training -k '^(?!linear|gpt2)'"},
    {"decoding": "llama -k 'logits|decode'"},
    {"batches": "llama -k 'batch|prefill'"},
    {"gpt2": "training -k gpt2", "layers": "llama -k '^(?!.B )'"},
]
#: Each of these has the machine to itself: the first needs all the memory, and the rest time the
#: host too.
ALONE = {"nearest": "workloads -k ^folds/nearest", "models": "models -k ."}
#: The first of the host's three runs reads NVRTC's library from the disk into memory, and the last
#: finds its kernels in the cache.
SCRIPTS = {
    "host": "for cache in first timed timed; do "
    "TCC_CACHE_DIR=$SCRATCH/$cache build/bin/tcc-host-bench || exit; done",
    "python": "PYTHONPATH=build/python:$PYTHONPATH "
    "tools/common/python tools/bench/from_python.py --together",
    "counters": "tools/validate/run counters",
}
#: It counts only the time that it runs, and needs no GPU.
COMPILE_TIME = {"compile_time": "tools/common/python tools/bench/compile_time.py"}


def start(commands: dict[str, str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """In a process group of their own. A command that fails does not stop the next."""
    lines = (
        f'({command}) > "$FIGURES/{name}.txt" 2>&1 && echo "{name} is done" '
        f'|| {{ echo "{name} FAILED"; status=1; }}'
        for name, command in commands.items()
    )
    script = "\n".join([*lines, "exit $status"])
    return subprocess.Popen(script, shell=True, cwd=ROOT, env=environment, start_new_session=True)


def has_ended(process: subprocess.Popen[bytes]) -> bool:
    """It is not reaped, so no other process can get its number while signals are sent to it."""
    return bool(os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))


def run_at_once(lanes: list[dict[str, str]], out: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="tcc-bench-") as name:
        folder = Path(name)
        environment = {**os.environ, "FIGURES": str(out), "SCRATCH": name}
        environment |= {turns.VARIABLE: name} if len(lanes) > 1 else {}
        (folder / "stopped").write_text("0")
        with turns.turn(folder):
            processes = [start(lane, environment) for lane in lanes]
            (folder / "groups").write_text(" ".join(str(process.pid) for process in processes))
        try:
            while not all(map(has_ended, processes)):
                with turns.turn(folder):
                    pass
                time.sleep(1)
        finally:
            turns.signal_others(folder, signal.SIGKILL)
        return {process.wait() for process in processes} == {0}


def benchmarks(parts: dict[str, str]) -> dict[str, str]:
    return {
        name: f'tools/bench/run {words} --patience 200 -o "$FIGURES/{name}.json"'
        for name, words in parts.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench/all", description=__doc__)
    parser.add_argument("out", nargs="?", metavar="FOLDER", type=Path)
    out = (parser.parse_args().out or ROOT / "build/figures").resolve()
    out.mkdir(parents=True, exist_ok=True)
    files = [out / f"{name}.json" for lane in [*LANES, ALONE] for name in lane]
    for file in files:
        file.unlink(missing_ok=True)

    with tempfile.TemporaryDirectory(prefix="tcc-bench-") as folder:
        warm_caches([*suites.workloads(), *suites.sweep()], Path(folder))
    stages = [[*map(benchmarks, LANES), COMPILE_TIME], [benchmarks(ALONE) | SCRIPTS]]
    passed = [run_at_once(lanes, out) for lanes in stages]
    report = subprocess.run([ROOT / "tools/bench/run", "report", *filter(Path.exists, files)])
    return 0 if all(passed) and not report.returncode else 1


if __name__ == "__main__":
    sys.exit(main())
