"""The loop behind `Study.optimize`: keep the workers busy, store each result, and stop at a bug."""

import math
import time
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from bo_trial import Trial
from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.console import notify
from gpbo.tuning.proposer import Proposer
from gpbo.tuning.running.claims import Claims
from gpbo.tuning.running.evaluation import Evaluation, Job, Objective, PortableObjective
from gpbo.tuning.running.progress import progress_report
from gpbo.tuning.running.workers import Workers, is_lost_worker
from gpbo.tuning.storage.database import Storage, StudyFileError

POLL_SECONDS = 1.0  # how often a waiting run looks for trials that another has dropped


def bug_streak(
    trials: list[Trial], space_size: float, has_returned: bool, is_over: bool
) -> list[Trial]:
    """The latest finished trials if they all raised, and are too many for a failing region.

    They go by number, since in parallel the errors tend to arrive long before the successes.
    """
    finished = [trial for trial in reversed(trials) if trial.is_finished]
    streak = list(takewhile(lambda trial: trial.error_type, finished))
    earlier = finished[len(streak) :]
    if streak and any(trial.error_type == streak[0].error_type for trial in earlier):
        # In a small space, the points that the model avoids are in the end the only ones left.
        limit = math.inf if space_size <= 10 * len(finished) else 15
    elif has_returned:
        limit = 8 if is_over else 15
    else:
        limit = (3 if earlier else 1) if is_over else 8
    return streak if len(streak) >= limit else []


