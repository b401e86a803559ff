"""The predictive distribution in the target's units: moments, quantiles and samples.

On the modelled scale it is an equal mixture of Gaussians, one for each draw of the
hyperparameters, whose tails may be stretched. All draws share one warp, which takes the mixture
to the target's units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.linalg import lapack
from scipy.special import factorial, log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from gpbo.core.tails import relaxed, stretched
from gpbo.core.warp import Warp

# Gauss–Hermite quadrature: the mean of f over a standard normal is f(_NODES) @ _WEIGHTS.
_NODES, _WEIGHTS = hermegauss(24)[0], hermegauss(24)[1] / np.sqrt(2 * np.pi)
# The same, for f's coefficients on the orthonormal Hermite polynomials.
_TO_HERMITE = _WEIGHTS[:, None] * hermevander(_NODES, 23) / np.sqrt(factorial(np.arange(24)))
_BISECTIONS = 36

LatentCovariance = Callable[[int], np.ndarray]  # of one draw, between the rows


class Predictive(NamedTuple):
    """Of a new measurement at each row or, if `latent`, of the average of many.

    `mean`, `variance` (the latent function's) and `noise` are (draws, rows), on the modelled scale.
    `tail_weight` is one number, or one for each row.
    """

    warp: Warp
    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    latent: bool = False
    tail_weight: Any = 0.0

    @property
    def std(self) -> np.ndarray:
        """Each Gaussian's standard deviation."""
        return np.sqrt(self.variance if self.latent else self.variance + self.noise)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each row."""
        # Tails keep the mean and the variance, until a warp bends them.
        plain = self._replace(tail_weight=0.0) if self.warp.is_identity else self
        terms = [plain._hermite_terms(draw) for draw in range(len(self.mean))]
        means = np.array([term[0] for term in terms])
        within = np.mean([np.sum(term[1:] ** 2, axis=0) for term in terms], axis=0)
        return means.mean(axis=0), np.sqrt(within + means.var(axis=0))

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, probabilities)."""
        mean, std = self.mean[..., None], self.std[..., None]
        own = mean + std * stretched(ndtri(probabilities), self._weights)
        low, high = own.min(axis=0), own.max(axis=0)  # the mixture's lies among its parts' own
        for _ in range(_BISECTIONS if len(own) > 1 else 0):
            middle = (low + high) / 2
            deviations = relaxed((middle - mean) / np.maximum(std, 1e-150), self._weights)
            below = ndtr(deviations).mean(axis=0) < probabilities
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return self._to_target((low + high) / 2, self.noise.mean(axis=0))

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds the value with probability `level`."""
        low, high = self.quantiles(central(level)).T
        return low, high

    def normal_scores(self, y: np.ndarray) -> np.ndarray:
        """Each measurement's place in its distribution, as so many standard normal deviations."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = self.warp.apply(y)
        z = np.where(np.isnan(z), np.copysign(np.inf, y - self.moments()[0]), z)  # past a pole
        errors = relaxed((z - self.mean) / self.std, self.tail_weight)
        lower, upper = logsumexp(log_ndtr([errors, -errors]), axis=1) - np.log(len(errors))
        scores = np.sign(upper - lower) * ndtri_exp(np.minimum(lower, upper))
        # A value on a limit lies in every interval that reaches that limit.
        low, high = self.warp.limits
        scores = np.where(y == low, np.minimum(scores, 0), np.where(y < low, -np.inf, scores))
        return np.where(y == high, np.maximum(scores, 0), np.where(y > high, np.inf, scores))

    def covariance(self, latent_covariance: LatentCovariance) -> np.ndarray:
        """The covariance between the rows, by Mehler's expansion in powers of the correlation."""
        total, means = np.zeros((self.mean.shape[1],) * 2), []
        for draw in range(len(self.mean)):
            correlation, power = self._correlation(draw, latent_covariance), 1.0
            mean, *terms = self._hermite_terms(draw)
            means.append(mean)
            for term in terms:
                power = power * correlation
                total += power * np.outer(term, term)
        deviations = means - np.mean(means, axis=0)
        return (total + deviations.T @ deviations) / len(means)

    def samples(
        self, latent_covariance: LatentCovariance, n_samples: int, random: np.random.RandomState
    ) -> np.ndarray:
        """Joint draws, as (rows, n_samples)."""
        samples = np.empty((self.mean.shape[1], n_samples))
        sources = random.randint(len(self.mean), size=n_samples)
        for draw in np.unique(sources):
            # Pivoting stops at the numerical rank, which is low on a dense grid.
            factor, pivots, rank, _ = lapack.dpstrf(
                self._correlation(draw, latent_covariance), lower=1
            )
            root = np.tril(factor)[np.argsort(pivots), :rank]
            deviations = root @ random.standard_normal((rank, sum(sources == draw)))
            samples[:, sources == draw] = self._values(draw, deviations)
        return samples

    @property
    def _weights(self) -> np.ndarray:
        return np.reshape(self.tail_weight, (-1, 1))

    def _hermite_terms(self, draw: int) -> np.ndarray:
        """(terms, rows): one draw's mean, then orthogonal parts of its deviation from the mean."""
        if self.warp.is_identity and not np.any(self.tail_weight):
            return np.array([self.mean[draw], self.std[draw]])
        if not self.latent:
            return (self._values(draw, _NODES) @ _TO_HERMITE).T
        measured = self._replace(latent=False)
        terms = (measured._values(draw, _NODES) @ _TO_HERMITE).T
        if np.any(self.tail_weight):  # the average of many measurements has the mean of one
            return np.vstack([terms[0], (self._values(draw, _NODES) @ _TO_HERMITE).T[1:]])
        # Averaging out Gaussian noise damps the k-th term by a k-th power (Mehler's formula).
        total = self.variance[draw] + self.noise[draw]
        share = np.sqrt(self.variance[draw] / np.where(total > 0, total, 1.0))
        return terms * share ** np.arange(len(terms))[:, None]

    def _values(self, draw: int, deviations: np.ndarray) -> np.ndarray:
        """(rows, k): one draw's values in the target's units, at these normal deviations."""
        errors = self.std[draw, :, None] * stretched(deviations, self._weights)
        return self._to_target(self.mean[draw, :, None] + errors, self.noise[draw])

    def _correlation(self, draw: int, latent_covariance: LatentCovariance) -> np.ndarray:
        std = np.where(self.std[draw] > 0, self.std[draw], np.inf)
        correlation = np.clip(latent_covariance(draw) / std / std[:, None], -1, 1)
        np.fill_diagonal(correlation, 1.0)
        return correlation

    def _to_target(self, z: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(rows, k) values of z in the target's units."""
        if not self.latent or self.warp.is_identity:
            return self.warp.invert(z)
        # Noise is added before the warp is undone, so it moves the average too.
        reach = np.sqrt(noise)[:, None]
        errors = stretched(_NODES[:, None, None], self._weights)
        return np.tensordot(_WEIGHTS, [self.warp.invert(z + x * reach) for x in errors], 1)


def central(level: float) -> np.ndarray:
    """The probabilities at the ends of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return np.array([1 - level, 1 + level]) / 2
