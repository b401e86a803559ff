"""Changing a study's space: restating its trials, and telling a change from a notebook's replay."""

from dataclasses import replace

from bo_trial import Trial
from gpbo.tuning.console import notify
from gpbo.tuning.records import Records, withdrawn
from gpbo.tuning.space.domain import fits
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.storage.database import Storage


class _Misfit(ValueError):
    """A trial cannot be restated in a new space."""


def place_of(storage: Storage, space: Space) -> int:
    """Where a study that is opened with this space stands among the stored ones.

    From there a notebook that is run again can replay its updates.
    """
    if changes := space.differences(storage.space):
        notify(f"{storage.name} keeps its updated space: {'; '.join(changes)}.")
        return storage.spaces.index(space)
    return len(storage.spaces) - 1


def update(
    storage: Storage, records: Records, space: Space, fill: Params | None, place: int
) -> int:
    """Put the space in force, unless it replays an update since outgrown. Return the new place."""
    with storage.writing():
        spaces = storage.spaces
        may_be_replay = space in spaces[place + 1 :]
        if may_be_replay and not all(
            fits(space, trial.params) or _is_in_dropped_branch(storage, trial, space)
            for trial in storage.trials
            if trial.status != "cancelled"
        ):
            notify(
                f"{storage.name} keeps its updated space: its trials have other parameters by "
                "now. To go back regardless, open it with Study.load."
            )
        elif space != storage.space:
            if space not in spaces:
                space.check_size()
            _carry_over(storage, records, space, fill or {})
            storage.save_space(space)
    return spaces.index(space, place + 1) if may_be_replay else len(spaces)


def _carry_over(storage: Storage, records: Records, space: Space, fill: Params) -> None:
    """Restate each trial in a new space, and mark those that it has been narrowed past."""
    if unknown := [name for name in fill if name not in space]:
        raise ValueError(f"fill names {unknown}, which the new space does not have.")
    is_return = space in storage.spaces  # often for a while only, so the queue is kept
    for old in storage.trials:
        try:
            new = records.judged(_restated(storage, old, space, fill), space)
            new = new if is_return else withdrawn(new, old)
        except _Misfit as error:
            if old.status == "cancelled":
                continue
            raise ValueError(
                f"Trial {old.number} does not fit the new space: {error} Change the space or "
                "cancel the trial. For a new parameter, give its value so far: "
                "fill={name: value}."
            ) from None
        if repr(vars(new)) != repr(vars(old)):  # by repr, as 1 == 1.0
            storage.save(new)


def _restated(storage: Storage, old: Trial, space: Space, fill: Params) -> Trial:
    filling = {name: value for name, value in fill.items() if name not in old.params}
    try:
        if _is_in_dropped_branch(storage, old, space) and not fits(space, old.params | filling):
            return replace(old, in_space=False)  # as it was run, for when the branch returns
        params = space.validate(filling, defaults=old.params)
    except (TypeError, ValueError) as error:
        raise _Misfit(error) from None
    # A result may have overshot the bounds that it was run under, which is no narrowing.
    spaces = storage.spaces[-1:] if old.in_space else storage.spaces
    in_space = all(
        distance <= _beyond(before, old.params).get(name, 0)
        for name, distance in space.beyond(params).items()
        for before in spaces
    )
    new = old.remembered() if old.params.keys() - params.keys() else old
    return replace(new, params=params, in_space=in_space)


def _is_in_dropped_branch(storage: Storage, trial: Trial, space: Space) -> bool:
    """Whether the space lacks the trial's value of a parameter that others have depended on."""
    parents = {name for s in storage.spaces for p in s.values() for name in p.when or ()}
    return any(
        space[name].beyond(space[name].plain(trial.params[name], name))
        for name in parents & trial.params.keys() & space.keys()
    )


def _beyond(space: Space, params: Params) -> dict[str, float]:
    try:
        return space.beyond(params)
    except (TypeError, AttributeError):  # a parameter was of another kind then
        return {}
