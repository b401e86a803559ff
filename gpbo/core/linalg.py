"""The Cholesky algebra of a Gaussian process: density, derivative rules, conditioning.

Notation, shared by every module that stands on this one:

    K      (n, n) prior covariance of the training points; symmetric
    noise  the noise variance, a scalar or (n,)
    C      K + noise·I, the covariance of the observations y
    L      the lower Cholesky factor of C
    alpha  C⁻¹ y
    mask   (n,) bool, False on rows that only pad the data to a size already compiled

A C-ordered matrix is its transpose in LAPACK's order. The `.T`s around factorizations and
solves below are free, and spare XLA a copy that costs as much as the factorization.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

_INVERSE_BLOCKS, _SMALLEST_BLOCK = 4, 128  # more blocks save operations, and cost compilation


class Posterior(NamedTuple):
    """A Gaussian process conditioned on its observations."""

    chol: Array
    alpha: Array
    mask: Array


def gaussian_log_density(
    K: Array, y: ArrayLike, noise: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    """log N(y; 0, K + noise·I), or NaN if that matrix is not positive definite."""
    K, y, noise, mask = _isolate_padding(K, y, noise, mask)
    return _unnormalized_log_density(K, y, noise) + _normalizer(mask)


def condition(K: Array, y: ArrayLike, noise: ArrayLike, mask: ArrayLike | None = None) -> Posterior:
    """Factorize once, for any number of predictions."""
    K, y, noise, mask = _isolate_padding(K, y, noise, mask)
    chol = cholesky(add_to_diagonal(K, noise))
    return Posterior(chol, _cholesky_solve(chol, y), mask)


def log_density_of(posterior: Posterior, y: Array) -> Array:
    """The log density of the observations behind a posterior, with no second factorization."""
    value = _density_from_factor(posterior.chol, y, posterior.alpha)
    return value + _normalizer(posterior.mask)


def posterior_mean(posterior: Posterior, K_cross: Array) -> Array:
    """The mean at m new points, from their (n, m) covariance with the training points."""
    return posterior.alpha @ K_cross


def posterior_variance(posterior: Posterior, K_cross: Array, prior_variance: ArrayLike) -> Array:
    """The latent function's variance at m new points; never negative."""
    explained = jnp.sum(whiten_cross(posterior, K_cross) ** 2, axis=0)
    return jnp.maximum(prior_variance - explained, 0.0)


def posterior_covariance(posterior: Posterior, K_cross: Array, prior_covariance: Array) -> Array:
    """The latent function's (m, m) covariance at m new points."""
    whitened = whiten_cross(posterior, K_cross)
    return prior_covariance - whitened.T @ whitened


def leave_one_out(posterior: Posterior, y: ArrayLike) -> tuple[Array, Array]:
    """Mean and variance, noise included, of each observation given all the others.

    Rasmussen and Williams (2006), equation 5.12.
    """
    inverse_chol = whiten(posterior.chol, jnp.eye(len(posterior.alpha)))
    variance = 1 / jnp.sum(inverse_chol**2, axis=0)
    return jnp.asarray(y) - posterior.alpha * variance, variance


@jax.custom_jvp
def log_determinant_and_forms(C: Array, Y: Array) -> tuple[Array, Array]:
    """log |C| and Yᵀ C⁻¹ Y, or NaN if C is not positive definite."""
    return _determinant_and_forms(cholesky(C), Y)


@log_determinant_and_forms.defjvp
def _determinant_and_forms_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """With H = C⁻¹ Y they change by tr(C⁻¹ dC), and by Hᵀ dY + dYᵀ H − Hᵀ dC H."""
    (C, Y), (dC, dY) = primals, tangents
    chol = cholesky(C)
    inverse_chol = whiten(chol, jnp.eye(len(C)))
    H = inverse_chol.T @ whiten(chol, Y)
    half = H.T @ (dY - 0.5 * dC @ H)
    changes = jnp.vdot(inverse_chol.T @ inverse_chol, dC), half + half.T
    return _determinant_and_forms(chol, Y), changes


def cholesky(C: Array) -> Array:
    """The lower factor of a symmetric matrix; NaN if it is not positive definite."""
    return lax.linalg.cholesky(C.T, symmetrize_input=False)


def whiten(chol: Array, B: Array) -> Array:
    """L⁻¹ B, for a matrix B."""
    return lax.linalg.triangular_solve(chol.T, B.T, left_side=False, lower=False).T


def whiten_cross(posterior: Posterior, K_cross: Array) -> Array:
    """L⁻¹ K_cross, without the padding's share."""
    return whiten(posterior.chol, jnp.where(posterior.mask[:, None], K_cross, 0.0))


def add_to_diagonal(K: Array, values: ArrayLike) -> Array:
    """K + diag(values), in a form that XLA fuses with whatever computes K."""
    return K + jnp.where(jnp.eye(len(K), dtype=bool), values, 0.0)


