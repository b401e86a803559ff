"""The sparse solver: Titsias' (2009) inducing points, accumulated over chunks of rows.

    Z      (m, d) inducing points, chosen among the rows
    Kuu    their covariance, with the factor Luu
    N      the diagonal matrix of the rows' noise variances
    A      Luu⁻¹ Kuf N^−½, (m, n); only ever held for one chunk of rows
    Q      Kfu Kuu⁻¹ Kuf, the low-rank stand-in for the covariance K of the rows

The bound is log N(z; 0, Q + N) − ½ tr(N⁻¹ (K − Q)). It needs only sums over rows.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.conditioned import Conditioned, covariances
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import float64

CHUNK_ROWS = 1024
_JITTER = 1e-12
_PIVOT_BLOCK = 64
_RANK_TOLERANCE = 1e-11  # of the prior variance: a point known this well adds only rounding


class Sums(NamedTuple):
    """All that the bound and the posterior need to know of the rows. Each is weighted by N⁻¹."""

    AAt: Array
    Az: Array
    zz: Array
    missed: Array  # tr(N⁻¹ (K − Q)): what the inducing points miss, in noise variances
    log_scale: Array  # the warp's log Jacobian, less ½ log |N|
    n_rows: Array

    def bound(self) -> Array:
        """A lower bound on the log marginal likelihood."""
        posterior = linalg.condition(self.AAt, self.Az, 1.0)
        misfit = self.zz - self.Az @ posterior.alpha + self.missed
        log_root = jnp.sum(jnp.log(jnp.diagonal(posterior.chol)))
        return self.log_scale - log_root - 0.5 * (misfit + self.n_rows * np.log(2 * np.pi))

    def with_noise_times(self, factor: Any) -> "Sums":
        """The sums that a pass with that much more noise would give."""
        log_scale = self.log_scale - 0.5 * self.n_rows * jnp.log(factor)
        return Sums(*(total / factor for total in self[:4]), log_scale, self.n_rows)  # type: ignore[call-arg]


class Sparse(NamedTuple):
    """O(nm²) time, and memory for one chunk. `chunks` are `Rows` of one size, stacked."""

    Z: Any
    chunks: Rows

    @classmethod
    def of(cls, Z: np.ndarray, chunks: Iterable[Rows]) -> "Sparse":
        """The solver on these chunks, all held at once."""
        return cls(Z, Rows._make(jax.device_put([np.stack(p) for p in zip(*chunks, strict=True)])))

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.chunks.mask))

    @property
    def matrix_rows(self) -> int:
        return len(self.Z)

    def log_likelihood(self, gp: GP) -> Array:
        inverse = factorize_points(gp.kernel, self.Z)[1]

        @jax.checkpoint  # the gradient computes each chunk's A again, and so holds only one
        def add(sums: Sums, rows: Rows) -> tuple[Sums, None]:
            return _add_chunk(gp, self.Z, inverse, rows, sums), None

        return jax.lax.scan(add, _no_rows(len(self.Z)), self.chunks)[0].bound()


class Summed(NamedTuple):
    """A solver for the noise variance alone, on sums that were taken at `variance`.

    It leaves out what the inducing points miss, which predictions add for themselves.
    """

    sums: Sums
    variance: Any

    @property
    def n_rows(self) -> int:
        return int(self.sums.n_rows)

    @property
    def matrix_rows(self) -> int:
        return len(self.sums.Az)

    def log_likelihood(self, gp: GP) -> Array:
        sums = self.sums._replace(missed=jnp.zeros(()))
        return sums.with_noise_times(gp.noise.variance / self.variance).bound()


def chunks_of(
    X: np.ndarray, y: np.ndarray, own: Any = 0.0, size: int = CHUNK_ROWS, shift: Any = 0.0
) -> list[Rows]:
    """The rows, with their own variances and shifts, in chunks of one size."""
    size, own = min(size, linalg.padded_size(len(y))), np.broadcast_to(own, len(y))
    shift = np.broadcast_to(shift, len(y))
    parts = (slice(start, start + size) for start in range(0, len(y), size))
    return [Rows.padded(X[part], y[part], own[part], size, shift[part]) for part in parts]


def accumulate(gp: GP, Z: np.ndarray, chunks: Iterable[Rows]) -> Sums:
    """The sums over all rows, in one pass that Ctrl-C can stop."""
    inverse, sums = factorize_points(gp.kernel, Z)[1], _no_rows(len(Z))
    for rows in chunks:
        sums = jax.block_until_ready(_add_chunk(gp, Z, inverse, rows, sums))
    return sums


def condition_on_sums(gp: GP, Z: np.ndarray, sums: Sums) -> tuple[Conditioned, float]:
    """The posterior that goes with the bound, and the bound."""
    posterior, inducing_chol, bound = _solved(factorize_points(gp.kernel, Z)[0], sums)
    return Conditioned(gp, Z, posterior, inducing_chol), float(bound)


@quick_jit
def _solved(chol: Array, sums: Sums) -> tuple[linalg.Posterior, Array, Array]:
    whitened = linalg.condition(sums.AAt, sums.Az, 1.0)
    alpha = jax.scipy.linalg.solve_triangular(chol.T, whitened.alpha)
    return linalg.Posterior(chol, alpha, whitened.mask), whitened.chol, sums.bound()


def missed_by(gp: GP, Z: np.ndarray, X: np.ndarray) -> np.ndarray:
    """The variance at each row that the function's values at the inducing points leave open."""
    known: Any = np.ones(len(Z), bool)
    with float64():
        posterior = linalg.Posterior(factorize_points(gp.kernel, Z)[0], 0.0 * known, known)
    return Conditioned(gp, Z, posterior).mean_and_variance(X)[1]


