import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import LogNorm

from bo_plots import (
    parameter_importance,
    plot_convergence,
    plot_importance,
    plot_learning_curves,
    plot_pareto,
    plot_slice,
)
from bo_space import Choice, Integer, Mixture, Real
from bo_study import Study

ODD_NAME = r"_cost $\nope$"
SPACE = {
    "rate": Real(1e-4, 1, log=True),
    ODD_NAME: Choice([None, r"$\nope$"]),
    "depth": Integer(1, 5),
    "fixed": Real(1, 1),
}


def score(rate, option):
    return math.log10(rate) / 2 + (0.5 if option else 0)


@pytest.fixture(scope="module")
def study():
    study = Study(SPACE, direction="maximize")
    for row in study.space.from_unit(np.random.default_rng(0).random((30, 3))):
        params = study.space.decode(row)
        study.add(params, score(params["rate"], params[ODD_NAME]))
    return study


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def test_convergence_follows_the_direction_and_marks_failures():
    study = Study({"x": Real(0, 1)}, direction="maximize")
    for value in [1, math.nan, 3, 2, math.nan]:
        study.add({"x": 0.5}, value)
    _, ax = plt.subplots()
    assert plot_convergence(study, ax) is ax
    np.testing.assert_array_equal(line(ax, "best so far"), [[0, 2, 3, 4], [1, 3, 3, 3]])
    assert list(line(ax, "failed")[0]) == [1, 4]


