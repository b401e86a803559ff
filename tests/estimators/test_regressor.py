import pickle
import subprocess
import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from own_kernels import Cauchy
from scipy.stats import lognorm, norm
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gp_data import load_air_quality, standardized_split
from gp_model import GPRegressor
from kernels import (
    BaseKernel,
    Linear,
    Matern,
    Periodic,
    SquaredExponential,
    Stationary,
    distance,
    parameter,
)

rng = np.random.default_rng(0)
X, X_NEW = rng.uniform(0, 10, (60, 2)), rng.uniform(0, 10, (9, 2))
Y = 5 * np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=60)
MAXIMUM = {"inference": "max_likelihood", "noise": "constant"}


@pytest.fixture(scope="module")
def model():
    return GPRegressor().fit(X, Y)


@pytest.fixture(scope="module")
def textbook():
    return GPRegressor(Matern(), target_transform=None, **MAXIMUM).fit(X, Y)


def twin(model, rows=slice(None), y=Y):
    """scikit-learn's GP at the same hyperparameters, on centred targets."""
    fitted = model.kernel_
    kernel = fitted.variance * peer.Matern(fitted.length_scale, nu=2.5)
    kernel += peer.WhiteKernel(model.noise_variance_)
    reference = GaussianProcessRegressor(kernel, alpha=0, optimizer=None)
    return reference.fit(X[rows], y[rows] - model.intercept_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_estimator():
    results = check_estimator(GPRegressor(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_it_works_in_pipelines_searches_and_pickles(model):
    assert cross_val_score(make_pipeline(StandardScaler(), GPRegressor()), X, Y).min() > 0.9
    search = GridSearchCV(GPRegressor(), {"kernel": [Linear(), Matern()]}).fit(X, Y)
    assert search.best_params_["kernel"] == Matern()
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(X_NEW, True), model.predict(X_NEW, True))


def test_predictions_and_likelihood_match_scikit_learn_at_its_optimum(textbook):
    model = textbook
    reference = twin(model)
    value, gradient = reference.log_marginal_likelihood(reference.kernel_.theta, True)
    assert model.converged_ and np.abs(gradient).max() < 0.05
    assert model.log_marginal_likelihood_ == pytest.approx(value, abs=1e-5)
    expected_mean, expected_cov = reference.predict(X_NEW, return_cov=True)
    mean, cov = model.predict(X_NEW, return_cov=True)
    np.testing.assert_allclose(mean, expected_mean + Y.mean(), atol=1e-6)
    np.testing.assert_allclose(cov, expected_cov, atol=1e-6)
    std = model.predict(X_NEW, return_std=True)[1]
    np.testing.assert_allclose(std**2, cov.diagonal())
    latent = model.predict(X_NEW, return_std=True, latent=True)[1]
    np.testing.assert_allclose(std**2 - latent**2, model.noise_variance_)
    np.testing.assert_allclose(model.predict_interval(X_NEW, 0.8), norm(mean, std).interval(0.8))


def test_leave_one_out_equals_refitting_without_the_row(textbook):
    model = textbook
    mean, std = model.loo()
    for row in 0, 17, 59:
        expected = twin(model, np.arange(60) != row).predict(X[[row]], return_std=True)
        assert (mean[row] - Y.mean(), std[row]) == pytest.approx(np.ravel(expected), rel=1e-5)


def test_samples_have_the_predicted_moments_and_are_finite_on_a_dense_grid(model):
    mean, cov = model.predict(X_NEW, return_cov=True)
    draws = model.sample_y(X_NEW, n_samples=40_000)
    np.testing.assert_allclose(draws.mean(axis=1), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws), cov, atol=0.04 * cov.max())
    grid = np.linspace([5, 5], [5.01, 5.01], 500)
    assert np.abs(np.diff(model.sample_y(grid, 3, latent=True), axis=0)).max() < 1e-3


def test_relevance_is_the_share_of_variance_also_for_a_composite_kernel():
    inputs = np.random.default_rng(1).uniform(-1, 1, (250, 3))
    y = 2 * inputs[:, 0] + np.sin(np.pi * inputs[:, 1]) + 0.05 * rng.normal(size=250)
    shares = GPRegressor(Linear() + SquaredExponential()).fit(inputs, y).relevance_
    assert list(shares.index) == ["x0", "x1", "x2"] and shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(shares, np.array([4 / 3, 1 / 2, 0]) / (11 / 6), atol=0.05)


def test_repeated_rows_count_as_noise():
    rows = np.repeat(X[:6], 10, axis=0)
    noise = 0.2 * rng.normal(size=(6, 10))
    fitted = GPRegressor(target_transform=None).fit(rows, (Y[:6, None] + noise).ravel())
    assert fitted.noise_variance_ == pytest.approx(noise.var(axis=1, ddof=1).mean(), rel=0.1)
    equal = GPRegressor().fit(rows, np.repeat(Y[:6], 10))
    np.testing.assert_allclose(equal.predict(X[:6]), Y[:6], atol=1e-4)


@pytest.mark.parametrize("kernel", [None, "auto"])
@pytest.mark.parametrize(("n", "value"), [(1, 4.2), (60, 4.2), (60, 0.0), (60, -3e8)])
def test_a_constant_comes_back(n, value, kernel):
    fitted = GPRegressor(kernel, search_budget=3).fit(X[:n], np.full(n, value))
    mean, std = fitted.predict(X_NEW, return_std=True)
    np.testing.assert_allclose(mean, value)
    assert np.isfinite(std).all() and fitted.relevance_.sum() == pytest.approx(1)


def test_a_constant_column_changes_nothing(model):
    padded = GPRegressor().fit(np.c_[X, np.full(60, 0.1)], Y)
    assert padded.log_marginal_likelihood_ == pytest.approx(
        model.log_marginal_likelihood_, abs=0.01
    )
    assert padded.relevance_["x2"] == 0


@pytest.mark.parametrize("kernel", [None, Linear() + Periodic(inputs=[0])], ids=repr)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units_change_nothing(scale, kernel):
    def moved(rows):
        return rows * [3600, 1e-6] + [1e9, 0]

    plain, rescaled = GPRegressor(kernel).fit(X, Y), GPRegressor(kernel).fit(moved(X), Y * scale)
    np.testing.assert_allclose(
        np.divide(rescaled.predict(moved(X_NEW), True), scale),
        plain.predict(X_NEW, True),
        atol=1e-3,
    )
    expected = plain.log_marginal_likelihood_ - 60 * np.log(scale)
    assert rescaled.log_marginal_likelihood_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_narrow_dtypes_give_the_same_model(dtype):
    rows, y = np.round(100 * X), np.round(100 * Y)
    narrow = GPRegressor().fit(rows.astype(dtype), y.astype(dtype))
    np.testing.assert_array_equal(narrow.predict(rows), GPRegressor().fit(rows, y).predict(rows))


@pytest.mark.parametrize("kernel", [Matern(), SquaredExponential()], ids=repr)
def test_noise_free_data_is_interpolated(kernel):
    y = np.sin(X[:, 0] / 2) * np.cos(X[:, 1] / 3)
    mean, std = GPRegressor(kernel).fit(X, y).predict(X, return_std=True, latent=True)
    np.testing.assert_allclose(mean, y, atol=1e-4)
    assert std.min() >= 0 and std.max() < 1e-3


def test_a_column_target_gives_the_same_result(model):
    with pytest.warns(DataConversionWarning):
        column = GPRegressor().fit(X, Y[:, None])
    np.testing.assert_array_equal(column.predict(X_NEW), model.predict(X_NEW))


def test_a_skewed_target_is_covered_in_every_decile():
    draws = np.random.default_rng(2)
    rows = draws.uniform(0, 10, (10_250, 2))
    y = np.exp(1.5 * np.sin(rows[:, 0]) + 0.1 * rows[:, 1] + 0.4 * draws.normal(size=len(rows)))
    fitted = GPRegressor().fit(rows[:250], y[:250])
    low, high = fitted.predict_interval(rows[250:])
    inside = pd.Series((low < y[250:]) & (y[250:] < high))
    coverage = inside.groupby(pd.qcut(fitted.predict(rows[250:]), 10, labels=False)).mean()
    assert fitted.target_transform_ == "log" and low.min() > 0
    assert coverage.between(0.9, 0.99).all()


def test_the_log_scale_is_a_lognormal_with_its_jacobian():
    y = np.exp(Y / 5)
    fitted = GPRegressor(Matern(), target_transform="log", **MAXIMUM).fit(X, y)
    reference = twin(fitted, y=np.log(y))
    expected = reference.log_marginal_likelihood_value_ - np.log(y).sum()
    assert fitted.log_marginal_likelihood_ == pytest.approx(expected, abs=1e-5)
    mu, sigma = reference.predict(X_NEW, return_std=True)
    law = lognorm(sigma, scale=np.exp(mu + fitted.intercept_))
    np.testing.assert_allclose(fitted.predict(X_NEW, True), [law.mean(), law.std()], rtol=1e-5)
    np.testing.assert_allclose(fitted.predict(X_NEW, latent=True), law.mean(), rtol=1e-5)
    cov = fitted.predict(X_NEW, return_cov=True)[1]
    np.testing.assert_allclose(cov.diagonal(), law.var(), rtol=1e-5)


def test_a_skewed_target_with_additive_noise_stays_on_its_own_scale():
    y = 1 + np.exp(X[:, 0] / 3) + 0.3 * rng.normal(size=60)
    assert GPRegressor().fit(X, y).target_transform_ is None


def test_fixed_values_are_held_in_the_users_units():
    kernel = Linear(inputs=[1]) + Periodic(period=2 * np.pi, fixed=["period"], inputs=[0])
    summary = GPRegressor(kernel, noise_variance=0.09, fixed_noise=True).fit(X, Y).summary()
    assert summary.loc["Periodic.period"].tolist() == [2 * np.pi, "x0", "fixed"]
    assert summary.loc["noise_variance"].tolist() == [0.09, "y²", "fixed"]
    assert summary.loc["Linear.variance[x1]", "value"] == pytest.approx(1, rel=0.1)  # the slope²


def test_a_period_is_found_without_a_starting_value():
    x = np.random.default_rng(3).uniform(0, 100, (150, 1))
    y = np.sin(2 * np.pi * x[:, 0] / 3.7) + 0.3 * rng.normal(size=150)
    assert GPRegressor(Periodic()).fit(x, y).kernel_.period[0] == pytest.approx(3.7, rel=0.005)


def test_structure_finer_than_a_sample_of_the_rows_is_not_taken_for_noise():
    x = np.random.default_rng(4).uniform(0, 1, (900, 1))
    y = x[:, 0] + np.sin(500 * x[:, 0]) + 0.1 * rng.normal(size=900)
    assert GPRegressor().fit(x, y).noise_variance_ == pytest.approx(0.01, rel=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_every_seed_reaches_the_reference_optimum(data_dir, seed):
    train_X, train_y, _, _ = standardized_split(*load_air_quality())
    fitted = GPRegressor(SquaredExponential(), random_state=seed, **MAXIMUM).fit(train_X, train_y)
    assert fitted.log_marginal_likelihood_ == pytest.approx(241.39, abs=0.1)


def test_a_users_kernel_needs_no_gradient_and_is_never_stale():
    class Rough(BaseKernel):
        variance = parameter("variance")
        length_scale = parameter("length")

        def covariance(self, X1, X2):
            return self.variance * jnp.exp(-(distance(X1, X2, self.length_scale) ** power))

    for power, same in [(1, Matern(nu=0.5)), (2, SquaredExponential())]:  # noqa: B007
        expected = GPRegressor(same, **MAXIMUM).fit(X, Y).log_marginal_likelihood_
        found = GPRegressor(Rough(), **MAXIMUM).fit(X, Y).log_marginal_likelihood_
        assert found == pytest.approx(expected, abs=0.02)


def test_an_invalid_kernel_is_named():
    class Growing(Stationary):
        def correlation(self, squared_distance):
            return 1 + squared_distance

    with pytest.raises(ValueError, match=r"Growing.*positive semi-definite"):
        GPRegressor(Growing(), n_restarts=0).fit(X, Y)


def test_an_unfinished_optimization_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        fitted = GPRegressor(max_iter=1).fit(X, Y)
    assert not fitted.converged_ and "not converged" in fitted.summary()["note"].iloc[-1]


def test_folds_of_nearly_the_same_size_share_compiled_code(compilations):
    GPRegressor().fit(X, Y)
    compilations.clear()
    for n in 57, 58, 59:
        GPRegressor().fit(X[:n] + n, Y[:n])
    assert compilations == []


def test_prediction_at_many_points_holds_no_covariance_matrix(model):
    rows = np.tile(X_NEW, (20_000, 1))
    tracemalloc.start()
    mean, std = model.predict(rows, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * rows.nbytes
    np.testing.assert_allclose([mean[-9:], std[-9:]], model.predict(X_NEW, True))


def test_what_cannot_fit_in_memory_is_refused_with_its_size(model):
    rows = np.zeros((500_000, 2))
    with pytest.raises(MemoryError, match=r"500,000 rows needs about 9,313.2 GiB.*sparse"):
        GPRegressor(Matern(), method="exact").fit(rows, rows[:, 0])
    with pytest.raises(MemoryError, match="joint covariance of 500,000 rows"):
        model.sample_y(rows)


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({"kernel": "matern"}, Y, "kernel must be"),
        ({"kernel": Matern}, Y, "kernel must be"),
        ({"fixed_noise": True}, Y, "noise_variance must be"),
        ({"noise": 0.1}, Y, "noise must be.*noise_variance="),
        ({"inference": "bayes"}, Y, "inference must be"),
        ({"target_range": (1, 0)}, Y, "target_range must be"),
        ({"target_transform": "logit"}, 200 + Y, "needs a target_range"),
        ({"method": "fast"}, Y, "method must be"),
        ({"method": "exact", "n_inducing": 5}, Y, "n_inducing must be"),
        ({"target_transform": "log"}, np.r_[0, -1, np.ones(58)], "1 value.s. are negative"),
        ({}, np.r_[np.nan, np.inf, Y[2:]], "2 in 'y'"),
        ({}, Y[1:], "60 rows.*59 values"),
        ({}, pd.Series(["1,5"] * 60, name="price"), "'price' must hold numbers"),
    ],
)
def test_a_refused_fit_names_its_cause_and_keeps_the_earlier_one(model, options, y, cause):
    copy = pickle.loads(pickle.dumps(model)).set_params(**options)
    with pytest.raises(ValueError, match=cause):
        copy.fit(X[:, :1], y)
    np.testing.assert_array_equal(copy.predict(X_NEW), model.predict(X_NEW))


def test_a_second_fit_forgets_the_first():
    fitted = GPRegressor().fit(pd.DataFrame(X, columns=["a", "b"]), X[:, 0])
    assert fitted.relevance_.idxmax() == "a"
    assert fitted.fit(X, X[:, 1]).relevance_.idxmax() == "x1"
    assert not hasattr(fitted, "feature_names_in_")


def test_the_toolkit_computes_in_float64_without_switching_jax_to_it():
    program = """
import jax, numpy as np, gp_plots
from gp_model import GPRegressor
x = 1e9 + np.arange(20.0)[:, None]
for method in "exact", "sparse":
    model = GPRegressor(method=method).fit(x, np.sin(x[:, 0] / 3))
    assert np.allclose(model.predict(x), np.sin(x[:, 0] / 3), atol=1e-3)
    assert np.allclose(model.sample_y(x)[:, 0], np.sin(x[:, 0] / 3), atol=1e-2)
    assert np.allclose(model.loo()[0], np.sin(x[:, 0] / 3), atol=0.1)
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_users_unedited_kernel_refits_without_compiling(compilations):
    GPRegressor(Cauchy()).fit(X, Y)
    compilations.clear()
    GPRegressor(Cauchy()).fit(X + 1, -Y)
    assert compilations == []


@pytest.mark.parametrize(
    ("formula", "advice"),
    [(lambda r: np.exp(-r), "jax.numpy"), (lambda r: 1.0 if r.sum() == 0 else 0 * r, "jnp.where")],
)
def test_a_kernel_that_jax_cannot_trace_names_the_fix(formula, advice):
    class Mine(Stationary):
        def correlation(self, squared_distance):
            return formula(squared_distance)

    with pytest.raises(TypeError, match=f"The kernel Mine.*{advice}"):
        GPRegressor(Mine()).fit(X, Y)
