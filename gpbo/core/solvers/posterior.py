"""What every solver gives: the latent function at new points, and the predictions that follow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpbo.core.kernel import Kernel
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.process import GP


class LatentPosterior(Protocol):
    """A GP that has seen its data. Results are on the modelled scale, without the GP's `mean`."""

    @property
    def gp(self) -> GP:
        """The settled GP that was conditioned."""

    @property
    def support(self) -> Any:
        """The points that every prediction is compared with."""

    def of_term(self, term: Kernel) -> "LatentPosterior":
        """The posterior of one of `gp.kernel.terms()`, or of a sum of some."""

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The mean at any number of rows."""

    def mean_and_variance(self, X: np.ndarray) -> list[np.ndarray]:
        """The same, with the variance."""

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance between the rows of X."""

    def variance_of_sums(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of the sums over the rows of X, with each column of these weights."""

    def in_chunks(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        """Apply a function to a few rows at a time of X and any other arrays; join its results."""


class Latents(NamedTuple):
    """The posteriors of several latent functions as one, whose results have an axis for them."""

    gp: GP
    parts: Sequence[LatentPosterior]

    @property
    def support(self) -> Any:
        return self.parts[0].support

    def mean(self, X: np.ndarray) -> np.ndarray:
        return np.array([part.mean(X) for part in self.parts])

    def mean_and_variance(self, X: np.ndarray) -> list[np.ndarray]:
        return list(np.stack([part.mean_and_variance(X) for part in self.parts], axis=1))

    def in_chunks(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        return self.parts[0].in_chunks(function, *arrays)


def joined(gp: GP, parts: Sequence[LatentPosterior]) -> Any:
    """One posterior, from that of each latent function."""
    return Latents(gp, parts) if np.ndim(gp.mean) else parts[0]


def parts_of(posterior: Any) -> Sequence[LatentPosterior]:
    """The reverse."""
    return posterior.parts if np.ndim(posterior.gp.mean) else [posterior]


def moments_at(posterior: LatentPosterior, X: np.ndarray) -> Moments:
    """Of the latent values, with the GP's `mean`."""
    mean, variance = posterior.mean_and_variance(X)
    return Moments(mean + posterior.gp.mean[..., None], variance)


def predict(draws: Sequence[LatentPosterior], X: np.ndarray) -> Any:
    """The distribution of new values at X under these posteriors, which weigh equally."""
    latent, gp = np.stack([moments_at(draw, X) for draw in draws], axis=1), draws[0].gp
    noise = np.array([draw.gp.noise.at(X) for draw in draws])
    return gp.likelihood.predictive(gp.warp, Moments(*latent), noise)
