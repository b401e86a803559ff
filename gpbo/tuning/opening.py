"""Creating or resuming a study: squaring the options of a call with those that are stored."""

import os
import secrets

from gpbo.tuning.console import notify
from gpbo.tuning.goal import Direction, Goal, Limits, NoiseStd
from gpbo.tuning.records import Records
from gpbo.tuning.space.domain import Rule
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.storage.database import Storage
from gpbo.tuning.storage.format import Settings


def open_study(
    path: str | os.PathLike[str] | None,
    space: Space,
    direction: Direction,
    seed: int | None,
    rule: Rule | None,
    limits: Limits | None,
    noise_std: NoiseStd | None,
    start: list[Params],
) -> Storage:
    """The storage, with these options in force. One that is None keeps its stored value."""
    if rule is not None and not callable(rule):
        raise TypeError(f"allowed must be a function of a dict of parameters, not {rule!r}.")

    def revised(old: Settings) -> Settings:
        goal = old.goal.revised(limits, noise_std)
        return Settings(goal, old.seed if seed is None else seed, old.has_rule or rule is not None)

    storage, fresh = Storage(path), Settings(Goal(direction), secrets.randbits(31), False)
    if storage.path is None or not storage.path.exists():  # so that a mistake leaves no file
        space.check_size()
        fresh = revised(fresh)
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
    records = Records(storage, rule)
    if revised(storage.settings) != storage.settings or records.verdicts_due() or start:
        with storage.writing():
            old = storage.settings
            if (new := revised(old)) != old:
                storage.save_settings(new)
            records.judge_anew()
            records.enqueue(start, once=True)
        for name, value in _options(new).items():
            if value != _options(old)[name]:
                notify(f"{storage.name} now has {name}={value}, in place of {_options(old)[name]}.")
    return storage


def _options(settings: Settings) -> dict[str, object]:
    goal = settings.goal
    return {"seed": settings.seed, "limits": goal.limits, "noise_std": goal.noise_std}
