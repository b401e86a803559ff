"""Every kind of frame is read as the same plain pandas frame is."""

import io
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpbo.tables.fields import encode, learn_fields
from gpbo.tables.frames import as_frame, as_pandas

NOONS = [datetime(2024, 3, 30, 12), datetime(2024, 3, 31, 12), None, datetime(2024, 3, 30, 12)]
COLUMNS = {
    "dose": [0.5, 1.5, None, 2.0],
    "count": [1, None, 3, 4],
    "whole": [1, 2, 3, 4],
    "flag": [True, False, None, True],
    "site": ["north", None, "south", "north"],
    "grade": ["low", "high", None, "low"],
    "price": [Decimal("1.50"), None, Decimal("2.25"), Decimal("1.50")],
    "day": [date(1970, 1, 2), None, date(1970, 1, 4), date(1970, 1, 2)],
    "when": NOONS,
    "local": NOONS,
    "wait": [timedelta(hours=12), timedelta(hours=12), None, timedelta(days=2)],
}
PLAIN = pd.DataFrame(COLUMNS).astype({"grade": "category", "price": float, "day": "datetime64[s]"})
PLAIN["local"] = PLAIN["local"].dt.tz_localize("Europe/Berlin")  # whose clocks change on the 31st
POLARS = pl.DataFrame(COLUMNS).with_columns(
    pl.col("grade").cast(pl.Enum(["low", "high"])),
    pl.col("local").dt.replace_time_zone("Europe/Berlin"),
)
ARROW = POLARS.with_columns(pl.col("grade").cast(pl.String)).to_arrow()
ARROW = ARROW.set_column(5, "grade", ARROW["grade"].dictionary_encode())
FRAMES = {
    "polars": POLARS,
    "lazy": POLARS.lazy(),
    "categorical": POLARS.with_columns(pl.col("grade", "site").cast(pl.Categorical)),
    **{
        unit: POLARS.with_columns(pl.col("when", "local", "wait").dt.cast_time_unit(unit))
        for unit in ("ms", "ns")
    },
    "arrow": ARROW,
    "batch": ARROW.to_batches()[0],
    "arrow with row numbers": pa.Table.from_pandas(PLAIN.set_axis([7, 3, 9, 1])),
    "arrow-backed": ARROW.to_pandas(types_mapper=pd.ArrowDtype).set_axis([7, 7, 9, 1]),
    "nullable": PLAIN.convert_dtypes(),
    "dicts": PLAIN.to_dict("records"),
}


def reading(fields):
    """Without the order of categories, which is each dtype's own and changes no code."""
    return [field._replace(order=()) for field in fields]


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_read_as_the_plain_one(kind):
    frame, fields = as_frame(FRAMES[kind]), learn_fields(PLAIN)
    assert reading(learn_fields(frame)) == reading(fields)
    np.testing.assert_array_equal(encode(frame, fields), encode(PLAIN, fields))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_series_is_read_as_the_plain_column(name):
    fields = learn_fields(PLAIN[[name]])
    for series in POLARS[name], ARROW[name], FRAMES["arrow-backed"][name], pd.Index(PLAIN[name]):
        frame = as_frame(series, unnamed=name)
        assert reading(learn_fields(frame)) == reading(fields)
        np.testing.assert_array_equal(encode(frame, fields), encode(PLAIN, fields))


def test_a_file_read_by_arrow_has_days_and_is_left_as_it_was():
    text = b"day,when\n1970-01-02,1970-01-01 12:00:00\n1970-01-04,1970-01-03 00:00:00\n"
    given = pd.read_csv(io.BytesIO(text), engine="pyarrow", dtype_backend="pyarrow")
    frame = as_frame(given)
    assert encode(frame, learn_fields(frame)).tolist() == [[1, 0.5], [3, 2]]
    assert all(isinstance(dtype, pd.ArrowDtype) for dtype in given.dtypes)


def test_an_enum_keeps_its_order_and_a_long_integer_its_digits():
    assert as_pandas(POLARS["grade"]).dtype == pd.CategoricalDtype(["low", "high"], ordered=True)
    for series in pl.Series([2**60 + 1, None]), pa.array([2**60 + 1, None]):
        assert as_pandas(series).tolist() == [2**60 + 1, None]


def test_unusable_columns_are_named_and_can_be_left_unused():
    odd = pl.DataFrame({"x": [1, 2], "list": [[1], [2]], "struct": [{"a": 1}] * 2, "null": None})
    for frame in map(as_frame, [odd, odd.to_arrow()]):
        with pytest.raises(ValueError, match=r"(?s)'list' holds lists.*'struct'.*'null' is empty"):
            learn_fields(frame)
        assert encode(frame, learn_fields(frame[["x"]])).tolist() == [[1], [2]]


def test_polars_needs_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from gpbo.tables.frames import as_frame
day = pl.Series([86_400_000]).cast(pl.Datetime("ms", "Asia/Tokyo"))
frame = as_frame(pl.DataFrame({"day": day, "site": pl.Series(["a"], dtype=pl.Categorical)}))
assert (str(frame["day"][0]), frame["site"][0]) == ("1970-01-02 09:00:00+09:00", "a")
"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
    )
