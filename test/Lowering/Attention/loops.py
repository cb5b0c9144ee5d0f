# RUN: %python %s sim
"""Both attention loops, with each field of their schedules forced, against the f64 interpreter.

The sizes are the smallest that reach each tail, reuse each stage and wrap a persistent grid.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "Inputs"))
from forced import check_all, each

HEAD = "def f(q: T[H, Q, D], k: T[H, S, D], v: T[H, S, D]):\n    "
SCORES = "matmul(q, k.mT, dtype=f32) / sqrt(D)"
PLAIN = f"{HEAD}return softmax({SCORES}).to(T) @ v"
CAUSAL = f"""{HEAD}s = where(arange(Q)[:, None] + (S - Q) >= arange(S), {SCORES}, -inf)
    return softmax(s).to(T) @ v, logsumexp(s, axis=-1)"""
TRANSPOSED = """def f(q: T[H, D, Q], k: T[H, D, S], v: T[H, D, S]):
    return softmax(matmul(q.mT, k, dtype=f32) / sqrt(D)).to(T) @ v.mT"""
SCALED = f"{HEAD}return softmax(matmul(q * D**-0.5, k.mT, dtype=f32)).to(T) @ v"
# Values that go through a table, and a bias that is read only where it exists.
GATHERED = """def f(q: T[H, Q, D], k: T[H, S, D], v: T[H, S, D], bias: T[Q + S]):
    s = matmul(q, k.mT, dtype=f32) / sqrt(D) + bias[arange(Q)[:, None] - arange(S) + S]
    return softmax(s).to(T) @ take(v, arange(S) * 7 % S, axis=1)"""
DECAYED = f"""{HEAD}d = arange(Q)[:, None] - arange(S)
    rate = cat([k[:1, :1, :1].float() * 0 + x for x in (0.97, -0.9, 0)])
    return ({SCORES} * where(d >= 0, rate ** d, 0)).to(T) @ v"""
WIDENED = f"{HEAD}return (softmax((q.float() / 3) @ k.float().mT) @ v.float()).to(T)"
GELU = f"{HEAD}return gelu(q @ k.mT / 2) @ v"


def counting(mask):
    """All scores are equal, so each result counts keys, and one key too many or too few shows."""
    return f"""def f(q: T[Q, D], k: T[S, D]):
    i, j = arange(Q)[:, None], arange(S)
    n = (sum(k[0]) * 0 + 131).to(i32)
    s = where({mask}, q @ k.T * 0, -inf)
    return softmax(s) @ (j[:, None] % D == arange(D)).to(T)"""


MASKS = [
    "i >= j",
    "i + 1 > j",
    "j >= i",
    "j <= i + 1",
    "(i >= j) & (i - j < 128)",
    "(i >= j) & (i - j <= 128)",
    "abs(i - j) < 66",
    "i // 96 == j // 96",
    "~(2 * j > 3 * i)",
    "j < n",
    "(j <= i) & (j > i - n)",
    "j <= i % 160",
    "(j < 129) | (j <= i)",
    "(j <= i) & ((j < 3) | (i - j < 130))",
]


def cases():
    ragged, whole = "H=3 Q=150 S=333 D=40", "H=1 Q=384 S=384 D=64"
    ring = "loop=wgmma blocks=2 tile_rows=128"
    yield from each(
        [PLAIN, CAUSAL, DECAYED],
        [ragged],
        "f16",
        f"{ring} turns=0 lazy=0 stage=0",
        f"{ring} sum_rounded=0 hold_queries=0 tile_keys=48 stages=3",
        f"{ring} split_keys=4",
        "loop=wgmma blocks=1 tile_rows=192 tile_keys=64",
        "loop=mma tile_rows=128 tile_keys=32 stages=3 stage=0",
        "loop=mma tile_rows=16 split_keys=3 vector=2",
        "loop=mma tile_rows=32 head_warps=2",
    )
    yield from each(
        [CAUSAL], [whole], "bf16", *(f"{ring} order={o}" for o in ("longest", "paired"))
    )
    yield from each([DECAYED, GELU], [ragged], "bf16", "", "loop=mma", "split_keys=3")
    yield from each([WIDENED], [whole], "f16 bf16", ring, "loop=mma", "split_keys=2 lazy=0")
    yield from each([SCALED], [f"H=1 Q=70 S=150 D={size}" for size in (64, 256)], "bf16", "")
    yield from each([TRANSPOSED, SCALED], ["H=2 Q=72 S=200 D=72"], "f16", ring, "loop=mma")
    yield from each([TRANSPOSED], ["H=1 Q=72 S=200 D=72"], "f16", f"{ring} hold_queries=0")
    yield from each([TRANSPOSED], ["H=1 Q=8 S=72 D=136"], "f16", "--arch=sm_89")
    yield from each([GATHERED], ["H=2 Q=5 S=130 D=32", "H=1 Q=70 S=130 D=32"], "f16", "")
    yield from each([CAUSAL, WIDENED, TRANSPOSED], ["H=1 Q=20 S=72 D=640"], "f16", "--arch=sm_89")
    heads = [f"H=1 Q=70 S=150 D={size}" for size in (8, 96, 128, 192, 256)]
    yield from each([CAUSAL], heads, "bf16", "", "--arch=sm_80", "--no-specialize")
    yield from each(map(counting, MASKS), ["Q=390 S=390 D=16"], "f16", ring, "loop=mma")


check_all(cases())
