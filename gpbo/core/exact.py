"""The exact solver: one Cholesky factorization of all rows."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.conditioned import Conditioned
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
        K, z, noise, log_jacobian = _system(gp, self.rows)
        return linalg.gaussian_log_density(K, z, noise, self.rows.mask) + log_jacobian

    def condition(self, gp: GP) -> tuple[Conditioned, float]:
        """The posterior on all rows, and their log marginal likelihood."""
        gp = gp.settled()
        with blas_threads(self.matrix_rows):
            posterior, value = _condition(gp, self.rows)
            return Conditioned(gp, self.rows.X, posterior), float(value)


def exact_leave_one_out(conditioned: Conditioned, z: np.ndarray) -> list[np.ndarray]:
    """Each row's mean and variance, noise included, given all the others."""
    size = len(conditioned.support)
    with float64(), blas_threads(size):
        results = _leave_one_out(conditioned.posterior, linalg.pad_rows(z, size))
        return [np.asarray(result)[: len(z)] for result in results]


_leave_one_out = jax.jit(linalg.leave_one_out)


@jax.jit
def _condition(gp: GP, rows: Rows) -> tuple[linalg.Posterior, Array]:
    K, z, noise, log_jacobian = _system(gp, rows)
    posterior = linalg.condition(K, z, noise, rows.mask)
    return posterior, linalg.log_density_of(posterior, z) + log_jacobian


def _system(gp: GP, rows: Rows) -> tuple[Array, Array, Array, Array]:
    z, noise, log_jacobian = gp.observe(rows)
    jitter = JITTER * gp.kernel.diagonal(rows.X)
    return gp.kernel.matrix(rows.X, rows.X), z, noise + jitter, log_jacobian
