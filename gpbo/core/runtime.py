"""The settings that our own calls compute under, and hand back to the user afterwards."""

import functools
import os
import sys
import threading
import time
from contextlib import ExitStack

import jax
import psutil
import scipy.linalg  # noqa: F401  # loads the LAPACK that JAX calls, so that its threads are found
from threadpoolctl import ThreadpoolController

_ROWS_WORTH_THREADS = 1500
_SECONDS_TO_WATCH, _SECONDS_TO_TRUST = 0.05, 5

_lock = threading.Lock()
_requests: dict[int, int] = {}  # by thread, of the calls under way
_users_counts: list[int] = []
is_forked = False  # from a process in which JAX had run


def _note_fork() -> None:
    from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask

    global is_forked
    is_forked = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_unforked() -> None:
    """Refuse to compute where JAX would hang."""
    if is_forked:
        raise RuntimeError(
            "This process was forked after JAX had run, and JAX would hang in it. Start workers "
            "with multiprocessing.get_context('spawn'), or with joblib."
        )


# Both are an ExitStack, not a generator: one that Ctrl-C left suspended would be closed later, by
# the garbage collector, and bring back the settings of a call that has long ended.


def float64() -> ExitStack:
    """64-bit arithmetic under JAX's default rules, whatever the user's own models run under."""
    require_unforked()
    with ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        stack.enter_context(jax.numpy_rank_promotion("allow"))
        stack.enter_context(jax.numpy_dtype_promotion("standard"))
        stack.enter_context(jax.transfer_guard("allow"))
        stack.enter_context(jax.debug_nans(False))  # NaN is how a factorization says that it failed
        stack.enter_context(jax.debug_infs(False))
        return stack.pop_all()


def blas_threads(n_rows: int = 0) -> ExitStack:
    """One BLAS thread for matrices of few rows, and one for each idle core for large ones.

    BLAS threads spin while they wait for each other, so on a busy machine they cost several times
    what they gain on an idle one. The user's own limit is never exceeded.
    """
    is_large = n_rows >= _ROWS_WORTH_THREADS
    with ExitStack() as stack:
        stack.callback(_request, _requests.get(threading.get_ident()))
        _request(_idle_cores(time.monotonic() // _SECONDS_TO_TRUST) if is_large else 1)
        return stack.pop_all()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _request(count: int | None) -> None:
    """Replace this thread's request. The fewest that any thread asks for apply."""
    with _lock:
        if not _requests:
            _users_counts[:] = [library.get_num_threads() for library in _blas().lib_controllers]
        _requests[threading.get_ident()] = count or sys.maxsize
        for library, users_count in zip(_blas().lib_controllers, _users_counts, strict=True):
            library.set_num_threads(min(users_count, *_requests.values()))
        if count is None:
            del _requests[threading.get_ident()]


@functools.lru_cache(maxsize=1)
def _idle_cores(_period: float) -> int:
    """The cores that no other process is using just now."""
    start = time.process_time()
    busy = sum(psutil.cpu_percent(_SECONDS_TO_WATCH, percpu=True)) / 100
    own = (time.process_time() - start) / _SECONDS_TO_WATCH
    return max(1, round((psutil.cpu_count() or 1) - busy + own))
