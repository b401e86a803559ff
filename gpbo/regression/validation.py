"""An honest score: predictions of rows that had no part in the fit or its hyperparameters."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.core.predictive import Predictive
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.state_space import timeline_of
from gpbo.regression.folds import TIME_MATTERS, folds_of, leading_date, seen_by
from gpbo.regression.settings import Settings
from gpbo.regression.state import FittedState
from gpbo.regression.training import train


class Checked(NamedTuple):
    """Unseen rows, and what was predicted for them. Each fold has a distribution of its own."""

    split: str
    positions: np.ndarray  # in the training table, or in the user's test rows
    rows: np.ndarray
    y: np.ndarray
    baseline: np.ndarray  # the mean of the rows that were fitted
    folds: list[Predictive]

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
        """Beside the error of always predicting the training mean."""
        (low, high), y = self.interval(0.95), self.y
        rmse, baseline = (np.sqrt(np.mean((y - it) ** 2)) for it in (self.mean(), self.baseline))
        return pd.Series(
            {
                "split": self.split,
                "rows": len(y),
                "rmse": float(rmse),
                "baseline_rmse": float(baseline),
                "r2": float(1 - rmse**2 / y.var()) if y.var() else np.nan,
                "coverage": float(np.mean((low <= y) & (y <= high))),
            }
        )


def on_test_rows(state: FittedState, rows: np.ndarray, y: np.ndarray, y_std: Any) -> Checked:
    """The model as it is, on the user's own held-out rows."""
    predictive, baseline = state.predictive(rows, y_std=y_std), np.full(len(y), state.target_mean)
    return Checked("held out", np.arange(len(y)), rows, y, baseline, [predictive])


def by_refitting(
    settings: Settings, state: FittedState, relevance: np.ndarray, split: str
) -> Checked:
    """The whole fit again on each fold of the training rows."""
    table, date = state.table("Validation by refitting"), leading_date(state.fields, relevance)
    timeline = timeline_of(state.mode.gp.kernel)
    if has_own_terms := bool(timeline and state.fields[timeline.time].is_date):
        date = timeline and timeline.time
    if split == "auto":
        matters = date is not None and (
            relevance[date] > TIME_MATTERS or (has_own_terms and _outweighs_noise(state, date))
        )
        split = "forward" if matters and state.has_structure else "random"
    times = None if date is None else state.require_training("").X[:, date]
    folds = folds_of(split, np.zeros(state.n_rows), times)

    predictives, baselines = [], []
    for fitted, tested in progress_bar(folds, description="folds", enabled=settings.progress):
        X = seen_by(table.X, fitted)
        part = table._replace(X=X[fitted], y=table.y[fitted], y_std=table.y_std[fitted])
        with float64(), blas_threads():
            predictives.append(
                train(settings, part).predictive(X[tested], y_std=table.y_std[tested])
            )
        baselines.append(np.full(len(tested), part.y.mean()))
    tested = np.concatenate([tested for _, tested in folds])
    baseline = np.concatenate(baselines)
    return Checked(split, tested, table.X[tested], table.y[tested], baseline, predictives)


def _outweighs_noise(state: FittedState, date: int) -> bool:
    """Whether the date moves the prediction, however much more the other inputs do."""
    rows = state.reference_rows.copy()
    rows[:, date] = np.roll(rows[:, date], 1)
    return np.var(state.mode.mean(rows) - state.mode.mean(state.reference_rows)) > state.noise
