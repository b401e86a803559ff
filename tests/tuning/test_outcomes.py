"""The search under measured limits, and with several objectives."""

import math

import moocore
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from tuning_tools import SQUARE

from bo_space import Choice, Integer, Mixture, Real
from bo_study import Study, minimize

BOTH = {"near": "minimize", "far": "maximize"}


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.8) ** 2


@pytest.mark.parametrize(
    ("measure", "limits", "gap", "tolerance"),
    [
        (lambda p: p["y"] - p["x"], (None, 0), 0.5, 1e-3),
        (lambda p: 1e9 * math.exp(9 * (p["x"] - p["y"])), (1e9, None), 0.5, 1e-2),
        (lambda p: p["y"] - p["x"], (-0.21, -0.2), 0.7, 1e-3),
        (lambda p: max(p["y"] - p["x"], 0), (None, 0), 0.5, 3e-2),
    ],
    ids=["ceiling", "floor over decades", "narrow band", "violation"],
)
def test_the_optimum_on_a_limit_is_found(measure, limits, gap, tolerance):
    study = minimize(
        lambda p: {"value": bowl(p), "g": measure(p)}, SQUARE, 30, seed=0, limits={"g": limits}
    )
    assert study.best_value == pytest.approx(gap**2 / 2, abs=tolerance)


def test_a_small_region_within_the_limits_is_sought_first():
    def outcomes(params):
        return {"value": params["x"] - params["y"], "distance": math.sqrt(bowl(params))}

    study = minimize(outcomes, SQUARE, 30, seed=0, limits={"distance": (None, 0.03)})
    assert not study.to_frame()["within_limits"][:6].any()
    assert study.best_value == pytest.approx(-0.5 - 0.03 * math.sqrt(2), abs=0.01)


def test_a_limit_on_an_outcome_that_earlier_trials_lack_is_learned(tmp_path):
    path = tmp_path / "study.db"
    minimize(bowl, SQUARE, 10, seed=0, path=path)
    study = minimize(
        lambda p: {"value": bowl(p), "y": p["y"]}, SQUARE, 25, path=path, limits={"y": (None, 0.5)}
    )
    assert study.best_value == pytest.approx(0.09, abs=2e-3)
    assert study.recommend().params == pytest.approx({"x": 0.3, "y": 0.5}, abs=0.03)


def two_bowls(params):
    """The front is x from 0 to 1 at y = ½, and its hypervolume up to (1, 1) is 5/6."""
    x, off = params["x"], (params["y"] - 0.5) ** 2
    return {"near": x**2 + off, "far": -((x - 1) ** 2) - off}


def volume(trials):
    truth = [two_bowls(trial.params) for trial in trials]
    return moocore.hypervolume([[o["near"], -o["far"]] for o in truth], ref=[1, 1])


def test_two_objectives_fill_their_front():
    study = minimize(two_bowls, SQUARE, 30, seed=0, direction=BOTH)
    assert len(study.pareto()) >= 20 and volume(study.pareto()) > 5 / 6 - 0.025


def test_a_front_is_found_in_batches_through_noise_and_failures():
    noise, study = np.random.default_rng(0), Study(SQUARE, seed=0, direction=BOTH)
    for _ in range(8):
        batch = study.ask_batch(5)
        assert pdist([list(trial.params.values()) for trial in batch]).min() > 0.02
        for trial in batch:
            outcomes = {k: v + noise.normal(0, 0.01) for k, v in two_bowls(trial.params).items()}
            study.tell(trial, math.nan if trial.params["y"] > 0.7 else outcomes)
    assert volume(study.pareto()) > 5 / 6 - 0.05
    assert sum(trial.status == "failed" for trial in study.trials[10:]) <= 4
    far = study.predict({"x": 0.5, "y": 0.5}, outcome="far").iloc[0]
    assert far["mean"] == pytest.approx(-0.25, abs=0.02) and far["low"] < far["mean"] < far["high"]
    with pytest.raises(ValueError, match=r"outcome= as one of \['near', 'far'\]"):
        study.predict({"x": 0.5, "y": 0.5})


def test_four_objectives_and_a_limit_work_with_every_kind_of_parameter():
    space = {
        "blend": Mixture(list("abcd")),
        "kind": Choice(["good", "bad"]),
        "waste": Real(0, 1, when={"kind": "good"}),
        "n": Integer(1, 9),
    }

    def outcomes(params):
        waste = params.get("waste", 2)
        return {k: share - waste for k, share in params["blend"].items()} | {"n": params["n"]}

    direction = dict.fromkeys("abcd", "maximize")
    study = minimize(outcomes, space, 25, seed=0, direction=direction, limits={"n": (7, None)})
    late = study.trials[15:]
    assert sum(t.params.get("waste", 2) < 0.05 and t.params["n"] >= 7 for t in late) >= 8
