"""What a Gaussian on the modelled scale comes to in the target's units.

Gauss–Hermite quadrature does for a smooth warp. It would miss the steps of small counts, so those
are summed in closed form: a count is the number of thresholds that z has passed.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import factorial, ndtr

from gpbo.core.warp import Warp

_SMALL_COUNTS = 8  # above them, rounding moves no mean
_FAR = 12.0  # standard deviations


class Unwarping(NamedTuple):
    """Means and standard deviations may have any shape, with the rows last."""

    warp: Warp
    step: Any
    n_nodes: int

    def values(self, z: np.ndarray) -> np.ndarray:
        """y at z."""
        y = self.warp.invert(z)
        return np.round(y) if self.step else y

    def moments(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of y."""
        if self.warp.is_identity:
            return mean, std**2
        values, weights = self._smooth_part(mean, std), _quadrature(self.n_nodes)[1][0]
        first = np.tensordot(weights, values, 1)
        variance = np.tensordot(weights, (values - first) ** 2, 1)
        if not self.step:
            return first, variance
        passed = ndtr(-self._thresholds(mean, std))
        small = passed.sum(axis=0)
        variance += np.tensordot(2 * np.arange(_SMALL_COUNTS) + 1.0, passed, 1) - small**2
        return first + small, variance + 2 * first * (_SMALL_COUNTS - small)

    def third_moment(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The central one of y. For counts it is rough."""
        if self.warp.is_identity:
            return 0 * mean
        nodes, (weights, *_) = _quadrature(self.n_nodes)
        values = self.values(mean + nodes.reshape(-1, *[1] * mean.ndim) * std)
        return np.tensordot(weights, (values - np.tensordot(weights, values, 1)) ** 3, 1)

    def hermite_terms(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """y in the orthonormal polynomials of z's deviation. The first term is its mean."""
        if self.warp.is_identity:
            return np.array([mean, std])
        terms = np.tensordot(_quadrature(self.n_nodes)[1], self._smooth_part(mean, std), 1)
        if self.step:
            at = self._thresholds(mean, std)
            density = np.exp(-(at**2) / 2) / np.sqrt(2 * np.pi)
            steps = np.sum(hermevander(at, self.n_nodes - 2) * density[..., None], axis=0)
            terms[0] += ndtr(-at).sum(axis=0)
            terms[1:] += np.moveaxis(steps / np.sqrt(factorial(range(1, self.n_nodes))), -1, 0)
        return terms

    def _smooth_part(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        nodes = _quadrature(self.n_nodes)[0].reshape(-1, *[1] * mean.ndim)
        values = self.warp.invert(mean + nodes * std)
        return np.maximum(values - _SMALL_COUNTS, 0) if self.step else values

    def _thresholds(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Where each small count begins, in standard deviations."""
        counts = np.arange(1.0, _SMALL_COUNTS + 1).reshape(-1, *[1] * mean.ndim)
        z = np.where(counts > self.warp.limits[1], np.inf, self.warp.edges(counts, 1.0)[0])
        return np.clip((z - mean) / np.maximum(std, 1e-150), -_FAR, _FAR)


@cache
def _quadrature(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, and the weights that give each coefficient."""
    nodes, weights = hermegauss(n)
    polynomials = hermevander(nodes, n - 1) / np.sqrt(factorial(np.arange(n)))
    return nodes, polynomials.T * weights / weights.sum()
