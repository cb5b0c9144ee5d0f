"""Runs tcc on each program in a file, and prints what it says, for FileCheck.

    each.py STATUS FILE

A line `# --- [ARGUMENTS]` begins a program. Each keeps its line numbers, and must exit with STATUS.
"""

import shlex
import subprocess
import sys
from pathlib import Path

status, path = int(sys.argv[1]), Path(sys.argv[2])
lines = path.read_text(encoding="utf-8").split("\n")
starts = [i for i, line in enumerate(lines) if line.startswith("# ---")]
assert starts
failed = False
for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
    source = "\n" * start + "\n".join(lines[start:end])
    command = ["tcc", "-", "--emit-ir=graph", *shlex.split(lines[start].removeprefix("# ---"))]
    sys.stdout.flush()
    done = subprocess.run(command, input=source.encode(), stderr=subprocess.STDOUT, check=False)
    if done.returncode != status:
        print(f"line {start + 1}: exit status {done.returncode}", file=sys.stderr)
        failed = True
sys.exit(failed)
