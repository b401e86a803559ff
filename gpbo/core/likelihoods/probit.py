"""The normal distribution function and its derivatives, on which intervals and classes rest."""

from typing import Any

import numpy as np
from scipy.special import erfcx

from gpbo.core.likelihoods.interface import Tilted

LEAST_CURVATURE = 1e-6  # in units of a precision: a site that says nothing must still be finite
_CERTAIN = 25.0  # Φ is 1 long before, and erfcx overflows soon after


def log_cdf(z: np.ndarray) -> Tilted:
    """log Φ(z), accurate however far into the lower tail."""
    z = np.minimum(z, _CERTAIN)
    ratio = erfcx(-z / np.sqrt(2))
    hazard = np.sqrt(2 / np.pi) / ratio
    return Tilted(np.log(ratio / 2) - z**2 / 2, hazard, np.clip(hazard * (hazard + z), 0, 1))


def summed(cases: Tilted, signs: Any = 1.0) -> Tilted:
    """The sum, or with `signs` the difference, of the probabilities along the first axis."""
    top = cases.log_normalizer.max(axis=0)
    shares = signs * np.exp(cases.log_normalizer - top)
    total = shares.sum(axis=0)
    shares = np.expand_dims(shares / total, tuple(range(1, cases.slope.ndim - 1)))
    slope = np.sum(shares * cases.slope, axis=0)
    curvature = np.sum(shares * (cases.curvature - (cases.slope - slope) ** 2), axis=0)
    return Tilted(top + np.log(total), slope, curvature)
