"""What a study is after: its objectives, and the limits, ranges and noise of its outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bo_trial import Result, Trial
from gpbo.tuning.console import notify
from gpbo.tuning.space.parameter import finite_number, is_number

SIGNS = {"minimize": 1, "maximize": -1}
MOST_OBJECTIVES = 4

Direction = str | float | Mapping[str, str | float]
Ends = tuple[float | None, float | None]
Limits = Mapping[str, Ends]
NoiseStd = float | Mapping[str, float]


@dataclass(frozen=True)
class Goal:
    """Checked settings, in types that JSON holds. A lone objective without a name is "value".

    Attributes:
        direction: "minimize", "maximize" or a target, or one of these for each objective by name.
        limits: the (low, high) that an outcome must lie within; None is no limit.
        noise_std: the known scatter of one measurement, by outcome.
        outcome_range: the (low, high) that an outcome can be at all, by outcome.
    """

    direction: Any = "minimize"
    limits: Any = field(default_factory=dict)
    noise_std: Any = field(default_factory=dict)
    outcome_range: Any = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that an older pickle lacks takes its default."""
        vars(self).update(vars(Goal()) | state)

    def __post_init__(self) -> None:
        object.__setattr__(self, "direction", _checked_direction(self.direction))
        object.__setattr__(self, "limits", _checked_limits(self.limits))
        object.__setattr__(self, "noise_std", self._checked_noise(self.noise_std))
        object.__setattr__(self, "outcome_range", self._checked_ranges(self.outcome_range))

    @property
    def objectives(self) -> dict[str, Any]:
        """The direction of each objective."""
        return self.direction if isinstance(self.direction, dict) else {"value": self.direction}

    @property
    def targets(self) -> dict[str, float]:
        """The value to hit, of each objective that has one."""
        return {name: aim for name, aim in self.objectives.items() if aim not in SIGNS}

    @property
    def is_lone_extreme(self) -> bool:
        """Whether there is one objective, to be made as low or as high as can be."""
        return not self.has_several and not self.targets

    @property
    def has_several(self) -> bool:
        """Whether there are several objectives."""
        return len(self.objectives) > 1

    @property
    def names(self) -> list[str]:
        """The outcomes that the search models: the objectives, then the others with limits."""
        return list(self.objectives | self.limits)

    @property
    def is_plain(self) -> bool:
        """Whether it is one number to optimize, and nothing else is known or asked."""
        return self.is_lone_extreme and not (self.limits or self.noise_std or self.outcome_range)

    def revised(self, **options: Any) -> "Goal":
        """The goal with whichever of its other fields are given, and are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        goal = Goal(self.direction, given.get("limits", self.limits))
        kept = {
            option: {name: it for name, it in getattr(self, option).items() if name in goal.names}
            for option in ("noise_std", "outcome_range")
        }
        return replace(goal, **kept | given)

    def outcome(self, name: str | None, trials: Sequence[Trial]) -> str:
        """The outcome that a user asks about: by default the objective."""
        if name is None and not self.has_several:
            return self.names[0]
        if name is None or name not in self.recorded(trials):
            raise ValueError(f"Pass outcome= as one of {self.recorded(trials)}, not {name!r}.")
        return name

    def recorded(self, trials: Sequence[Trial]) -> list[str]:
        """The `names`, then any other outcomes that came with results."""
        return list(dict.fromkeys([*self.names, *(name for t in trials for name in t.outcomes)]))

    def sign(self, name: str) -> int:
        """The factor that makes an outcome one of which less is better; 1 if it has a target."""
        if name in self.objectives:
            return SIGNS.get(self.objectives[name], 1)
        return -1 if self.limits.get(name, (None, 0))[1] is None else 1

    def score(self, name: str, losses: Any) -> Any:
        """What ranks an objective's `losses`, lowest first: they do, or how far each misses."""
        return abs(losses - self.targets[name]) if name in self.targets else losses

    def scores(self, losses: np.ndarray) -> np.ndarray:
        """The same for (trials, outcomes), as (trials, objectives)."""
        return np.column_stack([*map(self.score, self.objectives, losses.T)])

    def range_of_losses(self, name: str) -> tuple[float, float]:
        """The `outcome_range` of an outcome with its `sign`; ±∞ for none."""
        low, high = np.sort(_as_floats(self.outcome_range.get(name)) * self.sign(name)).tolist()
        return low, high

    def bounds(self, losses: np.ndarray) -> np.ndarray:
        """(2, outcomes): the limits on the `losses` as a model should see them; ±∞ for none.

        A Gaussian gives a result exactly on a limit an even chance. That is wrong for a count, or
        for a violation that stops at 0, whose limit therefore moves halfway to the nearest miss.
        """
        bounds = np.sort([self._ends(name) * self.sign(name) for name in self.names], axis=1).T
        for side, outward in enumerate((-1, 1)):
            for k in np.flatnonzero((bounds[side] == losses).any(axis=0)):
                misses = outward * (losses[:, k] - bounds[side, k])
                others = misses[np.abs(misses) > 0]
                if len(np.unique(others)) < len(others) or (others > 0).all():
                    bounds[side, k] += outward * others.min(where=others > 0, initial=np.inf) / 2
        return bounds

    def check_acquisition(self, acquisition: object) -> None:
        """Raise unless it is None, or a function that can serve this goal."""
        if acquisition is not None and not callable(acquisition):
            raise TypeError(
                f"acquisition must be a function of (Ybest, mean, stdev), not {acquisition!r}."
            )
        if acquisition is not None and not self.is_lone_extreme:
            raise ValueError(
                "An acquisition judges one objective, by how low or high it is. With several, or "
                "with a value to hit, leave it out."
            )

    def require(self, result: Result) -> None:
        """Raise if a result that is not a failure lacks an outcome."""
        outcomes = self._as_outcomes(result)
        missing = [name for name in self.names if name not in outcomes]
        if missing and not self._faults(outcomes):
            wanted = ", ".join(f"{name!r}: ..." for name in self.names)
            raise ValueError(
                f"The result {result} lacks {missing}. This study needs a dict {{{wanted}}}, or "
                "float('nan') for a point that failed."
            )

    def of_step(self, result: Result) -> float:
        """What a learning curve keeps of one step's result: the first objective."""
        if (name := self.names[0]) not in (outcomes := self._as_outcomes(result)):
            raise ValueError(f"The step {result} lacks {name!r}, which its learning curve is of.")
        return outcomes[name]

    def ended(
        self,
        trial: Trial,
        result: Result,
        error: str | None = None,
        error_type: str | None = None,
        *,
        stopped: bool = False,
    ) -> Trial:
        """The trial with this result: failed if an outcome that counts is not finite."""
        outcomes = self._as_outcomes(result)
        trial = replace(trial, outcomes=result if isinstance(result, dict) else {})
        if faults := self._faults(outcomes):
            fault = f"{faults[0]} was {outcomes[faults[0]]}"
            described = f"The {fault}." if isinstance(result, dict) else f"The value was {result}."
            return trial.failed(error or described, error_type)
        if stopped:
            return trial.stopped()
        for name, ends in self.outcome_range.items():
            if _is_outside(outcomes[name], ends):
                notify(
                    f"{name}={outcomes[name]} of trial {trial.number} is outside the outcome_range "
                    f"{ends}. It is kept: correct() it if it is a mistake."
                )
        return trial.done(None if self.has_several else outcomes[self.names[0]])

    def amended(self, trial: Trial, result: Result) -> Trial:
        """The trial with some of its outcomes changed. A number changes the objective."""
        before = trial.outcomes or ({} if trial.value is None else self._as_outcomes(trial.value))
        if isinstance(result, dict):
            result = before | result
        elif trial.outcomes and not self.has_several:
            result = before | self._as_outcomes(result)
        self.require(result)
        return self.ended(trial, result)

    def measured(self, trial: Trial, name: str) -> float:
        """One outcome of a trial; NaN unless the trial is done and has a finite one."""
        if name == self.names[0] and trial.value is not None:
            return trial.value
        value = trial.outcomes.get(name, math.nan)
        return value if trial.status == "done" and math.isfinite(value) else math.nan

    def values(self, trials: Sequence[Trial], name: str) -> np.ndarray:
        """The same for several trials."""
        return np.array([self.measured(trial, name) for trial in trials])

    def losses(self, trials: Sequence[Trial]) -> np.ndarray:
        """(trials, outcomes), each with its `sign`."""
        return np.column_stack([self.sign(name) * self.values(trials, name) for name in self.names])

    def excess(self, trials: Sequence[Trial]) -> np.ndarray:
        """How far each trial is beyond the limits, in standard deviations; 0 if it is within."""
        total = np.zeros(len(trials))
        for name in self.limits:
            values, (low, high) = self.values(trials, name), self._ends(name)
            known = values[np.isfinite(values)]
            std = (known.std() if len(known) else 0.0) or 1.0
            beyond = np.maximum(low - values, values - high).clip(0) / std
            total += np.where(np.isnan(values), np.inf, beyond)
        return total

    def _ends(self, name: str) -> np.ndarray:
        return _as_floats(self.limits.get(name))

    def _as_outcomes(self, result: Result) -> dict[str, float]:
        return result if isinstance(result, dict) else {self.names[0]: result}

    def _faults(self, outcomes: dict[str, float]) -> list[str]:
        return [name for name in self.names if not math.isfinite(outcomes.get(name, 0.0))]

    def _checked_noise(self, noise_std: Any) -> dict[str, float]:
        if not isinstance(noise_std, Mapping):
            if self.has_several:
                raise TypeError(f"With several objectives, noise_std is a dict by {self.names}.")
            noise_std = {self.names[0]: noise_std}
        if unknown := [name for name in noise_std if name not in self.names]:
            raise ValueError(f"noise_std names {unknown}, but the outcomes are {self.names}.")
        checked = {name: finite_number(std, "noise_std") for name, std in noise_std.items()}
        if min(checked.values(), default=0) < 0:
            raise ValueError(f"noise_std cannot be negative: {checked}.")
        return {name: std for name, std in checked.items() if std}

    def _checked_ranges(self, ranges: Any) -> dict[str, tuple[float | None, ...]]:
        if not isinstance(ranges, Mapping):
            if self.has_several:
                raise TypeError(
                    f"With several objectives, outcome_range is a dict by {self.names}."
                )
            ranges = {self.names[0]: ranges}
        checked = _checked_limits(ranges, "outcome_range")
        if unknown := [name for name in checked if name not in self.names]:
            raise ValueError(f"outcome_range names {unknown}, but the outcomes are {self.names}.")
        for name, target in self.targets.items():
            if _is_outside(target, checked.get(name)):
                raise ValueError(
                    f"The target {target} is outside the outcome_range {checked[name]}."
                )
        return checked


