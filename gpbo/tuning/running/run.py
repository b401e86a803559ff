"""The loop behind `Study.optimize`: keep the workers busy, and store each result as it comes."""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress

from bo_trial import Trial
from gpbo.tuning.notices import notify
from gpbo.tuning.proposer import Proposer
from gpbo.tuning.running.bugs import BugDetector
from gpbo.tuning.running.claims import Claims
from gpbo.tuning.running.evaluation import Job, Objective, Outcome, PortableObjective
from gpbo.tuning.running.workers import Workers, is_lost_worker
from gpbo.tuning.storage.database import Storage

POLL_SECONDS = 1.0  # how often a waiting run looks for trials that another has dropped


class Run:
    """One call of `optimize`. `on_trial` gets each finished trial, and returns True to stop."""

    def __init__(
        self,
        storage: Storage,
        proposer: Proposer,
        workers: Workers,
        objective: Objective,
        n_trials: float,
        timeout: float,
        on_trial: Callable[[Trial], bool],
    ) -> None:
        self._storage = storage
        self._workers = workers
        self._objective = PortableObjective(objective)
        self._deadline = time.monotonic() + timeout
        self._on_trial = on_trial
        self._bugs = BugDetector(storage)
        self._in_flight: dict[Future[Outcome], Trial] = {}
        self._stop_reason: str | None = None
        self._claims = Claims(storage, proposer, n_trials, workers.in_process)

    def execute(self) -> str:
        """Run until there is a reason to stop, and return that reason."""
        with closing(self._claims), closing(self._workers):
            try:
                self._run_trials()
                if self._stop_reason is None and self._claims.others_are_running():
                    time.sleep(POLL_SECONDS)  # a process that was just killed takes a moment to die
                    self._run_trials()
            except KeyboardInterrupt:
                self._stop_reason = "interrupted"
            finally:
                self._save_arrived_results()
        return self._conclude()

    def _run_trials(self) -> None:
        while True:
            self._collect()
            if self._start_one():
                continue
            if not self._in_flight:
                return
            wait(self._in_flight, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED)

    def _start_one(self) -> bool:
        if self._stop_reason is None and time.monotonic() >= self._deadline:
            self._stop_reason = "timeout"
        if self._stop_reason or len(self._in_flight) >= self._workers.count:
            return False
        if self._bugs.suspects_bug():  # a trial still in flight may yet clear the objective
            return False
        # Where jobs die together, a suspect runs alone, so that a second death is its own.
        isolated = self._workers.isolated
        if not isolated and any(trial.deaths for trial in self._in_flight.values()):
            return False
        trial = self._claims.claim(accept_suspect=isolated or not self._in_flight)
        if trial is None:
            return False
        self._bugs.release_locals()
        try:
            self._in_flight[self._workers.submit(Job(self._objective, trial.params))] = trial
        except SystemExit:  # uncounted, this point would end every later run too
            self._claims.record_death(trial.number)
            raise
        return True

    def _collect(self) -> None:
        for future in [future for future in self._in_flight if future.done()]:
            trial = self._store(future)
            if trial.is_finished and self._on_trial(trial):
                self._stop_reason = "callback"

    def _store(self, future: Future[Outcome]) -> Trial:
        number = self._in_flight[future].number
        if future.cancelled():
            raise RuntimeError(
                f"The executor cancelled trial {number}: was it shut down? Every result is kept. "
                "Call again with a working executor to go on."
            )
        error, raised = future.exception(), None
        if error is not None and is_lost_worker(error):
            trial = self._claims.record_death(number)
        else:
            outcome = future.result()
            trial, raised = self._claims.record(number, outcome), outcome.raised
        del self._in_flight[future]
        if trial.is_finished:
            self._storage.refresh()
            self._bugs.observe(trial, raised.exception if raised else None)
        return trial

    def _save_arrived_results(self) -> None:
        """Keep the values that had arrived when Ctrl-C or an error ended the loop.

        A failure is run again instead, since Ctrl-C also kills the programs that trials started.
        """
        for future in list(self._in_flight):
            arrived = future.done() and not future.cancelled() and future.exception() is None
            if arrived and math.isfinite(future.result().value):
                with suppress(OSError):  # the storage itself may be what ended the loop
                    self._store(future)

    def _conclude(self) -> str:
        if self._stop_reason == "interrupted":
            notify("Interrupted. Every result is kept, and the same call goes on from here.")
            if self._bugs.has_only_raised():
                notify(f"All {self._bugs.cancel_streak()} trial(s) had raised, and were cancelled.")
            return self._stop_reason
        others_are_running = self._claims.others_are_running()
        budget_is_spent = self._stop_reason != "callback" and not others_are_running
        if self._bugs.suspects_bug(out_of_trials=budget_is_spent):
            raise self._bugs.error(self._bugs.cancel_streak())
        if self._stop_reason is not None:
            return self._stop_reason
        if self._claims.space_is_used_up:
            notify("Stopping early: every point of the space has been tried or is pending.")
            return "exhausted"
        if others_are_running:
            notify("Another process is running the last trials.")
        return "n_trials"
