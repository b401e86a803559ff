"""Errors with heavier tails than a Gaussian's, as real measurements and imperfect models have.

They follow Johnson's (1949) S_U distribution: a normal deviation u becomes sinh(weight · u), scaled
back to a variance of 1. A weight of 0 is the Gaussian.
"""

from typing import Any

import numpy as np
from scipy.special import logsumexp

MAX_WEIGHT = 1.0
_WEIGHTS = np.linspace(0.02, MAX_WEIGHT, 25)
_TYPICAL_WEIGHT, _LEAST_WEIGHT = 0.5, 1e-8
_SCALES = np.exp(np.linspace(-1.2, 0.6, 37))
_MAX_ERRORS = 2000


def stretched(u: np.ndarray, weight: Any) -> np.ndarray:
    """The error, in standard deviations, that is as rare as a normal one of u."""
    weight = np.maximum(weight, _LEAST_WEIGHT)
    return _unit(weight) * np.sinh(weight * u)


def relaxed(errors: np.ndarray, weight: Any) -> np.ndarray:
    """The inverse of `stretched`."""
    weight = np.maximum(weight, _LEAST_WEIGHT)
    return np.arcsinh(errors / _unit(weight)) / weight


def weight_of(errors: np.ndarray) -> float:
    """The posterior's root mean square weight, given standardized errors of uncertain scale."""
    scaled = errors[:: 1 + len(errors) // _MAX_ERRORS, None] / _SCALES

    def log_posterior(weight: float) -> float:
        slopes = _SCALES * weight * np.hypot(scaled, _unit(weight))
        densities = -(relaxed(scaled, weight) ** 2) / 2 - np.log(slopes)
        return logsumexp(densities.sum(axis=0)) - (weight / _TYPICAL_WEIGHT) ** 2 / 2

    values = np.array([log_posterior(weight) for weight in _WEIGHTS])
    return float(np.sqrt(np.exp(values - logsumexp(values)) @ _WEIGHTS**2))


def _unit(weight: Any) -> Any:
    return np.sqrt(2 / np.expm1(2 * weight**2))
