"""The rows that a fit works on, and the samples that it takes of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gpbo.core.units import Column
from gpbo.estimators.columns.imputation import Imputer
from gpbo.estimators.columns.placeholders import codes
from gpbo.estimators.columns.table import Table, describe_columns
from gpbo.estimators.settings import Settings
from kernels import Kernel

MOST_ERRORS = 0.01  # the share of rows that recording errors come to

_FIRST_GAP_SHARE = 0.25
_CLUSTER_ROWS = 12
_COMMON_VALUE = 0.01  # of the rows: a count or a rating, and not a fine measurement
_SELDOM = 0.2


@dataclass(frozen=True)
class Problem:
    """Some rows of a table, with their gaps imputed, and the user's settings for it."""

    table: Table
    positions: np.ndarray  # in the table
    X: np.ndarray
    weights: np.ndarray
    gap_share: np.ndarray  # of the target's variance: what each row's gaps add to its noise
    imputer: Imputer
    columns: list[Column]
    settings: Settings
    rng: np.random.Generator
    report_progress: Callable[[], object]  # after each optimization
    placeholders: np.ndarray  # a mask over the whole table
    is_ordinal: bool = False  # whether the classes are modelled in their order

    @classmethod
    def of(cls, table: Table, settings: Settings, report: Callable[[], object]) -> "Problem":
        """All its rows."""
        rng = settings.generator()
        imputer = Imputer.among(table.X, table.fields, rng)
        X, gap_share = imputer.filled(table.X), _FIRST_GAP_SHARE * np.isnan(table.X).any(axis=1)
        columns, entries = describe_columns(X, table.fields), []
        if isinstance(settings.kernel, Kernel):
            settings = settings._replace(kernel=settings.kernel.as_written(columns))
            entries = settings.kernel.entries(columns)
        settings = settings.on_held_scale(entries)
        rest = settings, rng, report, codes(table.y) & settings.adapts_noise
        return cls(table, np.arange(len(X)), X, table.weights, gap_share, imputer, columns, *rest)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def y(self) -> np.ndarray:
        """The values, or the classes' codes."""
        return self.table.y[self.positions]

    @property
    def has_value(self) -> np.ndarray:
        """A mask of the rows whose target is no placeholder."""
        return ~self.placeholders[self.positions]

    @cached_property
    def is_mostly_tied(self) -> bool:
        """Whether over half of the values, but not all, are one and the same."""
        return bool(0.5 < np.mean(self.y == np.median(self.y)) < 1)

    @property
    def n_latents(self) -> int:
        """One for two classes or ordered ones, and else one for each. 0 for a regressor."""
        return 1 if self.is_ordinal or len(self.table.classes) == 2 else len(self.table.classes)

    @property
    def is_nominal(self) -> bool:
        """Whether each class has an intercept, which can make up for a balanced sample."""
        return bool(self.n_latents) and not self.is_ordinal

    @property
    def counts(self) -> np.ndarray:
        """Of each class by weight, if there are any."""
        n = len(self.table.classes)
        return np.bincount(self.y.astype(int), self.weights, n) if n else np.empty(0)

    @property
    def is_plain(self) -> bool:
        """Whether one optimization is all that it takes, with nothing to refine."""
        settings = self.settings
        is_refined = settings.adapts_noise or self.n_latents or self.gap_share.any()
        return isinstance(settings.kernel, Kernel) and not is_refined

    def values_unless_outliers(self, kept: np.ndarray) -> np.ndarray:
        """The whole table's, without those of rows that are not `kept`, if so few may be errors."""
        y, suspects = self.table.y[~self.placeholders], ~kept & self.has_value
        if suspects.sum() > max(2, MOST_ERRORS * len(self)):
            return y
        return y[~np.isin(y, np.setdiff1d(self.y[suspects], self.y[kept]))]

    def take(self, index: np.ndarray) -> "Problem":
        """The same problem on these rows."""
        names = "positions", "X", "weights", "gap_share"
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def sample(self, size: int) -> "Problem":
        """At most `size` rows."""
        if len(self) <= size:
            return self
        return self.take(self.balanced(size) if self.is_nominal else self._clustered(size))

    def balanced(self, size: int) -> np.ndarray:
        """The places of at most `size` rows, even among the classes: rare ones say the most."""
        order = self.rng.permutation(len(self))
        order = order[np.argsort(self.y[order], kind="stable")]
        turns = np.concatenate([np.arange(count) for count in np.bincount(self.y.astype(int))])
        return order[np.argsort(turns, kind="stable")[:size]]

    def without_copies(self) -> "Problem":
        """Drop exact copies of rows, unless repeated measurements may have tied by chance.

        Copies come from joins and double entry, and each would be proof that there is no noise.
        A handful of settings, each run many times with one result, really is such proof.
        """
        n, distinct = len(self.y), np.unique(np.c_[self.X, self.y], axis=0, return_index=True)[1]
        if self.n_latents or len(distinct) ** 2 <= n:
            return self
        once = np.minimum(self.weights, 1)
        if len(distinct) == n:
            return replace(self, weights=once)
        setting = np.unique(self.X, axis=0, return_inverse=True)[1].ravel()
        disagree = np.bincount(setting[distinct])[np.bincount(setting) > 1] > 1
        level = np.unique(self.y, return_inverse=True)[1]
        holders = np.bincount(level[distinct])
        chance_to_differ = 1 - np.sum((np.bincount(level) / n) ** 2)
        may_tie = holders[level] > max(2, _COMMON_VALUE * len(distinct))
        may_tie &= disagree.mean() > _SELDOM * chance_to_differ
        counted = replace(self, weights=np.where(may_tie, self.weights, once))
        return counted.take(np.union1d(distinct, np.flatnonzero(may_tie)))

    def _clustered(self, size: int) -> np.ndarray:
        """Half from all over the table, and half in clusters of neighbours.

        Random rows alone lie too far apart to tell fine structure from noise, and seldom share
        one of very many categories.
        """
        pool = self.rng.choice(len(self), min(len(self), 50 * size), replace=False)
        # Repeats of one setting last, so that they cannot crowd out all the others.
        pool = pool[np.argsort(pd.DataFrame(self.X[pool]).duplicated().to_numpy(), kind="stable")]
        levels = np.array([column.n_levels for column in self.columns])
        points, labels = self.X[pool][:, levels == 0], self.X[pool][:, levels > 0]
        points = points / [column.spread for column in self.columns if not column.n_levels]
        n_clusters = size // 2 // _CLUSTER_ROWS
        taken = np.arange(len(pool)) < size - n_clusters * _CLUSTER_ROWS
        for anchor in range(n_clusters):
            distance = np.sum((points - points[anchor]) ** 2, axis=1)
            distance += (labels != labels[anchor]) @ levels[levels > 0]
            distance[taken] = np.inf
            taken[np.argpartition(distance, _CLUSTER_ROWS - 1)[:_CLUSTER_ROWS]] = True
        return pool[taken]
