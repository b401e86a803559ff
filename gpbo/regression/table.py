"""From an estimator's X and y to floats: DataFrames by name, arrays by scikit-learn's rules.

Numbers stay in their own units, dates and durations become days, and categories become codes.
"""

import calendar
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from gpbo.core.units import Column
from gpbo.regression.zones import Zone, local_times, zone_of

Kind = Literal["numbers", "dates", "dates with a time zone", "durations", "categories"]

GAP_LABEL = "(missing)"
MAX_CATEGORIES = 5000
MAX_MAGNITUDE = 1e100  # variances are squares, and products of kernels multiply them
_NUMBER = r"[\s$€£¥<>+\-−]*[.,]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?(?:[\s%$€£]*| [^\s\d]{1,6})"
_ISO_DATE = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d.*)?)?"
_MONTH = f"(?:{'|'.join([*calendar.month_name[1:], *calendar.month_abbr[1:]])})"
_OTHER_DATE = rf"""(?ix) (?: [a-z]+,?\ )?   # perhaps a weekday
    (?: \d{{1,4}} ([./-]) \d\d? \1 \d{{1,4}}          # 01/02/2024
      | \d\d? [/-] \d{{4}} | \d{{4}} / \d\d?          # 02/2024
      | (?: \d\d? [ .-]* )? {_MONTH} [ .,-]* \d.*     # 1 Feb 2024, Feb-24
      | \d{{4}} [ -]? (?: [QW]\d\d? | {_MONTH}.* )    # 2024Q1, 2024-W05
      | Q\d [ /-] \d{{4}}
      | \d\d?:\d\d.*                                  # 08:30
    ) (?: ,?[T ]\d.* )?"""


class Field(NamedTuple):
    """How one input was read in training, so that new rows are read alike."""

    name: Hashable
    kind: Kind = "numbers"
    categories: Sequence[str] = ()
    padded: bool = False  # whether its labels came with stray spaces
    zone: Zone = "UTC"  # whose clock its dates are read on, if they have a time zone

    @property
    def is_date(self) -> bool:
        """Whether its values are places on the calendar."""
        return self.kind.startswith("dates")

    @property
    def is_time(self) -> bool:
        """Whether its values are counted in days."""
        return self.kind not in ("numbers", "categories")


class Table(NamedTuple):
    """Copies of X and y as floats, and how they were read."""

    X: np.ndarray
    y: np.ndarray
    y_std: np.ndarray
    fields: list[Field]
    from_frame: bool
    target_name: str


def read_table(estimator: BaseEstimator, X: Any, y: Any, y_std: Any) -> Table:
    """The training rows, with NaN for gaps in X."""
    X, fields, from_frame = read_inputs(estimator, X)
    y, target_name = read_target(y, len(X))
    X, fields = with_gap_labels(X, fields, [y])
    return Table(X, y, read_error_bars(y_std, len(y), 0.0), fields, from_frame, target_name)


def read_inputs(estimator: BaseEstimator, X: Any) -> tuple[np.ndarray, list[Field], bool]:
    """A copy of X as floats, how each column was read, and whether it was a DataFrame."""
    if from_frame := isinstance(X, pd.DataFrame):
        fields = learn_fields(X)
        X = encode(X, fields)
    else:
        _refuse_time_array(X)
        X = validate_data(estimator, X, dtype=np.float64, ensure_all_finite=False, copy=True)
        fields = [Field(f"x{position}") for position in range(X.shape[1])]
        require_usable(X, [field.name for field in fields], gaps_allowed=True)
        _each(
            _require_values,
            [(field.name, pd.Series(x)) for field, x in zip(fields, X.T, strict=True)],
        )
    return X, fields, from_frame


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
    if isinstance(X, pd.DataFrame) and from_frame:
        return encode(X, fields)
    if special := [field.name for field in fields if field.kind != "numbers"]:
        raise ValueError(f"Pass a DataFrame: the columns {special} are not plain numbers.")
    _refuse_time_array(X)
    X = validate_data(estimator, X, reset=False, dtype=np.float64, ensure_all_finite=False)
    require_usable(X, [field.name for field in fields], gaps_allowed=True)
    return X


def read_target(y: Any, n_rows: int) -> tuple[np.ndarray, str]:
    """A copy of y as a float vector, and its name."""
    if y is None:
        raise ValueError("GPRegressor requires y to be passed, but the target y is None.")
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
    require_usable(y[:, None], [name])
    return y, name


def target_name_of(y: Any) -> str:
    """That of a Series or of a frame's column."""
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return "y" if name is None else str(name)


def read_error_bars(y_std: Any, n_rows: int, default: float) -> np.ndarray:
    """A standard deviation for each row, from one for all or one for each."""
    try:
        bars = np.array(default if y_std is None else y_std, float)
        bars = np.broadcast_to(bars[:, 0] if bars.shape == (n_rows, 1) else bars, n_rows)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y_std must be one number, or one for each of the {n_rows} rows."
        ) from error
    require_usable(bars[:, None], ["y_std"])
    if count := np.count_nonzero(bars < 0):
        raise ValueError(f"y_std holds standard deviations, but {count} of them are negative.")
    return bars


