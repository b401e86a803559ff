"""Reading an estimator's X and y: DataFrames by name, arrays by scikit-learn's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from gpbo.regression.table import Field, encode, learn_fields, require_usable


def read_training_inputs(estimator: BaseEstimator, X: Any) -> tuple[np.ndarray, list[Field]]:
    """A copy of X as floats, and how it was read."""
    if isinstance(X, pd.DataFrame):
        fields = learn_fields(X)
        return encode(X, fields), fields
    _refuse_time_array(X)
    X = validate_data(estimator, X, dtype=np.float64, ensure_all_finite=False, copy=True)
    names = [f"x{position}" for position in range(X.shape[1])]
    require_usable(X, names)
    return X, [Field(name) for name in names]


def read_new_inputs(
    estimator: BaseEstimator, X: Any, fields: Sequence[Field], from_frame: bool
) -> np.ndarray:
    """New rows, encoded as the training rows were."""
    if isinstance(X, pd.DataFrame) and from_frame:
        return encode(X, fields)
    if special := [field.name for field in fields if field.kind != "numbers"]:
        raise ValueError(f"Pass a DataFrame: the columns {special} are not plain numbers.")
    _refuse_time_array(X)
    X = validate_data(estimator, X, reset=False, dtype=np.float64, ensure_all_finite=False)
    require_usable(X, [field.name for field in fields])
    return X


def read_target(y: Any, n_rows: int) -> tuple[np.ndarray, str]:
    """A copy of y as a float vector, and its name."""
    if y is None:
        raise ValueError("GPRegressor requires y to be passed, but the target y is None.")
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    name = "y" if name is None else str(name)
    y = column_or_1d(y, warn=True)
    if y.dtype.kind in "mM":
        raise ValueError(f"The target {name!r} holds dates or durations. Convert it to numbers.")
    try:
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, copy=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The target {name!r} must hold numbers: {error}") from error
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but the target {name!r} has {len(y)} values.")
    require_usable(y[:, None], [name])
    return y, name


def _refuse_time_array(X: Any) -> None:
    """As floats, dates would be ticks of whatever unit the array happens to have."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError("X is an array of dates or durations. Pass it as a pandas DataFrame.")
