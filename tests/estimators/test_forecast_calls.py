"""`forecast`, `backtest` and `plot_forecast`, and the baseline along time."""

import numpy as np
import pandas as pd
import pytest

import gp_plots
from gp_model import GPClassifier, GPRegressor
from gpbo.estimators.series.frequency import next_times
from gpbo.tables.fields import as_dates
from kernels import Matern

T = np.arange(60)
MONTHS = pd.DataFrame({"month": pd.date_range("2019", periods=72, freq="ME")})
SALES = 100 + 0.5 * T + 8 * np.sin(2 * np.pi * T / 12) + np.random.default_rng(0).normal(size=60)


@pytest.fixture(scope="module")
def model():
    return GPRegressor().fit(MONTHS[:60], SALES)


def quick():
    return GPRegressor(Matern(), inference="max_likelihood", noise="constant", n_restarts=0)


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    "frequency",
    [
        *(
            "D",
            "B",
            "W-WED",
            "2W",
            "h",
            "15min",
            "bh",
            "MS",
            "ME",
            "BMS",
            "BME",
            "SMS",
            "QS",
            "QE",
            "YS",
            "YE",
            "10D",
        ),
        pd.DateOffset(months=1),
        pd.offsets.CustomBusinessDay(weekmask="Tue Wed Thu Fri Sat"),
    ],
)
def test_dates_go_on_as_pandas_continues_them(frequency, has_gaps):
    dates = pd.date_range("1990-01-15", periods=130, freq=frequency).as_unit("us")
    days = ((dates - pd.Timestamp(0)).total_seconds() / 86_400).to_numpy()
    past = np.delete(days[:100], [5, 50, 51, 97] if has_gaps else [])
    np.testing.assert_array_equal(as_dates(next_times(past, past[-1:], 30, True)[0]), dates[100:])


def test_a_forecast_is_the_prediction_at_the_next_dates(model):
    found = model.forecast(12, level=0.8)
    assert list(found) == ["month", "mean", "low", "high"]
    assert list(found["month"]) == list(MONTHS["month"][60:])
    np.testing.assert_allclose(found["mean"], model.predict(MONTHS[60:]))
    np.testing.assert_allclose(found[["low", "high"]].T, model.predict_interval(MONTHS[60:], 0.8))


@pytest.mark.parametrize("start", ["2024-03-29", "2024-10-25", "2024-10-25 11:00"])
def test_hours_go_on_through_a_change_of_the_clocks(start):
    hours = pd.date_range(start, periods=64, freq="h", tz="Europe/Berlin")
    found = quick().fit(pd.DataFrame({"at": hours[:40]}), SALES[:40]).forecast(24)
    assert list(found["at"]) == list(hours[40:])


def test_a_number_can_be_time():
    assert list(quick().fit(1960 + T[:, None], SALES).forecast(2)["x0"]) == [2020, 2021]


def test_other_inputs_are_matched_by_date_or_in_order_or_are_gaps():
    X = MONTHS.assign(price=np.random.default_rng(1).normal(size=72))
    model, future = GPRegressor().fit(X[:60], SALES - 9 * X["price"][:60]), X[60:63]
    for given in X[::-1], future[["price"]], future[["price"]].to_numpy():
        np.testing.assert_allclose(model.forecast(3, given)["mean"], model.predict(future))
    np.testing.assert_allclose(
        model.forecast(3)["mean"], model.predict(future.assign(price=np.nan))
    )
    for given, cause in (
        (X[:9], "start at 2024-01-31"),
        (X[["price"]], "72 rows for 3 steps"),
        (MONTHS, "price"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.forecast(3, given)


def test_bad_counts_and_tables_without_time_are_refused(model):
    for steps in 0, 2.5, "3", 10**9:
        with pytest.raises(ValueError, match="steps"):
            model.forecast(steps)
    with pytest.raises(ValueError, match="origins=70 is too many"):
        model.backtest(3, origins=70)
    with pytest.raises(ValueError, match="one input that is time"):
        quick().fit(np.c_[T, SALES], SALES).forecast(3)
    with pytest.raises(TypeError, match="GPRegressor"):
        gp_plots.plot_forecast(GPClassifier().fit(MONTHS[:60], SALES > 115), 3)


def test_a_backtest_is_that_of_fits_by_hand(model):
    found, ends = model.backtest(3, origins=2), (54, 57)
    errors = [
        GPRegressor().fit(MONTHS[:end], SALES[:end]).forecast(3)["mean"] - SALES[end : end + 3]
        for end in ends
    ]
    naive = [SALES[end : end + 3] - SALES[end - 12 : end - 9] for end in ends]
    assert list(found.index) == [1, 2, 3]
    np.testing.assert_allclose(found["mae"], np.abs(errors).mean(axis=0), atol=0.2)
    np.testing.assert_allclose(found["baseline_mae"], np.abs(naive).mean(axis=0))


def test_held_out_dates_are_set_against_the_same_month_of_the_last_year(model):
    later = pd.DataFrame({"month": pd.date_range("2024", periods=24, freq="ME")})
    found = model.validate(later, np.full(24, 130.0))["baseline_rmse"]
    assert found == pytest.approx(np.sqrt(np.mean((SALES[-12:] - 130) ** 2)))


def test_a_random_walk_is_not_said_to_beat_its_last_value():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=120)})
    walks = np.random.default_rng(0).normal(size=(3, 120)).cumsum(axis=1)
    scores = pd.DataFrame([GPRegressor().fit(days, it).validate() for it in walks])
    assert (scores["rmse"] / scores["baseline_rmse"]).mean() > 0.95


