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
    n_classes: int

    @classmethod
    def of(cls, X: np.ndarray, codes: np.ndarray, n_classes: int) -> "Examples":
        """A whole table."""
        return cls(X, codes, np.zeros((1 if n_classes == 2 else n_classes, len(X))), n_classes)

    @property
    def counts(self) -> np.ndarray:
        """Of each class."""
        return np.bincount(self.codes, minlength=self.n_classes)

    def rows(self, index: np.ndarray) -> "Examples":
        """Some of them."""
        return self._replace(
            X=self.X[index], codes=self.codes[index], gap_variance=self.gap_variance[:, index]
        )

    def even_sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """The positions of at most `size` rows, even among the classes: rare ones say the most."""
        if len(self.codes) <= size:
            return np.arange(len(self.codes))
        order = rng.permutation(len(self.codes))
        order = order[np.argsort(self.codes[order], kind="stable")]
        turns = np.concatenate([np.arange(count) for count in self.counts])
        return order[np.argsort(turns, kind="stable")[:size]]

    def evidence(self, belief: Belief) -> Evidence:
        """What their classes say about the latent values."""
        return LOGISTIC.evidence(belief[0], belief[1] + self.gap_variance, self.codes)

    def sites_under(self, belief: Belief) -> Sites:
        """A start for expectation propagation."""
        return Sites.matching(belief, self.evidence(belief))