def sparse_leave_one_out(
    conditioned: Conditioned, X: np.ndarray, z: np.ndarray, noise: np.ndarray, missed: np.ndarray
) -> list[np.ndarray]:
    """Each row's mean and variance, noise included, given the others and the inducing points."""
    mean, variance = conditioned.mean_and_variance(X)
    remaining = np.maximum(1 - (variance - missed) / noise, 1e-12)  # one less the leverage
    return [z - (z - mean) / remaining, missed + noise / remaining]


def choose_inducing_points(
    kernel: Kernel, pool: np.ndarray, limit: int, negligible: float, rng: np.random.Generator
) -> np.ndarray:
    """Up to `limit` rows of the pool, each drawn in proportion to the variance still unexplained.

    This is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022). It stops early
    once no candidate has more than `negligible` variance left.
    """
    kernel, on_device = jax.device_put((kernel, pool))
    prior = np.asarray(covariances(kernel, pool[[0] * _PIVOT_BLOCK], on_device)[1])
    floor = np.maximum(negligible, _RANK_TOLERANCE * prior)
    unexplained, factor = prior.copy(), np.empty((min(limit, len(pool)), len(pool)))
    chosen: list[int] = []
    while len(chosen) < len(factor) and np.any(weights := unexplained * (unexplained > floor)):
        # A block of proposals shares one pass over the factor. Each is then accepted in proportion
        # to what the others have left of its variance, so the draws are as if made one by one.
        block, start = rng.choice(len(pool), _PIVOT_BLOCK, p=weights / weights.sum()), len(chosen)
        rows = np.asarray(covariances(kernel, pool[block], on_device)[0])
        rows = rows - factor[:start, block].T @ factor[:start]
        for pivot, row in zip(block, rows, strict=True):
            left = unexplained[pivot]
            if len(chosen) < len(factor) and left > max(
                floor[pivot], rng.random() * weights[pivot]
            ):
                recent = factor[start : len(chosen)]
                factor[len(chosen)] = (row - recent[:, pivot] @ recent) / np.sqrt(left)
                unexplained -= factor[len(chosen)] ** 2
                unexplained[pivot] = 0
                chosen.append(pivot)
    return pool[chosen or [0]]


def _no_rows(m: int) -> Sums:
    return Sums._make(np.zeros(shape) for shape in [(m, m), m, (), (), (), ()])


@quick_jit
def factorize_points(kernel: Kernel, Z: Array) -> tuple[Array, Array]:
    """Luu and its inverse. Multiplying by the inverse is faster than solving for each chunk."""
    prior = kernel.diagonal(Z)
    Kuu = linalg.add_to_diagonal(kernel.matrix(Z, Z), jnp.where(prior > 0, _JITTER * prior, 1))
    chol = linalg.cholesky(Kuu)
    return chol, linalg.whiten(chol, jnp.eye(len(Z)))


@quick_jit
def _add_chunk(gp: GP, Z: Array, inverse: Array, rows: Rows, sums: Sums) -> Sums:
    z, noise, log_jacobian = gp.observe(rows)
    weights = rows.mask / jnp.sqrt(noise)
    A, z = inverse @ (gp.kernel.matrix(Z, rows.X) * weights), z * weights
    missed = gp.kernel.diagonal(rows.X) @ weights**2 - jnp.sum(A**2)
    log_scale = log_jacobian - 0.5 * jnp.sum(jnp.log(noise), where=rows.mask)
    return jax.tree.map(
        jnp.add, sums, Sums(A @ A.T, A @ z, z @ z, missed, log_scale, rows.mask.sum())
    )
