"""The search within what is possible: rules, conditions, mixtures, candidates and narrowings."""

import itertools

import numpy as np
import pandas as pd
import pytest
from tuning_tools import SQUARE

from bo_space import Candidates, Choice, Integer, Mixture, Real
from bo_study import SpaceExhausted, Study, minimize


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.8) ** 2


def points(study):
    return [trial.params for trial in study.trials]


def test_an_optimum_on_the_edge_of_a_rule_is_reached_and_never_passed():
    study = minimize(bowl, SQUARE, 25, seed=0, allowed=lambda p: p["y"] <= p["x"])
    assert all(p["y"] <= p["x"] for p in points(study))
    assert study.best_value == pytest.approx(0.5**2 / 2, abs=1e-4)


def test_a_rule_that_admits_one_point_in_a_thousand_wastes_no_trial():
    def allowed(params):
        return np.hypot(params["x"] - 0.31, params["y"] - 0.8) < np.sqrt(1e-3 / np.pi)

    study = minimize(bowl, SQUARE, 20, seed=0, allowed=allowed)
    assert all(map(allowed, points(study))) and study.best_value < 1e-6


def test_a_starting_point_serves_a_rule_too_narrow_to_be_found():
    def allowed(params):
        return abs(params["x"] - 0.5) + abs(params["y"] - 0.5) < 1e-4

    study = minimize(bowl, SQUARE, 10, seed=0, allowed=allowed, start=[{"x": 0.5, "y": 0.5}])
    assert len(study.trials) == 10 and all(map(allowed, points(study)))


@pytest.mark.parametrize("space", [SQUARE, {"x": Integer(1, 9)}])
def test_a_rule_that_admits_nothing_is_named_after_a_bounded_search(space):
    calls = itertools.count()
    with pytest.raises(ValueError, match="`allowed` admits none") as caught:
        minimize(bowl, space, 5, allowed=lambda params: next(calls) < 0)
    assert caught.value.study.trials == [] and next(calls) < 101_000


def test_a_rule_that_raises_says_where():
    with pytest.raises(KeyError) as caught:
        Study(SQUARE, allowed=lambda params: params["z"]).ask()
    assert "The rule `allowed` raised this at {'x'" in caught.value.__notes__[0]


def test_a_finite_space_under_a_rule_is_used_up_without_a_repeat():
    space = {"x": Integer(1, 100), "y": Integer(1, 100)}
    study = minimize(bowl, space, 30, seed=0, allowed=lambda p: p["x"] * p["y"] == 60)
    assert sorted(p["x"] for p in points(study)) == [x for x in range(1, 61) if 60 % x == 0]
    assert study.stop_reason == "exhausted"


def test_each_model_has_its_own_parameters_and_no_trial_repeats():
    space = {
        "model": Choice(["svm", "tree", "mean"]),
        "C": Real(1e-2, 1e2, log=True, when={"model": "svm"}),
        "depth": Choice([2, 4, 8, 16], ordered=True, when={"model": "tree"}),
    }

    def error(params):
        assert list(params)[1:] == {"svm": ["C"], "tree": ["depth"], "mean": []}[params["model"]]
        return np.log10(params["C"] / 3) ** 2 if "C" in params else 0.3 + 1 / params.get("depth", 1)

    study = minimize(error, space, 25, seed=0)
    assert len(set(map(repr, points(study)))) == 25
    assert study.best_params == {"model": "svm", "C": pytest.approx(3, rel=0.05)}


@pytest.mark.parametrize("step", [None, 1])
def test_a_mixture_keeps_its_total_and_reaches_an_optimum_on_its_edge(step):
    def loss(params):
        a, b, c = params["blend"].values()
        assert min(a, b, c) >= 0 and a + b + c == pytest.approx(100, abs=1e-12)
        return (a - 70) ** 2 + (b - 40) ** 2 + (c + 20) ** 2

    study = minimize(loss, {"blend": Mixture(list("abc"), total=100, step=step)}, 22, seed=0)
    assert [trial.status for trial in study.trials] == ["done"] * 22
    assert study.best_params["blend"] == pytest.approx({"a": 65, "b": 35, "c": 0}, abs=0.5)


def test_the_best_of_100000_candidates_is_found_by_their_numbers():
    table = pd.DataFrame(np.random.default_rng(0).random((100_000, 2)), columns=["x", "y"])
    table["name"] = [f"compound {k}" for k in table.index]
    study = minimize(bowl, Candidates(table), 16, seed=0)
    rows = table.set_index("name", drop=False).loc[[p["name"] for p in points(study)]]
    assert rows.to_dict("records") == points(study) and rows.index.is_unique
    assert study.best_value <= bowl(table).nsmallest(10).max()


