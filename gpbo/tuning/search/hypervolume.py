"""The volume that a new result is expected to add to what the results so far beat.

The room that nothing beats yet, up to a reference point, is cut into boxes. A result y adds
∏ₖ (upperₖ − max(lowerₖ, yₖ))₊ from each. The objectives are independent, so the expectation is a
product too, and each factor is ∫ P(yₖ < t) dt across the box (Yang et al., 2019).

Posteriors are taken as Student's t with four degrees of freedom: a front always has a small, sure
gain to offer, for which a Gaussian would pass over a better front where it wrongly expects none.
They are in warped units, while volume counts in the objectives' own. Between two neighbouring
corners the warp is taken as straight.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.linalg import pad_rows, padded_size
from gpbo.core.warp import Warp
from gpbo.tuning.goal import is_unbeaten
from gpbo.tuning.model.values import extended

MARGIN = 0.5  # of the front's extent, by which the reference point lies beyond it
MOST_BOXES = 4096


class Front(NamedTuple):
    """The unbeaten room, padded. Corner 0 of each objective is its floor."""

    edges: Any  # (objectives, corners), rising, in warped units
    slopes: Any  # own units for each warped one, in the cell above each edge
    lower: Any  # (objectives, boxes), as numbers of corners
    upper: Any

    def doubting_records(self, ties: np.ndarray) -> "Front":
        """The room beyond each objective's best counts for less, the more results tie with that.

        Ties suggest a floor, such as no errors or the smallest size. A GP cannot see one, and would
        keep offering a sliver beneath it, at any cost in the other objectives.
        """
        slopes = self.slopes.copy()
        slopes[:, 0] /= ties**2
        return self._replace(slopes=slopes)


def front_of(z: np.ndarray, floors: np.ndarray, worst: np.ndarray, warps: Sequence[Warp]) -> Front:
    """For (n, objectives) results, and each objective's floor and worst value, in warped units."""
    z = z.clip(floors)
    z = np.unique(z[is_unbeaten(z)], axis=0)
    edges, slopes = [], []
    for warp, column, floor, top in zip(warps, np.sort(z, axis=0).T, floors, worst, strict=True):
        u = warp.invert(column)
        # A front of few points says little of how far it reaches, so the other results count too.
        margin = MARGIN * (u[-1] - u[0]) + max(warp.invert(top) - u[-1], 0.0) / len(u) ** 2
        reference = np.array([u[-1] + margin + 1e-9])
        u, column = np.r_[u, reference], np.r_[column, extended(warp, reference).clip(column[-1])]
        edges.append(np.r_[floor, column])
        steps = np.diff(u) / np.maximum(np.diff(column), 1e-12)
        slopes.append(np.r_[1 / warp.slope(u[:1].clip(0, 1)), steps])
    lower, upper = unbeaten_boxes(1 + np.argsort(np.argsort(z, axis=0), axis=0))
    n_corners = padded_size(len(z) + 2, 64)
    n_boxes = padded_size(len(lower), 4 ** (len(warps) + 1))
    return Front._make(
        [pad_rows(np.transpose(array), n_corners).T for array in (edges, slopes)]
        + [pad_rows(corners, n_boxes).T for corners in (lower, upper)]
    )


def unbeaten_boxes(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of disjoint boxes that fill what (n, objectives) ranks, from 1, do not beat."""
    n, m = ranks.shape
    lower, upper = np.zeros((1, m), int), np.full((1, m), n + 1)
    for point in ranks[np.argsort(ranks[:, 0])]:
        is_cut = (upper > point).all(axis=1)
        low, high = lower[is_cut], upper[is_cut]
        lowers, uppers = [lower[~is_cut]], [upper[~is_cut]]
        for k in range(m):  # peel off what lies below the point in each objective in turn
            has_slice = low[:, k] < point[k]
            lowers.append(low[has_slice])
            uppers.append(np.where(np.arange(m) == k, point, high[has_slice]))
            low[:, k] = np.maximum(low[:, k], point[k])
        lower, upper = np.vstack(lowers), np.vstack(uppers)
    largest = np.argsort(-np.prod(upper - lower, axis=1, dtype=float))[:MOST_BOXES]
    return lower[largest], upper[largest]


def _shortfall(z: Array) -> Array:
    """The integral of the t's distribution function, (z + √(z² + 4))² / 4√(z² + 4), stably."""
    return jnp.exp(2 * jnp.arcsinh(z / 2)) / jnp.sqrt(z**2 + 4)


def expected_hypervolume_gain(
    front: Front, mean: Array, stdev: Array, targets: Any = None
) -> Array:
    """At m points, from the (outcomes, m) posterior moments there, objectives first.

    Where `targets` has a number for an objective, the front is of the distance from it.
    """
    count = len(front.edges)
    mean, stdev = mean[:count, None], stdev[:count, None]
    edges = front.edges[:, :, None]
    below = stdev * _shortfall((edges - mean) / stdev)
    if targets is not None:
        miss = jnp.abs(mean - jnp.nan_to_num(targets)[:, None, None])
        upper, middle, lower = (_shortfall((side * edges - miss) / stdev) for side in (1, 0, -1))
        has_target = jnp.isfinite(targets)[:, None, None]
        below = jnp.where(has_target, stdev * (upper - 2 * middle + lower), below)
    cells = front.slopes[:, :-1, None] * jnp.diff(below, axis=1)
    reached = jnp.pad(jnp.cumsum(cells, axis=1), ((0, 0), (1, 0), (0, 0)))
    volumes: Any = 1.0
    for k in range(count):
        volumes *= jnp.maximum(reached[k][front.upper[k]] - reached[k][front.lower[k]], 0.0)
    return jnp.sum(volumes, axis=0) + 1e-300
