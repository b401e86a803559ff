from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gp_model import GPClassifier, GPRegressor
from gpbo.estimators.columns.labels import read_known_labels, read_labelled_table
from gpbo.estimators.columns.table import read_new_inputs
from gpbo.estimators.columns.targets import read_tables
from gpbo.tables.fields import encode, learn_fields
from kernels import Matern, Periodic

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "dose": rng.uniform(0, 3, 90),
        "site": rng.choice(["north", "south", "east"], 90),
        "day": pd.date_range("2024-01-01", periods=90),
    }
)
OFFSETS = FRAME["site"].map({"north": -3, "south": 0, "east": 4})
Y = np.sin(FRAME["dose"]) + OFFSETS + 0.1 * rng.normal(size=90)


@pytest.fixture(scope="module")
def model():
    return GPRegressor().fit(FRAME, Y)


def encoded(values):
    frame = pd.DataFrame({"a": values})
    return encode(frame, learn_fields(frame))[:, 0].tolist()


def test_columns_are_matched_by_name(model):
    shuffled = FRAME[["day", "site", "dose"]].assign(note="unused")
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(FRAME))
    assert list(model.feature_names_in_) == ["dose", "site", "day"]


def test_a_categorical_input_has_one_relevance(model):
    assert model.relevance_.sort_values().index.tolist() == ["day", "dose", "site"]


def test_a_new_category_gets_a_wide_prediction(model):
    known = model.predict(FRAME, return_std=True)[1]
    new = model.predict(FRAME.assign(site="west"), return_std=True)[1]
    assert known.max() < 0.2 and new.min() > 0.7 * OFFSETS.std()


def test_a_kernel_names_its_inputs_and_dates_count_in_days():
    weekly = np.sin(2 * np.pi * np.arange(90) / 7)
    kernel = Matern(inputs=["dose", "site"]) + Periodic(period=pd.Timedelta("169h"), inputs=["day"])
    summary = GPRegressor(kernel).fit(FRAME, Y + weekly).summary()
    assert summary.loc["Periodic.period", "value"] == pytest.approx(7, rel=0.005)
    assert summary.loc["Periodic.period", "unit"] == "days"


DAYS = pd.to_datetime(["1970-01-02", "1970-01-04"])


@pytest.mark.parametrize(
    "values",
    [
        DAYS.as_unit("s"),
        DAYS.as_unit("ns"),
        DAYS.date,
        DAYS.to_period("D"),
        DAYS.tz_localize("Asia/Tokyo"),
        ["1970-01-02", "1970-01-04 00:00"],
        ["1970-01-02T00:00+01:00", "1970-01-04T00:00Z"],
        pd.to_timedelta([24, 72], "h"),
        pd.array([1, 3], "Int64"),
        [Decimal(1), Decimal(3)],
        pd.Series([1, 3.0], dtype=object),
    ],
)
def test_every_spelling_of_a_number_or_a_date_gives_the_same_values(values):
    assert encoded(values) == [1, 3]


