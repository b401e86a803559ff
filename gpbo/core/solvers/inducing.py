"""Inducing points: choosing them among the rows, and factorizing their covariance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.kernel import Kernel
from gpbo.core.solvers.conditioned import covariances

_JITTER = 1e-12
_PIVOT_BLOCK = 64
_RANK_TOLERANCE = 1e-11  # of the prior variance: a point known this well adds only rounding


def choose_inducing_points(
    kernel: Kernel,
    pool: np.ndarray,
    limit: int,
    negligible: float,
    rng: np.random.Generator,
    given: np.ndarray | None = None,
) -> np.ndarray:
    """Up to `limit` rows of the pool, each drawn in proportion to the variance still unexplained.

    This is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022). It stops early
    once no candidate has more than `negligible` variance left. Any `given` points come first.
    """
    kernel, on_device = jax.device_put((kernel, pool))
    prior = np.asarray(covariances(kernel, pool[[0] * _PIVOT_BLOCK], on_device)[1])
    floor = np.maximum(negligible, _RANK_TOLERANCE * prior)
    known = np.empty((0, len(pool)))
    if given is not None:
        inverse = np.asarray(factorize_points(kernel, given)[1])
        known = inverse @ np.asarray(covariances(kernel, given, on_device)[0])
    unexplained, factor = prior - np.sum(known**2, 0), np.empty((min(limit, len(pool)), len(pool)))
    chosen: list[int] = []
    while len(chosen) < len(factor) and np.any(weights := unexplained * (unexplained > floor)):
        # A block of proposals shares one pass over the factor. Each is then accepted in proportion
        # to what the others have left of its variance, so the draws are as if made one by one.
        block, start = rng.choice(len(pool), _PIVOT_BLOCK, p=weights / weights.sum()), len(chosen)
        rows = np.asarray(covariances(kernel, pool[block], on_device)[0])
        rows = rows - known[:, block].T @ known - factor[:start, block].T @ factor[:start]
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
    return pool[chosen or [0]] if given is None else np.vstack([given, pool[chosen]])


@quick_jit
def factorize_points(kernel: Kernel, Z: Array) -> tuple[Array, Array]:
    """Luu and its inverse. Multiplying by the inverse is faster than solving for each chunk."""
    prior = kernel.diagonal(Z)
    Kuu = linalg.add_to_diagonal(kernel.matrix(Z, Z), jnp.where(prior > 0, _JITTER * prior, 1))
    chol = linalg.cholesky(Kuu)
    return chol, linalg.whiten(chol, jnp.eye(len(Z)))
