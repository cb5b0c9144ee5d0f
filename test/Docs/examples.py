"""The examples of TX and of the command, in the README and on their pages, do what they show.

RUN: env PYTHONPATH=%S/Inputs %python %s
"""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from pages import README, ROOT, blocks, read, run_command

LANGUAGE, COMMAND_LINE = read("language.md"), read("command-line.md")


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
    np.savez(folder / "layers.npz", **{"0.w": np.eye(4, dtype="f4"), "0.b": np.ones(4, "f4")})
    leaves = ["--in", "layers=layers.npz"]
    names = "language windows gradients attention matmul scans"
    for source in blocks("".join(read(f"{name}.md") for name in names.split()), "python"):
        words = leaves if "layers: list" in source else []
        done = tcc("f.tx", "--no-specialize", *words, source=source)
        assert done.returncode == 0 and "__global__" in done.stdout, done.stderr


def check_index():
    listed = re.findall(r"^\| \[(.*?)\]", (ROOT / "examples/README.md").read_text(), re.M)
    present = [path.name for path in (ROOT / "examples").iterdir() if path.name != "README.md"]
    assert sorted(listed) == sorted(present), (listed, present)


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
    for line in "".join(blocks(COMMAND_LINE + read("gradients.md"), "sh")).splitlines():
        run_command(shlex.split(line, comments=True)[1:], folder)
    assert "__global__" in (folder / "rmsnorm.cu").read_text()
    expected = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True)) * w
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected, rtol=2**-8)


def check_readme_commands() -> None:
    for line in "".join(blocks(README, "sh")).splitlines():
        match shlex.split(line, comments=True):
            case ["build/bin/tcc", *words] | ["tools/dev", "tcc", *words]:
                run_command(words, folder)
            case words:
                # These two are how this test comes to run.
                assert words in (["tools/dev", "build"], ["tools/dev", "test"]), line


def check_readme_kernel() -> None:
    """What is shown of the first command's output is word for word, and in order."""
    source, shown = blocks(README, "python")[0], blocks(README, "cpp")[0]
    _, _, path, *words = shlex.split(blocks(README, "sh")[0].splitlines()[0])
    assert (folder / path).read_text() == source
    rest = tcc(path, *words, "--arch=sm_90").stdout
    assert rest.count("\n") <= 320, "it is to be read in a sitting"
    for excerpt in re.split(r"^ *// \.\.\..*\n", shown, flags=re.MULTILINE):
        assert excerpt in rest, (excerpt, rest)
        rest = rest[rest.index(excerpt) + len(excerpt) :]


def check_options():
    listed = tcc("--help").stdout
    for option in re.findall(r"--[a-z][a-z0-9-]+", COMMAND_LINE):
        assert option in listed, option


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "examples").symlink_to(ROOT / "examples")
    check_programs()
    check_index()
    check_diagnostic()
    check_unbound_sizes()
    check_commands()
    check_readme_commands()
    check_readme_kernel()
    check_options()
