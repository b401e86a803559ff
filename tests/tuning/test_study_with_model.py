"""A study with its real model: seeds, bounds, JAX objectives, recommendations and imports."""

import random

import numpy as np
import pytest
from tuning_tools import LINE, Scripts

from bo_space import Choice, Integer, Real
from bo_study import Study, minimize


def test_the_same_seed_gives_the_same_trials_whatever_the_global_random_state():
    def meddling(params):
        np.random.seed(None)
        random.seed()
        return abs(params["x"] - 0.3)

    np.random.seed(1)
    plain = minimize(lambda params: abs(params["x"] - 0.3), LINE, 15, seed=4)
    assert np.random.random() == np.random.RandomState(1).random()
    meddled = minimize(meddling, LINE, 15, seed=4)
    assert [t.params for t in plain.trials] == [t.params for t in meddled.trials]


@pytest.mark.parametrize(
    ("parameter", "direction", "n_trials"),
    [(Real(0.1, 0.7), "minimize", 100), (Real(1e-5, 0.3, log=True), "maximize", 25)],
)
def test_an_optimum_on_the_boundary_is_reached_and_never_passed(parameter, direction, n_trials):
    study = Study({"x": parameter}, seed=0, direction=direction)
    study.optimize(lambda params: params["x"], n_trials)
    assert len(study.trials) == n_trials
    assert all(parameter.low <= trial.params["x"] <= parameter.high for trial in study.trials)
    assert study.best_value == (parameter.low if direction == "minimize" else parameter.high)


def test_fixed_parameters_reach_the_objective_and_leave_the_search_alone():
    fixed = {"a": Real(2, 2, log=True), "b": Integer(3, 3), "c": Choice([(1, 2)])}
    with_fixed = minimize(lambda params: params["x"], fixed | LINE, 14, seed=0)
    without = minimize(lambda params: params["x"], LINE, 14, seed=0)
    assert [t.params for t in with_fixed.trials] == [
        {"a": 2.0, "b": 3, "c": (1, 2)} | t.params for t in without.trials
    ]
    only_fixed = minimize(lambda params: params["a"], fixed, 5)
    assert (len(only_fixed.trials), only_fixed.stop_reason) == (1, "exhausted")


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_recommendation_ignores_the_luckiest_draw(direction, sign):
    noise = np.random.default_rng(0)
    study = Study(LINE, direction=direction)
    for x in np.linspace(0, 1, 60):
        study.add({"x": x}, sign * (5 + 4 * (x - 0.3) ** 2 + 0.2 * noise.standard_normal()))
    study.add({"x": 0.55}, sign * 4.45)
    assert study.best_params == {"x": 0.55}

    recommended = study.recommend()
    x = recommended.params["x"]
    assert x == pytest.approx(0.3, abs=0.12)
    assert recommended.low < sign * (5 + 4 * (x - 0.3) ** 2) < recommended.high
    assert recommended.low < recommended.mean < recommended.high
    assert 0.01 < recommended.std < 0.1  # well below the noise of one measurement


def test_the_tuner_imports_little_and_leaves_a_float32_jax_model_as_it_was(tmp_path):
    script = """
        assert not {"jax", "scipy"} & set(sys.modules)
        import jax

        def draw():
            return jax.random.normal(jax.random.key(0), (3,))

        def objective(params):
            assert draw().dtype == "float32" and (draw() == untouched).all()
            return (draw()[0] - params["x"]) ** 2

        untouched = draw()
        study = minimize(objective, LINE, 13, seed=0)
        study.recommend()
        assert [trial.status for trial in study.trials] == ["done"] * 13
        assert objective({"x": 0.5}).dtype == "float32"
        assert not {"pandas", "sklearn", "matplotlib", "gp", "bayesopt"} & set(sys.modules)
    """
    with Scripts(tmp_path) as scripts:
        assert scripts.run(script, model=True) == 0


def test_one_result_is_too_few_for_a_recommendation():
    study = minimize(lambda params: params["x"], {"x": Real(0, 1)}, n_trials=1, seed=0)
    with pytest.raises(ValueError, match="Run more trials"):
        study.recommend()
