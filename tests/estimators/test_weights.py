"""A weight of 2 is the row twice, and 0 is no row."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gp_model import GPClassifier, GPRegressor
from kernels import Linear, SquaredExponential

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 5, (40, 2))
Y = np.sin(X[:, 0]) + 0.2 * RNG.normal(size=40)


def fixed():
    kernel = SquaredExponential(variance=1.0, length_scale=1.5, fixed=["variance", "length_scale"])
    return GPRegressor(kernel, noise_variance=0.04, fixed_noise=True)


@pytest.mark.parametrize("scale", [0.01, 1, 1e3])
def test_any_weight_divides_the_noise(scale):
    weights = scale * np.random.default_rng(1).uniform(0.2, 3, 40)
    model = fixed().fit(X, Y, sample_weight=weights)
    reference = GaussianProcessRegressor(RBF(1.5), alpha=0.04 / weights, optimizer=None)
    mean, std = reference.fit(X, Y - model.intercept_).predict(X + 0.1, return_std=True)
    found = model.predict(X + 0.1, return_std=True, latent=True)
    np.testing.assert_allclose(found, [mean + model.intercept_, std], atol=1e-5)


def test_whole_weights_are_copies_in_the_likelihood_too(tmp_path):
    weights = np.random.default_rng(1).integers(0, 4, 40)
    rows = np.repeat(np.arange(40), weights)
    model = fixed().fit(X, Y, sample_weight=weights)
    reference = GaussianProcessRegressor(RBF(1.5), alpha=0.04, optimizer=None)
    reference.fit(X[rows], Y[rows] - model.intercept_)
    model.save(tmp_path / "model")
    loaded = GPRegressor.load(tmp_path / "model")
    assert loaded.log_marginal_likelihood_ == pytest.approx(
        reference.log_marginal_likelihood_value_
    )
    np.testing.assert_allclose(
        loaded.predict(X), reference.predict(X) + model.intercept_, atol=1e-7
    )

    # A row is left out with all its copies.
    row = np.flatnonzero(weights == 3)[0]
    reference.fit(X[rows[rows != row]], Y[rows[rows != row]] - model.intercept_)
    assert loaded.loo()[0][row] == pytest.approx(reference.predict(X[[row]])[0] + model.intercept_)
    assert np.isnan(loaded.loo()[0][weights == 0]).all()


def test_a_row_without_weight_leaves_no_trace_and_the_others_keep_their_positions():
    frame = pd.DataFrame({"x": X[:, 0], "site": ["junk"] * 2 + ["a", "b"] * 19})
    y, weights = np.r_[np.nan, 1e9, Y[2:39], 80.0], np.r_[0, 0, 2, np.ones(37)]
    with pytest.warns(UserWarning, match="80 in row 39"):
        model = GPRegressor().fit(frame, y, sample_weight=weights)
    assert list(model.outliers_) == [39] and list(model.effects().index) == ["x", "site: b - a"]


@pytest.mark.parametrize("total", [40, 20_000])
def test_counted_classes_give_the_binomial_regression(total):
    x = np.linspace(-2, 2, 9)
    hits = np.random.default_rng(0).binomial(total, 1 / (1 + np.exp(1 - x)))
    model = GPClassifier(Linear()).fit(
        np.r_[x, x][:, None], np.repeat([1, 0], 9), np.r_[hits, total - hits]
    )
    glm = sm.GLM(np.c_[hits, total - hits], sm.add_constant(x), sm.families.Binomial()).fit()
    np.testing.assert_allclose(
        model.predict_proba(x[:, None])[:, 1], glm.predict(), atol=0.1 / total**0.5
    )


def test_validation_weighs_its_rows_and_has_the_auc():
    y, weights = np.digitize(Y, [-0.4, 0.4]), np.random.default_rng(1).uniform(0.5, 1, 40)
    model = GPClassifier().fit(X, y, weights)
    checked = model.check()
    truth, own = y[checked.positions], weights[checked.positions]
    each = [
        roc_auc_score(truth == k, checked.probabilities[:, k], sample_weight=own) for k in range(3)
    ]
    assert model.validate()["auc"] == pytest.approx(np.mean(each))
    assert np.isnan(model.validate(X[y == 0], y[y == 0])["auc"])


def test_weights_are_routed():
    weights = np.random.default_rng(1).uniform(0, 1, 40)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fixed().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        found = cross_validate(
            pipeline,
            X,
            Y,
            params={"sample_weight": weights},
            scoring=lambda *_: 0,
            return_estimator=True,
        )
    np.testing.assert_array_equal(found["estimator"][0][-1].state_.table("").weights, weights[8:])


def test_a_sparse_model_that_was_saved_without_its_rows_keeps_their_weights(tmp_path):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    y, weights = x[:, 0] ** 2 + 0.1 * x[::-1, 1], np.where(x[:, 0] > 0.7, 1, 0.05)
    GPRegressor(SquaredExponential(), n_inducing=30).fit(x, y, None, weights).save(
        tmp_path / "model"
    )
    effect = GPRegressor.load(tmp_path / "model").effects().iloc[0]
    assert effect["low"] < np.average(2 * x[:, 0], weights=weights) < effect["high"] < 2.3


def test_weights_that_sum_to_one_get_a_warning():
    with pytest.warns(UserWarning, match="one row in all"):
        fixed().fit(X, Y, sample_weight=1 / 40)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, 2], "each of the 40"),
        (-np.ones(40), "negative"),
        (np.zeros(40), "zero"),
        (np.nan, "NaN"),
    ],
)
@pytest.mark.parametrize("kind", [GPRegressor, GPClassifier])
def test_bad_weights_are_named(kind, weights, cause):
    with pytest.raises(ValueError, match=cause):
        kind().fit(X, Y > 0, sample_weight=weights)
