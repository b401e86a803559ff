"""The exact solver: one Cholesky factorization of all rows."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.conditioned import Conditioned, covariances
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64

# Of the prior variance: just above rounding, so noise-free data factorizes and is interpolated.
JITTER = 1e-11


class Exact(NamedTuple):
    """O(n³) time and O(n²) memory."""

    rows: Rows

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.rows.mask))

    @property
    def matrix_rows(self) -> int:
        return len(self.rows.y)

    def log_likelihood(self, gp: GP) -> Array:
        (z, noise, log_jacobian), X = gp.observe(self.rows), self.rows.X
        K, jitter = gp.kernel.matrix(X, X), JITTER * gp.kernel.diagonal(X)
        return linalg.gaussian_log_density(K, z, noise + jitter, self.rows.mask) + log_jacobian

    def condition(self, gp: GP) -> tuple[Conditioned, float]:
        """The posterior on all rows, and their log marginal likelihood."""
        gp, X = gp.settled(), self.rows.X
        with blas_threads(self.matrix_rows):
            z, noise, log_jacobian = gp.observe(jax.device_get(self.rows))
            posterior, value = _condition(*covariances(gp.kernel, X, X), z, noise, self.rows.mask)
            return Conditioned(gp, X, posterior), float(value) + float(log_jacobian)


def exact_leave_one_out(conditioned: Conditioned, z: np.ndarray) -> list[np.ndarray]:
    """Each row's mean and variance, noise included, given all the others."""
    size = len(conditioned.support)
    with float64(), blas_threads(size):
        results = _leave_one_out(conditioned.posterior, linalg.pad_rows(z, size))
        return [np.asarray(result)[: len(z)] for result in results]


_leave_one_out = quick_jit(linalg.leave_one_out)


@functools.partial(quick_jit, donate_argnums=0)
def _condition(
    K: Array, prior: Array, z: Array, noise: Array, mask: Array
) -> tuple[linalg.Posterior, Array]:
    posterior = linalg.condition(K, z, noise + JITTER * prior, mask)
    return posterior, linalg.log_density_of(posterior, z)
