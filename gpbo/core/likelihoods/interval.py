"""Values that say only in which interval the noisy latent function lies.

A value on one of the warp's limits stands for all beyond it: censoring, as in the Tobit model. With
a `step`, every value also stands for all that round to it, as a count does.
"""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.likelihoods.probit import between
from gpbo.core.predictive import Predictive
from gpbo.core.warp import Warp


class Interval(NamedTuple):
    """It is log-concave, so expectation propagation converges on it."""

    noise: Gaussian
    step: Any = 0.0

    @property
    def tails(self) -> None:
        return None

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.isin(y, warp.limits) | (self.step > 0)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        """Any other value has the Gaussian's density."""
        on, whole = self.needs_sites(y, warp), np.array(self.noise.tilted(y, warp, noisy))
        inside = Moments._make(it[..., on] for it in noisy)
        whole[..., on] = between(warp.edges(y[on], self.step), inside)
        return Tilted._make(whole)

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Predictive:
        """Each limit gets all the probability beyond it."""
        return self.noise.predictive(warp, latent, noise)._replace(step=self.step)
