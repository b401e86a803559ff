"""Trials per minute and regret with eight local workers against one, on Hartmann-6 with a sleep.

Each worker gets the same number of trials, so both runs take about a minute. Each run has a fresh
process and a study file: its time includes starting workers, importing JAX and compiling.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tuning.problems import hartmann6
from bo_space import Params, Real
from bo_study import minimize

SPACE = {f"x{k}": Real(0, 1) for k in range(6)}
MINIMUM = -3.32237
TARGET_SPEEDUP = 6.0


class Measurement(NamedTuple):
    """One run: its rate, and the regret after each trial."""

    trials_per_minute: float
    regret: np.ndarray
    tuner_share: float


def measure(workers: int, n_trials: int, sleep: float, seed: int) -> Measurement:
    """Time one whole `minimize` call."""

    def objective(params: Params) -> float:
        time.sleep(sleep)
        return hartmann6(np.array(list(params.values())))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "study.db"
        start = time.perf_counter()
        study = minimize(objective, SPACE, n_trials, seed=seed, path=path, n_parallel=workers)
        minutes = (time.perf_counter() - start) / 60
        values = np.array([trial.value for trial in study.trials])
        regret = np.minimum.accumulate(values) - MINIMUM
        return Measurement(n_trials / minutes, regret, study.tuner_share)


def main() -> None:
    """Print the table, and exit with an error if the speedup misses its target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="a few seconds, with no target")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    many, trials_each, sleep = (2, 2, 0.05) if arguments.smoke else (8, 30, 2.0)

    print(
        f"| workers | trials | trials per minute | regret after {trials_each} trials "
        "| final regret | tuner's share |\n|---|---|---|---|---|---|"
    )
    rates = []
    for workers in (1, many):
        n_trials = workers * trials_each
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            run = fresh.submit(measure, workers, n_trials, sleep, arguments.seed).result()
        rates.append(run.trials_per_minute)
        print(
            f"| {workers} | {n_trials} | {run.trials_per_minute:.1f} "
            f"| {run.regret[trials_each - 1]:.2g} | {run.regret[-1]:.2g} | {run.tuner_share:.1%} |"
        )

    speedup = rates[1] / rates[0]
    print(f"\n{many} workers run {speedup:.2f}x the trials per minute of one.")
    if speedup < TARGET_SPEEDUP and not arguments.smoke:
        sys.exit(f"The target is {TARGET_SPEEDUP}x.")


if __name__ == "__main__":
    main()
