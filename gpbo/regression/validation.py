"""An honest score: predictions of rows that had no part in the fit or its hyperparameters."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.core.predictive import Predictive
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.state_space import timeline_of
from gpbo.regression.methods import MAX_EXACT_ROWS
from gpbo.regression.settings import Settings
from gpbo.regression.state import FittedState
from gpbo.regression.training import train

SPLITS = ("auto", "random", "forward")
_FOLDS = 5
_MAX_CHECKED = 20_000
_TIME_MATTERS = 0.2  # a date's share of the relevance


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
    if split not in SPLITS:
        raise ValueError(f"split must be one of {SPLITS}; got {split!r}.")
    table = state.table("Validation by refitting")
    if state.n_rows < 2:
        raise ValueError("One row cannot be split. Pass held-out X and y.")
    is_date = np.array([field.is_date for field in state.fields])
    date = np.flatnonzero(is_date)[relevance[is_date].argmax()] if is_date.any() else None
    timeline = timeline_of(state.mode.gp.kernel)
    if has_own_terms := bool(timeline and is_date[timeline.time]):
        date = timeline and timeline.time
    if split == "auto":
        matters = date is not None and (
            relevance[date] > _TIME_MATTERS or (has_own_terms and _outweighs_noise(state, date))
        )
        split = "forward" if matters and state.has_structure else "random"
    times = np.arange(state.n_rows) if date is None else state.require_training("").X[:, date]
    folds = list(_forward_folds(times) if split == "forward" else _random_folds(state.n_rows))
    if not folds:
        raise ValueError('All rows have the same date, so none is later. Use split="random".')
    if state.n_rows > MAX_EXACT_ROWS:  # one fold then holds rows enough
        folds = [(fitted, tested[:_MAX_CHECKED]) for fitted, tested in folds[-1:]]

    predictives, baselines = [], []
    for fitted, tested in progress_bar(folds, description="folds", enabled=settings.progress):
        # An input that this fold never sees is read as a constant.
        X = np.where(np.isnan(table.X[fitted]).all(axis=0), 0.0, table.X)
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


def _random_folds(n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for tested in np.array_split(np.random.default_rng(0).permutation(n), min(n, _FOLDS)):
        yield np.delete(np.arange(n), tested), tested


def _forward_folds(times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each tenth of the later half, from all that came before it."""
    cuts = np.unique(np.quantile(times, np.linspace(0.5, 1, _FOLDS + 1), method="lower"))
    cuts = cuts if len(cuts) > 1 else np.unique(times)[-2:]
    for start, end in itertools.pairwise(cuts):
        yield np.flatnonzero(times <= start), np.flatnonzero((start < times) & (times <= end))
