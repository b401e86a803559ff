"""Which run evaluates which trial, when runs share a study and any of them may be killed.

A pending trial is in one of three states:

    by hand       attempts == 0                  left alone until it is told
    running       has an owner                   counts toward n_trials
    interrupted   attempts > 0, and no owner     run again before any new point
"""

import math
import time
from dataclasses import replace

from bo_trial import Trial
from gpbo.tuning.notices import notify
from gpbo.tuning.proposer import Draft, Proposer
from gpbo.tuning.running.evaluation import Outcome
from gpbo.tuning.running.owner import Owner
from gpbo.tuning.storage.database import Storage

DEATHS_TO_FAIL = 2
DEATH_TYPE = "ProcessDied"


class Claims:
    """One run's hold on a study's trials, until `close`."""

    def __init__(
        self, storage: Storage, proposer: Proposer, n_trials: float, in_process: bool
    ) -> None:
        self._storage = storage
        self._proposer = proposer
        self._n_trials = n_trials
        self._in_process = in_process
        self.space_is_used_up = False
        with storage.writing():
            self._owner = Owner(storage.path)

    def claim(self, accept_suspect: bool) -> Trial | None:
        """Take an interrupted trial or else a new one; None if there is nothing to start now.

        A suspect is a trial that has seen its process die. If it is next in line and not
        accepted, nothing is started.
        """
        self._recover_from_dead_runs()
        draft: Draft | None = None
        while True:
            with self._storage.writing():
                trials = self._storage.trials
                if sum(t.is_finished or t.owner is not None for t in trials) >= self._n_trials:
                    return None
                if waiting := next(filter(_is_interrupted, trials), None):
                    return self._take(waiting) if accept_suspect or not waiting.deaths else None
                if draft is not None and draft.is_current(self._storage):
                    return self._take(draft.trial)
            draft = self._proposer.draft()
            self.space_is_used_up = draft is None
            if draft is None:
                return None

    def record(self, number: int, outcome: Outcome) -> Trial:
        """Store a result, unless the trial was told or cancelled while it ran."""
        with self._storage.writing():
            trial = self._storage.trials[number]
            if trial.status != "pending":
                return trial
            error = (outcome.raised.message, outcome.raised.type_name) if outcome.raised else ()
            trial = replace(trial, seconds=outcome.seconds).with_result(outcome.value, *error)
            return self._storage.save(trial)

    def record_death(self, number: int) -> Trial:
        """Note that a trial's worker died: it is run again, or fails the second time."""
        with self._storage.writing():
            trial = self._storage.trials[number]
            if trial.owner != self._owner.name:
                return trial
            return self._storage.save(_after_death(trial))

    def others_are_running(self) -> bool:
        """Whether another run held a trial when the study was last read."""
        return any(trial.owner not in (None, self._owner.name) for trial in self._storage.trials)

    def close(self) -> None:
        """Hand back unfinished trials, to be run again with nothing held against them."""
        try:
            with self._storage.writing():
                for trial in self._storage.trials:
                    if trial.owner == self._owner.name:
                        self._storage.save(replace(trial, owner=None))
                self._owner.remove_dead()
        finally:
            self._owner.close()

    def _take(self, trial: Trial) -> Trial:
        running = replace(
            trial,
            owner=self._owner.name,
            in_process=self._in_process,
            attempts=trial.attempts + 1,
            started=time.time(),
        )
        return self._storage.save(running)

    def _recover_from_dead_runs(self) -> None:
        if not self.others_are_running():
            return
        with self._storage.writing():
            for trial in self._storage.trials:
                if trial.owner is not None and not self._owner.sees_alive(trial.owner):
                    # A point that ran in a worker cannot have killed the tuner.
                    freed = _after_death(trial) if trial.in_process else replace(trial, owner=None)
                    self._storage.save(freed)


def _is_interrupted(trial: Trial) -> bool:
    return trial.status == "pending" and trial.attempts > 0 and trial.owner is None


def _after_death(trial: Trial) -> Trial:
    trial = replace(trial, owner=None, deaths=trial.deaths + 1)
    if trial.deaths < DEATHS_TO_FAIL:
        return trial
    error = "The process died twice while evaluating this point (a crash, sys.exit or no memory)."
    notify(f"Trial {trial.number} failed. {error}")
    return trial.with_result(math.nan, error, DEATH_TYPE)
