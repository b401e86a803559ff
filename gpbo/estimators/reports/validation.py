"""An honest score: predictions of rows that had no part in the fit or its hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from gp_progress import progress_bar
from gpbo.core.solvers.state_space import Timeline, timeline_of
from gpbo.estimators.columns.table import Table
from gpbo.estimators.reports.explanation import Phrase
from gpbo.estimators.reports.folds import (
    SPLITS,
    TIME_MATTERS,
    Fold,
    folds_of,
    leading_date,
    seen_by,
)
from gpbo.estimators.reports.naive import SeasonalNaive
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.estimators.training import train

_QUESTIONS = {
    "held out": "how well it predicts these rows",
    "random": "how well it predicts new rows like those seen, from the same groups",
    "forward": "how well it predicts later rows",
    "groups": "how well it predicts the rows of new groups",
}


@dataclass(frozen=True)
class Checked:
    """Unseen rows, and what was predicted for them. Each fold has a distribution of its own."""

    split: str
    positions: np.ndarray  # in the training table, or in the user's test rows
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    baseline: np.ndarray  # the fitted rows' mean, classes' frequencies or seasonal naive forecast
    folds: list[Any]

    def average(self, values: np.ndarray) -> float:
        """Over the rows, by their weights."""
        return float(np.average(values, weights=self.weights))

    def labelled(self, scores: dict[str, float]) -> pd.Series:
        """With the question that they answer."""
        about: dict[str, Any] = {"split": self.split, "rows": len(self.y)}
        return pd.Series(about | scores | {"question": _QUESTIONS[self.split]})


class CheckedValues(Checked):
    """By a regressor."""

    def mean(self) -> np.ndarray:
        """The prediction for each row."""
        return np.concatenate([fold.moments()[0] for fold in self.folds])

    def interval(self, level: float) -> np.ndarray:
        """(2, rows)."""
        return np.hstack([fold.interval(level) for fold in self.folds])

    def errors(self) -> np.ndarray:
        """In standard normal deviations."""
        parts = np.split(self.y, np.cumsum([fold.mean.shape[1] for fold in self.folds]))
        return np.concatenate([f.normal_scores(y) for f, y in zip(self.folds, parts, strict=False)])

    def scores(self) -> pd.Series:
        """Beside the baseline's error."""
        (low, high), y, mean = self.interval(0.95), self.y, self.mean()
        rmse, baseline = (self.average((y - it) ** 2) ** 0.5 for it in (mean, self.baseline))
        variance = self.average((y - self.average(y)) ** 2)
        return self.labelled(
            {
                "rmse": rmse,
                "baseline_rmse": baseline,
                "r2": 1 - rmse**2 / variance if np.ptp(y) else np.nan,
                "coverage": self.average((low <= y) & (y <= high)),
                "above": self.average(y > high),
                "below": self.average(y < low),
                "bias": self.average(mean - y),
            }
        )


class CheckedClasses(Checked):
    """By a classifier."""

    @property
    def codes(self) -> np.ndarray:
        """Each row's place among the classes."""
        return self.y.astype(int)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(rows, classes)."""
        return np.vstack([fold.probabilities() for fold in self.folds])

    def scores(self) -> pd.Series:
        """Beside those of always predicting the training frequencies."""
        scores, named = {}, {"": self.probabilities, "baseline_": self.baseline}
        for prefix, shares in named.items():
            given = shares[np.arange(len(shares)), self.codes].clip(np.finfo(float).eps)
            scores[f"{prefix}log_loss"] = self.average(-np.log(given))
        for prefix, shares in named.items():
            scores[f"{prefix}accuracy"] = self.average(shares.argmax(axis=1) == self.codes)
        return self.labelled(scores | {"auc": self._auc()})

    def _auc(self) -> float:
        """The mean over the classes that occur, of each against the rest."""
        if len(seen := np.unique(self.codes)) < 2:
            return np.nan
        truth = self.codes[:, None] == seen
        return float(roc_auc_score(truth, self.probabilities[:, seen], sample_weight=self.weights))


def on_test_rows(
    state: FittedState,
    rows: np.ndarray,
    y: np.ndarray,
    predictive: Any,
    naive: SeasonalNaive | None = None,
) -> Any:
    """The model's distribution at rows that it has not seen, beside the baseline."""
    kind, baseline = CheckedValues, np.full(len(y), state.target_mean)
    if len(state.classes):
        counts = np.maximum(state.counts, 0.5)  # a fold may lack a class
        kind, baseline = CheckedClasses, np.tile(counts / counts.sum(), (len(y), 1))  # type: ignore[assignment]
    elif naive:
        baseline = np.nan_to_num(naive.predict(state, rows), nan=state.target_mean)
    return kind("held out", np.arange(len(y)), rows, y, np.ones(len(y)), baseline, [predictive])


def naive_along_dates(
    state: FittedState, phrases: Callable[[], list[Phrase]]
) -> SeasonalNaive | None:
    """If the model is of series."""
    timeline = _dated_timeline(state)
    return timeline and SeasonalNaive.of(state, timeline, phrases())


def by_refitting(
    settings: Settings,
    state: FittedState,
    relevance: np.ndarray,
    phrases: Callable[[], list[Phrase]],
    split: str,
    groups: np.ndarray | None,
) -> Any:
    """The whole fit again on each fold of the training rows."""
    if split not in SPLITS:
        raise ValueError(f"split must be one of {SPLITS}; got {split!r}.")
    table, timeline = state.table("Validation by refitting"), _dated_timeline(state)
    date = timeline.time if timeline else leading_date(state.fields, relevance)
    if groups is not None:
        if split == "forward":
            raise ValueError('Folds are by groups or split="forward", and cannot be both.')
        split = "groups"
    elif split == "auto":
        matters = date is not None and (
            relevance[date] > TIME_MATTERS or (timeline and _outweighs_noise(state, date))
        )
        split = "forward" if matters and state.has_structure else "random"
    times = None if date is None else state.require_training("").rows.X[:, date]
    folds = folds_of(split, (table.y * bool(len(table.classes))).astype(int), times, groups)
    naive = naive_along_dates(state, phrases) if split == "forward" else None
    return on_folds(settings, table, folds, split, naive)


def on_folds(
    settings: Settings, table: Table, folds: list[Fold], split: str, naive: SeasonalNaive | None
) -> Any:
    """Each from a fit of its own."""
    parts = []
    for fitted, tested in progress_bar(folds, description="folds", enabled=settings.progress):
        seen = table._replace(X=seen_by(table.X, fitted))
        refit, (X, y, y_std, *_) = train(settings, seen.take(fitted)), seen.take(tested)
        parts.append(on_test_rows(refit, X, y, refit.predictive(X, y_std=y_std), naive))
    tested = np.concatenate([tested for _, tested in folds])
    baseline = np.concatenate([it.baseline for it in parts])
    X, y, _, weights, *_ = table.take(tested)
    return type(parts[0])(split, tested, X, y, weights, baseline, [it.folds[0] for it in parts])


def _dated_timeline(state: FittedState) -> Timeline | None:
    timeline = None if len(state.classes) else timeline_of(state.kernel)
    return timeline if timeline and state.fields[timeline.time].is_date and state.training else None


def _outweighs_noise(state: FittedState, date: int) -> bool:
    """Whether the date moves the prediction, however much more the other inputs do."""
    rows = state.reference_rows.copy()
    rows[:, date] = np.roll(rows[:, date], 1)
    return np.var(state.mode.mean(rows) - state.mode.mean(state.reference_rows)) > state.noise
