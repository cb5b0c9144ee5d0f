"""Checks and times tcc beside its peers, in one process and by one method.

run                               everything; rewrites the tables and charts in docs/
run workloads -k 'memory/(soft|rms)' --peers copy
run sweep --peers copy            row lengths from 8 to 262,144
run shapes                        matmuls of random sizes and layouts, beside cuBLAS
run ablations                     each optimisation turned off
run variants                      other attentions, odd transposes and f64
run unbound                       launchers that nvcc builds with no size bound, beside the JIT
run adamw                         AdamW over 300 tensors beside PyTorch's; --device only checks it
run training -k REGEX             derived gradients and a step of GPT-2, beside PyTorch's; likewise
run llama -k 'decode|paged'       whole Llamas and their parts; --device only checks small ones
run tune 'softmax M=1024 N=4096,4097 T=bf16 : vector=4,8 pad=0,1 | no-specialize' ...
                                  every combination of the listed sizes and --schedule settings;
                                  the program is a workload or a path, and @FILE reads one a line
run models -k 'llama|^others/'    whole models through torch.compile, beside eager and Inductor;
                                  with no -k, the set `models`. --device makes it a tiny dry run
run models -k ^batch1/            its inference models at batch 1, under mode="reduce-overhead"
run models --peers none --reuse FILE.json
                                  only tcc, beside the peers' figures from an earlier run
run kernels FILE.json -k REGEX    every kernel of those models, for tcc and Inductor
run dry-run --device cpu|sim      checks every workload at a small size; needs no GPU
run report FILE.json ...          rewrites docs/ from earlier runs; needs no GPU or PyTorch
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import importlib
import importlib.util
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any
from unittest import mock

import tccrt

from . import model_report, models, report, suites, turns
from .results import TCC, Results, Row
from .run_models import SPAWN, run_set
from .suites import Job, Settings
from .workloads import ROOT

MAX_ATTEMPTS = 5
#: Inductor would start a pool of its own in each process.
ONE_THREAD = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
DEFAULT_PEERS = {"tune": "copy", "ablations": "copy", "variants": "copy,eager,cudnn,flash"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bench/run",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        fromfile_prefix_chars="@",
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="SUITE", help="workloads, sweep, or another of those above")
    add("-k", "--filter", default="", help="a regular expression over `family/workload sizes`")
    add("--peers", help=f"all, none, or some of {','.join(suites.PEERS)}; for tune, copy")
    add("-o", "--json", type=Path, default=ROOT / "build" / "bench.json", help="the results")
    add("--library", type=Path, default=tccrt.DEFAULT_LIBRARY)
    add("--against", type=Path, metavar="LIBRARY", help="another build of tcc, timed in turns")
    add("--device", choices=("cpu", "sim"), help="for a dry run (sim)")
    add("--reuse", type=Path, metavar="FILE", help="for models: has the peers that are not run")
    add("--docs", type=Path, default=ROOT / "docs", help="the folder that `report` rewrites")
    add("--budget", type=float, metavar="MS", help="replay each graph about this long (10; tune 5)")
    add("--patience", type=float, metavar="S", help="when to give up on one (90; models 200)")
    return parser.parse_intermixed_args()


def select_jobs(options: argparse.Namespace) -> list[Job]:
    command, *rest = options.words or suites.SUITES
    if command == "tune":
        jobs = [job for spec in rest if spec.strip() for job in suites.parse_spec(spec)]
    elif command == "dry-run":
        jobs = suites.dry_run()
    elif unknown := {command, *rest} - set(suites.SUITES):
        raise ValueError(f"there is no suite {min(unknown)!r}")
    else:
        jobs = [
            j for name, make in suites.SUITES.items() if name in (command, *rest) for j in make()
        ]

    selected = []
    for job in jobs:
        if re.search(options.filter, f"{job.case.family}/{job.case}"):
            job.case.inputs()  # Names a missing size before any GPU time is spent.
            default = DEFAULT_PEERS.get(job.suite, "all")
            wanted = parse_peers(options.peers or default)
            peers = tuple(p for p in job.peers if p in wanted)
            settings = job.settings + ((suites.OTHER_BUILD,) if options.against else ())
            selected.append(dataclasses.replace(job, settings=settings, peers=peers))
    if not selected:
        raise ValueError("nothing to run")
    return selected


def parse_peers(text: str) -> set[str]:
    peers = {"all": set(suites.PEERS), "none": set()}.get(text, set(text.split(",")))
    if unknown := peers - set(suites.PEERS):
        raise ValueError(f"there is no peer {min(unknown)!r}")
    return peers if importlib.util.find_spec("liger_kernel") else peers - {suites.LIGER}


def call_in(module: str, function: str, *arguments: Any) -> None:
    """Imports late, so that only child processes load PyTorch."""
    getattr(importlib.import_module(f"tccbench.{module}"), function)(*arguments)


def warm_caches(jobs: list[Job], scratch_folder: Path) -> None:
    """Compiles the peers' kernels on every core. The workers end before anything is timed."""
    slow_first = (suites.CUB, suites.FLEX, suites.COMPILE_TUNED, suites.COMPILE, suites.LIGER)
    work = [(peer, job.case) for peer in slow_first for job in jobs if peer in job.peers]
    # CUB's library is the same at every size.
    work = list(
        {peer if peer == suites.CUB else (peer, case): (peer, case) for peer, case in work}.values()
    )
    if len(work) < 4:
        return
    start = time.perf_counter()
    workers = min(len(work), os.cpu_count() or 1, 16)
    with mock.patch.dict(os.environ, ONE_THREAD), ProcessPoolExecutor(workers, SPAWN) as pool:
        futures = [pool.submit(call_in, "peers", "warm_cache", *w, scratch_folder) for w in work]
        for done, _ in enumerate(as_completed(futures), 1):
            if done % 25 == 0 or done == len(work):
                seconds = time.perf_counter() - start
                print(f"Compiled {done} of {len(work)} peers in {seconds:.0f}s", flush=True)


