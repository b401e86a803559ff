"""What a column holds, and text that would pass for labels but is something else."""

import calendar
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, Literal

import pandas as pd
from pandas.api import types

Kind = Literal["numbers", "dates", "dates with a time zone", "durations", "categories"]

_NUMBER = (
    r"(?!0\d+$)"  # "007" is a name
    r"[\s$€£¥<>+\-−]*[.,]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?(?:[\s%$€£]*| [^\s\d]{1,6})"
)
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


def each_column(read: Callable[..., Any], columns: Iterable[tuple[Any, Any]]) -> list[Any]:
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


def typed(column: pd.Series) -> pd.Series:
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


def kind_of(column: pd.Series) -> Kind:
    if types.is_complex_dtype(column):
        raise ValueError(f"Column {column.name!r} holds complex numbers; inputs must be real.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categories"
    if types.is_datetime64_any_dtype(column):
        return "dates" if column.dt.tz is None else "dates with a time zone"
    if types.is_timedelta64_dtype(column):
        return "durations"
    return "numbers" if types.is_numeric_dtype(column) else "categories"


def as_labels(values: Sequence[object]) -> list[str]:
    """Labels as text, such that 3, 3.0 and "3" are one category."""
    return [
        str(value).removesuffix(".0") if isinstance(value, Real) else str(value).strip()
        for value in values
    ]


def refuse_numbers_as_text(name: Hashable, text: Collection[str]) -> None:
    """As labels, "0,5" and "$400" would lose their order and their distances."""
    fix = "Read it with pandas' decimal=, thousands= or na_values= option, strip any unit"
    _refuse_mostly(_NUMBER, name, text, "numbers", fix)


def refuse_dates_as_text(name: Hashable, text: Collection[str]) -> None:
    """Only ISO dates can be read without a guess at their format."""
    fix = "Convert it with pandas.to_datetime(..., format=...)"
    _refuse_mostly(_OTHER_DATE, name, text, "dates or times", fix)


def _refuse_mostly(
    pattern: str, name: Hashable, text: Collection[str], what: str, fix: str
) -> None:
    counts = pd.Series(text, dtype=object).value_counts()
    distinct = counts.index.to_series().astype(object)
    matches = distinct.str.fullmatch(pattern).to_numpy(bool)
    if matches.any() and max(matches.mean(), counts[matches].sum() / len(text)) > 0.5:
        examples = [*distinct[matches].iloc[:2], *distinct[~matches].iloc[:1]]
        raise ValueError(
            f"Column {name!r} holds {what} written as text, such as {examples}. {fix}, "
            'or use .astype("category") if they really are labels.'
        )
