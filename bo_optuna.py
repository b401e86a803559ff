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
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from bo_space import Choice, Integer, Parameter, Params, Real, Space
from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.conditions import MOST_VALUES, Declarations, Declared, Variant, variants
from gpbo.tuning.context import Context, Curves, with_stand_ins
from gpbo.tuning.goal import Goal
from gpbo.tuning.proposer import Acquisition, MakeSuggester, gp_suggester, informed, suggester_for

Distributions = dict[str, BaseDistribution]
_Key = tuple[int, datetime | None]

# Optuna learns a trial's parameters one call at a time. The whole suggestion is kept under this
# name, so that other threads and processes can stay away from it at once.
SUGGESTION_ATTRIBUTE = "gpbo:suggestion"


class Sampler(BaseSampler):
    """An Optuna sampler for one to four objectives, under any `trial.set_constraint`.

    The GP chooses every parameter that an earlier trial has had, within its latest range, and
    works out which of them depend on a choice. It learns to avoid failed trials, and learns from
    pruned ones by a model of the values that trials report.

    Args:
        seed: fixes the suggestions.
        acquisition, suggester: as for `bo_study.Study`.
        independent_sampler: chooses a parameter the first time that it comes up. The default is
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
        self._history = _History(self._make_suggester)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_history": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        self._history = _History(self._make_suggester)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        _goal(study, [])  # refuses too many objectives before the first trial
        return {name: d for other in _all_trials(study) for name, d in other.distributions.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        with self._lock, ctrl_c(hold=True):
            point = self._history.suggest(study, trial)
            # Optuna's own samplers store their notes this way; there is no public call for it.
            study._storage.set_trial_system_attr(trial._trial_id, SUGGESTION_ATTRIBUTE, point)
        return {k: d.to_external_repr(point[k]) for k, d in search_space.items() if k in point}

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
    """A study's trials as rows, and their suggester. Points are in Optuna's internal floats."""

    def __init__(self, make_suggester: MakeSuggester) -> None:
        self._make_suggester = make_suggester
        self._subject: object = None
        self._declarations: dict[_Key, Declarations] = {}

    def suggest(self, study: optuna.Study, new: FrozenTrial) -> Params:
        """The next point; empty if a finite space is used up, since Optuna goes on regardless."""
        trials = [t for t in _all_trials(study) if t.number != new.number]
        finished = [trial for trial in trials if trial.state.is_finished()]
        # A trial that stopped early may not have reached all its parameters.
        complete = [trial for trial in finished if trial.state == TrialState.COMPLETE]
        declared = [self._declared(trial) for trial in complete or finished]
        if not any(declared):
            return {}
        constraints = sorted({name for trial in complete for name in _constraints(trial)})
        self._follow(variants(declared, _few_values(declared)), _goal(study, constraints), finished)

        finished, X = self._encode(finished)
        pending = self._encode([trial for trial in trials if not trial.state.is_finished()])[1]
        losses = _losses(finished, study.directions, constraints)
        y = losses[:, 0] if losses.shape[1] == 1 else losses
        suggester = informed(self._suggester, Context(curves=_curves(finished, study.directions)))
        fixed = self._coded(_fixed_params(study, new))
        if fixed and hasattr(suggester, "holding"):
            suggester = suggester.holding(fixed)
        if (row := suggester.suggest(X, y, pending, new.number)) is None:
            return {}
        return {self._variants[k].name: fixed.get(k, v) for k, v in self._space.decode(row).items()}

    def _coded(self, params: dict[str, Any]) -> Params:
        """A user's values as those of the space, for each variant that can hold them."""
        coded = {}
        for key, variant in self._variants.items():
            with suppress(KeyError, TypeError, ValueError):
                value = variant.definition.to_internal_repr(params[variant.name])
                coded[key] = self._space[key].plain(value, key)
        return coded

    def _declared(self, trial: FrozenTrial) -> Declarations:
        if (key := _key(trial)) not in self._declarations:
            definitions, values = trial.distributions, _internal(trial)
            self._declarations[key] = {k: Declared(d, values[k]) for k, d in definitions.items()}
        return self._declarations[key]

    def _follow(self, found: list[Variant], goal: Goal, finished: list[FrozenTrial]) -> None:
        """Start a new suggester if the space or the goal has changed."""
        names = [variant.name for variant in found]
        self._variants = {
            v.name if names.count(v.name) == 1 else f"{v.name} {v.definition}": v for v in found
        }
        space = Space({key: _parameter(v.definition, v.when) for key, v in self._variants.items()})
        fixed = {key for key, v in self._variants.items() if v.definition.single()}
        points = [{k: v for k, v in _internal(t).items() if k in fixed} for t in finished if fixed]
        space = space.covering(points)
        if (subject := (found, space.free_names, goal)) != self._subject:
            self._suggester = suggester_for(self._make_suggester, space, goal)
            self._space, self._subject = space, subject
            self._rows: dict[_Key, np.ndarray] = {}

    def _encode(self, trials: list[FrozenTrial]) -> tuple[list[FrozenTrial], np.ndarray]:
        """The trials that have a point, and their rows."""
        kept, rows = [], []
        for trial in trials:
            if (row := self._rows.get(_key(trial))) is None:
                point = trial.system_attrs.get(SUGGESTION_ATTRIBUTE, {}) | _internal(trial)
                if not point:
                    continue
                # A parameter that the trial never reached is taken to lie in the middle.
                middle = {key: p.decode(0.5) for key, p in self._space.items()}
                given = {key: point[v.name] for key, v in self._variants.items() if v.name in point}
                row = self._space.encode(middle | given)
            if trial.state.is_finished():
                self._rows[_key(trial)] = row
            kept.append(trial)
            rows.append(row)
        return kept, np.array(rows).reshape(len(rows), self._space.width)


