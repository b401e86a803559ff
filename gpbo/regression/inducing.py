"""Choosing a sparse model's inducing points among a table's rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpbo.core.runtime import blas_threads
from gpbo.core.sparse import choose_inducing_points
from gpbo.core.units import Column
from gpbo.tables.fields import MAX_CATEGORIES
from kernels import Kernel

_CANDIDATES_PER_POINT = 4
_ROWS_PER_CATEGORY = 4


def inducing_points(
    X: np.ndarray,
    columns: Sequence[Column],
    kernel: Kernel,
    limit: int,
    negligible: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Rows that leave the kernel a negligible variance at all others, or else `limit` of them."""
    pool = _candidates(X, columns, _CANDIDATES_PER_POINT * limit, rng)
    with blas_threads(len(pool)):
        return choose_inducing_points(kernel, pool, limit, negligible, rng)


def points_for_categories(columns: Sequence[Column]) -> int:
    """One each, since no other point can stand in for a category."""
    return min(sum(column.n_levels for column in columns), MAX_CATEGORIES)


def _candidates(
    X: np.ndarray, columns: Sequence[Column], size: int, rng: np.random.Generator
) -> np.ndarray:
    """Distinct rows at random, and a few of every category, however rare."""
    order = rng.permutation(len(X))
    pools = [rng.permutation(np.unique(X[order[: 25 * size]], axis=0))[:size]]
    for k, column in enumerate(columns):
        if column.n_levels:
            pools.append(X[pd.Series(order).groupby(X[order, k]).head(_ROWS_PER_CATEGORY)])
    return np.unique(np.vstack(pools), axis=0)
