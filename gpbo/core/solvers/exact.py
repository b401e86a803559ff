"""The exact solver: one Cholesky factorization of all rows."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.kernel import Kernel
from gpbo.core.memory import factorization_bytes
from gpbo.core.process import GP
from gpbo.core.solvers.conditioned import Conditioned, covariances
from gpbo.core.solvers.interface import JITTER, Factorize, Solver


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Exact(Solver):
    """O(n³) time and O(n²) memory. Rows are padded to `size`, or else by a few percent."""

    size: int = field(default=0, metadata={"static": True})
    Z = ()

    def layout(self, X: np.ndarray) -> tuple[np.ndarray, int]:
        return np.arange(len(X)), self.matrix_rows(len(X))

    def matrix_rows(self, n: int) -> int:
        # Few sizes where compiling costs more than the padding, and more where it costs less.
        return self.size or linalg.padded_size(
            n, per_doubling=min(max(linalg.padded_size(n) // 128, 4), 16)
        )

    def bytes_needed(self, gp: GP, X: np.ndarray) -> int:
        return factorization_bytes(len(X), np.size(gp.mean))

    def log_density(self, kernel: Kernel, X: Array, z: Array, noise: Array, mask: Array) -> Array:
        K, jitter = kernel.matrix(X, X), JITTER * kernel.diagonal(X)
        return linalg.gaussian_log_density(K, z, noise + jitter, mask)

    def factorizer(self, kernel: Kernel, X: np.ndarray) -> Factorize:
        index = np.arange(self.matrix_rows(len(X)))
        support, mask = jax.device_put((X.take(index, 0, mode="clip"), index < len(X)))
        K, prior = covariances(kernel, support, support)

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Conditioned, float]:
            z, noise = (linalg.pad_rows(it, len(index)) for it in (z, noise))
            posterior, log_density = _condition(K, prior, z, noise, mask)
            return Conditioned(gp, support, posterior), float(log_density)

        return factorize

    def held_out(self, posterior: Any, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Any:
        results = _leave_one_out(posterior.posterior, linalg.pad_rows(z, len(posterior.support)))
        return [np.asarray(result)[: len(z)] for result in results]


_leave_one_out = quick_jit(linalg.leave_one_out)


@quick_jit
def _condition(
    K: Array, prior: Array, z: Array, noise: Array, mask: Array
) -> tuple[linalg.Posterior, Array]:
    posterior = linalg.condition(K, z, noise + JITTER * prior, mask)
    return posterior, linalg.log_density_of(posterior, z)