def _all_trials(study: optuna.Study) -> list[FrozenTrial]:
    return study._get_trials(deepcopy=False)  # under Hyperband, get_trials gives one bracket's


def _fixed_params(study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
    """The values that Optuna will use whatever we suggest. It has no public call for them."""
    fixed, sampler = trial.system_attrs.get("fixed_params", {}), study.sampler
    while isinstance(sampler, PartialFixedSampler):
        fixed, sampler = {**sampler._fixed_params, **fixed}, sampler._base_sampler
    return fixed


def _key(trial: FrozenTrial) -> _Key:
    return trial.number, trial.datetime_start  # a new study may reuse a name and a number


def _internal(trial: FrozenTrial) -> dict[str, float]:
    return {name: d.to_internal_repr(trial.params[name]) for name, d in trial.distributions.items()}


def _constraints(trial: FrozenTrial) -> dict[str, float]:
    return getattr(trial, "constraints", {})  # Optuna 4 has none


def _goal(study: optuna.Study, constraints: list[str]) -> Goal:
    direction = {f"objective {k}": "minimize" for k in range(len(study.directions))}
    return Goal(direction, {f"constraint {name}": (None, 0) for name in constraints})


def _few_values(trials: list[Declarations]) -> dict[str, list[float]]:
    """All values of each parameter on which others could depend."""
    latest = {name: declared.definition for trial in trials for name, declared in trial.items()}
    parameters = {name: _parameter(definition) for name, definition in latest.items()}
    few = {name: p for name, p in parameters.items() if p.size <= MOST_VALUES}
    return {name: p.decode_all(p.all_coordinates()) for name, p in few.items()}


def _parameter(d: Any, when: dict[str, list[float]] | None = None) -> Parameter:
    if isinstance(d, CategoricalDistribution):
        return Choice(range(len(d.choices)), when=when)  # indices, as Optuna allows any object
    kind = Integer if isinstance(d, IntDistribution) else Real
    return kind(d.low, d.high, d.log, d.step, when=when)


def _losses(
    finished: list[FrozenTrial], directions: list[StudyDirection], constraints: list[str]
) -> np.ndarray:
    """(trials, outcomes): the values to be minimized, then the constraints; NaN for a failure."""
    signs = np.where([d == StudyDirection.MAXIMIZE for d in directions], -1, 1)
    losses = np.full((len(finished), len(signs) + len(constraints)), math.nan)
    # To Optuna a constraint that a trial leaves out is met. Before its first use, it is unknown.
    unset = dict.fromkeys(constraints, math.nan)
    for row, trial in zip(losses, finished, strict=True):
        unset |= dict.fromkeys(_constraints(trial), 0.0)
        limited = [_constraints(trial).get(name, unset[name]) for name in constraints]
        if trial.values is not None and np.isfinite(trial.values).all() and math.inf not in limited:
            row[:] = *(signs * trial.values), *limited
    pruned = _is_pruned(finished)
    losses = with_stand_ins(losses, pruned, losses[pruned, 0])
    return np.where(np.isfinite(losses), losses, math.nan)


def _is_pruned(trials: list[FrozenTrial]) -> np.ndarray:
    return np.array([trial.state == TrialState.PRUNED for trial in trials], bool)


def _curves(finished: list[FrozenTrial], directions: list[StudyDirection]) -> Curves | None:
    """The values that trials reported, in the order of their steps, once one has been pruned."""
    sign, pruned = -1 if directions[0] == StudyDirection.MAXIMIZE else 1, _is_pruned(finished)
    curves = [[sign * it for _, it in sorted(t.intermediate_values.items())] for t in finished]
    return Curves.of(curves, pruned) if pruned.any() and any(curves) else None
