"""The listings and commands of the pages on the tools work as shown, and no link is broken.

RUN: env PYTHONPATH=%S/Inputs PYTHON=%python %python %s
"""

import functools
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from pages import ROOT, blocks, check_listing, read, run_command


def save_programs(page: str) -> None:
    for source in blocks(page, "python"):
        name = re.search(r"^def (\w+)", source, re.MULTILINE)[1] + ".tx"
        (folder / name).write_text(source)
        run_command([name, "--emit-ir=kernel"], folder)


def commands(page: str) -> list[list[str]]:
    return [shlex.split(line, comments=True) for line in "".join(blocks(page, "sh")).splitlines()]


@functools.cache
def usage(script: str) -> str:
    return subprocess.check_output([ROOT / script, "--help"], text=True)


def check_script(script: str, *words: str) -> None:
    """These take minutes or need a GPU, and have tests of their own. So only check their words."""
    assert (ROOT / script).exists() or script.startswith(("build", "cmake")), script
    if script.endswith(("/run", "/dev", "/fit")):
        for word in words:
            if re.fullmatch("--[a-z-]+", word) or (word is words[0] and word.islower()):
                assert word in usage(script), (script, word)


def check_tuning() -> None:
    """With no GPU to tune on, the page's own file stands in."""
    page = read("tuning.md")
    (tune, follow), (shown,) = commands(page), blocks(page, "")
    (folder / "matmul.tuning").write_text(shown)
    done = subprocess.run(tune, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 or "there is no CUDA device" in done.stderr, done.stderr
    run_command(follow[1:], folder)


def check_links(path: Path) -> None:
    text = re.sub(r"^```.*?^```|`.*?`", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
        target = path.parent / name if name else path
        assert target.exists(), (path, name)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (path, name, anchor)


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    (folder / "examples").symlink_to(ROOT / "examples")
    names = "command-line development emitted-cuda optimizations simulator tuning"
    pages = "".join(read(f"{name}.md") for name in names.split())
    save_programs(pages)
    for listing in blocks(pages, "console"):
        check_listing(listing, folder)
    for program, *words in commands(read("simulator.md") + read("development.md")):
        if program == "tcc":
            run_command(words, folder)
        else:
            check_script(program, *words)
    check_tuning()
for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]:
    check_links(path)
