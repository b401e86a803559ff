"""Trials that the user runs: handing them out, following their steps, and taking their results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from bo_trial import Result, Trial
from gpbo.tuning.curves import Boundary, has_diverged
from gpbo.tuning.proposer import Proposer
from gpbo.tuning.records import Records
from gpbo.tuning.space.encoding import Params
from gpbo.tuning.storage.database import Storage


class ByHand:
    """The calls of `Study` of the same names, on checked arguments."""

    def __init__(self, storage: Storage, records: Records, proposer: Proposer) -> None:
        self._storage = storage
        self._records = records
        self._proposer = proposer
        self._latest: tuple[object, dict[int, Boundary | None]] = None, {}

    def ask(self, fixed: Params) -> Trial | None:
        """None if no point is left at the `fixed` values."""

        def is_due(trial: Trial) -> bool:
            agrees = all(trial.params.get(name, it) == it for name, it in fixed.items())
            return trial.queued and trial.is_waiting and agrees

        while any(map(is_due, self._storage.refresh())):
            with self._storage.writing():
                if queued := next(filter(is_due, self._storage.trials), None):
                    return self._storage.save(queued.handed_out())
        while (draft := self._proposer.draft(fixed)) is not None:
            with self._storage.writing():
                if draft.is_current(self._storage):
                    self._records.warn_of([draft.trial] if fixed else [])
                    return self._storage.save(draft.trial)
        return None

    def ask_batch(self, size: int, fixed: Params, same: Iterable[str]) -> list[Trial]:
        """The first trial that has a parameter of `same` fixes it for the others."""
        batch: list[Trial] = []
        while len(batch) < size and (trial := self.ask(fixed)):
            batch.append(trial)
            fixed = {name: trial.params[name] for name in same if name in trial.params} | fixed
        return batch

    def report(self, trial: Trial | int, result: Result) -> bool:
        """The model runs first, with the file unlocked."""
        with self._storage.reading():
            running, step = self._pending(trial), self._storage.goal.of_step(result)
        boundary = self._boundary(running)
        with self._storage.writing():
            curve = [*(running := self._pending(trial)).curve, step]
            advice = has_diverged(curve) or (boundary is not None and boundary.is_crossed(curve))
            outcomes = result if isinstance(result, dict) else {}
            self._storage.save(
                replace(running, curve=curve, outcomes=outcomes, stop_advised=advice)
            )
        return advice

    def tell(
        self,
        trial: Trial | int,
        result: Result | None,
        params: Params | None,
        stopped: bool | None,
        **fields: Any,
    ) -> Trial:
        """`fields` are those of the trial."""
        with self._storage.writing():
            told, goal = self._pending(trial), self._storage.goal
            if not told.curve and (result is None or stopped):
                raise TypeError(
                    f"Trial {told.number} has reported no step. Give its value, as one number or "
                    "a dict of them, or cancel it."
                )
            result = (told.outcomes or told.curve[-1]) if result is None else result
            stopped = told.stop_advised if stopped is None else stopped
            if not stopped:
                goal.require(result)
            elif not isinstance(result, dict) and result != told.curve[-1]:
                result = {goal.names[0]: result}  # which the trial keeps, though it has no value
            if params is not None:
                told = self._records.moved(told.remembered(), params)
            told = replace(told, seconds=told.now() - told.started, **fields)
            return self._storage.save(goal.ended(told, result, stopped=stopped))

    def _boundary(self, trial: Trial) -> Boundary | None:
        """Worked out once for each state of the results, and not at every step."""
        storage = self._storage
        state = [it for it in storage.trials if it.is_finished], storage.space, storage.settings
        if state != self._latest[0]:
            self._latest = state, {}
        if trial.number not in (boundaries := self._latest[1]):
            boundaries[trial.number] = self._proposer.boundary(trial)
        return boundaries[trial.number]

    def _pending(self, trial: Trial | int) -> Trial:
        if (found := self._records.find(trial)).status == "pending":
            return found
        state = f"told {found.outcomes or found.value}" if found.status == "done" else found.status
        raise ValueError(
            f"Trial {found.number} is already {state}. To change its result, call "
            f"correct({found.number}, value=...)."
        )
