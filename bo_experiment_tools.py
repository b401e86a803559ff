"""The baseline and the stopwatch of bo_experiments.ipynb."""

import time
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike

from gpbo.textbook.checks import objective_value
from gpbo.textbook.loop import LoopResult, Objective, compiled_searches, result_of


def random_search(objective: Objective, d: int, num_iters: int, seed: int) -> LoopResult:
    """Evaluate uniform points of the unit box; return what `bayes_opt` returns."""
    Xs = np.random.default_rng(seed).random((num_iters, d)).T
    return result_of(Xs, np.array([objective_value(objective(x)) for x in Xs.T]))


def time_run(optimize: Callable[[Objective], object], objective: Objective) -> dict[str, float]:
    """Time `optimize(objective)` twice: with nothing compiled, and again once compiled.

    The times are in seconds. The first run's extra time is reported as compilation.
    """
    calls: list[float] = []

    def timed_objective(x: np.ndarray) -> ArrayLike:
        start = time.perf_counter()
        # JAX returns before it has finished, which would bill this work to the optimizer.
        value = jax.block_until_ready(objective(x))
        calls.append(time.perf_counter() - start)
        return value

    def wall_time() -> float:
        calls.clear()
        start = time.perf_counter()
        optimize(timed_objective)
        return time.perf_counter() - start

    jax.clear_caches()
    compiled_searches.clear()
    cold, warm = wall_time(), wall_time()
    return {"objective": sum(calls), "optimizer": warm - sum(calls), "compilation": cold - warm}
