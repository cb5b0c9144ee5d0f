# REQUIRES: nvrtc
# RUN: %python %s %acceptance/workloads
# RUN: %if older-nvrtc %{ env TCC_CUDA_PATH=%build/older-nvrtc/nvidia/cuda_nvrtc/lib \
# RUN:   %python %s %acceptance/workloads %}
"""The assembler must leave `wgmma`s to overlap. It says so when it cannot, in the report that the
kernel cache keeps."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SQUARE = "-D M=4096 -D N=4096 -D K=4096"
CASES = [
    f"matmul/linear.tx {SQUARE} -D T=bf16",
    f"matmul/linear_gelu_residual.tx {SQUARE} -D T=f16",
    f"matmul/gated_mlp.tx {SQUARE} -D T=bf16",
    f"matmul/sgemm.tx {SQUARE} --tf32",
    f"common/fp8_linear.tx {SQUARE}",
    f"folds/logits_logsumexp.tx {SQUARE} -D T=bf16",
    "folds/linear_head_norm.tx -D M=4096 -D H=32 -D K=4096 -D T=bf16",
    "folds/retention.tx -D B=4 -D H=32 -D S=4096 -D D=128 -D T=bf16",
    "attention/causal_attention.tx -D B=4 -D H=32 -D S=4096 -D D=128 -D T=bf16",
    "attention/attention.tx -D B=4 -D H=32 -D S=4096 -D D=64 -D T=f16",
    "cliffs/packed_attention.tx -D B=4 -D H=32 -D S=2048 -D D=128 -D T=bf16",
    "cliffs/widened_attention.tx -D B=64 -D H=12 -D S=256 -D D=64 -D T=bf16",
]

for case in CASES:
    with tempfile.TemporaryDirectory() as cache:
        command = ["tcc", *case.split(), "--arch", "sm_90", "--explain"]
        environment = {**os.environ, "TCC_CACHE_DIR": cache, "TCC_CACHE_MAX_MB": "64"}
        plan = subprocess.check_output(command, cwd=sys.argv[1], env=environment, text=True)
        reports = b"".join(path.read_bytes() for path in Path(cache).rglob("*") if path.is_file())
    assert "wgmma" in plan and b"ptxas info" in reports, case
    assert b"instructions are serialized" not in reports, case
