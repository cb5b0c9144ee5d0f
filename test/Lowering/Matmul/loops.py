# RUN: %python %s sim
"""Every main loop, forced, on every layout and type that it takes, against the f64 interpreter.

The sizes are the smallest that reach each tail, reuse each stage and wrap a persistent grid.
"""

import itertools
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "Inputs"))
from forced import check_all, each

LAYOUTS = [
    f"def f(a: T[{a}], b: T[{b}]): return a{at} @ b{bt}"
    for (a, at), (b, bt) in itertools.product(
        [("M, K", ""), ("K, M", ".T")], [("N, K", ".T"), ("K, N", "")]
    )
]
LINEAR = LAYOUTS[0]
GATED = "def f(a: T[M, K], g: T[N, K], u: T[N, K]): return silu(a @ g.T / 16) * (a @ u.T)"
TWO_RESULTS = """def f(a: T[M, K], b: T[K, N], bias: T[N], s: f32[M, 1], r: T[M, N], c: f32 = 2):
    y = a @ b + bias
    return tril(y * c) + r, (y * s).float()"""
BATCHED = "def f(a: T[2, 3, M, K], b: T[3, K, N]): return a @ b"
SHARED_WEIGHTS = "def f(a: T[3, M, K], b: T[N, K]): return a @ b.T"
HEADS = "def f(q: T[M, 2, K], k: T[N, 2, K]): return einsum('mhk,nhk->hmn', q, k)"
TRANSPOSED_RESULT = "def f(a: T[M, K], b: T[K, N]): return (a @ b).T"
WIDE_RESULT = "def f(a: T[M, K], b: T[N, K]): return matmul(a, b.T, dtype=f32)"
EPILOGUES = [GATED, TWO_RESULTS, BATCHED, SHARED_WEIGHTS, HEADS, TRANSPOSED_RESULT, WIDE_RESULT]

DEQUANTISED = "def f(a: T[M, K], w: i8[N, K], s: T[N]): return (a @ w.to(T).T) * s"
# The padding of a slice must stay zero though the prologue maps zero to infinity.
RECIPROCAL = "def f(a: T[M, K], b: T[K, N]): return a @ (1 / (abs(b) + (b != 0)))"
JOINED = "def f(a: T[M, K], b: T[M, K], w: T[2 * K, N]): return concat([a, b], axis=1) @ w"
GATHERED = "def f(a: T[M, K], w: T[K, N]): return a[arange(M) * 7 % M] @ w"
STRIDED = "def f(a: T[M, 2 * K], w: T[K, N]): return a[::-1, ::2] @ w"
PACKED = """def f(a: T[M, 2 * K], w: u8[N, K], s: T[N, K]):
    scales = repeat_interleave(s, 24, axis=1)[:, : 2 * K]
    return a @ (stack([w & 15, w >> 4], axis=-1).reshape(N, -1).to(T) * scales).T"""
REPEATED = "def f(a: T[M, K], w: T[K, N]): return a @ repeat_interleave(w, 4, axis=1)"
PROLOGUES = [DEQUANTISED, PACKED, REPEATED, RECIPROCAL, JOINED, GATHERED, STRIDED]
NARROWED = "def f(a: T[M, K], b: T[N, K]): return (a @ b.T).to(bf16)"
SLICED = "def f(a: T[M, K], b: T[K, N]): return a[:, :131] @ b[:131, :67]"
NORMED = "def f(x: T[M, K], g: T[K], w: T[N, K]): return layer_norm(x, g) @ w.T"
# Two scales for each 128 of the depth. They are multiplied first only if they are moderate.
BLOCKS = [
    f"""def f(x: T[M, 5, 128], xs: f32[M, 5], w: T[N, 5, 128], ws: f32[5]) -> bf16[M, N]:
    a, b = (xs * {first})[:, None], ws * {second}
    return sum(einsum("mbk,nbk->mnb", x, w) * a * b, -1)"""
    for first, second in [(1, 1), (1e-25, 1e25)]
]

# Warps gather these for wgmma. Some indices are out of range.
ROWS = """def f(a: T[M, K], g: T[N, K], u: T[N, K]):
    a = a[arange(M) * 7 % (M + 2)]
    return (a @ g.T) + (a @ u.T)"""
COLUMNS = "def f(a: T[M, K], w: T[N, K]): return a @ w[arange(N) * 5 % N].T"

ODD, ALIGNED, WIDE = "M=67 N=131 K=135", "M=136 N=144 K=272", "M=264 N=272 K=272"
FEW = ["M=1 N=40 K=1040", "M=13 N=37 K=1033"]
LARGE = "tile_rows=128 tile_columns=128"


