"""Time `bayes_opt` once compiled, and MNIST training beside the same loop in float64 NumPy.

Run with `python -m benchmarks.textbook.speed`. The exit status is 1 if a target is missed.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import jax
import numpy as np

from bayesopt import bayes_opt, ei_acquisition, lcb_acquisition, pi_acquisition
from bo_objectives import (
    load_MNIST_dataset_with_validation_split,
    sgd_mss_with_momentum,
    test_objective,
)
from gpbo.textbook.loop import Acquisition

REPEATS = 7
MAX_LOOP_SECONDS = 0.2
MAX_SHARE_OF_NUMPY = 0.5


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def time_loop(name: str, acquisition_for: Callable[[float], Acquisition], step: float) -> bool:
    """Every run has a γ and a κ of its own, so that a recompilation would show."""
    settings = count()

    def run() -> object:
        seed = next(settings)
        gamma, acquisition = 10.0 + seed, acquisition_for(2 + seed / 10)
        random_x = partial(np.random.default_rng(seed).random, 1)
        return bayes_opt(
            test_objective, 1, gamma, 0.001, acquisition, random_x, 20, step, 100, 3, 20,
            bounds=(0, 1), progress=False,
        )  # fmt: skip

    first = seconds(run)
    later = statistics.median(seconds(run) for _ in range(REPEATS))
    print(f"bayes_opt, {name}: first run {first:.2f} s, then {later:.3f} s")
    return later < MAX_LOOP_SECONDS


def numpy_sgd(
    Xs: np.ndarray,
    Ys: np.ndarray,
    gamma: float,
    W: np.ndarray,
    alpha: float,
    beta: float,
    B: int,
    num_epochs: int,
) -> np.ndarray:
    V = np.zeros_like(W)
    for start in list(range(0, Xs.shape[1], B)) * num_epochs:
        X, Y = Xs[:, start : start + B], Ys[:, start : start + B]
        scores = W @ X
        odds = np.exp(scores - scores.max(axis=0))
        gradient = (odds / odds.sum(axis=0) - Y) @ X.T / X.shape[1] + gamma * W
        V = beta * V - alpha * gradient
        W = W + V
    return W


def time_mnist() -> bool:
    Xs, Ys, *_ = load_MNIST_dataset_with_validation_split()
    settings = (1e-4, np.zeros((10, 784)), 0.1, 0.9, 500, 5)
    ours = partial(sgd_mss_with_momentum, Xs, Ys, *settings)
    peer = partial(numpy_sgd, Xs.astype(float), Ys.astype(float), *settings)
    difference = np.abs(np.asarray(ours()) - peer()).max()
    our_time, peer_time = (
        statistics.median(seconds(train) for _ in range(REPEATS)) for train in (ours, peer)
    )
    print(
        f"MNIST, 5 epochs at B=500: {our_time:.3f} s, NumPy {peer_time:.3f} s, "
        f"ratio {our_time / peer_time:.2f}; the weights differ by at most {difference:.0e}"
    )
    return our_time <= MAX_SHARE_OF_NUMPY * peer_time


if __name__ == "__main__":
    targets_met = [
        time_loop("PI", lambda kappa: pi_acquisition, step=0.001),
        time_loop("EI", lambda kappa: ei_acquisition, step=0.01),
        time_loop("LCB", lcb_acquisition, step=0.01),
        time_mnist(),
    ]
    sys.exit(0 if all(targets_met) else "A target was missed.")
