import math

import matplotlib.pyplot as plt
import numpy as np
import pytest

from bo_plots import parameter_importance, plot_convergence, plot_importance, plot_slice
from bo_space import Choice, Integer, Real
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


def test_nothing_is_important_to_a_constant_objective():
    study = Study({"x": Real(0, 1)})
    for x in (0, 0.5, 1):
        study.add({"x": x}, 3)
    assert parameter_importance(study) == {"x": 0}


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
    assert not plt.get_fignums()
