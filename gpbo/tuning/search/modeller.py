"""From the results to what a search needs: a model of each outcome and of success, and the best."""

from typing import NamedTuple

import jax
import numpy as np

from gpbo.core.linalg import padded_size
from gpbo.core.warp import Warp
from gpbo.tuning.context import Context
from gpbo.tuning.goal import Goal, is_unbeaten
from gpbo.tuning.model.in_context import Observations
from gpbo.tuning.model.inputs import Forecast, inputs_for
from gpbo.tuning.model.success import SuccessFitter
from gpbo.tuning.model.surrogate import (
    MAX_CONDITIONED,
    SMALLEST_SIZE,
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
        self._space, self._goal = space, goal
        self._fitters: dict[tuple[str, Outcome], Fitter] = {}
        self._success = SuccessFitter(space)
        self._forecasts: tuple[Forecast, ...] = ()

    def posteriors(
        self, domain: Domain, X: np.ndarray, Y: np.ndarray, pending: np.ndarray, context: Context
    ) -> tuple[Posteriors, Leads]:
        """Given the goal's (n, outcomes) losses at rows X, and the rows that are running."""
        space, goal, count = domain.space, self._goal, len(self._goal.objectives)
        self._forecasts = self._forecasts or tuple(Forecast.of(space, it) for it in context.earlier)
        extent, succeeded = inputs_for(space, X, context, self._forecasts), np.isfinite(Y[:, 0])
        points, rows = extent.points(np.vstack([X, pending])), X[succeeded]
        points, running = points[: len(X)], points[len(X) :]
        # A made-up bad value at a failure would bend an outcome's model for far around it. So a
        # failure is taken to have given what was predicted, and has a model of its own.
        unseen = np.vstack([running, points[~succeeded][-MAX_FAILED:]])
        Y, context = Y[succeeded], context.take(succeeded)
        bounds = goal.bounds(Y)
        is_valid = domain.is_eligible(rows) & _is_within(Y, bounds)
        surrogates, means = self._fit(points[succeeded], Y, context, is_valid, room=len(unseen))
        fantasies = np.column_stack([surrogate.mean_at(unseen) for surrogate in surrogates])

        awaited = fantasies[: len(pending)]
        if space.held:  # what there is to beat is what each result would be at the held values
            rows = space.snap(rows)
            is_valid = domain.is_eligible(rows)
            means = np.column_stack([each.mean_at(extent.points(rows)) for each in surrogates])
            awaited = awaited[(space.snap(pending) == pending)[:, space.is_held].all(axis=1)]

        # The best is judged by the model as well, since a measurement may have been lucky.
        if goal.limits:
            bounds = _warped_bounds(bounds, surrogates)
            is_valid &= _is_within(means, bounds)
        models = dict(zip(goal.objectives, surrogates, strict=False))
        aims = {name: np.array(goal.targets.get(name, np.nan)) for name in models}
        targets = np.array([models[name].warped(aim) for name, aim in aims.items()])
        scores, is_done = _scores(means, targets), is_valid & ~context.is_stopped(len(Y))
        if goal.is_lone_extreme and not goal.limits and is_done.any():
            _hold_back(awaited, scores[is_done].min())
        awaited = _scores(awaited[_is_within(awaited, bounds)], targets)
        reached, worst = np.vstack([scores[is_done], awaited]), np.nanmax(scores, axis=0)
        gain_weight, reached = float(len(reached) > 0), np.vstack([reached, worst])
        floors = np.array(
            [s.warped(np.array(goal.range_of_losses(name)[0])) for name, s in models.items()]
        )
        if count == 1:
            incumbent = reached.min()
            floor = floors[0] if goal.is_lone_extreme and np.isfinite(floors[0]) else None
        else:
            floor = None
            warps = [Warp() if name in goal.targets else s.gp.warp for name, s in models.items()]
            floors = np.where(np.isnan(targets), floors.clip(-OUT_OF_SIGHT), 0.0)
            incumbent = front_of(reached, floors, worst, warps)
            incumbent = incumbent.doubting_records(np.where(np.isnan(targets), _ties(Y, count), 1))

        outcomes = [
            s.with_fantasies(unseen, z) for s, z in zip(surrogates, fantasies.T, strict=True)
        ]
        posteriors = Posteriors(
            extent,
            jax.tree.map(lambda *leaves: np.array(leaves), *outcomes),
            incumbent,
            bounds if goal.limits else None,
            gain_weight,
            None if succeeded.all() else self._success.fit(points, succeeded),
            CAUTION ** float(np.sum(~succeeded[succeeded.argmax() :][-MEMORY:])),
            targets if goal.targets else None,
            floor,
        )
        weights = _weights(means, scores, is_valid, bounds)
        reach = _reach(space, extent.width, surrogates)
        return posteriors, Leads(rows, weights, reach, Y[weights.argmax(), 0], surrogates[0])

    def _fit(
        self, points: np.ndarray, Y: np.ndarray, context: Context, is_valid: np.ndarray, room: int
    ) -> tuple[list[Surrogate], np.ndarray]:
        """Each outcome's surrogate, and its means at the results; NaN where it was not measured."""
        scores, is_best = self._goal.scores(Y), is_valid.copy()
        is_best[is_valid] = is_unbeaten(scores[is_valid])
        ranks = np.argsort(np.lexsort([scores[:, 0], ~is_valid, ~is_best]))
        each = [Observations.of(points, y, context, k == 0) for k, y in enumerate(Y.T)]
        most = min(max(len(seen.values) for seen in each), MAX_CONDITIONED)
        size = padded_size(most + len(context.earlier) + room, SMALLEST_SIZE)
        surrogates, means = [], np.full(Y.shape, np.nan)
        for k, (name, seen) in enumerate(zip(self._goal.names, each, strict=True)):
            outcome = Outcome.over(self._space, self._goal, name, context)
            fitter = self._fitters.setdefault((name, outcome), Fitter(outcome))
            surrogates.append(fitter.fit(seen.inputs, seen.values, ranks[seen.results], size))
            if context.is_empty:
                means[seen.results, k] = surrogates[k].means
            else:  # at their end, and in an average block
                means[:, k] = np.where(np.isnan(Y[:, k]), np.nan, surrogates[k].mean_at(points))
        return surrogates, means


def _scores(means: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each objective's mean, or how far that is from its target."""
    means = means[:, : len(targets)]
    return np.where(np.isnan(targets), means, np.abs(means - targets))


def _ties(Y: np.ndarray, count: int) -> np.ndarray:
    """How many results share the lowest value, but for rounding, of each of so many objectives."""
    above = Y[:, :count] - np.nanmin(Y[:, :count], axis=0)
    return np.sum(above <= 1e-9 * np.nanmax(above, axis=0), axis=0)


def _reach(space: Space, width: np.ndarray, surrogates: list[Surrogate]) -> np.ndarray:
    scales, others = np.zeros(space.width), space.descriptors.others
    if not space.is_table:
        scales[others] = np.min([each.scales[: len(others)] for each in surrogates], axis=0)
        scales = np.minimum(scales * width, 1.0)
    return np.where((space.n_options > 0) | space.is_held, 0.0, space.tops * scales)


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


def _weights(
    means: np.ndarray, scores: np.ndarray, is_valid: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Equal along a front. Otherwise they fall with rank: by validity, miss, and then value."""
    weights = np.zeros(len(means))
    if scores.shape[1] > 1 and is_valid.any():
        weights[is_valid] = is_unbeaten(scores[is_valid])
    else:
        misses = np.maximum(bounds[0] - means, means - bounds[1]).clip(0).sum(axis=1)
        weights[np.lexsort([scores[:, 0], misses, ~is_valid])] = 0.6 ** np.arange(len(means))
    return weights / weights.sum()
