"""Accuracy, calibration and time on the standard splits of four public regression tables.

The tables are $GPBO_DATA/uci/NAME.csv, with a header and the target in the last column. The
splits are those of Hernández-Lobato and Adams (2015): successive permutations from one
RandomState(1), of which the first 90% train.
"""

import argparse
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.measuring import gaussian_scores, model_scores, timed
from gp_data import simulate_air_quality
from gp_model import GPRegressor

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# The number of splits for each model on each table.
PLAN = {
    "concrete": {"default": 20, "scikit-learn": 20, "auto": 5},
    "energy": {"default": 20, "scikit-learn": 20, "auto": 5},
    "power": {"default": 5},
    "kin8nm": {"default": 5},
}


def splits(table: np.ndarray, count: int) -> Iterator[Split]:
    """Training inputs and targets, then test inputs and targets."""
    rng = np.random.RandomState(1)
    for _ in range(count):
        train, test = np.split(table[rng.permutation(len(table))], [round(0.9 * len(table))])
        yield train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def evaluate(name: str, split: Split) -> dict[str, float]:
    """One model's test scores and fitting time."""
    X, y, X_test, y_test = split
    if name == "scikit-learn":
        kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5) + WhiteKernel(0.1)
        peer = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
        with warnings.catch_warnings(action="ignore"):  # an input switched off meets its bound
            _, seconds = timed(lambda: peer.fit(X, y))
        return gaussian_scores(y_test, *peer.predict(X_test, return_std=True)) | {"s": seconds}
    model = GPRegressor("auto" if name == "auto" else None, progress=False)
    _, seconds = timed(lambda: model.fit(X, y))
    return model_scores(model, X_test, y_test) | {"s": seconds}


def report(title: str, table: np.ndarray, plan: dict[str, int]) -> None:
    """Print each model's means over its splits, and over the first five."""
    for name, count in plan.items():
        results = pd.DataFrame([evaluate(name, split) for split in splits(table, count)])
        for first in sorted({count, min(count, 5)}):
            means, errors = results[:first].mean(), results[:first].sem()
            scores = ", ".join(f"{key} {means[key]:.4g} ± {errors[key]:.2g}" for key in results)
            slowest = results["s"][:first].max()
            print(f"{title}, {name}, {first} splits: {scores} (at most {slowest:.1f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument("--models", nargs="+", default=list(PLAN["concrete"]))
    parser.add_argument("--splits", type=int, default=20, help="at most this many")
    parser.add_argument("--smoke", action="store_true", help="60 simulated rows")
    options = parser.parse_args()
    if options.smoke:
        report("simulated", np.c_[simulate_air_quality(60)], {"default": 2, "scikit-learn": 2})
        return
    for title in options.tables:
        file = Path(os.environ.get("GPBO_DATA", "data")) / "uci" / f"{title}.csv"
        plan = {
            name: min(count, options.splits)
            for name, count in PLAN[title].items()
            if name in options.models
        }
        report(title, pd.read_csv(file).to_numpy(float), plan)


if __name__ == "__main__":
    main()
