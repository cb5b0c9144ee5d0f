"""Calls on NumPy arrays, on both devices that need no GPU."""

import copy
import pickle
import sys
import threading
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tcc

EXAMPLES = Path(__file__).parents[2] / "examples"
AFFINE = """
def affine(x: T[M, N], bias: T[N] = None, scale: f32 = 2.0, negate: bool = False):
    y = x * scale if bias is None else x * scale + bias
    return -y if negate else y
"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)
UNALIGNED = np.frombuffer(bytearray(X.nbytes + 1), np.float32, offset=1).reshape(X.shape)


@pytest.fixture(params=["cpu", "sim"])
def affine(request):
    return tcc.compile(AFFINE, device=request.param)


def test_a_file_in_bf16():
    x, w = (np.random.default_rng(0).normal(size=s).astype(ml_dtypes.bfloat16) for s in [(5, 9), 9])
    y = tcc.load(EXAMPLES / "rmsnorm.tx", device="sim")(x, w)
    x, w = x.astype(float), w.astype(float)
    assert y.dtype == ml_dtypes.bfloat16
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w
    np.testing.assert_allclose(y.astype(float), expected, rtol=2**-8)


def test_keywords_and_defaults(affine):
    assert np.array_equal(affine(X), X * 2)
    assert np.array_equal(affine(X, X[0], 3), X * 3 + X[0])
    assert np.array_equal(affine(negate=np.True_, scale=np.float32(0.5), x=X), -X / 2)
    assert np.array_equal(affine(X, None, None), X * 2)
    assert affine.parameters[2] == ("scale", "scalar", True, 2.0)


def test_any_strides_and_read_only_arrays(affine):
    for x in [X.T, X[::-1, 1::2], np.broadcast_to(X[0], (5, 4)), X[:0]]:
        assert np.array_equal(affine(x), x * 2)


def test_out_is_written_and_returned(affine):
    x, wide = X.copy(), np.zeros((3, 8), np.float32)
    assert affine(x, out=x) is x
    assert np.array_equal(x, X * 2)
    affine(X, out=wide[:, ::2])
    assert np.array_equal(wide[:, ::2], X * 2) and not wide[:, 1::2].any()


def test_several_results_and_no_tensors():
    total, best = tcc.compile("def f(x): return sum(x), argmax(x, 1)")(X)
    assert (total.shape, total, best.dtype, list(best)) == ((), 66, np.int64, [3, 3, 3])
    assert list(tcc.compile("def f(n: int): return arange(n)")(3)) == [0, 1, 2]


def test_a_parameter_may_be_called_out():
    assert np.array_equal(tcc.compile("def f(self, out): return self - out")(self=X, out=1), X - 1)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "'x' of 'affine' is missing"),
        ((X, None, 1, False, 5), {}, "5 arguments, but takes 4"),
        ((X,), {"x": X}, "'x' twice"),
        ((X,), {"size": 1}, "no parameter 'size'"),
        (([1.0],), {}, "'x' is no list, tuple or dict"),
        ((X, None, 1 << 70), {}, "more than 64 bits"),
        ((X.astype(np.complex64),), {}, "'x'.*no type for complex64"),
        ((X, X[0].astype(">f4")), {}, "'bias'.*no type for >f4"),
        ((X.astype(object),), {}, "'x'.*no type for object"),
        ((UNALIGNED,), {}, "'x'.*not aligned"),
        ((X,), {"bias": UNALIGNED[0]}, "'bias'.*not aligned"),
        ((X,), {"out": UNALIGNED}, "'out'.*not aligned"),
        ((np.zeros((3, 4), "f4,u1")["f0"],), {}, "'x'.*strides must be multiples"),
        ((np.zeros([1] * 9, np.float32),), {}, "'x'.*rank from 0 to 8"),
        ((np.ma.masked_less(X, 1),), {}, "mask"),
        ((tcc.Spec("f32", [3, 4]),), {}, "no data"),
        ((X,), {"out": np.empty((4, 3), np.float32)}, r"must be f32\[3, 4\]"),
        ((X,), {"out": np.broadcast_to(X, X.shape)}, "read-only"),
        ((X,), {"out": 0}, "takes arrays"),
        ((X,), {"out": ()}, "no arrays"),
    ],
)
def test_wrong_calls(args, kwargs, message):
    with pytest.raises(tcc.ArgumentError, match=message):
        tcc.compile(AFFINE)(*args, **kwargs)


@pytest.mark.parametrize(
    "options", [{"devise": "sim"}, {"device": "tpu"}, {"matmul": "x"}, {"arch": "sm_1"}]
)
def test_wrong_options(options):
    with pytest.raises(tcc.ArgumentError):
        tcc.compile(AFFINE, **options)


@pytest.mark.parametrize(
    "spec",
    [("f33", [1]), ("f32", [-1]), ("f32", [1] * 9), ("f32", [2], [1, 1]), ("f32", [2], None, 1)],
)
def test_wrong_specs(spec):
    with pytest.raises(tcc.ArgumentError):
        tcc.Spec(*spec)


def test_a_compile_error_keeps_its_caret():
    with pytest.raises(tcc.CompileError) as raised:
        tcc.compile("def f(x):\n    return x + y\n")(X)
    heading, line, caret = str(raised.value).splitlines()[:3]
    assert heading.startswith("<source>:2:16: error:")
    assert line[caret.index("^")] == "y"


def test_inspection_needs_no_data():
    affine = tcc.compile(AFFINE, defines={"T": "f16"}, arch="sm_80")
    x = tcc.Spec("f16", [4096, 512])
    [result] = affine.results(x)
    assert (result.dtype, result.shape) == ("f16", (4096, 512))
    assert "__global__" in affine.cuda_source(x) and "sm_80" in affine.cuda_source()
    assert "pointwise" in affine.explain(x) and "pointwise" in affine.ir("scheduled", x)
    narrow = tcc.compile(affine.source, schedule={"vector": 1})
    pasted = tcc.compile(affine.source, schedule=narrow.ir("scheduled", x))
    assert pasted.ir("kernel", x) == narrow.ir("kernel", x) != affine.ir("kernel", x)
    assert affine.explain_json(x)["min_bytes"] == 2 * 2 * 4096 * 512
    assert affine.estimate(x) == pytest.approx(affine.explain_json(x)["estimated_us"], rel=0.2)


def test_a_new_scalar_compiles_nothing(affine):
    affine.prepare(X)
    for scale in range(4):
        affine(X, scale=scale)
    assert affine.counters.compiles == 1


def test_results_follow_each_calls_shapes_and_constants():
    head = tcc.compile("def f(x, n): return x[:n]")
    for _ in range(2):
        for x, n in [(X, 1), (X, 2), (X.T, 2), (X.astype(np.int32), 2), (X[0], 2)]:
            first, second = head(x, n), head(x, n)
            assert first.dtype == x.dtype and np.array_equal(first, x[:n]) and first is not second


def test_a_call_keeps_no_array_alive(affine):
    x = X.copy()
    references = weakref.ref(x), weakref.ref(affine(x))
    del x
    assert [reference() for reference in references] == [None, None]


def test_copies(affine):
    for twin in [pickle.loads(pickle.dumps(affine)), copy.deepcopy(affine)]:
        assert np.array_equal(twin(X), X * 2)


def test_other_threads_run_while_it_compiles():
    slow = tcc.compile("def f(x):\n  for i in range(3000):\n    x = sin(x)\n  return x")
    x, seen, started = tcc.Spec("f32", [64]), [], threading.Event()

    def watch():
        started.wait()
        seen.append("watcher")

    # With so long an interval, the watcher gets the GIL only if the compiler gives it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        watcher = threading.Thread(target=watch)
        watcher.start()
        started.set()
        slow.cuda_source(x)
        seen.append("compiled")
    finally:
        sys.setswitchinterval(interval)
    watcher.join()
    assert seen == ["watcher", "compiled"]


@pytest.mark.parametrize("batch", [(), (2,), [2, 3]])
def test_the_axes_of_a_batch_may_be_defined(batch):
    f = tcc.compile("def f(x: f32[..., 4]): return x", defines={"batch": batch})
    assert f"f32{[*batch, 4]}" in f.ir("graph")


class Foreign:
    """An array of a library that tcc knows only through DLPack."""

    def __init__(self, array):
        self.export = array.__dlpack__

    def __dlpack__(self):
        return self.export()


class VersionedForeign(Foreign):
    def __dlpack__(self, **options):
        return self.export(**options)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it has no DLPack 1")
def test_a_read_only_dlpack_array_is_only_read(affine):
    x, y = np.broadcast_to(X[0], X.shape), np.empty_like(X)
    affine(VersionedForeign(x), out=VersionedForeign(y))
    assert np.array_equal(y, x * 2)
    y.flags.writeable = False
    with pytest.raises(tcc.ArgumentError, match="read-only"):
        affine(VersionedForeign(X), out=VersionedForeign(y))


def test_an_array_that_its_library_cannot_export(affine):
    with pytest.raises(tcc.ArgumentError, match=r"'x'.*byte order"):
        affine(Foreign(X.astype(">f4")), out=Foreign(X.copy()))


def test_any_dlpack_array(affine):
    y = np.empty_like(X)
    affine(Foreign(X), out=Foreign(y))
    assert np.array_equal(y, X * 2)
    with pytest.raises(tcc.ArgumentError, match="one library"):
        affine(Foreign(X), out=y)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32, np.uint64])
def test_wide_and_unsigned_integers(dtype):
    x = np.array([np.iinfo(dtype).min, 5, np.iinfo(dtype).max], dtype)
    f = tcc.compile("def f(x: T[N]): return x >> 1")
    np.testing.assert_array_equal(f(x), x >> 1, strict=True)


def test_a_u64_scalar_has_its_whole_range():
    f = tcc.compile("def f(x: u64[N], n: u64): return x + n, x.to(f64) * n")
    total, product = f(np.ones(1, np.uint64), 2**64 - 2)
    assert (total[0], product[0]) == (2**64 - 1, 2.0**64)
    with pytest.raises(tcc.ArgumentError, match="does not fit u64"):
        f(np.ones(1, np.uint64), -1)
