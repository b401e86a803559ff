"""Ctrl-C is a KeyboardInterrupt wherever it lands, so that no caller takes it for a failed fit."""

import gc
import itertools
import signal
import sys
import threading

import jax
import numpy as np
import pytest

import gp
from gp_model import GPClassifier, GPRegressor
from gpbo.core.interrupts import ctrl_c
from kernels import Matern, sqexp_cov_function

X = np.random.default_rng(0).random((200, 2))
Y = np.sin(6 * X[:, 0]) + X[:, 1]
JOBS = {
    "regressor": lambda: GPRegressor(Matern(), n_restarts=0).fit(X, Y),
    "classifier": lambda: GPClassifier(Matern(), n_restarts=0).fit(X, Y > 0.5),
    "textbook": lambda: gp.empirical_bayes(sqexp_cov_function, X, Y, [0, 0, 0], 1e-4, 50),
}


@pytest.fixture(autouse=True)
def _python_handles_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with jax.enable_x64(True):
        yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("job", JOBS)
def test_ctrl_c_at_any_moment_ends_the_job_and_the_next_one_works(job, blas_thread_count):
    JOBS[job]()
    for delay in np.linspace(0.002, 0.03, 8):
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(20):
                JOBS[job]()
        timer.join()
        assert blas_thread_count() == 2
    JOBS[job]()


def test_ctrl_c_that_python_drops_in_a_garbage_collection_still_ends_the_fit(monkeypatch):
    def press(*_):
        if signal.getsignal(signal.SIGINT) is not signal.default_int_handler and not next(presses):
            signal.raise_signal(signal.SIGINT)

    presses, thresholds = itertools.count(), gc.get_threshold()
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    gc.callbacks.append(press)
    gc.set_threshold(10)  # or a small fit may see no collection
    try:
        with pytest.raises(KeyboardInterrupt):
            for _ in range(20):
                JOBS["regressor"]()
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(press)


def test_ctrl_c_that_became_another_error_is_raised_as_itself():
    with pytest.raises(KeyboardInterrupt), ctrl_c(hold=False):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise RuntimeError("a callback failed") from None
