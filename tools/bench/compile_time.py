"""Prints the CPU time and peak memory of `tcc --emit-cuda` for programs of growing size.

    compile_time.py [--tcc PATH] [--sizes 1000,10000] [SHAPE...]

It needs no GPU. Each shape of program is a loop, unrolled to about that many operations.
"""

import argparse
import os
import subprocess
from pathlib import Path

# For each shape: the operations in one step, and a body that takes STEPS of them.
SHAPES = {
    "chain": (2, "for i in range(STEPS): x = sin(x) + y\nreturn x"),
    "fan": (3, "s = y\nfor t in [sin(x + i) for i in range(STEPS)]: s += t\nreturn s"),
    "chained reductions": (2, "for i in range(STEPS): x = x - sum(x, -1, keepdims=True)\nreturn x"),
    "parallel reductions": (3, "s = 0\nfor i in range(STEPS): s += sum(x + i, -1)\nreturn s"),
    "rows and columns": (
        2,
        "for i in range(STEPS): x = x - sum(x, i % 2, keepdims=True)\nreturn x",
    ),
    "results": (2, "return tuple([x + i for i in range(STEPS)])"),
    "reduced results": (3, "return tuple([sum(x + i, -1) for i in range(STEPS)])"),
    "joined pieces": (1, "return cat([x + i for i in range(STEPS)])"),
    "views": (3, "for i in range(STEPS): x = x[::-1].T + i\nreturn x"),
    "norms and matmuls": (10, "for i in range(STEPS): x = rms_norm(x) @ y\nreturn x"),
    "matmuls": (2, "for i in range(STEPS): x = sin(x @ y)\nreturn x"),
}


def write_program(shape: str, operations: int) -> str:
    step, body = SHAPES[shape]
    lines = body.replace("STEPS", str(operations // step)).split("\n")
    return "\n    ".join(["def f(x: f32[N, N], y: f32[N, N]):", *lines]) + "\n"


def measure(tcc: Path, source: str) -> str:
    with subprocess.Popen([tcc, "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.stdin
        process.stdin.write(source.encode())
        process.stdin.close()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        return "failed"
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss >> 10} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--tcc", type=Path, default=Path(__file__).parents[2] / "build/bin/tcc")
    parser.add_argument("--sizes", default="1000,10000")
    parser.add_argument("shapes", nargs="*")
    options = parser.parse_args()
    sizes = [int(size) for size in options.sizes.split(",")]
    print("| program |", " | ".join(f"{size:,} operations" for size in sizes), "|")
    print("|---" * (len(sizes) + 1) + "|")
    for shape in options.shapes or SHAPES:
        cells = [measure(options.tcc, write_program(shape, size)) for size in sizes]
        print(f"| {shape} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
