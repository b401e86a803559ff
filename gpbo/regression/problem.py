"""The rows that a fit works on, and the samples that it takes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.along_time import AlongTime
from gpbo.core.exact import Exact
from gpbo.core.process import GP, Rows
from gpbo.core.sparse import chunks_of
from gpbo.core.state_space import Timeline
from gpbo.core.units import Column
from gpbo.regression.inducing import inducing_points
from gpbo.regression.settings import Settings
from gpbo.regression.target import Target, modelled_variance
from kernels import Kernel

_CLUSTER_ROWS = 12
_COMMON_VALUE = 0.01  # of the rows: a count or a rating, and not a fine measurement
_SELDOM = 0.2


class StandIns(NamedTuple):
    """For each row on a limit, a Gaussian observation that says as much; all 0 for the others."""

    shift: np.ndarray  # from the limit, on the modelled scale
    variance: np.ndarray
    expected: np.ndarray  # how far beyond the limit the value is thought to be
    log_ratio: np.ndarray  # of the row's probability to its stand-in's density

    @classmethod
    def none(cls, n: int) -> "StandIns":
        """For rows that are taken as they are."""
        return cls(*np.zeros((4, n)))


@dataclass(frozen=True)
class Problem:
    """Some rows of a table, with their gaps filled, and the user's settings for it."""

    X: np.ndarray
    y: np.ndarray
    y_std: np.ndarray
    gap_share: np.ndarray  # of the target's variance: what each row's gaps add to its noise
    stand_ins: StandIns
    positions: np.ndarray  # in the table
    columns: Sequence[Column]
    settings: Settings
    rng: np.random.Generator
    timeline: Timeline | None = None  # if its rows are solved along time
    points: np.ndarray | None = None  # which then carry the terms that have no state

    def rows(self, index: np.ndarray) -> "Problem":
        """The same problem on these rows."""
        names = "X", "y", "y_std", "gap_share", "positions"
        stand_ins = StandIns._make(values[index] for values in self.stand_ins)
        return replace(
            self, stand_ins=stand_ins, **{name: getattr(self, name)[index] for name in names}
        )

    def own_variance(self, target: Target) -> np.ndarray:
        """What is known of each row's noise, on this scale."""
        return modelled_variance(target.warp, self.y, self.y_std) + self.gap_share * target.variance

    def z(self, target: Target) -> np.ndarray:
        """The values that the GP sees, on this scale."""
        return target.to_model(self.y) + self.stand_ins.shift

    def noise(self, gp: GP, target: Target) -> np.ndarray:
        """The whole variance of their noise, under a settled GP."""
        return gp.noise.at(self.X) + self.own_variance(target) + self.stand_ins.variance

    def chunks(self, target: Target) -> list[Rows]:
        """The rows as the sparse solver takes them."""
        variance = self.own_variance(target) + self.stand_ins.variance
        return chunks_of(self.X, self.y, variance, shift=self.stand_ins.shift)

    def solver(self, target: Target) -> Exact | AlongTime:
        """The solver on these rows."""
        variance, shift = self.own_variance(target) + self.stand_ins.variance, self.stand_ins.shift
        if self.timeline:
            return AlongTime.of(self.X, self.y, variance, self.timeline, self.points, shift)
        return Exact(Rows.padded(self.X, self.y, variance, own_shift=shift))

    def inducing_points(self, kernel: Kernel, limit: int, negligible: float) -> np.ndarray:
        """Among these rows."""
        return inducing_points(self.X, self.columns, kernel, limit, negligible, self.rng)

    def sample(self, size: int) -> "Problem":
        """At most `size` rows: half spread over the table, half in clusters of neighbours.

        Random rows alone lie too far apart to tell fine structure from noise, and seldom share
        one of very many categories.
        """
        n = len(self.y)
        if n <= size:
            return self
        pool = self.rng.choice(n, min(n, 50 * size), replace=False)
        # Repeats of one setting last, so that they cannot crowd out all the others.
        pool = pool[np.argsort(pd.DataFrame(self.X[pool]).duplicated().to_numpy(), kind="stable")]
        levels = np.array([column.n_levels for column in self.columns])
        points, codes = self.X[pool][:, levels == 0], self.X[pool][:, levels > 0]
        points = points / [column.spread for column in self.columns if not column.n_levels]
        n_clusters = size // 2 // _CLUSTER_ROWS
        taken = np.arange(len(pool)) < size - n_clusters * _CLUSTER_ROWS
        for anchor in range(n_clusters):
            distance = np.sum((points - points[anchor]) ** 2, axis=1)
            distance += (codes != codes[anchor]) @ levels[levels > 0]
            distance[taken] = np.inf
            taken[np.argpartition(distance, _CLUSTER_ROWS - 1)[:_CLUSTER_ROWS]] = True
        return self.rows(pool[taken])

    def without_copies(self) -> "Problem":
        """Drop exact copies of rows, unless repeated measurements may have tied by chance.

        Copies come from joins and double entry, and each would be proof that there is no noise.
        A handful of settings, each run many times with one result, really is such proof.
        """
        n, distinct = len(self.y), np.unique(np.c_[self.X, self.y], axis=0, return_index=True)[1]
        if len(distinct) == n or len(distinct) ** 2 <= n:
            return self
        setting = np.unique(self.X, axis=0, return_inverse=True)[1].ravel()
        disagree = np.bincount(setting[distinct])[np.bincount(setting) > 1] > 1
        level = np.unique(self.y, return_inverse=True)[1]
        holders = np.bincount(level[distinct])
        chance_to_differ = 1 - np.sum((np.bincount(level) / n) ** 2)
        may_tie = holders[level] > max(2, _COMMON_VALUE * len(distinct))
        may_tie &= disagree.mean() > _SELDOM * chance_to_differ
        return self.rows(np.union1d(distinct, np.flatnonzero(may_tie)))
