"""Gaussian noise on the modelled scale, whose variance may change with the inputs."""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.linalg import namespace
from gpbo.core.predictive import Predictive
from gpbo.core.warp import Warp

# Of the log variance. A region free to lose all its noise would be interpolated, and trusted.
_MOST_CHANGE = 4.0


class Heteroscedasticity(NamedTuple):
    """How the noise's log variance changes: a weighted sum of simple features.

    Feature j looks at t = x · directions[j]. It rises from 0 to 1 as t goes from starts[j] to
    ends[j] or, if those are equal, is 1 at that value alone, which suits a category. Either way
    the noise stays within what was seen, however far a new point lies.
    """

    directions: Any
    starts: Any
    ends: Any
    centres: Any  # each feature's mean in training
    weights: Any

    def features(self, X: Any) -> Any:
        """(n, features), in NumPy or in JAX."""
        xp = namespace(X)
        past, widths = X @ self.directions.T - self.starts, self.ends - self.starts
        ramps = xp.clip(past / xp.where(widths > 0, widths, 1.0), 0.0, 1.0)
        return xp.where(widths > 0, ramps, past == 0) - self.centres


class Gaussian(NamedTuple):
    """The likelihood under which regression is exact."""

    variance: Any
    heteroscedasticity: Heteroscedasticity | None = None

    @property
    def noise(self) -> "Gaussian":
        return self

    @property
    def tails(self) -> None:
        return None

    def at(self, X: Any) -> Any:
        """The (n,) variance at each row."""
        xp = namespace(X)
        if self.heteroscedasticity is None:
            return self.variance * xp.ones(len(X))
        change = self.heteroscedasticity.features(X) @ self.heteroscedasticity.weights
        return self.variance * xp.exp(_MOST_CHANGE * xp.tanh(change / _MOST_CHANGE))

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.zeros(len(y), bool)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        error, variance = warp.apply(y) - noisy.mean, noisy.variance
        log_density = -0.5 * (error**2 / variance + np.log(2 * np.pi * variance))
        return Tilted(log_density + np.log(warp.slope(y)), error / variance, 1 / variance)

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Predictive:
        return Predictive(warp, *latent, noise)
