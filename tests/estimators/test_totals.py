"""Probabilities and totals."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from gp_model import GPRegressor
from gpbo.estimators.reports import totals
from kernels import Matern

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(0, 5, 80), "shop": RNG.choice(["a", "b", "c"], 80)})
NEW = pd.DataFrame({"x": RNG.uniform(0, 7, 60), "shop": RNG.choice(["a", "b", "c"], 60)})
SIGNAL, NOISE = np.sin(X["x"]) + (X["shop"] == "b"), RNG.normal(size=80)
TARGETS = {
    "plain": SIGNAL + 0.3 * NOISE,
    "log": np.exp(SIGNAL + 0.4 * NOISE),
    "counts": RNG.poisson(np.exp(SIGNAL)),
    "rare events": SIGNAL + 0.1 * NOISE + 9 * (np.arange(80) % 16 == 0),
    "floor": (SIGNAL + 0.3 * NOISE).clip(0),
}


@pytest.fixture(scope="module", params=TARGETS)
def model(request):
    return GPRegressor().fit(X, TARGETS[request.param])


@pytest.fixture(scope="module")
def textbook():
    settings = {"inference": "max_likelihood", "noise": "constant", "target_transform": None}
    return GPRegressor(Matern(), **settings).fit(X, TARGETS["plain"])


def test_a_gaussian_model_has_the_closed_forms(textbook):
    mean, covariance = textbook.predict(NEW, return_cov=True)
    std = np.sqrt(covariance.sum())
    expected = mean.sum(), std, *norm.interval(0.8, mean.sum(), std)
    np.testing.assert_allclose(textbook.predict_total(NEW, level=0.8).loc["total"], expected)
    assert std > 1.5 * np.sqrt(covariance.trace())
    below = norm.cdf(0.5, mean, covariance.diagonal() ** 0.5)
    np.testing.assert_allclose(textbook.predict_cdf(NEW, 0.5), below)


def test_totals_and_probabilities_agree_with_joint_samples(model):
    samples = pd.DataFrame(model.sample_y(NEW, 20_000))
    sums, found = samples.groupby(NEW["shop"]).sum(), model.predict_total(NEW, by="shop")
    assert list(found.index) == ["a", "b", "c"] and found.index.name == "shop"
    np.testing.assert_allclose(
        found["mean"], pd.Series(model.predict(NEW)).groupby(NEW["shop"]).sum()
    )
    np.testing.assert_allclose(found["std"], sums.std(axis=1), rtol=0.06)
    inside = sums.ge(found["low"], axis=0) & sums.le(found["high"], axis=0)
    np.testing.assert_allclose(inside.mean(axis=1), 0.955, atol=0.02)
    for level in 0.5, 0.95:
        few, total = model.predict_total(NEW[:3], level=level).iloc[0], samples[:3].sum()
        assert np.mean(total < few["low"]) < 0.53 - level / 2 > np.mean(total > few["high"])
        assert np.mean((total > few["low"]) & (total < few["high"])) < level + 0.04
    for value in -np.inf, 0, 1, 1.5, np.linspace(0, 3, 60), np.inf:
        shares = samples.le(value, axis=0).mean(axis=1)
        np.testing.assert_allclose(model.predict_cdf(NEW, value), shares, atol=0.015)


def test_a_large_group_is_known_by_a_sample_of_it(textbook, monkeypatch):
    many = NEW.sample(1500, replace=True, random_state=0)
    exact = np.sqrt(textbook.predict(many, return_cov=True)[1].sum())
    monkeypatch.setattr(totals, "_SAMPLED", 500)
    assert textbook.predict_total(many)["std"].item() == pytest.approx(exact, rel=0.1)


def test_groups_are_names_or_labels_and_no_row_is_dropped(textbook):
    rows = NEW.assign(late=NEW["x"] > 3, team=np.where(NEW["x"] < 1, None, "red"))
    pairs = textbook.predict_total(rows, by=["shop", "late"])
    assert pairs.index.names == ["shop", "late"] and len(pairs) == 6
    for by in "team", rows["team"].to_numpy(), list(range(60)), rows["late"].set_axis(range(5, 65)):
        assert textbook.predict_total(rows, by)["mean"].sum() == pytest.approx(pairs["mean"].sum())
    alone = textbook.predict_total(rows, np.arange(60))
    np.testing.assert_allclose(alone[["low", "high"]].T, textbook.predict_interval(rows))
    for by in "store", [1, 2]:
        with pytest.raises(ValueError, match="by must name"):
            textbook.predict_total(rows, by)
    for value, cause in ([1, 2], "each of the 60"), (np.nan, "missing"), ("high", "one number"):
        with pytest.raises(ValueError, match=cause):
            textbook.predict_cdf(rows, value)
