"""How promising a point is: what it may gain, times its chances of success and within the limits.

All in logarithms, so that the cost keeps a slope where any of these underflows.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, log_ndtr

from gpbo.core.compilation import fingerprint, tracing
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.tuning.model.inputs import Tagged
from gpbo.tuning.model.success import success_score
from gpbo.tuning.model.surrogate import Extent
from gpbo.tuning.search.hypervolume import Front, expected_hypervolume_gain

Acquisition = Callable[[Array, Array, Array], Array]

CURIOSITY = 1e-4  # the gain from a success, for each standard deviation that it resolves

_TAIL = -25.0
_NARROWEST = 1e-4  # standard deviations; a narrower tent is lost to rounding
_FARTHEST = 1e6  # standard deviations; beyond that the slope of log Φ is lost to rounding


def log_ei_acquisition(Ybest: Array, mean: Array, stdev: Array) -> Array:
    """−log of the expected improvement, which keeps a slope where the improvement underflows."""
    z = (Ybest - mean) / stdev
    # Each branch gets only arguments that it can take, or its NaN would leak into the gradient.
    near, far = jnp.where(z > _TAIL, z, _TAIL), jnp.where(z > _TAIL, _TAIL, z)
    # φ(z) + zΦ(z), as written.
    direct = jnp.log(jnp.exp(_log_normal_density(near)) + near * erfc(-near / np.sqrt(2)) / 2)
    # Far below zero those terms cancel and then underflow; their sum is φ(z)/z² (1 − 3/z² + ...).
    t = far**-2
    series = _log_normal_density(far) + jnp.log(t * (1 - 3 * t + 15 * t**2 - 105 * t**3))
    return -jnp.log(stdev) - jnp.where(z > _TAIL, direct, series)


def log_ei_of_distance(nearest: Array, miss: Array, stdev: Array) -> Array:
    """−log E (nearest − |miss + stdev ε|)₊. That tent is a second difference of three ramps."""
    nearest = jnp.maximum(nearest, _NARROWEST * stdev)
    upper, middle, lower = (
        log_ei_acquisition(side * nearest, jnp.abs(miss), stdev) for side in (1, 0, -1)
    )
    share = 1 - 2 * jnp.exp(upper - middle) + jnp.exp(upper - lower)
    return upper - jnp.log(jnp.maximum(share, 1e-300))


def log_ei_above_floor(Ybest: Array, floor: Array, mean: Array, stdev: Array) -> Array:
    """−log E (Ybest − max(y, floor))₊. At the floor, it ranks by the chance of getting there."""
    whole = log_ei_acquisition(jnp.maximum(Ybest, floor + _NARROWEST), mean, stdev)
    beneath = log_ei_acquisition(floor, mean, stdev)
    return whole - jnp.log(jnp.maximum(-jnp.expm1(whole - beneath), 1e-300))


class Posteriors(NamedTuple):
    """All that the cost of a point depends on, in warped units. None stands for an absent part."""

    extent: Extent | Tagged
    outcomes: Conditioned  # one for each, stacked along a first axis
    incumbent: Array | Front  # the best so far, of one objective or of several
    bounds: Any = None  # (2, outcomes)
    gain_weight: float = 1.0  # 0 while no result is within the limits, when they alone count
    success: Conditioned | None = None
    caution: float = 1.0  # the power to which the chance of success is raised
    targets: Any = None  # (objectives,) NaN for one without; the incumbent is then a distance
    floor: Any = None  # the least that a lone objective can be


def cost(acquisition: Acquisition, posteriors: Posteriors, rows: Array) -> Array:
    """What the inner search minimizes, at m points."""
    points, incumbent = posteriors.extent.points(rows), posteriors.incumbent
    mean, variance = jax.vmap(Conditioned.moments, (0, None))(posteriors.outcomes, points)
    mean, stdev = posteriors.outcomes.gp.mean[:, None] + mean, jnp.sqrt(variance + 1e-14)
    if isinstance(incumbent, Front):
        total = -jnp.log(expected_hypervolume_gain(incumbent, mean, stdev, posteriors.targets))
    elif posteriors.targets is not None:
        total = log_ei_of_distance(incumbent, mean[0] - posteriors.targets[0], stdev[0])
    elif posteriors.floor is not None and acquisition is log_ei_acquisition:
        total = log_ei_above_floor(incumbent, posteriors.floor, mean[0], stdev[0])
    else:
        total = jax.vmap(acquisition, in_axes=(None, 0, 0))(incumbent, mean[0], stdev[0])
    if posteriors.bounds is not None:
        low, high = (posteriors.bounds[:, :, None] - mean) / stdev
        total = posteriors.gain_weight * total - jnp.sum(log_chance_between(low, high), axis=0)
    if posteriors.success is not None:
        # Any success teaches a little, which in the end is worth more than another try at an edge.
        total = -jnp.logaddexp(-total, jnp.log(CURIOSITY * stdev[0]))
        score = success_score(posteriors.success.gp, *posteriors.success.moments(points))
        total -= posteriors.caution * log_ndtr(score)
    return total


def log_chance_between(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low)), mirrored where need be into the lower tail, which is accurate."""
    ends = jnp.stack([jnp.minimum(low, -high), jnp.minimum(high, -low)])
    lower, upper = log_ndtr(jnp.clip(ends, -_FARTHEST, _FARTHEST))
    return upper + jnp.log(1e-300 - jnp.expm1(lower - upper))


def revision_of(acquisition: Acquisition) -> Hashable:
    """What changes when a user's acquisition does, as when it reads a κ that the user decays."""

    def probe(*scalars: Array) -> tuple[Array, Array]:
        if jnp.shape(acquisition(*scalars)) != ():
            raise TypeError("it must return one number")
        return jax.jvp(acquisition, scalars, scalars)

    try:
        with tracing("it"):
            return fingerprint(probe, *np.ones(3))
    except TypeError as error:
        raise TypeError(
            f"The acquisition must be a JAX function of scalars (Ybest, mean, stdev): {error}"
        ) from error


def _log_normal_density(z: Array) -> Array:
    return -0.5 * (z**2 + np.log(2 * np.pi))