def test_importance_matches_the_variances_of_an_additive_function(study):
    uniform, coin = 2**2 / 12, 0.5**2 / 4
    shares = [uniform / (uniform + coin), coin / (uniform + coin), 0]
    ax = plot_importance(study)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["rate", ODD_NAME, "depth"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(shares, abs=0.04)


@pytest.mark.parametrize("noise_std", [0, 5])
def test_nothing_is_known_to_matter_to_a_constant_objective(noise_std):
    study, random = Study(SPACE), np.random.default_rng(0)
    for params in study.space.decode_all(study.space.from_unit(random.random((12, 3)))):
        study.add(params, random.normal(50, noise_std))
    assert set(parameter_importance(study).values()) == {0}
    assert [text.get_text()[:26] for text in plot_importance(study).texts] == [
        "Nothing is known to matter"
    ]


def legend(ax):
    ax.figure.canvas.draw()
    return {text.get_text() for text in ax.get_legend().get_texts()}


def test_a_slice_shows_failures_and_promises_nothing_where_they_are():
    study = Study(SPACE, allowed=lambda params: params["depth"] < 5)
    for params in study.space.decode_all(
        study.space.from_unit(np.random.default_rng(0).random((40, 3)))
    ):
        study.add(params, math.nan if params["rate"] > 0.03 else -math.log(params["rate"]))
    n_failed = sum(trial.status == "failed" for trial in study.trials)

    ax = plot_slice(study, "rate")
    rates, predicted = line(ax, "prediction")
    assert np.isnan(predicted[rates > 0.1]).all() and np.isfinite(predicted[rates < 0.01]).all()
    assert len(line(ax, "failed")[0]) == n_failed and "likely to fail" in legend(ax)

    ax = plot_slice(study, "rate", "depth")
    is_blank = ax.collections[0].get_array().mask
    assert is_blank[:, -10:].all() and is_blank[4].all() and not is_blank[:4, :25].any()
    assert len(line(ax, "failed")[0]) == n_failed and "not allowed" in legend(ax)


def test_shares_and_conditional_parameters_are_sliced_and_weighed():
    space = {
        "blend": Mixture(["a", "b", "c"], total=10),
        "oven": Choice([False, True]),
        "heat": Real(0, 1, when={"oven": True}),
    }
    study = Study(space, limits={"b": (None, 6)})
    for params in study.space.decode_all(
        study.space.from_unit(np.random.default_rng(0).random((40, 5)))
    ):
        study.add(
            params,
            {"value": params["blend"]["a"] + params.get("heat", -1), "b": params["blend"]["b"]},
        )
    assert list(parameter_importance(study)) == ["blend", "oven", "heat"]
    assert parameter_importance(study, outcome="b")["blend"] > 0.99

    shares, predicted = line(plot_slice(study, "blend.a"), "prediction")
    assert predicted == pytest.approx(shares - 1, abs=0.1)
    assert np.ptp(line(plot_slice(study, "heat"), "prediction")[1]) == pytest.approx(1, abs=0.1)
    assert {"not allowed", "beyond the limits"} < legend(plot_slice(study, "blend.a", "blend.b"))


def test_a_mixture_is_sliced_on_its_steps_and_a_limit_is_drawn():
    space = {"blend": Mixture(["a", "b"], total=100, step=25)}
    study = Study(space, limits={"ms": (None, 60)}, noise_std={"ms": 0.1})
    for share in range(0, 101, 25):
        study.add({"blend": {"a": share, "b": 100 - share}}, {"value": -share, "ms": share})
    ax = plot_slice(study, "blend.a", outcome="ms")
    np.testing.assert_allclose(line(ax, "prediction"), [range(0, 101, 25)] * 2, atol=2)
    assert [one.get_ydata()[0] for one in ax.lines if one.get_linestyle() == "--"] == [60]


def test_the_front_is_drawn_for_each_pair_and_excluded_trials_apart():
    direction = {ODD_NAME: "minimize", "speed": "maximize", "size": "minimize"}
    study = Study({"x": Real(0, 1)}, direction=direction, limits={"size": (None, 5)})
    for outcomes in [(1, 1, 1), (2, 3, 1), (3, 2, 1), (0, 9, 9)]:
        study.add({"x": 0.5}, dict(zip(direction, outcomes, strict=True)))
    first, _, last = plot_pareto(study)
    np.testing.assert_array_equal(line(first, "unbeaten"), [[1, 2], [1, 3]])
    np.testing.assert_array_equal(line(first, "excluded"), [[0], [9]])
    assert legend(first) == {"trial", "unbeaten", "excluded"}
    assert (first.get_xlabel(), last.get_xlabel(), last.get_ylabel()) == tuple(direction)
    best = line(plot_convergence(study, outcome="speed"), "best so far")
    np.testing.assert_array_equal(best, [[0, 1, 2, 3], [1, 3, 3, 3]])


def test_a_slice_is_the_objective_through_the_recommended_point(study):
    ax = plot_slice(study, "rate")
    rates, predicted = line(ax, "prediction")
    assert (rates[0], rates[-1], ax.get_xscale()) == (1e-4, 1, "log")
    assert predicted == pytest.approx([score(rate, True) for rate in rates], abs=0.1)


def test_a_map_has_the_first_parameter_across_and_the_second_up(study):
    ax = plot_slice(study, "rate", ODD_NAME)
    corners = ax.collections[0].get_array()[:, [0, -1]]
    np.testing.assert_allclose(corners, [[-2, 0], [-1.5, 0.5]], atol=0.15)


@pytest.mark.parametrize("names", [(ODD_NAME,), ("depth",), (ODD_NAME, "depth"), ("depth", "rate")])
def test_every_kind_of_slice_draws_names_as_typed(study, names):
    ax = plot_slice(study, *names)
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == names[0]


def test_what_cannot_be_plotted_is_named(study):
    with pytest.raises(ValueError, match="Cannot slice along 'fixed'"):
        plot_slice(study, "fixed")
    with pytest.raises(ValueError, match="Both axes"):
        plot_slice(study, "rate", "rate")
    with pytest.raises(ValueError, match="No trial is done"):
        plot_convergence(Study(SPACE))
    with pytest.raises(ValueError, match="needs two outcomes"):
        plot_pareto(study)
    assert not plt.get_fignums()


def test_learning_curves_tell_the_best_the_stopped_and_the_failed_apart():
    study = Study({"x": Real(0, 1)})
    with pytest.raises(ValueError, match="No trial has a curve"):
        plot_learning_curves(study)
    for curve, stopped in (
        ([3, 2, 1], False),
        ([4, 3, 2], False),
        ([9], True),
        ([5, math.nan], None),
    ):
        trial = study.ask()
        for value in curve:
            study.report(trial, value)
        study.tell(trial, stopped=stopped)
    ax = plot_learning_curves(study)
    assert legend(ax) == {"best", "done", "stopped", "failed"}
    np.testing.assert_array_equal(line(ax, "best"), [[1, 2, 3], [3, 2, 1]])
    assert list(line(plot_convergence(study), "stopped")[0]) == [2]


def test_the_best_so_far_is_the_nearest_to_a_target():
    study = Study({"x": Real(0, 1)}, direction=10)
    for value in [4, 13, 2, 9]:
        study.add({"x": 0.5}, value)
    assert list(line(plot_convergence(study), "best so far")[1]) == [4, 13, 13, 9, 9]


def test_a_slice_goes_logarithmic_with_the_convergence_and_its_labels_stay_apart():
    names = [f"a ligand with a very long systematic name, number {k}" for k in range(12)]
    study = Study({"x": Real(0, 1), "ligand": Choice(names)})
    for k, x in enumerate(np.linspace(0, 1, 24)):
        study.add({"x": x, "ligand": names[k % 12]}, 10 ** (5 * x))
    assert plot_convergence(study).get_yscale() == plot_slice(study, "x").get_yscale() == "log"
    assert isinstance(plot_slice(study, "x", "ligand").collections[0].norm, LogNorm)
    labels = plot_slice(study, "ligand").get_xticklabels()
    assert {label.get_rotation() for label in labels} == {45}
    assert len({label.get_text() for label in labels if len(label.get_text()) <= 24}) == 12