def is_unbeaten(losses: np.ndarray) -> np.ndarray:
    """For each row, whether no other is as low in every column and lower in one."""
    if losses.shape[1] == 1 or not len(losses):
        return losses[:, 0] == losses.min(initial=np.inf)
    import moocore  # only now, since every worker imports this module

    return moocore.is_nondominated(losses, keep_weakly=True)


def _as_floats(ends: Ends | None) -> np.ndarray:
    low, high = ends or (None, None)
    return np.array([-np.inf if low is None else low, np.inf if high is None else high])


def _is_outside(value: float, ends: Any) -> bool:
    low, high = _as_floats(ends)
    return not low <= value <= high


def _checked_direction(direction: Any) -> Any:
    def is_aim(aim: Any) -> bool:
        return aim in SIGNS if isinstance(aim, str) else is_number(aim) and math.isfinite(aim)

    named = direction if isinstance(direction, Mapping) else {"value": direction}
    if not all(isinstance(name, str) and is_aim(aim) for name, aim in named.items()):
        raise ValueError(
            "direction must be 'minimize' or 'maximize', a number to hit, or a dict with one of "
            f"these for each objective, not {direction!r}."
        )
    named = {name: aim if isinstance(aim, str) else float(aim) for name, aim in named.items()}
    if not 1 <= len(named) <= MOST_OBJECTIVES:
        raise ValueError(
            f"A study takes 1 to {MOST_OBJECTIVES} objectives, not {len(named)}. An outcome that "
            "only has to be good enough belongs in limits."
        )
    return named["value"] if list(named) == ["value"] else named


def _checked_limits(limits: Any, what: str = "limits") -> dict[str, tuple[float | None, ...]]:
    if not isinstance(limits, Mapping) or not all(isinstance(name, str) for name in limits):
        raise TypeError(f"{what} takes a dict such as {{'ms': (None, 5)}}, not {limits!r}.")
    checked = {}
    for name, ends in limits.items():
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not is_pair or not all(end is None or is_number(end) for end in ends):
            raise TypeError(f"{name!r} has the {what} {ends!r}. Give (low, high), or None for one.")
        low = -math.inf if ends[0] is None else float(ends[0])
        high = math.inf if ends[1] is None else float(ends[1])
        if not low < high or (math.isinf(low) and math.isinf(high)):
            raise ValueError(
                f"The ends {ends} of {name!r} in {what} need a number, and low below high."
            )
        checked[name] = tuple(end if math.isfinite(end) else None for end in (low, high))
    return checked
