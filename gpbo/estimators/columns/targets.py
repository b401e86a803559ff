"""From a regressor's y, error bars and weights to a table for each target."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d

from gpbo.estimators.columns.table import (
    Table,
    read_inputs,
    read_more_inputs,
    rows_of,
    with_gap_labels,
)
from gpbo.tables.columns import each_column
from gpbo.tables.fields import Field, require_usable, require_values, with_months
from gpbo.tables.frames import as_pandas

MAX_TARGETS = 50


def read_tables(
    estimator: BaseEstimator, X: Any, y: Any, y_std: Any, sample_weight: Any
) -> list[Table]:
    """The training rows of each target, with NaN for gaps in X."""
    X = as_pandas(X)
    rows, fields, from_frame = read_inputs(estimator, X)
    targets = Targets.of(y, y_std, sample_weight, len(rows), fields)
    if not (is_row := targets.is_row.any(axis=0)).all():  # what is no row must shape no field
        rows, fields, _ = read_inputs(estimator, rows_of(X, is_row))
    warn_if_normalized(targets.weights)
    fields = list(map(with_months, fields, rows.T))
    rows, fields = with_gap_labels(rows, fields, targets.values[:, is_row])
    return targets.tables(rows[np.cumsum(is_row) - 1], fields, from_frame)


def read_more_tables(
    estimator: BaseEstimator, X: Any, y: Any, y_std: Any, sample_weight: Any, states: Sequence[Any]
) -> list[Table]:
    """The same of later rows, read as those of each target's fitted state. A table may be empty."""
    names, (like, *_) = [it.target_name for it in states], states
    rows, fields = read_more_inputs(estimator, X := as_pandas(X), like.fields, like.from_frame)
    if len(columns := target_columns(y)) != len(names):
        raise ValueError(f"y has {len(columns)} column(s), but the model has the targets {names}.")
    if names[1:] and isinstance(y := as_pandas(y), pd.DataFrame):
        y = pd.concat(of_each_target(y, names, "y"), axis=1)
    if y_std is None:
        y_std = [it.typical_y_std for it in states] if names[1:] else like.typical_y_std
    targets = Targets.of(y, y_std, sample_weight, len(rows), fields, are_later=True)
    if not (is_row := targets.is_row.any(axis=0)).any():
        fields = like.fields
    elif not is_row.all():
        rows[is_row], fields = read_more_inputs(
            estimator, rows_of(X, is_row), like.fields, like.from_frame
        )
    return targets._replace(names=names).tables(rows, fields, like.from_frame)


class Targets(NamedTuple):
    """What was given beside X. `values` and `bars` are (targets, rows)."""

    names: list[str]
    values: np.ndarray
    bars: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        y: Any,
        y_std: Any,
        sample_weight: Any,
        n_rows: int,
        fields: Sequence[Field],
        are_later: bool = False,
    ) -> "Targets":
        """A value may be blank among dates or several targets, or where its weight is 0."""
        weights, columns = read_weights(sample_weight, n_rows), target_columns(y)
        most = 1.0 if len(columns) > 1 else most_blank(fields, are_later)
        values, names = zip(
            *(read_target(it, n_rows, most, weights == 0) for it in columns), strict=True
        )
        if not are_later:
            each_column(require_values, zip(names, map(pd.Series, values), strict=True))
        each = of_each_target(y_std, names, "y_std") if len(names) > 1 else [y_std]
        bars = [
            read_error_bars(it, n_rows, 0.0, np.isnan(y))
            for it, y in zip(each, values, strict=True)
        ]
        return cls(list(names), np.array(values), np.array(bars), weights)

    @property
    def is_row(self) -> np.ndarray:
        """Of each target's table."""
        return ~np.isnan(self.values)

    def tables(self, X: np.ndarray, fields: list[Field], from_frame: bool) -> list[Table]:
        """Each without its blanks."""
        return [
            Table(X, y, bars, self.weights, fields, from_frame, name)
            .take(is_row)
            ._replace(blanks=np.flatnonzero(~is_row))
            for name, y, bars, is_row in zip(*self[:3], self.is_row, strict=True)
        ]


def most_blank(fields: Sequence[Field], are_later: bool = False) -> float:
    """The share of one target's values that may be blank: some of a series', and else none."""
    return any(field.is_date for field in fields) * (1.0 if are_later else 0.5)


