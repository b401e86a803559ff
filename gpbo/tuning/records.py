"""Putting points on record: results from elsewhere, corrections, the queue, and a new rule.

Whatever stores a trial is called inside `Storage.writing`.
"""

import numbers
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from bo_trial import Result, Trial
from gpbo.tuning import keys
from gpbo.tuning.console import notify
from gpbo.tuning.space.domain import Rule, fits, is_admitted
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.storage.database import Storage


class Entry(NamedTuple):
    """A result from elsewhere. If that is a table, `row` starts any message about it."""

    params: Params
    result: Result
    key: str | None = None
    info: Any = None
    block: str | int | None = None
    row: str = ""


def as_key(key: object) -> str | None:
    """The name of a result, as it is stored."""
    if not isinstance(key, str | numbers.Integral | None):
        raise TypeError(f"key must be a string or an integer, not {key!r}.")
    return None if key is None else str(key)


def as_points(points: Any, space: Space) -> list[Params]:
    """A list of points, from one, from several, or from a table."""
    if points is None or isinstance(points, Mapping | list | tuple):
        return [dict(points)] if isinstance(points, Mapping) else list(points or ())
    from gpbo.tables.frames import as_pandas, index_columns

    if not hasattr(points := as_pandas(points), "columns"):
        return [points] if hasattr(points, "keys") else list(points)
    for name, level in index_columns(points).items():
        if level.dtype.kind != "O" and str in map(type, getattr(space.get(name), "options", ())):
            level = level.astype(str).str.removesuffix(".0")  # as Candidates names its rows
        points = points.assign(**{name: level.array}) if name in space else points
    rows = points.to_dict("records")
    return [{k: float(v) if isinstance(v, Decimal) else v for k, v in row.items()} for row in rows]


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of a mistake with where it is."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{place}{error}",)
        raise


