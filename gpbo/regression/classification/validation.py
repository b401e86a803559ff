"""A classifier's honest score: probabilities for rows that had no part in its fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.core.runtime import blas_threads, float64
from gpbo.regression.classification.settings import ClassifierSettings
from gpbo.regression.classification.state import ClassifierState
from gpbo.regression.classification.training import train_classifier
from gpbo.regression.folds import TIME_MATTERS, folds_of, leading_date, seen_by


class CheckedClasses(NamedTuple):
    """Unseen rows, and the probabilities that they were given."""

    split: str
    positions: np.ndarray  # in the training table, or in the user's test rows
    rows: np.ndarray
    codes: np.ndarray
    probabilities: np.ndarray
    baseline: np.ndarray  # the classes' frequencies in the rows that were fitted

    def scores(self) -> pd.Series:
        """Beside those of always predicting the training frequencies."""
        scores: dict[str, str | float] = {"split": self.split, "rows": len(self.codes)}
        named = {"": self.probabilities, "baseline_": self.baseline}
        for prefix, shares in named.items():
            given = shares[np.arange(len(shares)), self.codes].clip(np.finfo(float).eps)
            scores[f"{prefix}log_loss"] = float(-np.log(given).mean())
        for prefix, shares in named.items():
            scores[f"{prefix}accuracy"] = float(np.mean(shares.argmax(axis=1) == self.codes))
        return pd.Series(scores)


def on_test_rows(state: ClassifierState, rows: np.ndarray, codes: np.ndarray) -> CheckedClasses:
    """The classifier as it is, on the user's own held-out rows."""
    counts = np.maximum(state.counts, 0.5)  # a fold may lack a class
    baseline = np.tile(counts / counts.sum(), (len(rows), 1))
    positions = np.arange(len(rows))
    return CheckedClasses("held out", positions, rows, codes, state.probabilities(rows), baseline)


def by_refitting(
    settings: ClassifierSettings, state: ClassifierState, relevance: np.ndarray, split: str
) -> CheckedClasses:
    """The whole fit again on each fold. Random folds each get their share of every class."""
    table, date = state.table("Validation by refitting"), leading_date(state.fields, relevance)
    if split == "auto":
        matters = date is not None and relevance[date] > TIME_MATTERS and state.has_structure
        split = "forward" if matters else "random"
    times = None if date is None else state.donors.filled(table.X)[:, date]
    parts = []
    folds = folds_of(split, table.codes, times)
    for fitted, tested in progress_bar(folds, description="folds", enabled=settings.progress):
        X = seen_by(table.X, fitted)
        with float64(), blas_threads():
            refit = train_classifier(
                settings, table._replace(X=X[fitted], codes=table.codes[fitted])
            )
        checked = on_test_rows(refit, X[tested], table.codes[tested])
        parts.append(checked._replace(positions=tested, rows=table.X[tested])[1:])
    return CheckedClasses(split, *map(np.concatenate, zip(*parts, strict=True)))
