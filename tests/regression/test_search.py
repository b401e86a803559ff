import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import co2

from gp_model import GPRegressor
from gpbo.regression.periods import spectral_peaks
from kernels import Periodic

rng = np.random.default_rng(0)


def test_mauna_loa_has_a_yearly_cycle_on_a_rising_trend():
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    past, future = monthly[:"1989"], monthly["1990":"1994"]
    model = GPRegressor("auto").fit(past.index.to_frame(), past)

    periods = [leaf.period for leaf in model.kernel_.leaves() if isinstance(leaf, Periodic)]
    assert periods[0] == pytest.approx(365.25, rel=0.01)
    assert "cycle of 1.00 years on a rising trend" in model.description_
    forecast = model.predict(future.index.to_frame())
    assert np.sqrt(np.mean((forecast - future) ** 2)) < 2.5
    assert model.search_["score"].is_monotonic_decreasing

    means, stds = model.predict_components(future.index.to_frame(), return_std=True)
    np.testing.assert_allclose(means.sum(axis=1) + model.intercept_, forecast)
    cycle = means.filter(like="cycle").iloc[:, 0]
    assert cycle.groupby(cycle.index.month).mean().idxmax() == 5  # the record peaks each May
    assert (stds > 0).all(axis=None)


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_has_no_structure(seed):
    draws = np.random.default_rng(seed)
    model = GPRegressor("auto").fit(draws.uniform(size=(200, 1)), draws.normal(size=200))
    assert model.search_["kernel"][0] == "Constant()"
    assert model.description_ == "no structure beyond noise"


def test_a_straight_line_is_found_within_the_budget():
    frame = pd.DataFrame({"age": rng.uniform(size=200)})
    model = GPRegressor("auto", search_budget=4).fit(frame, rng.normal(size=200) - 9 * frame["age"])
    assert len(model.search_) == 4
    assert (model.search_["kernel"][0], model.description_) == ("Linear()", "a falling trend")


def test_a_time_budget_leaves_the_default_fit():
    x = rng.uniform(size=(200, 1))
    model = GPRegressor("auto", search_seconds=1e-9).fit(x, np.sin(9 * x[:, 0]))
    assert model.search_["kernel"].tolist() == ["Linear() + Additive() + Matern()"]


def test_the_spectrum_finds_two_cycles_under_a_trend_and_another_input():
    X = rng.uniform(0, 100, (400, 2))
    z = 0.01 * X[:, 0] ** 2 + X[:, 1] + 2 * np.sin(X[:, 0]) + np.sin(2 * np.pi * X[:, 0] / 1.1)
    peaks = spectral_peaks(X, z, column=0, count=2)
    assert [peak.period for peak in peaks] == pytest.approx([2 * np.pi, 1.1], rel=0.01)
