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

    def extender(self, kernel: Kernel, earlier: Any, X: np.ndarray) -> Factorize:
        """The Cholesky factor gains rows, in O(n²) time for each."""
        n, index = (
            int(np.sum(np.asarray(earlier.posterior.mask))),
            np.arange(Exact().matrix_rows(len(X))),
        )
        new, total = X.take(index, 0, mode="clip"), n + len(X)
        prior = covariances(kernel, earlier.support, new)[0], *covariances(kernel, new, new)
        order = np.arange(self.matrix_rows(total))
        support = np.vstack([np.asarray(earlier.support)[:n], X]).take(order, 0, mode="clip")

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Conditioned, float]:
            z, noise = (linalg.pad_rows(it, len(index)) for it in (z, noise))
            results = _extend(earlier.posterior, *prior, z, noise, index < len(X))
            cross, alpha, later, log_density = jax.tree.map(np.asarray, results)
            chol = np.eye(len(order))
            chol[:n, :n] = np.asarray(earlier.posterior.chol)[:n, :n]
            chol[n:total, :total] = np.c_[cross.T[:, :n], later.chol[:, : len(X)]][: len(X)]
            alpha = linalg.pad_rows(np.r_[alpha[:n], later.alpha[: len(X)]], len(order))
            posterior = linalg.Posterior(chol, alpha, order < total)  # type: ignore[arg-type]
            return Conditioned(gp, *jax.device_put((support, posterior))), float(log_density)

        return factorize

    def held_out(self, posterior: Any, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Any:
        """From any row on, the inverse covariance depends on the rest of the factor alone."""
        chol, alpha, mask = factor = posterior.posterior
        if start := int(np.sum(np.asarray(mask))) - len(z):
            size = Exact().matrix_rows(len(z))
            factor = linalg.Posterior._make([np.eye(size), *np.zeros((2, size))])
            latest = slice(start, start + len(z))
            factor.chol[: len(z), : len(z)] = np.asarray(chol)[latest, latest]
            factor.alpha[: len(z)] = np.asarray(alpha)[latest]
        results = _leave_one_out(factor, linalg.pad_rows(z, len(factor.alpha)))
        return [np.asarray(result)[: len(z)] for result in results]


_leave_one_out = quick_jit(linalg.leave_one_out)


@quick_jit
def _condition(
    K: Array, prior: Array, z: Array, noise: Array, mask: Array
) -> tuple[linalg.Posterior, Array]:
    posterior = linalg.condition(K, z, noise + JITTER * prior, mask)
    return posterior, linalg.log_density_of(posterior, z)


@quick_jit
def _extend(earlier: linalg.Posterior, K_cross: Array, K: Array, *rows: Array) -> tuple[Any, ...]:
    """The factor's new block, the earlier rows' new alpha, and the later rows given the earlier."""
    (prior, z, noise, mask), cross = rows, linalg.whiten_cross(earlier, K_cross)
    z = (z - linalg.posterior_mean(earlier, K_cross)) * mask
    later = linalg.condition(K - cross.T @ cross, z, noise + JITTER * prior, mask)
    change = jax.scipy.linalg.solve_triangular(earlier.chol.T, cross @ later.alpha)
    return cross, earlier.alpha - change, later, linalg.log_density_of(later, z)
