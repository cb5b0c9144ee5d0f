"""Functions that write to NumPy arrays."""

import numpy as np
import pytest

import tcc

SOURCE = "def put(x, ids, v):\n    x[ids] = v\n"


@pytest.fixture(params=["cpu", "sim"])
def put(request):
    return tcc.compile(SOURCE, device=request.param)


def test_only_the_rows_change(put):
    whole = np.frombuffer(np.random.default_rng(0).bytes(480), np.float32).reshape(10, 12).copy()
    whole.view(np.uint32)[0] = 0x7FA00001  # A signalling NaN keeps its bits.
    expected, ids = whole.copy(), np.array([1, -1, 1])
    v = np.arange(12, dtype=np.float32).reshape(3, 4)
    expected[:, ::3][ids] = v
    assert put.written(whole[:, ::3], ids, v) == ["x"]
    assert put(whole[:, ::3], ids, v) is None
    assert whole.tobytes() == expected.tobytes()


def test_an_index_out_of_range(put):
    x = np.zeros(6)
    with pytest.raises(IndexError, match="line 2 of 'put'") as caught:
        put(x[1:5], np.array([4, 0, -5]), 1.0)
    assert isinstance(caught.value, tcc.OutOfRangeError)
    assert x.tolist() == [0, 1, 0, 0, 0, 0]
    put.check()


def test_an_index_from_a_read_out_of_range_hides_no_other_write():
    paged = tcc.compile(
        'def f(x, table, pages, v): return x.at[table[pages] * 16].set(v, mode="drop")',
        device="sim",
    )
    result = paged(np.zeros(32), np.array([0, 1]), np.array([0, 7]), np.array([3.0, 4.0]))
    assert result.tolist() == [3] + [0] * 31


@pytest.mark.parametrize("specialize", [True, False])
@pytest.mark.parametrize("way", ["set", "add", "multiply", "max", "min"])
def test_no_indices(way, specialize):
    source = f"def f(x: f32[M], ids: i64[N], v: f32[N]): return x.at[ids].{way}(v)"
    f, x = tcc.compile(source, device="sim", specialize=specialize), np.arange(5, dtype=np.float32)
    assert f(x, np.zeros(0, np.int64), x[:0]).tolist() == x.tolist()


def test_very_long_rows_are_added_in_one_scan():
    f = tcc.compile("def f(x, ids, v): return x.at[ids].add(v)", device="sim")
    ids, rng = np.array([2, 0, 2, 2, 1, 0, 2, 2, 0]), np.random.default_rng(0)
    v = rng.integers(-9, 9, (9, 2**18 + 4)).astype(np.float32)
    expected = v[:4].copy()
    np.add.at(expected, ids, v)
    assert np.array_equal(f(v[:4], ids, v), expected)


def test_arrays_that_cannot_be_written(put):
    x, ids = np.zeros(4), np.array([1])
    x.flags.writeable = False
    with pytest.raises(tcc.ArgumentError, match="'x': it is read-only"):
        put(x, ids, 1.0)
    repeated = np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,))
    with pytest.raises(tcc.ArgumentError, match="is broadcast"):
        put(repeated, ids, 1.0)
    assert not x.any() and not repeated.any()
    put(y := np.zeros(4), ids, np.broadcast_to(np.float64(2), (1,)))
    assert y.tolist() == [0, 2, 0, 0]


def test_a_new_value_in_its_argument_needs_no_copy():
    f = tcc.compile("def f(x, ids): return x.at[ids].set(7)", device="sim")
    x, ids = np.zeros((64, 8), np.float32), np.array([3, 5])
    assert f.ir("fused", x, ids, out=x).count("store out") == 1
    assert f(x, ids, out=x) is x
    assert np.flatnonzero(x[:, 0]).tolist() == [3, 5]


def test_jit():
    @tcc.jit
    def halve(x):
        x[::2] *= 0.5

    halve(x := np.ones(3))
    assert x.tolist() == [0.5, 1, 0.5]


@pytest.mark.parametrize(("length", "step"), [(1, 1), (6, 1), (6, 2)])
def test_an_index_is_read_before_another_result_takes_its_memory(length, step):
    f = tcc.compile("def f(x, v, ids): return v + 1, x.at[ids].add(v, mode='drop')", device="sim")
    x, ids = np.zeros(length, np.int64), np.arange(12)[::step][:length]
    ids[:] = np.arange(length) // 2
    v = 6 - ids
    sums = np.bincount(ids, v, length)
    f(x, v, ids, out=(ids, x))
    assert (ids.tolist(), x.tolist()) == ((v + 1).tolist(), sums.tolist())
