"""However a block lies in memory, and whatever reads it, the verdicts are the same."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from stream_app import Selector
from stream_app.engine import compiled
from stream_app.engine.errors import InputError
from stream_app.engine.inference import reader
from stream_app.engine.linalg import sums

TRUE = [3, 1_400, 1_401, 5_900]


@pytest.fixture
def problem():
    rng = np.random.default_rng(3)
    X = rng.integers(-50, 50, (400, 6_000)).astype(float)
    X[:, 700] = 1
    return X[:, TRUE].sum(axis=1) + 30 * rng.normal(size=400), X


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(reader, "_LEAST_SHARED_BYTES", 0)
    monkeypatch.setattr(reader, "_PIECE_BYTES", 1 << 18)


def proposed(y, X):
    selector = Selector()
    selector.observe(y)
    return selector.propose(X)


def assert_same(verdicts, expected, p_value_rtol):
    assert set(verdicts.status[TRUE]) == {"accepted"}
    for column in ("codes", "bid", "wealth"):
        np.testing.assert_array_equal(getattr(verdicts, column), getattr(expected, column))
    np.testing.assert_allclose(verdicts.p_value, expected.p_value, rtol=p_value_rtol)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def in_records(X):
    records = np.zeros(len(X), [("values", float, X.shape[1]), ("flag", np.uint8)])
    records["values"] = X
    return records["values"]


LAYOUTS = {
    "by rows": lambda X: X,
    "by columns": np.asfortranarray,
    "single": lambda X: X.astype(np.float32),
    "half": lambda X: X.astype(np.float16),
    "whole numbers": lambda X: X.astype(np.int8),
    "swapped bytes": lambda X: X.astype(X.dtype.newbyteorder()),
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards rows": lambda X: X[::-1].copy()[::-1],
    "backwards columns": lambda X: X[:, ::-1].copy(order="F")[:, ::-1],
    "unaligned": in_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernel_and_numpy_agree_on_any_layout(problem, monkeypatch, layout):
    y, X = problem
    laid_out = LAYOUTS[layout](X)
    as_installed = proposed(y, laid_out)
    monkeypatch.setattr(compiled, "AVAILABLE", False)
    for verdicts in (as_installed, proposed(y, laid_out)):
        # Single precision leaves about four digits.
        assert_same(verdicts, proposed(y, X), 1e-3 if layout == "single" else 1e-9)


def test_the_byte_order_of_a_ctypes_array_is_read_beside_many_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000, 80))
    y = X[:, :30].sum(axis=1) + X[:, 70] + rng.normal(size=2_000)
    spelled_out = X.astype(X.dtype.newbyteorder(sys.byteorder))
    assert proposed(y, spelled_out).status[70] == "accepted"


def test_a_thread_that_outlives_the_main_one_can_propose():
    script = """
import threading, numpy as np, threadpoolctl
from stream_app import Selector
from stream_app.engine.inference import reader

def work():
    threading.main_thread().join()
    X, selector = np.random.default_rng(0).normal(size=(200, 900)), Selector()
    selector.observe(X[:, 800] + X[:, 0] + X[::-1, 1])
    selector.propose(X)
    print("x800" in selector.selected)

reader._LEAST_SHARED_BYTES = 0
threadpoolctl.threadpool_limits(2)
threading.Thread(target=work).start()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "True\n", done.stderr


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("order", "CF")
def test_threads_share_the_reading_and_change_no_verdict(problem, monkeypatch, order):
    y, X = problem[0], problem[1].copy(order)
    own, helped = threading.current_thread(), threading.Event()

    def once_helped(*arguments):
        if threading.current_thread() is not own:
            helped.set()
        assert not compiled.AVAILABLE or helped.wait(30), "no other thread has read anything"
        return sums.sums_of(*arguments)

    with threadpool_limits(1):
        alone = proposed(y, X)
    monkeypatch.setattr(reader, "sums_of", once_helped)
    with threadpool_limits(2):
        # Only the order of the sums differs.
        assert_same(proposed(y, X), alone, 1e-9)


@pytest.mark.usefixtures("small_pieces")
def test_threads_are_given_back_after_bad_input_and_overlapping_proposals(problem):
    y, X = problem
    bad = X.copy()
    bad[7, 3_000] = np.inf
    with threadpool_limits(2):
        expected = proposed(y, X)
        with pytest.raises(InputError, match="x3000"):
            proposed(y, bad)
        with ThreadPoolExecutor(3) as pool:
            for verdicts in pool.map(proposed, [y] * 6, [X] * 6):
                assert_same(verdicts, expected, 1e-9)
        assert blas_threads() == {2}
    assert not [each for each in threading.enumerate() if each.name.startswith("stream-app-reader")]
