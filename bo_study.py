"""Tune an expensive objective: `minimize` runs it for you, and a `Study` can be driven by hand.

space = {"rate": Real(1e-5, 1, log=True), "depth": Integer(1, 8)}
study = minimize(objective, space, n_trials=50, seed=0, path="tuning.db")

study = Study(space, path="lab.db", direction="maximize")
for trial in study.ask_batch(6):
    study.tell(trial, measure(trial.params))
study.recommend()
"""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from bo_space import Parameter, Params, Space
from bo_trial import Trial, as_block, as_info, as_result, unwrapped
from gpbo.tuning import space_updates
from gpbo.tuning.arguments import check_run, whole_number
from gpbo.tuning.goal import Direction, Ends, Goal, Limits, NoiseStd
from gpbo.tuning.opening import Options, open_study, read_earlier, revise
from gpbo.tuning.proposer import Acquisition, MakeSuggester, Proposer, gp_suggester
from gpbo.tuning.records import Entry, Records, as_key, as_points
from gpbo.tuning.reports import frames, results
from gpbo.tuning.reports.advice import Adviser
from gpbo.tuning.reports.results import Recommendation
from gpbo.tuning.running.by_hand import ByHand
from gpbo.tuning.running.claims import as_they_stand
from gpbo.tuning.running.evaluation import Objective
from gpbo.tuning.running.run import Run
from gpbo.tuning.running.workers import choose_workers
from gpbo.tuning.space.domain import Rule
from gpbo.tuning.storage.database import Storage, StudyFileError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Recommendation", "SpaceExhausted", "Study", "StudyFileError", "Trial", "minimize"]

FilePath = str | os.PathLike[str]
Callback = Callable[["Study", Trial], object]
Measured = float | Mapping[str, float]
Block = str | int | date | None


class SpaceExhausted(RuntimeError):
    """Raised by `Study.ask` when every point of a finite space is finished or pending."""


