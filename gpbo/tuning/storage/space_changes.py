"""Changing a study's space, in a way that a notebook can replay from the top.

A study remembers every space that it has had. Opening it with an earlier one, and then repeating
the updates that followed, leaves the latest in force.
"""

from dataclasses import replace

from bo_space import Params, Space
from bo_trial import Trial
from gpbo.tuning.notices import notify
from gpbo.tuning.storage.database import Storage


class SpaceChanges:
    """One Study object's place in the stored list of spaces."""

    def __init__(self, storage: Storage, opened_with: Space) -> None:
        self._storage = storage
        if opened_with == storage.space:
            self._place = len(storage.spaces) - 1
        elif opened_with in storage.spaces:
            self._place = storage.spaces.index(opened_with)
            changes = "; ".join(opened_with.differences(storage.space))
            notify(f"{storage.name} keeps its updated space: {changes}.")
        else:
            raise ValueError(
                f"{storage.name} has another space: "
                f"{'; '.join(storage.space.differences(opened_with))}. To change it, call "
                "Study.load(path).update_space(space); to start afresh, use another path."
            )

    def update(self, space: Space, fill: Params) -> None:
        """Put `space` in force, unless this only replays a stored update."""
        with self._storage.writing():
            spaces = self._storage.spaces
            if space in spaces[self._place + 1 :]:
                self._place = spaces.index(space, self._place + 1)
                return
            if space == self._storage.space:
                return
            if unknown := [name for name in fill if name not in space]:
                raise ValueError(f"fill names {unknown}, which the new space does not have.")
            for trial in self._storage.trials:
                self._carry_over(trial, space, fill)
            self._storage.save_space(space)
            place = len(spaces)
        self._place = place

    def _carry_over(self, trial: Trial, space: Space, fill: Params) -> None:
        try:
            params = space.validate(trial.params, defaults=fill)
        except (TypeError, ValueError) as error:
            if trial.status == "cancelled":
                return
            raise ValueError(
                f"Trial {trial.number} does not fit the new space: {error} Keep its point inside "
                "or cancel it. For a new parameter, give its value so far: fill={name: value}."
            ) from None
        if repr(params) != repr(trial.params):  # by repr, as 1 == 1.0
            self._storage.save(replace(trial, params=params))
