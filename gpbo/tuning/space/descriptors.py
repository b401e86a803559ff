"""Columns that describe a factor's levels, as hundreds of computed properties describe a ligand.

Twelve levels span eleven directions, however many columns there are. The model sees those principal
components, which keep every distance between the levels.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

_LEAST_SPREAD = 1e-9  # of a component, over the first one's: less is rounding
MOST_COMPONENTS = 16  # of a Choice's descriptors


class Factor(NamedTuple):
    """Its columns of a table, and the map from those to their principal components."""

    columns: np.ndarray
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, levels: np.ndarray) -> "Factor":
        """`levels` has a row of the table for each."""
        values = levels[:, columns]
        centre = values.mean(axis=0)
        _, spreads, axes = np.linalg.svd(values - centre, full_matrices=False)
        axes = axes[spreads > _LEAST_SPREAD * spreads[0]].T
        return cls(columns, centre, axes / np.ptp(values @ axes[:, 0]))  # as long as any range

    def components(self, points: Any) -> Any:
        """At each point, in NumPy or in JAX."""
        return 0.5 + (points[:, self.columns] - self.centre) @ self.axes

    @property
    def n_components(self) -> int:
        return self.axes.shape[1]


class Options(NamedTuple):
    """The one column of a described Choice, and the leading components of each of its options."""

    columns: np.ndarray
    table: np.ndarray  # with a first row for where the Choice does not apply

    @classmethod
    def of(cls, column: int, levels: np.ndarray) -> "Options":
        """`levels` has the descriptors of each option."""
        widths = np.ptp(levels, axis=0)
        levels = levels / np.where(widths > 0, widths, 1.0)
        factor = Factor.of(np.arange(levels.shape[1]), levels)
        components = factor.components(np.vstack([factor.centre, levels]))
        return cls(np.array([column]), components[:, :MOST_COMPONENTS])

    def components(self, points: Any) -> Any:
        """At each point, in NumPy or in JAX."""
        return self.table[points[:, self.columns[0]].astype(int) + 1]

    @property
    def n_components(self) -> int:
        return self.table.shape[1]


class Descriptors(NamedTuple):
    """The factors that are seen through their components, and the other columns."""

    factors: list[Any]
    others: np.ndarray

    @classmethod
    def of_options(cls, levels: dict[int, np.ndarray], width: int) -> "Descriptors":
        """Given the descriptors of some Choices, by their columns."""
        others = np.setdiff1d(np.arange(width), np.array(list(levels), int))
        return cls([Options.of(*described) for described in levels.items()], others)

    @classmethod
    def among(cls, rows: np.ndarray, is_number: np.ndarray) -> "Descriptors":
        """A factor shows as columns that divide the rows alike, at least one for each level."""
        alike, left = defaultdict(list), np.ones(len(is_number), bool)
        for k in np.flatnonzero(is_number):
            if len(np.unique(rows[: 2 * len(left), k])) <= len(left):
                _, firsts, codes = np.unique(rows[:, k], return_index=True, return_inverse=True)
                alike[firsts[codes].tobytes()].append(k)
        found, factors = [], []
        for key, members in alike.items():
            if len(members) >= len(firsts := np.unique(np.frombuffer(key, np.intp))) > 1:
                found.append((firsts, np.frombuffer(key, np.intp), np.array(members)))
        for firsts, first_alike, columns in sorted(found, key=lambda it: -len(it[0])):
            if left[columns[0]]:
                if len(firsts) > 2:  # then other columns may tie some of its levels
                    columns = np.flatnonzero(left & is_number & (rows[first_alike] == rows).all(0))
                factors.append(Factor.of(columns, rows[firsts]))
                left[columns] = False
        return cls(factors, np.flatnonzero(left))

    @property
    def n_components(self) -> int:
        """Of all the factors."""
        return sum(factor.n_components for factor in self.factors)
