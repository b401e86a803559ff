"""Between the stored trials and the suggester: encode the history, and draft the next trial."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bo_trial import Trial
from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.context import Context, related, with_stand_ins
from gpbo.tuning.curves import Boundary
from gpbo.tuning.goal import Goal
from gpbo.tuning.space.domain import Rule, fits
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.storage.database import Storage
from gpbo.tuning.storage.format import Settings

Acquisition = Callable[[Any, Any, Any], Any]
MakeSuggester = Callable[..., Any]  # takes the arguments of the class Suggester, and acts like it


def gp_suggester(space: Space, **settings: Any) -> Any:
    """The default suggester. JAX is imported only now, so that reading a study stays quick."""
    from gpbo.tuning.search.suggester import Suggester

    return Suggester(space, **settings)


gp_suggester.__module__ = "bo_study"  # for pickles, which must name no module in gpbo/


def suggester_for(make: MakeSuggester, space: Space, goal: Goal, rule: Rule | None = None) -> Any:
    """A suggester is told of a goal or a rule only where there is one, so a simple one need not."""
    settings = {"goal": None if goal.is_plain else goal, "allowed": rule}
    return make(space, **{name: value for name, value in settings.items() if value is not None})


def informed(suggester: Any, context: Context) -> Any:
    """The same goes for a context."""
    return (
        suggester
        if context.is_empty or not hasattr(suggester, "knowing")
        else suggester.knowing(context)
    )


class Draft(NamedTuple):
    """A suggested trial, not stored yet, and the space that it was drawn from."""

    trial: Trial
    space: Space

    def is_current(self, storage: Storage) -> bool:
        """Whether it may be stored.

        The model runs with the file unlocked. A trial that someone stored meanwhile probably has
        the same point, so the draft must then be made again.
        """
        return self.trial.number == storage.next_number and self.space is storage.space


class Proposer:
    """Drafts trials for one study, encoding each stored trial only when it changes."""

    def __init__(self, storage: Storage, make_suggester: MakeSuggester, rule: Rule | None) -> None:
        self._storage = storage
        self.make_suggester = make_suggester
        self.rule = rule
        self._lock = threading.Lock()
        self._subject: object = None
        self._rows: dict[int, tuple[Trial, np.ndarray]] = {}

    def draft(self, fixed: Params | None = None) -> Draft | None:
        """The next trial, at any `fixed` plain values; None if a finite space is used up."""
        storage = self._storage
        with self._lock:
            start = time.perf_counter()
            with storage.reading():
                space, trials, number = storage.space, storage.trials, storage.next_number
                settings = storage.settings
            self.require_rule()
            with ctrl_c(hold=True):
                suggester, X, y = self._results(space, settings, trials)
                part = self._space.holding(fixed) if fixed else self._space
                if fixed and hasattr(suggester, "holding"):
                    suggester = suggester.holding(fixed)
                elif fixed:
                    suggester = suggester_for(self.make_suggester, part, settings.goal, self.rule)
                pending = self._encode([trial for trial in trials if trial.status == "pending"])[1]
                declined = self._encode(_declined(trials))[1]
                row = suggester.suggest(X, y, np.vstack([pending, declined]), number)
                if row is None and len(declined):
                    row = suggester.suggest(X, y, pending, number)
            if row is None:
                return None
            seconds = time.perf_counter() - start
            return Draft(Trial(number, part.decode(row), tuner_seconds=seconds), space)

    def require_rule(self) -> None:
        """Raise if the study has a rule that it was not given."""
        if self._storage.settings.has_rule and self.rule is None:
            raise ValueError(
                f"{self._storage.name} has a rule, which a file cannot hold. Give it again to get "
                "suggestions: Study.load(path, allowed=...)."
            )

    def boundary(self, trial: Trial) -> Boundary | None:
        """When to stop a trial, by the results as last read; None if it is to run to its end."""
        space, settings, trials = self._storage.space, self._storage.settings, self._storage.trials
        goal = settings.goal
        if goal.has_several or not any(t.curve for t in trials if t.status == "done"):
            return None
        with self._lock, ctrl_c(hold=True):
            suggester, X, y = self._results(space, settings, trials)
            if not hasattr(suggester, "boundary") or not len(rows := self._encode([trial])[1]):
                return None
            boundary = suggester.boundary(X, y, rows[0])
        return boundary and boundary._replace(sign=goal.sign(goal.names[0]))

    def _results(
        self, space: Space, settings: Settings, trials: list[Trial]
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """The suggester, told of their context, and the rows and the losses of the results."""
        goal = settings.goal
        covering = space.covering([t.params for t in trials if t.status != "cancelled"])
        if (subject := (space, covering.free_names, goal, settings.earlier)) != self._subject:
            self._suggester = suggester_for(self.make_suggester, covering, goal, self.rule)
            self._earlier = related(settings.earlier, covering, goal)
            self._space, self._subject, self._rows = covering, subject, {}
        finished, X = self._encode([trial for trial in trials if trial.is_finished])
        context, losses = Context.of(finished, settings, self._earlier), goal.losses(finished)
        if (is_stopped := context.is_stopped(len(X))).any():
            last = np.array([trial.curve[-1] for trial in finished if trial.status == "stopped"])
            sign, score = goal.sign(goal.names[0]), partial(goal.score, goal.names[0])
            losses = with_stand_ins(losses, is_stopped, sign * last, score)
        return informed(self._suggester, context), X, losses[:, 0] if goal.is_plain else losses

    def _encode(self, trials: list[Trial]) -> tuple[list[Trial], np.ndarray]:
        """The trials that have a place in the space, and their rows."""
        for trial in trials:
            if trial.number not in self._rows or self._rows[trial.number][0] is not trial:
                row = np.full(self._space.width, np.nan)
                if fits(self._space, trial.params):
                    row = self._space.encode(trial.params)
                self._rows[trial.number] = trial, row
        rows = np.array([self._rows[trial.number][1] for trial in trials])
        rows = rows.reshape(len(trials), self._space.width)
        has_place = np.flatnonzero(~np.isnan(rows).any(axis=1))
        return [trials[k] for k in has_place], rows[has_place]


def _declined(trials: list[Trial]) -> list[Trial]:
    """The suggestions cancelled since the latest result, which the same model would make again."""
    times, now = (t.finished or 0.0 for t in trials if t.is_finished), time.time()
    latest = max((t for t in times if t <= now), default=0.0)  # the clock may have been set back
    cancelled = (t for t in trials if t.status == "cancelled" and not t.history)
    return [trial for trial in cancelled if (trial.finished or 0.0) >= latest]
