"""Tune an expensive objective: `minimize` runs it for you, and a `Study` can be driven by hand.

space = {"rate": Real(1e-5, 1, log=True), "depth": Integer(1, 8)}
study = minimize(objective, space, n_trials=50, seed=0, path="tuning.db")

study = Study(space, path="lab.db", direction="maximize")
trial = study.ask()
study.tell(trial, 0.93)
"""

import copy
import math
import numbers
import os
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from bo_space import Parameter, Params, Space
from bo_trial import Trial, as_info, as_value, unwrapped
from gpbo.tuning import results
from gpbo.tuning.console import ctrl_c, notify
from gpbo.tuning.proposer import Acquisition, MakeSuggester, Proposer, gp_suggester
from gpbo.tuning.results import Recommendation
from gpbo.tuning.running.evaluation import Objective
from gpbo.tuning.running.run import Run, progress_report
from gpbo.tuning.running.workers import choose_workers
from gpbo.tuning.storage.database import Storage, StudyFileError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Recommendation", "SpaceExhausted", "Study", "StudyFileError", "Trial", "minimize"]

FilePath = str | os.PathLike[str]
Callback = Callable[["Study", Trial], object]


class SpaceExhausted(RuntimeError):
    """Raised by `Study.ask` when every point of a finite space is finished or pending."""


