"""An honest score: predictions of rows that had no part in the fit or its hyperparameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.core.solvers.state_space import timeline_of
from gpbo.estimators.columns.table import Table
from gpbo.estimators.reports.folds import TIME_MATTERS, Fold, folds_of, leading_date, seen_by
from gpbo.estimators.reports.naive import SeasonalNaive
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.estimators.training import train


@dataclass(frozen=True)
class Checked:
    """Unseen rows, and what was predicted for them. Each fold has a distribution of its own."""

    split: str
    positions: np.ndarray  # in the training table, or in the user's test rows
    rows: np.ndarray
    y: np.ndarray
    baseline: np.ndarray  # the fitted rows' mean, classes' frequencies or seasonal naive forecast
    folds: list[Any]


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
        rmse, baseline = (np.sqrt(np.mean((y - it) ** 2)) for it in (mean, self.baseline))
        return pd.Series(
            {
                "split": self.split,
                "rows": len(y),
                "rmse": float(rmse),
                "baseline_rmse": float(baseline),
                "r2": float(1 - rmse**2 / y.var()) if y.var() else np.nan,
                "coverage": float(np.mean((low <= y) & (y <= high))),
                "above": float(np.mean(y > high)),
                "below": float(np.mean(y < low)),
                "bias": float(np.mean(mean - y)),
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
        scores: dict[str, str | float] = {"split": self.split, "rows": len(self.y)}
        named = {"": self.probabilities, "baseline_": self.baseline}
        for prefix, shares in named.items():
            given = shares[np.arange(len(shares)), self.codes].clip(np.finfo(float).eps)
            scores[f"{prefix}log_loss"] = float(-np.log(given).mean())
        for prefix, shares in named.items():
            scores[f"{prefix}accuracy"] = float(np.mean(shares.argmax(axis=1) == self.codes))
        return pd.Series(scores)


def on_test_rows(
    state: FittedState,
    rows: np.ndarray,
    y: np.ndarray,
    y_std: Any = None,
    naive: SeasonalNaive | None = None,
) -> Any:
    """The model as it is, on rows that it has not seen."""
    kind, baseline = CheckedValues, np.full(len(y), state.target_mean)
    if len(state.classes):
        counts = np.maximum(state.counts, 0.5)  # a fold may lack a class
        kind, baseline = CheckedClasses, np.tile(counts / counts.sum(), (len(y), 1))  # type: ignore[assignment]
    elif naive:
        baseline = np.nan_to_num(naive.predict(state, rows), nan=state.target_mean)
    folds = [state.predictive(rows, y_std=y_std)]
    return kind("held out", np.arange(len(y)), rows, y, baseline, folds)


def naive_along_dates(state: FittedState) -> SeasonalNaive | None:
    """If the model is of series."""
    timeline = None if len(state.classes) else timeline_of(state.kernel)
    if timeline and state.fields[timeline.time].is_date and state.training:
        return SeasonalNaive.of(state, timeline)
    return None


def by_refitting(settings: Settings, state: FittedState, relevance: np.ndarray, split: str) -> Any:
    """The whole fit again on each fold of the training rows."""
    table, naive = state.table("Validation by refitting"), naive_along_dates(state)
    date = naive.timeline.time if naive else leading_date(state.fields, relevance)
    if split == "auto":
        matters = date is not None and (
            relevance[date] > TIME_MATTERS or (naive and _outweighs_noise(state, date))
        )
        split = "forward" if matters and state.has_structure else "random"
    times = None if date is None else state.require_training("").rows.X[:, date]
    folds = folds_of(split, (table.y * bool(len(table.classes))).astype(int), times)
    return on_folds(settings, table, folds, split, naive if split == "forward" else None)


def on_folds(
    settings: Settings, table: Table, folds: list[Fold], split: str, naive: SeasonalNaive | None
) -> Any:
    """Each from a fit of its own."""
    parts = []
    for fitted, tested in progress_bar(folds, description="folds", enabled=settings.progress):
        X, y, y_std = seen_by(table.X, fitted), table.y, table.y_std
        refit = train(settings, table._replace(X=X[fitted], y=y[fitted], y_std=y_std[fitted]))
        parts.append(on_test_rows(refit, X[tested], y[tested], y_std[tested], naive))
    tested = np.concatenate([tested for _, tested in folds])
    baseline = np.concatenate([it.baseline for it in parts])
    predicted = [it.folds[0] for it in parts]
    return type(parts[0])(split, tested, table.X[tested], table.y[tested], baseline, predicted)


def _outweighs_noise(state: FittedState, date: int) -> bool:
    """Whether the date moves the prediction, however much more the other inputs do."""
    rows = state.reference_rows.copy()
    rows[:, date] = np.roll(rows[:, date], 1)
    return np.var(state.mode.mean(rows) - state.mode.mean(state.reference_rows)) > state.noise
