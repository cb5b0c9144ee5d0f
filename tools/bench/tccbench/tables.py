"""Markdown tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def show(value: Any, spec: str) -> str:
    return "" if value is None else format(value, spec)


def table(header: list[str], rows: Iterable[list[str]], text_columns: int = 2) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
