"""Predictions of a fitted GP, exact or sparse, in chunks that bound the memory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.kernel_algebra import Kernel

_CHUNK_ENTRIES = 1 << 20  # of the covariance between the support and one chunk of new points


class Predictor(NamedTuple):
    """A posterior on the modelled scale, held in NumPy so that it pickles in float64.

    An exact GP is conditioned on its training rows. A sparse one is conditioned on the function's
    values at the inducing points, which are themselves uncertain: `inducing_chol` factorizes
    their whitened precision, and adds that uncertainty back.
    """

    kernel: Kernel
    support: np.ndarray
    posterior: linalg.Posterior
    inducing_chol: np.ndarray | None = None

    def mean(self, X: np.ndarray, term: Kernel | None = None) -> np.ndarray:
        """The posterior mean of the function, or of one additive term of it."""
        return self._in_chunks(_mean, X, term or self.kernel)[0]

    def mean_and_variance(self, X: np.ndarray, term: Kernel | None = None) -> list[np.ndarray]:
        """The same, with the latent variance."""
        return self._in_chunks(_mean_and_variance, X, term or self.kernel)

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The latent covariance between the rows of X."""
        with jax.enable_x64(True):
            arguments = self.kernel.values(), X, self.support, self.posterior, self.inducing_chol
            return np.array(_covariance(self.kernel.structure(), *arguments))

    def _in_chunks(self, step: Callable[..., Any], X: np.ndarray, kernel: Kernel) -> list[Any]:
        largest = linalg.padded_size(_CHUNK_ENTRIES // len(self.support), smallest=512)
        size = min(linalg.padded_size(len(X), smallest=256), largest)
        structure, values, results = kernel.structure(), kernel.values(), []
        with jax.enable_x64(True):
            state = jax.device_put((self.support, self.posterior, self.inducing_chol))
            for start in range(0, max(len(X), 1), size):
                chunk = linalg.pad_rows(X[start : start + size], size)
                results.append(jax.device_get(step(structure, values, chunk, *state)))
        return [np.concatenate(parts)[: len(X)] for parts in zip(*results, strict=True)]


@functools.partial(jax.jit, static_argnums=0)
def _mean(
    structure: Kernel,
    values: Array,
    X: Array,
    support: Array,
    posterior: linalg.Posterior,
    _inducing_chol: Array | None,
) -> tuple[Array]:
    return (linalg.posterior_mean(posterior, structure.with_values(values).matrix(support, X)),)


@functools.partial(jax.jit, static_argnums=0)
def _mean_and_variance(
    structure: Kernel,
    values: Array,
    X: Array,
    support: Array,
    posterior: linalg.Posterior,
    inducing_chol: Array | None,
) -> tuple[Array, Array]:
    kernel = structure.with_values(values)
    K_cross = kernel.matrix(support, X)
    variance = linalg.posterior_variance(posterior, K_cross, kernel.diagonal(X))
    if inducing_chol is not None:
        variance += jnp.sum(_inducing_spread(posterior, inducing_chol, K_cross) ** 2, axis=0)
    return linalg.posterior_mean(posterior, K_cross), variance


@functools.partial(jax.jit, static_argnums=0)
def _covariance(
    structure: Kernel,
    values: Array,
    X: Array,
    support: Array,
    posterior: linalg.Posterior,
    inducing_chol: Array | None,
) -> Array:
    kernel = structure.with_values(values)
    K_cross = kernel.matrix(support, X)
    covariance = linalg.posterior_covariance(posterior, K_cross, kernel.matrix(X, X))
    if inducing_chol is not None:
        spread = _inducing_spread(posterior, inducing_chol, K_cross)
        covariance += spread.T @ spread
    return covariance


def _inducing_spread(posterior: linalg.Posterior, inducing_chol: Array, K_cross: Array) -> Array:
    return linalg.whiten(inducing_chol, linalg.whiten_cross(posterior, K_cross))
