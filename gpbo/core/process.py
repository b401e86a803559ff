"""The Gaussian process, and the rows that it is fitted to.

warp(y) = mean + f(x) + ε,    f ~ GP(0, kernel),    ε ~ N(0, noise(x) + a row's own variance)
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core.hyperparameters import resolved
from gpbo.core.kernel import Kernel
from gpbo.core.linalg import namespace, pad_rows, padded_size
from gpbo.core.noise import Noise
from gpbo.core.warp import Warp


class Rows(NamedTuple):
    """Observations, padded so that tables of nearly the same size share compiled code.

    `own_variance` is what is known of a row's noise beyond the noise model, and `own_shift` is
    added to its value. Both are on the modelled scale.
    """

    X: Array
    y: Array
    own_variance: Array
    mask: Array
    own_shift: Array

    @classmethod
    def padded(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        own_variance: Any = 0.0,
        size: int | None = None,
        own_shift: Any = 0.0,
    ) -> "Rows":
        """Pad with copies of a real row, at which any kernel and warp are sure to be finite."""
        index = np.arange(size or padded_size(len(y), per_doubling=16))
        real = np.minimum(index, len(y) - 1)
        variance, shift = (
            pad_rows(np.full(len(y), it, float), len(index)) for it in (own_variance, own_shift)
        )
        return cls(*jax.device_put((X[real], y[real], variance, index < len(y), shift)))


class Observed(NamedTuple):
    """Rows as a solver needs them: z ~ N(0, K + diag(noise))."""

    z: Array
    noise: Array
    log_jacobian: Array  # what turns the log density of z into that of y


class GP(NamedTuple):
    """The one model. Any of its numbers may be a `Hyperparameter`, until it is `resolved`."""

    noise: Noise
    kernel: Kernel
    warp: Warp = Warp()
    mean: Any = 0.0

    def settled(self) -> "GP":
        """The GP `resolved`, in arrays alone, so that equal structures share compiled code."""
        gp = jax.tree.map(np.asarray, resolved(self))
        return jax.tree.map(np.asarray, gp._replace(kernel=gp.kernel.expanded()))

    def observe(self, rows: Rows) -> Observed:
        """The rows on the modelled scale, in NumPy or in JAX."""
        warp = self.warp.calibrated(rows.y, rows.mask)
        noise = self.noise.at(rows.X) + rows.own_variance
        log_jacobian = (namespace(rows.y).log(warp.slope(rows.y)) * rows.mask).sum()
        z = warp.apply(rows.y) + rows.own_shift - self.mean
        return Observed(z * rows.mask, noise, log_jacobian)
