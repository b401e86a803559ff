"""Periods worth trying, read from the spectrum of unevenly spaced data."""

from typing import NamedTuple

import numpy as np

_MAX_ROWS = 2000
_MAX_CYCLES = 10_000
_OVERSAMPLING = 5
_HARMONICS = 3


class Peak(NamedTuple):
    """A period, and its power above the highest peak that white noise is expected to reach."""

    period: float
    excess: float


def spectral_peaks(X: np.ndarray, z: np.ndarray, column: int, count: int = 3) -> list[Peak]:
    """The strongest cycles along one input, once trends and each earlier cycle are taken out."""
    distinct = np.unique(X[:, column])
    if len(distinct) < 8:
        return []
    span, spacing = np.ptp(distinct), np.median(np.diff(distinct))
    # From two cycles in the data up to two points in a cycle.
    cycles = np.arange(2, min(span / spacing / 2, _MAX_CYCLES), 1 / _OVERSAMPLING)
    if not len(cycles):
        return []
    # At random, since an even stride would fold short cycles onto long ones.
    rows = np.random.default_rng(0).permutation(len(z))[:_MAX_ROWS]
    X, z = X[rows], z[rows]
    position = (X[:, column] - distinct[0]) / span
    places, place_of_row, repeats = np.unique(position, return_inverse=True, return_counts=True)
    others = np.delete(X - X.mean(axis=0), column, axis=1)
    others = others[:, np.ptp(others, axis=0) > 0]
    explained = [np.vander(2 * position - 1, 4), others / others.std(axis=0)]

    peaks = []
    for _ in range(count):
        design = np.hstack(explained)
        residual = z - design @ np.linalg.lstsq(design, z)[0]
        # Each value of the input counts once: some wave always fits a few much-repeated ones.
        residual = np.bincount(place_of_row, residual) / np.sqrt(repeats)
        if len(z) <= design.shape[1] or residual.std() <= 1e-9 * z.std():
            break
        power = _periodogram(places, residual / residual.std(), cycles)
        best = cycles[power.argmax()]
        peaks.append(Peak(float(span / best), float(power.max() - np.log(cycles[-1]))))
        phases = 2 * np.pi * best * np.outer(position, np.arange(1, _HARMONICS + 1))
        explained += [np.sin(phases), np.cos(phases)]
    return peaks


def _periodogram(position: np.ndarray, values: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """|Σ v·exp(−2πi·c·x)|² / n. The frequencies are evenly spaced, so each is one rotation on."""
    wave = values * np.exp(-2j * np.pi * cycles[0] * position)
    rotation = np.exp(-2j * np.pi * position / _OVERSAMPLING)
    power = np.empty(len(cycles))
    for index in range(len(cycles)):
        power[index] = abs(wave.sum()) ** 2 / len(values)
        wave *= rotation
    return power
