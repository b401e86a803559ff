"""The distribution of sums of new measurements, from their first three cumulants.

Each row brings its own. What rows add together follows from the function's correlation between
them, by Mehler's expansion, and for the skewness from that expansion's leading term.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gpbo.core.predictive import LatentCovariance, Predictive

_NEGLIGIBLE = 1e-9  # of the function's variance, in the terms that are left


def own_cumulants(at: Predictive) -> np.ndarray:
    """(rows, draws, 3): the mean, the variance and the third central moment."""
    each = [[*at.moments_of(draw), at.third_moment_of(draw)] for draw in range(len(at.mean))]
    return np.moveaxis(np.array(each), -1, 0)


def shared_cumulants(
    at: Predictive, covariance: LatentCovariance, groups: np.ndarray, partners: np.ndarray
) -> np.ndarray:
    """The same shape: what each row adds to its group's sum through the other rows in it.

    Where these rows are a sample, each of the others stands for a row's number of `partners`.
    """
    probability, shared = at.tails.of_latent()[0], np.zeros((len(groups), len(at.mean), 3))
    together = (groups[:, None] == groups) & ~np.eye(len(groups), dtype=bool)
    for draw in range(len(at.mean)):
        correlation, power = at.correlation(draw, covariance), together * partners
        terms = at.latent_terms(draw)
        terms[0] -= probability @ terms[0]
        left = np.cumsum(np.sum(terms**2, axis=(1, 2))[::-1])[::-1]
        for order, term in enumerate(terms[left > _NEGLIGIBLE * left[0]]):
            others = term @ power
            shared[:, draw, 1] += probability @ (term * others)
            if order == 1 and len(terms) > 2:
                squares = others * (others + 2 * term)
                shared[:, draw, 2] = 3 * np.sqrt(2) * probability @ (terms[2] * squares)
            power *= correlation
    return shared


class Sums(NamedTuple):
    """A shifted log-normal distribution for each, which is normal without skewness."""

    mean: np.ndarray
    std: np.ndarray
    skewness: np.ndarray

    @classmethod
    def of(cls, cumulants: np.ndarray) -> "Sums":
        """From (sums, draws, 3), for equally likely draws."""
        means, variances, thirds = cumulants.T
        apart = means - means.mean(axis=0)
        std = np.sqrt(np.maximum(np.mean(variances + apart**2, axis=0), 0.0))
        third = np.mean(thirds + 3 * apart * variances + apart**3, axis=0)
        return cls(means.mean(axis=0), std, third / np.where(std > 0, std, np.inf) ** 3)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """(shares, sums)."""
        variation = 2 * np.sinh(np.arcsinh(self.skewness / 2) / 3)  # the log-normal's coefficient
        variation = np.copysign(np.maximum(np.abs(variation), 1e-12), variation)
        sigma = np.copysign(np.sqrt(np.log1p(variation**2)), variation)
        scores = np.expm1(sigma * ndtri(shares)[:, None] - sigma**2 / 2) / variation
        return self.mean + self.std * scores
