"""What the models make of a study's results: predictions, a recommendation, and what is left."""

import math
from functools import cached_property

import numpy as np

from bo_trial import Trial
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.tuning.goal import Goal
from gpbo.tuning.model.averaged import Averaged
from gpbo.tuning.model.success import SuccessFitter, chance_of_success
from gpbo.tuning.model.surrogate import Extent, Outcome
from gpbo.tuning.reports import results
from gpbo.tuning.reports.results import Recommendation
from gpbo.tuning.space.domain import fits
from gpbo.tuning.space.encoding import Space

MOST_RIVALS, N_SAMPLES = 128, 2000


class Findings:
    """Answers in the outcomes' own units and directions. Each model is fitted when first needed.

    Attributes:
        space: the study's, with a coordinate for every parameter that has varied.
        finished, rows: the done and failed trials that have a place in it, and their rows.
    """

    def __init__(self, finished: list[Trial], space: Space, goal: Goal) -> None:
        if len(results.require_done(finished)) == 1 and not goal.noise_std:
            raise ValueError(
                "One result says nothing of its own uncertainty. Run more trials first."
            )
        self._all_finished = finished
        self.space, self.goal = space.covering([trial.params for trial in finished]), goal
        if not self.space.width:
            raise ValueError("There is nothing to model: every parameter of the space is fixed.")
        finished = [trial for trial in finished if fits(space, trial.params)]
        rows = np.array([self.space.encode(trial.params) for trial in finished])
        rows = rows.reshape(len(finished), self.space.width)
        has_place = np.flatnonzero(~np.isnan(rows).any(axis=1))
        self.finished, self.rows = [finished[k] for k in has_place], rows[has_place]
        self._points = Extent.of(self.space, self.rows).points
        self._models: dict[str, Averaged] = {}

    def mean(self, rows: np.ndarray, name: str) -> np.ndarray:
        """The posterior mean of a noise-free outcome."""
        return self.goal.sign(name) * self._model(name).mean(self._points(rows))

    def describe(self, rows: np.ndarray, name: str, level: float = 0.95) -> np.ndarray:
        """(4, rows): that mean, the standard deviation, and the ends of a central interval."""
        mean, std, low, high = self._model(name).describe(self._points(rows), level)
        if self.goal.sign(name) == -1:
            mean, low, high = -mean, -high, -low
        return np.array([mean, std, low, high])

    def is_only_noise(self, name: str) -> bool:
        """Whether noise alone could well have scattered the results as they are."""
        return self._model(name).chance_of_scatter_from_noise() > 0.05

    def chance_within_limits(self, rows: np.ndarray) -> np.ndarray:
        """The probability that every noise-free outcome is within its limits."""
        chances, points = np.ones(len(rows)), self._points(rows)
        for name, bounds in self._limits.items():
            chances *= self._model(name).chance_between(points, bounds)
        return chances

    def chance_of_success(self, rows: np.ndarray) -> np.ndarray:
        """The probability that a trial does not fail."""
        if all(trial.status == "done" for trial in self.finished):
            return np.ones(len(rows))
        return chance_of_success(self._success, self._points(rows))

    def ranking(self, name: str, level: float = 0.95) -> np.ndarray:
        """The place in `finished` of each distinct point that may be recommended, best first.

        Those within the limits with probability `level` lead, by their posterior means. The others
        follow by that probability.
        """
        results.require_eligible(self._all_finished)
        places = np.flatnonzero([t.status == "done" and t.is_eligible for t in self.finished])
        places = np.sort(places[np.unique(self.rows[places], axis=0, return_index=True)[1]])
        trials, rows = [self.finished[k] for k in places], self.rows[places]
        sign = self.goal.sign(name)
        measured = sign * self.goal.values(trials, name)
        doubt = -np.minimum(self.chance_within_limits(rows), level)
        misses = np.where(doubt == 0, self.goal.excess(trials), 0.0)
        return places[np.lexsort([measured, sign * self.mean(rows, name), misses, doubt])]

    def recommend(self, level: float) -> Recommendation:
        """The first of the `ranking`, unless it is more likely than not beyond the limits."""
        name = self.goal.names[0]
        places = self.ranking(name, level)
        trial, row = self.finished[places[0]], self.rows[places[:1]]
        if (chance := self.chance_within_limits(row).item()) < 0.5:
            raise ValueError(
                "Allowing for noise, no tried point is likely to be within the limits "
                f"{self.goal.limits}. {results.as_closest(trial, self.goal)}"
            )
        mean, std, low, high = self.describe(row, name, level).ravel().tolist()
        learned = self._model(name).noise_std(self._points(row)).item()
        noise_std = self.goal.noise_std.get(name, learned)
        is_best = self._chance_of_leading(self.rows[places[:MOST_RIVALS]])
        return Recommendation(
            trial.detached().params, mean, std, low, high, trial.number, noise_std, is_best, chance
        )

    def expected_gain(self, rows: np.ndarray) -> float:
        """The most that a trial at one of these rows is expected to improve the recommendation."""
        name = self.goal.names[0]
        best = self.rows[self.ranking(name)[:1]]
        if self.chance_within_limits(best).item() < 0.5:
            return math.inf  # over having nothing to recommend
        values = self.goal.values(self.finished, name)
        if np.nanmin(values) == np.nanmax(values) and name not in self.goal.noise_std:
            return math.inf  # nothing gives the objective a scale yet, so nothing bounds the gain
        gains = self._model(name).expected_gain(self._points(rows), self._points(best))
        return float(np.max(gains * self.chance_within_limits(rows) * self.chance_of_success(rows)))

    @cached_property
    def _limits(self) -> dict[str, np.ndarray]:
        bounds = self.goal.bounds(self.goal.losses(self.finished))
        return {name: bounds[:, self.goal.names.index(name)] for name in self.goal.limits}

    @cached_property
    def _success(self) -> Conditioned:
        succeeded = np.array([trial.status == "done" for trial in self.finished])
        return SuccessFitter(self.space).fit(self._points(self.rows), succeeded)

    def _chance_of_leading(self, rows: np.ndarray) -> float:
        """That the first row is within the limits, and no other row within them is better."""
        points, random = self._points(rows), np.random.RandomState(0)
        draws = {k: self._model(k).samples(points, N_SAMPLES, random) for k in self.goal.names}
        losses = draws[self.goal.names[0]].copy()
        for name, (low, high) in self._limits.items():
            losses[(draws[name] < low) | (draws[name] > high)] = np.inf
        return float(np.mean((losses[0] == losses.min(axis=0)) & np.isfinite(losses[0])))

    def _model(self, name: str) -> Averaged:
        if name not in self._models:
            y = self.goal.sign(name) * self.goal.values(self.finished, name)
            if not (known := np.isfinite(y)).any():
                raise ValueError(f"No done trial has a finite {name!r} yet.")
            outcome = Outcome.over(self.space, self.goal, name)
            self._models[name] = Averaged(outcome, self._points(self.rows[known]), y[known])
        return self._models[name]
