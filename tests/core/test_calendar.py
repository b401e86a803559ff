"""Named days against pandas' own rules for holidays, and the kernels that only series use."""

import jax
import numpy as np
import pandas as pd
import pytest
from pandas.tseries import holiday, offsets

from gpbo.core import calendar
from gpbo.core.hyperparameters import resolved
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.process import GP, Rows
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.state_space import Timeline
from gpbo.core.units import plain_columns
from kernels import Calendar, Matern, Same, Scale

DATES = pd.date_range("1965", "2040-12-31")
SPAN = DATES[0], DATES[-1]


def marked(name, dates=DATES, per="day"):
    days = (dates - pd.Timestamp(0)).days.to_numpy(float)
    return dates[calendar.indicators(days, np.array(calendar.rules_of([name])), per)[:, 0]]


def yearly(**rule):
    return holiday.Holiday("", **rule).dates(*SPAN)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("31 December", yearly(month=12, day=31)),
        (
            "1 January or the nearest working day",
            yearly(month=1, day=1, observance=holiday.nearest_workday),
        ),
        (
            "25 December or the next working day",
            yearly(month=12, day=25, observance=holiday.next_monday),
        ),
        ("4 July on a working day", [it for it in yearly(month=7, day=4) if it.weekday() < 5]),
        ("4th Thursday of November + 1", holiday.USThanksgivingDay.dates(*SPAN) + offsets.Day()),
        ("last Monday of May", holiday.USMemorialDay.dates(*SPAN)),
        (
            "last Friday of December",
            [it for it in pd.date_range(*SPAN, freq="W-FRI") if it.month == 12 and it.day > 24],
        ),
        ("Easter - 2", holiday.GoodFriday.dates(*SPAN)),
        ("31st day of each month", DATES[DATES.day == 31]),
        ("last day of each month", pd.date_range(*SPAN, freq="ME")),
        ("last working day of each month", pd.date_range(*SPAN, freq="BME")),
        ("3rd working day of each month", pd.date_range(*SPAN, freq="BMS") + offsets.BDay(2)),
        ("3rd Friday of each month", pd.date_range(*SPAN, freq="WOM-3FRI")),
    ],
)
def test_a_day_falls_where_pandas_puts_it(name, expected):
    assert list(marked(name)) == list(expected)


@pytest.mark.parametrize(
    ("per", "frequency", "expected"),
    [
        ("month", "ME", ["2024-03-31", "2025-04-30"]),
        ("month", "MS", ["2024-03-01", "2025-04-01"]),
        ("week starting", "W-MON", ["2024-03-25", "2025-04-14"]),
        ("week ending", "W-SAT", ["2024-04-06", "2025-04-26"]),
    ],
)
def test_a_week_or_a_month_holds_easter(per, frequency, expected):
    assert (
        list(marked("Easter", pd.date_range("2024", "2026", freq=frequency), per).astype(str))
        == expected
    )


def test_a_calendar_keeps_its_names_and_refuses_others():
    assert "days=['Easter', '25 December']" in repr(Calendar(days=["Easter", "25 December"]))
    with pytest.raises(ValueError, match=r"'Christmas'.*25 December"):
        Calendar(days=["Christmas"])


@pytest.mark.parametrize("count", [3, 1500])
def test_a_scale_finds_each_group_and_gives_new_ones_the_last_factor(count):
    groups = np.c_[np.arange(count) % 7, 10**9 + np.arange(count) // 7][::-1]
    scale = Scale(groups=groups, factors=np.arange(1.0, count + 2)).bound(plain_columns(2))
    with jax.enable_x64():
        found = scale.diagonal(np.vstack([groups, [[9.0, 1.0]]]))
    np.testing.assert_allclose(found, np.arange(1.0, count + 2) ** 2)


def test_the_solver_along_time_is_exact_for_these_kernels():
    rng = np.random.default_rng(0)
    X = np.c_[np.tile(np.arange(300.0), 2), np.repeat([0.0, 1], 300)]
    kernel = Matern(inputs=[0], nu=1.5, length_scale=40.0)
    kernel *= Same(inputs=[1]) * Scale(inputs=[1], groups=[[0], [1]], factors=[1, 3, 2])
    kernel += Calendar(inputs=[0], days=["1st day of each month"], variance=4.0)
    gp = GP(Gaussian(0.5), resolved(kernel.learnable(plain_columns(2))))
    rows, new = Rows.of(X, rng.normal(size=600)), np.array([[31.5, 0], [334, 1], [-9, 1], [5, 7]])
    with jax.enable_x64():
        (a, density), (b, expected) = (
            solver.condition(gp, rows) for solver in (AlongTime(Timeline(0, (1,)), X[:0]), Exact())
        )
    assert density == pytest.approx(expected)
    np.testing.assert_allclose(a.mean_and_variance(new), b.mean_and_variance(new), atol=1e-7)
