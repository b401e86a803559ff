"""What a list of trials adds up to: the best, a recommendation, a summary and a table."""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, get_args

import numpy as np

from bo_space import Choice, Params, Space
from bo_trial import Status, Trial

if TYPE_CHECKING:
    import pandas as pd

LEADING_COLUMNS = ("number", "status", "value")
TRAILING_COLUMNS = (
    *("seconds", "tuner_seconds", "started", "finished"),
    *("attempts", "error", "key", "info"),
)


@dataclass(frozen=True)
class Recommendation:
    """The tried point that the model believes in most.

    `mean`, `std` and the interval from `low` to `high` describe the objective there without its
    noise. `number` is the point's trial.
    """

    params: Params
    mean: float
    std: float
    low: float
    high: float
    number: int


def require_done(trials: list[Trial]) -> list[Trial]:
    """The done trials, of which there must be one."""
    if done := [trial for trial in trials if trial.status == "done"]:
        return done
    errors = [trial.error for trial in trials if trial.error]
    advice = f"The last failure: {errors[-1]}" if errors else "Run optimize, tell or add first."
    raise ValueError(f"No trial is done yet. {advice}")


def best(done: list[Trial], direction: str) -> Trial:
    """The first of the done trials to reach the best value."""
    return (min if direction == "minimize" else max)(done, key=attrgetter("value"))


def summary(trials: list[Trial], direction: str) -> str:
    """A phrase such as "12 done, 1 failed, best 0.25"."""
    counts = Counter(trial.status for trial in trials)
    phrases = [f"{counts[status]} {status}" for status in get_args(Status) if counts[status]]
    if counts["done"]:
        phrases.append(f"best {best(require_done(trials), direction).value:.6g}")
    return ", ".join(phrases) or "no trials"


def tuner_share(trials: list[Trial]) -> float:
    """The time spent choosing points, over that spent choosing and evaluating them."""
    choosing = sum(trial.tuner_seconds for trial in trials)
    evaluating = sum(trial.seconds or 0.0 for trial in trials)
    return choosing / (choosing + evaluating) if choosing else 0.0


class Findings:
    """The surrogate of a study's done trials, which answers in the study's own direction."""

    def __init__(self, trials: list[Trial], space: Space, direction: str) -> None:
        from gpbo.tuning.surrogate import fit_surrogate

        self.done = require_done(trials)
        self.rows = np.array([space.encode(trial.params) for trial in self.done])
        self.values = np.array([trial.value for trial in self.done])
        self.sign = 1 if direction == "minimize" else -1
        self._surrogate = fit_surrogate(space, self.rows, self.sign * self.values)

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and standard deviation of the noise-free objective."""
        mean, std = self._surrogate.predict(rows)
        return self.sign * mean, std

    def interval(self, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """A central posterior interval for the noise-free objective."""
        low, high = self._surrogate.interval(rows, level)
        return (low, high) if self.sign == 1 else (-high, -low)

    def best_index(self) -> int:
        """The place in `done` of the trial with the best posterior mean."""
        return int(np.argmin(self._surrogate.predict(self.rows)[0]))


def recommend(trials: list[Trial], space: Space, direction: str, level: float) -> Recommendation:
    """The done trial with the best posterior mean."""
    from gpbo.core.predictive import central

    central(level)  # refused before the cost of a fit
    if len(require_done(trials)) == 1:
        raise ValueError("One result says nothing of its own uncertainty. Run more trials first.")
    findings = Findings(trials, space, direction)
    index = findings.best_index()
    trial, row = findings.done[index], findings.rows[[index]]
    (mean, std), (low, high) = findings.predict(row), findings.interval(row, level)
    return Recommendation(
        trial.params, mean.item(), std.item(), low.item(), high.item(), trial.number
    )


def to_frame(trials: list[Trial], space: Space) -> "pd.DataFrame":
    """A row for each trial. A parameter named like one of our columns gets the prefix "param_"."""
    import pandas as pd

    columns = {name: [getattr(trial, name) for trial in trials] for name in LEADING_COLUMNS}
    for name, parameter in space.items():
        label = name
        if name in LEADING_COLUMNS + TRAILING_COLUMNS:
            while label == name or label in space:
                label = f"param_{label}"
        # Options of several types must not be coerced to one, as None would be to NaN.
        is_mixed = isinstance(parameter, Choice) and len(set(map(type, parameter.options))) > 1
        values = [trial.params.get(name) for trial in trials]
        columns[label] = pd.Series(values, dtype=object if is_mixed else None)
    columns |= {name: [getattr(trial, name) for trial in trials] for name in TRAILING_COLUMNS}

    frame = pd.DataFrame(columns).astype({"value": float, "seconds": float, "finished": float})
    for name in ("started", "finished"):  # in UTC, without a zone, which a workbook would refuse
        frame[name] = pd.to_datetime(frame[name], unit="s")
    return frame
