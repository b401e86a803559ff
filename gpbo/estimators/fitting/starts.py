"""Where the optimizations begin.

Local optima differ mostly in what they call noise, so the restarts range from a smooth function
under heavy noise to a wiggly one under little.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, rankdata

from gpbo.core.hyperparameters import Flat
from gpbo.estimators.structure.periods import likely_periods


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
_MANY_INPUTS, _MAX_STANDOUTS, _WAVES = 20, 10, 4
_OUTSTANDING = 4.0  # how much longer the other inputs' scales then start


def starting_values(
    numbers: Flat, X: np.ndarray, z: np.ndarray, n_restarts: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The user's or the typical values, then `n_restarts` others around the typical ones."""
    periods = _proposed_periods(numbers, X, z)
    yield _with_periods(_with_standouts(numbers, X, z), periods, rank=0)
    if not numbers.free.any():
        return
    varied = numbers.free & ~numbers.of_unit("period", "location")
    lengths = np.flatnonzero(numbers.of_unit("length"))
    for number, restart in zip(range(n_restarts), itertools.cycle(_RESTARTS)):
        factors = np.where(numbers.of_unit("variance"), restart.variance, 1.0)
        factors[numbers.of_unit("noise")] = restart.noise
        factors[lengths] = restart.length
        if restart.within_clusters:
            factors[lengths] *= [_clustering(X[:, k]) for k in numbers.column[lengths]]
        factors *= np.exp(0.4 * rng.normal(size=len(factors)))
        values = np.where(varied, (numbers.typical * factors).clip(numbers.low), numbers.value)
        yield _with_periods(values, periods, rank=(number + 1) // 2)


def _with_standouts(numbers: Flat, X: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Among very many inputs, start with short scales on the few that plainly matter alone.

    From equal scales, an optimizer would not see one input through all the others.
    """
    lengths = np.flatnonzero(numbers.of_unit("length") & (numbers.value == numbers.typical))
    values, n, d = numbers.value.copy(), len(z), len(lengths)
    if d < max(n / 4, _MANY_INPUTS) or n < _MANY_INPUTS:
        return values
    x = X[:, numbers.column[lengths]].T[:, :, None]
    waves = np.cos(np.pi * rankdata(x, axis=1) / n * np.arange(1, _WAVES + 1))
    curves = np.concatenate([x, waves], axis=2)
    bases = np.linalg.qr(curves - curves.mean(axis=1, keepdims=True))[0]  # (d, n, curves)
    left, chosen = z - z.mean(), list[int]()
    while len(chosen) < _MAX_STANDOUTS:
        parts = left @ bases
        best = int(np.argmax(np.sum(parts**2, axis=1)))
        if parts[best] @ parts[best] <= left.var() * chi2.isf(0.5 / d, _WAVES + 1):
            break
        left, chosen = left - bases[best] @ parts[best], [*chosen, best]
    values[lengths[chosen]] *= np.sqrt(len(chosen) / d) / _OUTSTANDING
    values[lengths] *= _OUTSTANDING if chosen else 1.0
    return values


def _clustering(x: np.ndarray) -> float:
    """The share of an input's range that is left if its gaps all shrink to the median one."""
    distinct = np.unique(x)
    if len(distinct) < 3:
        return 1.0
    share = float(np.median(np.diff(distinct)) * len(distinct) / np.ptp(distinct))
    return share if share < 0.1 else 1.0


def _proposed_periods(numbers: Flat, X: np.ndarray, z: np.ndarray) -> dict[int, list[float]]:
    """Spectral peaks for each period that the user gave no value for."""
    unknown = np.flatnonzero(numbers.of_unit("period") & (numbers.value == numbers.typical))
    periods = {int(index): likely_periods(X, z, numbers.column[index]) for index in unknown}
    return {index: found for index, found in periods.items() if found}


def _with_periods(values: np.ndarray, periods: dict[int, list[float]], rank: int) -> np.ndarray:
    """Give the first period the peak of this rank, the second the next peak, and so on."""
    values = values.copy()
    for order, (index, proposals) in enumerate(periods.items()):
        values[index] = proposals[(rank + order) % len(proposals)]
    return values
