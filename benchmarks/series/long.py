"""Hourly rows with a daily and a weekly cycle, a wandering level and noise of 0.1.

Each size runs in a new process, so its time includes compilation and its memory is its own.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, peak_gib, timed

NOISE, AHEAD = 0.1, 168


def run(n: int) -> dict[str, float]:
    """Fit n rows, and forecast the next week."""
    from gp_model import GPRegressor

    rng, hours = np.random.default_rng(1), np.arange(n + AHEAD)
    cycles = np.sin(2 * np.pi * hours / 24) + 0.5 * np.sin(2 * np.pi * hours / 168)
    y = cycles + np.cumsum(rng.normal(0, 0.01, len(hours))) + rng.normal(0, NOISE, len(hours))
    X = pd.date_range("1980-01-01", periods=len(hours), freq="h").to_frame()
    model, seconds = timed(lambda: GPRegressor(progress=False).fit(X[:n], y[:n]))
    scores = model.validate(X[n:], y[n:])
    return {
        "noise found": model.noise_variance_**0.5,
        "RMSE a week ahead": scores["rmse"],
        "coverage": scores["coverage"],
        "seconds": seconds,
        "peak GiB": peak_gib(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--smoke", action="store_true", help="a few days")
    options = parser.parse_args()
    runs = {n: in_new_process(run, n) for n in ([60] if options.smoke else options.rows)}
    print(pd.DataFrame(runs).T.round(4).to_string())


if __name__ == "__main__":
    main()
