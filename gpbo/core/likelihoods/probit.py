"""The normal distribution function and its derivatives, on which intervals and classes rest."""

from typing import Any

import numpy as np
from scipy.special import erfcx

from gpbo.core.likelihoods.interface import Moments, Tilted

LEAST_CURVATURE = 1e-6  # in units of a precision: a site that says nothing must still be finite
_ENDLESS = 40.0  # standard deviations
_CERTAIN = 25.0  # Φ is 1 long before, and erfcx overflows soon after


def log_cdf(z: np.ndarray) -> Tilted:
    """log Φ(z), accurate however far into the lower tail."""
    z = np.minimum(z, _CERTAIN)
    ratio = erfcx(-z / np.sqrt(2))
    hazard = np.sqrt(2 / np.pi) / ratio
    return Tilted(np.log(ratio / 2) - z**2 / 2, hazard, np.clip(hazard * (hazard + z), 0, 1))


def between(edges: np.ndarray, noisy: Moments) -> Tilted:
    """That a Gaussian lies between these edges, of which one may be infinite."""
    (low, high), mean, std = edges, noisy.mean, np.sqrt(noisy.variance)
    # Mirrored into the lower tail, where a difference of probabilities keeps its digits.
    side = np.where(mean - low < high - mean, -1.0, 1.0)
    ends = side * (low - mean) / std, side * (high - mean) / std
    high = np.maximum(*ends)
    low = np.maximum(np.minimum(*ends), np.minimum(high, 0) - _ENDLESS)
    signs = np.reshape([1, -1], (2, *[1] * high.ndim))
    log_normalizer, slope, curvature = summed(log_cdf(np.array([high, low])), signs)
    curvature = np.clip(curvature, LEAST_CURVATURE, 1)
    return Tilted(log_normalizer, -side * slope / std, curvature / noisy.variance)


def summed(cases: Tilted, signs: Any = 1.0) -> Tilted:
    """The sum, or with `signs` the difference, of the probabilities along the first axis."""
    top = cases.log_normalizer.max(axis=0)
    shares = signs * np.exp(cases.log_normalizer - top)
    total = shares.sum(axis=0)
    shares = np.expand_dims(shares / total, tuple(range(1, 1 + cases.slope.ndim - shares.ndim)))
    slope = np.sum(shares * cases.slope, axis=0)
    curvature = np.sum(shares * (cases.curvature - (cases.slope - slope) ** 2), axis=0)
    return Tilted(top + np.log(total), slope, curvature)
