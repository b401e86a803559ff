"""A table of candidates in which many columns describe each level of a factor."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from bo_plots import parameter_importance, plot_importance
from bo_space import Candidates, Choice, Real
from bo_study import Study
from gpbo.tuning.model.surrogate import Extent, choices_of

PROPERTIES = np.random.default_rng(0).normal(size=(6, 1200))
PROPERTIES[:, -1] = [0, 0, 0, 1, 1, 1]  # one that ties some levels
LEVELS, HEAT, GAS = zip(*itertools.product(range(6), [20.0, 40, 70], ["air", "argon"]), strict=True)
TABLE = pd.DataFrame(PROPERTIES[list(LEVELS)]).add_prefix("p").assign(heat=HEAT, gas=GAS)


def test_the_model_sees_the_few_directions_that_keep_every_distance():
    space = Candidates(TABLE)
    rows = space.all_rows()
    assert choices_of(space) == (False, True, *[False] * 5)
    seen, given = pdist(Extent.of(space, rows).points(rows)[::6, 2:]), pdist(rows[::6, :-2])
    assert seen / seen.max() == pytest.approx(given / given.max())


def test_a_campaign_finds_the_best_and_weighs_the_factor_as_one():
    study = Study(Candidates(TABLE), seed=0)
    study.optimize(lambda p: 3 * p["p0"] + p["heat"] / 70, 16, progress=False)
    assert study.best_value == pytest.approx(3 * PROPERTIES[:, 0].min() + 20 / 70)
    labels = [it.get_text() for it in plot_importance(study).get_yticklabels()]
    assert labels == ["p0 and 1199 more", "heat", "gas"]
    assert sum(parameter_importance(study).values()) == pytest.approx(1)


def described(count=200):
    """Options whose 1,500 descriptors all follow from two hidden properties."""
    hidden = np.random.default_rng(0).random((count, 2))
    columns = hidden @ np.random.default_rng(1).normal(size=(2, 1500))
    names = [f"ligand {k}" for k in range(count)]
    return pd.DataFrame(columns, names), dict(zip(names, ((hidden - 0.4) ** 2).sum(1), strict=True))


def test_described_options_are_searched_by_their_likeness(tmp_path):
    frame, losses = described()
    space = {"ligand": Choice(frame), "heat": Real(0, 1)}
    study = Study(space, seed=0, path=tmp_path / "a.db")
    study.optimize(lambda p: losses[p["ligand"]] + p["heat"] / 10, 20, progress=False)
    assert losses[study.best_params["ligand"]] <= sorted(losses.values())[1]
    assert list(parameter_importance(study)) == ["ligand", "heat"]
    assert Study.load(tmp_path / "a.db").space == space and len(repr(space)) < 600
    with pytest.raises(ValueError, match="another space"):
        Study(space | {"ligand": Choice(frame + 1)}, path=tmp_path / "a.db")


def test_a_described_choice_may_have_labels_depend_on_another_and_lose_an_option():
    frame = pd.DataFrame({"size": [1, 2, 4], "kind": ["a", "b", "a"]}, ["p", "q", "r"])
    space = {
        "on": Choice([False, True]),
        "x": Real(0, 1),
        "ligand": Choice(frame, when={"on": True}),
    }
    assert space["ligand"].descriptors == ((1, 1, 0), (2, 0, 1), (4, 1, 0))
    study = Study(space, seed=0).optimize(lambda p: p["x"] - (p.get("ligand") == "r"), 12)
    assert study.best_params["ligand"] == "r"
    study.update_space(space | {"ligand": Choice(frame[:2], when={"on": True})})
    assert study.ask().params.get("ligand") != "r"


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"name": ["p", "q"], "size": [1, 2]}), r"set_index\('name'\)"),
        (pd.DataFrame({"size": [1, None]}, ["p", "q"]), "'size' of 'q'"),
        (pd.DataFrame({"size": [1, 1]}, ["p", "q"]), "the same for every option"),
        (pd.DataFrame({"size": [1, 2]}, ["p", "p"]), "repeats an option"),
        (pd.DataFrame(index=["p", "q"]), "and a column"),
    ],
)
def test_a_faulty_table_of_descriptors_is_named(frame, message):
    with pytest.raises(ValueError, match=message):
        Choice(frame)


def test_a_trial_with_a_thousand_parameters_prints_briefly():
    shown = repr(Study(Candidates(TABLE)).ask())
    assert len(shown) < 300 and "1,197 more" in shown
