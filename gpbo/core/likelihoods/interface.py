"""What every likelihood answers.

Each adds Gaussian `noise` to the latent function, and says what is seen of the sum. Where that is
not the sum itself, a Gaussian site takes the row's place, so that any solver can use it.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpbo.core.tails import Tails
from gpbo.core.warp import Warp


class Moments(NamedTuple):
    """Of a Gaussian at each row: (rows,), or (latents, rows) with several latent functions."""

    mean: np.ndarray
    variance: np.ndarray


class Tilted(NamedTuple):
    """The log probability of each row's value under a Gaussian, and its derivatives in the mean.

    These fix the moments of the tilted distribution: that Gaussian times the likelihood.
    """

    log_normalizer: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray  # minus the second derivative


class Likelihood(Protocol):
    """It must be a pytree, with any hyperparameters in its `noise`."""

    @property
    def noise(self) -> Any:
        """Its `Gaussian` part, which is all that a solver sees of it beside the sites."""

    @property
    def tails(self) -> Tails | None:
        """The mixture that the noise follows, where it is not Gaussian after all."""

    @property
    def step(self) -> Any:
        """What values are rounded to: 1 for counts, and else 0."""

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        """A mask of the values that are more than the latent function plus that noise."""

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        """For such values, given the moments of that sum. The curvature is positive."""

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Any:
        """The distribution of new values. Each array has a first axis for draws."""
