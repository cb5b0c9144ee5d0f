"""Draws the results as SVG, with no plotting library."""

from __future__ import annotations

import math
from html import escape

from .results import TCC, Results, Row
from .suites import COMPILE, COMPILE_TUNED, COPY, EAGER, RIVALS

COLOURS = {"tcc": "#1f6feb", "torch.compile": "#e8833a", "PyTorch eager": "#a8b1ba"}
INK, GRID = "#24292f", "#d8dee4"


class Canvas:
    def __init__(self, width: int, height: int, title: str) -> None:
        self.parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-family="sans-serif" font-size="11" fill="{INK}">',
            f'<title>{escape(title)}</title><rect width="100%" height="100%" fill="#fff"/>',
        ]
        self.text(12, 20, title, size=14)

    def text(self, x: float, y: float, words: str, anchor: str = "start", size: int = 11) -> None:
        self.parts.append(
            f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">'
            f"{escape(words)}</text>"
        )

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self.parts.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'
        )

    def line(self, points: list[tuple[float, float]], colour: str) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}"/>')

    def dot(self, x: float, y: float, colour: str) -> None:
        self.parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="1.8" fill="{colour}"/>')

    def legend(self, names: list[str]) -> None:
        for i, name in enumerate(names):
            self.box(12 + 120 * i, 31, 10, 10, COLOURS[name])
            self.text(26 + 120 * i, 40, name)

    def finish(self) -> str:
        return "\n".join([*self.parts, "</svg>\n"])


def bars(title: str, rows: list[Row], baseline: list[str]) -> str:
    """For each row, the speed of tcc and of PyTorch as a share of the baseline's."""
    series = {"tcc": [TCC], "torch.compile": [COMPILE, COMPILE_TUNED], "PyTorch eager": [EAGER]}
    left, top, pitch, width = 330, 66, 22, 480
    shares = [{k: row.speedup(baseline, *names) for k, names in series.items()} for row in rows]
    # One outlier should not flatten the rest: longer bars are cut, and their labels tell.
    limit = min(max(1.0, *(s for row in shares for s in row.values() if s)), 2.0)
    bottom = top + pitch * len(rows)
    canvas = Canvas(left + width + 50, bottom + 10, title)
    canvas.legend(list(series))
    for quarter in range(int(4 * limit) + 1):
        x = left + width * quarter / 4 / limit
        canvas.line([(x, top - 3), (x, bottom)], INK if quarter == 4 else GRID)
        canvas.text(x, top - 7, f"{quarter / 4:.0%}", "middle")
    for i, row in enumerate(rows):
        canvas.text(left - 8, top + pitch * i + 13, f"{row.workload}  {row.size}", "end")
        for j, (name, share) in enumerate(shares[i].items()):
            if share:
                length, y = width * min(share, limit) / limit, top + pitch * i + 6 * j
                canvas.box(left, y, length, 5.5, COLOURS[name])
                if name == "tcc" or share > limit:
                    canvas.text(left + width + 40, y + 7, f"{share:.0%}", "end", size=9)
    return canvas.finish()


def sweep_panel(canvas: Canvas, left: float, top: float, name: str, rows: list[Row]) -> None:
    width, height = 380, 140

    def place(length: int, share: float) -> tuple[float, float]:
        x = left + width * (math.log2(length) - 3) / 15
        return x, top + height * (1 - min(share, 1.1) / 1.1)

    canvas.text(left, top - 4, name, size=12)
    for fifth in range(6):
        x, y = place(8, fifth / 5)
        canvas.line([(x, y), (x + width, y)], INK if fifth == 5 else GRID)
        canvas.text(x - 5, y + 4, f"{fifth / 5:.0%}", "end")
    for power in range(3, 19, 3):
        x, y = place(1 << power, 0)
        canvas.text(x, y + 14, f"{1 << power:,}", "middle")
    for label, contender in (("torch.compile", COMPILE), ("tcc", TCC)):
        points = sorted(place(r.length, s) for r in rows if (s := r.speedup([COPY], contender)))
        canvas.line(points, COLOURS[label])
        for point in points:
            canvas.dot(*point, COLOURS[label])


def sweep(series: dict[str, list[Row]]) -> str:
    title = "Share of a copy's bandwidth, by row length"
    canvas = Canvas(900, 55 + 185 * math.ceil(len(series) / 2), title)
    canvas.legend(["tcc", "torch.compile"])
    for i, (name, rows) in enumerate(series.items()):
        sweep_panel(canvas, 50 + 440 * (i % 2), 70 + 185 * (i // 2), name, rows)
    return canvas.finish()


def draw_all(results: Results) -> dict[str, str]:
    """Each chart for which there are results, by its file name."""
    images = {}
    for family, title, baseline in (
        ("memory", "Speed as a share of a plain copy of the same bytes", [COPY]),
        ("matmul", "Speed as a share of the best peer's", list(RIVALS)),
    ):
        if rows := [row for row in results.select("workloads", family) if row.best(*baseline)]:
            images[f"{family}.svg"] = bars(title, rows, baseline)
    if series := results.sweep_series():
        images["sweep.svg"] = sweep(series)
    return images
