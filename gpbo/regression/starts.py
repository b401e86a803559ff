"""Where the climbs of the likelihood begin.

Local optima differ mostly in what they call noise, so the restarts range from a smooth function
under heavy noise to a wiggly one under little.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpbo.core.optimize import Hyperparameters
from gpbo.regression.periods import spectral_peaks


class _Restart(NamedTuple):
    """Factors on the typical values."""

    noise: float
    variance: float
    length: float
    within_clusters: bool = False


_RESTARTS = (
    _Restart(noise=8, variance=0.2, length=1.5),
    _Restart(noise=0.3, variance=1, length=0.3, within_clusters=True),
    _Restart(noise=0.05, variance=1, length=0.05),
    _Restart(noise=1, variance=10, length=2),
    _Restart(noise=0.01, variance=1, length=0.01),
    _Restart(noise=0.1, variance=1, length=0.1, within_clusters=True),
)


def starting_values(
    space: Hyperparameters, X: np.ndarray, z: np.ndarray, n_restarts: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The user's or the typical values, then `n_restarts` others around the typical ones."""
    periods = _proposed_periods(space, X, z)
    yield _with_periods(space.start, periods, rank=0)
    if not space.free.any():
        return
    varied = space.free & ~space.of_unit("period")
    lengths = np.flatnonzero(space.of_unit("length")).tolist()
    for number, restart in zip(range(n_restarts), itertools.cycle(_RESTARTS)):
        factors = np.where(space.of_unit("variance"), restart.variance, 1.0)
        factors[0] = restart.noise
        factors[lengths] = restart.length
        if restart.within_clusters:
            for index in lengths:
                factors[index] *= _clustering(X[:, space.column_of(index)])
        factors *= np.exp(0.4 * rng.normal(size=len(factors)))
        values = np.where(varied, space.typical * factors, space.start)
        yield _with_periods(values, periods, rank=(number + 1) // 2)


def _clustering(x: np.ndarray) -> float:
    """The share of an input's range that is left if its gaps all shrink to the median one."""
    distinct = np.unique(x)
    if len(distinct) < 3:
        return 1.0
    share = float(np.median(np.diff(distinct)) * len(distinct) / np.ptp(distinct))
    return share if share < 0.1 else 1.0


def _proposed_periods(
    space: Hyperparameters, X: np.ndarray, z: np.ndarray
) -> dict[int, list[float]]:
    """Spectral peaks for each period that the user gave no value for."""
    return {
        index: [peak.period for peak in peaks]
        for index, entry in enumerate(space.entries)
        if entry.unit == "period"
        and not entry.given
        and (peaks := spectral_peaks(X, z, space.column_of(index)))
    }


def _with_periods(values: np.ndarray, periods: dict[int, list[float]], rank: int) -> np.ndarray:
    """Give the first period the peak of this rank, the second the next peak, and so on."""
    values = values.copy()
    for order, (index, proposals) in enumerate(periods.items()):
        values[index] = proposals[(rank + order) % len(proposals)]
    return values
