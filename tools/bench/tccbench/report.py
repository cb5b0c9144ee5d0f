"""Turns results into text: progress lines, verdicts, and the tables in the documentation.

A table replaces what stands between `<!-- bench NAME -->` and `<!-- /bench -->` in any page, where
NAME is one of `SECTIONS`.
"""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from . import charts
from .figures import PARTS, figure_table
from .model_report import model_table
from .models import SETS
from .results import TCC, Results, Row, Timing
from .suites import (
    COMPILE,
    COMPILE_TUNED,
    COPY,
    CUB,
    CUDNN,
    EAGER,
    FLASH,
    FLEX,
    INDEX_PUT,
    LIGER,
    MMA_SYNC,
    OTHER_BUILD,
    RIVALS,
)
from .tables import show, table
from .workloads import FAMILIES

#: Below this a kernel is bound by latency, and the copy is no ceiling.
LARGE_BYTES = 128_000_000

#: The peers' columns, and the fastest of which contenders each shows.
PYTORCH = {"eager": [EAGER], "torch.compile": [COMPILE, COMPILE_TUNED]}
COLUMNS = {
    "memory": {**PYTORCH, "Liger": [LIGER], "CUB": [CUB]},
    "matmul": {"eager (cuBLAS)": [EAGER], "torch.compile": PYTORCH["torch.compile"]},
    "attention": {"cuDNN": [CUDNN], "FlashAttention-2": [FLASH], "FlexAttention": [FLEX]},
    "ordered": {"eager": [EAGER], "CUB": [CUB]},
    "writes": {"eager": [EAGER], "`index_put_`": [INDEX_PUT]},
}
#: The last columns of a family's table.
RATES = {"memory": ["GB/s", "of copy"], "matmul": ["TFLOP/s"], "attention": ["TFLOP/s"]}
RATES |= {family: ["of copy"] for family in ("ordered", "writes", "windows")}


def total(timing: Timing, field: str) -> int | None:
    values = [kernel.get(field) for kernel in timing.kernels]
    return sum(filter(None, values)) if any(value is not None for value in values) else None


def worst(timing: Timing, field: str, pick: Callable[..., Any]) -> float | None:
    return pick((k[field] for k in timing.kernels if k.get(field) is not None), default=None)


def describe_timing(row: Row, name: str) -> str:
    timing = row.timings[name]
    if timing.us is None:
        verdict = "ok" if not timing.error else "refused" if timing.refused else "FAILED"
        return f"{name} {verdict}" + (f" ({timing.error[:120]})" if timing.error else "")
    notes = [f"FAILED: {timing.error}"] if timing.error else []
    if name.startswith(TCC) and (share := row.speedup([COPY], name)):
        notes.append(f"{share:.0%} of copy")
    if spills := total(timing, "spill_bytes"):
        notes.append(f"{spills} B spilled")
    return f"{name} {timing.us:.1f}" + (f" ({', '.join(notes)})" if notes else "")


def list_failures(results: Results) -> list[str]:
    return [
        f"FAILED {row.workload} {row.size}, {name}: {timing.error}"
        for row in results.rows
        for name, timing in row.timings.items()
        if timing.error and not timing.refused
    ]


def extremes(
    what: str, rows: list[Row], peers: Iterable[str], spec: str, contender: str = TCC
) -> list[str]:
    ratios = [(ratio, row) for row in rows if (ratio := row.speedup(peers, contender))]
    if not ratios:
        return []
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    median = statistics.median(ratio for ratio, _ in ratios)
    low, row = min(ratios, key=lambda pair: pair[0])
    count = f"{len(ratios)}" if len(ratios) == len(rows) else f"{len(ratios)} of {len(rows)}"
    return [
        f"- {what}, over {count} sizes: geometric mean {mean:{spec}}, "
        f"median {median:{spec}}, lowest {low:{spec}} (`{row.workload} {row.size}`)."
    ]


def summarize(results: Results) -> list[str]:
    lines = []
    for family in FAMILIES:
        rows = results.select("workloads", family)
        lines += extremes(f"Speed against the best peer on {family} workloads", rows, RIVALS, ".2f")
    large = [row for row in results.select("workloads", "memory") if row.bytes >= LARGE_BYTES]
    lines += extremes("Share of the copy's bandwidth at 128 MB and more", large, [COPY], ".0%")
    lines += extremes(
        "Share of the copy's bandwidth in the sweep", results.select("sweep"), [COPY], ".0%"
    )
    shapes = results.select("shapes")
    lines += extremes("Speed against cuBLAS on random bf16 matmuls", shapes, [EAGER], ".2f")
    lines += extremes("The same on `mma.sync`", shapes, [EAGER], ".2f", f"{TCC} {MMA_SYNC}")
    compared = [row for row in results.rows if f"{TCC} {OTHER_BUILD}" in row.timings]
    lines += extremes("Speed against the other build", compared, [f"{TCC} {OTHER_BUILD}"], ".3f")
    ours = [(row, row.timings[TCC]) for row in results.select("workloads") if TCC in row.timings]
    if known := [(row, n) for row, t in ours if (n := total(t, "spill_bytes")) is not None]:
        spilled = ", ".join(f"`{row.workload} {row.size}` ({n} B)" for row, n in known if n)
        lines.append(f"- Register spills, over {len(known)} sizes: {spilled or 'none'}.")
    return lines


