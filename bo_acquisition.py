"""How promising a point is: log expected improvement, or the user's own acquisition."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, log_ndtr

from bo_model import Columns, Model, predict
from bo_prior import noise_variance
from gp_linalg import pad_rows

Acquisition = Callable[[Array, Array, Array], Array]

BATCH = 512  # rows are scored in batches of one size, which needs one compilation
FAILURE_AVERSION = 2.0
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


class Cost:
    """What the inner search minimizes: the acquisition, plus a penalty where trials fail.

    `failures` models a value of 1 at each failed trial and 0 at the others.
    """

    def __init__(
        self,
        columns: Columns,
        objective: Model,
        failures: Model | None,
        acquisition: Acquisition | None,
    ) -> None:
        self._columns = columns
        self._models = (objective, failures)
        self._values: Callable[..., Array] = _default_values
        self._values_and_slopes: Callable[..., tuple[Array, Array]] = _default_values_and_slopes
        if acquisition is not None:
            # Never compiled: that would freeze whatever it reads, such as a κ that the user decays.
            self._values = partial(_values, acquisition)
            self._values_and_slopes = partial(_values_and_slopes, acquisition)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The (m,) cost of any number of rows."""
        columns = self._columns(rows)
        batches = (pad_rows(columns[k : k + BATCH], BATCH) for k in range(0, len(rows), BATCH))
        return np.concatenate([self._values(*self._models, b) for b in batches])[: len(rows)]

    def with_slopes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (m,) cost and its (m, d) gradient, whose entries for choices mean nothing."""
        values, slopes = self._values_and_slopes(*self._models, self._columns(rows))
        return np.asarray(values), np.asarray(slopes)[:, self._columns.first]


def _log_normal_density(z: Array) -> Array:
    return -0.5 * (z**2 + np.log(2 * np.pi))


@jax.jit
def _outlook(objective: Model, failures: Model | None, columns: Array) -> tuple[Array, ...]:
    """The objective's mean and standard deviation, and the log probability of success."""
    mean, stdev = predict(objective, columns)
    if failures is None:
        return mean, stdev, jnp.zeros_like(mean)
    level, doubt = predict(failures, columns)
    doubt = jnp.sqrt(doubt**2 + noise_variance(failures.hyperparams))
    return mean, stdev, log_ndtr((failures.warp.apply(jnp.array(0.5)) - level) / doubt)


def _values(
    acquisition: Acquisition, objective: Model, failures: Model | None, columns: Array
) -> Array:
    mean, stdev, log_success = _outlook(objective, failures, columns)
    values = jax.vmap(acquisition, in_axes=(None, 0, 0))(objective.best, mean, stdev)
    return values.reshape(mean.shape) - FAILURE_AVERSION * log_success


def _values_and_slopes(
    acquisition: Acquisition, objective: Model, failures: Model | None, columns: Array
) -> tuple[Array, Array]:
    # Each value depends on its own row alone, so one backward pass gives every gradient.
    values, pull_back = jax.vjp(partial(_values, acquisition, objective, failures), columns)
    return values, pull_back(jnp.ones_like(values))[0]


_default_values = jax.jit(partial(_values, log_ei_acquisition))
_default_values_and_slopes = jax.jit(partial(_values_and_slopes, log_ei_acquisition))