class Records:
    """Judges points against a study's space and rule, and stores the verdict with each trial."""

    def __init__(self, storage: Storage, rule: Rule | None) -> None:
        self._storage = storage
        self._rule = rule

    def find(self, trial: Trial | int) -> Trial:
        """The stored state of a trial."""
        number = trial.number if isinstance(trial, Trial) else trial
        if isinstance(number, bool) or not isinstance(number, numbers.Integral):
            raise TypeError(f"Pass a trial or its number, not {trial!r}. For a new point, use add.")
        trials = self._storage.numbered
        if number not in trials:
            raise ValueError(
                f"Trial {number} is unknown: the study has {len(trials)}, numbered from 0. See "
                "study.pending, or record a new point with add."
            )
        found = trials[number]
        # An older snapshot may differ in its start (a rerun) or its point (a correction).
        if (
            isinstance(trial, Trial)
            and trial.started != found.started
            and trial.params != found.params
        ):
            raise ValueError(f"This trial {number} is from another study. Record it here with add.")
        return found

    def moved(self, trial: Trial, params: Params) -> Trial:
        """The trial with some of its settings changed."""
        if len(params):
            self.warn_of([trial := self._placed(trial, params)])
        return trial

    def correct(
        self, trial: Trial | int, result: Result | None, params: Params | None, **fields: Any
    ) -> Trial:
        """Change what is not None, and keep the old version. `fields` are those of the trial."""
        if (old := self.find(trial)).status == "pending":
            raise ValueError(f"Trial {old.number} is pending. Give its result with tell.")
        given = {name: value for name, value in fields.items() if value is not None}
        new = replace(self.moved(old, {} if params is None else params), **given)
        if result is not None:
            new = self._storage.goal.amended(new, result)
        if repr(vars(new)) != repr(vars(old)):  # by repr, as True == 1 and NaN != NaN
            new = self._storage.save(replace(new, history=old.remembered().history))
        return new.detached()

    def add(self, entries: Sequence[Entry]) -> list[Trial]:
        """Store results as new trials. An entry with a known key gives that key's trial."""
        goal, new = self._storage.goal, list[Trial]()
        known = {trial.key: trial for trial in self._storage.trials if trial.key is not None}
        known |= keys.respelled(known, [it.key for it in entries if it.row and it.key is not None])
        for entry in entries:
            with located(entry.row):
                if entry.key not in known:
                    goal.require(entry.result)
                    trial = Trial(self._storage.next_number + len(new), {}, key=entry.key)
                    trial = self._placed(
                        replace(trial, info=entry.info, block=entry.block), entry.params
                    )
                    new.append(self._storage.save(goal.ended(trial, entry.result)))
                elif entry.row and (conflict := self._conflict(known[entry.key], entry)):
                    raise ValueError(conflict)
        self.warn_of(new)
        added = iter(new)
        return [
            self._repeated(known[entry.key], entry) if entry.key in known else next(added)
            for entry in entries
        ]

    def enqueue(self, points: Iterable[Params], *, once: bool) -> list[Trial]:
        """Store points to be run next; with `once`, only those that the study has never had."""
        # A point that was cancelled for a bug in the objective has not had its turn.
        had = [t for t in self._storage.trials if t.status != "cancelled" or not t.error_type]
        seen = [*(t.params for t in had), *(old["params"] for t in had for old in t.history)]
        new: list[Trial] = []
        for params in points:
            if once and hasattr(params, "keys") and _is_among(params, seen):
                continue
            number = self._storage.next_number + len(new)
            trial = self._placed(Trial(number, {}, queued=True), params)
            if not (once and trial.params in seen):
                seen.append(trial.params)
                new.append(self._storage.save(trial))
        self.warn_of(new)
        return new

    def judge_anew(self) -> None:
        """Store the rule's verdicts."""
        for old, new in self.verdicts_due():
            self._storage.save(withdrawn(new, old))

    def verdicts_due(self) -> list[tuple[Trial, Trial]]:
        """Each trial on which the rule disagrees with the stored verdict, before and after."""
        space, trials = self._storage.space, self._storage.trials
        pairs = ((t, self.judged(t, space)) for t in trials if t.status != "cancelled")
        return [(old, new) for old, new in pairs if new.allowed != old.allowed]

    def _placed(self, trial: Trial, params: Params) -> Trial:
        space = self._storage.space
        try:
            params = space.validate(params, defaults=trial.params)
        except ValueError as error:
            raise ValueError(f"{error} Fix the point, or first call update_space.") from None
        in_space = trial.in_space or not space.beyond(params)
        return self.judged(replace(trial, params=params, in_space=in_space), space)

    def judged(self, trial: Trial, space: Space) -> Trial:
        """The trial with the rule's verdict, if that can be had."""
        if self._rule is None or not fits(space, trial.params):
            return trial
        return replace(trial, allowed=is_admitted(self._rule, trial.detached().params))

    def warn_of(self, trials: list[Trial]) -> None:
        """Say which lie outside the space, or are excluded by the rule."""
        space = self._storage.space
        outside = [
            f"{name}={trial.params[name]!r} of trial {trial.number} is outside {space[name]}"
            for trial in trials
            for name in space.beyond(trial.params)
            if name in space
        ]
        if outside:
            more = f", as are {len(outside) - 1} more values" * (len(outside) > 1)
            warnings.warn(f"{outside[0]}{more}. Kept; suggestions stay inside.", stacklevel=4)
        if refused := [trial.number for trial in trials if not trial.allowed]:
            notify(f"The rule `allowed` excludes trial(s) {refused}: kept, but never the best.")
        if trials and self._storage.settings.has_rule and self._rule is None:
            notify("The study's rule was not given, so it cannot judge this point until it is.")

    def _conflict(self, known: Trial, entry: Entry) -> str | None:
        """Only the user knows whether other settings are a correction or another run."""
        if changes := keys.changed_settings(known, entry.params, self._storage.space):
            return (
                f"Key {entry.key!r} is trial {known.number}, which has {changes}. To correct that "
                f"trial, call correct({known.number}, params=...). Another run needs its own key."
            )
        return None

    def _repeated(self, known: Trial, entry: Entry) -> Trial:
        if conflict := self._conflict(known, entry):
            notify(f"Nothing was added. {conflict}")
            return known.detached()
        trial = keys.completed(known, entry.result, self._storage.goal)
        if trial.block is None and entry.block is not None:
            trial = replace(trial, block=entry.block)
        return known.detached() if trial is known else self._storage.save(trial)


def _is_among(params: Mapping[str, Any], points: list[Params]) -> bool:
    """Whether the settings were tried, perhaps before the space changed."""
    given = dict(params).items()
    return bool(given) and any(given <= point.items() for point in points)


def withdrawn(new: Trial, old: Trial) -> Trial:
    """A trial that is waiting to be run is cancelled once it becomes excluded."""
    if old.is_waiting and old.is_eligible and not new.is_eligible:
        notify(f"Trial {new.number} was waiting to run, is now excluded, and has been cancelled.")
        return new.cancelled()
    return new
