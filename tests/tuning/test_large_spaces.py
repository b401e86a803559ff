"""Spaces of very many options or parameters: bounded work, and a refusal past the limits."""

import numpy as np
import pandas as pd
import pytest

from bo_space import Candidates, Choice, Mixture, Real, Space
from bo_study import Study
from gpbo.tuning.search.inner_search import InnerSearch
from gpbo.tuning.search.suggester import Suggester
from gpbo.tuning.space import encoding


def test_many_options_are_not_all_scored_and_the_best_are_still_combined(monkeypatch):
    space = Space({name: Choice(range(10_000)) for name in "ab"})
    rng, scored, costs = np.random.default_rng(0), [], InnerSearch._costs
    X = rng.integers(10_000, size=(60, 2)).astype(float)
    X[:6, 0], X[6:12, 1] = 7777, 4242
    y = -np.sum(np.isin(X, [7777, 4242]), axis=1) + 0.01 * rng.standard_normal(60)

    def counted(self, posteriors, points):
        scored.append(len(points))
        return costs(self, posteriors, points)

    monkeypatch.setattr(InnerSearch, "_costs", counted)
    assert Suggester(space, 0).suggest(X, y, X[:0], 60).tolist() == [7777, 4242]
    assert sum(scored) < 1500


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: {f"x{k}": Real(0, 1) for k in range(1001)}, "up to 1,000 free parameters"),
        (lambda: {"m": Mixture(list(map(str, range(1001))))}, "up to 1,000 free parameters"),
        (lambda: {"c": Choice(range(100_001))}, "'c' has 100,001"),
    ],
)
def test_a_space_past_a_limit_is_refused_and_leaves_no_file(make, advice, tmp_path):
    with pytest.raises(ValueError, match=advice):
        Study(make(), path=tmp_path / "study.db")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=advice):
        Study({"x0": Real(0, 1)}).update_space(make())


def test_a_stored_study_past_a_limit_still_opens_and_goes_on(monkeypatch, tmp_path):
    space, path = {"c": Choice(range(9)), "x": Real(0, 1)}, tmp_path / "study.db"
    Study(space, path=path).add({"c": 3, "x": 0.5}, 1.0)
    monkeypatch.setattr(encoding, "MOST_OPTIONS", 5)
    monkeypatch.setattr(encoding, "MOST_COORDINATES", 1)
    for study in Study.load(path), Study(space, path=path):
        assert study.best_params == {"c": 3, "x": 0.5}
        assert study.ask().status == "pending"


def test_the_names_of_candidates_do_not_count_as_options(monkeypatch):
    monkeypatch.setattr(encoding, "MOST_OPTIONS", 2)
    assert Study(Candidates(pd.DataFrame({"name": list("abc"), "x": [1, 2, 3]}))).ask()
