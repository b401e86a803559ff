"""Distances between rows, accurate far from the origin and differentiable at zero."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

_COLUMNS_PER_PASS, _ROWS_PER_PASS = 16, 4
_MANY_COLUMNS = 64


def squared_distance(X1: ArrayLike, X2: ArrayLike, length_scale: ArrayLike = 1.0) -> Array:
    """Σₖ (xₖ − zₖ)² / ℓₖ² for each row x of X1 and z of X2, with one ℓ or one for each column."""
    X1, X2 = jnp.asarray(X1, float), jnp.asarray(X2, float)
    if X1.ndim != 2 or X2.ndim != 2 or X1.shape[1] != X2.shape[1]:
        raise ValueError(
            f"Points must be rows of two matrices with the same number of columns; got shapes "
            f"{X1.shape} and {X2.shape}. Is one of them transposed?"
        )
    inverse_scale = jnp.broadcast_to(1 / jnp.asarray(length_scale, float), X1.shape[1:])
    return _squared_distance(X1, X2, inverse_scale)


def distance(X1: ArrayLike, X2: ArrayLike, length_scale: ArrayLike = 1.0) -> Array:
    """The square root of `squared_distance`, with a zero gradient where two points coincide."""
    return safe_sqrt(squared_distance(X1, X2, length_scale))


def mixed_squared_distance(
    X1: Array, X2: Array, length_scale: ArrayLike, is_category: Sequence[int]
) -> Array:
    """`squared_distance` where some columns hold codes: two different categories are 1 apart."""
    scales = jnp.broadcast_to(jnp.asarray(length_scale), len(is_category))
    numeric = np.flatnonzero(np.logical_not(is_category))
    total = squared_distance(take_columns(X1, numeric), take_columns(X2, numeric), scales[numeric])
    return total + _compared(jnp.not_equal, X1, X2, scales**-2, is_category)


def category_effects(X1: Array, X2: Array, variances: Array, is_category: Sequence[int]) -> Any:
    """The covariance of an independent effect for each category of each column that holds codes."""
    return _compared(jnp.equal, X1, X2, variances, is_category)


def _compared(holds: Any, X1: Array, X2: Array, weights: Array, is_category: Sequence[int]) -> Any:
    if not len(codes := np.flatnonzero(is_category)):
        return 0.0
    return _weighted_count(holds, take_columns(X1, codes), take_columns(X2, codes), weights[codes])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _weighted_count(holds: Any, X1: Array, X2: Array, weights: Array) -> Array:
    """Σₖ weightsₖ · holds(xₖ, zₖ) for each pair of rows."""
    return _summed(lambda x, z, weight: jnp.where(holds(x, z), weight, 0.0), X1, X2, weights)


def _weighted_count_forward(holds: Any, X1: Array, X2: Array, weights: Array) -> Any:
    return _weighted_count(holds, X1, X2, weights), (X1, X2)


def _weighted_count_backward(holds: Any, rows: tuple[Array, Array], cotangent: Array) -> Any:
    """Row by row, for all columns at once: autodiff would pass over the matrix for each column."""
    X1, columns = rows[0], lax.optimization_barrier(rows[1].T)

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.where(holds(row[0][:, None], columns), row[1], 0.0), None

    total = lax.scan(add_row, jnp.zeros(columns.shape), (X1, cotangent), unroll=_ROWS_PER_PASS)[0]
    return None, None, total.sum(axis=1)


_weighted_count.defvjp(_weighted_count_forward, _weighted_count_backward)


def _summed(term: Callable[..., Array], X1: Array, X2: Array, weights: Array) -> Array:
    """Σₖ term(xₖ, zₖ, weightsₖ) for each pair of rows.

    XLA fuses the unrolled columns into one pass over the result, and no (n1, n2, d) array exists.
    """

    def add_column(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
        x, z, weight = column
        return total + term(x[:, None], z[None, :], weight), None

    zeros = jnp.zeros((len(X1), len(X2)), X1.dtype)
    # The barrier keeps the transposes out of that pass, which then reads contiguous memory.
    columns = lax.optimization_barrier((X1.T, X2.T, weights))
    return lax.scan(add_column, zeros, columns, unroll=_COLUMNS_PER_PASS)[0]


def take_columns(X: Array, columns: Sequence[int] | np.ndarray) -> Array:
    """Some columns of X, with no copy if that is all of them."""
    return X if list(columns) == list(range(X.shape[1])) else X[:, np.array(columns, int)]


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """The square root, with its infinite slope at zero replaced by zero."""
    return jnp.sqrt(x)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    root = safe_sqrt(primals[0])
    return root, jnp.where(root > 0, 0.5 / jnp.where(root > 0, root, 1.0), 0.0) * tangents[0]


@jax.custom_jvp
@jax.jit
def _squared_distance(X1: Array, X2: Array, inverse_scale: Array) -> Array:
    if X1.shape[1] > _MANY_COLUMNS:  # in which few rows are close, so little cancels
        A, B = ((X - X1[:1].sum(axis=0)) * inverse_scale for X in (X1, X2))
        return jnp.maximum(jnp.sum(A**2, 1)[:, None] + jnp.sum(B**2, 1) - 2 * A @ B.T, 0.0)
    # Differences, since ‖x‖² + ‖z‖² − 2x·z cancels between close rows.
    return _summed(lambda x, z, weight: ((x - z) * weight) ** 2, X1, X2, inverse_scale)


def _squared_distance_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    """The tangent as thin matrix products, so that a gradient reads its n1 × n2 weights once."""
    X1, X2, inverse_scale = primals
    dX1, dX2, dinverse_scale = tangents
    origin = lax.stop_gradient(X1[:1]) if len(X1) else 0.0
    A, B = X1 - origin, X2 - origin
    weight = inverse_scale[None, :] ** 2
    value = _squared_distance(X1, X2, inverse_scale)
    tangent = jnp.zeros_like(value)
    if not isinstance(dinverse_scale, SymbolicZero):
        dweight = jnp.broadcast_to(2 * inverse_scale * dinverse_scale, A.shape)
        left = jnp.hstack([jnp.sum(dweight * A**2, 1, keepdims=True), -2 * dweight * A, dweight])
        tangent += left @ jnp.hstack([jnp.ones((len(B), 1), B.dtype), B, B**2]).T
    if not isinstance(dX1, SymbolicZero):
        tangent += _moved(2 * weight * dX1, A, B)
    if not isinstance(dX2, SymbolicZero):
        tangent += _moved(2 * weight * dX2, B, A).T
    return value, tangent


def _moved(step: Array, A: Array, B: Array) -> Array:
    """stepᵢ · (aᵢ − bⱼ) for each pair of rows."""
    return jnp.sum(step * A, 1, keepdims=True) - step @ B.T


_squared_distance.defjvp(_squared_distance_jvp, symbolic_zeros=True)
