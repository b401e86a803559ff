"""Our suggestions inside an Optuna study. Needs the extra `gpbo[optuna]`.

study = optuna.create_study(sampler=bo_optuna.Sampler(seed=0))
"""

import math
import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from bo_space import Choice, Integer, Parameter, Params, Real, Space
from gpbo.tuning.console import ctrl_c
from gpbo.tuning.proposer import Acquisition, MakeSuggester, gp_suggester

Distributions = dict[str, BaseDistribution]

# Optuna learns a trial's parameters one call at a time. The whole suggestion is kept under this
# name, so that other threads and processes can stay away from it at once.
SUGGESTION_ATTRIBUTE = "gpbo:suggestion"


class Sampler(BaseSampler):
    """An Optuna sampler for one objective, in either direction.

    The GP chooses the parameters that every complete trial has, with the same distribution. It
    learns to avoid failed trials, and takes a pruned one as no better than the median.

    Args:
        seed: fixes the suggestions.
        acquisition, suggester: as for `bo_study.Study`.
        independent_sampler: chooses the first trial, and conditional parameters. The default is
            Optuna's TPE, one parameter at a time.
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        acquisition: Acquisition | None = None,
        independent_sampler: BaseSampler | None = None,
        suggester: MakeSuggester = gp_suggester,
    ) -> None:
        seed = secrets.randbits(31) if seed is None else seed
        self._make_suggester = partial(suggester, seed=seed, acquisition=acquisition)
        self._independent = independent_sampler or TPESampler(seed=seed, multivariate=False)
        self._lock = threading.Lock()
        self._history: _History | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_history": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        if len(study.directions) > 1:
            raise ValueError("bo_optuna.Sampler takes one objective. Try Optuna's NSGAIISampler.")
        trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        # Until one completes, the trials that stopped early are all there is to go by.
        trials = trials or study.get_trials(False, states=[TrialState.PRUNED, TrialState.FAIL])
        if not trials:
            return {}
        return {
            name: distribution
            for name, distribution in sorted(trials[0].distributions.items())
            if not distribution.single()
            and all(other.distributions.get(name) == distribution for other in trials)
        }

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock, ctrl_c(hold=True):
            if self._history is None or self._history.subject != (study.study_name, search_space):
                self._history = _History(study.study_name, search_space, self._make_suggester)
            point = self._history.suggest(study, trial.number)
            # Optuna's own samplers store their notes this way; there is no public call for it.
            study._storage.set_trial_system_attr(trial._trial_id, SUGGESTION_ATTRIBUTE, point)
        return {name: search_space[name].to_external_repr(value) for name, value in point.items()}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        self._independent.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        self._independent.reseed_rng()  # our own draws differ already, by trial number


class _History:
    """One study's trials as rows, and their suggester. Points are in Optuna's internal floats."""

    def __init__(self, name: str, distributions: Distributions, make: MakeSuggester) -> None:
        self.subject = (name, distributions)
        self._distributions = distributions
        self._space = Space({name: _parameter(d) for name, d in distributions.items()})
        self._suggester = make(self._space)
        self._finished_rows: dict[tuple[int, datetime | None], np.ndarray | None] = {}

    def suggest(self, study: optuna.Study, number: int) -> Params:
        """The next point; empty if a finite space is used up, since Optuna goes on regardless."""
        finished, rows, pending = [], [], []
        for trial in study.get_trials(deepcopy=False):
            if trial.state.is_finished():
                key = (trial.number, trial.datetime_start)  # a new study may reuse name and number
                if key not in self._finished_rows:
                    self._finished_rows[key] = self._row(trial)
                if self._finished_rows[key] is not None:
                    finished.append(trial)
                    rows.append(self._finished_rows[key])
            elif trial.number != number and (row := self._row(trial)) is not None:
                pending.append(row)
        shape = (-1, len(self._space.free_names))
        X, X_pending = np.array(rows).reshape(shape), np.array(pending).reshape(shape)
        row = self._suggester.suggest(X, _losses(finished, study.direction), X_pending, number)
        return {} if row is None else self._space.decode(row)

    def _row(self, trial: FrozenTrial) -> np.ndarray | None:
        """None for a trial that lacks a parameter, or was enqueued outside the space."""
        suggestion = trial.system_attrs.get(SUGGESTION_ATTRIBUTE, {})
        with suppress(KeyError, TypeError, ValueError):
            point = {
                name: distribution.to_internal_repr(trial.params[name])
                if name in trial.params
                else suggestion[name]
                for name, distribution in self._distributions.items()
            }
            return self._space.encode(point)
        return None


def _parameter(distribution: BaseDistribution) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(range(len(distribution.choices)))  # indices, as Optuna allows any object
    if isinstance(distribution, IntDistribution):
        return Integer(distribution.low, distribution.high, distribution.log, distribution.step)
    assert isinstance(distribution, FloatDistribution)
    return Real(distribution.low, distribution.high, distribution.log, distribution.step)


def _losses(finished: list[FrozenTrial], direction: StudyDirection) -> np.ndarray:
    """The values to be minimized, with NaN where a trial has no finite one."""
    values = np.array([math.nan if trial.value is None else trial.value for trial in finished])
    losses = np.where(np.isfinite(values), values, math.nan)
    if direction == StudyDirection.MAXIMIZE:
        losses = -losses
    # A pruned trial's value is from part of the way through, and may flatter it.
    pruned = np.array([trial.state == TrialState.PRUNED for trial in finished], bool)
    complete = losses[~pruned & np.isfinite(losses)]
    if complete.size:
        losses[pruned] = np.maximum(losses[pruned], np.median(complete))
    return losses
