"""The sparse solver: Titsias' (2009) inducing points, accumulated over chunks of rows.

    Z      (m, d) inducing points, chosen among the rows
    Kuu    their covariance, with the factor Luu
    N      the diagonal matrix of the rows' noise variances
    A      Luu⁻¹ Kuf N^−½, (m, n); only ever held for one chunk of rows
    Q      Kfu Kuu⁻¹ Kuf, the low-rank approximation of the covariance K of the rows

The bound is log N(z; 0, Q + N) − ½ tr(N⁻¹ (K − Q)). It needs only sums over rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.kernel import Kernel
from gpbo.core.memory import gradient_bytes
from gpbo.core.process import GP
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.core.solvers.inducing import factorize_points
from gpbo.core.solvers.interface import Factorize, Solver

CHUNK_ROWS = 1024


class Sums(NamedTuple):
    """All that the bound and the posterior need to know of the rows. Each is weighted by N⁻¹."""

    AAt: Any
    Az: Any
    zz: Any
    missed: Any  # tr(N⁻¹ (K − Q)): what the inducing points miss, in noise variances
    log_noise: Any  # log |2π N|

    @classmethod
    def empty(cls, m: int) -> "Sums":
        """Of no rows."""
        return cls._make(np.zeros(shape) for shape in [(m, m), m, (), (), ()])

    def solved(self) -> tuple[linalg.Posterior, Array]:
        """The posterior of the whitened values at the inducing points, and the bound."""
        whitened = linalg.condition(self.AAt, self.Az, 1.0)
        misfit = self.zz - self.Az @ whitened.alpha + self.missed + self.log_noise
        return whitened, -jnp.sum(jnp.log(jnp.diagonal(whitened.chol))) - 0.5 * misfit


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Solver):
    """O(nm²) time, and memory for one chunk.

    fitc:    whether what the points miss at a row joins its noise, in place of the bound's penalty
             (Naish-Guzman and Holden, 2008). A site must not pass that on as if it were known.
    watched: what a pass over the chunks goes through, such as a progress bar.
    """

    Z: Any
    fitc: bool = field(default=False, metadata={"static": True})
    watched: Callable[[range], Iterable[int]] = field(default=iter, metadata={"static": True})
    keeps_rows = False

    def layout(self, X: np.ndarray) -> tuple[np.ndarray, int]:
        size = min(CHUNK_ROWS, linalg.padded_size(len(X)))
        return np.arange(len(X)), -(-len(X) // size) * size

    def matrix_rows(self, n: int) -> int:
        return len(self.Z)

    def bytes_needed(self, gp: GP, X: np.ndarray) -> int:
        return gradient_bytes(len(self.Z), np.size(gp.mean))

    def log_density(self, kernel: Kernel, X: Array, z: Array, noise: Array, mask: Array) -> Array:
        inverse, size = factorize_points(kernel, self.Z)[1], min(CHUNK_ROWS, len(z))

        @jax.checkpoint  # the gradient computes each chunk's A again, and so holds only one
        def add(sums: Sums, chunk: list[Array]) -> tuple[Sums, None]:
            return _add_chunk(self, kernel, inverse, sums, *chunk), None

        chunks = [it.reshape(-1, size, *it.shape[1:]) for it in (X, z, noise, mask)]
        return jax.lax.scan(add, Sums.empty(len(self.Z)), chunks)[0].solved()[1]

    def factorizer(self, kernel: Kernel, X: np.ndarray) -> Factorize:
        chol = factorize_points(kernel, self.Z)[0]

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Conditioned, float]:
            posterior, inducing_chol, bound = _solved(chol, self.sums(kernel, X, z, noise))
            return Conditioned(gp, self.Z, posterior, inducing_chol), float(bound)

        return factorize

    def extender(self, kernel: Kernel, earlier: Any, X: np.ndarray) -> Factorize:
        """Its points must begin with the earlier ones. The earlier rows do not inform the rest."""
        chol, m = factorize_points(kernel, self.Z)[0], len(earlier.support)
        root, before = np.asarray(earlier.inducing_chol), Sums.empty(len(self.Z))
        earlier_chol, alpha, _ = map(np.asarray, earlier.posterior)
        before.AAt[:m, :m] = root @ root.T - np.eye(m)
        before.Az[:m] = root @ (root.T @ (earlier_chol.T @ alpha))
        earlier_bound = float(_solved(chol, before)[2])

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Conditioned, float]:
            sums = jax.tree.map(np.add, before, self.sums(kernel, X, z, noise))
            posterior, inducing_chol, bound = _solved(chol, sums)
            return Conditioned(gp, self.Z, posterior, inducing_chol), float(bound) - earlier_bound

        return factorize

    def held_out(self, posterior: Any, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Any:
        """The inducing points stay, so this is approximate."""
        mean, missed, uncertain = posterior.mean_and_variances(X)
        noise, missed = (noise + missed, 0.0) if self.fitc else (noise, missed)
        remaining = np.maximum(1 - uncertain / noise, 1e-12)  # one less the leverage
        return [z - (z - mean) / remaining, missed + noise / remaining]

    def sums(self, kernel: Kernel, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Sums:
        """Over all rows, in one pass that Ctrl-C can stop."""
        inverse, sums = factorize_points(kernel, self.Z)[1], Sums.empty(len(self.Z))
        size = min(CHUNK_ROWS, linalg.padded_size(len(X)))
        for start in self.watched(range(0, len(X), size)):
            index = np.arange(start, start + size)
            chunk = [it.take(index, 0, mode="clip") for it in (X, z, noise)]
            sums = _add_chunk(self, kernel, inverse, sums, *chunk, index < len(X))
            jax.block_until_ready(sums)
        return sums


@quick_jit
def _add_chunk(solver: Sparse, kernel: Kernel, inverse: Array, sums: Sums, *chunk: Array) -> Sums:
    X, z, noise, mask = chunk
    A = inverse @ kernel.matrix(solver.Z, X)
    missed = kernel.diagonal(X) - jnp.sum(A**2, axis=0)
    noise, missed = (noise + missed, 0 * missed) if solver.fitc else (noise, missed)
    weights = mask / jnp.sqrt(noise)
    A, z, log_noise = A * weights, z * weights, jnp.sum(jnp.log(2 * np.pi * noise), where=mask)
    return jax.tree.map(jnp.add, sums, Sums(A @ A.T, A @ z, z @ z, missed @ weights**2, log_noise))


@quick_jit
def _solved(chol: Array, sums: Sums) -> tuple[linalg.Posterior, Array, Array]:
    whitened, bound = sums.solved()
    alpha = jax.scipy.linalg.solve_triangular(chol.T, whitened.alpha)
    return linalg.Posterior(chol, alpha, whitened.mask), whitened.chol, bound
