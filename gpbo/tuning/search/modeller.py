"""From the results to what a search needs: a model of each outcome and of success, and the best."""

from typing import NamedTuple

import jax
import numpy as np

from gpbo.core.linalg import padded_size
from gpbo.tuning.goal import Goal, is_unbeaten
from gpbo.tuning.model.success import SuccessFitter
from gpbo.tuning.model.surrogate import (
    MAX_CONDITIONED,
    SMALLEST_SIZE,
    Extent,
    Fitter,
    Outcome,
    Surrogate,
)
from gpbo.tuning.search.acquisition import Posteriors
from gpbo.tuning.search.hypervolume import front_of
from gpbo.tuning.space.domain import Domain
from gpbo.tuning.space.encoding import Space

MAX_FAILED = 256  # the most recent failures, whose surroundings count as explored
CAUTION, MEMORY = 2.0, 20  # each recent failure, after the first success, multiplies the caution
OUT_OF_SIGHT = 100.0  # warped units; a limit farther off than this might as well be there


class Leads(NamedTuple):
    """Where a search should look closely: around these rows, each as often as its weight."""

    rows: np.ndarray
    weights: np.ndarray
    reach: np.ndarray  # (d,) the length scale, up to its range, of each number that may move, or 0
    best: float  # the first objective at the weightiest row
    surrogate: Surrogate  # of that objective


class Modeller:
    """Keeps one study's models, so that each fit starts from the last."""

    def __init__(self, space: Space, goal: Goal) -> None:
        self._goal = goal
        self._fitters = [Fitter(Outcome.over(space, goal, name)) for name in goal.names]
        self._success = SuccessFitter(space)

    def posteriors(
        self, domain: Domain, X: np.ndarray, Y: np.ndarray, pending: np.ndarray
    ) -> tuple[Posteriors, Leads]:
        """Given the goal's (n, outcomes) losses at rows X, and the rows that are running."""
        space, count = domain.space, len(self._goal.objectives)
        extent, succeeded = Extent.of(space, X), np.isfinite(Y[:, 0])
        points, rows, Y = extent.points(np.vstack([X, pending])), X[succeeded], Y[succeeded]
        points, running = points[: len(X)], points[len(X) :]
        # A made-up bad value at a failure would bend an outcome's model for far around it. So a
        # failure is taken to have given what was predicted, and has a model of its own.
        unseen = np.vstack([running, points[~succeeded][-MAX_FAILED:]])
        bounds = self._goal.bounds(Y)
        is_valid = domain.is_eligible(rows) & _is_within(Y, bounds)
        surrogates, means = self._fit(points[succeeded], Y, is_valid, room=len(unseen))
        fantasies = np.column_stack([surrogate.mean_at(unseen) for surrogate in surrogates])

        awaited = fantasies[: len(pending)]
        if space.held:  # what there is to beat is what each result would be at the held values
            rows = space.snap(rows)
            is_valid = domain.is_eligible(rows)
            means = np.column_stack([each.mean_at(extent.points(rows)) for each in surrogates])
            awaited = awaited[(space.snap(pending) == pending)[:, space.is_held].all(axis=1)]

        # The best is judged by the model as well, since a measurement may have been lucky.
        if self._goal.limits:
            bounds = _warped_bounds(bounds, surrogates)
            is_valid &= _is_within(means, bounds)
        worst = np.nanmax(means, axis=0)[:count]
        if count == 1 and not self._goal.limits and is_valid.any():
            _hold_back(awaited, means[is_valid].min())
        reached = np.vstack([means[is_valid], awaited[_is_within(awaited, bounds)]])[:, :count]
        gain_weight, reached = float(len(reached) > 0), np.vstack([reached, worst])
        if count == 1:
            incumbent = reached.min()
        else:
            incumbent = front_of(reached, worst, [each.gp.warp for each in surrogates[:count]])

        outcomes = [
            s.with_fantasies(unseen, z) for s, z in zip(surrogates, fantasies.T, strict=True)
        ]
        posteriors = Posteriors(
            extent,
            jax.tree.map(lambda *leaves: np.array(leaves), *outcomes),
            incumbent,
            bounds if self._goal.limits else None,
            gain_weight,
            None if succeeded.all() else self._success.fit(points, succeeded),
            CAUTION ** float(np.sum(~succeeded[succeeded.argmax() :][-MEMORY:])),
        )
        reach = np.zeros(space.width)
        if not space.is_table:
            scales = np.min([surrogate.scales for surrogate in surrogates], axis=0)
            scales = np.minimum(scales * extent.width, 1.0)
            reach = np.where((space.n_options > 0) | space.is_held, 0.0, space.tops * scales)
        weights = _weights(means, count, is_valid, bounds)
        return posteriors, Leads(rows, weights, reach, Y[weights.argmax(), 0], surrogates[0])

    def _fit(
        self, points: np.ndarray, Y: np.ndarray, is_valid: np.ndarray, room: int
    ) -> tuple[list[Surrogate], np.ndarray]:
        """Each outcome's surrogate, and its means at the results; NaN where it was not measured."""
        size = padded_size(min(len(Y), MAX_CONDITIONED) + room, SMALLEST_SIZE)
        is_best = is_valid.copy()
        is_best[is_valid] = is_unbeaten(Y[is_valid, : len(self._goal.objectives)])
        ranks = np.argsort(np.lexsort([Y[:, 0], ~is_valid, ~is_best]))
        surrogates, means = [], np.full(Y.shape, np.nan)
        for k, (fitter, known) in enumerate(zip(self._fitters, np.isfinite(Y).T, strict=True)):
            surrogates.append(fitter.fit(points[known], Y[known, k], ranks[known], size))
            means[known, k] = surrogates[k].means
        return surrogates, means


def _hold_back(fantasies: np.ndarray, best: float) -> None:
    """A fantasy that beat the best result would draw the rest of a batch to itself."""
    fantasies.clip(best, out=fantasies)


def _is_within(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((bounds[0] <= values) & (values <= bounds[1])).all(axis=1)


def _warped_bounds(bounds: np.ndarray, surrogates: list[Surrogate]) -> np.ndarray:
    """Finite, and still apart if both lie out of sight on the same side."""
    low, high = np.transpose([s.warped(b) for s, b in zip(surrogates, bounds.T, strict=True)])
    far = OUT_OF_SIGHT
    return np.array([low.clip(-far, far - 1), high.clip(1 - far, far)])


def _weights(means: np.ndarray, count: int, is_valid: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Equal along a front. Otherwise they fall with rank: by validity, miss, and then value."""
    weights = np.zeros(len(means))
    if count > 1 and is_valid.any():
        weights[is_valid] = is_unbeaten(means[is_valid, :count])
    else:
        misses = np.maximum(bounds[0] - means, means - bounds[1]).clip(0).sum(axis=1)
        weights[np.lexsort([means[:, 0], misses, ~is_valid])] = 0.6 ** np.arange(len(means))
    return weights / weights.sum()
