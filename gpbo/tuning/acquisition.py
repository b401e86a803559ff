"""How promising a point is: log expected improvement, or the user's own acquisition."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from gpbo.core.compilation import fingerprint, tracing
from gpbo.core.conditioned import Conditioned
from gpbo.tuning.prior import TunerKernel, with_curves

Acquisition = Callable[[Array, Array, Array], Array]

FAILURE_AVERSION = 1e6  # log EI falls this low where a converged model expects nothing
_TAIL = -25.0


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


class Failures(NamedTuple):
    """Where trials failed and where they did not. Padding rows are neither."""

    rows: Array
    failed: np.ndarray
    succeeded: np.ndarray
    kernel: TunerKernel  # its length scales are long for parameters that have no bearing on failure
    caution: float  # how far below even the log odds of failure must stay


class Beliefs(NamedTuple):
    """A model of the objective and, once a trial has failed, the record of failures."""

    conditioned: Conditioned
    best: Array
    failures: Failures | None


def cost(acquisition: Acquisition, beliefs: Beliefs, rows: Array) -> Array:
    """What the inner search minimizes at m points: the acquisition, plus a penalty for risk."""
    mean, variance = beliefs.conditioned.moments(with_curves(rows))
    mean, stdev = beliefs.conditioned.gp.mean + mean, jnp.sqrt(variance + 1e-14)
    values = jax.vmap(acquisition, in_axes=(None, 0, 0))(beliefs.best, mean, stdev)
    return values if beliefs.failures is None else values + _risk(beliefs.failures, rows)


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


def _risk(failures: Failures, rows: Array) -> Array:
    """A penalty for lying nearer to a failed trial than to a successful one.

    It starts as minus a log probability of success. That alone would lose, once little is left to
    gain elsewhere, to the large improvement that the objective's model may expect in a region of
    which it never learns anything. So at even odds, or sooner, it turns steep.
    """
    distances = failures.kernel.squared_distance(rows, failures.rows) + 1e-20
    to_failure = jnp.min(distances, axis=1, where=failures.failed, initial=jnp.inf)
    to_success = jnp.min(distances, axis=1, where=failures.succeeded, initial=jnp.inf)
    log_odds = 2 * jnp.log(to_success / to_failure)
    excess = jnp.maximum(log_odds + failures.caution, 0.0)
    return 2 * jax.nn.softplus(log_odds) + FAILURE_AVERSION * excess


def _log_normal_density(z: Array) -> Array:
    return -0.5 * (z**2 + np.log(2 * np.pi))
