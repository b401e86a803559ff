"""Automatic relevance determination (ARD), tied across the terms of a kernel.

One length scale for each input sets its weight in a plane, in a sum of curves and in a function
of all inputs, so that few rows have few numbers to learn. The data decide how much of each term
there is.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from gpbo.core.kernel import Kernel

_MOST_COSINES = 6000


def harmonics_for(n_inputs: int) -> int:
    """Of each input's curve. Among thousands of inputs, no rows could show the finer ones."""
    return int(np.clip(_MOST_COSINES // max(n_inputs, 1), 4, 12))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TiedARD(Kernel):
    """`templates` are a bound `Linear`, if any input is a number, an `Additive` and a `Matern`."""

    plane: Any  # this, `curves` and `joint` are the terms' variances
    curves: Any
    smoothness: Any  # of the curves
    joint: Any
    scales: Any
    spreads: Any  # the inputs' standard deviations
    templates: tuple[Any, ...]

    def expanded(self) -> Kernel:
        *linear, additive, matern = self.templates
        weights = (self.spreads / self.scales) ** 2
        weights = weights / weights.sum()
        is_category = np.array(additive.bound_levels) > 0
        # A category has no slope, so its effect takes the plane's share as well.
        effects = weights * (self.curves + self.plane * is_category.astype(float))
        kernel = additive.changed(variance=effects, smoothness=self.smoothness)
        kernel += matern.changed(variance=self.joint, length_scale=self.scales)
        slopes = (self.plane * weights / self.spreads**2)[~is_category]
        return linear[0].changed(variance=slopes) + kernel if linear else kernel

    def matrix(self, X1: Array, X2: Array) -> Array:
        return self.expanded().matrix(X1, X2)

    def diagonal(self, X: Array) -> Array:
        return self.expanded().diagonal(X)
