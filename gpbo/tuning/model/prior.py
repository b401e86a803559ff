"""What the tuner believes about an objective before any result: a GP, with its hyperpriors.

The kernel is a sum of two parts that share one length scale for each parameter:

    joint     for any interaction of parameters: a squared exponential for the broad shape, and a
              Matérn 5/2, which may be finer, for ripples and steps on it
    additive  a curve for each parameter alone (a parabola and a few cosines), which carries what
              was learned about that parameter to corners of the space that no trial has visited

The data decide how much of each there is. Inputs lie in [0, 1] and values are standardized.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.distance import category_effects, mixed_squared_distance
from gpbo.core.hyperparameters import Hyperparameter
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.linalg import namespace
from gpbo.core.priors import Gamma, Normal, Prior
from gpbo.core.process import GP
from gpbo.core.warp import Warp
from gpbo.tuning.model.values import learnable_warp
from kernels import Kernel, matern52

FREQUENCIES = np.pi * np.arange(1, 13)
LENGTH_SCALE = 0.25  # times √d, as the distance between random points grows


class Stance(NamedTuple):
    """How readily a model takes the scatter of the results for structure."""

    noise: Gamma  # of the variance
    gain: Gamma | None  # of the whole kernel; None holds it at 1
    warp_reluctance: float


# A search loses little by chasing noise, and much by smoothing a narrow optimum away.
SEARCHING = Stance(Gamma(-0.1, 2.0), None, 0.3)
# A report must allow that there is nothing but noise, until the results show otherwise.
REPORTING = Stance(Gamma(0.4, 0.5), Gamma(0.3, 0.1), 1.0)


def prior_gp(
    is_choice: tuple[bool, ...],
    stance: Stance,
    u: np.ndarray | None = None,
    known_variance: float | None = None,
) -> GP:
    """The GP where a fit starts that has no earlier one, with a warp for any values u in [0, 1]."""

    def positive(start: Any, low: float, high: float, prior: Prior) -> Hyperparameter:
        return Hyperparameter(np.exp(start), np.exp(low), np.exp(high), prior)

    def log_normal(centre: float, spread: float, low: float, high: float) -> Hyperparameter:
        return positive(centre, low, high, Normal(centre, spread))

    scale = np.log(LENGTH_SCALE * np.sqrt(len(is_choice)))
    kernel = TunerKernel(
        joint=log_normal(0.0, 1.5, -9, 7),
        parabolas=log_normal(-1.0, 2.0, -12, 7),
        waves=log_normal(-1.0, 2.0, -12, 7),
        wave_scale=log_normal(-1.5, 0.7, -4, 1),
        smoothness=log_normal(0.0, 2.0, -6, 6),
        fineness=positive(0.7, 0, 4, Gamma(-0.8, 0.0)),  # the less detail, the likelier
        scales=positive(np.full(1 + len(is_choice), scale), -5, 5, _AlikeScales(scale)),
        gain=replace(positive(0.0, -9, 4, stance.gain or Gamma(0.0, 0.0)), free=bool(stance.gain)),
        is_choice=is_choice,
    )
    noise = positive(-4.0, -23, 1, stance.noise)
    if known_variance is not None:
        held = np.float64(known_variance)  # by its bounds too, which a warm start is clipped to
        noise = Hyperparameter(held, held, held, stance.noise, free=False)
    mean = Hyperparameter(0.0, -5.0, 5.0, Normal(0.0, 1.0), unit="location")
    warp = Warp() if u is None else learnable_warp(u, stance.warp_reluctance)
    return GP(Gaussian(noise), kernel, warp, mean)


def with_curves(rows: Any) -> Any:
    """Rows as the kernel reads them: followed by the additive part's basis functions.

    Each has unit variance over [0, 1]. They are slow to compute, so a fit does it once, in NumPy.
    """
    xp, x = namespace(rows), rows[:, :, None]
    line = np.sqrt(3) * (2 * x - 1)
    parabola = np.sqrt(1.25) * (line**2 - 1)
    curves = xp.concat([line, parabola, np.sqrt(2) * xp.cos(x * FREQUENCIES)], axis=2)
    return xp.concat([rows, curves.reshape(len(rows), curves.shape[1] * curves.shape[2])], axis=1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TunerKernel(Kernel):
    """A covariance between rows `with_curves`."""

    joint: Any  # this and the next two are variances
    parabolas: Any
    waves: Any
    wave_scale: Any  # the length scale of the cosines' spectrum
    smoothness: Any  # the odds of the squared exponential against the Matérn
    fineness: Any  # how many times shorter the Matérn's length scales are
    scales: Any  # what the length scales gather around, then each parameter's own
    gain: Any  # a factor on all the variances
    is_choice: tuple[bool, ...] = field(metadata={"static": True})

    def squared_distance(self, X1: Array, X2: Array) -> Array:
        """In length scales. Two options are √½ apart, about as far as two random numbers."""
        d, scales = len(self.is_choice), self.scales[1:] * np.sqrt(np.add(self.is_choice, 1.0))
        return mixed_squared_distance(X1[:, :d], X2[:, :d], scales, self.is_choice)

    def matrix(self, X1: Array, X2: Array) -> Array:
        d, squares = len(self.is_choice), self.squared_distance(X1, X2)
        joint, (curves, options) = self.gain * self.joint, self._additive_variances()
        matern = joint / (1 + self.smoothness)
        return (
            matern * matern52(squares * self.fineness**2)
            + (joint - matern) * jnp.exp(-squares / 2)
            + (X1[:, d:] * curves) @ X2[:, d:].T
            + category_effects(X1, X2, options, self.is_choice)
        )

    def diagonal(self, X: Array) -> Array:
        curves, options = self._additive_variances()
        return self.gain * self.joint + X[:, len(self.is_choice) :] ** 2 @ curves + jnp.sum(options)

    def _additive_variances(self) -> tuple[Array, Array]:
        """Of each curve of each number, and of each choice's options."""
        relevance = self.gain * self.scales[1:] ** -2 / jnp.sum(self.scales[1:] ** -2)
        spectrum = (1 + (FREQUENCIES * self.wave_scale) ** 2 / 5) ** -3  # that of a Matérn 5/2
        curves = jnp.append(jnp.full(2, self.parabolas), self.waves * spectrum / jnp.sum(spectrum))
        of_choices = relevance * np.array(self.is_choice, float)
        return jnp.outer(relevance - of_choices, curves).ravel(), of_choices * jnp.sum(curves)


class _AlikeScales(NamedTuple):
    """Length scales resemble each other, and together are about as rough as `centre`.

    Student-t tails let a few parameters matter much more or much less than is typical.
    """

    centre: Any

    def log_density(self, coordinates: Array) -> Array:
        typical, own = coordinates[0], coordinates[1:]
        overall = -0.5 * jnp.log(jnp.mean(jnp.exp(-2 * own)))
        deviations = (own - typical) / 0.7
        return -0.5 * (overall - self.centre) ** 2 - 2 * jnp.sum(jnp.log1p(deviations**2 / 3))
