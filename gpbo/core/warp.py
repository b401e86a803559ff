"""The monotone map from a target's values y to the values z that a Gaussian process models."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

_MAX_EXPONENT = 300.0  # far from the data, a log-normal's moments would overflow


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Warp:
    """z = log(y − low + a) − log(high − y + b), for anchors (low, high) and shifts (a, b).

    An infinite shift drops its term, and without either term z = y. So one program computes the
    identity, the logarithm, its mirror image and the logit.
    """

    anchors: Any = (0.0, 0.0)
    shifts: Any = (np.inf, np.inf)

    @property
    def is_identity(self) -> bool:
        """Whether a Gaussian z is a Gaussian y."""
        return bool(np.isinf(self.shifts).all())

    def calibrated(self, y: Any, mask: Any) -> Self:
        """The warp to use on these training values. A subclass may size itself by them."""
        return self

    def apply(self, y: Any) -> Any:
        """z at y."""
        xp, (above, below), bent = self._distances(y)
        return xp.where(bent[0] | bent[1], xp.log(above) - xp.log(below), y)

    def slope(self, y: Any) -> Any:
        """dz/dy, which turns a density of z into one of y."""
        xp, (above, below), bent = self._distances(y)
        return xp.where(bent[0] | bent[1], bent[0] / above + bent[1] / below, 1.0)

    def invert(self, z: np.ndarray) -> np.ndarray:
        """y at z, in NumPy."""
        (low, high), (a, b) = np.asarray(self.anchors), np.asarray(self.shifts)
        if np.isinf(b):
            return z if np.isinf(a) else low - a + np.exp(np.minimum(z, _MAX_EXPONENT))
        if np.isinf(a):
            return high + b - np.exp(np.minimum(-z, _MAX_EXPONENT))
        return low - a + (high - low + a + b) * expit(z)

    def _distances(self, y: Any) -> tuple[Any, list[Any], list[Any]]:
        """How far y is from each pole, or 1 where there is none."""
        xp = jnp if isinstance(y, jax.Array) else np
        gaps, bent = [y - self.anchors[0], self.anchors[1] - y], [s < np.inf for s in self.shifts]
        return xp, [xp.where(bent[k], gaps[k] + self.shifts[k], 1.0) for k in range(2)], bent