def test_categories_keep_their_codes_whatever_their_dtype():
    fields = learn_fields(pd.DataFrame({"a": pd.Categorical([10, 20, 20])}))
    for values in [20, 10, 5, 6], [20.0, 10.0, 5.0, 6.0], ["20", "10", "x", "y"]:
        assert encode(pd.DataFrame({"a": values}), fields)[:, 0].tolist() == [1, 0, 2, 3]
    assert encoded([True, False]) == [1, 0]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (["2,6", "1,5", "3"] * 30, "'bad' holds numbers written as text"),
        (["1.5", "2.5", "n/a"] * 30, "'bad' holds numbers written as text.*n/a"),
        (["$1,200", "$900"] * 45, "'bad' holds numbers"),
        ([1.5, 2, "?"] * 30, "'bad' holds numbers"),
        (["5 mg", "10 mg"] * 45, "'bad' holds numbers"),
        (["north", "North"] * 45, "'bad' has labels that differ only in letter case"),
        ([[1], [2]] * 45, "'bad' holds lists"),
        ([f"patient {k}" for k in range(90)], "'bad' has 90 different labels.*identifier"),
        ([1.0, np.nan, np.inf] * 30, "30 in 'bad'"),
        ([None] * 90, "'bad' is empty"),
        ([1j, 2] * 45, "'bad' holds complex"),
        ([1e200, 1] * 45, "'bad' has values beyond"),
    ],
)
def test_a_misleading_column_is_refused_by_name(column, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor().fit(FRAME.assign(bad=column), Y)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (FRAME.rename(columns={"dose": "Dose"}), r"lacks the column\(s\) \['dose'\]"),
        (FRAME[["dose", "dose", "site", "day"]], "more than one column named"),
        (FRAME.assign(day=3), "'day' held dates in training, but now holds numbers"),
        (FRAME.assign(day=FRAME["day"].dt.tz_localize("UTC")), "time zone"),
        (FRAME.assign(dose="high"), "'dose' held numbers in training, but now holds text"),
        (FRAME.assign(dose=np.inf), "90 in 'dose'"),
        (np.zeros((2, 3)), "Pass a DataFrame"),
    ],
)
def test_new_rows_that_differ_in_kind_are_refused(model, rows, cause):
    with pytest.raises(ValueError, match=cause):
        model.predict(rows)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%d.%m.%y",
        "%m/%Y",
        "%Y/%m",
        "%b %d, %Y",
        "%B %Y",
        "%b-%y",
        "%d%b%Y",
        "%Y-W%U",
        "%a %d %b %Y",
        "%H:%M",
    ],
)
def test_dates_in_other_spellings_are_never_taken_for_categories(spelling):
    with pytest.raises(ValueError, match="'a' holds dates or times written as text"):
        encoded(DAYS.strftime(spelling))


def test_ordinary_labels_with_digits_or_stray_spaces_are_categories():
    assert encoded(["A1", "T10", "market 2", "May", "1st", " A1 "]) == [1, 3, 4, 2, 0, 1]


def test_an_array_of_dates_is_refused():
    with pytest.raises(ValueError, match="Pass it as a pandas DataFrame"):
        GPRegressor().fit(FRAME[["day"]].to_numpy(), Y)


def test_one_error_lists_every_unusable_column():
    frame = FRAME.assign(price=["2,6", "1,5", "3"] * 30, blank=np.nan, ratio=np.inf)
    with pytest.raises(ValueError, match=r"(?s)3 columns.*'price'.*'blank'.*'ratio'"):
        GPRegressor().fit(frame, Y)


@pytest.mark.parametrize("label", ["North", "north ", "nor th"])
def test_a_label_in_another_case_or_spacing_is_the_known_one_with_a_warning(model, label):
    with pytest.warns(UserWarning, match=f"'{label}'.*'north'"):
        predicted = model.predict(FRAME.assign(site=label))
    np.testing.assert_array_equal(predicted, model.predict(FRAME.assign(site="north")))


@pytest.mark.parametrize("written", [lambda it: it, lambda it: it.map(pd.Timestamp.isoformat)])
def test_dates_with_a_time_zone_are_read_on_the_local_clock(written):
    noons = pd.Series(pd.date_range("2024-03-29 12:00", periods=5, freq="D")).dt.tz_localize("CET")
    frame = pd.DataFrame({"when": written(noons)})
    fields = learn_fields(frame)
    days = encode(frame, fields)[:, 0]
    np.testing.assert_allclose(days, 19811.5 + np.arange(5))  # the clocks changed on the third
    winter = learn_fields(frame[:2])
    np.testing.assert_allclose(encode(frame, winter)[:, 0], days)
    elsewhere = pd.DataFrame({"when": noons.dt.tz_convert("Asia/Tokyo")})
    np.testing.assert_allclose(encode(elsewhere, fields)[2:, 0], days[2:])