def learn_fields(frame: pd.DataFrame) -> list[Field]:
    """Decide how to read each column, refusing text that would make a misleading category."""
    if frame.empty:
        raise ValueError(f"X needs at least one row and one column; its shape is {frame.shape}.")
    _require_unique(frame.columns)
    return _each(_learn_field, frame.items())


def encode(frame: pd.DataFrame, fields: Sequence[Field]) -> np.ndarray:
    """The matrix of these fields, matched by name. Other columns are ignored."""
    names = [field.name for field in fields]
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(f"X lacks the column(s) {missing}; it has {list(frame.columns)}.")
    _require_unique(frame.columns[frame.columns.isin(names)])
    X = np.column_stack(_each(_encode_column, [(frame[field.name], field) for field in fields]))
    require_usable(X, names, gaps_allowed=True)
    return X


def as_dates(days: np.ndarray) -> np.ndarray:
    """An encoded date column as dates again."""
    with np.errstate(invalid="ignore"):  # a gap becomes NaT
        return np.round(days * 86_400e6).astype("datetime64[us]")


def written(field: Field, value: float) -> str:
    """An encoded value, as its reader knows it."""
    if field.categories:
        return field.categories[int(value)]
    if field.is_date:
        return str(as_dates(np.array(value)).astype("datetime64[m]")).removesuffix("T00:00")
    return f"{value:.4g}" + " days" * field.is_time


def describe_columns(X: np.ndarray, fields: Sequence[Field]) -> list[Column]:
    """What a kernel needs to know of each input to choose its starting values."""
    return [
        Column(field.name, n_levels=len(field.categories))
        if field.categories
        else Column(field.name, float(x.mean()), _spread(x))
        for x, field in zip(X.T, fields, strict=True)
    ]


def require_usable(X: np.ndarray, names: Sequence[Hashable], gaps_allowed: bool = False) -> None:
    """Refuse infinite and absurdly large values, and perhaps missing ones, by column."""
    counts = np.count_nonzero(np.isinf(X) if gaps_allowed else ~np.isfinite(X), axis=0)
    if counts.any():
        where = ", ".join(f"{n} in {name!r}" for name, n in zip(names, counts, strict=True) if n)
        if gaps_allowed:
            raise ValueError(f"There are inf values: {where}. Make them NaN, which is a gap.")
        raise ValueError(f"Missing (NaN) or infinite values: {where}. Drop or fill those rows.")
    too_large = np.any(np.abs(X) > MAX_MAGNITUDE, axis=0)
    if too_large.any():
        raise ValueError(
            f"{names[too_large.argmax()]!r} has values beyond ±{MAX_MAGNITUDE:g}. Rescale it."
        )


def _each(read: Callable[..., Any], columns: Iterable[tuple[Any, Any]]) -> list[Any]:
    """Read every column, and name all that cannot be used in one error."""
    results, problems = [], []
    for arguments in columns:
        try:
            results.append(read(*arguments))
        except ValueError as error:
            problems.append(str(error))
    if len(problems) > 1:
        raise ValueError("\n- ".join([f"{len(problems)} columns cannot be used:", *problems]))
    if problems:
        raise ValueError(problems[0])
    return results


def _require_values(name: Hashable, column: pd.Series) -> None:
    if column.isna().all():
        raise ValueError(f"Column {name!r} is empty: all {len(column)} values are NaN. Drop it.")


def _gaps_differ(gaps: np.ndarray, y: np.ndarray) -> bool:
    """Whether a missing label says something of the target, as when "None" was read as a gap."""
    if gaps.sum() < 3 or not np.ptp(y):
        return False
    return abs(np.corrcoef(gaps, pd.Series(y).rank())[0, 1]) * np.sqrt(len(y)) > 3


def _spread(x: np.ndarray) -> float:
    """The standard deviation. A column that is constant, but for rounding, has only its size."""
    size = abs(float(x[0]))
    return float(x.std()) if np.ptp(x) > 1e-14 * size else size or 1.0


def _require_unique(names: pd.Index) -> None:
    if names.has_duplicates:
        raise ValueError(f"X has more than one column named {list(names[names.duplicated()])}.")


def _learn_field(name: Hashable, column: pd.Series) -> Field:
    _require_values(name, column)
    given, column = column, _typed(column)
    kind = _kind_of(column)
    if kind == "dates with a time zone":
        return Field(name, kind, zone=zone_of(given, column))
    if kind == "numbers":
        require_usable(column.to_numpy(float, na_value=np.nan)[:, None], [name], gaps_allowed=True)
    if kind != "categories":
        return Field(name, kind)
    if not column.map(types.is_hashable).astype(bool).all():
        raise ValueError(f"Column {name!r} holds lists or other containers. Split it into columns.")
    labels = sorted(set(_labels(column.dropna().unique())))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_disguised(name, column.dropna().astype(str).str.strip())
    if len(labels) > MAX_CATEGORIES or len(labels) > max(0.8 * len(column), 7):
        raise ValueError(
            f"Column {name!r} has {len(labels):,} different labels in {len(column):,} rows, so it "
            f"looks like an identifier (categories must repeat, and number at most "
            f"{MAX_CATEGORIES:,}). Drop it, or make it the index."
        )
    padded = any(str(label) != str(label).strip() for label in column.dropna().unique())
    return Field(name, kind, labels, padded)


