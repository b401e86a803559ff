"""From an estimator's X and y to floats: frames by name, arrays by scikit-learn's rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from gpbo.core.units import Column
from gpbo.tables.columns import each_column
from gpbo.tables.fields import (
    GAP_LABEL,
    Field,
    encode,
    learn_fields,
    require_usable,
    require_values,
    with_months,
)
from gpbo.tables.frames import UNNAMED, as_frame, as_pandas


class Table(NamedTuple):
    """Copies of X and y as floats, and how they were read. A label is its place in `classes`."""

    X: np.ndarray
    y: np.ndarray
    y_std: np.ndarray
    fields: list[Field]
    from_frame: bool
    target_name: str
    classes: np.ndarray = np.empty(0)
    order: np.ndarray = np.empty(0, int)  # their codes from lowest to highest, if they are ordered
    blanks: np.ndarray = np.empty(0, int)  # positions of the user's rows that had no target


def read_table(estimator: BaseEstimator, X: Any, y: Any, y_std: Any) -> Table:
    """The training rows, with NaN for gaps in X. Among dates, blank targets are passed over."""
    rows, fields, from_frame = read_inputs(estimator, X)
    y, target_name = read_target(y, len(rows), any(field.is_date for field in fields))
    bars = read_error_bars(y_std, len(y), 0.0, unused=(is_blank := np.isnan(y)))
    if is_blank.any():
        rows, fields, _ = read_inputs(estimator, as_frame(X)[~is_blank])  # type: ignore[index]
    rows, fields = with_gap_labels(rows, list(map(with_months, fields, rows.T)), [y[~is_blank]])
    table = Table(rows, y[~is_blank], bars[~is_blank], fields, from_frame, target_name)
    return table._replace(blanks=np.flatnonzero(is_blank))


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
    X: np.ndarray, fields: list[Field], targets: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[Field]]:
    """Missing labels as a category of their own, where they say something of any target."""
    X, fields = X.copy(), fields.copy()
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


def read_target(y: Any, n_rows: int, may_be_blank: bool = False) -> tuple[np.ndarray, str]:
    """A copy of y as a float vector, and its name."""
    if y is None:
        raise ValueError("GPRegressor requires y to be passed, but the target y is None.")
    y = as_pandas(y)
    name, y = target_name_of(y), column_or_1d(y, warn=True)
    if y.dtype.kind in "mM":
        raise ValueError(f"The target {name!r} holds dates or durations. Convert it to numbers.")
    try:
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, copy=True)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The target {name!r} must hold numbers: {error}. For classes, use GPClassifier."
        ) from error
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but the target {name!r} has {len(y)} values.")
    require_usable(y[:, None], [name], may_be_blank and np.isnan(y).mean() <= 0.5)
    return y, name


def target_name_of(y: Any) -> str:
    """That of a Series or of a frame's column."""
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return "y" if name is None else str(name)


def read_error_bars(y_std: Any, n_rows: int, default: float, unused: Any = False) -> np.ndarray:
    """A standard deviation for each row, from one for all or one for each."""
    try:
        bars = np.array(default if y_std is None else as_pandas(y_std), float)
        bars = np.broadcast_to(bars[:, 0] if bars.shape == (n_rows, 1) else bars, n_rows)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y_std must be one number, or one for each of the {n_rows} rows."
        ) from error
    bars = np.where(unused, 0.0, bars)
    require_usable(bars[:, None], ["y_std"])
    if count := np.count_nonzero(bars < 0):
        raise ValueError(f"y_std holds standard deviations, but {count} of them are negative.")
    return bars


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
    if gaps.sum() < 3 or not np.ptp(y):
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
