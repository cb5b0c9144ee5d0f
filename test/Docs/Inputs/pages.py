"""Reads the documentation, for the tests beside this folder."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
README = (ROOT / "README.md").read_text()


def read(name: str) -> str:
    return (ROOT / "docs" / name).read_text()


def blocks(page: str, language: str) -> list[str]:
    """The page's code in that language, of which there must be some."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    texts = [text for tag, text in found if tag == language]
    assert texts, language
    return texts
