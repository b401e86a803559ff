"""More rows, with the hyperparameters kept."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from gp_model import GPClassifier, GPRegressor
from gpbo.estimators.fitting import methods
from kernels import Linear, Matern

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(0, 6, 120), "site": RNG.choice(["north", "south"], 120)})
SIGNAL = np.sin(X["x"]) + (X["site"] == "north")
NOISE = RNG.normal(size=120)
Y = (SIGNAL + 0.1 * NOISE).to_numpy()
DAYS = pd.DataFrame({"day": pd.date_range("2024", periods=120)})
WEEKLY = 20 + np.sin(2 * np.pi * np.arange(120) / 7) + 0.1 * NOISE


def reloaded(model, folder):
    model.save(folder / "model")
    return type(model).load(folder / "model")


@pytest.mark.parametrize(
    ("method", "error"), [("exact", 1e-7), ("along time", 1e-7), ("sparse", 0.02)]
)
def test_every_solver_gives_the_posterior_of_all_rows(method, error, tmp_path):
    x, kernel = (
        X[["x"]].to_numpy(),
        Matern(variance=1.0, length_scale=2.0, fixed=["variance", "length_scale"]),
    )
    model = GPRegressor(kernel, noise_variance=0.3, fixed_noise=True, method=method)
    for rows in np.split(np.arange(120), [70, 71, 100]):
        model = reloaded(model.partial_fit(x[rows], Y[rows]), tmp_path)
    reference = GaussianProcessRegressor(sk.Matern(2.0, nu=2.5), alpha=0.3, optimizer=None)
    mean, std = reference.fit(x, Y - Y[:70].mean()).predict(x, return_std=True)
    found = model.predict(x, return_std=True, latent=True)
    np.testing.assert_allclose(found, [mean + Y[:70].mean(), std], atol=error)
    likelihood = reference.log_marginal_likelihood_value_
    assert model.log_marginal_likelihood_ == pytest.approx(likelihood, abs=20 * error)


@pytest.mark.parametrize(
    "settings", [{}, {"n_inducing": 25}, {"kernel": Linear() + Matern(inputs=["x"])}], ids=str
)
def test_new_labels_are_learnt_and_errors_are_left_out(settings, tmp_path):
    model = GPRegressor(**settings).fit(X[:80], Y[:80])
    kernel, more = model.kernel_, X[80:].assign(site=["west", "east"] * 20)
    truth = np.sin(more["x"]).to_numpy() + [2, -1] * 20
    y = truth + 0.1 * NOISE[80:]
    y[[5, 9]] = 60, -999
    more.iloc[0, 0] = np.nan
    with pytest.warns(UserWarning, match="60 in row 85, -999 in row 89"):
        model.partial_fit(more, y)
    assert list(model.outliers_) == [85, 89] and model.kernel_ == kernel
    np.testing.assert_allclose(model.predict(more)[1:], truth[1:], atol=0.25)
    np.testing.assert_allclose(
        reloaded(model, tmp_path).predict(more), model.predict(more), atol=1e-6
    )
    with pytest.warns(UserWarning, match="row 120"):
        model.partial_fit(more[1:2], [500.0])
    np.testing.assert_allclose(model.predict(more)[1:], truth[1:], atol=0.25)


def test_counts_stay_counts_and_a_value_that_they_rule_out_brings_a_new_fit(tmp_path):
    y = np.random.default_rng(1).poisson(np.exp(SIGNAL))
    model, whole = (
        GPRegressor().fit(X[:60], y[:60]).partial_fit(X[60:], y[60:]),
        GPRegressor().fit(X, y),
    )
    assert not (model.sample_y(X) % 1).any()
    assert np.abs(model.predict(X) - whole.predict(X)).mean() < 0.2
    assert np.isfinite(model.loo()).all()
    with pytest.warns(UserWarning, match="fitted again"):
        model.partial_fit(X[:20], -1.5 + 0.1 * NOISE[:20])
    assert model.state_.n_rows == 140 and model.predict_interval(X)[0].min() < -1

    sparse = reloaded(GPRegressor(n_inducing=10).fit(X, y), tmp_path)
    before = sparse.predict(X)
    with pytest.raises(ValueError, match=r"cannot hold the value -1\.5"):
        sparse.partial_fit(X[:1], [-1.5])
    with pytest.warns(UserWarning, match="-999 in row 120"):
        sparse.partial_fit(X[:1], [-999])
    np.testing.assert_array_equal(sparse.predict(X), before)


@pytest.mark.filterwarnings("ignore:.*recording errors")
def test_many_wild_values_or_a_constant_input_that_varies_bring_a_new_fit():
    wild = np.r_[60, -45, 80, 70, 55, Y[85:]]
    with pytest.warns(UserWarning, match="5 values so far off"):
        model = GPRegressor().fit(X[:80], Y[:80]).partial_fit(X[80:], wild)
    np.testing.assert_allclose(
        model.predict(X), GPRegressor().fit(X, np.r_[Y[:80], wild]).predict(X)
    )
    with pytest.warns(UserWarning, match="'x', which was constant"):
        model = GPRegressor().partial_fit(X[:1], Y[:1]).partial_fit(X[1:], Y[1:])
    assert model.score(X, SIGNAL) > 0.99


def test_later_rows_have_the_usual_error_bar_and_those_without_weight_add_no_label():
    y, more = SIGNAL + 0.3 * NOISE, X[80:].assign(site=["junk", *X["site"][81:]])
    model = GPRegressor().fit(X[:80], y[:80], y_std=0.3)
    model.partial_fit(more, y[80:], sample_weight=np.arange(40) > 0)
    assert (model.state_.table("").y_std == 0.3).all() and len(model.effects()) == 2


def test_rows_that_outgrow_exact_algebra_go_to_inducing_points(monkeypatch):
    model = GPRegressor().fit(X[:60], Y[:60])
    monkeypatch.setattr(methods, "MAX_SUBSET_ROWS", 100)
    assert model.partial_fit(X[60:], Y[60:]).method_ == "sparse"
    np.testing.assert_allclose(model.predict(X), SIGNAL, atol=0.12)


@pytest.mark.parametrize("method", ["exact", "along time"])
def test_a_series_goes_on_and_a_shift_that_comes_day_by_day_is_taken_up(method, tmp_path):
    model = GPRegressor(method=method).fit(DAYS[:90], WEEKLY[:90])
    with pytest.warns(UserWarning, match="1 blank"):
        model.partial_fit(DAYS[90:100], np.r_[np.nan, WEEKLY[91:100]])
    with pytest.warns(UserWarning, match="recording errors"):
        for day in range(100, 106):
            model.partial_fit(DAYS[day : day + 1], WEEKLY[[day]] + 5)
    forecast = reloaded(model, tmp_path).forecast(14)
    assert forecast["day"].tolist() == DAYS["day"][106:].tolist() and not len(model.outliers_)
    np.testing.assert_allclose(forecast["mean"], WEEKLY[106:] + 5, atol=0.5)


@pytest.mark.filterwarnings("ignore:.*recording errors")
@pytest.mark.parametrize("cuts", [[], [1, 2, 3, 6, 12, 25]])
def test_a_new_series_gets_its_own_size(cuts, tmp_path):
    table = DAYS[:70].merge(pd.DataFrame({"store": ["a", "b", "c"]}), how="cross")
    sizes = table["store"].map({"a": 1, "b": 2, "c": 50}).to_numpy()
    y = sizes * (np.repeat(WEEKLY[:70], 3) - 20 + np.random.default_rng(1).normal(0, 0.1, 210))
    is_old, is_past = sizes < 50, np.arange(210) < 168
    model = GPRegressor().fit(table[is_old & is_past], y[is_old & is_past])
    for rows in np.split(np.flatnonzero(~is_old & is_past), cuts):
        model.partial_fit(table.iloc[rows], y[rows])
    model = reloaded(model, tmp_path)
    assert not len(model.outliers_)
    scores = model.validate(table[~is_old & ~is_past], y[~is_old & ~is_past])
    assert scores["rmse"] < 12 and scores["coverage"] > 0.8
    assert model.forecast(2)["store"].tolist() == list("aabbcc")


@pytest.mark.parametrize("settings", [{}, {"n_inducing": 20}], ids=str)
def test_a_classifier_goes_on_and_meets_a_new_class(settings):
    y = np.array(["b", "c", "d"])[np.digitize(SIGNAL + 0.3 * NOISE, [0, 1])]
    model = GPClassifier(**settings).fit(X[:60], y[:60])
    before, whole = model.predict_proba(X), GPClassifier(**settings).fit(X, y).predict_proba(X)
    after = model.partial_fit(X[60:], y[60:]).predict_proba(X)
    assert np.abs(after - whole).mean() < min(0.04, np.abs(before - whole).mean())
    far = X[:10].assign(x=X["x"][:10] + 20)
    with pytest.warns(UserWarning, match="new classes"):
        assert list(model.partial_fit(far, ["a"] * 10).classes_) == list("abcd")
    assert (model.predict(far) == "a").all() and np.mean(model.predict(X) == y) > 0.7

    first = GPClassifier(**settings).partial_fit(X[y < "d"], y[y < "d"], classes=list("bcd"))
    assert first.predict_proba(X).shape == (120, 3)
    with pytest.raises(ValueError, match="all text or all numbers"):
        first.partial_fit(X[:1], [3])
