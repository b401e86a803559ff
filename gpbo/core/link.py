"""From latent values to a class.

Of two classes, the second is seen where one latent value, plus noise, is above 0. Of more, each has
a latent value, and the class seen is the one that is highest once noise is added. The noise is a
mixture of a few Gaussians, so a Gaussian belief about the latent values needs a closed form for
two classes, and one integral, over the highest value, for more.

Means and variances are (latents, rows).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

_NODES, _REACH = 32, 6.0  # of that integral, and how many standard deviations they span each way
_CHUNK_ENTRIES = 4096
_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


class Evidence(NamedTuple):
    """The log probability of each row's class, and its derivatives in each latent mean."""

    log_probability: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray  # minus the second derivative


class Link(NamedTuple):
    """The variances that the noise between two classes may have, and their probabilities."""

    variances: np.ndarray
    weights: np.ndarray

    def probabilities(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """(classes, rows)."""
        if len(mean) == 1:
            z = mean / np.sqrt(variance + self.variances[:, None])
            return self.weights @ ndtr([-z, z])
        parts = []
        for part in _chunks(mean):
            log_weight, z, std = self._around_highest(mean[:, part], variance[:, part])
            below = log_ndtr(z)
            highest = log_weight + below.sum(axis=1, keepdims=True) - below + _log_density(z, std)
            parts.append(softmax(highest, axis=(0, 1)).sum(axis=0))
        return np.hstack(parts)

    def evidence(self, mean: np.ndarray, variance: np.ndarray, codes: np.ndarray) -> Evidence:
        """What the classes seen say about the latent values."""
        cases = self._two_classes if len(mean) == 1 else self._more_classes
        parts = [_mixed(*cases(mean[:, p], variance[:, p], codes[p])) for p in _chunks(mean)]
        return Evidence._make(np.concatenate(it, axis=-1) for it in zip(*parts, strict=True))

    def _two_classes(self, mean: np.ndarray, variance: np.ndarray, codes: np.ndarray) -> Evidence:
        """The evidence under each variance of the noise."""
        scale = (2 * codes - 1) / np.sqrt(variance + self.variances[:, None, None])
        log_cdf, slope, curvature = _log_cdf(scale * mean)
        log_probability = np.log(self.weights)[:, None] + log_cdf[:, 0]
        return Evidence(log_probability, scale * slope, scale**2 * curvature)

    def _more_classes(self, mean: np.ndarray, variance: np.ndarray, codes: np.ndarray) -> Evidence:
        """The same for each value that the class seen may have had, with all others below it."""
        log_weight, z, std = self._around_highest(mean, variance)
        log_cdf, slope, curvature = _log_cdf(z)
        is_seen = np.arange(len(mean))[:, None] == codes
        return Evidence(
            log_weight[:, 0] + np.where(is_seen, _log_density(z, std), log_cdf).sum(axis=1),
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


# Within 0.0001 of the logistic function (Monahan and Stefanski, 1992), so the latent value of two
# classes is their log odds. Under a single Gaussian, one mislabelled row would bend the whole fit.
LOGISTIC = Link(
    np.array([0.907931, 0.577787, 0.364038]) ** -2, np.array([0.2522, 0.58523, 0.16257])
)


def _mixed(log_probability: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> Evidence:
    """The evidence of a sum of cases, which lie along the first axis."""
    top = log_probability.max(axis=0)
    shares = np.exp(log_probability - top)
    total = shares.sum(axis=0)
    shares = (shares / total)[:, None]
    mean_slope = np.sum(shares * slope, axis=0)
    curvature = np.sum(shares * (curvature - (slope - mean_slope) ** 2), axis=0)
    return Evidence(top + np.log(total), mean_slope, curvature)


def _log_cdf(z: np.ndarray) -> Evidence:
    log_cdf = log_ndtr(z)
    hazard = np.exp(-0.5 * z**2 - _LOG_ROOT_2PI - log_cdf)
    return Evidence(log_cdf, hazard, np.clip(hazard * (hazard + z), 0, 1))


def _log_density(z: np.ndarray, std: np.ndarray) -> np.ndarray:
    return -0.5 * z**2 - np.log(std) - _LOG_ROOT_2PI


def _chunks(mean: np.ndarray) -> list[slice]:
    size = max(_CHUNK_ENTRIES // len(mean), 1)
    return [slice(start, start + size) for start in range(0, max(mean.shape[1], 1), size)]
