"""Reads the documentation, for the tests beside this folder."""

import re
import shlex
import subprocess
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


def pattern_of(line: str) -> str:
    """`...` stands for any lines if it is alone, and otherwise for any text within its line."""
    if line.strip() == "...":
        return r"(?:.*\n)*?"
    return ".*".join(map(re.escape, line.split("..."))) + "\n"


def check_listing(listing: str, folder: Path) -> None:
    """`$ COMMAND` prints the lines that follow it."""
    command, *lines = listing.replace("\\\n", "").splitlines()
    output = subprocess.check_output(shlex.split(command)[1:], cwd=folder, text=True)
    pattern = ""
    for line in lines:
        pattern += pattern_of(line)
        assert re.match(pattern, output), f"{command}\nlacks\n{line}\nin\n{output}"
    assert re.fullmatch(pattern, output), f"{command}\ngoes on in\n{output}"


def run_command(words: list[str], folder: Path) -> None:
    """Of `tcc`. With no GPU, it leaves out --bench."""
    done = subprocess.run(["tcc", *words], cwd=folder, capture_output=True, text=True)
    if "--bench" in words and "there is no CUDA device" in done.stderr:
        run_command([word for word in words if word != "--bench"], folder)
    else:
        assert done.returncode == 0, (words, done.stderr)
