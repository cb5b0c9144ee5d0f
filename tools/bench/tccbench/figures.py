"""The table of a benchmark that has a script of its own, and gives named figures for each case."""

from __future__ import annotations

from .results import TCC, Results
from .suites import COPY, RIVALS
from .tables import show, table

PARTS = ("training", "llama", "adamw")
#: The figures that are shown as they are, with their headings and formats.
PLAIN = {
    "gb_per_s": ("GB/s", ".0f"),
    "launches": ("launches", "d"),
    "cold_first_call_seconds": ("first call, s", ".1f"),
    "warm_first_call_seconds": ("from the cache, s", ".2f"),
    "error": ("error", ".1e"),
}


def describe(figures: dict[str, float]) -> dict[str, str]:
    us, copy = figures["tcc_us"], figures.get(f"{COPY}_us")
    peers = (name for name in (*RIVALS, "peer", "torch") if f"{name}_us" in figures)
    peer = min(peers, key=lambda name: figures[f"{name}_us"])
    cells = {
        "best peer": peer if peer in RIVALS else "",
        "peer's time": f"{figures[f'{peer}_us']:.1f}",
        TCC: f"**{us:.1f}**",
        "against it": f"{figures[f'{peer}_us'] / us:.2f}",
        "of copy": show(copy and copy / us, ".0%"),
        "MiB: peer": show(figures.get(f"{peer}_mib"), ".0f"),
        "MiB: tcc": show(figures.get("tcc_mib"), ".0f"),
    }
    return cells | {title: show(figures.get(key), spec) for key, (title, spec) in PLAIN.items()}


def figure_table(results: Results, part: str) -> str:
    """It has only the columns that some case fills."""
    cases = {name: describe(figures) for name, figures in results.figures.get(part, {}).items()}
    filled = {title for cells in cases.values() for title in cells if cells[title]}
    titles = [title for title in next(iter(cases.values()), {}) if title in filled]
    lines = ([name, *(cells[title] for title in titles)] for name, cells in cases.items())
    return table(["case", *titles], lines, 1) if cases else ""
