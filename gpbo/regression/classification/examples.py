"""The rows that a classifier's fit works on, and the samples that it takes of them."""

from typing import NamedTuple

import numpy as np

from gpbo.core.link import LOGISTIC, Evidence
from gpbo.core.propagation import Belief, Sites


class Examples(NamedTuple):
    """Some rows of a table, with their gaps filled."""

    X: np.ndarray
    codes: np.ndarray
    gap_variance: np.ndarray  # (latents, rows): what each row's gaps leave open
    rates: np.ndarray  # the share of each class's rows in the table that are among these

    @classmethod
    def of(cls, X: np.ndarray, codes: np.ndarray, n_classes: int) -> "Examples":
        """A whole table."""
        rates = np.ones(n_classes)
        return cls(X, codes, np.zeros((len(log_odds(rates)), len(X))), rates)

    @property
    def counts(self) -> np.ndarray:
        """Of each class."""
        return np.bincount(self.codes, minlength=len(self.rates))

    def rows(self, index: np.ndarray) -> "Examples":
        """Some of them, chosen without regard to their classes."""
        return Examples(self.X[index], self.codes[index], self.gap_variance[:, index], self.rates)

    def sample(self, size: int, rng: np.random.Generator) -> "Examples":
        """At most `size` rows, as many of each class as it has: rare ones say the most."""
        if len(self.codes) <= size:
            return self
        order = rng.permutation(len(self.codes))
        order = order[np.argsort(self.codes[order], kind="stable")]
        turns = np.concatenate([np.arange(count) for count in self.counts])
        sample = self.rows(order[np.argsort(turns, kind="stable")[:size]])
        return sample._replace(rates=self.rates * sample.counts.clip(1) / self.counts.clip(1))

    def evidence(self, belief: Belief) -> Evidence:
        """Sampling classes unevenly only shifts their log odds (Prentice and Pyke, 1979)."""
        mean, variance = belief
        shifted = mean + log_odds(self.rates)[:, None]
        return LOGISTIC.evidence(shifted, variance + self.gap_variance, self.codes)

    def sites_under(self, belief: Belief) -> Sites:
        """A start for expectation propagation."""
        return Sites.matching(belief, self.evidence(belief))


def log_odds(shares: np.ndarray) -> np.ndarray:
    """The latent values at which the classes are about this common."""
    logs = np.log(shares)
    return np.diff(logs) if len(shares) == 2 else logs - logs.mean()
