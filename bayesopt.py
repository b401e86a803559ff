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
from gpbo.core.compilation import tracing
from gpbo.core.linalg import condition, posterior_mean, posterior_variance
from gpbo.core.runtime import blas_threads
from gpbo.textbook import checks, loop
from gpbo.textbook.loop import Acquisition, Bounds, KernelFunction, LoopResult, Objective, Settings
from kernels import rbf_kernel_matrix

jax.config.update("jax_enable_x64", True)

Numbers = Array | np.ndarray | float

_MIN_STDEV = 1e-15  # keeps z and its gradient finite where a noise-free surrogate is certain


def gp_prediction(
    Xs: ArrayLike,
    Ys: ArrayLike,
    gamma: ArrayLike,
    sigma2_noise: ArrayLike,
    *,
    kernel: KernelFunction = rbf_kernel_matrix,
    mask: ArrayLike | None = None,
) -> Callable[[ArrayLike], tuple[Array, Array]]:
    """Condition a zero-mean GP on Xs (d, n) and Ys (n,), and return x -> (mean, variance).

    x has shape (d,). The variance is a new observation's, so it includes σ².
    Columns where the boolean `mask` (n,) is False are ignored.
    """
    Xs, Ys = checks.as_columns(Xs, Ys)
    kernel = checks.as_kernel_function(kernel)
    checks.require_hyperparameters(gamma, sigma2_noise)
    sigma2_noise = jnp.asarray(sigma2_noise, float)
    with blas_threads(len(Ys)):
        posterior = condition(kernel(Xs, Xs, gamma), Ys, sigma2_noise, mask)
        checks.require_factorized(posterior.alpha, "sigma2_noise", kernel, Xs, Xs, gamma)

    def predict(x: ArrayLike) -> tuple[Array, Array]:
        x = jnp.asarray(checks.as_point("x", x, d=len(Xs)))[:, None]
        K_cross = kernel(Xs, x, gamma)
        mean = posterior_mean(posterior, K_cross)
        variance = posterior_variance(posterior, K_cross, kernel(x, x, gamma)[0])
        return mean[0], variance[0] + sigma2_noise

    return predict


def pi_acquisition(Ybest: Numbers, mean: Numbers, stdev: Numbers) -> Array:
    """Minus the probability of improvement: −Φ(z)."""
    z = (Ybest - mean) / jnp.maximum(stdev, _MIN_STDEV)
    return -norm.cdf(z)


def ei_acquisition(Ybest: Numbers, mean: Numbers, stdev: Numbers) -> Array:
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

    `bounds=(low, high)` projects every step into that box, which must hold x0.
    """
    checks.require_counts(0, num_iters=num_iters)
    x0, step_size = jnp.asarray(x0, float), jnp.asarray(alpha, float)
    low, high = checks.as_box(bounds, x0.shape)
    x0 = jnp.asarray(checks.inside("x0", x0, low, high))
    gradient = jax.grad(lambda x: jnp.squeeze(objective(x)))

    def step(_: int, x: Array) -> Array:
        return jnp.clip(x - step_size * gradient(x), low, high)

    with tracing("objective"):
        x = lax.fori_loop(0, num_iters, step, x0)
    value = objective(x)
    checks.require_descent(value, alpha, gradient, x0)
    return value, x


def bayes_opt(
    objective: Objective,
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
    kernel: KernelFunction = rbf_kernel_matrix,
    progress: bool = True,
) -> LoopResult:
    """Minimize `objective` over d dimensions in `num_iters` evaluations.

    The first `n_warmup` are at `random_x()`. Each later one is at the lowest acquisition that
    `gd_nruns` descents find, each from `random_x()` in `gd_niters` steps of size `gd_alpha`.
    `bounds=(low, high)`, scalars or vectors, keeps every point in that box, which must hold
    the points of `random_x`.

    The objective is any Python callable. A non-finite value stays in Ys, is modelled as the
    worst value seen, and is never the best. `acquisition` and `kernel` are JAX functions, taken
    as they stand when the call begins. An exception or Ctrl-C carries the evaluations so far, as
    its `Xs` and `Ys`.

    Returns (y_best, x_best, Ys, Xs), with Ys of shape (num_iters,) and Xs (d, num_iters).
    """
    checks.require_counts(1, d=d, gd_nruns=gd_nruns, num_iters=num_iters)
    checks.require_counts(0, gd_niters=gd_niters, n_warmup=n_warmup)
    if n_warmup > num_iters:
        raise ValueError(f"num_iters={num_iters} includes the warm-up, but n_warmup={n_warmup}.")
    checks.require_hyperparameters(gamma, sigma2_noise)
    checks.require_positive("gd_alpha", gd_alpha)
    box = checks.as_box(bounds, (d,))
    settings = (float(gamma), float(sigma2_noise), float(gd_alpha), int(gd_niters), box)
    search = loop.compile_search(_search, acquisition, kernel, settings, d, gd_nruns, num_iters)

    def random_point() -> np.ndarray:
        name = "The result of random_x()"
        return checks.inside(name, checks.as_point(name, random_x(), d), *box)

    Xs, Ys = np.empty((d, num_iters)), np.empty(num_iters)
    for i in progress_bar(range(num_iters), description="bayes_opt", enabled=progress):
        with loop.kept_on_error(Xs[:, :i], Ys[:i]):
            if i < n_warmup or not np.isfinite(Ys[:i]).any():
                Xs[:, i] = random_point()
            else:
                starts = np.array([random_point() for _ in range(gd_nruns)])
                Xs[:, i] = search(Xs[:, :i], Ys[:i], starts)
            Ys[i] = checks.objective_value(objective(Xs[:, i].copy()))
    return loop.result_of(Xs, Ys)


def _search(
    acquisition: Acquisition,
    kernel: KernelFunction,
    settings: Settings,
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
