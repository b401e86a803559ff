"""From latent values to a class.

Of two classes, the second is seen where one latent value, plus noise, is above 0. Of more, each has
a latent value, and the class seen is the one that is highest once noise is added. The noise is a
mixture of a few Gaussians, so Gaussian latent values need a closed form for
two classes, and one integral, over the highest value, for more.

Means and variances are (latents, rows), and y holds the classes' codes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.likelihoods.probit import LEAST_CURVATURE, log_cdf, summed
from gpbo.core.warp import Warp

_NODES, _REACH = 32, 6.0  # of that integral, and how many standard deviations they span each way
_CHUNK_ENTRIES = 4096
_BAND_SAMPLES, _BAND_ENTRIES = 128, 1 << 20


class Classes(NamedTuple):
    """The variances that the noise between two classes may have, and their probabilities.

    The default is within 0.0001 of the logistic function (Monahan and Stefanski, 1992), so the
    latent value of two classes is their log odds. Under a single Gaussian, one mislabelled row
    would bend the whole fit.
    """

    variances: np.ndarray = np.array([0.907931, 0.577787, 0.364038]) ** -2
    weights: np.ndarray = np.array([0.2522, 0.58523, 0.16257])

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
        mean, variance = noisy
        cases = self._two_classes if len(mean) == 1 else self._more_classes
        parts = [summed(cases(mean[:, p], variance[:, p], y[p])) for p in _chunks(mean)]
        whole = Tilted._make(np.concatenate(it, axis=-1) for it in zip(*parts, strict=True))
        least = LEAST_CURVATURE / (1 + variance)
        return whole._replace(curvature=np.maximum(whole.curvature, least))

    def predictive(self, warp: Warp, latent: Moments, noise: np.ndarray) -> "ClassPredictive":
        return ClassPredictive(self, *latent)

    def probabilities(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """(classes, rows)."""
        if len(mean) == 1:
            z = mean / np.sqrt(variance + self.variances[:, None])
            return self.weights @ ndtr([-z, z])
        parts = []
        for part in _chunks(mean):
            log_weight, z, std = self._around_highest(mean[:, part], variance[:, part])
            below = log_cdf(z).log_normalizer
            highest = log_weight + below.sum(axis=1, keepdims=True) - below + _log_density(z, std)
            parts.append(softmax(highest, axis=(0, 1)).sum(axis=0))
        return np.hstack(parts)

    def _two_classes(self, mean: np.ndarray, variance: np.ndarray, y: np.ndarray) -> Tilted:
        """A case for each variance of the noise."""
        scale = (2 * y - 1) / np.sqrt(variance + self.variances[:, None, None])
        log_probability, slope, curvature = log_cdf(scale * mean)
        log_probability = np.log(self.weights)[:, None] + log_probability[:, 0]
        return Tilted(log_probability, scale * slope, scale**2 * curvature)

    def _more_classes(self, mean: np.ndarray, variance: np.ndarray, y: np.ndarray) -> Tilted:
        """The same for each value that the class seen may have had, with all others below it."""
        log_weight, z, std = self._around_highest(mean, variance)
        below, slope, curvature = log_cdf(z)
        is_seen = np.arange(len(mean))[:, None] == y
        return Tilted(
            log_weight[:, 0] + np.where(is_seen, _log_density(z, std), below).sum(axis=1),
            np.where(is_seen, z, -slope) / std,
            np.where(is_seen, 1.0, curvature) / std**2,
        )

    def _around_highest(self, mean: np.ndarray, variance: np.ndarray) -> list[np.ndarray]:
        """Even nodes: their log weights, their place in each latent's Gaussian, and its width."""
        std = np.sqrt(variance + self.variances[:, None, None] / 2)
        low, high = ((mean + side * _REACH * std).max(axis=1, keepdims=True) for side in (-1, 1))
        nodes = np.linspace(low, high, _NODES)
        log_weight = np.log(self.weights[:, None, None] * (nodes[1] - nodes[0]))
        z = ((nodes - mean) / std).reshape(-1, *mean.shape)
        return [np.tile(log_weight, (_NODES, 1, 1)), z, np.tile(std, (_NODES, 1, 1))]


class ClassPredictive(NamedTuple):
    """What is known of each row's class. `mean` and `variance` are (draws, latents, rows)."""

    likelihood: Any  # `Classes` or `OrderedClasses`
    mean: np.ndarray
    variance: np.ndarray

    def probabilities(self) -> np.ndarray:
        """(rows, classes)."""
        return np.mean([*map(self.likelihood.probabilities, self.mean, self.variance)], axis=0).T

    def expected(self, draw: int, shift: np.ndarray) -> np.ndarray:
        """The probabilities under one draw, after a shift of (latents, versions, rows)."""
        moments = np.broadcast_arrays(
            self.mean[draw][:, None] + shift, self.variance[draw][:, None]
        )
        flat = self.likelihood.probabilities(*(it.reshape(len(shift), -1) for it in moments))
        return flat.reshape(-1, *shift.shape[1:])

    def band(self, shares: np.ndarray) -> np.ndarray:
        """The ends of an interval for each class's true probability, as (2, classes, rows).

        It holds the mean too, which lies outside the quantiles of a very skewed belief.
        """
        from scipy.stats import qmc  # slow to import, and the tuner never asks

        (draws, latents, n), mean = self.mean.shape, self.probabilities().T
        if len(mean) == 2 and draws == 1:  # the probability rises with the latent value
            scores, shares = ndtri(shares)[None], np.arange(2)
        else:
            scores = ndtri(qmc.Sobol(latents, seed=0).random(_BAND_SAMPLES)).T
        parts, size = [], _BAND_ENTRIES // scores.size // len(mean) + 1
        for part in (slice(start, start + size) for start in range(0, max(n, 1), size)):
            centre, variance = (it[..., None, part] for it in (self.mean, self.variance))
            values = np.hstack(list(centre + np.sqrt(variance) * scores[..., None]))
            flat = values.reshape(latents, -1)
            each = self.likelihood.probabilities(flat, 0 * flat).reshape(
                len(mean), *values.shape[1:]
            )
            parts.append(np.quantile(each, shares, axis=1))
        low, high = np.concatenate(parts, axis=-1)
        return np.array([np.minimum(low, mean), np.maximum(high, mean)])


def _log_density(z: np.ndarray, std: np.ndarray) -> np.ndarray:
    return -0.5 * z**2 - np.log(std * np.sqrt(2 * np.pi))


def _chunks(mean: np.ndarray) -> list[slice]:
    size = max(_CHUNK_ENTRIES // len(mean), 1)
    return [slice(start, start + size) for start in range(0, max(mean.shape[1], 1), size)]