def _refuse_disguised(name: Hashable, text: pd.Series) -> None:
    counts = text.value_counts()
    distinct = counts.index.to_series().astype(object)
    if (alike := distinct[distinct.str.casefold().duplicated(keep=False)]).size:
        raise ValueError(
            f"Column {name!r} has labels that differ only in letter case: {sorted(alike)[:6]}. "
            'Merge them with .str.lower(), or use .astype("category") if they really differ.'
        )
    for pattern, what, fix in [
        (_OTHER_DATE, "dates or times", "Convert it with pandas.to_datetime(..., format=...)"),
        (_NUMBER, "numbers", "Read it with pandas' decimal=, thousands= or na_values= option"),
    ]:
        matches = distinct.str.fullmatch(pattern).to_numpy(bool)
        if matches.any() and max(matches.mean(), counts[matches].sum() / len(text)) > 0.5:
            examples = [*distinct[matches].iloc[:2], *distinct[~matches].iloc[:1]]
            raise ValueError(
                f"Column {name!r} holds {what} written as text, such as {examples}. {fix}, "
                'or use .astype("category") if they really are labels.'
            )


def _typed(column: pd.Series) -> pd.Series:
    """Give a dtype to numbers and dates that pandas holds as objects, and to ISO date text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    content = types.infer_dtype(column, skipna=True)
    if content == "string" and column.dropna().str.fullmatch(_ISO_DATE).all():
        zoned = column.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d)").any()
        dates = pd.to_datetime(column, format="ISO8601", utc=bool(zoned), errors="coerce")
        return dates if dates.count() == column.count() else column  # "2019-20" is a season
    if column.dtype != object:
        return column
    if content in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return pd.to_numeric(column)
    if content in ("date", "datetime"):
        return pd.to_datetime(column, utc=any(getattr(v, "tzinfo", None) for v in column))
    return pd.to_timedelta(column) if content == "timedelta" else column


def _kind_of(column: pd.Series) -> Kind:
    if types.is_complex_dtype(column):
        raise ValueError(f"Column {column.name!r} holds complex numbers; inputs must be real.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categories"
    if types.is_datetime64_any_dtype(column):
        return "dates" if column.dt.tz is None else "dates with a time zone"
    if types.is_timedelta64_dtype(column):
        return "durations"
    return "numbers" if types.is_numeric_dtype(column) else "categories"


def _labels(values: Sequence[object]) -> list[str]:
    """Labels as text, such that 3, 3.0 and "3" are one category."""
    return [
        str(value).removesuffix(".0") if isinstance(value, Real) else str(value).strip()
        for value in values
    ]


def _encode_categories(column: pd.Series, field: Field) -> np.ndarray:
    """A new label gets a new code, unless it is a known one in another case or spacing."""

    def bare(label: str) -> str:
        return "".join(label.casefold().split())

    rows, distinct = pd.factorize(column)
    codes = {label: code for code, label in enumerate(field.categories)}
    alike = pd.Series(field.categories, [bare(label) for label in field.categories], object)
    alike, found = alike[~alike.index.duplicated(keep=False)].to_dict(), []
    for given, label in zip(distinct, _labels(distinct), strict=True):
        known = label if label in codes else alike.get(bare(label), label)
        if (
            isinstance(given, str)
            and codes.get(known, np.inf) < len(field.categories)
            and known != (label if field.padded else given)
        ):
            message = f"Column {field.name!r} has {given!r}, which is read as the known {known!r}."
            warnings.warn(message, stacklevel=7)
        found.append(codes.setdefault(known, len(codes)))
    return np.array([*found, codes.get(GAP_LABEL, np.nan)], float)[rows]  # a gap's row is -1


def _encode_column(column: pd.Series, field: Field) -> np.ndarray:
    if field.kind == "categories":
        return _encode_categories(column, field)
    if column.isna().all():
        return np.full(len(column), np.nan)
    given, column = column, _typed(column)
    if (kind := _kind_of(column)) != field.kind:
        raise ValueError(
            f"Column {field.name!r} held {field.kind} in training, but now holds "
            f"{'text' if kind == 'categories' else kind}, such as {column.dropna().iloc[0]!r}."
        )
    if kind == "dates with a time zone":
        column = local_times(given, column, field.zone)
    if field.is_date:
        column = column - pd.Timestamp("1970-01-01")
    if field.is_time:
        column = column.dt.total_seconds() / 86_400
    return column.to_numpy(float, na_value=np.nan)


def _refuse_time_array(X: Any) -> None:
    """As floats, dates would be ticks of whatever unit the array happens to have."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError("X is an array of dates or durations. Pass it as a pandas DataFrame.")
