"""Choosing a sparse model's inducing points among a table's rows."""

import numpy as np
import pandas as pd

from gpbo.core.runtime import blas_threads
from gpbo.core.solvers.inducing import choose_inducing_points
from gpbo.core.solvers.sparse import Sparse, Sums
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.problem import Problem
from gpbo.tables.fields import MAX_CATEGORIES
from kernels import Kernel

# As shares of the noise variance: what the inducing points may miss at any row, before no more
# are added, and on average, before the hyperparameters have to be adapted to them.
NEGLIGIBLE, TOLERABLE = 1e-3, 0.1
_CANDIDATES_PER_POINT = 4
_ROWS_PER_CATEGORY = 4


def inducing_points(
    problem: Problem, kernel: Kernel, limit: int, negligible: float, given: np.ndarray | None = None
) -> np.ndarray:
    """Rows that leave the kernel a negligible variance at all others, or else `limit` of them."""
    pool = _candidates(problem, _CANDIDATES_PER_POINT * limit)
    with blas_threads(len(pool)):
        return choose_inducing_points(kernel, pool, limit, negligible, problem.rng, given)


def points_for_categories(problem: Problem) -> int:
    """One each, since no other point can stand in for a category."""
    return min(sum(column.n_levels for column in problem.columns), MAX_CATEGORIES)


def sums_of(fit: Fit, Z: np.ndarray) -> Sums:
    """Of the fit's kept rows, through these points."""
    gp, rows = fit.gp.settled(), fit.rows
    return Sparse(Z).sums(gp.kernel, rows.X, *gp.observe(rows)[:2])


def _candidates(problem: Problem, size: int) -> np.ndarray:
    """Distinct rows at random, and a few of every category, however rare."""
    X, order = problem.X, problem.rng.permutation(len(problem))
    pools = [problem.rng.permutation(np.unique(X[order[: 25 * size]], axis=0))[:size]]
    for k, column in enumerate(problem.columns):
        if column.n_levels:
            pools.append(X[pd.Series(order).groupby(X[order, k]).head(_ROWS_PER_CATEGORY)])
    return np.unique(np.vstack(pools), axis=0)
