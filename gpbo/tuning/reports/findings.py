"""What the models make of a study's results: predictions, a recommendation, and what is left."""

import math
from functools import cached_property, partial

import numpy as np

from bo_trial import Trial
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.tuning.context import Context, related
from gpbo.tuning.model.averaged import Averaged
from gpbo.tuning.model.in_context import Observations
from gpbo.tuning.model.inputs import Forecast, inputs_for
from gpbo.tuning.model.success import SuccessFitter, chance_of_success
from gpbo.tuning.model.surrogate import Outcome
from gpbo.tuning.reports import results
from gpbo.tuning.reports.results import Recommendation
from gpbo.tuning.space.domain import Domain, fits
from gpbo.tuning.space.encoding import Space
from gpbo.tuning.storage.format import Settings

MOST_RIVALS, N_SAMPLES = 128, 2000
SEARCHED_POINTS, STEP_SIZES = 2048, (0.1, 0.05, 0.02, 0.005)  # for the best point at fixed values


class Findings:
    """Answers in the outcomes' own units and directions. Each model is fitted when first needed.

    Attributes:
        space: the study's, with a coordinate for every parameter that has varied.
        finished, rows: the finished trials that have a place in it, and their rows.
    """

    def __init__(self, finished: list[Trial], space: Space, settings: Settings) -> None:
        goal = settings.goal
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
        earlier = related(settings.earlier, self.space, goal)
        self._context = Context.of(self.finished, settings, earlier)
        forecasts = tuple(Forecast.of(self.space, study) for study in earlier)
        self._points = inputs_for(self.space, self.rows, self._context, forecasts).points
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
        if all(trial.status != "failed" for trial in self.finished):
            return np.ones(len(rows))
        return chance_of_success(self._success, self._points(rows))

    def ranking(self, name: str, level: float = 0.95) -> np.ndarray:
        """The place in `finished` of each distinct point that may be recommended, best first."""
        results.require_eligible(self._all_finished)
        places = np.flatnonzero([t.status == "done" and t.is_eligible for t in self.finished])
        places = np.sort(places[np.unique(self.rows[places], axis=0, return_index=True)[1]])
        trials = [self.finished[k] for k in places]
        measured = self.goal.score(name, self.goal.sign(name) * self.goal.values(trials, name))
        score, doubt = self._merits(self.rows[places], name, level)
        misses = np.where(doubt == 0, self.goal.excess(trials), 0.0)
        return places[np.lexsort([measured, score, misses, doubt])]

    def recommend(self, level: float, domain: Domain | None = None) -> Recommendation:
        """The best point, unless it is more likely than not beyond the limits.

        It is a tried one, or any of a domain in which some values are held.
        """
        name, rows = self.goal.names[0], self._leaders(level, domain)
        alike = zip(self.finished, (self.rows == rows[0]).all(axis=1), strict=True)
        trial = next((t for t, is_alike in alike if is_alike and t.status == "done"), None)
        if (chance := self.chance_within_limits(row := rows[:1]).item()) < 0.5:
            where = f"point at {domain.space.held}" if domain else "tried point"
            raise ValueError(
                f"Allowing for noise, no {where} is likely to be within the limits "
                f"{self.goal.limits}. {results.as_closest(trial, self.goal) if trial else ''}"
            )
        params = trial.detached().params if trial else (domain or self).space.decode(row[0])
        mean, std, low, high = self.describe(row, name, level).ravel().tolist()
        noise_std = self._model(name).noise_std(self._points(row)).item()
        is_best = self._chance_of_leading(rows[:MOST_RIVALS])
        number = trial.number if trial else None
        return Recommendation(params, mean, std, low, high, number, noise_std, is_best, chance)

    def expected_gain(self, rows: np.ndarray, domain: Domain | None = None) -> float:
        """The most that a trial at one of these rows is expected to improve the recommendation."""
        name, best = self.goal.names[0], self._leaders(0.95, domain)[:1]
        if self.chance_within_limits(best).item() < 0.5:
            return math.inf  # over having nothing to recommend
        values = self.goal.values(self.finished, name)
        if np.nanmin(values) == np.nanmax(values) and name not in self.goal.noise_std:
            return math.inf  # nothing gives the objective a scale yet, so nothing bounds the gain
        score = partial(self.goal.score, name)
        gains = self._model(name).expected_gain(self._points(rows), self._points(best), score)
        return float(np.max(gains * self.chance_within_limits(rows) * self.chance_of_success(rows)))

    def _merits(self, rows: np.ndarray, name: str, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Keys to sort by. Rows within the limits with probability `level` lead, by their score."""
        model, points = self._model(name), self._points(rows)
        target = self.goal.targets.get(name)
        score = model.mean(points) if target is None else model.miss(points, target)
        return score, -np.minimum(self.chance_within_limits(rows), level)

    def _leaders(self, level: float, domain: Domain | None) -> np.ndarray:
        """The row to recommend, and then its rivals: the tried ones, moved to any held values."""
        tried = self.rows[self.ranking(name := self.goal.names[0], level)]
        if domain is None:
            return tried

        def ranked(rows: np.ndarray) -> np.ndarray:
            rows = np.unique(rows, axis=0)
            will_fail = self.chance_of_success(rows) < 0.5
            return rows[np.lexsort([*self._merits(rows, name, level), will_fail])]

        space, rng = domain.space, np.random.default_rng(0)
        if domain.listed is not None and len(domain.listed) <= SEARCHED_POINTS:
            return ranked(domain.listed)
        rivals = space.snap(tried[:MOST_RIVALS])
        rivals = rivals[domain.admits(rivals) & (not space.is_table)]
        best = ranked(np.vstack([rivals, domain.draw(SEARCHED_POINTS, rng, tried)]))[:1]
        for size in () if space.is_table else STEP_SIZES:
            steps = size * rng.standard_normal((SEARCHED_POINTS // 16, space.width))
            near = space.snap(best + steps * (space.n_options == 0))
            best = ranked(np.vstack([best, near[domain.admits(near)]]))[:1]
        return np.vstack([best, rivals[(rivals != best).any(axis=1)]])

    @cached_property
    def _limits(self) -> dict[str, np.ndarray]:
        bounds = self.goal.bounds(self.goal.losses(self.finished))
        return {name: bounds[:, self.goal.names.index(name)] for name in self.goal.limits}

    @cached_property
    def _success(self) -> Conditioned:
        succeeded = np.array([trial.status != "failed" for trial in self.finished])
        return SuccessFitter(self.space).fit(self._points(self.rows), succeeded)

    def _chance_of_leading(self, rows: np.ndarray) -> float:
        """That the first row is within the limits, and no other row within them is better."""
        points, random = self._points(rows), np.random.RandomState(0)
        draws = {k: self._model(k).samples(points, N_SAMPLES, random) for k in self.goal.names}
        losses = self.goal.score(self.goal.names[0], draws[self.goal.names[0]]).copy()
        for name, (low, high) in self._limits.items():
            losses[(draws[name] < low) | (draws[name] > high)] = np.inf
        return float(np.mean((losses[0] == losses.min(axis=0)) & np.isfinite(losses[0])))

    def _model(self, name: str) -> Averaged:
        if name not in self._models:
            y = self.goal.sign(name) * self.goal.values(self.finished, name)
            if not np.isfinite(y).any():
                raise ValueError(f"No done trial has a finite {name!r} yet.")
            outcome = Outcome.over(self.space, self.goal, name, self._context)
            is_first = name == self.goal.names[0]
            seen = Observations.of(self._points(self.rows), y, self._context, is_first)
            self._models[name] = Averaged(outcome, seen.inputs, seen.values)
        return self._models[name]
