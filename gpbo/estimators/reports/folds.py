"""Splitting a table's own rows for validation: at random, forward in time, or by group."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from gpbo.estimators.fitting.methods import MAX_EXACT_ROWS
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import Field
from gpbo.tables.frames import as_pandas

SPLITS = ("auto", "random", "forward")
TIME_MATTERS = 0.2  # a date's share of the relevance
_FOLDS = 5
_MAX_CHECKED = 20_000

Fold = tuple[np.ndarray, np.ndarray]  # the positions to fit, and those to test


def folds_of(
    split: str, classes: np.ndarray, times: np.ndarray | None, groups: np.ndarray | None = None
) -> list[Fold]:
    """Random folds share out the rows of each class. Without times, forward is in row order."""
    if (n := len(classes)) < 2:
        raise ValueError("One row cannot be split. Pass held-out X and y.")
    times = np.arange(n) if times is None else times
    if groups is not None:
        folds = list(GroupKFold(min(groups.max() + 1, _FOLDS)).split(groups, groups=groups))
    else:
        folds = list(_forward_folds(times) if split == "forward" else _random_folds(classes))
    if not folds:
        raise ValueError('All rows have the same date, so none is later. Use split="random".')
    if n > MAX_EXACT_ROWS:  # one fold then holds rows enough
        fitted, tested = folds[-1]
        return [(fitted, tested[:: 1 + (len(tested) - 1) // _MAX_CHECKED])]
    return folds


def read_groups(state: FittedState, groups: Any) -> np.ndarray:
    """A code for each training row, from an input's name or a label for each of the user's rows."""
    n, names = state.n_rows + len(state.blanks), [field.name for field in state.fields]
    if np.ndim(groups := as_pandas(groups)) == 0 and groups in names:
        labels = state.table("Validation by refitting").X[:, names.index(groups)]
    elif np.shape(groups) in ((n,), (n, 1)):
        labels = np.asarray(groups, object).ravel()[state.given_positions]
    else:
        given = repr(groups) if np.ndim(groups) == 0 else f"the shape {np.shape(groups)}"
        raise ValueError(
            f"groups must name one of the inputs {names}, or give a label for each of the {n} "
            f"training rows; got {given}."
        )
    codes = pd.factorize(labels)[0]
    if count := np.sum(codes < 0):
        raise ValueError(f"{count} row(s) have no group. Give each a label, or one of its own.")
    if codes.max() == 0:
        raise ValueError("All rows are in one group, so none can be held out.")
    return codes


def leading_date(fields: Sequence[Field], relevance: np.ndarray) -> int | None:
    """The most relevant input that is a date."""
    dates = np.flatnonzero([field.is_date for field in fields])
    return int(dates[relevance[dates].argmax()]) if len(dates) else None


def seen_by(X: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """An input that these rows never give is read as a constant."""
    return np.where(np.isnan(X[fitted]).all(axis=0), 0.0, X)


def _random_folds(classes: np.ndarray) -> list[Fold]:
    # Not the usual generator, whose shuffle would undo that of a user's sample(random_state=0).
    random = np.random.RandomState(np.random.PCG64(0))
    kind = StratifiedKFold if np.bincount(classes).max() >= _FOLDS else KFold
    folds = kind(min(len(classes), _FOLDS), shuffle=True, random_state=random)
    with warnings.catch_warnings(action="ignore"):  # that a rare class misses some folds
        return list(folds.split(classes, classes))


def _forward_folds(times: np.ndarray) -> Iterator[Fold]:
    """Each tenth of the later half, from all that came before it."""
    cuts = np.unique(np.quantile(times, np.linspace(0.5, 1, _FOLDS + 1), method="lower"))
    cuts = cuts if len(cuts) > 1 else np.unique(times)[-2:]
    for start, end in itertools.pairwise(cuts):
        yield np.flatnonzero(times <= start), np.flatnonzero((start < times) & (times <= end))
