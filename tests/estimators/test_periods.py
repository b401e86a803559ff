import numpy as np
import pandas as pd
import pytest

from gpbo.estimators.structure.periods import calendar_seasons, off_the_calendar, spectral_seasons

DAY, WEEK, YEAR = 1, 7, 365.2425


def found(t, z):
    return [season.period for season in spectral_seasons(t[:, None], z, column=0)]


@pytest.mark.parametrize(
    ("step", "n", "expected"),
    [
        ("h", 100, {DAY: 12}),
        ("h", 20_000, {DAY: 12, WEEK: 3, YEAR: 16}),
        ("B", 100, {WEEK: 3}),
        ("W", 200, {YEAR: 16}),
        ("ME", 36, {YEAR: 6}),
        ("MS", 12, {}),
        ("QS", 20, {YEAR: 2}),
        ("YS", 50, {}),
    ],
)
def test_the_calendar_gives_the_cycles_that_the_dates_can_show(step, n, expected):
    days = (pd.date_range("2001", periods=n, freq=step) - pd.Timestamp("1970")) / pd.Timedelta("1D")
    assert dict(it[:2] for it in calendar_seasons(days.to_numpy())) == expected


def test_the_spectrum_finds_two_cycles_under_a_trend_and_another_input():
    X = np.random.default_rng(0).uniform(0, 100, (400, 2))
    z = 0.01 * X[:, 0] ** 2 + X[:, 1] + 2 * np.sin(X[:, 0]) + np.sin(2 * np.pi * X[:, 0] / 1.37)
    periods = [season.period for season in spectral_seasons(X, z, column=0)]
    assert periods == pytest.approx([2 * np.pi, 1.37], rel=0.01)


def test_a_cycle_is_found_where_its_harmonics_are_stronger():
    t = np.arange(240.0)
    z = sum(size * np.cos(2 * np.pi * k * t / 12) for k, size in [(1, 0.3), (2, 1), (3, 0.7)])
    noise = 0.2 * np.random.default_rng(0).normal(size=240)
    assert found(t, z + noise) == pytest.approx([12], rel=0.003)


@pytest.mark.parametrize("sums", [0, 1, 2])
@pytest.mark.parametrize("n", [150, 1000])
def test_noise_and_wandering_seldom_pass_for_a_cycle(n, sums):
    z = np.random.default_rng(0).normal(size=(60, n))
    for _ in range(sums):
        z = z.cumsum(axis=1)
    assert np.mean([bool(found(np.arange(float(n)), row)) for row in z]) <= 0.1


def test_a_random_walk_on_working_days_has_no_cycle_beside_the_week():
    days = (pd.bdate_range("2020", periods=800) - pd.Timestamp(0)).days.to_numpy(float)
    for seed in range(10):
        walk = np.random.default_rng(seed).normal(size=800).cumsum()
        assert off_the_calendar(spectral_seasons(days[:, None], walk, 0)[:1], days) == []
