"""Checks on the arrays that users pass to the textbook functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def is_concrete(array: object) -> bool:
    """Whether the values are known, as they are not under `jit`, `grad` or `vmap`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(array))


def require_finite(name: str, array: ArrayLike) -> None:
    """Raise a ValueError that counts the NaN and infinite values, if there are any."""
    if is_concrete(array):
        count = np.count_nonzero(~np.isfinite(np.asarray(array, float)))
        if count:
            raise ValueError(
                f"{name} holds {count} NaN or infinite value(s). Drop or fill them first."
            )


def require_positive(name: str, array: ArrayLike) -> None:
    """Raise a ValueError unless every value is finite and above zero."""
    require_finite(name, array)
    if is_concrete(array) and np.any(np.asarray(array) <= 0):
        raise ValueError(f"{name} must be positive; got {np.min(array):g}.")


def as_points(name: str, points: ArrayLike, columns_of: Array | None = None) -> Array:
    """A finite matrix with a row for each point, as wide as `columns_of`."""
    matrix = jnp.asarray(points, float)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(
            f"{name} must have shape (n, d), a row for each point; got {matrix.shape}. "
            f"For a single input, pass {name}[:, None]."
        )
    if columns_of is not None and matrix.shape[1] != columns_of.shape[1]:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but the training points have "
            f"{columns_of.shape[1]} columns. Points are rows: is it transposed?"
        )
    require_finite(name, points)
    return matrix


def as_vector(name: str, values: ArrayLike, rows_of: Array | None = None) -> Array:
    """A finite (n,) vector, from (n,) or (n, 1), with a value for each row of `rows_of`."""
    vector = jnp.asarray(values, float)
    if vector.ndim != 1 and vector.shape[1:] != (1,):
        raise ValueError(f"{name} must have shape (n,) or (n, 1); got {vector.shape}.")
    if rows_of is not None and len(vector) != len(rows_of):
        transposed = rows_of.shape[1:] == (len(vector),)
        raise ValueError(
            f"{name} has {len(vector)} values for {len(rows_of)} points (shape {rows_of.shape})."
            + (" Points are rows: the inputs look transposed." if transposed else "")
        )
    require_finite(name, values)
    return vector.reshape(-1)


def as_hyperparams(values: ArrayLike) -> Array:
    """A finite, flat vector that has at least its noise variance."""
    vector = jnp.asarray(values, float)
    if vector.ndim != 1 or not len(vector):
        raise ValueError(
            f"The hyperparameters must be one flat vector, noise first; got shape {vector.shape}."
        )
    require_finite("The hyperparameter vector", values)
    return vector


def require_covariance_shape(K: Array, n: int) -> Array:
    """K itself, provided that it has a row and a column for each of n points."""
    if K.shape != (n, n):
        raise ValueError(f"cov_func returned shape {K.shape} for {n} points, not ({n}, {n}).")
    return K


def require_factorized(result: Array) -> None:
    """Explain the NaN that a failed Cholesky factorization leaves in its results."""
    if is_concrete(result) and not np.isfinite(result).all():
        raise ValueError(
            "The covariance matrix is not positive definite at these hyperparameters. "
            "Raise the noise variance, or check that cov_func is a valid covariance function."
        )


def require_ascent(start: Array, end: Array, step_size: float) -> None:
    """Blame the step size for an ascent that diverged or lost ground beyond rounding."""
    if is_concrete(end) and not end >= start - 1e-9 * (1 + abs(start)):
        raise ValueError(
            f"step_size={step_size:g} is too large: the log marginal likelihood went from "
            f"{start:.6g} to {end:.6g}. Try step_size={step_size / 10:g}."
        )
