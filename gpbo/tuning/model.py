"""The tuner's Gaussian process: fitting its hyperparameters, conditioning, predicting.

Data are padded to 64, 128, 256, ... rows, so a study of n trials compiles about log n times.
Everything here is in warped units, and must run inside `float64_on_cpu`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

from bo_space import Space
from gpbo.core import linalg
from gpbo.core.linalg import pad_rows, padded_size
from gpbo.tuning import prior as bo_prior
from gpbo.tuning import warp as bo_warp
from gpbo.tuning.prior import Kernel, Points, make_kernel, noise_variance, with_curves

SMALLEST_SIZE = 64
MAX_FITTED = 256  # results that the hyperparameters are fitted to
MAX_CONDITIONED = 1000  # results that the posterior is conditioned on
MAX_FAILED = 256  # the most recent failures, whose surroundings count as explored
BATCH = 510  # points are predicted in batches of one size, which needs one compilation

# A warm start tracks one optimum cheaply; an occasional cold one can find a better one.
WARM_EVERY, COLD_EVERY = 2, 10  # results
WARM_STEPS, COLD_STEPS, FIRST_STEPS = 12, 30, 100

quick_jit = jax.jit


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """JAX settings for the tuner's own calls, which leave the user's models as they were."""
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices("cpu")[0]),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


class Columns:
    """Spreads each choice over a column for each option, so that all options are equally far."""

    def __init__(self, space: Space) -> None:
        widths = np.maximum(space.n_options, 1)
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.first = np.cumsum(widths) - widths
        self._options = np.arange(len(self.owners)) - self.first[self.owners]
        self._is_option = space.n_options[self.owners] > 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        entries = rows[:, self.owners]
        return np.where(self._is_option, 0.25 + 0.5 * (entries == self._options), entries)


class Model(NamedTuple):
    """A conditioned process."""

    warp: bo_warp.Warp
    mean: Array
    kernel: Kernel
    noise: Array
    points: Points
    posterior: linalg.Posterior
    best: Array  # the lowest posterior mean at any of its results


def predict(model: Model, columns: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of the noise-free objective."""
    points = with_curves(columns)
    K_cross = model.kernel.covariance(model.points, points)
    mean = model.mean + linalg.posterior_mean(model.posterior, K_cross)
    variance = linalg.posterior_variance(model.posterior, K_cross, model.kernel.variance(points))
    return mean, jnp.sqrt(variance + 1e-14)


class Fit(NamedTuple):
    """A model, with what a search needs to know about it."""

    model: Model
    ranked: np.ndarray  # the rows that it was fitted to, lowest posterior mean first
    length_scales: np.ndarray


class Start(NamedTuple):
    """Where a fit of the hyperparameters begins, and how many evaluations it may take."""

    vector: np.ndarray
    steps: int


