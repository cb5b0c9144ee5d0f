"""The JSON file of a run. It is rewritten after every measurement, so a crash loses only one."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .turns import NO_ROOM

TCC = "tcc"


@dataclass
class Timing:
    us: float | None = None
    #: Why there is no time, or what is wrong with the result that was timed.
    error: str | None = None
    #: Whether the contender declined the case, as against crashing or giving a wrong result.
    refused: bool = False
    #: From source to loaded kernels with a cold cache; of a model, its first call.
    compile_ms: float | None = None
    #: In norm, from the reference; None where there is no formula.
    relative_error: float | None = None
    #: What `--explain --json` prints; of a model, the kernels that the profiler saw.
    explain: dict[str, Any] | None = None
    #: Of a model: the error of all gradients, the time to queue a call, and its peak of memory.
    gradient_error: float | None = None
    host_us: float | None = None
    peak_bytes: int | None = None
    #: Of a model: its first call in a second process, which finds the caches filled.
    warm_ms: float | None = None

    @property
    def kernels(self) -> list[dict[str, Any]]:
        return self.explain["kernels"] if self.explain else []


@dataclass
class Row:
    suite: str
    title: str
    family: str
    workload: str
    size: str
    #: The inputs read once and the outputs written once.
    bytes: int = 0
    #: By a peer's name, or by `tcc` and its settings.
    timings: dict[str, Timing] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, ...]:
        return self.suite, self.title, self.workload, self.size

    @property
    def lacks_room(self) -> bool:
        return any(NO_ROOM in (timing.error or "") for timing in self.timings.values())

    def best(self, *contenders: str) -> float | None:
        times = (self.timings[name].us for name in contenders if name in self.timings)
        return min((us for us in times if us), default=None)

    def speedup(self, baseline: Iterable[str], *contenders: str) -> float | None:
        """How many times as fast as the best of `baseline` the contenders' best is, or tcc."""
        theirs, ours = self.best(*baseline), self.best(*contenders or [TCC])
        return theirs / ours if theirs and ours else None

    @property
    def length(self) -> int:
        """Of a row in the sweep, whose size reads `M=... N=... T=...`."""
        return int(self.size.split()[1].removeprefix("N="))


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    #: Of the benchmarks with scripts of their own: by benchmark, case and name.
    figures: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)

    def select(self, suite: str, family: str | None = None) -> list[Row]:
        return [row for row in self.rows if row.suite == suite and family in (None, row.family)]

    def sweep_series(self) -> dict[str, list[Row]]:
        """The rows of the sweep, by program and type."""
        series: dict[str, list[Row]] = {}
        for row in self.select("sweep"):
            series.setdefault(f"{row.workload} {row.size.rpartition('=')[2]}", []).append(row)
        return series

    def find_or_add(self, row: Row) -> Row:
        for known in self.rows:
            if known.key == row.key:
                return known
        self.rows.append(row)
        return row

    def save(self, path: Path) -> None:
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(self, default=vars))
        partial.replace(path)

    @staticmethod
    def load(*paths: Path) -> Results:
        """A later file's row replaces an earlier one's whole, so that each ratio is of one run."""
        machine, rows = {}, {}
        figures: dict[str, dict[str, Any]] = {}
        for path in paths:
            data = json.loads(path.read_text())
            machine.update(data["machine"])
            for part, cases in data.get("figures", {}).items():
                figures.setdefault(part, {}).update(cases)
            for fields in data["rows"]:
                timings = {name: Timing(**timing) for name, timing in fields["timings"].items()}
                row = Row(**{**fields, "timings": timings})
                rows[row.key] = row
        return Results(machine, list(rows.values()), figures)
