"""The monotone map from a target's values y to the values z that a Gaussian process models."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit

from gpbo.core.linalg import namespace

_MAX_EXPONENT = 300.0  # without a knee, a log-normal's moments would overflow far from the data


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Warp:
    """z = g(y − low + a) − g(high − y + b), for anchors (low, high) and shifts (a, b).

    g is the logarithm, or the square root if `root`: these are Tukey's folded powers. An infinite
    shift drops its term, and without either term z = y. So one program computes them all.

    knee:   beyond this y the warp goes on as a straight line, so that a wide interval for z does
            not become an absurd one for y. Predictions have one for each row.
    limits: what y can be. All values of z beyond a limit stand for the limit itself, which so has
            a probability of its own, as a count of zero does.
    """

    anchors: Any = (0.0, 0.0)
    shifts: Any = (np.inf, np.inf)
    root: Any = False
    knee: Any = np.inf
    limits: Any = (-np.inf, np.inf)

    @property
    def is_straight(self) -> bool:
        """Whether z = y within the limits."""
        return bool(np.isinf(self.shifts).all())

    @property
    def is_identity(self) -> bool:
        """Whether a Gaussian z is a Gaussian y."""
        return self.is_straight and bool(np.isinf(self.limits).all())

    @property
    def is_clipped(self) -> bool:
        """Whether z can pass a limit. A logarithm's pole is out of its reach."""
        is_pole = (np.asarray(self.shifts) == 0) & ~np.asarray(self.root)
        return bool(np.any(np.isfinite(self.limits) & ~is_pole))

    def calibrated(self, y: Any, mask: Any) -> Self:
        """The warp to use on these training values. A subclass may size itself by them."""
        return self

    def apply(self, y: Any) -> Any:
        """z at y."""
        z, slope = self._curve(y.clip(max=self.knee))
        return z + slope * (y - y.clip(max=self.knee))

    def slope(self, y: Any) -> Any:
        """dz/dy, which turns a density of z into one of y."""
        return self._curve(y.clip(max=self.knee))[1]

    def edges(self, y: np.ndarray, step: float) -> np.ndarray:
        """(2, ...): the range of z that gives y, rounded to this step. At a limit it is endless."""
        floor, ceiling = self.limits
        low, high = (self.apply(np.clip(y + it * step / 2, floor, ceiling)) for it in (-1, 1))
        return np.array([np.where(y <= floor, -np.inf, low), np.where(y >= ceiling, np.inf, high)])

    def invert(self, z: np.ndarray) -> np.ndarray:
        """y at z, in NumPy."""
        if np.isinf(self.knee).all():
            return self._uncurve(z).clip(*self.limits)
        z_knee, slope = self._curve(np.asarray(self.knee))
        y = self._uncurve(np.minimum(z, z_knee)) + np.maximum(z - z_knee, 0) / slope
        return y.clip(*self.limits)

    def _curve(self, y: Any) -> tuple[Any, Any]:
        xp = namespace(y)
        z, slope = 0.0, 0.0
        for sign, anchor, shift in zip((1, -1), self.anchors, self.shifts, strict=True):
            bent = xp.where(shift < np.inf, 1.0, 0.0)
            distance = xp.where(bent, sign * (y - anchor) + shift, 1.0)
            z += sign * bent * xp.where(self.root, xp.sqrt(distance), xp.log(distance))
            slope += bent / xp.where(self.root, 2 * xp.sqrt(distance), distance)
        return xp.where(slope == 0, y, z), xp.where(slope == 0, 1.0, slope)

    def _uncurve(self, z: np.ndarray) -> np.ndarray:
        (low, high), (a, b) = np.asarray(self.anchors), np.asarray(self.shifts)
        if self.is_straight:
            return z
        if np.isinf(a) or np.isinf(b):
            sign, pole = (1, low - a) if np.isinf(b) else (-1, high + b)
            if self.root:
                return pole + sign * np.maximum(sign * z, 0) ** 2
            return pole + sign * np.exp(np.minimum(sign * z, _MAX_EXPONENT))
        span = high - low + a + b
        if self.root:
            share = np.clip(z / np.sqrt(span), -1, 1)
            return low - a + span * (1 + share * np.sqrt(2 - share**2)) / 2
        return low - a + span * expit(z)