class Run:
    """One call of `optimize`. `should_stop` is asked after each finished trial."""

    def __init__(
        self,
        storage: Storage,
        proposer: Proposer,
        workers: Workers,
        objective: Objective,
        n_trials: int | None,
        timeout: float | None,
        should_stop: Callable[[Trial], bool],
    ) -> None:
        self._storage = storage
        self._proposer = proposer
        self._workers = workers
        self._objective = PortableObjective(objective)
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._n_trials = n_trials
        self._should_stop = should_stop
        budget = math.inf if n_trials is None else n_trials
        self._claims = Claims(storage, proposer, budget, workers.in_process)
        self._in_flight: dict[Future[Evaluation | None], Trial] = {}
        self._stop_reason: str | None = None
        self._show: Callable[[Trial], None]
        self._has_returned = False
        self._exception: BaseException | None = None  # the objective's latest
        self._file_error: StudyFileError | None = None

    def execute(self, progress: bool) -> str:
        """Run until there is a reason to stop, and return that reason."""
        with progress_report(self._storage, self._n_trials, enabled=progress) as self._show:
            return self._run_to_the_end()

    def _run_to_the_end(self) -> str:
        try:
            with ctrl_c(hold=False) as check, self._claims.held(), closing(self._workers):
                try:
                    self._run_trials(check)
                    if self._stop_reason is None and self._claims.others_are_running():
                        time.sleep(POLL_SECONDS)  # a process just killed takes a moment to die
                        self._run_trials(check)
                finally:
                    self._save_arrived_results()
        except KeyboardInterrupt:
            self._stop_reason = "interrupted"
        if self._file_error is not None:
            raise self._file_error
        return self._conclude()

    def _run_trials(self, check_ctrl_c: Callable[[], None]) -> None:
        while True:
            check_ctrl_c()
            try:
                self._workers.end_overdue()
                for future in [future for future in self._in_flight if future.done()]:
                    if (trial := self._store(future)).is_finished:
                        self._show(trial)
                        if self._should_stop(trial):
                            self._stop_reason = "callback"
                if self._start_one(check_ctrl_c):
                    continue
            except StudyFileError as error:
                self._stop_for(error)
            if self._stop_reason and self._workers.can_withdraw:
                self._in_flight = {f: t for f, t in self._in_flight.items() if not f.cancel()}
            if not self._in_flight:
                return
            seconds = min(POLL_SECONDS, self._workers.trial_timeout / 10)
            wait(self._in_flight, timeout=seconds, return_when=FIRST_COMPLETED)

    def _start_one(self, check_ctrl_c: Callable[[], None]) -> bool:
        if self._stop_reason is None and time.monotonic() >= self._deadline:
            self._stop_reason = "timeout"
        if self._stop_reason or len(self._in_flight) >= self._workers.count:
            return False
        if self._bug_streak(is_over=False):  # a trial still in flight may yet clear the objective
            return False
        # Where jobs die together, a suspect runs alone, so that a second death is its own.
        isolated = self._workers.isolated
        if not isolated and any(trial.deaths for trial in self._in_flight.values()):
            return False
        trial = self._claims.claim(accept_suspect=isolated or not self._in_flight)
        if trial is None:
            return False
        # Free what the last traceback holds, such as a model that ran out of GPU memory. Until
        # now, a debugger could still have inspected a bug.
        exception = self._exception
        while exception is not None:
            traceback.clear_frames(exception.__traceback__)
            exception = exception.__context__
        start = time.monotonic()
        job = Job(self._objective, trial.params, self._storage.goal, self._proposer.boundary(trial))
        trial = replace(trial, tuner_seconds=trial.tuner_seconds + time.monotonic() - start)
        check_ctrl_c()
        seconds_left = self._deadline - time.monotonic()
        try:
            self._in_flight[self._workers.submit(job, seconds_left)] = trial
        except SystemExit:  # uncounted, this point would end every later run too
            check_ctrl_c()  # which the objective may have answered with an exit
            self._claims.record_death(trial.number)
            raise
        return True

    def _store(self, future: Future[Evaluation | None]) -> Trial:
        trial, raised = self._in_flight[future], None
        if future.cancelled():
            raise RuntimeError(
                f"The executor cancelled trial {trial.number}: was it shut down? Every result is "
                "kept. Call again with a working executor to go on."
            )
        try:
            if (ended := self._workers.overdue.get(future)) is not None:
                trial = self._claims.record(trial, ended)
            elif is_lost_worker(future.exception()):
                trial = self._claims.record_death(trial.number)
            elif (evaluation := future.result()) is None:
                self._stop_reason = self._stop_reason or "timeout"
            else:
                trial, raised = self._claims.record(trial, evaluation), evaluation.raised
        except StudyFileError as error:  # which holds the result
            self._stop_for(error)
        del self._in_flight[future]
        if trial.is_finished and trial.error_type:
            self._exception = raised.exception if raised else RuntimeError(trial.error)
        elif trial.is_finished:
            self._has_returned = True
        return trial

    def _save_arrived_results(self) -> None:
        """Keep the values that had arrived when Ctrl-C or an error ended the loop.

        A failure is run again instead, since Ctrl-C also kills the programs that trials started.
        """
        for future in list(self._in_flight):
            arrived = future.done() and not future.cancelled() and future.exception() is None
            if arrived and (evaluation := future.result()) and evaluation.is_finite:
                self._store(future)

    def _stop_for(self, error: StudyFileError) -> None:
        if self._file_error is None and not all(future.done() for future in self._in_flight):
            notify(f"{error} Waiting for the trials that are running.")
        self._file_error, self._stop_reason = error, "error"

    def _bug_streak(self, is_over: bool) -> list[Trial]:
        trials = [] if self._exception is None else self._storage.trials
        return bug_streak(trials, self._storage.space.size, self._has_returned, is_over)

    def _cancel_bug_streak(self, is_over: bool) -> int:
        with self._storage.writing():
            return len([self._storage.save(t.cancelled()) for t in self._bug_streak(is_over)])

    def _conclude(self) -> str:
        if self._stop_reason == "interrupted":
            notify("Interrupted. Every result is kept, and the same call goes on from here.")
            only_raised = all(t.error_type for t in self._storage.trials if t.is_finished)
            if only_raised and (count := self._cancel_bug_streak(is_over=True)):
                notify(f"All {count} trial(s) had raised, and were cancelled.")
            return self._stop_reason
        others_are_running = self._claims.others_are_running()
        is_over = self._stop_reason != "callback" and not others_are_running
        if self._exception is not None and (count := self._cancel_bug_streak(is_over)):
            self._exception.add_note(
                f"The objective raised in {count} trial(s) in a row, which looks like a bug. They "
                "were cancelled, and do not count toward n_trials. Fix it and call again; or, if "
                "such points are meant to fail, catch the error and return float('nan')."
            )
            raise self._exception
        if self._stop_reason is not None:
            return self._stop_reason
        if self._claims.space_is_used_up:
            notify("Stopping early: every point of the space has been tried or is pending.")
            return "exhausted"
        if others_are_running:
            notify("Another process is running the last trials.")
        return "n_trials"
