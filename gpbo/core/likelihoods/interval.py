"""Values that say only in which interval the noisy latent function lies.

A value on one of the warp's limits stands for all beyond it: censoring, as in the Tobit model. With
a `step`, every value also stands for all that round to it, as counts and ordered classes do.
"""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.likelihoods.probit import LEAST_CURVATURE, log_cdf, summed
from gpbo.core.predictive import Predictive
from gpbo.core.warp import Warp

_ENDLESS = 40.0  # standard deviations


class Interval(NamedTuple):
    """It is log-concave, so expectation propagation converges on it."""

    noise: Gaussian
    step: Any = 0.0

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.isin(y, warp.limits) | (self.step > 0)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        (floor, ceiling), std = warp.limits, np.sqrt(noisy.variance)
        edges = warp.apply(np.clip([y - self.step / 2, y + self.step / 2], floor, ceiling))
        edges = np.where([y <= floor, y >= ceiling], [[-np.inf], [np.inf]], edges)
        # Mirrored into the lower tail, where a difference of probabilities keeps its digits.
        side = np.where(noisy.mean - edges[0] < edges[1] - noisy.mean, -1.0, 1.0)
        low, high = np.sort(side * (edges - noisy.mean) / std, axis=0)
        low = np.maximum(low, np.minimum(high, 0) - _ENDLESS)
        log_normalizer, slope, curvature = summed(log_cdf(np.array([high, low])), [[1], [-1]])
        curvature = np.clip(curvature, LEAST_CURVATURE, 1)
        return Tilted(log_normalizer, -side * slope / std, curvature / noisy.variance)

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Predictive:
        """Of values before any rounding. Each limit gets all the probability beyond it."""
        return self.noise.predictive(warp, latent, noise)
