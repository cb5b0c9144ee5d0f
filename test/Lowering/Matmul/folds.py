# RUN: %python %s sim
"""Folds of a matmul's results in each loop's epilogue, against the f64 interpreter."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "Inputs"))
from forced import check_all, each

HEAD = "def f(x: T[B, M, K], w: T[N, K], c: f32[N]):\n    y = matmul(x, w.T, dtype=f32) / K\n    "
STREAMED = [
    f"{HEAD}return logsumexp(y + c, -1), amax(y, -1)",
    # Ties go to the first position, and every product here is exact.
    f"{HEAD}return argmin(matmul(sign(x), sign(w).T, dtype=f32), -1)",
    f"{HEAD}return sum(relu(y), (0, 1))",
    f"{HEAD}return argmax(matmul(sign(x), sign(w).T, dtype=f32), 1)",
    f"{HEAD}return logsumexp(y.reshape(B, M, 3, -1), -1)",
    # Some labels count from the end, and some are out of range.
    f"{HEAD}return take_along_axis(log_softmax(y), (arange(M) * 7 - 400)[None, :, None], -1)",
    f"{HEAD}return y.to(T), sum(y * y, -1)",
]
HELD = [
    f"{HEAD}return rms_norm(y.reshape(B, M, -1, 64)).to(T)",
    f"{HEAD}return layer_norm(y.reshape(B, M, -1, 96).transpose(1, 2)).to(T)",
    f"{HEAD}z = (y + c).reshape(B, M, -1, 128)\n    return softmax(z), amax(z, -1)",
]
TENSOR_CORES = [
    "fold_results=1 repack=1 loop=wgmma blocks=2 cluster=1",
    "fold_results=1 repack=1 loop=wgmma in_registers=1 tile_rows=128 tile_columns=256 cluster=2"
    " cluster_columns=2",
    "fold_results=1 loop=mma",
]


def cases():
    yield from each(STREAMED, ["B=2 M=136 N=333 K=72"], "bf16", *TENSOR_CORES)
    yield from each(STREAMED, ["B=1 M=70 N=333 K=20"], "f32", "fold_results=1")
    yield from each(HELD, ["B=1 M=136 N=384 K=72"], "f16", *TENSOR_CORES)


check_all(cases())