def target_columns(y: Any) -> list[Any]:
    """One for each target. Those of an array are named y0, y1 and so on."""
    y = as_pandas(y)
    if y is None or isinstance(y, pd.Series) or np.ndim(y := _as_table(y)) != 2 or y.shape[1] < 2:
        return [y]
    frame = y if isinstance(y, pd.DataFrame) else pd.DataFrame(y).add_prefix("y")
    if (names := frame.columns.map(str)).has_duplicates:
        raise ValueError(f"y has more than one column named {list(names[names.duplicated()])}.")
    if len(names) > MAX_TARGETS:
        raise ValueError(
            f"y has {len(names):,} targets, and the limit is {MAX_TARGETS}. Stack them in one long "
            "table, with a column that names each."
        )
    return [column for _, column in frame.items()]


def of_each_target(given: Any, names: Sequence[str], what: str) -> list[Any]:
    """By name, or along the last axis. Anything else holds for all targets alike."""
    given = as_pandas(given)
    is_named = isinstance(given, pd.Series) and given.index.map(str).isin(names).all()
    if isinstance(given, pd.DataFrame | Mapping) or is_named:
        named = {str(name): values for name, values in given.items()}
        if missing := [name for name in names if name not in named]:
            raise ValueError(f"{what} lacks the target(s) {missing}; it has {list(named)}.")
        return [named[name] for name in names]
    if np.shape(given)[-1:] == (len(names),):
        return list(np.transpose(given))
    if np.ndim(given) > 1:
        raise ValueError(f"{what} has the shape {np.shape(given)}, for {len(names)} targets.")
    return [given] * len(names)


def read_target(
    y: Any, n_rows: int, most_blank: float = 0.0, unused: Any = False
) -> tuple[np.ndarray, str]:
    """A copy of y as a float vector, with NaN where it is `unused`, and its name."""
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
    used = y[~np.broadcast_to(unused, n_rows)]
    require_usable(used[:, None], [name], np.isnan(used).mean() <= most_blank and most_blank > 0)
    return np.where(unused, np.nan, y), name


def read_known(known: Any, names: Sequence[str], n_rows: int) -> np.ndarray:
    """(rows, targets), with NaN for what was not measured. A frame or a dict may leave that out."""
    given = as_pandas({} if known is None else known)
    given = given.to_frame() if isinstance(given, pd.Series) else given
    if isinstance(given, pd.DataFrame | Mapping):
        given = {str(name): values for name, values in given.items()}
        # A frame may hold other columns too, as X may.
        if given.keys() - set(names) and (
            isinstance(known, Mapping) or not given.keys() & set(names)
        ):
            raise ValueError(f"known names {list(given)}, but the targets are {list(names)}.")
        given = dict.fromkeys(names, np.nan) | given
    elif np.shape(given)[-1:] != (len(names),):
        raise ValueError(f"known needs a column for each of the targets {list(names)}.")
    columns = of_each_target(given, names, "known")
    values = np.column_stack([read_numbers(it, n_rows, "Each column of known") for it in columns])
    require_usable(values, names, gaps_allowed=True)
    return values


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """One for each row, or for all."""
    weights = read_numbers(1.0 if sample_weight is None else sample_weight, n_rows, "sample_weight")
    require_usable(weights[:, None], ["sample_weight"])
    if count := np.count_nonzero(weights < 0):
        raise ValueError(f"sample_weight counts rows, but {count} of its values are negative.")
    if n_rows and not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves no row.")
    return weights


def warn_if_normalized(weights: np.ndarray) -> None:
    """Other libraries ignore their scale."""
    if len(weights) > 2 and np.isclose(weights.sum(), 1) and weights.max() < 1:
        message = (
            "sample_weight sums to 1, and so counts as one row in all. Scale it to a mean of 1."
        )
        warnings.warn(message, stacklevel=4)


def read_numbers(given: Any, n_rows: int, what: str) -> np.ndarray:
    """A float for each row, from one for all or one for each."""
    try:
        values = np.array(as_pandas(given), float)
        return np.broadcast_to(
            values[:, 0] if values.shape == (n_rows, 1) else values, n_rows
        ).copy()
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must be one number, or one for each of the {n_rows} rows."
        ) from error


def target_name_of(y: Any) -> str:
    """That of a Series or of a frame's column."""
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return "y" if name is None else str(name)


def read_error_bars(y_std: Any, n_rows: int, default: float, unused: Any = False) -> np.ndarray:
    """A standard deviation for each row, from one for all or one for each."""
    bars = np.where(unused, 0.0, read_numbers(default if y_std is None else y_std, n_rows, "y_std"))
    require_usable(bars[:, None], ["y_std"])
    if count := np.count_nonzero(bars < 0):
        raise ValueError(f"y_std holds standard deviations, but {count} of them are negative.")
    return bars


def _as_table(y: Any) -> Any:
    return y if isinstance(y, pd.DataFrame) else np.asarray(y)