def show_rates(row: Row) -> dict[str, str]:
    us, flops = row.best(TCC), (row.timings.get(TCC, Timing()).explain or {}).get("flops")
    return {
        "GB/s": show(us and row.bytes / us / 1e3, ".0f"),
        "of copy": show(row.speedup([COPY]), ".0%"),
        "TFLOP/s": show(us and flops and flops / us / 1e6, ".1f"),
    }


def show_time(timing: Timing, emphasis: str = "") -> str:
    if not timing.us:
        return "refused" if timing.refused else "failed"
    return f"{emphasis}{timing.us:.1f}{emphasis}" + (" (fails the check)" if timing.error else "")


def family_table(results: Results, family: str) -> str:
    rows, rates = results.select("workloads", family), RATES.get(family, [])
    columns = COLUMNS.get(family, PYTORCH)
    peers = {k: names for k, names in columns.items() if any(r.best(*names) for r in rows)}

    def cells(row: Row) -> list[str]:
        return [
            row.workload,
            row.size,
            *(show(row.best(*names), ".1f") for names in peers.values()),
            show_time(row.timings.get(TCC, Timing()), "**"),
            show(row.speedup(RIVALS), ".2f"),
            *(show_rates(row)[rate] for rate in rates),
        ]

    header = ["workload", "size", *peers, "tcc", "against best peer", *rates]
    return table(header, map(cells, rows)) if rows else ""


def sweep_table(results: Results) -> str:
    def cells(name: str, rows: list[Row]) -> list[str]:
        line = [name]
        for contender in (TCC, COMPILE):
            shares = [(s, r.length) for r in rows if (s := r.speedup([COPY], contender))]
            if shares:
                median = statistics.median(share for share, _ in shares)
                line += [f"{len(shares)}", f"{median:.0%}", "{:.0%} at {}".format(*min(shares))]
            else:
                line += [""] * 3
        return line

    header = ["program"]
    for name in ("tcc", "torch.compile"):
        header += [f"{name}: lengths", "median", "lowest"]
    series = results.sweep_series()
    return table(header, (cells(*item) for item in series.items()), 1) if series else ""


def settings_table(
    rows: list[Row],
    header: list[str],
    cells: Callable[[Row, str], list[str]],
    default: str,
    text_columns: int,
) -> str:
    """A line for each setting of tcc. Only the default's names the case and the program."""

    def labels(row: Row, name: str) -> list[str]:
        if name == TCC:
            return [row.title, f"{row.workload} {row.size}", default]
        return ["", "", f"`{name.removeprefix(TCC).strip()}`"]

    runs = [(row, name) for row in rows for name in row.timings if name.startswith(TCC)]
    lines = [labels(*run) + cells(*run) for run in runs]
    return table(header, lines, text_columns) if lines else ""


def ablation_table(results: Results) -> str:
    def cells(row: Row, name: str) -> list[str]:
        timing = row.timings[name]
        moved = (total(timing, "bytes_read") or 0) + (total(timing, "bytes_written") or 0)
        return [
            show_time(timing),
            show(row.speedup([name]), ".2f"),
            show(len(timing.kernels) or None, "d"),
            show(moved / 1e6 or None, ".1f"),
            show(worst(timing, "sector_efficiency", min), ".2f"),
            show(worst(timing, "bank_conflict_ways", max), ".3g"),
            show(total(timing, "shared_bytes"), "d"),
            show(worst(timing, "registers", max), "d"),
        ]

    header = ["optimisation", "program", "setting", "µs", "time against default", "kernels"]
    header += ["MB moved", "sector efficiency", "bank conflict ways", "shared bytes", "registers"]
    return settings_table(results.select("ablations"), header, cells, "default", text_columns=3)