class Study:
    """The trials of one objective over one space, and the suggestions that follow from them.

    A call that changes the study is durable when it returns, and changes nothing if it raises.
    If the file fails, a StudyFileError carries every result as `.study`, ready for `save`.

    Args:
        space: a dict of Real, Integer and Choice by name.
        seed: fixes the suggestions. None draws one, or takes the stored study's.
        path: a SQLite file, created or resumed. None keeps the study in memory.
        direction: "minimize" or "maximize".
        acquisition: a JAX function of (Ybest, mean, stdev) to be minimized, like those in
            `bayesopt`. None is log expected improvement.
        suggester: replaces the GP. `suggester(space, seed=, acquisition=)` returns an object whose
            `suggest(X, y, pending, number)` gives the next row of `Space.encode`, or None.

    Attributes:
        stop_reason: why the last `optimize` ended: "n_trials", "exhausted", "timeout",
            "callback" or "interrupted".
    """

    def __init__(
        self,
        space: Mapping[str, Parameter],
        seed: int | None = None,
        path: FilePath | None = None,
        direction: str = "minimize",
        *,
        acquisition: Acquisition | None = None,
        suggester: MakeSuggester = gp_suggester,
    ) -> None:
        space = Space(space)
        if direction not in ("minimize", "maximize"):
            raise ValueError(f"direction must be 'minimize' or 'maximize', not {direction!r}.")
        if acquisition is not None and not callable(acquisition):
            raise TypeError(
                f"acquisition must be a function of (Ybest, mean, stdev), not {acquisition!r}."
            )
        seed = _whole_number("seed", seed, least=0)
        storage = Storage(path)
        storage.create(direction, secrets.randbits(31) if seed is None else seed, [space])
        if direction != storage.direction:
            raise ValueError(
                f"{storage.name} has direction={storage.direction!r}, not {direction!r}. Pass the "
                "stored direction, or use another path."
            )
        if space not in storage.spaces:
            changes = storage.space.differences(space)
            raise ValueError(
                f"{storage.name} has another space: {'; '.join(changes)}. To change it, call "
                "Study.load(path).update_space(space); to start afresh, use another path."
            )
        if changes := space.differences(storage.space):
            notify(f"{storage.name} keeps its updated space: {'; '.join(changes)}.")
        # Our place among the stored spaces, from where a notebook can replay its updates.
        self._place = storage.spaces.index(space) if changes else len(storage.spaces) - 1
        self.direction = direction
        self.seed = storage.seed if seed is None else seed
        self.stop_reason: str | None = None
        self._use(storage, partial(suggester, seed=self.seed, acquisition=acquisition))

    @classmethod
    def load(cls, path: FilePath, *, acquisition: Acquisition | None = None) -> "Study":
        """Open a stored study, with its own space, direction and seed."""
        stored = Storage(path)
        if stored.path is None:
            raise ValueError("A study in memory cannot be loaded. Pass the path of a file.")
        stored.refresh()
        return cls(stored.space, path=path, direction=stored.direction, acquisition=acquisition)

    def save(self, path: FilePath) -> "Study":
        """Write every result to a new file, and return the study that goes on there."""
        with suppress(StudyFileError):  # what was last read is then all there is
            self._storage.refresh()
        return self._copy(path)

    def __repr__(self) -> str:
        trials = self._storage.refresh()
        return f"<Study to {self.direction}: {results.summary(trials, self.direction)}>"

    def optimize(
        self,
        objective: Objective,
        n_trials: int | None = None,
        *,
        n_parallel: int | None = None,
        executor: Executor | None = None,
        timeout: float | None = None,
        callback: Callback | None = None,
        progress: bool = True,
    ) -> "Study":
        """Evaluate suggestions until the study has `n_trials` done or failed trials in all.

        A trial fails if the objective raises, or returns NaN or infinity. If many raise in a row
        they are cancelled, and the exception is raised here. Ctrl-C returns the study as it is.
        An exception that ends the run carries the study as `.study`, so no result is lost with it.

        Args:
            objective: takes a dict of parameters, and returns a number.
            n_trials: may be left out if there is a timeout or a callback.
            n_parallel: the number of trials to keep in flight, by default in local processes.
            executor: runs the trials instead, for example Dask's `client.get_executor()`.
            timeout: seconds after which no trial is started. Running ones are waited for.
            callback: called as `callback(study, trial)` after each trial; returns True to stop.
            progress: whether to show a progress bar.
        """
        _check_run(objective, n_trials, n_parallel, timeout, callback)
        workers = choose_workers(n_parallel, executor)
        self.stop_reason = None
        budget = math.inf if n_trials is None else n_trials
        seconds = math.inf if timeout is None else timeout

        def on_trial(trial: Trial) -> bool:
            show(trial)
            answer = None if callback is None else callback(self, trial.detached())
            return unwrapped(answer) is True  # not just truthy, like the count from file.write

        run = Run(self._storage, self._proposer, workers, objective, budget, seconds, on_trial)
        try:
            with progress_report(self._storage, n_trials, enabled=progress) as show:
                self.stop_reason = run.execute()
        except BaseException as error:
            vars(error)["study"] = self._copy() if isinstance(error, StudyFileError) else self
            if self._storage.path is None:
                error.add_note("The trials so far are in this exception's .study attribute.")
            raise
        return self

    def ask(self) -> Trial:
        """Suggest a point to run by hand. It stays pending until it is told or cancelled."""
        while (draft := self._proposer.draft()) is not None:
            with self._storage.writing():
                if draft.is_current(self._storage):
                    return self._storage.save(draft.trial)
        raise SpaceExhausted(
            "Every point of the space has been tried or is pending. Widen it with update_space, "
            "or record a repeat with add."
        )

    def tell(
        self, trial: Trial | int, value: float, *, params: Params | None = None, info: Any = None
    ) -> Trial:
        """Record the result of a pending trial; NaN or infinity marks it as failed.

        `params` holds the settings that differed from those asked for, and `info` is any JSON.
        """
        value, info = as_value(value), as_info(info)
        with self._storage.writing():
            told = self._find(trial)
            if told.status != "pending":
                state = f"told {told.value}" if told.status == "done" else told.status
                raise ValueError(
                    f"Trial {told.number} is already {state}. To change its result, call "
                    f"correct({told.number}, value=...)."
                )
            if params is not None:
                told = replace(told.remembered(), params=self._valid(params, told.params))
            told = replace(told, info=info, seconds=time.time() - told.started)
            return self._storage.save(told.with_result(value))

    def add(
        self, params: Params, value: float, *, key: str | int | None = None, info: Any = None
    ) -> Trial:
        """Record a result from elsewhere. A known `key` adds nothing, and returns its trial."""
        value, info = as_value(value), as_info(info)
        if not isinstance(key, str | numbers.Integral | None):
            raise TypeError(f"key must be a string or an integer, not {key!r}.")
        key = None if key is None else str(key)
        with self._storage.writing():
            known = next((t for t in self._storage.trials if t.key == key), None)
            if key is not None and known is not None:
                recorded = [known.value, *(version["value"] for version in known.history)]
                if (value if math.isfinite(value) else None) not in recorded:
                    notify(f"Key {key!r} is trial {known.number}; correct() changes its value.")
                return known.detached()
            added = Trial(self._storage.next_number, self._valid(params, {}), key=key, info=info)
            return self._storage.save(added.with_result(value))

    def correct(
        self,
        trial: Trial | int,
        value: float | None = None,
        *,
        params: Params | None = None,
        info: Any = None,
    ) -> Trial:
        """Change what was recorded, keeping the old version in the trial's `history`.

        A value also brings back a cancelled trial.
        """
        if value is None and params is None and info is None:
            raise TypeError("Nothing to correct. Pass value=, params= or info=.")
        with self._storage.writing():
            old = self._find(trial)
            if old.status == "pending":
                raise ValueError(f"Trial {old.number} is pending. Give its result with tell.")
            new = replace(
                old,
                params=self._valid({} if params is None else params, old.params),
                info=old.info if info is None else as_info(info),
            )
            if value is not None:
                new = new.with_result(as_value(value))
            if repr(vars(new)) != repr(vars(old)):  # by repr, as True == 1 and NaN != NaN
                new = self._storage.save(replace(new, history=old.remembered().history))
            return new.detached()

    def cancel(self, trial: Trial | int) -> Trial:
        """Set a trial aside through no fault of its point. Any result stays in its `history`."""
        with self._storage.writing():
            return self._storage.save(self._find(trial).cancelled())

    def update_space(self, space: Mapping[str, Parameter], *, fill: Params | None = None) -> None:
        """Change the space, which must still hold every trial that is not cancelled.

        `fill` gives the value that each new parameter had in the trials so far.
        """
        space, fill = Space(space), fill or {}
        with self._storage.writing():
            spaces = self._storage.spaces
            if space in spaces[self._place + 1 :]:  # a replay of a stored update
                self._place = spaces.index(space, self._place + 1)
                return
            if space == self._storage.space:
                return
            if unknown := [name for name in fill if name not in space]:
                raise ValueError(f"fill names {unknown}, which the new space does not have.")
            for trial in self._storage.trials:
                self._carry_over(trial, space, fill)
            self._storage.save_space(space)
        self._place = len(spaces)

    @property
    def space(self) -> Space:
        """The space in force, as a read-only dict."""
        with self._storage.reading():
            return self._storage.space

    @property
    def trials(self) -> list[Trial]:
        """Every trial, by number."""
        return [trial.detached() for trial in self._storage.refresh()]

    @property
    def pending(self) -> list[Trial]:
        """The trials that await a result."""
        return [t.detached() for t in self._storage.refresh() if t.status == "pending"]

    @property
    def best_trial(self) -> Trial:
        """The done trial with the best value. For a noisy objective, see `recommend`."""
        done = results.require_done(self._storage.refresh())
        return results.best(done, self.direction).detached()

    @property
    def best_value(self) -> float:
        """The best value seen."""
        return cast(float, self.best_trial.value)

    @property
    def best_params(self) -> Params:
        """The point of the best value seen."""
        return self.best_trial.params

    @property
    def tuner_share(self) -> float:
        """The share of the trials' time that went into choosing points, from 0 to 1."""
        return results.tuner_share(self._storage.refresh())

    def recommend(self, level: float = 0.95) -> Recommendation:
        """The tried point with the best posterior mean, and an interval for its true value."""
        trials, space = self.trials, self.space
        with ctrl_c(hold=True):
            return results.recommend(trials, space, self.direction, level)

    def to_frame(self) -> "pd.DataFrame":
        """A table with a row for each trial: its result, its parameters and its timings."""
        return results.to_frame(self.trials, self.space)

    def _use(self, storage: Storage, make_suggester: Callable[[Space], Any]) -> None:
        self._storage, self._proposer = storage, Proposer(storage, make_suggester)
        storage.rescue = self._copy

    def _copy(self, path: FilePath | None = None) -> "Study":
        twin = copy.copy(self)
        twin._use(self._storage.copy(path), self._proposer.make_suggester)
        return twin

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

    def _find(self, trial: Trial | int) -> Trial:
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

    def _valid(self, params: Params, defaults: Params) -> Params:
        try:
            return self._storage.space.validate(params, defaults)
        except ValueError as error:
            raise ValueError(f"{error} Fix the point, or first call update_space.") from None


