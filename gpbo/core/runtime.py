"""The settings that our own calls compute under, and hand back to the user afterwards."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import psutil
import scipy.linalg  # noqa: F401  # loads the LAPACK that JAX calls, so that its threads are found
from threadpoolctl import ThreadpoolController

_ROWS_WORTH_THREADS = 1500
_SECONDS_TO_WATCH, _SECONDS_TO_TRUST = 0.05, 5

_lock = threading.Lock()
_requests: list[int] = []  # of the calls under way, in any thread
_users_counts: list[int] = []


@contextmanager
def float64() -> Iterator[None]:
    """64-bit arithmetic under JAX's default rules, whatever the user's own models run under."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


class quick_jit:
    """`jax.jit` for a program that is called from the host alone, and never within another.

    On a CPU, most of a small fit's time goes to compiling. With fewer of LLVM's passes and XLA's
    older code generator, which JAX 0.11 removed, that takes half as long, and runs no slower.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)

    @functools.cached_property
    def jitted(self) -> Any:
        """Made at the first call, since asking for the device starts it."""
        quick = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
        if jax.__version_info__ < (0, 11):
            quick["xla_cpu_use_fusion_emitters"] = False
        on_cpu = jax.default_backend() == "cpu"
        return jax.jit(self._function, compiler_options=quick if on_cpu else {}, **self._options)


@contextmanager
def blas_threads(n_rows: int = 0) -> Iterator[None]:
    """One BLAS thread for matrices of few rows, and one for each idle core for large ones.

    BLAS threads spin while they wait for each other, so on a busy machine they cost several times
    what they gain on an idle one. The user's own limit is never exceeded.
    """
    count = (
        _idle_cores(time.monotonic() // _SECONDS_TO_TRUST) if n_rows >= _ROWS_WORTH_THREADS else 1
    )
    with _lock:
        if not _requests:
            _users_counts[:] = [library.get_num_threads() for library in _blas().lib_controllers]
        _requests.append(count)
        _apply_latest_request()
    try:
        yield
    finally:
        with _lock:
            _requests.reverse()
            _requests.remove(count)
            _requests.reverse()
            _apply_latest_request()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _apply_latest_request() -> None:
    for library, users_count in zip(_blas().lib_controllers, _users_counts, strict=True):
        library.set_num_threads(min([users_count, *_requests[-1:]]))


@functools.lru_cache(maxsize=1)
def _idle_cores(_period: float) -> int:
    """The cores that no other process is using just now."""
    start = time.process_time()
    busy = sum(psutil.cpu_percent(_SECONDS_TO_WATCH, percpu=True)) / 100
    own = (time.process_time() - start) / _SECONDS_TO_WATCH
    return max(1, round((psutil.cpu_count() or 1) - busy + own))
