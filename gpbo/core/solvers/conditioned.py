"""The posterior that the exact and the sparse solver share, which is a pytree."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP
from gpbo.core.runtime import blas_threads, float64

_CHUNK_ENTRIES = 1 << 20  # of the covariance between the support and one chunk of new points
_CHUNK_ROWS = 512, 2048
TILE_ROWS = _CHUNK_ROWS[0]


class Conditioned(NamedTuple):
    """The `LatentPosterior` of the exact and the sparse solver.

    An exact GP is conditioned on its training rows. A sparse one is conditioned on the function's
    values at the inducing points, which are themselves uncertain: `inducing_chol` factorizes
    their whitened precision, and adds that uncertainty back.
    """

    gp: GP
    support: Any
    posterior: linalg.Posterior
    inducing_chol: Any = None

    def moments(self, X: Array) -> tuple[Array, Array]:
        """The mean and the variance at each row, as a pure function."""
        K_cross, prior = _covariances(self.gp.kernel, self.support, X)
        mean, missed, uncertain = _moments(self.posterior, self.inducing_chol, K_cross, prior)
        return mean, missed + uncertain

    def of_term(self, term: Kernel) -> "Conditioned":
        """The posterior of one additive term of the kernel."""
        return self._replace(gp=self.gp._replace(kernel=term))

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The mean at any number of rows."""
        return self.in_chunks(functools.partial(self._padded, self._mean), X)[0]

    def mean_and_variance(self, X: np.ndarray) -> list[np.ndarray]:
        """The same, with the variance."""
        mean, missed, uncertain = self.mean_and_variances(X)
        return [mean, missed + uncertain]

    def mean_and_variances(self, X: np.ndarray) -> list[np.ndarray]:
        """The variance in two parts: what the support misses, and what is unknown there."""
        return self.in_chunks(functools.partial(self._padded, self._compiled_moments), X)

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance between the rows of X."""
        n = len(X)  # beyond a chunk, padding would cost more than compiling
        X = linalg.pad_rows(X, linalg.padded_size(n, 128, 2)) if n < _CHUNK_ROWS[1] else X
        with float64(), blas_threads(n):
            K_cross, prior = (covariances(self.gp.kernel, rows, X)[0] for rows in (self.support, X))
            whole = _covariance(self.posterior, self.inducing_chol, K_cross, prior)
        return np.array(np.asarray(whole)[:n, :n])

    def variance_of_sums(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A sum is one more point, whose prior covariances are sums too. They go tile by tile."""

        def between(rows: Any, tile: np.ndarray) -> np.ndarray:
            return np.asarray(covariances(self.gp.kernel, rows, tile)[0])

        tiles = [
            [linalg.pad_rows(it[k : k + TILE_ROWS], TILE_ROWS) for it in (X, weights)]
            for k in range(0, len(X), TILE_ROWS)
        ]
        with float64():
            K_cross = sum(between(self.support, x) @ w for x, w in tiles)
            prior = sum(
                np.sum(v * (between(x, z) @ w), axis=0) * (1 if x is z else 2)
                for (x, v), (z, w) in itertools.combinations_with_replacement(tiles, 2)
            )
            size = linalg.padded_size(weights.shape[1])
            K_cross, prior = (linalg.pad_rows(np.transpose(it), size).T for it in (K_cross, prior))
            _, *variances = _compiled_moments(self.posterior, self.inducing_chol, K_cross, prior)
        return np.sum(variances, axis=0)[: weights.shape[1]]

    def in_chunks(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        """Apply a function to few enough rows at a time to bound the memory; join its results."""
        size = linalg.padded_size(int(np.clip(_CHUNK_ENTRIES // len(self.support), *_CHUNK_ROWS)))
        starts = range(0, max(len(arrays[0]), 1), size)
        with blas_threads(len(self.support) if len(arrays[0]) >= size else 0):
            results = [function(*(array[k : k + size] for array in arrays)) for k in starts]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _padded(self, function: Callable[..., Any], X: np.ndarray) -> list[np.ndarray]:
        # As many rows as the support has need no program beyond the one that conditioning compiled.
        small = len(self.support) if len(self.support) <= _CHUNK_ROWS[0] else 128
        size = small if len(X) <= small else linalg.padded_size(len(X), smallest=_CHUNK_ROWS[0])
        with float64():
            return [np.asarray(result)[: len(X)] for result in function(linalg.pad_rows(X, size))]

    def _compiled_moments(self, X: Array) -> tuple[Array, ...]:
        K_cross, prior = covariances(self.gp.kernel, self.support, X)
        return _compiled_moments(self.posterior, self.inducing_chol, K_cross, prior)

    def _mean(self, X: Array) -> list[Array]:
        return [_posterior_mean(self.posterior, covariances(self.gp.kernel, self.support, X)[0])]


def _covariances(kernel: Kernel, X1: Any, X2: Any) -> tuple[Array, Array]:
    """Between X1 and X2, and of each row of X2 with itself."""
    return kernel.matrix(X1, X2), kernel.diagonal(X2)


def _moments(
    posterior: linalg.Posterior, inducing_chol: Array | None, K_cross: Array, prior: Array
) -> tuple[Array, Array, Array]:
    missed, uncertain = linalg.posterior_variance(posterior, K_cross, prior), 0 * prior
    if inducing_chol is not None:
        uncertain = jnp.sum(_inducing_root(posterior, inducing_chol, K_cross) ** 2, axis=0)
    return linalg.posterior_mean(posterior, K_cross), missed, uncertain


# Kernels are slow to compile, so outside the likelihood they all go through this one program.
covariances = quick_jit(_covariances)
_posterior_mean, _compiled_moments = quick_jit(linalg.posterior_mean), quick_jit(_moments)


@quick_jit
def _covariance(
    posterior: linalg.Posterior, inducing_chol: Array | None, K_cross: Array, prior: Array
) -> Array:
    covariance = linalg.posterior_covariance(posterior, K_cross, prior)
    if inducing_chol is not None:
        root = _inducing_root(posterior, inducing_chol, K_cross)
        covariance += root.T @ root
    return covariance


def _inducing_root(posterior: linalg.Posterior, inducing_chol: Array, K_cross: Array) -> Array:
    return linalg.whiten(inducing_chol, linalg.whiten_cross(posterior, K_cross))
