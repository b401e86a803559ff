"""Several targets, with gaps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import gp_plots
from gp_model import GPRegressor
from kernels import Matern


def table(n, seed):
    """`price` and `cost` share their noise, on different scales. `other` has nothing of theirs."""
    rng = np.random.default_rng(seed)
    X, shared = pd.DataFrame(rng.uniform(0, 5, (n, 2)), columns=["a", "b"]), rng.normal(size=n)
    cost = np.sin(X["a"]) + 0.5 * shared + 0.1 * rng.normal(size=n)
    price = 100 * np.exp(0.3 * X["b"] + 0.5 * shared + 0.1 * rng.normal(size=n))
    return X, pd.DataFrame({"cost": cost, "price": price, "other": X["b"] + rng.normal(size=n)})


(X, Y), (NEW, TRUTH) = table(80, 0), table(300, 1)
GAPPED = Y.assign(cost=Y["cost"].mask(np.arange(80) % 8 == 0))


@pytest.fixture(scope="module")
def model():
    return GPRegressor().fit(X, GAPPED)


def test_each_has_its_own_scale_and_an_unrelated_one_is_as_if_alone(model):
    assert model.target_transform_ == [None, "log", None]
    alone = GPRegressor().fit(X, Y["other"]).predict(NEW, return_std=True)
    together = model.predict(NEW, return_std=True, known=TRUTH[["cost", "price"]])
    np.testing.assert_allclose(np.array(together)[..., 2], alone)


@pytest.mark.parametrize("names", [[], ["price"], ["other"], ["price", "other"]], ids=str)
def test_what_is_known_helps_and_the_intervals_stay_honest(model, names):
    error = model.predict(NEW, known=TRUTH[names])[:, 0] - TRUTH["cost"]
    assert error.std() == pytest.approx(0.15 if "price" in names else 0.53, rel=0.25)
    low, high = model.predict_interval(NEW, known=TRUTH[names])
    assert 0.89 < np.mean((low[:, 0] < TRUTH["cost"]) & (TRUTH["cost"] < high[:, 0])) < 0.995


def test_a_row_is_predicted_alike_in_any_company_and_a_training_gap_is_filled(model):
    known = TRUTH.mask(np.random.default_rng(0).random(TRUTH.shape) < 0.5)[:12]
    each = [model.predict(NEW[k : k + 1], known=known[k : k + 1].to_numpy()) for k in range(12)]
    np.testing.assert_allclose(model.predict(NEW[:12], known=known), np.vstack(each))
    assert np.std(model.predict(X[::8])[:, 0] - Y["cost"][::8]) < 0.2


@pytest.mark.parametrize("code", [-999.0, 99999.0])
def test_a_code_among_the_known_values_is_a_gap(model, code):
    known, is_missing = TRUTH[["cost"]][:9], np.arange(9)[:, None] % 3 == 0
    coded, blank = (model.predict(NEW[:9], known=known.mask(is_missing, it)) for it in (code, None))
    np.testing.assert_array_equal(coded, blank)


def test_a_plausible_99_is_no_code_to_a_model_that_was_saved_without_its_rows(tmp_path):
    rng = np.random.default_rng(0)
    helper = rng.normal(300, 90, 80)
    both = np.c_[helper / 20 + rng.normal(0, 0.3, 80), helper]
    GPRegressor(method="sparse").fit(X, both).save(tmp_path / "model.npz")
    saved = GPRegressor.load(tmp_path / "model.npz")
    assert saved.predict(NEW[:1], known=[[np.nan, 99]])[0, 0] == pytest.approx(99 / 20, abs=1)


def test_every_result_gains_a_last_axis_or_a_level(model):
    rows, names = NEW[:5], ["cost", "price", "other"]
    assert model.predict(rows, return_cov=True)[1].shape == (5, 5, 3)
    medians = model.predict_quantiles(rows, [0.1, 0.5], y_std={"cost": 0, "price": 0, "other": 0})[
        :, 1
    ]
    np.testing.assert_allclose(model.predict_cdf(rows, medians), 0.5, atol=1e-4)
    assert model.predict_cdf(rows, [-99, 1e9, -99]).round(6).tolist() == [[0, 1, 0]] * 5
    assert np.isnan(model.loo()[0]).tolist() == GAPPED.isna().to_numpy().tolist()
    for frame in model.effects(), model.summary(), model.predict_total(rows):
        assert list(frame.index.unique("target")) == names
    assert model.effects().loc[("other", "b"), "effect"] == pytest.approx(1, abs=0.25)
    assert model.relevance_.idxmax().tolist() == ["a", "b", "b"]
    scores = model.validate(NEW, TRUTH.mask(TRUTH > 400)[names[::-1]])
    assert scores.loc["rows"].tolist() == (TRUTH <= 400).sum().tolist()
    assert model.score(NEW, TRUTH[names[::-1]]) == pytest.approx(
        model.validate(NEW, TRUTH).loc["r2"].mean()
    )
    assert 0.4 < model.score(X, GAPPED) < 1
    assert model.description_.splitlines()[2].startswith("other: a rising trend in b")

    samples = model.sample_y(rows, 2000)
    correlation = pd.DataFrame(samples[0]).corr("spearman").to_numpy()
    assert samples.shape == (5, 2000, 3) and correlation[0, 1] > 0.75 > 0.25 > abs(
        correlation[0, 2]
    )

    assert [ax.get_ylabel() for ax in gp_plots.plot_effect(model, "a")] == names
    assert gp_plots.plot_fit(model, NEW, TRUTH, target="price").get_ylabel() == "measured price"
    plt.close("all")


def test_it_is_saved_pickled_and_given_more_rows(model, tmp_path):
    model.save(tmp_path / "model")
    known = TRUTH[["price"]]
    for copy in GPRegressor.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(
            copy.predict(NEW, True, known=known), model.predict(NEW, True, known=known)
        )
    copy.partial_fit(NEW[:100], TRUTH[:100].assign(other=np.nan)[["other", "price", "cost"]])
    assert copy.kernel_ == model.kernel_
    before, after = (
        it.predict(NEW, True, known=known, latent=True)[1].mean(0) for it in (model, copy)
    )
    assert after[1] < 0.85 * before[1] and after[2] == pytest.approx(before[2])


@pytest.mark.parametrize("kernel", [None, Matern()], ids=str)
def test_a_seldom_measured_target_borrows_from_one_that_was_measured_elsewhere(kernel):
    def cheap(x):
        return np.sin(2 * x) + 0.5 * np.cos(5 * x)

    x, grid = np.r_[np.linspace(0, 6, 70), np.linspace(0.3, 5.8, 10)], np.linspace(0, 6, 50)
    truth, scores, holds = 3 * cheap(grid) + 10, [], []
    for seed in range(6):
        noise = np.random.default_rng(seed).normal(0, 0.03, (80, 2))
        values = np.c_[cheap(x), 3 * cheap(x) + 10] + noise
        values[:70, 1] = values[70:, 0] = np.nan
        model = GPRegressor(kernel).fit(x[:, None], values)
        mean, std = (it[:, 1] for it in model.predict(grid[:, None], return_std=True))
        total = model.predict_total(grid[:, None]).loc["y1"].iloc[0]
        assert np.std(mean - truth) < 0.15
        scores.append(np.mean(((mean - truth) / std) ** 2))
        holds.append(total["low"] < truth.sum() < total["high"])
    assert 0.25 < np.mean(scores) < 2 and sum(holds) >= 5


def test_bad_targets_are_named(model):
    for y, cause in [
        (Y.assign(cost=np.nan), "'cost' is empty"),
        (Y.assign(cost="low"), "'cost' must hold numbers"),
        (Y.set_axis(["a", "a", "b"], axis=1), "more than one column"),
        (np.ones((80, 51)), "limit is 50"),
    ]:
        with pytest.raises(ValueError, match=cause):
            GPRegressor().fit(X, y)
    for call, cause in [
        (lambda: model.predict(X, known=X), "but the targets are"),
        (lambda: model.predict(X, known=Y[:5]), "each of the 80 rows"),
        (lambda: model.validate(X, Y["cost"]), "a column for each"),
        (lambda: model.partial_fit(X, Y["cost"]), "1 column"),
        (lambda: GPRegressor(Matern()).fit(X, Y["cost"]).predict(X, known=Y), "one target"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
