"""The results of whole models as text: a line for each model, and the kernels of one."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from typing import Any

from .results import TCC, Results, Row, Timing
from .suites import COMPILE, EAGER
from .tables import show, table

PEERS = (EAGER, COMPILE)


def model_table(results: Results, family: str) -> str:
    def cells(row: Row) -> list[str]:
        both = [row.timings.get(name, Timing()) for name in (COMPILE, TCC)]
        return [
            row.workload,
            *(show(row.best(name), ".0f") for name in PEERS),
            f"**{us:.0f}**" if (us := row.best(TCC)) else "failed",
            show(row.speedup(PEERS), ".2f"),
            *(show(t.peak_bytes and t.peak_bytes / 2**20, ".0f") for t in both),
            *(show(t.compile_ms and t.compile_ms / 1e3, ".1f") for t in both),
            *(show(t.warm_ms and t.warm_ms / 1e3, ".1f") for t in both),
            *(
                ", ".join(f"{e:.1e}" for e in (t.relative_error, t.gradient_error) if e is not None)
                for t in both
            ),
        ]

    header = ["model", "eager", "Inductor", "tcc", "against best peer", "MiB: Inductor", "tcc"]
    header += ["first call, s: Inductor", "tcc", "from the cache, s: Inductor", "tcc"]
    header += ["error: Inductor", "tcc"]
    rows = sorted(results.select("models", family), key=lambda row: row.speedup(PEERS) or 0)
    return "\n\n".join([table(header, map(cells, rows), 1), *summarize(rows)]) if rows else ""


def summarize(rows: list[Row]) -> list[str]:
    def against_inductor(field: str) -> list[float]:
        pairs = [[getattr(r.timings.get(n), field, None) for n in (TCC, COMPILE)] for r in rows]
        return [ours / theirs for ours, theirs in pairs if ours and theirs]

    mean, sentences = statistics.geometric_mean, []
    if speeds := [speed for row in rows if (speed := row.speedup(PEERS))]:
        sentences.append(
            f"Over {len(speeds)} models, the geometric mean is {mean(speeds):.2f}, the median "
            f"{statistics.median(speeds):.2f} and the lowest {min(speeds):.2f}."
        )
    if peaks := against_inductor("peak_bytes"):
        sentences.append(f"Peak memory is at most {max(peaks):.2f} times Inductor's.")
    if first := against_inductor("compile_ms"):
        sentences.append(f"The first call is {1 / mean(first):.1f} times as quick as Inductor's.")
    if warm := against_inductor("warm_ms"):
        sentences.append(
            f"From warm caches it is {1 / mean(warm):.1f} times as quick, and {1 / max(warm):.1f} "
            "at the lowest."
        )
    return [" ".join(sentences)] if sentences else []


def kernel_table(timing: Timing, most: int | None) -> str:
    """Kernels that do the same work share a line. Those furthest above their bound come first."""
    alike = defaultdict(list)
    for kernel in timing.kernels:
        work = [kernel.get(k) for k in ("family", "bytes_read", "bytes_written", "flops", "grid")]
        alike[tuple(work) if work[0] else re.sub(r"_\d+$", "", kernel["name"])].append(kernel)

    def excess(kernels: list[dict[str, Any]]) -> float:
        return sum(k["measured_us"] - (k.get("roofline_us") or 0) for k in kernels)

    def cells(kernels: list[dict[str, Any]]) -> list[str]:
        first = kernels[0]
        return [
            re.sub(r"void |at::native::|\(anonymous namespace\)::", "", first["name"])[:90],
            first.get("family", ""),
            str(len(kernels)),
            f"{statistics.mean(k['measured_us'] for k in kernels):.1f}",
            *(show(first.get(field), ".1f") for field in ("roofline_us", "estimated_us")),
            f"{excess(kernels):.0f}",
        ]

    header = ["kernel", "family", "count", "each", "bound", "estimate", "in all, above the bound"]
    return table(header, map(cells, sorted(alike.values(), key=excess, reverse=True)[:most]))


def describe_kernels(row: Row, contenders: tuple[str, ...], most: int | None = None) -> list[str]:
    lines = []
    for name in contenders:
        if not (timing := row.timings.get(name, Timing())).kernels:
            continue
        ours = [kernel for kernel in timing.kernels if "family" in kernel]
        lines.append(
            f"\n{row.workload}, {name}: {timing.us:.0f} us, host {timing.host_us:.0f} us, "
            f"{len(timing.kernels)} kernels {sum(k['measured_us'] for k in timing.kernels):.0f} us"
        )
        if ours:
            measured = sum(kernel["measured_us"] for kernel in ours)
            bound = sum(kernel["roofline_us"] or 0 for kernel in ours)
            lines[-1] += f", of which {len(ours)} tcc's {measured:.0f} us, bound {bound:.0f} us"
        lines.append(kernel_table(timing, most))
    return lines
