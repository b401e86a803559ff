"""Bayesian optimization as the textbook states it: a surrogate, an acquisition, and a loop.

Points are columns: Xs is (d, n). The objective is minimized, and so is every acquisition.

    gamma         the kernel's inverse squared length scale: k(x, z) = exp(−γ‖x − z‖²)
    sigma2_noise  the variance σ² of the observation noise
    Ybest         the lowest value observed so far
    z             (Ybest − mean) / stdev, the expected gain in standard deviations

Importing this module turns on JAX's 64-bit mode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from gp_progress import progress_bar
from gpbo.core.linalg import condition, posterior_mean, posterior_variance
from gpbo.textbook import loop_checks as checks
from gpbo.textbook.checks import require_positive
from gpbo.textbook.loop import (
    Acquisition,
    Bounds,
    Kernel,
    best_evaluation,
    compile_search,
    kept_on_error,
)
from kernels import rbf_kernel_matrix

jax.config.update("jax_enable_x64", True)

Value = Array | np.ndarray | float

_MIN_STDEV = 1e-15  # keeps z and its gradient finite where a noise-free surrogate is certain


def gp_prediction(
    Xs: ArrayLike,
    Ys: ArrayLike,
    gamma: ArrayLike,
    sigma2_noise: ArrayLike,
    *,
    kernel: Kernel = rbf_kernel_matrix,
    mask: ArrayLike | None = None,
) -> Callable[[ArrayLike], tuple[Array, Array]]:
    """Condition a zero-mean GP on Xs (d, n) and Ys (n,), and return x -> (mean, variance).

    x has shape (d,). The variance is a new observation's, so it includes σ².
    Columns where the boolean `mask` (n,) is False are ignored.
    """
    Xs, Ys = checks.observations(Xs, Ys)
    checks.require_hyperparameters(gamma, sigma2_noise)
    posterior = condition(kernel(Xs, Xs, gamma), Ys, sigma2_noise, mask)
    checks.require_factorized(posterior)

    def predict(x: ArrayLike) -> tuple[Array, Array]:
        x = checks.point("x", x, d=len(Xs))[:, None]
        K_cross = kernel(Xs, x, gamma)
        mean = posterior_mean(posterior, K_cross)
        variance = posterior_variance(posterior, K_cross, kernel(x, x, gamma)[0])
        return mean[0], variance[0] + sigma2_noise

    return predict


def pi_acquisition(Ybest: Value, mean: Value, stdev: Value) -> Array:
    """Minus the probability of improvement: −Φ(z)."""
    z = (Ybest - mean) / jnp.maximum(stdev, _MIN_STDEV)
    return -norm.cdf(z)


def ei_acquisition(Ybest: Value, mean: Value, stdev: Value) -> Array:
    """Minus the expected improvement: −stdev · (φ(z) + zΦ(z))."""
    stdev = jnp.maximum(stdev, _MIN_STDEV)
    z = (Ybest - mean) / stdev
    return -stdev * (norm.pdf(z) + z * norm.cdf(z))


def lcb_acquisition(kappa: ArrayLike) -> Acquisition:
    """Return the lower confidence bound, (Ybest, mean, stdev) -> mean − κ · stdev."""

    def lcb(kappa: Array, Ybest: Array, mean: Array, stdev: Array) -> Array:
        return mean - kappa * stdev

    # Unlike a closure, a Partial passes κ as data, so one compilation serves every κ.
    return jax.tree_util.Partial(lcb, jnp.asarray(kappa, float))


def gradient_descent(
    objective: Callable[[Array], Array],
    x0: ArrayLike,
    alpha: ArrayLike,
    num_iters: int,
    *,
    bounds: Bounds | None = None,
) -> tuple[Array, Array]:
    """Take `num_iters` steps of size `alpha` from x0, and return the last (value, x).

    `bounds=(low, high)` projects every step into that box.
    """
    checks.require_count("num_iters", num_iters, at_least=0)
    low, high = (-jnp.inf, jnp.inf) if bounds is None else bounds
    checks.require_ordered(low, high)
    gradient = jax.grad(lambda x: jnp.squeeze(objective(x)))

    def step(_: int, x: Array) -> Array:
        return jnp.clip(x - alpha * gradient(x), low, high)

    x = lax.fori_loop(0, num_iters, step, jnp.clip(jnp.asarray(x0, float), low, high))
    value = objective(x)
    checks.require_finite_descent(value, alpha)
    return value, x


def bayes_opt(
    objective: Callable[[np.ndarray], ArrayLike],
    d: int,
    gamma: float,
    sigma2_noise: float,
    acquisition: Acquisition,
    random_x: Callable[[], ArrayLike],
    gd_nruns: int,
    gd_alpha: float,
    gd_niters: int,
    n_warmup: int,
    num_iters: int,
    *,
    bounds: Bounds | None = None,
    kernel: Kernel = rbf_kernel_matrix,
    progress: bool = True,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Minimize `objective` over d dimensions in `num_iters` evaluations.

    The first `n_warmup` are at `random_x()`. Each later one is at the lowest acquisition that
    `gd_nruns` descents find, each from `random_x()` in `gd_niters` steps of size `gd_alpha`.
    `bounds=(low, high)`, scalars or vectors, keeps every point in that box.

    The objective is any Python callable. A non-finite value stays in Ys, is modelled as the
    worst value seen, and is never the best. `acquisition` and `kernel` are JAX functions, taken
    as they stand when the call begins. An exception or Ctrl-C carries the evaluations so far, as
    its `Xs` and `Ys`.

    Returns (y_best, x_best, Ys, Xs), with Ys of shape (num_iters,) and Xs (d, num_iters).
    """
    checks.require_budget(d, gd_nruns, gd_niters, n_warmup, num_iters)
    checks.require_hyperparameters(gamma, sigma2_noise)
    require_positive("gd_alpha", gd_alpha)
    low, high = checks.box(bounds, d)
    settings = (float(gamma), float(sigma2_noise), float(gd_alpha), int(gd_niters), (low, high))
    search = compile_search(_search, acquisition, kernel, settings, d, gd_nruns, num_iters)

    def random_points(n: int) -> np.ndarray:
        return np.clip([checks.random_point(random_x(), d) for _ in range(n)], low, high)

    Xs, Ys = np.empty((d, num_iters)), np.empty(num_iters)
    for i in progress_bar(range(num_iters), description="bayes_opt", enabled=progress):
        with kept_on_error(Xs[:, :i], Ys[:i]):
            if i < n_warmup or not np.isfinite(Ys[:i]).any():
                Xs[:, i] = random_points(1)[0]
            else:
                Xs[:, i] = search(Xs[:, :i], Ys[:i], random_points(gd_nruns))
            Ys[i] = checks.objective_value(objective(Xs[:, i].copy()))

    y_best, x_best = best_evaluation(Xs, Ys)
    return y_best, x_best, Ys, Xs


def _search(
    acquisition: Acquisition,
    kernel: Kernel,
    settings: tuple[float, float, float, int, Bounds],
    Xs: Array,
    Ys: Array,
    mask: Array,
    starts: Array,
) -> tuple[Array, Array]:
    """Descend the acquisition from every start at once; return the lowest (value, x)."""
    gamma, sigma2_noise, gd_alpha, gd_niters, bounds = settings
    predict = gp_prediction(Xs, Ys, gamma, sigma2_noise, kernel=kernel, mask=mask)
    Ybest = jnp.min(Ys, where=mask, initial=jnp.inf)

    def acquisition_at(x: Array) -> Array:
        mean, variance = predict(x)
        return acquisition(Ybest, mean, jnp.sqrt(jnp.maximum(variance, _MIN_STDEV**2)))

    def descend(x0: Array) -> tuple[Array, Array]:
        return gradient_descent(acquisition_at, x0, gd_alpha, gd_niters, bounds=bounds)

    values, ends = jax.vmap(descend)(starts)
    values = jnp.where(jnp.isfinite(values) & jnp.isfinite(ends).all(axis=1), values, jnp.inf)
    best = jnp.argmin(values)
    return values[best], ends[best]
