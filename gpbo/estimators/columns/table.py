"""From an estimator's X to floats: frames by name, arrays by scikit-learn's rules."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from gpbo.core.units import Column
from gpbo.tables.columns import each_column
from gpbo.tables.fields import (
    GAP_LABEL,
    Field,
    encode,
    learn_fields,
    require_usable,
    require_values,
    with_new_labels,
)
from gpbo.tables.frames import UNNAMED, as_frame, as_pandas


class Table(NamedTuple):
    """Copies of X and y as floats, and how they were read. A label is its place in `classes`."""

    X: np.ndarray
    y: np.ndarray
    y_std: np.ndarray
    weights: np.ndarray
    fields: list[Field]
    from_frame: bool
    target_name: str
    classes: np.ndarray = np.empty(0)
    order: np.ndarray = np.empty(0, int)  # their codes from lowest to highest, if they are ordered
    blanks: np.ndarray = np.empty(0, int)  # positions of the user's rows without a target or weight
    n_helpers: int = 0  # its last inputs that are other targets, and so neither time nor labels

    def take(self, index: np.ndarray) -> "Table":
        """Some rows, as a table of their own."""
        return self._replace(blanks=self.blanks[:0], **{k: getattr(self, k)[index] for k in BY_ROW})


BY_ROW = "X", "y", "y_std", "weights"


def rows_of(data: Any, mask: Any) -> Any:
    """Of a frame, a series or an array."""
    data = as_frame(data) if isinstance(data, list | tuple) and as_frame(data) is not None else data
    return (
        data[mask]
        if isinstance(data, pd.DataFrame | pd.Series | pd.Index)
        else np.asarray(data)[mask]
    )


def read_inputs(estimator: BaseEstimator, X: Any) -> tuple[np.ndarray, list[Field], bool]:
    """A copy of X as floats, how each column was read, and whether it was a frame."""
    if (frame := as_frame(X)) is not None:
        fields = learn_fields(frame)
        X = encode(frame, fields)
    else:
        _refuse_ticks(X)
        X = validate_data(estimator, X, dtype=np.float64, ensure_all_finite=False, copy=True)
        fields = [Field(f"x{position}") for position in range(X.shape[1])]
        require_usable(X, [field.name for field in fields], gaps_allowed=True)
        each_column(
            require_values,
            [(field.name, pd.Series(x)) for field, x in zip(fields, X.T, strict=True)],
        )
    return X, fields, frame is not None


def with_gap_labels(
    X: np.ndarray, fields: list[Field], targets: Iterable[np.ndarray]
) -> tuple[np.ndarray, list[Field]]:
    """Missing labels as a category of their own, where they say something of any target."""
    X, fields, targets = X.copy(), fields.copy(), list(targets)
    for k, field in enumerate(fields):
        gaps = np.isnan(X[:, k])
        if field.categories and any(_gaps_differ(gaps, y.astype(float)) for y in targets):
            fields[k] = field._replace(categories=[*field.categories, GAP_LABEL])
            X[gaps, k] = len(field.categories)
    return X, fields


def read_new_inputs(
    estimator: BaseEstimator, X: Any, fields: Sequence[Field], from_frame: bool
) -> np.ndarray:
    """New rows, encoded as the training rows were."""
    if (frame := as_frame(X, fields[0].name if from_frame else 0)) is not None:
        if from_frame:
            is_only_input = frame.shape[1] == 1 and [field.name for field in fields] == [UNNAMED]
            return encode(frame.set_axis([UNNAMED], axis=1) if is_only_input else frame, fields)
        X = frame
    if special := [field.name for field in fields if field.kind != "numbers"]:
        raise ValueError(f"Pass a DataFrame: the columns {special} are not plain numbers.")
    _refuse_ticks(X)
    X = validate_data(estimator, X, reset=False, dtype=np.float64, ensure_all_finite=False)
    require_usable(X, [field.name for field in fields], gaps_allowed=True)
    return X


def read_more_inputs(
    estimator: BaseEstimator, X: Any, fields: list[Field], from_frame: bool
) -> tuple[np.ndarray, list[Field]]:
    """The same, and the fields with any new labels."""
    rows = read_new_inputs(estimator, X := as_pandas(X), fields, from_frame)
    if not any(field.categories for field in fields):
        return rows, fields
    return rows, with_new_labels(as_frame(X, fields[0].name), rows, fields)  # type: ignore[arg-type]


def describe_columns(X: np.ndarray, fields: Sequence[Field]) -> list[Column]:
    """What a kernel needs to know of each input to choose its starting values."""
    return [
        Column(field.name, n_levels=len(field.categories))
        if field.categories
        else Column(field.name, float(x.mean()), _spread(x))
        for x, field in zip(X.T, fields, strict=True)
    ]


def _gaps_differ(gaps: np.ndarray, y: np.ndarray) -> bool:
    """Whether a missing label says something of the target, as when "None" was read as a gap."""
    gaps, y = gaps[~np.isnan(y)], y[~np.isnan(y)]
    if not 3 <= gaps.sum() < len(y) or not np.ptp(y):
        return False
    return abs(np.corrcoef(gaps, pd.Series(y).rank())[0, 1]) * np.sqrt(len(y)) > 3


def _spread(x: np.ndarray) -> float:
    """The standard deviation. A column that is constant, but for rounding, has only its size."""
    size = abs(float(x[0]))
    return float(x.std()) if np.ptp(x) > 1e-14 * size else size or 1.0


def _refuse_ticks(X: Any) -> None:
    """As floats, dates would be ticks of whatever unit they happen to have."""
    if isinstance(X, pd.DataFrame):
        if names := [name for name, dtype in X.dtypes.items() if dtype.kind in "mM"]:
            raise ValueError(
                f"{names} hold dates or durations, but the model was fitted to numbers."
            )
    elif isinstance(X, np.ndarray | list | tuple):
        first = np.atleast_1d(X if isinstance(X, np.ndarray) else X[:1])[:1]
        if any(isinstance(it, np.datetime64 | np.timedelta64) for it in first.flat):
            raise ValueError("X is an array of dates or durations. Pass it as a pandas DataFrame.")