def minimize(
    objective: Objective,
    space: Mapping[str, Parameter],
    n_trials: int | None = None,
    *,
    seed: int | None = None,
    path: FilePath | None = None,
    direction: str = "minimize",
    acquisition: Acquisition | None = None,
    suggester: MakeSuggester = gp_suggester,
    n_parallel: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Study:
    """Create or resume a `Study`, run `Study.optimize` on it, and return it."""
    _check_run(objective, n_trials, n_parallel, timeout, callback)  # before a file is created
    choose_workers(n_parallel, executor)
    study = Study(space, seed, path, direction, acquisition=acquisition, suggester=suggester)
    return study.optimize(
        objective,
        n_trials,
        n_parallel=n_parallel,
        executor=executor,
        timeout=timeout,
        callback=callback,
        progress=progress,
    )


def _check_run(
    objective: object, n_trials: object, n_parallel: object, timeout: object, callback: object
) -> None:
    if not callable(objective):
        raise TypeError(f"objective must be a function of a dict of parameters, not {objective!r}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (study, trial), not {callback!r}.")
    _whole_number("n_trials", n_trials, least=0)
    _whole_number("n_parallel", n_parallel, least=1)
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
        raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
    if n_trials is None and timeout is None and callback is None:
        raise ValueError("Nothing would end this run. Pass n_trials, a timeout or a callback.")


def _whole_number(name: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)
