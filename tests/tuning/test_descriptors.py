"""A table of candidates in which many columns describe each level of a factor."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from bo_plots import parameter_importance, plot_importance
from bo_space import Candidates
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
