"""What to time: each suite is a list of jobs, and a job is one case with its contenders."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tccrt import NO_SPECIALIZE

from .workloads import Case, all_workloads, directives, find_workload

COPY, EAGER, LIGER, CUB = "copy", "eager", "liger", "cub"
COMPILE, COMPILE_TUNED = "compile", "compile-tuned"
CUDNN, FLASH, FLEX = "cudnn", "flash", "flex"
INDEX_PUT = "index-put"
RIVALS = (EAGER, COMPILE, COMPILE_TUNED, LIGER, CUB, CUDNN, FLASH, FLEX, INDEX_PUT)
PEERS = (COPY, *RIVALS)

SWEEP_BYTES = 256 << 20
POWERS_OF_TWO = [1 << k for k in range(3, 19)]
MODEL_LENGTHS = [768, 5120, 11008, 50257]
NEIGHBOURS = [n + step for n in POWERS_OF_TWO for step in (-1, 1) if 8 < n + step < 1 << 18]
#: torch.compile takes seconds for each length, so it runs at these only.
PEER_LENGTHS = [8, 127, 1024, 4097, 16384, 50257, 262144]

SHAPE_COUNT = 40
LAYOUTS = sorted((Path(__file__).parents[1] / "matmul").glob("*.tx"))
#: The start of a setting that names an older target, whose instructions and limits then hold.
ARCH = "arch="
#: No TMA, wgmma, clusters or dependent launches, and 99 KiB of shared memory for a block.
MMA_SYNC = f"{ARCH}sm_86"
#: The setting that stands for the default schedule of the library that --against names.
OTHER_BUILD = "other-build"


@dataclass(frozen=True)
class Job:
    suite: str
    case: Case
    #: Each is one run of tcc: words that are `NAME=VALUE` for --schedule, or `no-specialize`.
    settings: tuple[str, ...] = ("",)
    peers: tuple[str, ...] = (COPY,)
    #: The optimisation that an ablation turns off.
    title: str = ""


@dataclass(frozen=True)
class Settings:
    library: Path
    other_library: Path | None
    #: `cuda`; or `cpu` or `sim`, to check without timing.
    device: str
    output: Path
    scratch_folder: Path
    budget_ms: float


def peers_of(case: Case) -> tuple[str, ...]:
    if case.family == "attention" and case.path in all_workloads():
        return (FLEX,) if case.name == "softcap_window_attention" else (CUDNN, FLASH)
    if case.family == "writes":
        return (EAGER, *{"histogram": [COPY], "scatter_add": [INDEX_PUT]}.get(case.name, []))
    # torch.compile would only call cuBLAS too.
    if case.path in LAYOUTS or case.name in ("linear", "sgemm", "batched"):
        return (EAGER,)
    # PyTorch would store every pair, and run out of memory.
    if case.name == "gravity":
        return ()
    # The recurrences have no operator in PyTorch, only a loop of thousands of launches.
    if case.path not in all_workloads() or case.name in ("linear_recurrence", "selective_scan"):
        return (COPY,)
    if case.family == "ordered":
        return (COPY, EAGER, *((CUB,) if case.name == "prefix_sum" else ()))
    peers: tuple[str, ...] = (EAGER, COMPILE)
    # The others' time is mostly that of libraries, or of too many kernels to tune.
    if case.family not in ("folds", "cliffs", "windows"):
        peers += (COMPILE_TUNED,)
    if case.name in ("rmsnorm", "add_rmsnorm", "layernorm", "softmax"):
        peers += (LIGER,)
    if case.name == "sum":
        peers += (CUB,)
    return (COPY, *peers) if case.family in ("memory", "windows") else peers


def workloads() -> list[Job]:
    cases = [Case(path, size) for path in all_workloads() for size in directives(path, "bench")]
    return [Job("workloads", case, peers=peers_of(case)) for case in cases]


def dry_run() -> list[Job]:
    cases = [Case(path, directives(path, "check")[0]) for path in all_workloads()]
    return [Job("dry-run", case, peers=(EAGER,)) for case in cases]


def sweep() -> list[Job]:
    jobs = []
    for name, (dtype, width), length in itertools.product(
        ("rmsnorm", "layernorm", "softmax"),
        (("bf16", 2), ("f32", 4)),
        sorted(POWERS_OF_TWO + NEIGHBOURS + MODEL_LENGTHS),
    ):
        rows = round(SWEEP_BYTES / (2 * width * length))
        case = Case(find_workload(name), f"M={rows} N={length} T={dtype}")
        jobs.append(
            Job("sweep", case, peers=(COPY, COMPILE) if length in PEER_LENGTHS else (COPY,))
        )
    return jobs


def shapes() -> list[Job]:
    """Matmuls whose extents are multiples of 8, log-uniform from 64 to 16384."""
    generator, jobs = random.Random(0), []
    for path in itertools.islice(itertools.cycle(LAYOUTS), SHAPE_COUNT):
        m, n, k = (8 * round(2 ** generator.uniform(3, 11)) for _ in "MNK")
        case = Case(path, f"M={m} N={n} K={k} T=bf16")
        jobs.append(Job("shapes", case, ("", MMA_SYNC), (EAGER,)))
    return jobs


def read_specs(suite: str) -> list[Job]:
    lines = (Path(__file__).parents[1] / f"{suite}.txt").read_text().splitlines()
    pairs = (line.split("=>") for line in lines if line and not line.startswith("#"))
    return [job for title, spec in pairs for job in parse_spec(spec, suite, title.strip())]


def expand(words: list[str]) -> list[str]:
    """`a=1,2 b=3` gives `a=1 b=3` and `a=2 b=3`."""
    choices = []
    for word in words:
        name, equals, values = word.partition("=")
        if not equals and word != NO_SPECIALIZE:
            raise ValueError(f"expected NAME=VALUE, found {word!r}")
        choices.append([name + equals + value for value in values.split(",")])
    return [" ".join(choice) for choice in itertools.product(*choices)]


def parse_spec(spec: str, suite: str = "tune", title: str = "") -> list[Job]:
    """`WORKLOAD [SIZES] [: SETTINGS [| SETTINGS]...]`. The default schedule always runs too."""
    program, _, alternatives = spec.partition(":")
    name, *words = program.split() or [""]
    path = find_workload(name)
    settings = ["", *(s for part in alternatives.split("|") for s in expand(part.split()))]
    sizes = expand(words) if words else directives(path, "bench")
    cases = [Case(path, size) for size in sizes]
    return [
        Job(suite, case, tuple(dict.fromkeys(settings)), peers_of(case), title) for case in cases
    ]


SUITES: dict[str, Callable[[], list[Job]]] = {
    "workloads": workloads,
    "shapes": shapes,
    "ablations": lambda: read_specs("ablations"),
    "variants": lambda: read_specs("variants"),
    "sweep": sweep,
}
