"""Titsias' (2009) inducing-point approximation, accumulated over chunks of rows.

    Z      (m, d) inducing points, chosen among the rows
    Kuu    their covariance, with the factor Luu
    A      Luu⁻¹ Kuf, (m, n); only ever held for one chunk of rows
    Q      AᵀA, the low-rank stand-in for the covariance K of the rows

The bound is log N(z; 0, Q + noise·I) − tr(K − Q) / (2·noise). It needs only sums over rows.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from gp_progress import progress_bar
from gpbo.core import linalg
from gpbo.core.exact import Rows
from gpbo.core.kernel_algebra import Kernel
from gpbo.core.optimize import Objective
from gpbo.core.predictor import Predictor
from gpbo.regression.fit import Problem

CHUNK_ROWS = 1024
_JITTER = 1e-12
_RANK_TOLERANCE = 1e-11  # of the prior variance: a point known this well adds only rounding
_CANDIDATES_PER_POINT = 4
_ROWS_PER_CATEGORY = 4


class Factor(NamedTuple):
    """Luu and its inverse. Multiplying by the inverse is faster than solving for each chunk."""

    chol: Array
    inverse: Array


class Sums(NamedTuple):
    """All that the bound and the posterior need to know of the rows."""

    AAt: Array
    Az: Array
    zz: Array
    prior_variance: Array
    n_rows: Array


def choose_inducing_points(
    kernel: Kernel, problem: Problem, limit: int, negligible: float
) -> np.ndarray:
    """Up to `limit` distinct rows, each drawn in proportion to the variance still unexplained.

    This is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022). It stops early
    once no candidate has more than `negligible` variance left.
    """
    pool, rng = _candidates(problem, _CANDIDATES_PER_POINT * limit), problem.rng
    structure, values, on_device = kernel.structure(), kernel.values(), jnp.asarray(pool)
    prior = np.asarray(kernel.diagonal(on_device))
    floor = np.maximum(negligible, _RANK_TOLERANCE * prior)
    unexplained, factor = prior.copy(), np.empty((min(limit, len(pool)), len(pool)))
    chosen: list[int] = []
    while len(chosen) < len(factor) and np.any(weights := unexplained * (unexplained > floor)):
        pivot, done = rng.choice(len(pool), p=weights / weights.sum()), factor[: len(chosen)]
        row = np.asarray(_covariance_row(structure, values, pool[[pivot]], on_device))
        factor[len(chosen)] = (row - done[:, pivot] @ done) / np.sqrt(unexplained[pivot])
        unexplained -= factor[len(chosen)] ** 2
        unexplained[pivot] = 0
        chosen.append(pivot)
    return pool[chosen or [0]]


def accumulate(
    kernel: Kernel,
    Z: np.ndarray,
    X: np.ndarray,
    z: np.ndarray,
    chunk_rows: int = CHUNK_ROWS,
    progress: bool = False,
) -> tuple[Factor, Sums]:
    """Luu, and the sums over all rows, in one pass."""
    structure, values, m = kernel.structure(), kernel.values(), len(Z)
    factor = _factorize(structure, values, Z)
    sums = Sums(*(jnp.zeros(shape) for shape in [(m, m), m, (), (), ()]))
    chunks = _chunks(X, z, chunk_rows)
    total = -(-len(z) // chunk_rows)
    for rows in progress_bar(chunks, total=total, description="rows", enabled=progress):
        # Waiting keeps the dispatch from running ahead and queueing a copy of the whole table.
        sums = jax.block_until_ready(_add_chunk(structure, values, Z, factor, rows, sums))
    return factor, sums


@jax.jit
def collapsed_bound(sums: Sums, noise: Array) -> Array:
    """A lower bound on the log marginal likelihood."""
    posterior = linalg.condition(sums.AAt, sums.Az, noise)
    log_determinant = 2 * jnp.sum(jnp.log(jnp.diagonal(posterior.chol) / jnp.sqrt(noise)))
    misfit = sums.zz - sums.Az @ posterior.alpha + unexplained_variance(sums)
    return -0.5 * (sums.n_rows * jnp.log(2 * jnp.pi * noise) + log_determinant + misfit / noise)


def unexplained_variance(sums: Sums) -> Array:
    """tr(K − Q): the prior variance that the inducing points miss, summed over rows."""
    return sums.prior_variance - jnp.trace(sums.AAt)


def sparse_objective(
    structure: Kernel,
    Z: np.ndarray,
    X: np.ndarray,
    z: np.ndarray,
    chunk_rows: int = CHUNK_ROWS,
) -> Objective:
    """The bound as a function of the hyperparameters.

    Reverse mode in two passes: the first finds the sums and the bound's gradient with respect to
    them, and the second carries that gradient back through each chunk's kernel.
    """

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        factor, sums = accumulate(structure.with_values(values[1:]), Z, X, z, chunk_rows)
        value, gradient, weights = _backward_start(structure, values, Z, factor, sums)
        for rows in _chunks(X, z, chunk_rows):
            gradient += _backward_chunk(structure, values, Z, rows, weights)
        return float(value), np.asarray(gradient)

    return Objective(value_and_gradient, len(z))


def noise_objective(sums: Sums) -> Objective:
    """The bound as a function of the noise alone, which needs no further pass over the rows.

    The trace term is left out. It would add the missed variance to the noise, and predictions
    add that themselves.
    """
    sums = sums._replace(prior_variance=jnp.trace(sums.AAt))

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _bound_and_noise_slope(sums, values[0])
        return float(value), np.r_[slope, np.zeros(len(values) - 1)]

    return Objective(value_and_gradient, int(sums.n_rows))


def sparse_predictor(
    kernel: Kernel, noise: float, Z: np.ndarray, factor: Factor, sums: Sums
) -> Predictor:
    """The posterior that goes with the bound."""
    whitened = linalg.condition(sums.AAt, sums.Az, noise)
    alpha = jax.scipy.linalg.solve_triangular(factor.chol.T, whitened.alpha)
    posterior = linalg.Posterior(factor.chol, alpha, whitened.mask)
    return Predictor(kernel, Z, *jax.device_get((posterior, whitened.chol / np.sqrt(noise))))


def sparse_leave_one_out(
    predictor: Predictor, noise: float, X: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and variance, noise included, given the others and the inducing points."""
    mean, variance = predictor.mean_and_variance(X)
    unexplained = predictor._replace(inducing_chol=None).mean_and_variance(X)[1]
    remaining = np.maximum(1 - (variance - unexplained) / noise, 1e-12)  # one less the leverage
    return z - (z - mean) / remaining, unexplained + noise / remaining


