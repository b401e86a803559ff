"""Nearest-neighbour imputation: similar rows say what a missing input may have been.

A row with a gap is read at the most typical of those values, and whatever the prediction changes
over all of them is added to its variance. So any kernel and any solver can use every row.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mode

from gpbo.tables.fields import Field

_MAX_ROWS = 512
_NEIGHBOURS = 12
_CHUNK_ROWS = 1024


class Imputer(NamedTuple):
    """Training rows that lend their values, with gaps as NaN. Their random order breaks ties."""

    rows: np.ndarray
    is_category: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, fields: Sequence[Field]) -> "Imputer":
        """These rows of a table."""
        return cls(rows, np.array([bool(field.categories) for field in fields]))

    @classmethod
    def among(cls, X: np.ndarray, fields: Sequence[Field], rng: np.random.Generator) -> "Imputer":
        """Rows at random, and more for any input that is seldom given."""
        order = rng.permutation(len(X))
        chosen = [order[:_MAX_ROWS]]
        for k in np.flatnonzero(np.sum(~np.isnan(X[chosen[0]]), axis=0) < _NEIGHBOURS):
            chosen.append(order[~np.isnan(X[order, k])][:_NEIGHBOURS])
        return cls.of(X[pd.unique(np.concatenate(chosen))], fields)

    def filled(self, X: np.ndarray) -> np.ndarray:
        """X with the median, or the commonest category, of each gap's plausible values."""
        X = X.copy()
        for index, versions in self._plausible(X):
            X[index] = np.sort(versions, axis=0)[_NEIGHBOURS // 2]
            for k in np.flatnonzero(self.is_category):
                X[index, k] = mode(versions[:, :, k]).mode
        return X

    def effect(
        self, predict: Callable[..., Any], X: np.ndarray, filled: np.ndarray, shape: Any = ()
    ) -> np.ndarray:
        """How a prediction at X differs from that at `filled`: the mean, then the variance.

        `shape` is that of one row's prediction.
        """
        effect = np.zeros((2, *shape, len(X)))
        for index, versions in self._plausible(X):
            changes = predict(np.vstack(list(versions))).reshape(*shape, _NEIGHBOURS, -1)
            changes = changes - predict(filled[index])[..., None, :]
            effect[..., index] = (
                changes.mean(axis=-2),
                changes.var(axis=-2, ddof=1) * (1 + 1 / _NEIGHBOURS),
            )
        return effect

    def _plausible(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows with gaps, some at a time: their positions, and (neighbours, rows, d) fillings."""
        gapped = np.flatnonzero(np.isnan(X).any(axis=1))
        for start in range(0, len(gapped), _CHUNK_ROWS):
            index = gapped[start : start + _CHUNK_ROWS]
            versions, gaps = np.tile(X[index], (_NEIGHBOURS, 1, 1)), np.isnan(X[index])
            nearest = np.argsort(self._distances(X[index]), axis=1, kind="stable")
            for k in np.flatnonzero(gaps.any(axis=0)):
                offers = self.rows[nearest[gaps[:, k]], k]
                offers = offers[~np.isnan(offers)].reshape(len(offers), -1)
                turns = np.arange(_NEIGHBOURS) % offers.shape[1]
                versions[:, gaps[:, k], k] = offers[:, turns].T
            yield index, versions

    def _distances(self, X: np.ndarray) -> np.ndarray:
        """The mean squared difference in rank, over the inputs that both rows have."""
        total, count = np.full((len(X), len(self.rows)), 1 / 6), np.ones((len(X), len(self.rows)))
        for x, known_x, is_category in zip(X.T, self.rows.T, self.is_category, strict=True):
            both = ~np.isnan(x)[:, None] & ~np.isnan(known_x)
            known = np.sort(known_x[~np.isnan(known_x)])
            ranks = np.subtract.outer(*map(known.searchsorted, (x, known_x))) / len(known)
            total += both * ((x[:, None] != known_x) / 4 if is_category else ranks**2)
            count += both
        return total / count
