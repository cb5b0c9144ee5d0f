"""Ctrl-C and fork in the middle of slow work. Each slow call here would take many seconds."""

import contextlib
import os
import signal
import threading

import numpy as np
import pytest

import tcc

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

X = np.arange(4, dtype=np.float32)
SOURCE = """
def f(x, work: int = 0):
    if work == 1:
        return sum(x)
    if work == 2:
        return x @ x.T
    for i in range(3000 if work == 3 else 0):
        x = softmax(x, i % 2) * 2
    for i in range(100 if work == 4 else 0):
        x = sin(x)
    return x + 1
"""


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


@contextlib.contextmanager
def soon(handler):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def needs_nvrtc():
    try:
        tcc.compile(SOURCE).ptx(X)
    except tcc.UnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("matmul", ["tcc", "cublas"])
def test_ctrl_c_stops_a_simulation(matmul):
    f = tcc.compile(SOURCE, device="sim", matmul=matmul)
    x, out = np.ones((4096, 1024), np.float32), np.zeros((4096, 4096), np.float32)
    f.prepare(x, 2)
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        f(x, 2, out=out)
    assert not out.all()
    assert np.array_equal(f(X), X + 1)


@pytest.mark.parametrize(
    "result",
    [
        "sum(wide(n * 4, n * 4))",
        "sum(wide(n * 4, n * 4), 1)",
        "wide(256, n * 256) @ wide(n * 256, 256)",
    ],
)
def test_ctrl_c_stops_the_reference(result):
    wide = "def wide(m, n): return full((m, n), 1.0)"
    f = tcc.compile(f"{wide}\ndef f(n: int): return {result}")
    [spec] = f.results(1 << 16)
    out = np.zeros(spec.shape, np.float32)
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        f(1 << 16, out=out)
    assert not out.any() and f(1).all()


def test_ctrl_c_stops_a_compile():
    f = tcc.compile(SOURCE, device="sim")
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        f.prepare(ones(64, 64), 3)
    assert f.counters.compiles == 0
    assert np.array_equal(f(X), X + 1)


def test_a_handler_may_call_the_function_that_it_interrupts():
    f, seen = tcc.compile(SOURCE, device="sim"), []

    def handler(*_):
        seen.append((f.counters.compiles, list(f(X))))
        raise TimeoutError

    with soon(handler), pytest.raises(TimeoutError):
        f.prepare(ones(64, 64), 3)
    assert seen == [(0, list(X + 1))]


def test_a_handler_that_returns_lets_the_work_finish():
    f, seen = tcc.compile(SOURCE, device="sim"), []
    with soon(lambda *_: seen.append(True)):
        while not seen:
            assert f(ones(1 << 20), 1) == 1 << 20


def in_child(check):
    """Whether `check` holds in a forked process. One that hangs is killed."""
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def test_a_child_forked_during_a_compile_can_compile():
    f, verdicts = tcc.compile(SOURCE, device="sim"), []

    def fork_and_interrupt():
        verdicts.append(in_child(lambda: np.array_equal(f(X), X + 1)))
        signal.raise_signal(signal.SIGINT)

    forker = threading.Timer(0.3, fork_and_interrupt)
    forker.start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            f.prepare(ones(64, 64), 3)
    finally:
        forker.join()
        signal.signal(signal.SIGINT, before)
    assert verdicts == [True] and f.counters.compiles == 0


def test_a_child_forked_during_nvrtc_can_use_it():
    needs_nvrtc()
    f, done = tcc.compile(SOURCE), threading.Event()

    def keep_compiling():
        while not done.is_set():
            f.ptx(X)

    busy = threading.Thread(target=keep_compiling)
    busy.start()
    try:
        for _ in range(5):
            assert in_child(lambda: ".entry" in f.ptx(X))
    finally:
        done.set()
        busy.join()


def test_ctrl_c_leaves_nvrtc_behind():
    needs_nvrtc()
    f = tcc.compile(SOURCE)
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        f.explain(X, 4)
    assert f.counters.nvrtc_compiles == 0
    assert ".entry" in f.ptx(X)
