# RUN: env TCC_CUDA_PATH=/nonexistent %python %s %build/lib/libtccrt.so
"""Each further layer of a stack adds the same time and the same code, and no workspace.

The time to compile is that of the kernels' text, so the test counts terms and not seconds.
"""

import json
import sys
from pathlib import Path

from Inputs.programs import Program, attention, blur, gate, mlp, tccrt

library = tccrt.Library(Path(sys.argv[1]))

# Nothing rounds the running sum, every layer reads it, and its weights are cast first.
STREAM = """
def stream(x: bf16[M, 1024], up: f32[L, 4096, 1024], down: f32[L, 1024, 4096]):
    for i in range(L):
        x = x + linear(silu(linear(rms_norm(x), up[i].to(bf16))), down[i].to(bf16))
    return x
"""


def stream(rows):
    def emit(count, output):
        function = tccrt.Function(library, STREAM, defines=[f"L={count}"], arch="sm_90")
        views = [tccrt.view(0, "sim", "bf16", (rows, 1024), (1024, 1))] + [
            tccrt.view(0, "sim", "f32", (count, n, k), (n * k, k, 1))
            for n, k in [(4096, 1024), (1024, 4096)]
        ]
        return function.emit(tccrt.make_call(views), output).decode()

    return emit


def stack(*layers):
    return lambda count, output: Program(0, layers=layers * count).emit(library, output)


for name, emit in {
    "decode": stream(1),
    "prefill": stream(4096),
    "transformer": stack(attention, mlp),
    "gates": stack(gate),
    "stencil": stack(blur),
}.items():
    few, many = (json.loads(emit(count, tccrt.OUTPUT_EXPLAIN_JSON)) for count in (4, 32))
    lines = [emit(count, tccrt.OUTPUT_SCHEDULED).count("\n") for count in (4, 32)]
    times, workspaces = (
        [plan[key] for plan in (few, many)] for key in ("estimated_us", "workspace_bytes")
    )
    assert times[1] <= 1.1 * 8 * times[0], (name, times)
    assert lines[1] <= 1.1 * 8 * lines[0], (name, lines)
    assert workspaces[1] <= 1.1 * workspaces[0], (name, workspaces)
