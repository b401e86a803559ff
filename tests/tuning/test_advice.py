"""What the averaged model reports: intervals, the noise, and what is left to gain."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from tuning_tools import SQUARE

from bo_plots import parameter_importance
from bo_space import Choice
from bo_study import Study, minimize


def hill(params):
    return 80 - 60 * (params["x"] - 0.3) ** 2 - 40 * (params["y"] - 0.8) ** 2


def measured(truth, noise_std, n, seed=0, **options):
    noise = np.random.default_rng(seed)
    return minimize(
        lambda params: truth(params) + noise_std * noise.standard_normal(),
        SQUARE,
        n,
        seed=seed,
        direction="maximize",
        **options,
    )


def test_pure_noise_is_reported_as_such():
    studies = [measured(lambda params: 50, 5, 12, seed) for seed in range(8)]
    reports = [study.recommend() for study in studies]
    assert sum(report.low < 50 < report.high for report in reports) >= 7
    assert np.median([report.noise_std for report in reports]) == pytest.approx(5, rel=0.3)
    assert np.median([report.probability_best for report in reports]) < 0.5
    assert sum(not any(parameter_importance(study).values()) for study in studies) >= 7


def test_intervals_hold_a_noisy_truth_and_say_something():
    reports = [measured(hill, 2, 18, seed).recommend() for seed in range(8)]
    assert sum(report.low < hill(report.params) < report.high for report in reports) >= 7
    assert np.median([report.high - report.low for report in reports]) < 2 * 1.96 * 2


def test_without_noise_the_interval_is_narrow_and_little_is_left_to_gain():
    study = measured(hill, 0, 7)
    early = study.expected_gain()
    assert early == study.expected_gain() and study.pending == []
    assert study.optimize(hill, 20).trials[7].params == measured(hill, 0, 8).trials[7].params
    report = study.recommend()
    assert report.low <= hill(report.params) <= report.high < report.low + 0.05
    assert report.noise_std < 0.02 and 0 <= study.expected_gain() < min(0.01, early / 10)


def test_predict_is_the_distribution_of_recommend_for_a_point_a_list_or_a_table():
    study = measured(hill, 2, 18)
    report = study.recommend(level=0.8)
    at_best = study.predict(report.params, level=0.8).iloc[0].tolist()
    assert at_best == pytest.approx([report.mean, report.std, report.low, report.high])
    table = pd.DataFrame({"Y ": ["0.5", 0.7], "x": [0.5, 0.2], "note": "a"}, index=["p", "q"])
    predicted = study.predict(table)
    points = [{"x": 0.5, "y": 0.5}, {"x": 0.2, "y": 0.7}]
    np.testing.assert_array_equal(predicted, study.predict(points))
    assert predicted["mean"].to_dict() == pytest.approx({"p": 74, "q": 79}, abs=3)
    with pytest.raises(ValueError, match="Row 1: x=7"):
        study.predict([points[0], {"x": 7, "y": 0}])


def test_known_noise_gives_the_textbook_answers_for_two_repeated_options():
    study = Study({"option": Choice(["a", "b"])}, seed=0, noise_std=2.0)
    scatter = 2 * norm.ppf((np.arange(25) + 0.5) / 25)
    for option, mean in ("a", 10), ("b", 10.6):
        for error in scatter:
            study.add({"option": option}, mean + error)
    report = study.recommend()
    assert (report.params, report.noise_std) == ({"option": "a"}, 2)
    assert report.std == pytest.approx(2 / math.sqrt(25), rel=0.2)
    flat_prior = norm.cdf(0.6 / (2 * math.sqrt(2 / 25)))  # which pooling the options can only lower
    assert 0.65 < report.probability_best < flat_prior + 0.02


def test_with_known_noise_a_finite_space_never_runs_out_and_the_best_is_repeated():
    noise, means = np.random.default_rng(0), {"a": 0, "b": 6, "c": 7, "d": math.nan}
    study = Study({"option": Choice(list(means))}, seed=0, noise_std=2.0)
    for size in (6, 1, 1, 1, 1, 1, 1, 1, 1):
        for trial in study.ask_batch(size):
            study.tell(trial, means[trial.params["option"]] + noise.normal(0, 2))
    tried = [trial.params["option"] for trial in study.trials]
    assert len(tried) == 14 and set(tried[:4]) == set(means) and "d" not in tried[6:]
    assert tried[6:].count("a") >= 5 and study.recommend().params == {"option": "a"}


def test_a_lucky_measurement_within_the_limit_is_not_recommended():
    noise = np.random.default_rng(0)
    study = Study(SQUARE, direction="maximize", limits={"ppm": (None, 5)})
    for x, y in noise.random((50, 2)):
        study.add({"x": x, "y": y}, {"value": x, "ppm": 10 * x + noise.normal(0, 0.7)})
    study.add({"x": 0.7, "y": 0.5}, {"value": 0.7, "ppm": 4.9})
    report = study.recommend()
    assert study.best_params["x"] == 0.7 and 0.35 < report.params["x"] < 0.5
    assert report.probability_within_limits >= 0.95


def test_a_result_exactly_on_a_pass_or_fail_limit_is_surely_within_it():
    study = Study(SQUARE, limits={"leaks": (None, 0)})
    for x in np.linspace(0, 1, 21):
        study.add({"x": x, "y": 0.5}, {"value": x, "leaks": float(x < 0.62)})
    report = study.recommend()
    assert 0.62 < report.params["x"] < 0.72 and report.probability_within_limits > 0.95


@pytest.mark.parametrize(("value", "count"), [(0, 3), (-2e-9, 3), (50, 30)])
def test_equal_results_leave_doubt_about_far_points_and_about_the_best(value, count):
    study = Study(SQUARE)
    for x, y in np.random.default_rng(0).random((count, 2)) / 4:
        study.add({"x": x, "y": y}, value)
    far, report = study.predict({"x": 1, "y": 1}).iloc[0], study.recommend()
    assert far["mean"] == pytest.approx(value) and far["high"] - far["low"] > (abs(value) or 1)
    assert report.low < value < report.high and report.probability_best < 1.5 / count


def test_an_outcome_that_never_varies_is_within_its_limits_where_it_was_measured():
    study = Study(SQUARE, limits={"purity": (99, 101)})
    for x in (0.1, 0.5, 0.9):
        study.add({"x": x, "y": x}, {"value": x, "purity": 100})
    assert study.recommend().probability_within_limits > 0.99


def test_equal_results_are_no_reason_to_stop():
    assert measured(lambda params: 0, 0, 4).expected_gain() == math.inf


def test_nothing_is_recommended_while_nothing_is_within_the_limits():
    study = Study(SQUARE, limits={"ppm": (None, 5)})
    for x in np.linspace(0, 1, 8):
        study.add({"x": x, "y": 0.5}, {"value": -x, "ppm": 20 + x})
    with pytest.raises(ValueError, match="closest is trial 0"):
        study.recommend()
    assert study.expected_gain() == math.inf
