"""Leaving a basin that has nothing left to give.

A model fitted to one basin is sure of itself everywhere, and would polish that optimum for ever.
With the basin filled in, the same search descends into another.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpbo.tuning.goal import Goal
from gpbo.tuning.search.acquisition import Beliefs
from gpbo.tuning.search.beliefs import Believer, Leads
from gpbo.tuning.space.domain import Domain

Search = Callable[[Beliefs, Leads], tuple[np.ndarray, np.ndarray]]  # rows, and −log of their gains

SPENT, PROGRESS = 3e-5, 1e-3  # gains in warped units: too little to seek, and enough to go on for
SHARE = 0.2  # of the space, which a basin covers at least
FLANK = 1.2  # times the rim, within which a good result is taken for the basin's own
FLOOR = 0.3  # of the way to the rim; results in there would only repeat the filled bottom
RETURN_EVERY = 5  # trials, after which one is chosen with nothing filled in
MOST_BASINS = 8
DRAWS = 256


class Basin(NamedTuple):
    """An ellipsoid around an optimum, shaped by the length scales that were fitted there."""

    bottom: np.ndarray
    value: float
    radii: np.ndarray
    is_choice: np.ndarray

    @classmethod
    def around_best(cls, leads: Leads, domain: Domain, rng: np.random.Generator) -> "Basin":
        """The one that a search has converged in."""
        best = leads.weights.argmax()
        shape = cls(leads.rows[best], leads.best, leads.scales, domain.space.n_options > 0)
        radius = np.quantile(shape.distances(domain.draw(DRAWS, rng, leads.rows)), SHARE)
        return shape._replace(radii=shape.radii * max(radius, 1e-9))

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """From the bottom, with the rim at 1."""
        steps = np.where(self.is_choice, rows != self.bottom, rows - self.bottom)
        return np.linalg.norm(steps / self.radii, axis=1)


def filled(basins: list[Basin], X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The results if nothing in these basins were better than is typical outside them."""
    distances = np.min([basin.distances(X) for basin in basins], axis=0)
    inside, Y = distances <= _rim(distances, Y[:, 0]), Y.copy()
    outside = Y[~inside & np.isfinite(Y[:, 0]), 0]
    level = np.quantile(outside, 0.5, method="higher") if len(outside) else np.nanmax(Y[:, 0])
    Y[inside, 0] = np.maximum(Y[inside, 0], level)
    kept = (distances == 0) | (distances > FLOOR) | np.isnan(Y[:, 0])
    return X[kept], Y[kept]


def _rim(distances: np.ndarray, y: np.ndarray) -> float:
    """While the best result beyond the rim is close to it, that is still the basin's flank."""
    rim = 1.0
    for distance in distances[np.argsort(y)[: np.isfinite(y).sum()]]:
        if distance > FLANK * rim:
            break
        rim = max(rim, distance)
    return rim


class Explorer:
    """Searches the landscape of one study, with its spent basins filled in.

    The results alone tell which those are. They are kept only to save finding out at every trial.
    """

    def __init__(self, domain: Domain, goal: Goal, may_leave: bool) -> None:
        self._domain = domain
        self._may_leave = may_leave
        self._of_all, self._of_rest = Believer(domain, goal), Believer(domain, goal)
        self._basins: list[Basin] = []

    def within(self, domain: Domain) -> "Explorer":
        """One with the same models, for a domain that holds some parameters. It fills no basin."""
        part = copy.copy(self)
        part._of_all, part._basins, part._may_leave = self._of_all.within(domain), [], False
        return part

    def ranked_rows(
        self,
        search: Search,
        X: np.ndarray,
        Y: np.ndarray,
        pending: np.ndarray,
        number: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Valid rows for the trial of this number, the most promising first."""
        basins, is_return = self._basins, number % RETURN_EVERY == 0
        if is_return or not basins:
            beliefs, leads = self._of_all.beliefs(X, Y, pending)
            rows, costs = search(beliefs, leads)
            if basins and abs(leads.best - basins[0].value) > PROGRESS * leads.unit:
                basins.clear()
            if is_return or not self._is_spent(beliefs, costs):
                return rows
            basins.append(Basin.around_best(leads, self._domain, rng))
        while True:
            beliefs, leads = self._of_rest.beliefs(*filled(basins, X, Y), pending)
            rows, costs = search(beliefs, leads)
            if not self._is_spent(beliefs, costs) or len(basins) == MOST_BASINS:
                return rows
            basins.append(Basin.around_best(leads, self._domain, rng))

    def _is_spent(self, beliefs: Beliefs, costs: np.ndarray) -> bool:
        return self._may_leave and beliefs.eagerness > 0 and costs[0] > -np.log(SPENT)
