"""Series that are long enough for the solver along time."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import gp_plots
from gp_model import GPRegressor
from kernels import Matern, SquaredExponential

N, TYPOS = 6000, [700, 3001]
HOURS = np.arange(N + 168)
TIMES = pd.DataFrame({"time": pd.date_range("2024", periods=len(HOURS), freq="h", tz="CET")})
CLOCK = (TIMES["time"].dt.day_of_week * 24 + TIMES["time"].dt.hour).to_numpy()
TRUTH = np.sin(2 * np.pi * CLOCK / 24) + 0.5 * np.sin(2 * np.pi * CLOCK / 168)
NOISE = 0.1 * np.random.default_rng(0).normal(size=len(HOURS))


@pytest.fixture(scope="module")
def hourly():
    y = TRUTH + NOISE
    y[TYPOS] = 30, -2.5
    return GPRegressor(progress=False).fit(TIMES[:N], y[:N])


def test_the_daily_cycle_follows_the_local_clock(hourly):
    assert hourly.method_ == "along time"
    assert hourly.noise_variance_**0.5 == pytest.approx(0.1, rel=0.05)
    assert np.abs(hourly.predict(TIMES[N:]) - TRUTH[N:]).max() < 0.05
    assert hourly.description_ == "a cycle of 1.00 days and a cycle of 7.00 days"


def test_outliers_are_found_among_all_rows(hourly):
    assert hourly.outliers_.tolist() == TYPOS
    mean, std = hourly.loo()
    assert np.std((TRUTH[:N] + NOISE[:N] - mean) / std) == pytest.approx(1, abs=0.05)


def test_it_is_saved_and_sampled(hourly, tmp_path):
    hourly.save(tmp_path / "model")
    loaded, new = GPRegressor.load(tmp_path / "model"), TIMES[N - 20 : N + 20]
    np.testing.assert_allclose(loaded.predict(new, True), hourly.predict(new, True))
    assert loaded.summary().loc["log_marginal_likelihood", "note"] == "exact, along time"
    samples = loaded.sample_y(new, 2000)
    np.testing.assert_allclose(samples.std(axis=1), hourly.predict(new, True)[1], rtol=0.1)


def test_a_cycle_that_repeats_often_is_drawn_for_a_few_turns(hourly):
    axes = gp_plots.plot_components(hourly)
    [daily] = [ax for ax in axes if ax.get_title("left") == "a cycle of 1.00 days"]
    x, y = daily.lines[0].get_data()
    assert (x[-1] - x[0]) / np.timedelta64(1, "D") == pytest.approx(4)
    assert y.max() == pytest.approx(1, abs=0.05)
    plt.close("all")


@pytest.mark.parametrize("random_state", [0, 1])
def test_two_cycles_are_found_along_a_count_of_hours(random_state):
    y = np.sin(2 * np.pi * HOURS / 24) + 0.5 * np.sin(2 * np.pi * HOURS / 168)
    model = GPRegressor(random_state=random_state).fit(HOURS[:N, None], (y + NOISE)[:N])
    assert model.noise_variance_**0.5 == pytest.approx(0.1, rel=0.05)
    assert np.abs(model.predict(HOURS[N:, None]) - y[N:]).max() < 0.05


def test_many_series_and_another_input():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2024", periods=60)})
    X = X.merge(pd.DataFrame({"shop": [f"shop {k}" for k in range(40)]}), how="cross")
    X["price"] = rng.uniform(0, 3, len(X))
    levels = rng.normal(0, 3, 40) + np.cumsum(rng.normal(0, 0.2, (60, 40)), axis=0)
    y = levels.ravel() + (X["day"].dt.day_of_week == 5) + np.cos(2 * X["price"]) + NOISE[: len(X)]
    model = GPRegressor(progress=False).fit(X[:-80], y[:-80])
    scores = model.validate(X[-80:], y[-80:])
    assert model.method_ == "along time" and scores["coverage"] > 0.88
    assert scores["rmse"] < 1.25 * np.sqrt(1.5 * 0.2**2 + 2 * 0.1**2)  # one and two steps ahead


def test_a_users_matern_gives_the_exact_numbers():
    x, y, new = HOURS[:300, None], NOISE[:300], np.array([[-5], [17.5], [310]])
    kernel = Matern(nu=1.5, variance=0.01, length_scale=9.0, fixed=["variance", "length_scale"])
    exact, along = (
        GPRegressor(kernel, noise_variance=0.01, fixed_noise=True, method=method).fit(x, y)
        for method in ("exact", "along time")
    )
    np.testing.assert_allclose(along.predict(new, True), exact.predict(new, True))
    assert along.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_)
    with pytest.raises(ValueError, match="needs a kernel with a Matern on one input"):
        GPRegressor(SquaredExponential(), method="along time").fit(x, y)


def test_a_shift_on_the_last_day_lasts_and_values_outside_the_sample_count():
    y = np.exp(1 + 0.5 * TRUTH + NOISE) + 30 * (HOURS >= N - 24)
    y[3200:3206] = -0.1, -0.4, -0.8, -0.9, -0.5, -0.2
    model = GPRegressor(progress=False).fit(TIMES[:N], y[:N])
    assert np.abs(model.predict(TIMES[N:]) - y[N:]).mean() < 1
    assert "target_floor" not in model.summary().index
