"""What the tuner believes about an objective before any result: a kernel and its hyperpriors.

The kernel is a sum of two parts that share one length scale for each parameter:

    joint     a blend of Matérn 5/2 and squared exponential, for any interaction of parameters
    additive  a curve for each parameter alone (a parabola and a few cosines), which carries what
              was learned about that parameter to corners of the space that no trial has visited

The data decide how much of each there is. Inputs lie in [0, 1] and values are standardized.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernels import matern52, squared_distance

FREQUENCIES = np.pi * np.arange(1, 13)
LENGTH_SCALE = 0.25  # times √d, as the distance between random points grows


class Hyperparams(NamedTuple):
    """The fitted quantities. All but `mean` and `smoothness` are logarithms."""

    shifts: Array  # (2,) of the warp
    mean: Array
    noise: Array  # this and the next three are variances
    joint: Array
    parabolas: Array
    waves: Array
    wave_scale: Array  # the length scale of the cosines' spectrum
    smoothness: Array  # the logit of the squared exponential's share
    length_scales: Array  # (d,)


# The start, low and high of each scalar above, in order.
SCALARS = np.array(
    [
        (0.0, -5, 5),
        (-4.0, -23, 1),
        (0.0, -9, 7),
        (-1.0, -12, 7),
        (-1.0, -12, 7),
        (-1.5, -4, 1),
        (0.0, -6, 6),
    ]
)


def unpack(vector: Array) -> Hyperparams:
    """Name the entries of the optimizer's flat vector."""
    end = 2 + len(SCALARS)
    return Hyperparams._make([vector[:2], *vector[2:end], vector[end:]])


def initial_vector(shifts: np.ndarray, d: int) -> np.ndarray:
    """Where a fit starts when it has no earlier one to go by."""
    return np.r_[shifts, SCALARS[:, 0], np.full(d, np.log(LENGTH_SCALE * np.sqrt(d)))]


def vector_bounds(shift_bounds: np.ndarray, d: int) -> np.ndarray:
    """A (low, high) row for each entry of the vector."""
    return np.vstack([shift_bounds, SCALARS[:, 1:], np.tile([-5.0, 5.0], (d, 1))])


def log_prior(h: Hyperparams) -> Array:
    """The log density of the hyperparameters, up to a constant."""

    def normal(x: Array, centre: float, spread: float) -> Array:
        return -0.5 * ((x - centre) / spread) ** 2

    # Length scales gather around a common one. Student-t tails let an idle parameter go free.
    common = -0.5 * jnp.log(jnp.mean(jnp.exp(-2 * h.length_scales)))
    deviations = (h.length_scales - common) / 0.7
    return (
        normal(common, np.log(LENGTH_SCALE * np.sqrt(len(deviations))), 1.0)
        - 2 * jnp.sum(jnp.log1p(deviations**2 / 3))
        + 0.3 * jnp.sum(h.shifts)  # no warp without evidence
        - (0.1 * h.noise + 2 * jnp.exp(h.noise))  # nor any noise
        + normal(h.mean, 0.0, 1.0)
        + normal(h.joint, 0.0, 1.5)
        + normal(h.parabolas, -1.0, 2.0)
        + normal(h.waves, -1.0, 2.0)
        + normal(h.wave_scale, -1.5, 0.7)
        + normal(h.smoothness, 0.0, 2.0)
    )


def noise_variance(h: Hyperparams) -> Array:
    """The fitted noise, and just enough more to keep the factorization safe."""
    return jnp.exp(h.noise) + 1e-11 * (jnp.exp(h.joint) + jnp.exp(h.parabolas) + jnp.exp(h.waves))


class Points(NamedTuple):
    """Points as the kernel reads them."""

    columns: Array  # (n, c): a column for each number, and one for each option of a choice
    curves: Array  # (n, c × curves): the additive part's basis functions


def with_curves(columns: Array) -> Points:
    """Evaluate the basis functions, each of unit variance over [0, 1]. Keeps NumPy in NumPy."""
    xp = columns.__array_namespace__()
    x = columns[:, :, None]
    line = np.sqrt(3) * (2 * x - 1)
    parabola = np.sqrt(1.25) * (line**2 - 1)
    curves = xp.concat([line, parabola, np.sqrt(2) * xp.cos(x * FREQUENCIES)], axis=2)
    return Points(columns, curves.reshape(len(columns), -1))


def covariance(h: Hyperparams, owners: Array, A: Points, B: Points) -> tuple[Array, Array]:
    """The (n, m) covariance of A with B, and B's (m,) variance.

    `owners` gives the parameter that each column belongs to.
    """
    length_scales = jnp.exp(h.length_scales)[owners]
    distances = squared_distance(A.columns, B.columns, length_scales)
    share = jax.nn.sigmoid(h.smoothness)
    correlation = (1 - share) * matern52(distances) + share * jnp.exp(-distances / 2)

    relevance = length_scales**-2 / jnp.sum(length_scales**-2)
    spectrum = (1 + (FREQUENCIES * jnp.exp(h.wave_scale)) ** 2 / 5) ** -3  # that of Matérn 5/2
    curve_variances = jnp.concatenate(
        [jnp.full(2, jnp.exp(h.parabolas)), jnp.exp(h.waves) * spectrum / jnp.sum(spectrum)]
    )
    weights = jnp.outer(relevance, curve_variances).ravel()
    return (
        jnp.exp(h.joint) * correlation + (A.curves * weights) @ B.curves.T,
        jnp.exp(h.joint) + B.curves**2 @ weights,
    )
