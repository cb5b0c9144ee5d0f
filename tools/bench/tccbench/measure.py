"""The process that holds the GPU: compiles, checks and times each contender of each job."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

import tccrt

from . import tensors, timing, turns
from .formulas import FORMULAS
from .peers import make_peer, take_turns_at_tuning
from .report import describe_timing
from .results import TCC, Results, Row, Timing
from .suites import ARCH, COPY, OTHER_BUILD, Job, Settings
from .workloads import Case


@dataclass
class Compiled:
    function: tccrt.Function
    #: A call with the right shapes and no memory.
    description: tccrt.Call
    workspace_bytes: int
    #: None unless NVRTC compiled all its kernels.
    milliseconds: float | None
    explain: dict[str, Any] | None = None


class Fixture:
    """A case's rotating inputs, and what its results should be."""

    def __init__(self, case: Case, device: str) -> None:
        self.device, first = device, tensors.draw_inputs(case, device)
        self.input_bytes = sum(x.nbytes for x in first if x is not None)
        count = timing.count_sets(self.input_bytes) if device == "cuda" else 1
        copies = ([None if x is None else x.clone() for x in first] for _ in range(count - 1))
        self.arguments = [first, *copies]
        self.inputs = [[x for x in arguments if x is not None] for arguments in self.arguments]
        #: Of tcc's calls, whatever their schedule.
        self.results: list[list[Any]] = []
        #: The calls that wait to be timed, each with the entry that gets the time.
        self.recordings: list[tuple[Timing, timing.Recording]] = []
        self.checker: tensors.Checker | None = None
        #: Such a workload writes to its first input, which then stands for its result.
        self.original = (
            first[0].clone() if case.family == "writes" and first[0] is not None else None
        )
        if case.name in FORMULAS:
            expected = tensors.reference(case, self.inputs[0])
            self.checker = tensors.Checker(case, self.inputs[0], expected)

    def bind(self, compiled: Compiled, device: str) -> Callable[[int], Any]:
        """tcc's call on each set of inputs."""
        specs = compiled.function.results(compiled.description)

        def allocate() -> list[Any]:
            return [torch.empty(s, dtype=tensors.DTYPES[t], device=self.device) for t, s in specs]

        if not self.results:
            self.results = [allocate()]
            # Small inputs have many sets, and as many of a large result would not fit in memory.
            size = sum(x.nbytes for x in self.results[0])
            count = min(len(self.arguments), timing.count_sets(size)) if device == "cuda" else 1
            self.results += [allocate() for _ in range(count - 1)]
        results = self.results
        workspace = torch.empty(compiled.workspace_bytes, dtype=torch.uint8, device=self.device)
        # Memory is recycled, and an element that is never written must not look right.
        for tensor in (workspace, *results[0]):
            tensor.flatten().view(torch.uint8).fill_(0xFF)

        def run(i: int) -> Any:
            outputs = results[i % len(results)]
            call = tensors.make_call(device, self.arguments[i], outputs)
            call.workspace, call.workspace_bytes = workspace.data_ptr(), workspace.numel()
            call.stream = torch.cuda.current_stream().cuda_stream if device == "cuda" else None
            compiled.function.run(call)
            return outputs or self.inputs[i][:1]

        return run


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.results = settings, Results.load(settings.output)
        self.library = tccrt.Library(settings.library)
        self.other_library = tccrt.Library(settings.other_library or settings.library)
        self.on_gpu = settings.device == "cuda"
        self.compiled: dict[tuple[Case, str], Compiled] = {}

    def compile(self, case: Case, words: str) -> Compiled:
        if (case, words) not in self.compiled:
            defines = [f"{name}={value}" for name, value in case.constants().items()]
            call = tensors.make_call(self.settings.device, tensors.describe_inputs(case))
            start = turns.clock()
            is_other = words == OTHER_BUILD
            library, choices = (self.other_library, "") if is_other else (self.library, words)
            settings = [word for word in choices.split() if not word.startswith(ARCH)]
            arch = next((w.removeprefix(ARCH) for w in choices.split() if w not in settings), None)
            function = tccrt.Function(library, case.path.read_text(), settings, defines, arch)
            size = function.prepare(call)
            milliseconds = 1e3 * (turns.clock() - start)
            # Asked now, since explaining finds the same kernels in the cache.
            cold = milliseconds if function.compiled_from_cold() else None
            self.compiled[case, words] = Compiled(function, call, size, cold)
        return self.compiled[case, words]

    def compile_ahead(self, jobs: list[Job]) -> None:
        """Uses every core, except where the time to compile is itself reported."""

        def attempt(case: Case, words: str, explain: bool) -> None:
            # A failure happens again, and is reported, when the job's turn comes.
            with contextlib.suppress(tccrt.TccError):
                compiled = self.compile(case, words)
                if explain:
                    report = compiled.function.emit(compiled.description, tccrt.OUTPUT_EXPLAIN_JSON)
                    compiled.explain = json.loads(report)

        for job in jobs:
            if job.suite == "workloads":
                attempt(job.case, "", explain=False)
                self.settings.output.touch()
        explain = jobs[0].suite in ("workloads", "ablations")
        work = dict.fromkeys((job.case, words) for job in jobs for words in job.settings)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for _ in pool.map(lambda pair: attempt(pair[0], pair[1], explain), work):
                self.settings.output.touch()

    def check_and_record(
        self, fixture: Fixture, call: Callable[[int], Any], row: Row, peer: bool
    ) -> Timing:
        if fixture.original is not None:
            fixture.inputs[0][0].copy_(fixture.original)
        results = tensors.as_list(call(0))
        row.bytes = row.bytes or fixture.input_bytes + sum(x.nbytes for x in results)
        try:
            error = fixture.checker.check(results, peer) if fixture.checker else None
            entry = Timing(relative_error=error if row.workload in FORMULAS else None)
        except tensors.WrongElements as wrong:
            # It fails the run, but is right in norm, so its time still says something.
            entry = Timing(error=str(wrong))
        if self.on_gpu:
            fixture.recordings.append((entry, timing.record(call, len(fixture.inputs))))
        return entry

    def measure_tcc(self, job: Job, words: str, fixture: Fixture, row: Row) -> Timing:
        compiled = self.compile(job.case, words)
        call = fixture.bind(compiled, self.settings.device)
        if not fixture.checker:
            # With no formula for the program, the schedules are held to the first one's results.
            expected = [x.clone() for x in call(0)]
            fixture.checker = tensors.Checker(job.case, fixture.inputs[0], expected)
        result = self.check_and_record(fixture, call, row, peer=False)
        result.explain = compiled.explain
        if job.suite == "workloads":
            result.compile_ms = compiled.milliseconds
        return result

    def measure_peer(self, job: Job, name: str, fixture: Fixture, row: Row) -> Timing:
        if name == COPY:
            if not row.bytes:
                raise RuntimeError("no contender ran, so the size of the results is unknown")
            return Timing(timing.time_copy(row.bytes, self.settings.budget_ms))
        peer = make_peer(name, job.case, self.settings.scratch_folder)
        return self.check_and_record(fixture, lambda i: peer(*fixture.inputs[i]), row, peer=True)

    def run_job(self, job: Job, progress: str) -> None:
        case = job.case
        row = self.results.find_or_add(Row(job.suite, job.title, case.family, case.name, case.size))
        if row.lacks_room:
            row.timings.clear()
        get_fixture = functools.cache(lambda: Fixture(case, "cuda" if self.on_gpu else "cpu"))
        contenders: list[tuple[str, Callable[..., Timing], str]] = [
            (f"{TCC} {words}".strip(), self.measure_tcc, words) for words in job.settings
        ]
        # The copy goes last: its size is learned from the others' results.
        contenders += [(p, self.measure_peer, p) for p in sorted(job.peers, key=COPY.__eq__)]
        for name, measure, which in contenders:
            if (known := row.timings.get(name)) and (known.us or known.error):
                continue
            # This stands if the process dies, and the next one then goes on from the next entry.
            row.timings[name] = Timing(error="crashed or hung")
            self.results.save(self.settings.output)
            try:
                row.timings[name] = measure(job, which, get_fixture(), row)
            except Exception as error:
                refused = name in job.peers or getattr(error, "refuses_schedule", False)
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                row.timings[name] = Timing(error=reason, refused=refused)
                self.results.save(self.settings.output)
                self.exit_if_context_is_lost(f"{case}, {name}: {reason}")
        if get_fixture.cache_info().currsize and get_fixture().recordings:
            waiting, recordings = zip(*get_fixture().recordings, strict=True)
            times = timing.time_in_turns(recordings, self.settings.budget_ms)
            for entry, us in zip(waiting, times, strict=True):
                entry.us = us
            # Left to the garbage collector, a graph could be destroyed during a later capture.
            get_fixture().recordings.clear()
        self.results.save(self.settings.output)
        if row.lacks_room:
            raise MemoryError(f"{case} ran {turns.NO_ROOM}")
        separator = "\n    " if len(job.settings) > 1 else "  "
        entries = sorted(row.timings, key=lambda name: (name in job.peers, row.best(name) or 1e99))
        print(f"{progress} {case}:", *(describe_timing(row, e) for e in entries), sep=separator)

    def exit_if_context_is_lost(self, cause: str) -> None:
        try:
            if self.on_gpu:
                torch.cuda.synchronize()
        except RuntimeError:
            print(f"The CUDA context is lost after {cause}", flush=True)
            os._exit(1)


def describe_machine(version: str) -> dict[str, str]:
    return {
        "gpu": torch.cuda.get_device_name(),
        "cuda": str(torch.version.cuda),
        "torch": str(torch.__version__),
        "tcc": version,
    }


def run(jobs: list[Job], settings: Settings, is_retry: bool) -> None:
    """A retry compiles nothing ahead, so that a crash in the compiler is pinned on one entry."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    torch.set_grad_enabled(False)
    session = Session(settings)
    if session.on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())
        take_turns_at_tuning(turns.alone)
        session.results.machine = describe_machine(session.library.c.tcc_version().decode())
    start, numbers = time.perf_counter(), itertools.count(1)
    for _, group in itertools.groupby(jobs, lambda job: job.suite):
        suite = list(group)
        if not is_retry:
            session.compile_ahead(suite)
        for job in suite:
            progress = f"[{next(numbers)}/{len(jobs)} {time.perf_counter() - start:.0f}s]"
            try:
                turns.with_room(functools.partial(session.run_job, job, progress))
            except MemoryError as error:
                print(progress, error)
            if session.on_gpu and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0] / 2:
                torch.cuda.empty_cache()
