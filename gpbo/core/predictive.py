"""The predictive distribution in the target's units: moments, quantiles and samples.

On the modelled scale it is a mixture of Gaussians: over equally likely draws of the
hyperparameters, and over the components of the tails. All draws share one warp, which takes the
mixture to the target's units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr

from gpbo.core.mixtures import Mixture
from gpbo.core.tails import Tails
from gpbo.core.unwarping import Unwarping
from gpbo.core.warp import Warp

LatentCovariance = Callable[[int], np.ndarray]  # of one draw, between the rows

_NODES, _NODES_IN_A_MIXTURE = 24, 10  # of quadrature; the errors of many components cancel
_CHUNK_ENTRIES = 1 << 20


class Predictive(NamedTuple):
    """Of a new measurement at each row or, if `latent`, of the average of many.

    `mean`, `variance` (the latent function's) and `noise` are (draws, rows), on the modelled scale.
    `known` is what an error bar adds at each row. Counts have a `step` of 1.
    """

    warp: Warp
    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    latent: bool = False
    tails: Tails = Tails()
    known: Any = 0.0
    step: Any = 0.0

    @property
    def std(self) -> np.ndarray:
        """Of each draw, rare events aside."""
        return np.sqrt(self.variance if self.latent else self.variance + self.noise + self.known)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each row."""
        means, variances = zip(*map(self.moments_of, range(len(self.mean))), strict=True)
        return np.mean(means, axis=0), np.sqrt(np.mean(variances, axis=0) + np.var(means, axis=0))

    def moments_of(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance under one draw."""
        if self.latent:
            probability, (means, *terms) = self.tails.of_latent()[0], self.latent_terms(draw)
            variances = np.sum(np.square(terms), axis=0)
        else:
            probability, *gaussians = self._measured(draw)
            means, variances = self._unwarping.moments(*gaussians)
        mean = probability @ means
        return mean, probability @ (variances + (means - mean) ** 2)

    def third_moment_of(self, draw: int) -> np.ndarray:
        """The central one, of a measurement."""
        probability, *gaussians = self._measured(draw)
        means, variances = self._unwarping.moments(*gaussians)
        apart, own = means - probability @ means, self._unwarping.third_moment(*gaussians)
        return probability @ (own + 3 * apart * variances + apart**3)

    def expected(self, draw: int, shift: np.ndarray) -> np.ndarray:
        """A measurement's mean under one draw, were the function moved by (1, ..., rows)."""
        if self.warp.is_identity:
            return self.mean[draw] + shift
        probability, mean, std = self._measured(draw)
        return probability @ self._unwarping.moments(mean + shift[..., None, :], std)[0]

    def mixture(self) -> Mixture:
        """On the modelled scale."""
        of_draw = self._of_latent if self.latent else self._measured
        draws = map(of_draw, range(len(self.mean)))
        probability, *rest = map(np.concatenate, zip(*draws, strict=True))
        return Mixture(probability / len(self.mean), *rest)

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, probabilities)."""
        z = np.array([*map(self.mixture().quantile, probabilities)])
        return self._to_target(z, self.noise.mean(axis=0)).T

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds the value with probability `level`."""
        low, high = self.quantiles(central(level)).T
        return low, high

    def score_range(self, y: np.ndarray) -> np.ndarray:
        """(2, rows): the normal scores that each value spans. A count or a limit spans some."""
        with np.errstate(divide="ignore", invalid="ignore"):
            edges = self.warp.edges(y, self.step)
        edges = np.where(np.isnan(edges), np.copysign(np.inf, y - self.moments()[0]), edges)
        (low, high), scores = self.warp.limits, [*map(self.mixture().normal_scores, edges)]
        return np.where(y < low, -np.inf, np.where(y > high, np.inf, scores))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The probability of a measurement at or below each value."""
        return ndtr(self.score_range(np.floor(y) if self.step else y)[1])

    def normal_scores(self, y: np.ndarray) -> np.ndarray:
        """The narrowest central interval that holds each value, in standard normal deviations."""
        return np.clip(0, *self.score_range(y))

    def covariance(self, latent_covariance: LatentCovariance) -> np.ndarray:
        """The covariance between the rows, by Mehler's expansion in powers of the correlation."""
        (centre, std), probability = self.moments(), self.tails.of_latent()[0]
        total = np.zeros((len(centre),) * 2)
        for draw in range(len(self.mean)):
            correlation, power = self.correlation(draw, latent_covariance), np.ones(())
            mean, *terms = self.latent_terms(draw)
            for term in [mean - centre, *terms]:
                total += power * ((term.T * probability) @ term)
                power = power * correlation
        total /= len(self.mean)
        np.fill_diagonal(total, std**2)
        return total

    def samples(
        self,
        latent_covariance: LatentCovariance,
        n_samples: int,
        random: np.random.RandomState,
        scores: np.ndarray | None = None,
    ) -> np.ndarray:
        """Joint draws, as (rows, n_samples).

        Normal `scores`, as (2, n_samples, rows), drive the function and the noise at each row.
        Correlated ones tie these draws to those of another distribution.
        """
        samples = np.empty((n_samples, self.mean.shape[1]))
        sources = random.randint(len(self.mean), size=n_samples)
        (probability, factors), components = self.tails.of_latent(), self.tails.of_noise()
        for draw in np.unique(sources):
            # Pivoting stops at the numerical rank, which is low on a dense grid.
            correlation, count = self.correlation(draw, latent_covariance), sum(sources == draw)
            factor, pivots, rank, _ = lapack.dpstrf(correlation, lower=1)
            root = np.tril(factor)[np.argsort(pivots), :rank]
            std = np.sqrt(random.choice(factors, (count, 1), p=probability) * self.variance[draw])
            if scores is None:
                deviations = random.standard_normal((count, rank)) @ root.T
            else:  # by the symmetric root, which keeps each score with its own row
                vectors, values, _ = np.linalg.svd(root, full_matrices=False)
                deviations = (scores[0, sources == draw] @ vectors * values) @ vectors.T
            z = self.mean[draw] + std * deviations
            if not self.latent:
                kinds = random.choice(len(components.scale), z.shape, p=components.probability)
                moments = components.moments(self.noise[draw])
                shift, variance = (np.take_along_axis(it, kinds, 0) for it in moments)
                own = random.normal(size=z.shape) if scores is None else scores[1, sources == draw]
                z += shift + np.sqrt(variance + self.known) * own
            samples[sources == draw] = self._to_target(z, self.noise[draw])
        return samples.T

    @property
    def _unwarping(self) -> Unwarping:
        is_smooth = self.step or not self.warp.is_clipped
        few = self.tails.weight and is_smooth
        return Unwarping(self.warp, self.step, _NODES_IN_A_MIXTURE if few else _NODES)

    def _mixture_of(self, draw: int) -> list[np.ndarray]:
        moments = self.mean[draw], self.variance[draw], self.noise[draw], self.known
        return self.tails.mixture(*moments)

    def _measured(self, draw: int) -> Mixture:
        probability, mean, variance = self._mixture_of(draw)
        shape = probability.size, mean.shape[-1]
        return Mixture(probability.ravel(), mean.reshape(shape), np.sqrt(variance).reshape(shape))

    def _of_latent(self, draw: int) -> Mixture:
        probability, factors = self.tails.of_latent()
        std = np.sqrt(factors[:, None] * self.variance[draw])
        return Mixture(probability, self.mean[draw] + 0 * std, std)

    def latent_terms(self, draw: int) -> np.ndarray:
        """(terms, latent components, rows): the average of many values, in Hermite polynomials."""
        (_, mean, variance), latent_std = self._mixture_of(draw), self._of_latent(draw).std
        terms = self._unwarping.hermite_terms(mean, std := np.sqrt(variance))
        # Averaging out Gaussian noise damps the k-th term by a k-th power (Mehler's formula).
        share = latent_std[:, None] / np.where(std > 0, std, 1.0)
        terms = terms * share ** np.arange(len(terms))[:, None, None, None]
        return self.tails.of_noise().probability @ terms

    def correlation(self, draw: int, latent_covariance: LatentCovariance) -> np.ndarray:
        """Of the function between the rows."""
        std = np.sqrt(np.where(self.variance[draw] > 0, self.variance[draw], np.inf))
        correlation = np.clip(latent_covariance(draw) / std / std[:, None], -1, 1)
        np.fill_diagonal(correlation, 1.0)
        return correlation

    def _to_target(self, z: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(k, rows) values of z in the target's units."""
        if not self.latent or self.warp.is_identity:
            return self._unwarping.values(z)
        # Noise is added before the warp is undone, so it moves the average too.
        components = self.tails.of_noise()
        shift, variance = components.moments(noise)
        std, n_chunks = np.sqrt(variance + self.known), 1 + z.size * len(shift) // _CHUNK_ENTRIES
        chunks = np.array_split(z[:, None], n_chunks)
        means = [self._unwarping.moments(chunk + shift, std)[0] for chunk in chunks]
        return components.probability @ np.concatenate(means)


def central(level: float) -> np.ndarray:
    """The probabilities at the ends of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return np.array([1 - level, 1 + level]) / 2
