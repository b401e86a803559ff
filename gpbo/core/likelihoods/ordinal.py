"""Ordered classes: the cumulative logit model (McCullagh, 1980).

One latent value plus logistic noise falls between two thresholds, and so into a class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gpbo.core.likelihoods.classes import Classes, ClassPredictive
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.likelihoods.probit import LEAST_CURVATURE, between, summed
from gpbo.core.warp import Warp

_LOGISTIC = Classes()


class OrderedClasses(NamedTuple):
    """`ranks` gives each class's place in the order. Means and variances are (1, rows)."""

    ranks: np.ndarray
    thresholds: np.ndarray

    @property
    def noise(self) -> Gaussian:
        return Gaussian(0.0)

    @property
    def tails(self) -> None:
        return None

    @property
    def step(self) -> float:
        return 0.0

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.ones(len(y), bool)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        (mean, variance), ranks = noisy, self.ranks[y.astype(int)]
        spread = Moments(mean, variance + _LOGISTIC.variances[:, None])
        cases = between(self._edges[np.array([ranks, ranks + 1])], spread)
        weighted = cases.log_normalizer + np.log(_LOGISTIC.weights)[:, None]
        log_normalizer, slope, curvature = summed(cases._replace(log_normalizer=weighted))
        least = LEAST_CURVATURE / (1 + variance)
        return Tilted(log_normalizer, slope[None], np.maximum(curvature, least))

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> ClassPredictive:
        return ClassPredictive(self, *latent)

    def probabilities(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """(classes, rows)."""
        z = (self._edges[:, None, None] - mean) / np.sqrt(variance + _LOGISTIC.variances[:, None])
        below = _LOGISTIC.weights @ ndtr(z)
        return np.diff(below / below[-1], axis=0)[self.ranks]

    @property
    def _edges(self) -> np.ndarray:
        return np.r_[-np.inf, self.thresholds, np.inf]
