"""A monotone map from an objective's values to values that a Gaussian process fits well.

    u       a value's place between the lowest (0) and the highest (1) seen
    z       log(u + a) − log(1 − u + b), standardized
    shifts  (a, b), fitted with the other hyperparameters

Large shifts give the identity. A small a is a shifted logarithm, for values that span many orders
of magnitude. A small b is its mirror image, for a narrow well in a wide plateau.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

IDENTITY_SHIFT = 5.0  # the slope then varies by under 1% over the values seen
CLIFF = 100.0


def cap_outliers(y: np.ndarray) -> np.ndarray:
    """Lower the few values that lie beyond a cliff, such as a penalty of 1e10, to its foot."""
    levels = np.unique(y)
    heights = levels / 2 - levels[0] / 2  # halved, since a difference of floats can overflow
    for k in range(max(3 * len(levels) // 4, 3), len(levels)):
        if heights[k] / CLIFF > heights[k - 1]:
            return np.minimum(y, levels[k - 1] + heights[k - 1])
    return y


def to_unit(y: np.ndarray) -> np.ndarray:
    """u for each value; zeros if they are all equal."""
    heights = y / 2 - y.min() / 2
    return heights / (heights.max() or 1.0)


def shift_bounds(u: np.ndarray) -> np.ndarray:
    """A (low, high) row for the logarithm of each shift.

    A shift stays above a tenth of the nearest quartile, or it would single out a few values.
    """
    levels = np.unique(u)
    if len(levels) < 3:
        return np.log(np.full((2, 2), IDENTITY_SHIFT))
    quartile = len(levels) // 4 + 1
    smallest = np.maximum(0.1 * np.array([levels[quartile], 1 - levels[-1 - quartile]]), 1e-100)
    return np.log(np.column_stack([smallest, [IDENTITY_SHIFT, IDENTITY_SHIFT]]))


def without_extremes(u: np.ndarray) -> np.ndarray:
    """u with its lowest and highest values moved to their neighbours, for the Jacobian.

    The ends of the warp are set by those very values, so its slope there grows without limit as a
    shift shrinks. Counting that slope would be spurious evidence for a warp.
    """
    levels = np.unique(u)
    return np.clip(u, levels[1], levels[-2]) if len(levels) > 2 else u


class Warp(NamedTuple):
    """The map from u to z."""

    a: Array
    b: Array
    centre: Array
    spread: Array

    def apply(self, u: Array) -> Array:
        """z at u."""
        return (jnp.log(u + self.a) - jnp.log(1 - u + self.b) - self.centre) / self.spread

    def log_slope(self, u: Array) -> Array:
        """log dz/du."""
        return jnp.log((1 / (u + self.a) + 1 / (1 - u + self.b)) / self.spread)

    def invert(self, z: np.ndarray) -> np.ndarray:
        """u at z, in NumPy."""
        a, b, centre, spread = map(float, self)
        return (1 + a + b) * expit(centre + spread * z) - a


def standardizing_warp(shifts: Array, u: Array, mask: Array) -> Warp:
    """The warp with these shifts that gives the unmasked u a mean of 0 and a variance of 1."""
    a, b = shifts
    raw = jnp.log(u + a) - jnp.log(1 - u + b)
    centre = jnp.mean(raw, where=mask)
    return Warp(a, b, centre, jnp.sqrt(jnp.mean((raw - centre) ** 2, where=mask) + 1e-20))
