import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import gp
from gp_data import load_air_quality, standardized_split
from kernels import (
    Matern,
    distance,
    sqexp_cov_function,
    sqexp_mahalanobis_cov_function,
    squared_distance,
)

rng = np.random.default_rng(0)
X, X_NEW = rng.normal(size=(40, 3)), rng.normal(size=(7, 3))
Y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=40)
SINGLE, EACH = np.array([0.05, 1.3, 2.0]), np.array([0.05, 1.3, 2.0, 5.0, 0.7])
BOTH = pytest.mark.parametrize(
    ("cov_func", "h"), [(sqexp_cov_function, SINGLE), (sqexp_mahalanobis_cov_function, EACH)]
)


def reference(h):
    kernel = WhiteKernel(h[0]) + ConstantKernel(h[1]) * RBF(np.sqrt(h[2:] / 2).squeeze())
    return GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, Y)


@BOTH
def test_likelihood_and_gradient_match_scikit_learn(cov_func, h):
    peer = reference(h)
    expected, slope = peer.log_marginal_likelihood(peer.kernel_.theta, eval_gradient=True)
    slope[2:] /= 2  # log l = 2 log ℓ + log 2
    value, gradient = jax.value_and_grad(gp.log_marginal_likelihood(cov_func, X, Y))(np.log(h))
    assert value == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(gradient, slope, rtol=1e-8)


@BOTH
def test_posterior_matches_scikit_learn_without_the_noise(cov_func, h):
    expected_mean, expected_std = reference(h).predict(X_NEW, return_std=True)
    mean, variance = gp.gp_posterior(cov_func, X, Y, h)(X_NEW)
    np.testing.assert_allclose(mean, expected_mean, rtol=1e-9)
    np.testing.assert_allclose(variance, expected_std**2 - h[0], rtol=1e-8)


def test_jit_vmap_and_hessian_work_on_the_likelihood():
    likelihood, u = gp.log_marginal_likelihood(sqexp_mahalanobis_cov_function, X, Y), np.log(EACH)
    gradients = jax.jit(jax.vmap(jax.grad(likelihood)))
    step = 1e-5 * np.eye(5)
    differences = (gradients(u + step) - gradients(u - step)) / 2e-5
    np.testing.assert_allclose(jax.hessian(likelihood)(u), differences, atol=1e-6)


def test_the_posterior_can_be_differentiated_at_a_training_point():
    kernel = Matern()
    predict = gp.gp_posterior(kernel, X, Y, kernel.initial_hyperparams(3))
    gradient = jax.jit(jax.grad(lambda x: sum(predict(x[None]))[0]))(X[0])
    ends = sum(predict(X[0] + 1e-6 * np.r_[np.eye(3), -np.eye(3)]))
    np.testing.assert_allclose(gradient, (ends[:3] - ends[3:]) / 2e-6, atol=1e-6)


def test_results_are_the_same_far_from_the_origin():
    grid = np.round(X * 1024) / 1024  # exact in binary, also after the shift
    near, far = (
        jax.value_and_grad(gp.log_marginal_likelihood(sqexp_cov_function, points, Y))(np.zeros(3))
        for points in (grid, grid + 1e9)
    )
    np.testing.assert_allclose(np.r_[far], np.r_[near], rtol=1e-10)


def test_predictive_density_matches_scipy():
    mean, variance = Y + 0.1, np.linspace(0.1, 1, 40)
    expected = -norm(mean, np.sqrt(variance + 0.2)).logpdf(Y).mean()
    assert gp.neg_log_predictive_density(Y, mean, variance, 0.2) == pytest.approx(expected)
    assert gp.neg_log_predictive_density(Y[:, None], mean, variance, 0.2) == pytest.approx(expected)


def test_empirical_bayes_is_plain_gradient_ascent():
    u = np.log(SINGLE)
    for _ in range(5):
        peer = reference(np.exp(u))
        u = u + 0.01 * peer.log_marginal_likelihood(peer.kernel_.theta, True)[1] * [1, 1, 0.5]
    end, value = gp.empirical_bayes(sqexp_cov_function, X, Y, np.log(SINGLE), 0.01, 5)
    np.testing.assert_allclose(end, u, rtol=1e-8)
    assert value == pytest.approx(reference(np.exp(u)).log_marginal_likelihood_value_)


def test_an_edit_to_a_users_kernel_takes_effect():
    def cov_func(X1, X2, h):
        return gain * h[1] * (X1 @ X2.T)

    values = []
    for gain in 1.0, 2.0:
        values.append(
            gp.empirical_bayes(cov_func, X, Y, jnp.log(jnp.array([1, 1 / gain])), 1, 0)[1]
        )
    assert values[0] == pytest.approx(values[1])


def test_the_transforms_are_exp_and_log():
    np.testing.assert_allclose(gp.param_transform(np.log(EACH)), EACH)
    np.testing.assert_allclose(gp.inverse_param_transform(EACH), np.log(EACH))


