"""Gaussian-process regression and model selection by empirical Bayes. Points are rows.

    X            (n, d) inputs
    Y            (n,) targets, with a prior mean of zero
    hyperparams  one positive vector: noise variance, signal variance, length scale or scales
    cov_func     any JAX function (X1, X2, hyperparams) -> (n1, n2), without the noise

Importing this module turns on JAX's 64-bit mode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gp_progress import progress_bar
from gpbo.core import linalg
from gpbo.core.interrupts import ctrl_c
from gpbo.core.runtime import blas_threads, float64
from gpbo.textbook import checks

jax.config.update("jax_enable_x64", True)

CovFunc = Callable[[Array, Array, Array], Array]

_PREDICTION_CHUNK = 2048


def param_transform(unconstrained: ArrayLike) -> Array:
    """Map any real vector to positive hyperparameters."""
    return jnp.exp(jnp.asarray(unconstrained, float))


def inverse_param_transform(hyperparams: ArrayLike) -> Array:
    """Map positive hyperparameters to the vector that the optimizer moves."""
    checks.require_positive("hyperparams", hyperparams)
    return jnp.log(jnp.asarray(hyperparams, float))


def log_marginal_likelihood(
    cov_func: CovFunc, X: ArrayLike, Y: ArrayLike
) -> Callable[[ArrayLike], Array]:
    """Return unconstrained -> log N(Y; 0, K + noise·I), which JAX can differentiate."""
    cov_func = checks.as_cov_func(cov_func)
    X = checks.as_rows("X", X)
    Y = checks.as_vector("Y", Y, rows_of=X)

    @jax.jit
    def log_density(unconstrained: Array, X: Array, Y: Array) -> Array:
        with float64():
            hyperparams = param_transform(unconstrained)
            K = cov_func(X, X, hyperparams)
            return linalg.gaussian_log_density(K, Y, noise=hyperparams[0])

    return lambda unconstrained: log_density(checks.as_vector("unconstrained", unconstrained), X, Y)


def gp_posterior(
    cov_func: CovFunc, X: ArrayLike, Y: ArrayLike, hyperparams: ArrayLike
) -> Callable[[ArrayLike], tuple[Array, Array]]:
    """Factorize once, and return X_star -> (mean, variance) of the latent function."""
    cov_func = checks.as_cov_func(cov_func)
    X = checks.as_rows("X", X)
    Y = checks.as_vector("Y", Y, rows_of=X)
    hyperparams = checks.as_vector("hyperparams", hyperparams)
    checks.require_positive("hyperparams", hyperparams)

    with blas_threads(len(X)):
        posterior = linalg.condition(cov_func(X, X, hyperparams), Y, noise=hyperparams[0])
        checks.require_factorized(posterior.alpha, "noise variance", cov_func, X, X, hyperparams)

    def predict_chunk(X_star: Array) -> tuple[Array, Array]:
        K_cross = cov_func(X, X_star, hyperparams)
        prior = jax.vmap(lambda x: cov_func(x, x, hyperparams)[0, 0])(X_star[:, None])
        mean = linalg.posterior_mean(posterior, K_cross)
        return mean, linalg.posterior_variance(posterior, K_cross, prior)

    def predict(X_star: ArrayLike) -> tuple[Array, Array]:
        X_star = checks.as_rows("X_star", X_star, columns_of=X)
        starts = range(0, len(X_star), _PREDICTION_CHUNK)
        with blas_threads(min(len(X), len(X_star))):
            chunks = [predict_chunk(X_star[start : start + _PREDICTION_CHUNK]) for start in starts]
            jax.block_until_ready(chunks)
        means, variances = zip(*chunks, strict=True)
        return jnp.concatenate(means), jnp.concatenate(variances)

    return predict


def neg_log_predictive_density(
    Y_test: ArrayLike, mean: ArrayLike, var: ArrayLike, noise_variance: ArrayLike
) -> Array:
    """The mean over test points of −log N(y; mean, var + noise_variance)."""
    Y_test = checks.as_vector("Y_test", Y_test)
    mean = checks.as_vector("mean", mean, rows_of=Y_test)
    noise = jnp.squeeze(jnp.asarray(noise_variance, float))
    variance = checks.as_vector("var", var, rows_of=Y_test) + noise
    checks.require_positive("var + noise_variance", variance)
    return jnp.mean(0.5 * jnp.log(2 * jnp.pi * variance) + 0.5 * (Y_test - mean) ** 2 / variance)


def empirical_bayes(
    cov_func: CovFunc,
    X: ArrayLike,
    Y: ArrayLike,
    unconstrained_init: ArrayLike,
    step_size: float,
    T: int,
    *,
    progress: bool = True,
) -> tuple[Array, Array]:
    """Take T steps of gradient ascent on the log marginal likelihood.

    Returns the final unconstrained vector and its log marginal likelihood.
    """
    X = checks.as_rows("X", X)
    unconstrained = checks.as_vector("unconstrained_init", unconstrained_init)
    checks.require_positive("step_size", step_size)
    checks.require_counts(0, T=T)
    value_and_gradient = jax.jit(jax.value_and_grad(log_marginal_likelihood(cov_func, X, Y)))

    with ctrl_c(hold=False), blas_threads(len(X)):
        start, gradient = value_and_gradient(unconstrained)
        checks.require_factorized(start, "noise variance", cov_func, X, X, jnp.exp(unconstrained))
        checks.require_slope("cov_func", gradient)
        value = start
        for _ in progress_bar(range(T), description="empirical Bayes", enabled=progress):
            unconstrained = unconstrained + jnp.asarray(step_size, float) * gradient
            value, gradient = jax.block_until_ready(value_and_gradient(unconstrained))
        checks.require_ascent(start, value, step_size)
    return unconstrained, value
