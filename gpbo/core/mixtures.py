"""The distribution function and the quantiles of a mixture of Gaussians at each row."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

_TOLERANCE, _NEWTON_STEPS, _MAX_STEPS = 1e-8, 8, 80


class Mixture(NamedTuple):
    """The probabilities are (components,), and the rest (components, rows)."""

    probability: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        """Φ⁻¹ of the distribution function, accurate far into either tail."""
        errors = (z - self.mean) / np.maximum(self.std, 1e-150)
        lower, upper = logsumexp(log_ndtr([errors, -errors]), 1, self.probability[:, None])
        return np.sign(upper - lower) * ndtri_exp(np.minimum(lower, upper))

    def quantile(self, share: float) -> np.ndarray:
        """By Newton's method on the normal score, which is nearly linear, within a bracket."""
        if share > 0.5:
            return -self._replace(mean=-self.mean).quantile(1 - share)
        weights, (mean, std), score = self.probability, self[1:], ndtri(share)
        own = mean + std * score  # the mixture's lies among its components' own
        z, low, high = weights @ own, own.min(axis=0), own.max(axis=0)
        rows = np.flatnonzero(low < high)
        for step in range(_MAX_STEPS):
            if not len(rows):
                break
            at, scale = z[rows], np.maximum(std[:, rows], 1e-150)
            with np.errstate(all="ignore"):
                errors = (at - mean[:, rows]) / scale
                found = ndtri(weights @ ndtr(errors))
                slope = weights @ (np.exp((found**2 - errors**2) / 2) / scale)
                newton = at + (score - found) / slope
            low[rows], high[rows] = np.where(found < score, [at, high[rows]], [low[rows], at])
            is_useful = (low[rows] <= newton) & (newton <= high[rows])
            is_useful &= step < _NEWTON_STEPS or bool(step % 2)
            z[rows] = np.where(is_useful, newton, (low[rows] + high[rows]) / 2)
            is_near = is_useful & ((found - score) ** 2 < _TOLERANCE)  # and the step squares that
            rows = rows[~is_near & (z[rows] != at)]
        return z
