"""What a mask hides never reaches an attention's result, whatever bits it has."""

import ml_dtypes
import numpy as np
import pytest

import tcc

BF16 = ml_dtypes.bfloat16
ATTEND = """
def attend(q, k, v, visible):
    k, v = [repeat_interleave(x, q.shape[1] // x.shape[1], 1).to(q.dtype) for x in (k, v)]
    scores = where(visible, matmul(q, k.mT, dtype=f32) / sqrt(q.shape[-1]), -inf)
    return softmax(scores).to(q.dtype) @ v
"""
# Each is evaluated by NumPy too. `n` has a number for each sequence, and `j` counts the keys.
MASKS = {
    "length": "j < n",
    "causal": "j <= n - Q + i",
    "window": "(j < n) & (j >= n // 2)",
    "holes": "(j < n) & (j % 7 != 3)",
    "prefill": "j <= i + 0 * n[:0].sum()",
}
FUSED = [
    {"loop": "wgmma"},
    {"loop": "wgmma", "tile_rows": 128, "tile_keys": 48, "blocks": 1, "split_keys": 3},
    {"loop": "mma"},
    {"loop": "mma", "tile_rows": 128, "warp_rows": 32, "split_keys": 4},
    {"loop": "mma", "tile_rows": 32, "head_warps": 4, "split_keys": 2},
]
APART = [
    {"fuse_attention": 0, **fields}
    for fields in [{"as_sums": 1}, {"fuse": 0}, {"split_depth": 2}]
    + [{"loop": loop} for loop in ("untiled", "simt", "mma", "wgmma", "thin", "thin_mma")]
]


def draw(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def spoil(x, unused):
    junk = np.resize(np.array([np.nan, np.inf, -np.inf, np.nan, 3], np.float32), x.shape)
    return np.where(unused, junk.astype(x.dtype), x)


def expect(q, k, v, visible):
    q, k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1])) * visible
    return weights / weights.sum(-1, keepdims=True) @ v


def compare(got, wanted):
    tolerance = 2e-5 if got.dtype == np.float32 else 2e-2
    np.testing.assert_allclose(got.astype(float), wanted, tolerance, tolerance)


def check(mask, queries, dtype=BF16, keys=200, head=64, **options):
    source = f"""{ATTEND}
def f(q: T[B, H, Q, D], k: T[B, G, S, D], v: T[B, G, S, D], n: i32[B, 1, 1, 1]):
    i, j = arange(Q)[:, None], arange(S)
    return attend(q, k, v, {MASKS[mask]})"""
    f = tcc.compile(source, **{"device": "sim", "arch": "sm_90", **options})
    n = np.array([queries, 131, keys], np.int32).clip(queries, keys).reshape(3, 1, 1, 1)
    names = {"n": n, "Q": queries, "i": np.arange(queries)[:, None], "j": np.arange(keys)}
    visible = eval(MASKS[mask], names) & np.ones((queries, 1), bool)
    q, k, v = draw(dtype, (3, 2, queries, head), *[(3, 1, keys, head)] * 2)
    unused = ~visible.any(-2)[..., None]
    got = f(q, spoil(k, unused), spoil(v, unused), n)
    compare(got, expect(q, k, v, visible))
    return got.tobytes() == f(q, k, v, n).tobytes()


@pytest.mark.parametrize("schedule", FUSED, ids=str)
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("mask", MASKS)
def test_fused(mask, queries, schedule):
    same_bits = check(mask, queries, schedule=schedule)
    # Keys past the last that is visible are not even read.
    assert same_bits or mask in ("window", "holes")


@pytest.mark.parametrize("schedule", APART, ids=str)
def test_matmuls_apart(schedule):
    check("causal", 9, schedule=schedule)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu"},
        {"dtype": np.float32},
        {"dtype": np.float16, "keys": 133, "head": 24},
        {"arch": "sm_75", "dtype": np.float16},
        {"arch": "sm_80", "specialize": False, "defines": {"H": 2, "G": 1, "D": 64}},
        {"head": 264},
        {"head": 648, "keys": 140},
    ],
    ids=str,
)
def test_anywhere(options, queries):
    check("causal", queries, **options)
    check("holes", queries, **options)


