"""The examples in the pages on the language and on the command line do what they show.

RUN: %python %s %root
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(sys.argv[1])
LANGUAGE = (ROOT / "docs/language.md").read_text()
COMMAND_LINE = (ROOT / "docs/command-line.md").read_text()


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    texts = [text for tag, text in found if tag == language]
    assert texts, language
    return texts


def rows(heading):
    """The code in the first column of a table on the language, each with the rest of its row."""
    table = LANGUAGE.split(f"| {heading} |")[1].split("\n\n")[0]
    cells = [line.split(" | ", 1) for line in table.splitlines()[2:]]
    assert cells, heading
    return [(code, rest) for first, rest in cells for code in re.findall("`(.*?)`", first)]


def tcc(*words, source=None):
    if source:
        (folder / "f.tx").write_text(source)
    return subprocess.run(["tcc", *words], cwd=folder, capture_output=True, text=True)


def check_programs():
    for source in blocks(LANGUAGE, "python"):
        done = tcc("f.tx", source=source)
        assert done.returncode == 0 and "__global__" in done.stdout, done.stderr


def check_diagnostic():
    (shown,) = blocks(LANGUAGE, "")
    done = tcc("f.tx", source="def f(x: f32[M, N]):\n" + shown.splitlines()[1])
    assert done.stderr == shown, done.stderr


def check_unbound_sizes():
    for code, result in rows("for `x: f32[N]`, with `N` unbound"):
        line = f"{code}: pass" if code.startswith("if") else f"x = {code}"
        line = f"for i in {code}: pass" if code.startswith("range") else line
        done = tcc("f.tx", "--emit-ir=graph", source=f"def f(x: f32[N]):\n {line}\n return x")
        assert ("-D N=..." in done.stderr) == ("error" in result), (code, done.stderr)
        assert done.returncode == ("error" in result), (code, done.stderr)
        assert ("guard" in done.stdout) == ("guard" in result), (code, done.stdout)


def check_commands():
    x, w = np.arange(-3, 3, dtype="f4").reshape(2, 3), np.array([1, 2, 4], "f4")
    np.save(folder / "x.npy", x)
    np.save(folder / "w.npy", w)
    (folder / "examples").symlink_to(ROOT / "examples")
    for line in "".join(blocks(COMMAND_LINE, "sh")).splitlines():
        words = shlex.split(line, comments=True)[1:]
        done = tcc(*words)
        if "--bench" in words and not Path("/dev/nvidiactl").exists():
            done = tcc(*(word for word in words if word != "--bench"))
        assert done.returncode == 0, (line, done.stderr)
    assert "__global__" in (folder / "rmsnorm.cu").read_text()
    expected = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True)) * w
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected, rtol=2**-8)


def check_options():
    listed = tcc("--help").stdout
    for option in re.findall(r"--[a-z][a-z0-9-]+", COMMAND_LINE):
        assert option in listed, option


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    check_programs()
    check_diagnostic()
    check_unbound_sizes()
    check_commands()
    check_options()