def with_nan(array):
    return np.where(np.arange(array.size).reshape(array.shape) < 2, np.nan, array)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gp.log_marginal_likelihood(sqexp_cov_function, X.T, Y), "transposed"),
        (lambda: gp.log_marginal_likelihood(sqexp_cov_function, X, Y[1:]), "39 values for 40"),
        (lambda: gp.log_marginal_likelihood(sqexp_cov_function, X[:, 0], Y), r"\(n, d\)"),
        (lambda: gp.log_marginal_likelihood(sqexp_cov_function, with_nan(X), Y), "X holds 2 NaN"),
        (lambda: gp.gp_posterior(sqexp_cov_function, X, with_nan(Y), SINGLE), "Y holds 2 NaN"),
        (lambda: gp.gp_posterior(sqexp_cov_function, X, Y, SINGLE)(X_NEW.T), "transposed"),
        (lambda: gp.gp_posterior(sqexp_cov_function, X, Y, EACH), "3 hyperparameters"),
        (lambda: gp.gp_posterior(sqexp_mahalanobis_cov_function, X, Y, SINGLE), "5 hyperparam"),
        (lambda: gp.gp_posterior(Matern(), X, Y, SINGLE), "5 hyperparameters"),
        (lambda: gp.gp_posterior(sqexp_cov_function, X, Y, -SINGLE), "positive"),
        (lambda: gp.gp_posterior(lambda a, b, h: -a @ b.T, X, Y, SINGLE), "positive definite"),
        (lambda: gp.empirical_bayes(sqexp_cov_function, X, Y, np.zeros(3), 50.0, 5), "too large"),
        (lambda: gp.empirical_bayes(sqexp_cov_function, X, Y, np.log(SINGLE), 0.7, 1), "too large"),
        (lambda: gp.neg_log_predictive_density(Y, Y[1:], Y[1:] ** 2, 0.1), "39 values for 40"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_nan_gradient_is_not_blamed_on_the_step_size():
    def unsafe(X1, X2, h):
        return h[1] * jnp.exp(-jnp.sqrt(squared_distance(X1, X2, h[2])))

    def safe(X1, X2, h):
        return h[1] * jnp.exp(-distance(X1, X2, h[2]))

    with pytest.raises(ValueError, match=r"gradient .* NaN .* at the start.*kernels\.distance"):
        gp.empirical_bayes(unsafe, X, Y, np.zeros(3), 1e-12, 5)
    start = gp.log_marginal_likelihood(unsafe, X, Y)(np.zeros(3))
    assert gp.empirical_bayes(safe, X, Y, np.zeros(3), 0.01, 5)[1] > start


def filled_in_a_loop(X1, X2, h):
    K = np.zeros((len(X1), len(X2)))
    for i, j in np.ndindex(K.shape):
        K[i, j] = X1[i] @ X2[j]
    return K


@pytest.mark.parametrize(
    ("cov_func", "cause"),
    [
        (lambda a, b, h: np.exp(-squared_distance(a, b)), "^cov_func calls NumPy.*jax.numpy"),
        (filled_in_a_loop, "^cov_func calls NumPy"),
        (lambda a, b, h: a @ b.T if a[0, 0] < 9 else 0, "^cov_func branches.*jnp.where"),
        (lambda a, b, h: jnp.sqrt(squared_distance(a, b) - 1e-16), r"returns NaN.*kernels\.dist"),
        (lambda a, b, h: a.T @ b, "Points are rows"),
        (Matern, r"such as Matern\(\)"),
    ],
)
def test_a_faulty_cov_func_is_explained(cov_func, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        gp.empirical_bayes(cov_func, X[:5], Y[:5], np.zeros(3), 0.01, 1)
    with pytest.raises((TypeError, ValueError), match=cause):
        gp.gp_posterior(cov_func, X[:5], Y[:5], SINGLE)(X_NEW)


def test_small_jobs_run_on_one_blas_thread_and_give_the_others_back(blas_thread_count):
    counts = set()

    def cov_func(X1, X2, h):
        jax.debug.callback(lambda: counts.add(blas_thread_count()))
        return sqexp_cov_function(X1, X2, h)

    gp.empirical_bayes(cov_func, X, Y, np.zeros(3), 0.001, 3)
    gp.gp_posterior(cov_func, X, Y, SINGLE)(X_NEW)
    assert counts == {1} and blas_thread_count() == 2


@pytest.mark.parametrize("cov_func", [sqexp_cov_function, Matern(shared=True)])
def test_strict_dtype_promotion_changes_nothing(cov_func):
    def study():
        end, value = gp.empirical_bayes(cov_func, X, Y, [0, 0, 0], np.float32(0.01), 2)
        mean, variance = gp.gp_posterior(cov_func, X, Y, gp.param_transform(end))(X_NEW)
        return value, gp.neg_log_predictive_density(Y[:7], mean, variance, np.int64(1))

    expected = study()
    with jax.numpy_dtype_promotion("strict"):
        np.testing.assert_allclose(study(), expected)


def test_the_reference_optimum_has_the_published_figures(data_dir):
    train_X, train_y, test_X, test_y = standardized_split(*load_air_quality())
    kernel = ConstantKernel(3.0) * RBF(np.exp([1.9, 1.2, 1.5, 1.8, 1.1, 5.7, 1.1])) + WhiteKernel(
        0.02
    )
    found = np.exp(GaussianProcessRegressor(kernel).fit(train_X, train_y).kernel_.theta)
    h = np.r_[found[-1], found[0], 2 * found[1:-1] ** 2]
    cov_func = sqexp_mahalanobis_cov_function
    value = gp.log_marginal_likelihood(cov_func, train_X, train_y)(np.log(h))
    mean, variance = gp.gp_posterior(cov_func, train_X, train_y, h)(test_X)
    assert value == pytest.approx(241.39, abs=0.01)
    density = gp.neg_log_predictive_density(test_y, mean, variance, h[0])
    assert density == pytest.approx(-0.384, abs=0.002)
