"""Compiles every acceptance, example and benchmark program with two builds of tcc, and lists those
whose cubins differ. A refactoring should leave none.

    run HEAD~3                      builds that commit in build/compare, once
    run path/to/tcc -k 'attention.*sm_90' --keep /tmp/cuda
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tccbench import suites
from tccbench.workloads import ROOT, Case, directives

from tccrt import NO_SPECIALIZE

TARGETS = ("sm_80", "sm_90")


def list_programs() -> Iterator[tuple[Case, str]]:
    """Each with its settings of `--schedule`."""
    for folder in ("test/acceptance", "examples"):
        for path in sorted((ROOT / folder).rglob("*.tx")):
            if not directives(path, "error"):
                for size in ["", *directives(path, "check"), *directives(path, "bench")]:
                    yield Case(path, size), ""
    for make in suites.SUITES.values():
        for job in make():
            yield from ((job.case, words) for words in job.settings if words != NO_SPECIALIZE)


def list_commands() -> Iterator[str]:
    for case, settings in dict.fromkeys(list_programs()):
        scalars = {
            parameter.arg
            for parameter in case.parameters()
            if getattr(parameter.annotation, "id", "int") not in ("int", "bool")
        }
        words = [str(case.path.relative_to(ROOT))]
        words += [f"-D {word}" for word in case.size.split() if word.split("=")[0] not in scalars]
        words += [f"--schedule {word}" for word in settings.split()]
        yield from (" ".join([*words, "--arch", target]) for target in TARGETS)


def build(revision: str) -> Path:
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    folder = ROOT / "build" / "compare" / commit
    if not (folder / "build/bin/tcc").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        subprocess.run([folder / "tools/dev", "build", "tcc"], check=True)
    return folder / "build/bin/tcc"


def emit(tcc: Path, command: str, action: str) -> bytes | None:
    """Nothing if the program is refused, as one is that needs a size."""
    words = [str(tcc), *command.split(), action]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, check=False)
    return done.stdout if done.returncode == 0 else None


def compare(command: str, builds: tuple[Path, Path], options: argparse.Namespace) -> str:
    old, new = (emit(tcc, command, "--emit-cuda") for tcc in builds)
    if old == new:
        return "same CUDA" if new else "refused by both"
    if not old or not new:
        print(f"{command}: only the {'old' if old else 'new'} build compiles it", flush=True)
        return "different"
    before, after = (emit(tcc, command, "--emit-cubin") or b"" for tcc in builds)
    if after and before == after:
        return "same cubin"
    print(f"{command}: {len(before)} to {len(after)} bytes", flush=True)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"\W+", "_", command.rsplit("/", 1)[-1])
        for suffix, data in {
            "old.cu": old,
            "new.cu": new,
            "old.cubin": before,
            "new.cubin": after,
        }.items():
            (options.keep / f"{stem}.{suffix}").write_bytes(data)
    return "different"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("other", help="a commit, or the path of its tcc")
    parser.add_argument("-k", "--filter", default="", help="a regular expression over the commands")
    parser.add_argument("--tcc", type=Path, default=ROOT / "build/bin/tcc")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="saves what differs")
    options = parser.parse_args()
    other = Path(options.other) if os.path.isfile(options.other) else build(options.other)
    builds = other.resolve(), options.tcc.resolve()
    commands = [command for command in list_commands() if re.search(options.filter, command)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = Counter(pool.map(lambda command: compare(command, builds, options), commands))
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())))
    return int("different" in verdicts or not {"same CUDA", "same cubin"} & verdicts.keys())


if __name__ == "__main__":
    sys.exit(main())
