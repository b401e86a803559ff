"""How promising a point is: log expected improvement, or the user's own acquisition."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from gpbo.tuning.model import Model, predict
from kernels import squared_distance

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

    columns: np.ndarray
    failed: np.ndarray
    succeeded: np.ndarray
    length_scales: np.ndarray  # long for the parameters that have no bearing on failure
    caution: float  # how far below even the log odds of failure must stay


class Beliefs(NamedTuple):
    """A model of the objective and, once a trial has failed, the record of failures."""

    objective: Model
    failures: Failures | None


def cost(acquisition: Acquisition, beliefs: Beliefs, columns: Array) -> Array:
    """What the inner search minimizes at m points: the acquisition, plus a penalty for risk."""
    mean, stdev = predict(beliefs.objective, columns)
    values = jax.vmap(acquisition, in_axes=(None, 0, 0))(beliefs.objective.best, mean, stdev)
    if beliefs.failures is None:
        return values
    return values + _risk(beliefs.failures, columns)


def fingerprint(acquisition: Acquisition) -> str:
    """The program that the acquisition amounts to just now, its constants included.

    A compiled function keeps the values that it read when traced. This text changes when one of
    them does, such as a κ that the user decays, and so tells when to compile again.
    """
    try:
        # A new lambda, because JAX remembers the trace of any function that it has seen.
        program = jax.jit(lambda *args: acquisition(*args)).lower(*np.ones(3))
    except TypeError as error:
        raise TypeError(
            "The acquisition must be a function of (Ybest, mean, stdev) that JAX can "
            "differentiate: use jax.numpy and jax.scipy in place of NumPy, SciPy and math, and "
            f"jnp.where in place of `if`. Tracing it gave: {error}"
        ) from error
    if getattr(program.out_info, "shape", None) != ():
        raise TypeError("The acquisition must return one number for scalars (Ybest, mean, stdev).")
    return program.as_text()


def _risk(failures: Failures, columns: Array) -> Array:
    """A penalty for lying nearer to a failed trial than to a successful one.

    It starts as minus a log probability of success. That alone would lose, once little is left to
    gain elsewhere, to the large improvement that the objective's model may expect in a region of
    which it never learns anything. So at even odds, or sooner, it turns steep.
    """
    distances = squared_distance(columns, failures.columns, failures.length_scales) + 1e-20
    to_failure = jnp.min(distances, axis=1, where=failures.failed, initial=jnp.inf)
    to_success = jnp.min(distances, axis=1, where=failures.succeeded, initial=jnp.inf)
    log_odds = 2 * jnp.log(to_success / to_failure)
    excess = jnp.maximum(log_odds + failures.caution, 0.0)
    return 2 * jax.nn.softplus(log_odds) + FAILURE_AVERSION * excess


def _log_normal_density(z: Array) -> Array:
    return -0.5 * (z**2 + np.log(2 * np.pi))
