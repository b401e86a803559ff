"""The exact GP on a table's rows: its likelihood and its posterior, compiled once for each size."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.kernel_algebra import Kernel
from gpbo.core.optimize import Objective
from gpbo.core.predictor import Predictor

# Of the prior variance: just above rounding, so noise-free data factorizes and is interpolated.
JITTER = 1e-11


class Rows(NamedTuple):
    """Training rows, padded so that tables of nearly the same size share compiled code."""

    X: Array
    z: Array
    mask: Array

    @classmethod
    def padded(cls, X: np.ndarray, z: np.ndarray, size: int | None = None) -> "Rows":
        """Pad with copies of a real row, at which any kernel is sure to be finite."""
        size = size or linalg.padded_size(len(X), per_doubling=16)
        X = np.pad(X, [(0, size - len(X)), (0, 0)], mode="edge")
        return cls(*jax.device_put((X, linalg.pad_rows(z, size), np.arange(size) < len(z))))


def exact_objective(structure: Kernel, X: np.ndarray, z: np.ndarray, offset: float) -> Objective:
    """The log marginal likelihood of z, plus `offset`, as a function of the hyperparameters."""
    rows = Rows.padded(X, z)

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood_step(structure, values, rows)
        return float(value) + offset, np.asarray(gradient)

    return Objective(value_and_gradient, len(z))


@functools.partial(jax.jit, static_argnums=0)
def likelihood_step(structure: Kernel, values: Array, rows: Rows) -> tuple[Array, Array]:
    """The log marginal likelihood and its gradient."""

    def log_likelihood(values: Array) -> Array:
        K, noise = _covariance(structure, values, rows.X)
        return linalg.gaussian_log_density(K, rows.z, noise, rows.mask)

    return jax.value_and_grad(log_likelihood)(values)


def exact_predictor(
    kernel: Kernel, noise: float, X: np.ndarray, z: np.ndarray
) -> tuple[Predictor, float]:
    """Condition on all rows. Also returns their log marginal likelihood."""
    rows = Rows.padded(X, z)
    posterior, value = _condition(kernel.structure(), np.r_[noise, kernel.values()], rows)
    return Predictor(kernel, *jax.device_get((rows.X, posterior))), float(value)


def exact_leave_one_out(predictor: Predictor, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and variance, noise included, given all the others."""
    padded = linalg.pad_rows(z, len(predictor.support))
    mean, variance = jax.device_get(jax.jit(linalg.leave_one_out)(predictor.posterior, padded))
    return mean[: len(z)], variance[: len(z)]


@functools.partial(jax.jit, static_argnums=0)
def _condition(structure: Kernel, values: Array, rows: Rows) -> tuple[linalg.Posterior, Array]:
    K, noise = _covariance(structure, values, rows.X)
    posterior = linalg.condition(K, rows.z, noise, rows.mask)
    return posterior, linalg.log_density_of(posterior, rows.z)


def _covariance(structure: Kernel, values: Array, X: Array) -> tuple[Array, Array]:
    kernel = structure.with_values(values[1:])
    return kernel.matrix(X, X), values[0] + JITTER * kernel.diagonal(X)
