# REQUIRES: nvcc
# RUN: %python %s %t.cu
"""No parameter keeps the name of a macro that nvcc or a launcher's headers define."""

import re
import subprocess
import sys


def output_of(*command: str, source: str = "") -> str:
    return subprocess.check_output(command, input=source, text=True)


# A launcher with tensor maps includes the most.
path = sys.argv[1]
matmul = "def f(a: bf16[512, 512]): return a @ a"
output_of(
    "tcc", "-", "--launcher", "--arch=sm_90", "--schedule=loop=wgmma", "-o", path, source=matmul
)
definitions = output_of("nvcc", "-arch=sm_90", "-E", "-Xcompiler", "-dM", path)
macros = sorted(re.findall(r"^#define (\w+) ", definitions, flags=re.MULTILINE))
assert {"NULL", "CUDAAPI", "M_PI"} <= set(macros)

for start in range(0, len(macros), 250):
    names = macros[start : start + 250]
    source = f"def f(x: f32[4], {', '.join(f'{name}: f32' for name in names)}): return x"
    declared = re.findall(r"float (\w+),", output_of("tcc", "-", "--emit-header", source=source))
    assert len(declared) == len(names)
    assert not set(declared) & set(macros), set(declared) & set(macros)