@pytest.mark.parametrize("cache", [BF16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize(
    "options", [{"device": "cpu"}, {}, {"schedule": {"split_keys": 4}}, {"arch": "sm_80"}], ids=str
)
def test_pages(options, cache):
    source = f"""{ATTEND}
def f(q: T[B, H, 1, D], k: C[P, L, G, D], v, table: i32[B, N], n: i32[B]):
    k, v = [x[table].reshape(B, N * L, G, D).transpose(1, 2) for x in (k, v)]
    return attend(q, k, v, arange(N * L) < n[:, None, None, None])"""
    f = tcc.compile(source, **{"device": "sim", "arch": "sm_90", **options})
    n, table = np.array([1, 37, 80], np.int32), np.arange(18, dtype=np.int32)[::-1].reshape(3, 6)
    (q,), (k, v) = draw(BF16, (3, 4, 1, 64)), draw(cache, *[(18, 16, 2, 64)] * 2)
    visible = np.arange(96) < n[:, None, None, None]
    wanted = expect(q, *(x[table].reshape(3, 96, 2, 64).swapaxes(1, 2) for x in (k, v)), visible)
    unused = ~visible.reshape(18, 16, 1, 1)[::-1]
    table = np.where(np.arange(6) * 16 < n[:, None], table, [[-1], [2**31 - 1], [0]])
    compare(f(q, spoil(k, unused), spoil(v, unused), table.astype(np.int32), n), wanted)


@pytest.mark.parametrize(
    ("cache", "scales", "head", "schedule"),
    [
        (ml_dtypes.float8_e4m3fn, "G, 1, 1", 128, {}),
        (ml_dtypes.float8_e4m3fn, "G, 1, D", 80, {"head_warps": 1, "stages": 3}),
        (ml_dtypes.float8_e5m2, "1", 256, {"split_keys": 3}),
        (np.int8, "G, 1, D", 48, {"tile_keys": 16}),
        (np.uint8, "G, 1, 1", 132, {"head_warps": 2}),
        (np.int8, "G, S, 1", 64, {}),
        (np.int8, "B, 1, 1, 1", 64, {}),
    ],
    ids=str,
)
def test_quantised_cache(cache, scales, head, schedule):
    source = f"""{ATTEND}
def f(q: T[B, H, 1, D], k: C[B, G, S, D], v, scale: f32[{scales}], n: i32[B, 1, 1, 1]):
    k, v = [(x.float() - 1) * scale for x in (k, v)]
    return attend(q, k, v, arange(S) < n)"""
    f = tcc.compile(source, device="sim", arch="sm_90", schedule=schedule)
    (q,), (k, v) = draw(BF16, (2, 4, 1, head)), draw(float, *[(2, 2, 100, head)] * 2)
    k, v = (abs(x * 3).astype(cache) for x in (k, v))
    shape = eval(f"[{scales}]", {"B": 2, "G": 2, "S": 100, "D": head})
    scale = 0.5 ** (1 + np.arange(np.prod(shape)).reshape(shape) % 3)
    n = np.array([37, 100], np.int32).reshape(2, 1, 1, 1)
    visible = np.arange(100) < n
    wanted = expect(q, *((x.astype(float) - 1) * scale for x in (k, v)), visible)
    if np.dtype(cache).kind not in "iu":
        k, v = (spoil(x, ~visible.mT) for x in (k, v))
    arguments = q, k, v, scale.astype(np.float32), n
    assert ("keep_bytes=1" in f.ir("scheduled", *arguments)) == ("S" not in scales)
    compare(f(*arguments), wanted)


@pytest.mark.parametrize("cache", [ml_dtypes.float8_e4m3fn, np.int8])
@pytest.mark.parametrize("picked", ["x[at, :2]", "x[:2, at]", "x[at[:, None], at]"])
def test_a_quantised_cache_that_indices_pick(cache, picked):
    source = f"""{ATTEND}
def f(q, k, v, at):
    k, v = [{picked} for x in (k, v)]
    return attend(q, k, v, True)"""
    f = tcc.compile(source, device="sim", arch="sm_90")
    (q,), both = draw(BF16, (2, 2, 1, 64)), draw(float, *[(4, 4, 70, 64)] * 2)
    both, at = [(x * 2).astype(cache) for x in both], np.array([3, 1])
    assert "keep_bytes=1" in f.ir("scheduled", q, *both, at)
    compare(f(q, *both, at), expect(q, *(eval(picked, {"x": x, "at": at}) for x in both), True))


@pytest.mark.parametrize(
    "options",
    [{"device": "cpu"}, {"schedule": {"fuse_attention": 0}}]
    + [{"schedule": {"loop": loop, "scan_mask": n}} for loop in ("mma", "wgmma") for n in (0, 1)],
    ids=str,
)
def test_packed_sequences(options):
    source = f"""{ATTEND}
def f(q: T[1, H, S, D], k, v, ends: i32[B]):
    ids = searchsorted(ends, arange(S), "right")
    return attend(q, k, v, (ids[:, None] == ids) & (arange(S)[:, None] >= arange(S)))"""
    f = tcc.compile(source, **{"device": "sim", "arch": "sm_90", **options})
    ends = np.array([5, 5, 70, 90, 141], np.int32)
    ids = np.searchsorted(ends, np.arange(160), "right")
    q, k, v = draw(BF16, *[(1, 2, 160, 32)] * 3)
    wanted = expect(q, k, v, np.tril(ids[:, None] == ids))
    q, k, v = (spoil(x, (ids == 5)[:, None]) for x in (q, k, v))
    # A NaN that is visible still shows, in the rows that see it.
    v[0, 1, 80, 7] = wanted[0, 1, 80:90, 7] = np.nan
    compare(f(q, k, v, ends)[:, :, :141], wanted[:, :, :141])