def test_a_polars_frame_gives_the_pandas_model_also_when_saved(model, tmp_path):
    frame = pl.from_pandas(FRAME).with_columns(pl.col("day").cast(pl.Date))
    y = pl.Series("yield", Y.to_numpy())
    GPRegressor().fit(frame.lazy(), y).save(tmp_path / "model")
    loaded = GPRegressor.load(tmp_path / "model")
    rows = frame.select(pl.col("day").cast(pl.Datetime("ms")), "site", "dose")
    np.testing.assert_allclose(loaded.predict(rows), model.predict(FRAME))
    pd.testing.assert_series_equal(loaded.relevance_, model.relevance_)
    pd.testing.assert_series_equal(
        loaded.validate(rows.to_arrow(), y, y_std=pl.Series([0.2] * 90)),
        model.validate(FRAME, Y, y_std=0.2),
    )
    np.testing.assert_array_equal(model.predict(FRAME.to_dict("records")), model.predict(FRAME))


@pytest.mark.parametrize(("fitted", "asked"), [(None, None), ("day", None), (None, "day")])
def test_an_index_or_a_series_is_one_input(fitted, asked):
    series = pd.Series([5.0, 6.0], DAYS.rename(fitted))
    [table] = read_tables(GPRegressor(), series.index, series, None, None)
    assert table.X.tolist() == [[1], [3]]
    for new in DAYS.rename(asked), pd.Series(DAYS, name=asked), pl.Series(asked, DAYS.to_numpy()):
        assert read_new_inputs(GPRegressor(), new, table.fields, True).tolist() == [[1], [3]]


def test_a_series_of_another_name_is_another_input():
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['dose'\]"):
        read_new_inputs(GPRegressor(), Y.rename("age"), learn_fields(FRAME[["dose"]]), True)


@pytest.mark.parametrize(
    "X", [DAYS, pl.DataFrame({"day": DAYS.date.tolist()}), [[day] for day in DAYS.to_numpy()]]
)
def test_a_model_of_an_array_never_takes_dates_for_numbers(X):
    [table] = read_tables(estimator := GPRegressor(), [[1], [2]], [1, 2], None, None)
    with pytest.raises(ValueError, match="dates or durations"):
        read_new_inputs(estimator, X, table.fields, False)


COLUMN_MAKERS = [
    lambda values: pl.Series("target", values),
    lambda values: pl.LazyFrame({"target": values}),
    lambda values: pa.table({"target": values}),
    lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values)), name="target"),
    lambda values: pd.Series(pd.array(values), name="target"),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("column", COLUMN_MAKERS)
def test_a_target_and_its_error_bars_may_come_from_any_library(column):
    [table] = read_tables(GPRegressor(), [[1], [2]], column([3, 4]), column([0.5, 0.25]), None)
    assert (table.y.tolist(), table.y_std.tolist()) == ([3, 4], [0.5, 0.25])
    assert table.target_name == "target"
    for y, y_std, cause in [
        (column([3, None]), None, "1 in 'target'"),
        ([3, 4], column([0.5, None]), "1 in 'y_std'"),
        (column(DAYS.to_pydatetime().tolist()), None, "holds dates"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_tables(GPRegressor(), [[1], [2]], y, y_std, None)


@pytest.mark.parametrize("column", [pd.Series, *COLUMN_MAKERS])
@pytest.mark.parametrize("classes", [[3, 7], [False, True], ["no", "yes"]])
def test_labels_may_come_from_any_library(column, classes):
    table = read_labelled_table(GPClassifier(), [[1], [2]], column(classes[::-1]))
    assert (repr(table.classes.tolist()), table.y.tolist()) == (repr(classes), [1, 0])
    assert read_known_labels(column(classes), 2, table.classes).tolist() == [0, 1]
    with pytest.raises(ValueError, match="1 missing"):
        read_labelled_table(GPClassifier(), [[1], [2], [3]], column([*classes, None]))


def test_a_row_of_totals_is_refused():
    with pytest.raises(ValueError, match="Row 3, labelled 'Total'"):
        learn_fields(pd.DataFrame({"site": ["a", "a", "b", "Total"], "staff": [1, 2, 4, 7]}))