def test_candidates_under_a_rule_run_out():
    table = pd.DataFrame({"x": np.linspace(0, 1, 12), "y": np.linspace(0, 1, 12) ** 2})
    study = minimize(bowl, Candidates(table), 20, seed=0, allowed=lambda p: p["x"] > 0.2)
    assert sorted(p["x"] for p in points(study)) == table["x"][3:].tolist()


@pytest.mark.parametrize(
    ("x", "best_x"), [(Real(0.6, 0.7), 0.6), (Real(0.9, 0.9), 0.9), (Real(0, 5), 0.3)]
)
def test_results_beyond_a_changed_range_still_teach_the_model(x, best_x):
    study = Study(SQUARE, seed=0)
    for row in np.random.default_rng(0).random((25, 2)) * [0.8, 1]:
        study.add(params := dict(zip("xy", row, strict=True)), bowl(params))
    study.update_space(SQUARE | {"x": x})
    study.optimize(bowl, 28)
    assert all(x.low <= p["x"] <= x.high for p in points(study)[25:])
    assert study.recommend().params == pytest.approx({"x": best_x, "y": 0.8}, abs=0.03)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_study_goes_on_without_an_option_that_it_has_tried(ordered):
    space = {"x": Real(0, 1), "y": Choice([0.0, 0.5, 0.8], ordered=ordered)}
    study = minimize(bowl, space, 12, seed=0)
    study.update_space(space | {"y": Choice([0.0, 0.5], ordered=ordered)})
    study.optimize(bowl, 22)
    assert study.recommend().params == pytest.approx({"x": 0.3, "y": 0.5}, abs=0.03)


@pytest.mark.parametrize("x", [Real(0, 1), Real(0, 1, step=0.1)])
def test_a_cancelled_suggestion_is_followed_by_a_different_one(x):
    study = minimize(lambda p: p["x"] + p["y"] ** 2, {"x": x, "y": x}, 8, seed=0)
    declined = [tuple(study.cancel(study.ask()).params.values()) for _ in range(5)]
    assert all(
        np.abs(np.subtract(*pair)).max() > 0.02 for pair in itertools.combinations(declined, 2)
    )


def test_a_cancelled_point_comes_back_when_no_other_is_left():
    study = Study({"n": Integer(1, 2)})
    first, _ = study.ask_batch(2)
    assert study.cancel(first).params == study.ask().params
    with pytest.raises(SpaceExhausted):
        study.ask()


@pytest.mark.parametrize(
    ("amount", "exact"),
    [(Real(0, 1), 0), (Real(-0.7, 1.9), 0), (Real(-1, 1), 1), (Real(0, 1, step=1e-6), 0)],
)
def test_a_rule_that_needs_an_exact_value_is_searched_on_each_face(amount, exact):
    def allowed(params):
        return params["x"] == exact or params["y"] == exact

    study = minimize(bowl, {"x": amount, "y": amount}, 20, seed=0, allowed=allowed)
    assert len(study.trials) == 20 and all(map(allowed, points(study)))
    assert all(any(p[name] != exact for p in points(study)[:6]) for name in "xy")
    best = min(0.3 - exact, 0.8 - exact, key=abs) ** 2
    assert study.best_value == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(("most", "count", "trace"), [(2, 4, 0), (3, 10, 0), (2, 10, 1e-3)])
def test_the_best_few_shares_of_a_mixture_are_found(most, count, trace):
    ideal = np.arange(count, 0, -1) ** 2 / np.sum(np.arange(count + 1) ** 2)

    def shares(params):
        return np.array(list(params["blend"].values()))

    study = minimize(
        lambda params: np.sum((shares(params) - ideal) ** 2),
        {"blend": Mixture([f"part {k}" for k in range(count)])},
        35,
        seed=0,
        allowed=lambda params: np.sum(shares(params) > trace) <= most,
    )
    assert [np.sum(shares(p) > trace) <= most for p in points(study)] == [True] * 35
    assert study.best_value < np.sum(ideal[most:] ** 2) + ideal[most:].sum() ** 2 / most + 1e-4


def test_a_face_is_reached_beside_a_region_that_needs_none():
    space = {"x": Real(-1, 1), "y": Real(0, 2)}
    study = minimize(bowl, space, 20, seed=0, allowed=lambda p: p["y"] < 0.3 or p["x"] == 0)
    assert study.best_params == {"x": 0, "y": pytest.approx(0.8, abs=0.01)}


def test_an_equality_that_is_out_of_reach_is_named_and_not_called_exhausted():
    start = [{"x": 0.37, "y": 0.5}]
    with pytest.raises(ValueError, match="exact value only at zero or a bound") as caught:
        minimize(bowl, SQUARE, 5, allowed=lambda p: p["x"] == 0.37, start=start)
    assert points(caught.value.study) == start
