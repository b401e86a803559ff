"""Factors that are given, values to hit, days that differ, and earlier studies."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import tuning_tools
from scipy.integrate import quad
from scipy.stats import norm
from tuning_tools import SQUARE

from benchmarks.tuning.problems import branin
from bo_space import Candidates, Choice, Real
from bo_study import SpaceExhausted, Study, minimize
from gpbo.tuning.model.surrogate import tuner_settings
from gpbo.tuning.search.acquisition import log_ei_above_floor, log_ei_of_distance


def ridge(params):
    """The best x is y, whatever that is."""
    return (params["x"] - params["y"]) ** 2 + 0.3 * params["y"]


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.8) ** 2


def tuned(objective, n_trials, space=SQUARE, seed=0, **options):
    return minimize(objective, space, n_trials, seed=seed, progress=False, **options)


def test_the_other_factors_are_chosen_for_a_given_one():
    study, weather = Study(SQUARE, seed=0), np.random.default_rng(0).random(20).tolist()
    for y in weather:
        trial = study.ask(fixed={"y": y})
        study.tell(trial, ridge(trial.params))
    assert [trial.params["y"] for trial in study.trials] == weather
    assert np.median([abs(t.params["x"] - t.params["y"]) for t in study.trials[12:]]) < 0.05

    report = study.recommend(fixed={"y": 0.66})
    assert report.params == {"x": pytest.approx(0.66, abs=0.03), "y": 0.66}
    assert report.number is None and report.low - 1e-3 < ridge(report.params) < report.high + 1e-3
    assert 0 <= study.expected_gain(fixed={"y": 0.66}) < 0.01


@pytest.mark.parametrize("kind", [Study, tuning_tools.Study])
def test_a_given_value_is_kept_off_the_grid_and_passes_a_queued_point_by(kind):
    study = kind({"x": Real(0, 1), "heat": Real(20, 80, step=10)}, seed=0)
    study.enqueue({"x": 0.5, "heat": 20})
    assert [t.params["heat"] for t in study.ask_batch(2, fixed={"heat": 41.3})] == [41.3, 41.3]
    assert study.ask(fixed={"heat": 20}).number == 0
    with pytest.warns(UserWarning, match="outside"):
        assert study.ask(fixed={"heat": 83}).params["heat"] == 83
    for wrong, message in [({"wet": 1}, "Unknown"), ({"heat": 800}, "outside"), (3, "a dict")]:
        with pytest.raises((TypeError, ValueError), match=message):
            study.ask(fixed=wrong)
    with pytest.raises(ValueError, match="Unknown"):
        study.ask_batch(2, same=["wet"])
    assert len(study.trials) == 4


def test_a_table_offers_only_its_rows_at_a_given_value():
    table = pd.DataFrame({"x": [0.1, 0.5, 0.9, 0.2, 0.7], "y": [0.0, 0, 0, 1, 1]})
    study = Study(Candidates(table), seed=0)
    batch = study.ask_batch(5, fixed={"y": 1})
    assert sorted(trial.params["x"] for trial in batch) == [0.2, 0.7]
    with pytest.raises(SpaceExhausted, match=r"at \{'y': 1"):
        study.ask(fixed={"y": 1})
    with pytest.raises(ValueError, match="No candidate"):
        study.ask(fixed={"y": 0.5})
    for trial in [*batch, *study.ask_batch(2)]:
        study.tell(trial, ridge(trial.params))
    assert study.recommend(fixed={"y": 1}).params["x"] in (0.2, 0.7)


def test_a_batch_shares_one_setting_which_the_study_chooses():
    study = Study(SQUARE, seed=0)
    for _ in range(7):
        batch = study.ask_batch(4, same=["y"])
        assert len({t.params["y"] for t in batch}) == 1 and len({t.params["x"] for t in batch}) == 4
        for trial in batch:
            study.tell(trial, bowl(trial.params))
    assert study.best_value < 2e-3


def thickness(params):
    return 60 + 100 * params["x"] ** 2 + 30 * params["y"]


def test_a_value_is_hit_by_a_model_of_the_outcome_itself(tmp_path):
    study = tuned(thickness, 14, direction=120, path=tmp_path / "a.db")
    assert study.best_value == min((t.value for t in study.trials), key=lambda it: abs(it - 120))
    assert study.best_value == pytest.approx(120, abs=0.05)
    assert study.recommend().mean == pytest.approx(120, abs=0.5) and study.expected_gain() < 0.5
    assert study.predict({"x": 0.3, "y": 0.5})["mean"].item() == pytest.approx(84, abs=5)
    assert repr(Study.load(tmp_path / "a.db")).startswith("<Study to hit 120:")


def test_a_value_to_hit_trades_off_against_another_objective():
    def both(params):
        return {"nm": thickness(params), "cost": params["x"]}

    study = tuned(both, 24, direction={"nm": 120, "cost": "minimize"})
    nearest, *_, cheapest = study.pareto()
    assert nearest.outcomes["nm"] == pytest.approx(120, abs=2) and cheapest.outcomes["cost"] < 0.1
    assert np.median([trial.params["y"] for trial in study.trials[10:]]) > 0.95  # the whole front


@pytest.mark.parametrize(("nearest", "miss"), [(1, 0), (0.01, 2), (0.5, -8), (30, 1)])
def test_the_expected_improvement_in_distance_matches_quadrature(nearest, miss):
    def gain(y):
        return (nearest - abs(y)) * norm.pdf(y, miss, 0.7)

    expected = quad(gain, -nearest, nearest, points=[0], epsabs=0)[0]
    with tuner_settings():
        assert -log_ei_of_distance(nearest, miss, 0.7) == pytest.approx(np.log(expected), abs=1e-6)


@pytest.mark.parametrize(("best", "mean"), [(1, 0), (0.01, 2), (0.5, -8), (0.3, 9)])
def test_the_expected_improvement_above_a_floor_matches_quadrature(best, mean):
    expected = quad(norm(mean, 0.7).cdf, 0, best, epsabs=0)[0]
    with tuner_settings():
        assert -log_ei_above_floor(best, 0.0, mean, 0.7) == pytest.approx(
            np.log(expected), abs=1e-6
        )


def test_no_trial_is_spent_on_the_hope_of_more_than_an_outcome_can_be():
    def percent(params):
        return 100 - branin(15 * np.array([params["x"], params["y"]]) - [5, 0]) + 0.397887

    def log_regret(**options):
        studies = [tuned(percent, 20, seed=k, direction="maximize", **options) for k in range(5)]
        return np.mean([np.log(100 - study.best_value) for study in studies])

    assert log_regret(outcome_range=(None, 100)) < log_regret() - 1


def six_days(seed, is_told):
    noise, study = np.random.default_rng(seed), Study(SQUARE, seed=seed, noise_std=1.0)
    for day, offset in enumerate(noise.normal(0, 4, 6)):
        for trial in study.ask_batch(6):
            value = 60 * bowl(trial.params) + offset + noise.normal()
            study.tell(trial, value, block=day if is_told else None)
    return study.recommend()


@pytest.mark.parametrize(("is_told", "least"), [(False, 4), (True, 5)])
def test_days_that_differ_are_allowed_for(is_told, least):
    reports = [six_days(seed, is_told) for seed in range(6)]
    assert sum(it.low < 60 * bowl(it.params) < it.high for it in reports) >= least
    noise_std = np.median([report.noise_std for report in reports])
    assert 1 <= noise_std < 1.4 if is_told else noise_std > 2


def test_blocks_are_stored_read_from_a_table_and_corrected(tmp_path):
    study = Study(SQUARE, path=tmp_path / "a.db")
    study.add({"x": 0, "y": 0}, 1, block=datetime.date(2024, 5, 6))
    sheet = {"x": [0.1, 0.2, 0.3], "y": 0, "value": 2, "Day": [7, None, 8]}
    study.add_frame(pd.DataFrame(sheet), block="day")
    assert study.correct(3, block="Monday").history[0]["block"] == 8
    blocks = Study.load(tmp_path / "a.db").to_frame()["block"].tolist()
    assert blocks == ["2024-05-06", 7, None, "Monday"]
    with pytest.raises(TypeError, match="block must be"):
        study.add({"x": 0, "y": 0}, 1, block=["a"])


def test_a_sheet_that_is_added_again_gives_blocks_to_the_trials_that_have_none():
    study = Study(SQUARE)
    sheet = pd.DataFrame({"x": [0.1, 0.2], "y": 0, "value": 1, "run": [1, 2], "day": ["a", "b"]})
    study.add_frame(sheet, key="run")
    study.correct(0, block="c")
    assert [t.block for t in study.add_frame(sheet, key="run", block="day")] == ["c", "b"]


def test_a_day_is_one_block_however_it_is_typed_and_a_blank_is_none():
    study, day = Study(SQUARE), "2024-05-06"
    days = [day, pd.Timestamp(day), np.datetime64(day), np.datetime64(day, "ns")]
    blanks = [None, "", np.nan, pd.NaT, np.datetime64("NaT", "ns")]
    blocks = [study.add({"x": 0, "y": 0}, 1, block=it).block for it in days + blanks]
    assert blocks == [day] * len(days) + [None] * len(blanks)


def test_a_given_value_that_the_rule_refuses_is_named():
    with pytest.raises(ValueError, match=r"at \{'x': 0.7"):
        Study(SQUARE, allowed=lambda params: params["x"] < 0.5).ask(fixed={"x": 0.7})


@pytest.mark.parametrize("noise_std", [None, 8])
def test_reports_stay_within_the_outcome_range(noise_std, tmp_path, capsys):
    options = {"direction": "maximize", "noise_std": noise_std, "path": tmp_path / "a.db"}
    study = Study(SQUARE, outcome_range=(0, 100), **options)
    for x, value in enumerate([2, 99, 60, 97, 0]):
        study.add({"x": x / 4, "y": 0.5}, value)
    grid = [{"x": x, "y": y} for x in np.linspace(0, 1, 9) for y in (0, 0.5)]
    bounded = Study.load(tmp_path / "a.db").predict(grid)
    assert bounded["low"].min() >= 0 and 85 < bounded["high"].max() <= 100
    assert Study(SQUARE, outcome_range={}, **options).predict(grid)["high"].max() > 100
    Study(SQUARE, outcome_range=(0, 100), **options).add({"x": 0, "y": 0}, 719)
    assert "outside the outcome_range" in capsys.readouterr().err and study.best_value == 719


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome_range": (100, 0)}, "low below high"),
        ({"outcome_range": {"purity": (0, 1)}}, "the outcomes are"),
        ({"outcome_range": (0, 100), "direction": 120}, "target 120"),
        ({"direction": float("nan")}, "a number to hit"),
        ({"direction": 3, "acquisition": max}, "a value to hit"),
        ({"max_steps": 0}, "max_steps"),
        ({"earlier": [3]}, "list of studies"),
        ({"earlier": pd.DataFrame({"x": [0.5]})}, "list of studies"),
        ({"earlier": [Study(SQUARE)]}, "two different results"),
        ({"earlier": [Study({"z": Real(0, 1)})]}, "share parameters"),
    ],
)
def test_a_wrong_option_is_named_and_leaves_no_file(options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        Study(SQUARE, path=tmp_path / "a.db", **options)
    assert not list(tmp_path.iterdir())


def waves(params):
    return np.sin(9 * params["x"]) * np.cos(7 * params["y"]) + 2 * bowl(params)


def sampled(objective, **options):
    return tuning_tools.minimize(objective, SQUARE, 60, seed=9, progress=False, **options)


def test_an_earlier_study_saves_trials_and_is_copied_but_is_never_a_trial(tmp_path):
    wider = SQUARE | {"heat": Choice([90])}
    old = tuning_tools.minimize(
        lambda p: 50 - 9 * waves(p),
        wider,
        60,
        seed=9,
        direction="maximize",
        path=tmp_path / "old.db",
    )
    study = Study(SQUARE, seed=0, earlier=[tmp_path / "old.db"], path=tmp_path / "new.db")
    assert len(old.trials) == 60 and study.trials == []
    (tmp_path / "old.db").unlink()
    study = pickle.loads(pickle.dumps(Study.load(tmp_path / "new.db"))).optimize(waves, 12)
    grid = np.linspace(0, 1, 400)
    lowest = waves({"x": grid[:, None], "y": grid}).min()
    assert study.best_value - lowest < 0.02 < tuned(waves, 12).best_value - lowest
    assert len(study.trials) == 12 and study.recommend().mean < -0.8


@pytest.mark.parametrize("other", [lambda p: -bowl(p), lambda p: np.sin(11 * p["x"] - 8 * p["y"])])
def test_a_reversed_or_unrelated_study_does_not_mislead(other):
    assert tuned(bowl, 18, earlier=[sampled(other)]).best_value < 1e-3


@pytest.mark.parametrize("sign", [1, -1])
def test_the_first_batch_has_a_good_point_whichever_way_an_earlier_study_runs(sign):
    study = Study(SQUARE, seed=0, earlier=[sampled(lambda params: sign * bowl(params))])
    assert min(bowl(trial.params) for trial in study.ask_batch(2)) < 0.02


def test_a_good_guess_is_made_use_of():
    space = {name: Real(0, 1) for name in "abcdef"}

    def distance(params):
        return sum((value - 0.8) ** 2 for value in params.values())

    guided = tuned(distance, 10, space, start=[dict.fromkeys(space, 0.75)]).trials
    assert np.mean([trial.value for trial in guided[2:]]) < 0.4  # at random it is 1.04
