"""A monotone map from an objective's values to values that a Gaussian process fits well.

    u       a value's place between the lowest (0) and the highest (1) seen
    z       log(u + a) − log(1 − u + b), standardized
    shifts  (a, b), fitted with the other hyperparameters

Large shifts give the identity. A small a is a shifted logarithm, for values that span many orders
of magnitude. A small b is its mirror image, for a narrow well in a wide plateau.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from gpbo.core.hyperparameters import Hyperparameter
from gpbo.core.priors import Gamma
from gpbo.core.warp import Warp

IDENTITY_SHIFT = 5.0  # the slope then varies by under 1% over the values seen
CLIFF = 100.0


def cap_outliers(y: np.ndarray) -> np.ndarray:
    """Lower the few values that lie beyond a cliff, such as a penalty of 1e10, to its foot."""
    levels = np.unique(y)
    rises = levels / 2 - levels[0] / 2  # halved, since a difference of floats can overflow
    for k in range(max(3 * len(levels) // 4, 3), len(levels)):
        if rises[k] / CLIFF > rises[k - 1]:
            return np.minimum(y, levels[k - 1] + rises[k - 1])
    return y


class Units(NamedTuple):
    """The straight line between an outcome's own units and u."""

    origin: float
    half: float  # of the change that takes u from 0 to 1; 0 for a constant

    @classmethod
    def spanning(cls, y: np.ndarray) -> "Units":
        """Those in which the values run from 0 to 1."""
        return cls(y.min(), y.max() / 2 - y.min() / 2)

    def to_unit(self, y: Any) -> Any:
        """u at y."""
        return (y / 2 - self.origin / 2) / (self.half or 1.0)

    def from_unit(self, u: Any) -> Any:
        """y at u."""
        return 2 * (self.origin / 2 + self.half * u)


def extended(warp: Warp, u: np.ndarray) -> np.ndarray:
    """z at any u: beyond the values seen, where the warp has its poles, it goes on straight."""
    seen = u.clip(0, 1)
    return warp.apply(seen) + warp.slope(seen) * (u - seen)


def learnable_warp(u: np.ndarray, reluctance: float) -> Warp:
    """The warp of these values, which pays `reluctance` nats for each e-fold off a shift."""
    levels = np.unique(u)
    smallest = np.full(2, IDENTITY_SHIFT)
    if len(levels) > 2:
        # A shift stays above a tenth of the nearest quartile, or the likelihood would single out a
        # few values: the slope at an end grows without limit as its shift shrinks.
        quartile = len(levels) // 4 + 1
        smallest = np.maximum(0.1 * np.array([levels[quartile], 1 - levels[-1 - quartile]]), 1e-100)
    start = np.maximum([np.median(u), 1 - np.median(u)], smallest)
    shifts = Hyperparameter(start, smallest, IDENTITY_SHIFT, Gamma(reluctance, 0.0))
    return StandardizingWarp(anchors=np.array([0.0, 1.0]), shifts=shifts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StandardizingWarp(Warp):
    """Gives the training values a mean of 0 and a variance of 1, whatever its shifts."""

    centre: Any = 0.0
    std: Any = 1.0

    def calibrated(self, y: Any, mask: Any) -> Self:
        raw = super().apply(y)
        centre = raw.mean(where=mask)
        std = (((raw - centre) ** 2).mean(where=mask) + 1e-20) ** 0.5
        return replace(self, centre=centre, std=std)

    def apply(self, y: Any) -> Any:
        return (super().apply(y) - self.centre) / self.std

    def slope(self, y: Any) -> Any:
        return super().slope(y) / self.std

    def invert(self, z: np.ndarray) -> np.ndarray:
        return super().invert(self.centre + self.std * z)
