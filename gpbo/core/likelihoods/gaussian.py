"""Gaussian noise on the modelled scale, whose variance may change with the inputs."""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.groups import GroupFactors
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.linalg import namespace
from gpbo.core.predictive import Predictive
from gpbo.core.warp import Warp

# Of the log variance. A region free to lose all its noise would be interpolated, and trusted.
_MOST_CHANGE = 4.0


class Heteroscedasticity(NamedTuple):
    """How the noise's log variance changes: a weighted sum of simple features.

    Feature j looks at t = x · directions[j], modulo periods[j] unless that is 0. It rises from 0
    to 1 as t goes from starts[j] to ends[j] or, if those are equal, is 1 at that value alone, which
    suits a category. Either way the noise stays within what was seen, however far a new point lies.
    """

    directions: Any
    starts: Any
    ends: Any
    periods: Any
    centres: Any  # each feature's mean in training
    weights: Any

    def features(self, X: Any) -> Any:
        """(n, features), in NumPy or in JAX."""
        xp = namespace(X)
        t, repeats = X @ self.directions.T, self.periods > 0
        t = xp.where(repeats, t % xp.where(repeats, self.periods, 1.0), t)
        past, widths = t - self.starts, self.ends - self.starts
        ramps = xp.clip(past / xp.where(widths > 0, widths, 1.0), 0.0, 1.0)
        return xp.where(widths > 0, ramps, past == 0) - self.centres


class Gaussian(NamedTuple):
    """The likelihood under which regression is exact."""

    variance: Any
    heteroscedasticity: Heteroscedasticity | None = None
    scale: GroupFactors | None = None  # of the standard deviation

    @property
    def noise(self) -> "Gaussian":
        return self

    @property
    def tails(self) -> None:
        return None

    @property
    def step(self) -> float:
        return 0.0

    def at(self, X: Any) -> Any:
        """The (n,) variance at each row."""
        xp, variance = namespace(X), self.variance * self.scale_at(X) ** 2
        if self.heteroscedasticity is None:
            return variance
        change = self.heteroscedasticity.features(X) @ self.heteroscedasticity.weights
        return variance * xp.exp(_MOST_CHANGE * xp.tanh(change / _MOST_CHANGE))

    def scale_at(self, X: Any) -> Any:
        """The (n,) factor of each row's group."""
        return self.scale.at(X) if self.scale else namespace(X).ones(len(X))

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.zeros(len(y), bool)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        error, variance = warp.apply(y) - noisy.mean, noisy.variance
        log_density = -0.5 * (error**2 / variance + np.log(2 * np.pi * variance))
        return Tilted(log_density + np.log(warp.slope(y)), error / variance, 1 / variance)

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Predictive:
        return Predictive(warp, *latent, noise)