class Fitter:
    """Fits a growing set of results again and again, each time starting from the last fit."""

    def __init__(self, space: Space) -> None:
        self.columns = Columns(space)
        self._vector = np.empty(0)
        self._fitted_values = np.empty(0)
        self._count_at_cold_start = 0

    def fit(
        self,
        X: np.ndarray,
        y: np.ndarray,
        pending: np.ndarray | None = None,
        failed: np.ndarray | None = None,
    ) -> Fit:
        """Fit finite values y at rows X.

        The model then pretends that the pending and failed rows gave what it predicts for them, so
        that a search is no longer curious about them. A pending row is also taken not to improve.
        """
        pending = X[:0] if pending is None else pending
        failed = X[:0] if failed is None else failed[-MAX_FAILED:]
        kept = _representatives(y, MAX_CONDITIONED, n_best=MAX_CONDITIONED // 2)
        X, u = X[kept], bo_warp.to_unit(bo_warp.cap_outliers(y))[kept]
        if starts := self._starts_due(y, u, X.shape[1]):
            sample = _representatives(u, MAX_FITTED, n_best=1)
            self._vector = self._fit_hyperparams(X[sample], u[sample], starts)
            self._fitted_values = y.copy()
        vector = self._vector

        rows = np.vstack([X, pending, failed])
        n, total = len(X), len(rows)
        size = padded_size(total, SMALLEST_SIZE)
        index = np.arange(size)
        inputs = (vector, self.columns.owners, self._points(rows, size))
        observed = (pad_rows(u, size), index < n)
        model, means = _condition(*inputs, *observed, np.zeros(size), index < n)
        means = np.asarray(means)
        if total > n:
            is_pending = index < n + len(pending)
            pretended = np.where(is_pending, np.maximum(means, means[:n].min()), means)
            model, _ = _condition(*inputs, *observed, pretended, index < total)
        return Fit(model, X[np.argsort(means[:n])], np.exp(vector[-X.shape[1] :]))

    def _points(self, rows: np.ndarray, size: int) -> Points:
        return with_curves(pad_rows(self.columns(rows), size))

    def _starts_due(self, y: np.ndarray, u: np.ndarray, d: int) -> list[Start]:
        """Where to start fitting hyperparameters; nowhere if the last ones will still do."""
        shifts = np.log(np.maximum([np.median(u), 1 - np.median(u)], 1e-100))
        cold = bo_prior.initial_vector(shifts, d)
        n_new = len(y) - len(self._fitted_values)
        corrected = not np.isin(self._fitted_values, y).all()
        if corrected or n_new > len(y) / 3:  # the last fit, if any, says little about these data
            self._count_at_cold_start = len(y)
            return [Start(cold, FIRST_STEPS)]
        if len(y) - self._count_at_cold_start >= COLD_EVERY:
            self._count_at_cold_start = len(y)
            return [Start(self._vector, WARM_STEPS), Start(cold, COLD_STEPS)]
        return [Start(self._vector, WARM_STEPS)] if n_new >= WARM_EVERY else []

    def _fit_hyperparams(self, X: np.ndarray, u: np.ndarray, starts: list[Start]) -> np.ndarray:
        n, d = X.shape
        size = padded_size(n, SMALLEST_SIZE)
        values = (pad_rows(u, size), pad_rows(bo_warp.without_extremes(u), size))
        data = jax.device_put(
            (self.columns.owners, self._points(X, size), *values, np.arange(size) < n)
        )

        def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = map(np.asarray, _loss_and_gradient(vector, *data))
            if np.isfinite(loss) and np.isfinite(gradient).all():
                return float(loss), gradient
            return 1e10, np.zeros_like(vector)  # makes the line search back off

        bounds = bo_prior.vector_bounds(bo_warp.shift_bounds(u), d)
        results = [
            minimize(
                loss_and_gradient,
                np.clip(start, *bounds.T),
                jac=True,
                bounds=bounds,
                method="L-BFGS-B",
                options={"maxfun": steps, "ftol": 1e-5},
            )
            for start, steps in starts
        ]
        return min(results, key=lambda result: result.fun).x


def _representatives(values: np.ndarray, limit: int, n_best: int) -> np.ndarray:
    """At most `limit` indices: those of the lowest values, then others evenly spaced in rank."""
    if len(values) <= limit:
        return np.arange(len(values))
    others = np.linspace(n_best, len(values) - 1, limit - n_best).astype(int)
    return np.argsort(values, kind="stable")[np.r_[:n_best, others]]


@quick_jit
@jax.value_and_grad
def _loss_and_gradient(
    vector: Array, owners: Array, points: Points, u: Array, inner_u: Array, mask: Array
) -> Array:
    """Minus the log posterior. The Jacobian makes it a density of u, so warps compare fairly."""
    h = bo_prior.unpack(vector)
    warp = bo_warp.standardizing_warp(h.shifts, u, mask)
    K = make_kernel(h, owners).covariance(points, points)
    density = linalg.gaussian_log_density(K, warp.apply(u) - h.mean, noise_variance(h), mask)
    jacobian = jnp.sum(warp.log_slope(inner_u), where=mask)
    return -(density + jacobian + bo_prior.log_prior(vector))


@quick_jit
def _condition(
    vector: Array,
    owners: Array,
    points: Points,
    u: Array,
    is_observed: Array,
    pretended: Array,
    mask: Array,
) -> tuple[Model, Array]:
    """The model and its mean at each row. Rows not observed take exact, pretended values."""
    h = bo_prior.unpack(vector)
    warp = bo_warp.standardizing_warp(h.shifts, u, is_observed)
    z = jnp.where(is_observed, warp.apply(u), pretended)
    noise = jnp.where(is_observed, noise_variance(h), jnp.minimum(noise_variance(h), 1e-6))
    kernel = make_kernel(h, owners)
    K = kernel.covariance(points, points)
    posterior = linalg.condition(K, z - h.mean, noise, mask)
    means = h.mean + linalg.posterior_mean(posterior, K)
    best = jnp.min(means, where=is_observed, initial=jnp.inf)
    return Model(warp, h.mean, kernel, noise_variance(h), points, posterior, best), means
