"""A search that has converged goes elsewhere, and does not forget its optimum."""

import numpy as np
import pytest

from bo_space import Real, Space
from gpbo.tuning.search.basins import filled
from gpbo.tuning.search.suggester import Suggester

SQUARE = Space({"x": Real(0, 1), "y": Real(0, 1)})
WIDE, DEEP = np.array([0.25, 0.3]), np.array([0.8, 0.75])


def wells(X):
    wide, deep = (np.sum((X - centre) ** 2, axis=-1) for centre in (WIDE, DEEP))
    return -np.exp(-wide / 0.1) - 1.2 * np.exp(-deep / 0.01)


def converged(seed):
    """Results from all over the wide well, and none from the deep one."""
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.random((20, 2)), WIDE + 0.01 * rng.standard_normal((8, 2))])
    return X[np.linalg.norm(X - DEEP, axis=1) > 0.25]


def go_on(X, objective, n_trials, suggester_at):
    for number in range(len(X), len(X) + n_trials):
        X = np.vstack([X, suggester_at().suggest(X, objective(X), X[:0], number)])
    return X


@pytest.mark.parametrize("seed", range(6))
def test_a_deeper_basin_is_found_and_polished(seed):
    suggester = Suggester(SQUARE, seed)
    assert wells(go_on(converged(seed), wells, 38, lambda: suggester)).min() < -1.2


def test_a_resumed_study_knows_from_its_results_that_a_basin_is_spent():
    def bowl(X):
        return np.sum((X - WIDE) ** 2, axis=-1)

    X = go_on(converged(0), bowl, 10, lambda: Suggester(SQUARE, 0))
    misses = np.linalg.norm(X[-10:] - WIDE, axis=1)
    assert np.sum(misses > 0.1) >= 6
    assert misses.min() < 1e-3  # some trials still polish


def ridge(rows):
    """Valleys at 0 and 4, with a hill at 2. The second option lies higher."""
    return 1 - np.cos(np.pi * rows[:, 0] / 2) + rows[:, 1]


@pytest.mark.parametrize(
    ("bottoms", "expected"),
    [([0], [9, 9, 9, np.nan, 9, 2, 1]), ([0, 6], [9, 9, 9, np.nan, 9, 9, 9])],
)
def test_filling_raises_what_no_hill_parts_from_a_bottom_and_keeps_failures(bottoms, expected):
    X = np.array([[0, 0.1, 1.9, 1, 1, 3, 4], [0, 0, 0, 0, 1, 0, 0]]).T
    Y = np.array([[0, 0.1, 9, np.nan, 3, 2, 1]]).T
    found = filled(list(X[bottoms]), X, Y, np.array([False, True]), ridge)
    np.testing.assert_array_equal(found.ravel(), expected)
