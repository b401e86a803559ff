"""Which rows of a long series its hyperparameters are fitted to.

The latest rows are among them, since a forecast goes on from there.
"""

import numpy as np

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.seasons import group_codes

_FEW_SERIES = 8
_RUNS, _RUN_ROWS, _SCATTERED_ROWS = 6, 1024, 2048


def sample_of_series(problem: Problem, timeline: Timeline, size: int) -> np.ndarray:
    """For a first fit of several. Of many it takes a few: a row of each shows no course."""
    codes = group_codes(problem.X, timeline.series)
    count = max(_FEW_SERIES, -(-size * (1 + codes.max()) // len(problem)))
    rows = problem.rng.permutation(
        np.flatnonzero(problem.rng.permutation(1 + codes.max())[codes] < count)
    )
    by_time = np.argsort(problem.X[rows, timeline.time], kind="stable")[-size // 2 :]
    return np.r_[rows[by_time], np.delete(rows, by_time)][:size]


def runs_along(problem: Problem, timeline: Timeline) -> np.ndarray:
    """For the last fit of one series. Runs show quick changes, and scattered rows slow ones."""
    order, n = timeline.order(problem.X), len(problem)
    if n <= _RUNS * _RUN_ROWS + _SCATTERED_ROWS:
        return np.arange(n)
    starts = np.linspace(0, n - _RUN_ROWS, _RUNS).astype(int)
    runs = order[starts[:, None] + np.arange(_RUN_ROWS)].ravel()
    others = problem.rng.choice(np.delete(np.arange(n), runs), _SCATTERED_ROWS, replace=False)
    return np.r_[runs, others]
