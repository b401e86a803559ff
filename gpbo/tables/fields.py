"""A table's columns as floats, and how they were read, so that new rows are read alike.

Numbers stay in their own units, dates and durations become days, and categories become codes.
"""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from gpbo.tables.columns import (
    Kind,
    as_labels,
    each_column,
    kind_of,
    refuse_dates_as_text,
    refuse_numbers_as_text,
    typed,
)
from gpbo.tables.layout import check_layout
from gpbo.tables.zones import Zone, local_times, zone_of

GAP_LABEL = "(missing)"
MAX_CATEGORIES = 5000
MAX_MAGNITUDE = 1e100  # variances are squares, and products of kernels multiply them


class Field(NamedTuple):
    """How one input was read in training, so that new rows are read alike."""

    name: Hashable
    kind: Kind = "numbers"
    categories: Sequence[str] = ()
    padded: bool = False  # whether its labels came with stray spaces
    zone: Zone = "UTC"  # whose clock its dates are read on, if they have a time zone
    # If each date stands for a period: its months, and whether the date is its last day.
    months: Sequence[int] = ()
    order: Sequence[int] = ()  # of its codes, as its dtype listed them. It shapes only reports.

    @property
    def is_date(self) -> bool:
        """Whether its values are places on the calendar."""
        return self.kind.startswith("dates")

    @property
    def is_time(self) -> bool:
        """Whether its values are counted in days."""
        return self.kind not in ("numbers", "categories")


def learn_fields(frame: pd.DataFrame) -> list[Field]:
    """Decide how to read each column, refusing text that would make a misleading category."""
    if frame.empty:
        raise ValueError(f"X needs at least one row and one column; its shape is {frame.shape}.")
    _require_unique(frame.columns)
    check_layout(frame)
    return each_column(_learn_field, frame.items())


def encode(frame: pd.DataFrame, fields: Sequence[Field]) -> np.ndarray:
    """The matrix of these fields, matched by name. Other columns are ignored."""
    names = [field.name for field in fields]
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(f"X lacks the column(s) {missing}; it has {list(frame.columns)}.")
    _require_unique(frame.columns[frame.columns.isin(names)])
    X = np.column_stack(
        each_column(_encode_column, [(frame[field.name], field) for field in fields])
    )
    require_usable(X, names, gaps_allowed=True)
    return X


def with_new_labels(frame: pd.DataFrame, X: np.ndarray, fields: Sequence[Field]) -> list[Field]:
    """The fields, with the labels that `encode` gave new codes in this frame."""

    def extended(field: Field, x: np.ndarray) -> Field:
        codes, firsts = np.unique(x, return_index=True)
        new = frame[field.name].iloc[firsts[codes >= len(field.categories)]]
        labels = [*field.categories, *as_labels(new.tolist())]
        if len(labels) > MAX_CATEGORIES + 1:
            raise ValueError(f"Column {field.name!r} would have over {MAX_CATEGORIES:,} labels.")
        return field._replace(categories=labels)

    return [extended(it, x) if it.categories else it for it, x in zip(fields, X.T, strict=True)]


def with_months(field: Field, days: np.ndarray) -> Field:
    """Dates that all begin or all end a month stand for that month, or its quarter or year."""
    if not field.is_date or len(days := np.unique(days[~np.isnan(days)])) < 3:
        return field
    for is_last in 0, 1:
        months = (dates := as_dates(days + is_last)).astype("M8[M]")
        if (months == dates).all():
            step = int(np.gcd.reduce([12, *np.diff(months.astype(int))]))
            is_calendars = months[0].astype(int) % step == 0  # 1 July may as well be mid-year
            return field._replace(months=(step if is_calendars else 1, is_last))
    return field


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


def require_values(name: Hashable, column: pd.Series) -> None:
    if column.isna().all():
        raise ValueError(f"Column {name!r} is empty: all {len(column)} values are NaN. Drop it.")


def _require_unique(names: pd.Index) -> None:
    if names.has_duplicates:
        raise ValueError(f"X has more than one column named {list(names[names.duplicated()])}.")


def _learn_field(name: Hashable, column: pd.Series) -> Field:
    require_values(name, column)
    given, column = column, typed(column)
    kind = kind_of(column)
    if kind == "dates with a time zone":
        return Field(name, kind, zone=zone_of(given, column))
    if kind == "numbers":
        require_usable(column.to_numpy(float, na_value=np.nan)[:, None], [name], gaps_allowed=True)
    if kind != "categories":
        return Field(name, kind)
    if not column.map(types.is_hashable).astype(bool).all():
        raise ValueError(f"Column {name!r} holds lists or other containers. Split it into columns.")
    labels = sorted(set(as_labels(column.dropna().unique())))
    order: list[int] = []
    if isinstance(column.dtype, pd.CategoricalDtype):
        own = dict.fromkeys(as_labels(column.cat.remove_unused_categories().cat.categories))
        order = pd.Index(labels).get_indexer([*own]).tolist()
    else:
        _refuse_disguised(name, column.dropna().astype(str).str.strip())
    if len(labels) > MAX_CATEGORIES or len(labels) > max(0.8 * len(column), 7):
        raise ValueError(
            f"Column {name!r} has {len(labels):,} different labels in {len(column):,} rows, so it "
            f"looks like an identifier (categories must repeat, and number at most "
            f"{MAX_CATEGORIES:,}). Drop it, or make it the index."
        )
    padded = any(str(label) != str(label).strip() for label in column.dropna().unique())
    return Field(name, kind, labels, padded, order=order)


def _refuse_disguised(name: Hashable, text: pd.Series) -> None:
    distinct = text.drop_duplicates().astype(object)
    if (alike := distinct[distinct.str.casefold().duplicated(keep=False)]).size:
        raise ValueError(
            f"Column {name!r} has labels that differ only in letter case: {sorted(alike)[:6]}. "
            'Merge them with .str.lower(), or use .astype("category") if they really differ.'
        )
    refuse_dates_as_text(name, text)
    refuse_numbers_as_text(name, text)


def _encode_categories(column: pd.Series, field: Field) -> np.ndarray:
    """A new label gets a new code, unless it is a known one in another case or spacing."""

    def bare(label: str) -> str:
        return "".join(label.casefold().split())

    rows, distinct = pd.factorize(column)
    codes = {label: code for code, label in enumerate(field.categories)}
    alike = pd.Series(field.categories, [bare(label) for label in field.categories], object)
    alike, found = alike[~alike.index.duplicated(keep=False)].to_dict(), []
    for given, label in zip(distinct, as_labels(distinct), strict=True):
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
    given, column = column, typed(column)
    if (kind := kind_of(column)) != field.kind:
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
    values = column.to_numpy(float, na_value=np.nan)
    return _as_in_training(values, *field.months) if field.months else values


def _as_in_training(days: np.ndarray, step: int, is_last: int) -> np.ndarray:
    """Each date as the one that stood for its period."""
    months = as_dates(np.nan_to_num(days)).astype("M8[M]").astype(int)
    months += step * is_last - months % step
    return months.astype("M8[M]").astype("M8[D]").astype(int) - is_last + 0 * days