class Study:
    """The trials of an objective over a space, and the suggestions that follow from them.

    A call that changes the study is durable when it returns, and changes nothing if it raises.
    If the file fails, a StudyFileError carries every result as `.study`, ready for `save`.
    With a file, an option other than `direction` takes its stored value if it is left out.

    Args:
        space: a dict of Real, Integer, Choice and Mixture by name, or Candidates.
        seed: fixes the suggestions. None draws one.
        path: a SQLite file, created or resumed. None keeps the study in memory.
        direction: "minimize", "maximize" or a value to hit; or a dict of up to four by outcome.
        allowed: a rule known in advance, which takes a point and says whether it can be tried.
        limits: the (low, high) that measured outcomes must lie within, by name; None is no limit.
        noise_std: the least scatter of one measurement, or a dict of them by outcome.
        outcome_range: the (low, high) that the outcome can be at all, or a dict of them.
        max_steps: the step from which no trial is stopped; by default the most that one had.
        earlier: related studies or their paths, whose results are copied to teach the model.
        start: points to try first, unless the study has had them.
        acquisition: a JAX function of (Ybest, mean, stdev) to be minimized, like those in
            `bayesopt`. None is log expected improvement.
        suggester: replaces the GP. `suggester(space, seed=, acquisition=)` returns an object whose
            `suggest(X, y, pending, number)` gives the next row of `Space.encode`, or None.

    Attributes:
        stop_reason: why the last `optimize` ended: "n_trials", "exhausted", "timeout",
            "callback" or "interrupted".
        adviser: holds the models behind `recommend`, `predict` and the plots.
    """

    def __init__(
        self,
        space: Mapping[str, Parameter],
        seed: int | None = None,
        path: FilePath | None = None,
        direction: Direction = "minimize",
        *,
        allowed: Rule | None = None,
        limits: Limits | None = None,
        noise_std: NoiseStd | None = None,
        outcome_range: Ends | Limits | None = None,
        max_steps: int | None = None,
        earlier: Iterable["Study | FilePath"] | None = None,
        start: Iterable[Params] = (),
        acquisition: Acquisition | None = None,
        suggester: MakeSuggester = gp_suggester,
    ) -> None:
        start = as_points(start, space := Space.of(space))
        Goal(direction).check_acquisition(acquisition)
        seed = None if seed is None else whole_number("seed", seed, least=0)
        stored = None
        if earlier is not None:
            is_one = isinstance(earlier, Study | str | os.PathLike) or hasattr(earlier, "keys")
            studies: Any = [earlier] if is_one else earlier
            stored = [read_earlier(it._storage if isinstance(it, Study) else it) for it in studies]
        options = Options(seed, allowed, limits, noise_std, outcome_range, max_steps, stored)
        storage = open_study(path, space, direction, options, start)
        self._place = space_updates.place_of(storage, space)
        self.direction = copy.copy(storage.goal.direction)
        self.seed = storage.settings.seed if seed is None else seed
        self.stop_reason: str | None = None
        self._use(storage, partial(suggester, seed=self.seed, acquisition=acquisition), allowed)

    @classmethod
    def load(cls, path: FilePath, **options: Any) -> "Study":
        """Open a stored study, with its own space and direction. `options` are those of Study."""
        stored = Storage(path)
        if stored.path is None:
            raise ValueError("A study in memory cannot be loaded. Pass the path of a file.")
        stored.refresh()
        return cls(stored.space, path=path, **{"direction": stored.goal.direction} | options)

    def save(self, path: FilePath) -> "Study":
        """Write every result to a new file, and return the study that goes on there."""
        with suppress(StudyFileError):  # what was last read is then all there is
            self._storage.refresh()
        return self._copy(path)

    def __getstate__(self) -> dict[str, Any]:
        """The versioned saved form stands in for the machinery, whose modules may move."""
        saved = self._storage.saved(), self._proposer.make_suggester, self._proposer.rule
        machinery = "_storage", "_records", "_proposer", "_by_hand", "adviser"
        return {k: v for k, v in vars(self).items() if k not in machinery} | {"_saved": saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An older pickle holds the machinery itself.
        saved = vars(self).pop("_saved", None) or self.__getstate__()["_saved"]
        self._use(Storage.restored(saved[0]), *saved[1:])

    def __repr__(self) -> str:
        trials, goal = as_they_stand(self._storage), self._storage.goal
        return f"<Study to {results.aims(goal)}: {results.summary(trials, goal)}>"

    def optimize(
        self,
        objective: Objective,
        n_trials: int | None = None,
        *,
        n_parallel: int | None = None,
        executor: Executor | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        max_steps: int | None = None,
        start: Iterable[Params] = (),
        callback: Callback | None = None,
        progress: bool = True,
    ) -> "Study":
        """Evaluate suggestions until the study has `n_trials` finished trials in all.

        A trial fails if the objective raises, or returns NaN or infinity. If many raise in a row
        they are cancelled, and the exception is raised here. Ctrl-C returns the study as it is.
        An exception that ends the run carries the study as `.study`, so no result is lost with it.

        Args:
            objective: takes a dict of parameters, and returns a number or a dict of outcomes.
                A generator yields one after each step, and is stopped if it is not worth the rest.
            n_trials: may be left out if there is a timeout or a callback.
            n_parallel: the number of trials to keep in flight, by default in local processes.
            executor: runs the trials instead, for example Dask's `client.get_executor()`.
            timeout: seconds after which no trial is started. Running ones are waited for.
            trial_timeout: seconds after which a trial is ended, and fails. It needs local workers.
            max_steps, start: as for the study itself.
            callback: called as `callback(study, trial)` after each trial; returns True to stop.
            progress: whether to show a progress bar.
        """
        check_run(objective, n_trials, n_parallel, timeout, trial_timeout, callback)
        workers = choose_workers(n_parallel, executor, trial_timeout)
        if (points := as_points(start, self.space)) or max_steps is not None:
            revise(self._storage, Options(rule=self._proposer.rule, max_steps=max_steps), points)
        self.stop_reason = None

        def should_stop(trial: Trial) -> bool:
            answer = None if callback is None else callback(self, trial.detached())
            return unwrapped(answer) is True  # not just truthy, like the count from file.write

        run = Run(self._storage, self._proposer, workers, objective, n_trials, timeout, should_stop)
        try:
            self.stop_reason = run.execute(progress)
        except BaseException as error:
            vars(error)["study"] = self._copy() if isinstance(error, StudyFileError) else self
            if self._storage.path is None:
                error.add_note("The trials so far are in this exception's .study attribute.")
            raise
        return self

    def ask(self, fixed: Params | None = None) -> Trial:
        """The first queued point, or else a suggestion. It is pending until told or cancelled.

        `fixed` has the values of factors that are given, for which the others are chosen.
        """
        return self.ask_batch(1, fixed)[0]

    def ask_batch(
        self, size: int, fixed: Params | None = None, *, same: Iterable[str] = ()
    ) -> list[Trial]:
        """Trials to run together, each chosen knowing the others; fewer if the space runs out.

        They all have the `fixed` values, and share one for each parameter that `same` names.
        """
        whole_number("size", size, least=1)
        same = [same] if isinstance(same, str) else list(same)
        if same:
            self.space.require_names(same)
        if batch := self._by_hand.ask_batch(size, self._checked(fixed), same):
            return batch
        raise SpaceExhausted(
            f"Every point of the space{f' at {fixed}' if fixed else ''} has been tried or is "
            "pending. Widen it with update_space, repeat a point with enqueue, or give the study "
            "noise_std to let it choose repeats."
        )

    def enqueue(self, params: Params) -> Trial:
        """Have `ask` or `optimize` take this point before any suggestion, even as a repeat."""
        with self._storage.writing():
            return self._records.enqueue([params], once=False)[0]

    def report(self, trial: Trial | int, value: Measured) -> bool:
        """Add one step to a pending trial's curve. True advises stopping it; `tell` ends it."""
        return self._by_hand.report(trial, as_result(value))

    def tell(
        self,
        trial: Trial | int,
        value: Measured | None = None,
        *,
        params: Params | None = None,
        info: Any = None,
        block: Block = None,
        stopped: bool | None = None,
    ) -> Trial:
        """Record a pending trial's number or dict of outcomes; NaN or infinity marks it as failed.

        Args:
            trial: the trial, or its number.
            value: by default the last step that it reported.
            params: the settings that differed from those asked for.
            info: any JSON.
            block: the day or the batch, whose results have an offset in common.
            stopped: whether it ended early; by default, whether the last `report` advised that.
        """
        result = None if value is None else as_result(value)
        fields = {"info": as_info(info), "block": as_block(block)}
        return self._by_hand.tell(trial, result, params, stopped, **fields)

    def add(
        self,
        params: Params,
        value: Measured,
        *,
        key: str | int | None = None,
        info: Any = None,
        block: Block = None,
    ) -> Trial:
        """Record a result from elsewhere. A known `key` adds nothing, and returns its trial."""
        entry = Entry(params, as_result(value), as_key(key), as_info(info), as_block(block))
        with self._storage.writing():
            return self._records.add([entry])[0]

    def add_frame(
        self,
        frame: "pd.DataFrame",
        value: str | Mapping[str, str] | None = None,
        *,
        key: str | None = None,
        block: str | None = None,
    ) -> list[Trial]:
        """`add` each row of a table: all of them, or none if one is wrong.

        Parameters and outcomes are read from the columns of their names. `value` names the
        objective's column, or is a dict of columns by outcome. `key` and `block` name columns.
        """
        entries = frames.Sheet(frame).entries(self.space, self._storage.goal, value, key, block)
        with self._storage.writing():
            return self._records.add(entries)

    def correct(
        self,
        trial: Trial | int,
        value: Measured | None = None,
        *,
        params: Params | None = None,
        info: Any = None,
        block: Block = None,
    ) -> Trial:
        """Change what was recorded, keeping the old version in the trial's `history`.

        A dict need hold only the outcomes that change. A value also brings back a cancelled trial.
        """
        if value is None and params is None and info is None and block is None:
            raise TypeError("Nothing to correct. Pass value=, params=, info= or block=.")
        result = None if value is None else as_result(value)
        with self._storage.writing():
            return self._records.correct(
                trial, result, params, info=as_info(info), block=as_block(block)
            )

    def cancel(self, trial: Trial | int) -> Trial:
        """Set a trial aside through no fault of its point. Any result stays in its `history`."""
        with self._storage.writing():
            return self._storage.save(self._records.find(trial).cancelled())

    def update_space(self, space: Mapping[str, Parameter], *, fill: Params | None = None) -> None:
        """Change the space. A result that it is narrowed past is kept, but cannot be the best.

        `fill` gives the value that each new parameter had in the trials so far.
        """
        space = Space.of(space)
        self._place = space_updates.update(self._storage, self._records, space, fill, self._place)

    @property
    def space(self) -> Space:
        """The space in force, as a read-only dict."""
        with self._storage.reading():
            return self._storage.space

    @property
    def goal(self) -> Goal:
        """The `direction`, `limits`, `noise_std` and `outcome_range` in force."""
        with self._storage.reading():
            return replace(self._storage.goal)

    @property
    def trials(self) -> list[Trial]:
        """Every trial, by number."""
        return [trial.detached() for trial in as_they_stand(self._storage)]

    @property
    def pending(self) -> list[Trial]:
        """The trials that await a result."""
        return [t.detached() for t in as_they_stand(self._storage) if t.status == "pending"]

    @property
    def best_trial(self) -> Trial:
        """The best result within the limits and the rule. With noise, see `recommend`."""
        return results.best(self._storage.refresh(), self._storage.goal).detached()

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

    def pareto(self) -> list[Trial]:
        """The trials within the limits that no other beats, best in the first objective first."""
        return [t.detached() for t in results.pareto(self._storage.refresh(), self._storage.goal)]

    def recommend(self, level: float = 0.95, *, fixed: Params | None = None) -> Recommendation:
        """The tried point with the best posterior mean, and an interval for its true value.

        It is chosen among those within the limits with probability `level`, if there are any.
        With `fixed` values it is the best point that has them, which may never have been tried.
        """
        return self.adviser.recommend(level, self._checked(fixed))

    def predict(
        self, points: Any, *, outcome: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """The noise-free `mean`, `std`, `low` and `high` at a point, a list of them, or a table."""
        return self.adviser.predict(points, outcome, level)

    def expected_gain(self, fixed: Params | None = None) -> float:
        """What one more trial is expected to add to `recommend`, in the objective's units."""
        return self.adviser.expected_gain(self._checked(fixed))

    def to_frame(self) -> "pd.DataFrame":
        """A table with a row for each trial: its result, its parameters and its timings."""
        trials, settings = self.trials, self._storage.settings
        return frames.to_frame(trials, self._storage.space, settings.goal, settings.has_rule)

    def _checked(self, fixed: Params | None) -> Params:
        return {} if fixed is None else self.space.validate_some(fixed)

    def _use(self, storage: Storage, make_suggester: MakeSuggester, rule: Rule | None) -> None:
        self._storage, self._records = storage, Records(storage, rule)
        self._proposer = Proposer(storage, make_suggester, rule)
        self._by_hand = ByHand(storage, self._records, self._proposer)
        self.adviser = Adviser(storage, self._proposer)
        storage.rescue = self._copy

    def _copy(self, path: FilePath | None = None) -> "Study":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._use(self._storage.copy(path), self._proposer.make_suggester, self._proposer.rule)
        return twin


def minimize(
    objective: Objective,
    space: Mapping[str, Parameter],
    n_trials: int | None = None,
    *,
    n_parallel: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Create or resume `Study(space, **options)`, run `Study.optimize` on it, and return it."""
    # Before a file is created.
    check_run(objective, n_trials, n_parallel, timeout, trial_timeout, callback)
    choose_workers(n_parallel, executor, trial_timeout)
    return Study(space, **options).optimize(
        objective,
        n_trials,
        n_parallel=n_parallel,
        executor=executor,
        timeout=timeout,
        trial_timeout=trial_timeout,
        callback=callback,
        progress=progress,
    )
