"""Creating or resuming a study: squaring the options of a call with those that are stored."""

import os
import secrets
from typing import Any, NamedTuple

import numpy as np

from gpbo.tuning.arguments import whole_number
from gpbo.tuning.console import notify
from gpbo.tuning.context import related
from gpbo.tuning.goal import Direction, Ends, Goal, Limits, NoiseStd
from gpbo.tuning.records import Records
from gpbo.tuning.space.domain import Rule
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.storage.database import Storage
from gpbo.tuning.storage.format import Earlier, Settings


class Options(NamedTuple):
    """Those of a call. One that is None keeps its stored value."""

    seed: int | None = None
    rule: Rule | None = None
    limits: Limits | None = None
    noise_std: NoiseStd | None = None
    outcome_range: Ends | Limits | None = None
    max_steps: int | None = None
    earlier: list[Storage] | None = None

    def applied_to(self, old: Settings, space: Space) -> Settings:
        """The settings that follow."""
        goal = old.goal.revised(
            limits=self.limits, noise_std=self.noise_std, outcome_range=self.outcome_range
        )
        new = old._replace(goal=goal, has_rule=old.has_rule or self.rule is not None)
        if self.seed is not None:
            new = new._replace(seed=self.seed)
        if self.max_steps is not None:
            new = new._replace(max_steps=whole_number("max_steps", self.max_steps, least=1))
        if self.earlier is not None:
            copies = (_copies(study, space, goal) for study in self.earlier)
            new = new._replace(earlier=sum(copies, ()))
        return new


def read_earlier(study: Any) -> Storage:
    """An earlier study as it is now, from its storage or its path."""
    if not isinstance(study, Storage | str | os.PathLike):
        raise TypeError(
            f"earlier takes a list of studies or of their paths, not a {type(study).__name__}. "
            "For a table, first give it to another study with add_frame."
        )
    storage = study if isinstance(study, Storage) else Storage(study)
    storage.refresh()
    return storage


def open_study(
    path: str | os.PathLike[str] | None,
    space: Space,
    direction: Direction,
    options: Options,
    start: list[Params],
) -> Storage:
    """The storage, with these options in force."""
    if options.rule is not None and not callable(options.rule):
        raise TypeError(
            f"allowed must be a function of a dict of parameters, not {options.rule!r}."
        )
    storage, fresh = Storage(path), Settings(Goal(direction), secrets.randbits(31), False)
    if storage.path is not None and any(it.path == storage.path for it in options.earlier or ()):
        raise ValueError(f"{storage.name} cannot be its own earlier study. Use another path.")
    if storage.path is None or not storage.path.exists():  # so that a mistake leaves no file
        space.check_size()
        fresh = options.applied_to(fresh, space)
        for point in start:
            space.validate(point)
    storage.create(fresh, [space])
    if Goal(direction).direction != storage.goal.direction:
        raise ValueError(
            f"{storage.name} has direction={storage.goal.direction!r}, not {direction!r}. Pass the "
            "stored direction, or use another path."
        )
    if space not in storage.spaces:
        raise ValueError(
            f"{storage.name} has another space: {'; '.join(storage.space.differences(space))}. To "
            "change it, call Study.load(path).update_space(space); to start afresh, use another "
            "path."
        )
    revise(storage, options, start)
    return storage


def revise(storage: Storage, options: Options, start: list[Params]) -> None:
    """Put the options in force, and queue the points that the study has not had."""
    records = Records(storage, options.rule)
    is_changed = options.applied_to(storage.settings, storage.space) != storage.settings
    if not (is_changed or records.verdicts_due() or start):
        return
    with storage.writing():
        old = storage.settings
        if (new := options.applied_to(old, storage.space)) != old:
            storage.save_settings(new)
        records.judge_anew()
        records.enqueue(start, once=True)
    for name, value in _shown(new).items():
        if (before := _shown(old)[name]) not in (value, None):
            notify(f"{storage.name} now has {name}={value}, in place of {before}.")


def _copies(study: Storage, space: Space, goal: Goal) -> tuple[Earlier, ...]:
    """Its done trials in each of our outcomes. Two lone objectives match whatever their names."""
    theirs, done = study.goal, [trial for trial in study.trials if trial.status == "done"]
    if not space.keys() & study.space.keys():
        raise ValueError(
            f"An earlier study must share parameters with this one, but has {list(study.space)}."
        )
    found = []
    for name in goal.names:
        is_lone = name == goal.names[0] and not goal.has_several and not theirs.has_several
        source = theirs.names[0] if is_lone and name not in theirs.recorded(done) else name
        # What was better there is better here, as an accuracy is to an error.
        is_ranked = _has_direction(goal, name) and _has_direction(theirs, source)
        sign = theirs.sign(source) if is_ranked else goal.sign(name)
        losses = sign * theirs.values(done, source)
        if len(known := np.flatnonzero(np.isfinite(losses))):
            points = [done[k].detached().params for k in known]
            found.append(Earlier(name, points, losses[known].tolist()))
    if not related(found, space, goal):
        raise ValueError(
            f"An earlier study needs two different results in {goal.names}, at points that fit "
            f"this space, and {study.name} lacks them. Leave it out."
        )
    return tuple(found)


def _has_direction(goal: Goal, name: str) -> bool:
    return name in goal.objectives and name not in goal.targets


def _shown(settings: Settings) -> dict[str, object]:
    goal, counts = settings.goal, [len(it.losses) for it in settings.earlier]
    return {
        "seed": settings.seed,
        **{name: getattr(goal, name) for name in ("limits", "noise_std", "outcome_range")},
        "max_steps": settings.max_steps,
        "earlier": f"{sum(counts)} results",
    }
