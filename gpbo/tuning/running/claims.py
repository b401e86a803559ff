"""Which run evaluates which trial, when runs share a study and any of them may be killed.

A pending trial is in one of four states:

    by hand       attempts == 0                  left alone until it is told
    queued        marked so                      run before any new point
    running       has an owner                   counts toward n_trials
    interrupted   attempts > 0, and no owner     run again before any new point

An owner's sign of life is a lock on an empty file, which the operating system drops the moment
its process dies, and not before. Unlike a heartbeat it holds while the process is suspended, and
unlike a process id it is never reused. Only a killed run leaves its file behind.
"""

import glob
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from bo_trial import Trial
from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.console import notify
from gpbo.tuning.proposer import Draft, Proposer
from gpbo.tuning.running.evaluation import Evaluation
from gpbo.tuning.storage.database import Storage

DEATHS_TO_FAIL = 2
DEATH_TYPE = "ProcessDied"

_OWNERS_HERE: set[str] = set()  # a study in memory has no file to lock


class Claims:
    """One run's hold on a study's trials, within `held`."""

    def __init__(
        self, storage: Storage, proposer: Proposer, n_trials: float, in_process: bool
    ) -> None:
        self._storage = storage
        self._proposer = proposer
        self._n_trials = n_trials
        self._in_process = in_process
        self._owner = f"{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self.space_is_used_up = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Show life, and at the end hand back unfinished trials with nothing held against them."""
        with ExitStack() as stack:
            # Runs take and seek locks only while writing, so none is seen before it is held.
            with self._storage.writing(), ctrl_c(hold=True):
                _OWNERS_HERE.add(self._owner)
                stack.callback(_OWNERS_HERE.discard, self._owner)
                if self._storage.path is not None:
                    file = _lock_file(self._storage.path, self._owner)
                    stack.callback(_remove, file)
                    stack.enter_context(_lock(file))
            stack.callback(self._free_trials, own=True)
            yield

    def claim(self, accept_suspect: bool) -> Trial | None:
        """Take a waiting trial or else a new one; None if there is nothing to start now.

        A suspect is a trial that has seen its process die. If it is next in line and not
        accepted, nothing is started.
        """
        if self.others_are_running():
            self._free_trials(own=False)
        draft: Draft | None = None
        while True:
            with self._storage.writing():
                trials = self._storage.trials
                if sum(t.is_finished or t.owner is not None for t in trials) >= self._n_trials:
                    return None
                if waiting := next((trial for trial in trials if trial.is_waiting), None):
                    return self._take(waiting) if accept_suspect or not waiting.deaths else None
                if draft is not None and draft.is_current(self._storage):
                    return self._take(draft.trial)
            draft = self._proposer.draft()
            self.space_is_used_up = draft is None
            if draft is None:
                return None

    def record(self, claimed: Trial, evaluation: Evaluation) -> Trial:
        """Store a result, unless the trial was told or cancelled while it ran."""
        with self._storage.writing():
            trial, raised = self._storage.numbered[claimed.number], evaluation.raised
            if trial.status != "pending":
                return trial
            error = (raised.message, raised.type_name) if raised else ()
            trial = replace(
                trial,
                seconds=evaluation.seconds,
                tuner_seconds=claimed.tuner_seconds,
                curve=evaluation.curve,
            )
            if not evaluation.timed_out:
                return self._storage.save(
                    self._storage.goal.ended(
                        trial, evaluation.result, *error, stopped=evaluation.stopped
                    )
                )
            cause = f"It was ended after {evaluation.seconds:.1f} s, by trial_timeout."
            notify(f"Trial {trial.number} failed. {cause}")
            return self._storage.save(trial.failed(cause))

    def record_death(self, number: int) -> Trial:
        """Note that a trial's worker died: it is run again, or fails the second time."""
        with self._storage.writing():
            trial = self._storage.numbered[number]
            return self._storage.save(_after_death(trial)) if trial.owner == self._owner else trial

    def others_are_running(self) -> bool:
        """Whether another run held a trial when the study was last read."""
        return any(trial.owner not in (None, self._owner) for trial in self._storage.trials)

    def _take(self, trial: Trial) -> Trial:
        trial = replace(trial.handed_out(), attempts=trial.attempts + 1)
        return self._storage.save(replace(trial, owner=self._owner, in_process=self._in_process))

    def _free_trials(self, own: bool) -> None:
        """Take back the trials of runs that have ended, and delete the files of killed ones."""
        with self._storage.writing():
            alive, killed = set(_OWNERS_HERE), {}
            if (path := self._storage.path) is not None:
                pattern = f"{glob.escape(path.name)}-[0-9]*-{'[0-9a-f]' * 12}.lock"
                files = {f.stem[len(path.name) + 1 :]: f for f in path.parent.glob(pattern)}
                killed = {owner: file for owner, file in files.items() if not _is_locked(file)}
                alive = files.keys() - killed.keys()
            for trial in self._storage.trials:
                is_ending = own if trial.owner == self._owner else trial.owner not in alive
                if trial.owner is not None and is_ending:
                    # A point that ran in a worker cannot have killed the tuner.
                    died = trial.owner in killed and trial.in_process
                    self._storage.save(_after_death(trial) if died else replace(trial, owner=None))
        for file in killed.values():
            _remove(file)


def as_they_stand(storage: Storage) -> list[Trial]:
    """The trials now, with no owner that has died. The next run stores that."""
    trials = storage.refresh()
    owners = {trial.owner for trial in trials if trial.owner is not None} - _OWNERS_HERE
    dead = {owner for owner in owners if not _is_alive(storage.path, owner)}
    return [replace(trial, owner=None) if trial.owner in dead else trial for trial in trials]


def _is_alive(path: Path | None, owner: str) -> bool:
    """Of an owner that a trial names, and whose lock therefore was taken before."""
    if path is None or not (file := _lock_file(path, owner)).exists():
        return False
    if _is_locked(file):
        return True
    with suppress(OSError):  # testing it deletes it on Windows, but it is the record of a death
        file.touch()
    return False


def _lock_file(path: Path, owner: str) -> Path:
    return Path(f"{path}-{owner}.lock")


def _lock(file: Path) -> BaseFileLock:
    # It survives a copy of the folder, unlike SQLite's locks, and filelock closes it in a forked
    # child. The mode lets other users of the study test it.
    return FileLock(file, timeout=0, mode=0o666)


def _is_locked(file: Path) -> bool:
    with suppress(OSError), _lock(file):  # filelock's Timeout is an OSError
        return False
    return True


def _remove(file: Path) -> None:
    with suppress(OSError):  # it may be gone, or another user's
        file.unlink()


def _after_death(trial: Trial) -> Trial:
    trial = replace(trial, owner=None, deaths=trial.deaths + 1)
    if trial.deaths < DEATHS_TO_FAIL:
        return trial
    error = "The process died twice while evaluating this point (a crash, sys.exit or no memory)."
    notify(f"Trial {trial.number} failed. {error}")
    return trial.failed(error, DEATH_TYPE)
