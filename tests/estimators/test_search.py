import numpy as np
import pandas as pd
import pytest

from gp_model import GPRegressor
from kernels import Periodic

rng = np.random.default_rng(0)


def test_a_cycle_in_one_of_two_inputs_is_found():
    X = pd.DataFrame(np.random.default_rng(1).uniform(0, 40, (200, 2)), columns=["angle", "load"])
    y = np.sin(X["angle"]) + 0.05 * X["load"] + 0.1 * np.random.default_rng(2).normal(size=200)
    model = GPRegressor("auto", search_budget=8).fit(X, y)
    periods = [leaf.period for leaf in model.kernel_.leaves() if isinstance(leaf, Periodic)]
    assert periods == pytest.approx([2 * np.pi], rel=0.01)
    assert model.predict(X.assign(angle=60.0, load=0.0))[0] == pytest.approx(np.sin(60), abs=0.15)
    assert model.search_["score"].is_monotonic_decreasing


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
