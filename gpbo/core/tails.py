"""Errors with heavy or skewed tails, as a finite mixture of Gaussians.

The noise is s · (skew + u), for a normal u and a log-normal scale s: a location-scale mixture. It
is standardized, so that its variance is still σ². A share of rows may also meet a rare event, which
adds a Gaussian jump. The whole has a mean of 0, so the latent function is the mean of the values.

No kernel is quite right, so the function's own error has a log-normal scale too, as in a Student-t
process. That is how a row can be surprising without being noisy.
"""

from typing import Any, NamedTuple

import numpy as np

# Where the scales' logarithms are taken, in standard deviations. Small scales are much alike.
_NOISE_NODES, _LATENT_NODES = np.arange(-1.5, 4), np.arange(-1.0, 4, 1.5)


class Components(NamedTuple):
    """Given its component, the noise is N(σ · offset + shift, σ² · scale + variance)."""

    probability: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    shift: np.ndarray
    variance: np.ndarray

    def moments(self, noise: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance, as (components, rows), for σ² at each row."""
        _, offset, scale, shift, variance = (it[:, None] for it in self)
        return np.sqrt(noise) * offset + shift, noise * scale + variance


class Tails(NamedTuple):
    """The defaults are the Gaussian. A weight is the standard deviation of a scale's logarithm."""

    weight: Any = 0.0
    skew: Any = 0.0
    latent_weight: Any = 0.0
    rare_share: Any = 0.0
    rare_mean: Any = 0.0
    rare_std: Any = 0.0

    def of_noise(self) -> Components:
        """The last is the rare events', if there are any."""
        probability, std = _log_normal(_NOISE_NODES, self.weight)
        offset = self.skew * (std - probability @ std)
        total = np.sqrt(probability @ (offset**2 + std**2))
        usual = [probability, offset / total, (std / total) ** 2, 0 * std, 0 * std]
        if not (share := self.rare_share):
            return Components(*usual)
        rare = [share / (1 - share), 0.0, 1.0, self.rare_mean, self.rare_std**2]
        whole = Components._make(np.c_[usual, rare])
        probability, shift = whole.probability * (1 - share), whole.shift - share * self.rare_mean
        return whole._replace(probability=probability, shift=shift)

    def of_latent(self) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities, and factors on the function's variance, whose mean is 1."""
        probability, std = _log_normal(_LATENT_NODES, self.latent_weight)
        return probability, std**2 / (probability @ std**2)

    def mixture(self, mean: Any, variance: Any, noise: Any, known: Any) -> list[np.ndarray]:
        """Of a value: probabilities, means and variances, as (latent, noise components, rows).

        `known` is the variance of any further noise, which is Gaussian.
        """
        components, (probability, factor) = self.of_noise(), self.of_latent()
        shift, spread = components.moments(noise)
        total = factor[:, None, None] * variance + (spread + known)
        probability = np.outer(probability, components.probability)[..., None]
        return [probability, np.broadcast_to(mean + shift, total.shape), total]


def _log_normal(nodes: np.ndarray, weight: Any) -> tuple[np.ndarray, np.ndarray]:
    nodes = nodes if weight else np.zeros(1)
    density = np.exp(-(nodes**2) / 2)
    return density / density.sum(), np.exp(weight * nodes)
