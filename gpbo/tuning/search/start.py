"""The first trials, before a model has results to go by."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from gpbo.tuning.space.domain import Domain
from gpbo.tuning.space.encoding import Space

BLIND = 4  # Sobol points, before the others move toward the best result
FROM_EARLIER, UNLIKE = 3, 0.25  # the points that earlier studies give, and how far apart they are


def sobol_rows(space: Space, seed: int, count: int, skip: int = 0) -> np.ndarray:
    """Successive points of the study's scrambled sequence."""
    sobol = qmc.Sobol(space.width, rng=seed)
    if skip:
        sobol.fast_forward(skip)
    return space.from_unit(np.vstack([sobol.random(1) for _ in range(count)]))


def nearer_the_best(
    space: Space,
    seed: int,
    rows: np.ndarray,
    X: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """The rows with their numbers moved halfway to the best result; none until that is a good one.

    A result counts as good once it has beaten a few others, or one if it was the user's own guess.
    Options stay spread out, since one tells nothing of another.
    """
    if len(np.unique(scores[np.isfinite(scores)])) < 2:
        return rows[:0]
    best = X[np.nanargmin(scores)]
    if len(X) < BLIND and np.isclose(sobol_rows(space, seed, 4 * BLIND), best).all(axis=1).any():
        return rows[:0]
    moves = space.is_active(best) & (space.n_options == 0)
    return space.snap(np.where(moves, (rows + best) / 2, rows))


def by_new_levels(space: Space, rows: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """A table's rows, first those whose values were tried least, as in a Latin hypercube.

    Going by distance would pick its outliers. A factor's descriptors count once.
    """
    factors, others = space.descriptors
    groups = [*others[:, None], *(factor.columns for factor in factors)]
    shared = sum((rows[:, None, it] == tried[:, it]).all(axis=2).astype(int) for it in groups)
    return rows[np.argsort(np.sum(np.square(shared), axis=1), kind="stable")]


def from_earlier(
    domain: Domain, rows: np.ndarray, scores: np.ndarray, tried: np.ndarray
) -> np.ndarray:
    """The best of an earlier study's better half that is unlike any tried row, made valid."""
    space, better_half = domain.space, np.argsort(scores)[: (len(scores) + 1) // 2]
    for row in space.snap(rows[better_half])[:, None]:
        if space.is_table and (listed := domain.listed) is not None:
            row = listed[[squared_distances(space, listed, row).argmin()]]
        if (squared_distances(space, tried, row) > UNLIKE**2).all() and domain.admits(row):
            return row
    return rows[:0]


def squared_distances(space: Space, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(rows, others), with two different options 1 apart."""
    is_choice = space.n_options > 0
    squares = cdist(rows[:, ~is_choice], others[:, ~is_choice], "sqeuclidean")
    for column in np.flatnonzero(is_choice):
        squares += rows[:, [column]] != others[:, column]
    return squares