def variant_table(results: Results) -> str:
    def cells(row: Row, name: str) -> list[str]:
        # cuDNN's attention has Hopper's instructions, and FlashAttention-2 does not.
        peers = (FLASH if MMA_SYNC in name else CUDNN, COPY, EAGER)
        peer = next((p for p in peers if row.best(p)), None)
        theirs = row.timings[peer] if peer else Timing()
        return [
            {CUDNN: "cuDNN", FLASH: "FlashAttention-2", EAGER: "cuBLAS"}.get(
                peer or "", peer or ""
            ),
            show_time(row.timings[name]),
            show(theirs.us, ".1f"),
            *(
                show(t.relative_error if peer in (CUDNN, FLASH) else None, ".2e")
                for t in (row.timings[name], theirs)
            ),
        ]

    header = ["case", "program", "setting", "peer", "tcc", "peer's", "tcc's error", "peer's error"]
    return settings_table(results.select("variants"), header, cells, "", text_columns=4)


def compile_table(results: Results) -> str:
    lines = []
    for family in FAMILIES:
        timings = (row.timings.get(TCC, Timing()) for row in results.select("workloads", family))
        if times := [timing.compile_ms for timing in timings if timing.compile_ms]:
            lines.append([family, f"{statistics.median(times):.0f}", f"{max(times):.0f}"])
    return table(["workloads", "median, ms", "slowest, ms"], lines, 1) if lines else ""


def unbound_table(results: Results) -> str:
    programs = defaultdict(list)
    for case, figures in results.figures.get("unbound", {}).items():
        name, _, size = case.partition(" ")
        ratio = figures.get("nvcc", math.inf) / figures.get("jit", 1)
        programs[name].append((ratio, size, figures["passes"]))
    everything = [(r, f"{name} {size}", ok) for name in programs for r, size, ok in programs[name]]

    def cells(name: str, sizes: list[tuple[float, str, bool]]) -> list[str]:
        ratios, _, verdicts = zip(*sizes, strict=True)
        counts = f"{len(sizes)}", f"{sum(verdicts)}", f"{statistics.median(ratios):.2f}"
        return [name, *counts, "{:.2f} at {}".format(*max(sizes))]

    missed = [item for item in programs.items() if not all(ok for _, _, ok in item[1])]
    header = ["program", "sizes", "within the limit", "median", "worst"]
    lines = (cells(*item) for item in [("all", everything), *missed])
    return table(header, lines, 1) if programs else ""


def estimate_table(results: Results) -> str:
    def timings(suite: str, family: str | None = None) -> list[Timing]:
        return [row.timings[TCC] for row in results.select(suite, family) if row.best(TCC)]

    kernels = [k for t in timings("models", "models") for k in t.kernels if k.get("estimated_us")]
    matmuls = [k for k in kernels if k["family"] == "matmul" and k["measured_us"] > 5]
    programs = [{**t.explain, "measured_us": t.us} for t in timings("workloads") if t.explain]
    lines = []
    for name, members in (
        ("kernels of the whole models, timed as those run", kernels),
        ("the matmuls among them that take over 5 microseconds", matmuls),
        ("programs in the tables of kernels", [p for p in programs if p.get("estimated_us")]),
    ):
        if near := [abs(m["estimated_us"] / m["measured_us"] - 1) <= 0.25 for m in members]:
            lines.append([name, f"{len(near)}", f"{statistics.mean(near):.0%}"])
    return table(["what", "count", "estimated within 25%"], lines, 1) if lines else ""


def machine_line(results: Results) -> str:
    text = "{gpu}, CUDA {cuda}, PyTorch {torch}, tcc {tcc}. Times are in microseconds."
    return text.format(**results.machine) if results.machine else ""


SECTIONS: dict[str, Callable[[Results], str]] = {
    "machine": machine_line,
    "summary": lambda results: "\n".join(summarize(results)),
    **{family: partial(family_table, family=family) for family in FAMILIES},
    **{family: partial(model_table, family=family) for family in SETS},
    **{part: partial(figure_table, part=part) for part in PARTS},
    "unbound": unbound_table,
    "estimates": estimate_table,
    "variants": variant_table,
    "compile": compile_table,
    "sweep": sweep_table,
    "ablations": ablation_table,
}


def rewrite_docs(results: Results, folder: Path) -> None:
    """A section or a chart for which there are no results stays as it is."""

    def replace(match: re.Match[str]) -> str:
        if match[1] not in SECTIONS:
            raise ValueError(f"there is no benchmark section {match[1]!r}")
        text = SECTIONS[match[1]](results)
        return f"<!-- bench {match[1]} -->\n{text}\n<!-- /bench -->" if text else match[0]

    files = {}
    for page in sorted(folder.glob("*.md")):
        old = page.read_text()
        new = re.sub(r"^<!-- bench (\w+) -->$.*?<!-- /bench -->", replace, old, flags=re.S | re.M)
        if new != old:
            files[page] = new
    files.update({folder / "images" / name: svg for name, svg in charts.draw_all(results).items()})
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        print(f"Wrote {path}")
