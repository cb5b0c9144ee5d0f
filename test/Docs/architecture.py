"""The listings on the page on architecture are the compiler's, and what the pages name exists.

RUN: env PYTHONPATH=%S/Inputs %python %s
"""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from pages import ROOT, blocks, read

ARCHITECTURE = read("architecture.md")
SOURCES = [path for top in ("lib", "include") for path in (ROOT / top).rglob("*") if path.is_file()]


def quoted(page: str) -> list[str]:
    """The code in the page's sentences and tables."""
    return re.findall("`(.*?)`", re.sub(r"^```.*?^```", "", page, flags=re.MULTILINE | re.DOTALL))


def pattern_of(line: str) -> str:
    """`...` stands for any lines if it is alone, and otherwise for any text within its line."""
    if line.strip() == "...":
        return r"(?:.*\n)*?"
    return ".*".join(map(re.escape, line.split("..."))) + "\n"


def check_listings(folder: Path) -> None:
    for source in blocks(ARCHITECTURE, "python"):
        (folder / (re.match(r"def (\w+)", source)[1] + ".tx")).write_text(source)
    assert (folder / "rmsnorm.tx").read_text() == (ROOT / "examples/rmsnorm.tx").read_text()
    for listing in blocks(ARCHITECTURE, "console"):
        command, *lines = listing.splitlines()
        output = subprocess.check_output(shlex.split(command)[1:], cwd=folder, text=True)
        pattern = ""
        for line in lines:
            pattern += pattern_of(line)
            assert re.match(pattern, output), f"{command}\nlacks\n{line}\nin\n{output}"
        assert re.fullmatch(pattern, output), f"{command}\ngoes on in\n{output}"


def check_paths(page: str) -> None:
    """A path starts at the root. A bare file name is that of a source of the compiler."""
    for code in quoted(page):
        if re.fullmatch(r"[\w.-]+/[\w./-]*", code):
            assert (ROOT / code).exists(), code
        elif re.fullmatch(r"\w+\.(cpp|h|cuh|tx)", code):
            assert any(path.name == code for path in SOURCES), code


def check_names() -> None:
    """Of classes and functions, which are the words with a capital."""
    words = {word for path in SOURCES for word in re.findall(r"\w+", path.read_text())}
    for code in quoted(ARCHITECTURE):
        if re.fullmatch(r"[\w:]*[A-Z][\w:]*", code):
            assert words.issuperset(code.split("::")), code


with tempfile.TemporaryDirectory() as name:
    check_listings(Path(name))
for name in ("architecture.md", "matmul.md", "attention.md", "optimizations.md"):
    check_paths(read(name))
check_names()