def cases():
    everything = LAYOUTS + EPILOGUES + PROLOGUES
    yield from each(everything, [ODD], "f32", "loop=untiled", "loop=simt")
    yield from each(LAYOUTS, [ODD, ALIGNED], "f32 f64 bf16 i8 i64", "loop=simt")
    yield from each(
        LAYOUTS,
        [ALIGNED],
        "f32",
        LARGE,
        f"{LARGE} stages=1 pad=0 vector=1",
        "tile_rows=16 tile_columns=16 thread_rows=1 thread_columns=1 band=2",
        "split_depth=4",
        "--no-specialize",
    )
    yield from each(everything, [ODD, "M=48 N=80 K=144"], "bf16", "loop=mma")
    yield from each(LAYOUTS, [ALIGNED], "f16 i8 u8 f8e4m3 f8e5m2", "loop=mma")
    yield from each(LAYOUTS, [ALIGNED], "f32", "loop=mma --tf32")
    yield from each(LAYOUTS, [ALIGNED], "f16", f"{LARGE} --arch=sm_80", "--no-specialize")

    ring = "loop=wgmma blocks=2 stages=3"
    yield from each(
        LAYOUTS + EPILOGUES, [ALIGNED], "bf16", f"{ring} cluster=1", f"{ring} cluster=2"
    )
    small = "loop=wgmma stages=3 tile_rows=64 tile_columns=64"
    rectangles = [
        f"{small} blocks={n} cluster={n} cluster_columns={c}"
        for n, c in [(2, 2), (4, 2), (8, 2), (8, 8)]
    ]
    yield from each([*LAYOUTS, GATED], [WIDE], "bf16", *rectangles)
    widest = f"{ring} tile_rows=128 tile_columns=256"
    yield from each(LAYOUTS, [WIDE], "f16", f"{widest} cluster=2", f"{widest} store_warps=8")
    panels = "loop=wgmma blocks=4 stages=3 tile_columns=192"
    three = [f"{panels} tile_rows=128 cluster=4 cluster_columns=1", f"{panels} store_warps=4"]
    yield from each(LAYOUTS, [WIDE], "bf16", *three)
    tall = "loop=wgmma blocks=2 stages=3 cluster=2 cluster_columns=2 tile_rows=192 tile_columns"
    yield from each(LAYOUTS, ["M=200 N=136 K=72"], "bf16", f"{tall}=64", f"{tall}=128 unroll=8")
    yield from each([GATED], [WIDE], "bf16", f"{ring} {LARGE}")
    yield from each([LINEAR], [ALIGNED, "M=70 N=67 K=16"], "bf16 i8 u8", f"{ring} cluster=2")
    yield from each([LINEAR], [ALIGNED], "f32", f"{ring} --tf32")
    yield from each([LINEAR, GATED], ["M=72 N=72 K=256"], "bf16", "loop=wgmma split_depth=2")
    yield from each([SLICED], [ALIGNED], "bf16", ring)
    paired = [f"{ring} cluster=2", f"{ring} {LARGE} cluster=2"]
    yield from each([NARROWED], [ALIGNED], "f8e4m3 f8e5m2", *paired)
    yield from each(BLOCKS, ["M=70 N=264"], "i8 f8e4m3", "", "--arch=sm_89")
    repacked = f"{ring} repack=1"
    yield from each(everything, [ODD], "bf16", repacked)
    yield from each(LAYOUTS, [ODD], "i8 f8e4m3", repacked)
    yield from each([ROWS, COLUMNS], [ALIGNED], "bf16 i8", f"{ring} cluster=2")
    yield from each([JOINED], [ALIGNED], "f16", ring)
    yield from each([ROWS], [WIDE], "bf16", f"{ring} {LARGE}", f"{ring} {LARGE} store_warps=2")
    crowded = "loop=mma tile_rows=64 tile_columns=64 warp_rows=16 warp_columns=16 stages=2"
    yield from each([LINEAR], [ALIGNED], "bf16", crowded)
    cut = [f"{ring} tile_rows=128 tile_columns={columns} cluster=2" for columns in (96, 160, 224)]
    yield from each([LINEAR], [WIDE], "bf16", *cut, f"{cut[1]} split_depth=2 in_registers=1")
    # Parts of which the last is short, or empty.
    for loop in ["simt", "mma", "wgmma", "thin", "thin_mma"]:
        splits = [f"loop={loop} split_depth={parts}" for parts in (3, 16)]
        yield from each([LINEAR, BATCHED], ["M=24 N=72 K=328"], "bf16", *splits)

    yield from each([*everything, NORMED], FEW, "bf16", "loop=thin", "loop=thin_mma")
    yield from each(LAYOUTS, FEW, "f32 f64 i32", "loop=thin")
    yield from each([LINEAR], [*FEW, "M=30 N=70 K=528"], "f16 i8 f8e4m3", "loop=thin_mma")
    shallow = ["M=67 N=19 K=1", "M=67 N=19 K=3", "M=24 N=16 K=16", "M=3 N=5 K=135"]
    yield from each(everything, shallow, "bf16", "as_sums=1")
    yield from each(LAYOUTS, shallow[:3], "f32 f64 i8 i64 f8e4m3", "as_sums=1")
    yield from each([*LAYOUTS, PACKED], [ODD], "f32", "as_sums=1", "as_sums=1 --no-specialize")
    edges = ["M=1 N=1 K=1", "M=5 N=1 K=1", "M=300 N=1 K=300", "M=40 N=40 K=0", "M=0 N=8 K=8"]
    yield from each([LINEAR, BATCHED], edges, "f32 bf16", "", "--no-specialize")


check_all(cases())
