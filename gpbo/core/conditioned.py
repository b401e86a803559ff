"""A Gaussian process that has seen its data: the latent function at new points."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP
from gpbo.core.runtime import blas_threads, float64

_CHUNK_ENTRIES = 1 << 20  # of the covariance between the support and one chunk of new points
_CHUNK_ROWS = 512, 2048


class Conditioned(NamedTuple):
    """What every solver gives. Results are on the modelled scale, without the GP's constant mean.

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
        K_cross = self.gp.kernel.matrix(self.support, X)
        variance = linalg.posterior_variance(self.posterior, K_cross, self.gp.kernel.diagonal(X))
        if self.inducing_chol is not None:
            variance += jnp.sum(self._inducing_spread(K_cross) ** 2, axis=0)
        return linalg.posterior_mean(self.posterior, K_cross), variance

    def of_term(self, term: Kernel) -> "Conditioned":
        """The posterior of one additive term of the kernel."""
        return self._replace(gp=self.gp._replace(kernel=term))

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The mean at any number of rows."""
        return self.in_chunks(functools.partial(self._padded, _mean), X)[0]

    def mean_and_variance(self, X: np.ndarray) -> list[np.ndarray]:
        """The same, with the variance."""
        return self.in_chunks(functools.partial(self._padded, _moments), X)

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance between the rows of X."""
        with float64(), blas_threads(len(X)):
            return np.array(_covariance(self, X))

    def in_chunks(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        """Apply a function to few enough rows at a time to bound the memory; join its results."""
        size = linalg.padded_size(int(np.clip(_CHUNK_ENTRIES // len(self.support), *_CHUNK_ROWS)))
        starts = range(0, max(len(arrays[0]), 1), size)
        with blas_threads(min(len(self.support), len(arrays[0]))):
            results = [function(*(array[k : k + size] for array in arrays)) for k in starts]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _padded(self, program: Callable[..., Any], X: np.ndarray) -> list[np.ndarray]:
        with float64():
            results = program(self, linalg.pad_rows(X, linalg.padded_size(len(X), smallest=128)))
        return [np.asarray(result)[: len(X)] for result in results]

    def _inducing_spread(self, K_cross: Array) -> Array:
        return linalg.whiten(self.inducing_chol, linalg.whiten_cross(self.posterior, K_cross))


_moments = jax.jit(Conditioned.moments)


@jax.jit
def _mean(conditioned: Conditioned, X: Array) -> tuple[Array]:
    return conditioned.moments(X)[:1]  # XLA drops the variance


@jax.jit
def _covariance(conditioned: Conditioned, X: Array) -> Array:
    kernel = conditioned.gp.kernel
    K_cross = kernel.matrix(conditioned.support, X)
    covariance = linalg.posterior_covariance(conditioned.posterior, K_cross, kernel.matrix(X, X))
    if conditioned.inducing_chol is not None:
        spread = conditioned._inducing_spread(K_cross)
        covariance += spread.T @ spread
    return covariance