def supervise(jobs: list[Job], settings: Settings, patience: float) -> bool:
    """A faulty kernel ruins its process, so a new one takes over from the next entry."""
    for attempt in range(MAX_ATTEMPTS):
        settings.output.touch()
        child = SPAWN.Process(target=call_in, args=("measure", "run", jobs, settings, attempt > 0))
        child.start()
        while child.is_alive():
            child.join(1)
            if time.time() - settings.output.stat().st_mtime > patience:
                child.kill()
        if child.exitcode == 0:
            return True
    return False


def check_requirements(options: argparse.Namespace, device: str) -> None:
    if not importlib.util.find_spec("torch"):
        raise ValueError("PyTorch is not installed; set PYTHON to an interpreter that has it")
    if not options.library.exists():
        raise ValueError(f"{options.library} is missing; run `tools/dev build`")
    if device == "cuda" and not tccrt.Library(options.library).c.tcc_cuda_device_count():
        raise ValueError("there is no CUDA device; a dry run and `report` need none")
    options.json.parent.mkdir(parents=True, exist_ok=True)


def benchmark_models(options: argparse.Namespace) -> bool:
    device, peers = options.device or "cuda", parse_peers(options.peers or "all")
    check_requirements(options, device)
    # The package is that of the library's build.
    sys.path.insert(0, str(options.library.resolve().parents[1] / "python"))
    earlier = Results.load(options.reuse) if options.reuse else Results()
    results, start = Results(), functools.partial(call_in, "measure_model", "run")
    for family, members in models.SETS.items():
        entries = []
        for model in members:
            if re.search(options.filter or "^models/", f"{family}/{model.name}"):
                row = Row("models", "", family, model.name, "x".join(map(str, model.shape)))
                known = earlier.find_or_add(row).timings
                row.timings = {k: timing for k, timing in known.items() if k not in {TCC, *peers}}
                entries.append((model, results.find_or_add(row)))
        run_set(start, entries, peers, device, results, options.json, options.patience or 200)
    if not results.rows:
        raise ValueError("nothing to run")
    for row in results.rows:
        print(*model_report.describe_kernels(row, (TCC,), most=4), sep="\n")
    tables = filter(None, (model_report.model_table(results, family) for family in models.SETS))
    failures = report.list_failures(results)
    print("", *tables, *failures, f"Wrote {options.json}", sep="\n")
    return not failures


def benchmark_unbound(options: argparse.Namespace) -> bool:
    options.words = ["workloads", "sweep"]
    check_requirements(options, "cuda")
    unbound = importlib.import_module("tccbench.unbound")
    jobs = [job for job in select_jobs(options) if job.case.family in unbound.LIMITS]
    return bool(unbound.run(jobs, options.library, options.json, options.budget or 5))


def import_with_package(options: argparse.Namespace, module: str) -> Any:
    """A module that uses the Python package of the library's build."""
    check_requirements(options, options.device or "cuda")
    sys.path.insert(0, str(options.library.resolve().parents[1] / "python"))
    return importlib.import_module(f"tccbench.{module}")


def benchmark_adamw(options: argparse.Namespace) -> bool:
    adamw = import_with_package(options, "adamw")
    return bool(adamw.run(options.device, options.json, options.budget or 100))


def benchmark_training(options: argparse.Namespace) -> bool:
    training = import_with_package(options, "training")
    return bool(training.run(options.device, options.json, options.budget or 100, options.filter))


def benchmark_llama(options: argparse.Namespace) -> bool:
    llama = import_with_package(options, "llama")
    return bool(llama.run(options.device, options.filter, options.json, options.budget or 100))


def benchmark(options: argparse.Namespace) -> bool:
    jobs = select_jobs(options)
    device = (options.device or "sim") if jobs[0].suite == "dry-run" else "cuda"
    check_requirements(options, device)
    Results().save(options.json)
    with tempfile.TemporaryDirectory(prefix="tcc-bench-") as folder:
        os.environ.update(TCC_CACHE_DIR=folder, **ONE_THREAD)
        # `tools/bench/all` does this once for all its parts.
        if not turns.FOLDER:
            warm_caches(jobs, Path(folder))
        budget = options.budget or (5 if jobs[0].suite == "tune" else 10)
        settings = Settings(
            options.library, options.against, device, options.json, Path(folder), budget
        )
        finished = supervise(jobs, settings, options.patience or 90)
    results = Results.load(options.json)
    failures = report.list_failures(results)
    print(*report.summarize(results), *failures, f"Wrote {options.json}", sep="\n")
    if finished and not (options.words or options.filter or options.peers or options.against):
        report.rewrite_docs(results, options.docs)
    return finished and not failures


def main() -> int:
    options = parse_arguments()
    try:
        command, *paths = options.words or [""]
        if command not in ("report", "kernels"):
            special = {
                "models": benchmark_models,
                "unbound": benchmark_unbound,
                "adamw": benchmark_adamw,
                "training": benchmark_training,
                "llama": benchmark_llama,
            }
            return 0 if special.get(command, benchmark)(options) else 1
        results = Results.load(*map(Path, paths or [options.json]))
        if command == "kernels":
            for row in results.select("models"):
                if re.search(options.filter, f"{row.family}/{row.workload}"):
                    print(*model_report.describe_kernels(row, (TCC, suites.COMPILE)), sep="\n")
            return 0
        print(*report.summarize(results), *report.list_failures(results), sep="\n")
        report.rewrite_docs(results, options.docs)
    except (ValueError, OSError, re.error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0