_bound_and_noise_slope = jax.jit(jax.value_and_grad(collapsed_bound, argnums=1))


def _candidates(problem: Problem, size: int) -> np.ndarray:
    """Distinct rows at random, and a few of every category, however rare."""
    X, order = problem.X, problem.rng.permutation(len(problem.X))
    pools = [problem.rng.permutation(np.unique(X[order[: 25 * size]], axis=0))[:size]]
    for k, column in enumerate(problem.columns):
        if column.n_levels:
            pools.append(X[pd.Series(order).groupby(X[order, k]).head(_ROWS_PER_CATEGORY)])
    return np.unique(np.vstack(pools), axis=0)


def _chunks(X: np.ndarray, z: np.ndarray, size: int) -> Iterator[Rows]:
    size = min(size, linalg.padded_size(len(z)))
    for start in range(0, len(z), size):
        yield Rows.padded(X[start : start + size], z[start : start + size], size)


@functools.partial(jax.jit, static_argnums=0)
def _covariance_row(structure: Kernel, values: Array, x: Array, X: Array) -> Array:
    return structure.with_values(values).matrix(x, X)[0]


def _inducing_covariance(kernel: Kernel, Z: Array) -> Array:
    prior = kernel.diagonal(Z)
    return linalg.add_to_diagonal(kernel.matrix(Z, Z), jnp.where(prior > 0, _JITTER * prior, 1))


@functools.partial(jax.jit, static_argnums=0)
def _factorize(structure: Kernel, values: Array, Z: Array) -> Factor:
    chol = linalg.cholesky(_inducing_covariance(structure.with_values(values), Z))
    return Factor(chol, linalg.whiten(chol, jnp.eye(len(Z))))


def _kernel_on_chunk(kernel: Kernel, Z: Array, rows: Rows) -> tuple[Array, Array]:
    """Kuf and the summed prior variance, with nothing from the padding."""
    return kernel.matrix(Z, rows.X) * rows.mask, jnp.sum(kernel.diagonal(rows.X) * rows.mask)


@functools.partial(jax.jit, static_argnums=0)
def _add_chunk(
    structure: Kernel, values: Array, Z: Array, factor: Factor, rows: Rows, sums: Sums
) -> Sums:
    Kuf, prior_variance = _kernel_on_chunk(structure.with_values(values), Z, rows)
    A = factor.inverse @ Kuf
    chunk = Sums(A @ A.T, A @ rows.z, rows.z @ rows.z, prior_variance, rows.mask.sum())
    return jax.tree.map(jnp.add, sums, chunk)


@functools.partial(jax.jit, static_argnums=0)
def _backward_start(
    structure: Kernel, values: Array, Z: Array, factor: Factor, sums: Sums
) -> tuple[Array, Array, Sums]:
    """The bound, its gradient through the noise and Kuu, and its weights on unwhitened sums."""
    value, (weights, noise_slope) = jax.value_and_grad(collapsed_bound, (0, 1))(sums, values[0])
    on_AAt = (weights.AAt + weights.AAt.T) / 2
    # The bound is the same for any square root of Kuu, so a change in Kuu acts as the opposite
    # change in the whitened sums.
    on_whitened_Kuu = -(on_AAt @ sums.AAt + jnp.outer(weights.Az, sums.Az) / 2)
    inverse = factor.inverse
    _, pull_back = jax.vjp(lambda v: _inducing_covariance(structure.with_values(v[1:]), Z), values)
    (gradient,) = pull_back(inverse.T @ on_whitened_Kuu @ inverse)
    weights = weights._replace(AAt=inverse.T @ on_AAt @ inverse, Az=inverse.T @ weights.Az)
    return value, gradient.at[0].set(noise_slope), weights


@functools.partial(jax.jit, static_argnums=0)
def _backward_chunk(structure: Kernel, values: Array, Z: Array, rows: Rows, weights: Sums) -> Array:
    (Kuf, _), pull_back = jax.vjp(
        lambda v: _kernel_on_chunk(structure.with_values(v[1:]), Z, rows), values
    )
    on_Kuf = 2 * weights.AAt @ Kuf + jnp.outer(weights.Az, rows.z)
    return pull_back((on_Kuf, weights.prior_variance))[0]
