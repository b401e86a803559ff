"""The air-quality study's data: the real table, a simulated stand-in, and the split."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpbo.textbook.air_quality import find_air_quality, read_columns

TARGET = "C6H6"
DEFAULT_INPUTS = ("hour", "CO", "NMHC", "NOx", "T", "RH", "AH")
AVAILABLE_INPUTS = (*DEFAULT_INPUTS, "NO2")
SIMULATED_IRRELEVANT_INPUTS = ("RH", "AH")


def load_air_quality(
    path: str | os.PathLike[str] | None = None, inputs: Sequence[str] = DEFAULT_INPUTS
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the inputs and benzene (µg/m³) of the UCI Air Quality records complete in them.

    Units and row order are the file's. `path` is a CSV file, a workbook, or a folder with one.
    Without it, the file is looked for in `$GPBO_DATA/air_quality/` and `data/air_quality/`,
    then downloaded once, unless `GPBO_OFFLINE=1`.

    Raises FileNotFoundError if the file cannot be had, and ValueError if it cannot be read.
    """
    inputs = _checked_inputs(inputs)
    file = find_air_quality(path)
    records = read_columns(file, [*inputs, TARGET])
    complete = records.dropna().reset_index(drop=True)
    if complete.empty:
        counts = ", ".join(f"{name} {count}" for name, count in records.count().items())
        raise ValueError(f"{file} has no complete record. Values in each column: {counts}.")
    return complete[inputs], complete[TARGET]


def simulate_air_quality(
    n: int = 827, seed: int = 0, inputs: Sequence[str] = DEFAULT_INPUTS
) -> tuple[pd.DataFrame, pd.Series]:
    """Return `n` made-up hourly records, laid out as `load_air_quality` lays out the real ones.

    Benzene is a noisy function of CO, NMHC, NOx, T and the hour. RH and AH are drawn
    independently of everything else, so a model should find them irrelevant.
    """
    inputs = _checked_inputs(inputs)
    rng = np.random.default_rng(seed)
    hour = np.arange(n) % 24.0
    rush_hours = np.exp(-(((hour - 8) / 2.5) ** 2)) + np.exp(-(((hour - 19) / 3) ** 2))
    traffic = (0.5 + rush_hours) * rng.lognormal(0, 0.3, n)
    X = pd.DataFrame(
        {
            "hour": hour,
            "CO": 2.4 * traffic * rng.lognormal(0, 0.2, n),
            "NMHC": 220 * traffic * rng.lognormal(0, 0.3, n),
            "NOx": 140 * traffic * rng.lognormal(0, 0.25, n),
            "NO2": 100 * np.sqrt(traffic) * rng.lognormal(0, 0.15, n),
            "T": 15 + 4 * np.cos(2 * np.pi * (hour - 15) / 24) + rng.normal(0, 3, n),
            "RH": rng.uniform(20, 80, n),
            "AH": rng.uniform(0.4, 1.4, n),
        }
    )
    emissions = 2.2 * X["CO"] + 6 * np.tanh(X["NMHC"] / 300) + 0.01 * X["NOx"]
    benzene = emissions * (1 + 0.015 * (X["T"] - 15)) + 0.6 * np.sin(2 * np.pi * hour / 24)
    return X[inputs], (benzene * rng.lognormal(0, 0.06, n)).rename(TARGET)


class Split(NamedTuple):
    """Training and test rows, in units of the training rows' standard deviations."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def standardized_split(
    X: ArrayLike, y: ArrayLike, n_train: int = 660, seed: int = 0, shuffle: bool = True
) -> Split:
    """Split the rows and standardize both parts by the training rows alone.

    The defaults give the study's reference split. With `shuffle=False` the first `n_train` rows
    train, so the test rows lie in the future.
    """
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    if X.ndim != 2 or y.shape != (len(X),):
        raise ValueError(f"X must have shape (n, d) and y (n,), but got {X.shape} and {y.shape}.")
    if not 0 < n_train < len(X):
        raise ValueError(f"n_train={n_train} must leave rows on both sides, and X has {len(X)}.")
    order = np.random.default_rng(seed).permutation(len(X)) if shuffle else np.arange(len(X))
    train, test = order[:n_train], order[n_train:]
    X, y = _standardize(X, train), _standardize(y, train)
    return Split(X[train], y[train], X[test], y[test])


def _standardize(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    is_constant = np.ptp(values[train], axis=0) == 0
    scale = np.where(is_constant, 1.0, values[train].std(axis=0))
    return (values - values[train].mean(axis=0)) / scale


def _checked_inputs(inputs: Sequence[str]) -> list[str]:
    names = [inputs] if isinstance(inputs, str) else list(inputs)
    if not names or len(set(names)) < len(names) or not set(names) <= set(AVAILABLE_INPUTS):
        raise ValueError(
            f"inputs must be distinct names among {', '.join(AVAILABLE_INPUTS)}, but got {names}. "
            "The PT08 sensor columns are not offered, because one of them leaks the target."
        )
    return names
