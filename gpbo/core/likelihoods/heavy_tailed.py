"""Noise with heavy or skewed `tails`, around a value that is measured or lies in an interval.

It is not log-concave, so a row's site is a variational one, as in iteratively reweighted least
squares: the components' noises, each weighed by its precision and by how probable the row makes it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Likelihood, Moments, Tilted
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.predictive import Predictive
from gpbo.core.process import Sites
from gpbo.core.tails import Tails
from gpbo.core.warp import Warp

_CHUNK_ROWS = 4096


class HeavyTailed(NamedTuple):
    """Given its component, a row follows `seen`."""

    seen: Gaussian | Interval
    tails: Tails

    @property
    def noise(self) -> Gaussian:
        return self.seen.noise

    @property
    def step(self) -> Any:
        return self.seen.step

    def needs_sites(self, y: np.ndarray, warp: Warp) -> np.ndarray:
        return np.ones(len(y), bool)

    def tilted(self, y: np.ndarray, warp: Warp, noisy: Moments) -> Tilted:
        return self.seen.tilted(y, warp, noisy)

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> Predictive:
        return self.seen.predictive(warp, latent, noise)._replace(tails=self.tails)


def without_tails(likelihood: Likelihood) -> Likelihood:
    """What a row follows once its noise is Gaussian."""
    return likelihood.seen if isinstance(likelihood, HeavyTailed) else likelihood


def tempering(noise_share: Any) -> Any:
    """How far a row's error may set its weight, given the noise's share in that error.

    Where a few close rows predict each other, each would weigh down the ones that contradict it,
    and all would seem more certain than they are.
    """
    return noise_share**2


def gaussian_noise_for(
    likelihood: Likelihood, y: np.ndarray, warp: Warp, cavity: Moments, *noises: np.ndarray
) -> Sites:
    """The noise that stands for each row's own, and as `log_scale` the row's log probability.

    `noises` are σ² and the known variance.
    """
    tails, parts = likelihood.tails, []
    assert tails
    components = tails.of_noise()
    for start in range(0, max(len(y), 1), _CHUNK_ROWS):
        values, mean, variance, noise, known = (
            it[start : start + _CHUNK_ROWS] for it in (y, *cavity, *noises)
        )
        probability, *noisy = tails.mixture(mean, variance, noise, known)
        joint = likelihood.tilted(values, warp, Moments(*noisy)).log_normalizer
        joint = joint + np.log(probability)
        log_probability = logsumexp(joint, axis=(0, 1))
        weights = np.exp(joint - joint.max(axis=(0, 1))).sum(axis=0)
        weights /= variance + components.moments(noise)[1] + known
        _, offset, scale, shift, added = np.array(components) @ (weights / weights.sum(axis=0))
        trust = tempering(noise / (noise + variance + 1e-300))
        parts.append([-shift, added, log_probability, scale**trust - 1, trust * offset])
    return Sites._make(np.hstack(parts))
