"""Leaving a basin that has nothing left to give.

A model fitted to one basin is sure of itself everywhere, and would polish that optimum for ever.
With the basin filled in, the same search descends into another.
"""

from collections.abc import Callable

import numpy as np

from gpbo.tuning.context import Context
from gpbo.tuning.goal import Goal
from gpbo.tuning.search.acquisition import Posteriors
from gpbo.tuning.search.modeller import Leads, Modeller
from gpbo.tuning.space.domain import Domain

Search = Callable[[Posteriors, Leads], tuple[np.ndarray, np.ndarray]]  # rows, and their costs
Landscape = Callable[[np.ndarray], np.ndarray]  # the posterior mean at rows, in warped units

SPENT, LEVEL = 3e-5, 1e-3  # in warped units: a gain too small to seek, and a rise that is none
RETURN_EVERY = 5  # trials, after which one is chosen with nothing filled in
MOST_BASINS = 8
_WAY = np.linspace(0, 1, 8)[:, None, None]


class Explorer:
    """Searches the landscape of one study, with its spent basins filled in.

    The results alone tell which those are. They are kept only to save finding out at every trial.
    """

    def __init__(self, domain: Domain, goal: Goal) -> None:
        self._domain = domain
        self._modeller = Modeller(domain.space, goal)  # of the filled landscape
        self._bottoms: list[np.ndarray] = []
        self._best = np.nan  # the value at the first

    def ranked_rows(
        self,
        search: Search,
        whole: tuple[Posteriors, Leads],
        X: np.ndarray,
        Y: np.ndarray,
        pending: np.ndarray,
        number: int,
    ) -> np.ndarray:
        """Valid rows for the trial of this number, given the models of the `whole` landscape."""
        (posteriors, leads), bottoms, is_return = whole, self._bottoms, number % RETURN_EVERY == 0
        surrogate, extent = leads.surrogate, posteriors.extent
        if bottoms and np.ptp(surrogate.warped(np.array([self._best, leads.best]))) > LEVEL:
            bottoms.clear()
        if is_return or not bottoms:
            rows, costs = search(posteriors, leads)
            if is_return or not _is_spent(posteriors, costs):
                return rows
            bottoms.append(leads.rows[leads.weights.argmax()])
            self._best = leads.best
        is_choice = self._domain.space.n_options > 0
        while True:
            rest = filled(bottoms, X, Y, is_choice, lambda at: surrogate.mean_at(extent.points(at)))
            posteriors, leads = self._modeller.posteriors(self._domain, X, rest, pending, Context())
            rows, costs = search(posteriors, leads)
            if not _is_spent(posteriors, costs) or len(bottoms) == MOST_BASINS:
                return rows
            bottoms.append(leads.rows[leads.weights.argmax()])


def filled(
    bottoms: list[np.ndarray], X: np.ndarray, Y: np.ndarray, is_choice: np.ndarray, mean: Landscape
) -> np.ndarray:
    """The results, with those in the basins raised to the worst.

    By the hill–valley test, a result is in a basin unless a hill lies on the straight way to it
    from the bottom. Options change halfway.
    """
    Y, outside = Y.copy(), np.flatnonzero(np.isfinite(Y[:, 0]))
    for bottom in bottoms:
        ways = bottom + np.where(is_choice, _WAY.round(), _WAY) * (X[outside] - bottom)
        means = mean(np.concatenate(ways)).reshape(ways.shape[:2])
        is_inside = means.max(axis=0) <= means[[0, -1]].max(axis=0) + LEVEL
        Y[outside[is_inside], 0], outside = np.nanmax(Y[:, 0]), outside[~is_inside]
    return Y


def _is_spent(posteriors: Posteriors, costs: np.ndarray) -> bool:
    return posteriors.gain_weight > 0 and costs[0] > -np.log(SPENT)