def test_blank_targets_are_passed_over_and_rows_keep_their_places(tmp_path):
    y = SALES.copy()
    y[[3, 20]], y[40] = np.nan, 10 * y[40]
    with pytest.warns(UserWarning, match="2 blank value"):
        model = GPRegressor().fit(MONTHS[:60], y)
    model.save(tmp_path / "model.npz")
    for it in model, GPRegressor.load(tmp_path / "model.npz"):
        assert list(it.outliers_) == [40]
        assert list(np.flatnonzero(np.isnan(it.loo()[0]))) == [3, 20]
    with pytest.raises(ValueError, match="40 in 'y'"):
        GPRegressor().fit(MONTHS[:60], np.where(T < 40, np.nan, SALES))


def test_the_plot_shows_the_latest_rows_and_the_forecast(model):
    past, future = gp_plots.plot_forecast(model, 6).lines
    np.testing.assert_allclose(past.get_ydata(), SALES)
    np.testing.assert_allclose(future.get_ydata(), model.forecast(6)["mean"])


def test_the_components_leave_out_what_is_negligible(model):
    titles = [ax.get_title("left") for ax in gp_plots.plot_components(model)]
    assert titles == ["a rising trend", "a cycle of 1.00 years"]


def test_growth_does_not_resume_on_a_plateau():
    def forecast(seed):
        y = (
            1000
            / (1 + np.exp(-(T[:42] - 18) / 4))
            * np.random.default_rng(seed).normal(1, 0.02, 42)
        )
        return GPRegressor().fit(MONTHS[:42], y).forecast(18)["mean"].iloc[-1]

    assert np.median([forecast(seed) for seed in range(10, 15)]) == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize(
    ("frequency", "place", "shift"),
    [("MS", 7, 1), ("BME", 29, -3), ("WOM-1FRI", 3, 7), ("B", 4, 1)],
)
def test_one_date_that_was_moved_changes_no_frequency(frequency, place, shift):
    days = (pd.date_range("2021-03", periods=40, freq=frequency) - pd.Timestamp(0)).days.to_numpy(
        float
    )
    past = days[:30] + shift * (np.arange(30) == place)
    np.testing.assert_array_equal(next_times(past, past[-1:], 10, True)[0], days[30:])


def test_a_column_of_weekdays_names_no_series_and_is_known_ahead():
    X = pd.DataFrame({"day": pd.date_range("2022", periods=67)})
    X["weekday"] = X["day"].dt.day_name()
    y = (100 + T) * np.array([1, 1, 1, 1, 1.2, 1.4, 0.1])[X["day"].dt.day_of_week[:60]]
    model = quick().fit(X[:60], y)
    found = model.forecast(7)
    assert list(found["day"]) == list(X["day"][60:])
    np.testing.assert_allclose(found["mean"], model.predict(X[60:]))


def test_series_keep_their_own_grids_and_labels_and_keys_may_be_an_index():
    days = [pd.date_range("2024", periods=32, freq=it) for it in ("W-MON", "W-THU")]
    X = pd.DataFrame({"day": np.concatenate(days), "shop": pd.Categorical(np.repeat([7, 3], 32))})
    X["price"], is_past = np.random.default_rng(0).normal(size=64), np.arange(64) % 32 < 30
    model = quick().fit(X[is_past], (X["price"] + 10 * (X["shop"] == 7))[is_past])
    future = X[~is_past].sort_values(["shop", "day"])
    found = model.forecast(2, future.sort_values("day").set_index(["day", "shop"]))
    assert list(found["shop"]) == [3, 3, 7, 7] and list(found["day"]) == list(future["day"])
    np.testing.assert_allclose(found["mean"], model.predict(future))
    with pytest.warns(UserWarning, match="no row for 1 of the 4"):
        model.forecast(2, future[:3])


def test_readings_twice_a_day_keep_to_the_clock():
    times = pd.date_range("2023-10-09 06:00", periods=44, freq="12h").tz_localize("Europe/Berlin")
    found = quick().fit(pd.DataFrame({"at": times[:40]}), SALES[:40]).forecast(4)
    assert list(found["at"]) == list(times[40:])