def namespace(array: object) -> Any:
    """jax.numpy or NumPy, so that one formula serves a compiled step and the host alike."""
    return jnp if isinstance(array, Array) else np


def padded_size(n: int, smallest: int = 32, per_doubling: int = 1) -> int:
    """The first size at or above n on a ladder with `per_doubling` rungs to each power of two.

    JAX compiles once for each shape, so padding to the ladder needs about log n compilations.
    """
    if n <= smallest:
        return smallest
    step = max((1 << ((n - 1).bit_length() - 1)) // per_doubling, 16)
    return -(-n // step) * step


def pad_rows(array: ArrayLike, size: int) -> np.ndarray:
    """The array with rows of zeros appended, up to `size` rows."""
    array = np.asarray(array)
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _isolate_padding(
    K: Array, y: ArrayLike, noise: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array, Array, Array]:
    """Turn padding rows into independent N(0, 1) variables observed at zero."""
    y = jnp.asarray(y, K.dtype)
    noise = jnp.broadcast_to(jnp.asarray(noise, K.dtype), y.shape)
    if mask is None:
        return K, y, noise, jnp.ones(y.shape, bool)
    mask = jnp.asarray(mask)
    K = jnp.where(mask[:, None] & mask[None, :], K, 0.0)
    return K, jnp.where(mask, y, 0.0), jnp.where(mask, noise, 1.0), mask


def _cholesky_solve(chol: Array, b: Array) -> Array:
    return jax.scipy.linalg.cho_solve((chol.T, False), b)


def _determinant_and_forms(chol: Array, Y: Array) -> tuple[Array, Array]:
    whitened = whiten(chol, Y)
    return 2 * jnp.sum(jnp.log(jnp.diagonal(chol))), whitened.T @ whitened


def _normalizer(mask: Array) -> Array:
    return -0.5 * np.log(2 * np.pi) * jnp.sum(mask, dtype=float)


def _density_from_factor(chol: Array, y: Array, alpha: Array) -> Array:
    return -0.5 * y @ alpha - jnp.sum(jnp.log(jnp.diagonal(chol)))


@jax.custom_jvp
def _unnormalized_log_density(K: Array, y: Array, noise: Array) -> Array:
    chol = cholesky(add_to_diagonal(K, noise))
    return _density_from_factor(chol, y, jax.scipy.linalg.cho_solve((chol, True), y))


@_unnormalized_log_density.defjvp
def _log_density_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """d log p = ½ tr((ααᵀ − C⁻¹) dC) − αᵀ dy: cheaper than differentiating the factorization."""
    K, y, noise = primals
    dK, dy, dnoise = tangents
    value, alpha, upper_inverse = _solve_and_invert(add_to_diagonal(K, noise), y)
    # dK is symmetric, so the upper triangle counts twice and the lower one is never formed.
    index = jnp.arange(len(y))
    share = 0.5 + 0.5 * jnp.sign(index[None, :] - index[:, None]).astype(K.dtype)
    weights = share * (jnp.outer(alpha, alpha) - upper_inverse)
    noise_weights = 0.5 * (alpha**2 - jnp.diagonal(upper_inverse))
    return value, jnp.vdot(weights, dK) + noise_weights @ dnoise - alpha @ dy


@jax.custom_jvp
@sequential_vmap  # batched LAPACK calls that run side by side can deadlock XLA's threads
def _solve_and_invert(C: Array, y: Array) -> tuple[Array, Array, Array]:
    """The unnormalized log density, alpha, and a matrix whose upper triangle is that of C⁻¹.

    From any row on, C⁻¹ depends on the rest of L alone. So each block of rows solves a smaller
    system than the last, and all take about the operations of LAPACK's potri, which JAX lacks.
    """
    chol, n, blocks = cholesky(C), len(C), []
    rows = (alpha := _cholesky_solve(chol, y))[None]
    size = max(-(-n // _INVERSE_BLOCKS), _SMALLEST_BLOCK)
    for start in range(0, n, size):
        # Each waits for the last: side by side, LAPACK's calls would fight over its threads.
        identity = jnp.eye(n - start, min(size, n - start)) + 0 * rows[0, 0]
        rows = jax.scipy.linalg.cho_solve((chol[start:, start:], True), identity).T
        blocks.append(jnp.pad(rows, [(0, 0), (start, 0)]))
    return _density_from_factor(chol, y, alpha), alpha, jnp.vstack(blocks)


@_solve_and_invert.defjvp
def _solve_and_invert_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """d(C⁻¹) = −C⁻¹ dC C⁻¹, which second derivatives of the density need."""
    dC, dy = tangents
    value, alpha, upper_inverse = _solve_and_invert(*primals)
    inverse = jnp.triu(upper_inverse) + jnp.triu(upper_inverse, 1).T
    dvalue = 0.5 * jnp.vdot(jnp.outer(alpha, alpha) - inverse, dC) - alpha @ dy
    return (value, alpha, inverse), (dvalue, inverse @ (dy - dC @ alpha), -inverse @ dC @ inverse)
