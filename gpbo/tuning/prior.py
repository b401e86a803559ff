"""What the tuner believes about an objective before any result: a kernel and its hyperpriors.

The kernel is a sum of two parts that share one length scale for each parameter:

    joint     a blend of Matérn 5/2 and squared exponential, for any interaction of parameters
    additive  a curve for each parameter alone (a parabola and a few cosines), which carries what
              was learned about that parameter to corners of the space that no trial has visited

The data decide how much of each there is. Inputs lie in [0, 1] and values are standardized.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernels import matern52, squared_distance

FREQUENCIES = np.pi * np.arange(1, 13)
LENGTH_SCALE = 0.25  # times √d, as the distance between random points grows


class Hyperparams(NamedTuple):
    """The fitted quantities. The optimizer sees their logarithms, in this order, as one vector."""

    shifts: Array  # (2,) a and b of the warp
    noise: Array  # this and the next three are variances
    joint: Array
    parabolas: Array
    waves: Array
    wave_scale: Array  # the length scale of the cosines' spectrum
    smoothness: Array  # the odds of the squared exponential against the Matérn
    mean: Array  # the one entry that the vector holds as it is
    typical_scale: Array  # what the length scales gather around
    length_scales: Array  # (d,)


# The vector's entries from `noise` to `mean`: the centre and spread of a normal prior, and bounds.
_CENTRES, _SPREADS, _LOWS, _HIGHS = np.array(
    [
        (-4.0, np.inf, -23, 1),  # noise has a prior of another kind, and only starts here
        (0.0, 1.5, -9, 7),
        (-1.0, 2.0, -12, 7),
        (-1.0, 2.0, -12, 7),
        (-1.5, 0.7, -4, 1),
        (0.0, 2.0, -6, 6),
        (0.0, 1.0, -5, 5),
    ]
).T
_NOISE, _MEAN, _TYPICAL_SCALE = 2, 8, 9  # places in the vector


def unpack(vector: Array) -> Hyperparams:
    """The hyperparameters that the optimizer's vector stands for."""
    values = jnp.exp(vector)
    return Hyperparams._make(
        [
            values[:_NOISE],
            *values[_NOISE:_MEAN],
            vector[_MEAN],
            values[_TYPICAL_SCALE],
            values[_TYPICAL_SCALE + 1 :],
        ]
    )


def initial_vector(log_shifts: np.ndarray, d: int) -> np.ndarray:
    """Where a fit starts when it has no earlier one to go by."""
    return np.r_[log_shifts, _CENTRES, np.full(1 + d, np.log(LENGTH_SCALE * np.sqrt(d)))]


def vector_bounds(shift_bounds: np.ndarray, d: int) -> np.ndarray:
    """A (low, high) row for each entry of the vector."""
    return np.vstack([shift_bounds, np.c_[_LOWS, _HIGHS], np.tile([-5.0, 5.0], (1 + d, 1))])


def log_prior(vector: Array) -> Array:
    """The log density of the optimizer's vector, up to a constant."""
    log_noise, log_scales = vector[_NOISE], vector[_TYPICAL_SCALE + 1 :]
    # Length scales resemble each other, but Student-t tails let a few parameters matter much more
    # or much less than is typical. `overall` is the one scale that would be as rough in total.
    deviations = (log_scales - vector[_TYPICAL_SCALE]) / 0.7
    overall = -0.5 * jnp.log(jnp.mean(jnp.exp(-2 * log_scales)))
    return (
        -0.5 * jnp.sum(((vector[_NOISE:_TYPICAL_SCALE] - _CENTRES) / _SPREADS) ** 2)
        - 0.5 * (overall - np.log(LENGTH_SCALE * np.sqrt(len(log_scales)))) ** 2
        - 2 * jnp.sum(jnp.log1p(deviations**2 / 3))
        + 0.3 * jnp.sum(vector[:_NOISE])  # no warp without evidence
        - (0.1 * log_noise + 2 * jnp.exp(log_noise))  # nor any noise
    )


def noise_variance(h: Hyperparams) -> Array:
    """The fitted noise, and just enough more to keep the factorization safe."""
    return h.noise + 1e-11 * (h.joint + h.parabolas + h.waves)


class Points(NamedTuple):
    """Points as the kernel reads them."""

    columns: Array  # (n, c): a column for each number, and one for each option of a choice
    curves: Array  # (n, c × curves): the additive part's basis functions


def with_curves(columns: Any) -> Points:
    """Evaluate the basis functions, each of unit variance over [0, 1], in NumPy or in JAX."""
    xp = columns.__array_namespace__()
    x = columns[:, :, None]
    line = np.sqrt(3) * (2 * x - 1)
    parabola = np.sqrt(1.25) * (line**2 - 1)
    curves = xp.concat([line, parabola, np.sqrt(2) * xp.cos(x * FREQUENCIES)], axis=2)
    return Points(columns, curves.reshape(len(columns), -1))


class Kernel(NamedTuple):
    """The covariance function at given hyperparameters."""

    length_scales: Array  # (c,)
    matern: Array  # this and the rest are variances
    squared_exponential: Array
    curves: Array  # (c × curves,)

    def covariance(self, A: Points, B: Points) -> Array:
        """The (n, m) covariance of A with B."""
        distances = squared_distance(A.columns, B.columns, self.length_scales)
        return (
            self.matern * matern52(distances)
            + self.squared_exponential * jnp.exp(-distances / 2)
            + (A.curves * self.curves) @ B.curves.T
        )

    def variance(self, points: Points) -> Array:
        """The (m,) prior variance at the points."""
        return self.matern + self.squared_exponential + points.curves**2 @ self.curves


def make_kernel(h: Hyperparams, owners: Array) -> Kernel:
    """The kernel over columns, of which `owners` gives the parameter that each belongs to."""
    length_scales = h.length_scales[owners]
    relevance = length_scales**-2 / jnp.sum(length_scales**-2)
    spectrum = (1 + (FREQUENCIES * h.wave_scale) ** 2 / 5) ** -3  # that of a Matérn 5/2
    curves = jnp.concatenate([jnp.full(2, h.parabolas), h.waves * spectrum / jnp.sum(spectrum)])
    matern = h.joint / (1 + h.smoothness)
    return Kernel(length_scales, matern, h.joint - matern, jnp.outer(relevance, curves).ravel())
