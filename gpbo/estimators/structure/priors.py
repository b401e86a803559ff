"""The GP that a fit starts from, with the priors of its hyperparameters."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from gpbo.core.hyperparameters import Hyperparameter, is_hyperparameter
from gpbo.core.likelihoods.classes import Classes
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.ordinal import OrderedClasses
from gpbo.core.priors import ARDPrior, Normal, StudentT
from gpbo.core.process import GP
from gpbo.core.units import sized
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.heteroscedasticity import homoscedastic
from gpbo.estimators.structure.interface import Structure
from gpbo.estimators.structure.target import Target

INTERCEPT_SCALE = 2.5  # of the log odds
_TYPICAL_NOISE = 0.1  # of the target's variance
_NOISE_SHAPE, _TRACE_OF_NOISE = 0.5, 1e-4
# Of a logarithm, around the user's value or else the typical one. The spectrum proposes periods.
_SCALES = {"variance": 2.0, "slope": 2.0, "share": 2.0, "number": 1.5}
_UNLIKE, _ROWS_FOR_A_SCALE = 0.7, 4


def prior_gp(problem: Problem, structure: Structure, target: Target) -> GP:
    """This kernel on this scale, at the user's values or else at typical ones."""
    settings, kernel = problem.settings, structure.learnable(problem.columns, target.variance)
    if problem.is_ordinal:
        order = problem.table.order
        below = np.cumsum(problem.counts[order] + 0.5)
        thresholds = ndtri(below[:-1] / below[-1]) * np.sqrt(target.variance + np.pi**2 / 3)
        mean = Hyperparameter(
            np.zeros(1), -np.inf, prior=Normal(0.0, INTERCEPT_SCALE), unit="location"
        )
        return with_priors(
            GP(OrderedClasses(order.argsort(), thresholds), kernel, mean=mean), problem
        )
    if problem.n_latents:
        logs = np.log(problem.counts + 0.5)
        usual = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        prior = StudentT(usual, INTERCEPT_SCALE)
        mean = Hyperparameter(usual, -np.inf, prior=prior, unit="location")
        return with_priors(GP(Classes(), kernel, mean=mean), problem)
    variance = sized(
        "noise",
        _TYPICAL_NOISE * target.variance,
        settings.noise_variance,
        free=not settings.fixed_noise,
        prior=None if settings.fixed_noise else _NoisePrior(target.variance),
    )
    if settings.adapts_noise and problem.is_mostly_tied:
        least = _TRACE_OF_NOISE * target.variance  # or the ties would be a spike of no width
        variance = replace(variance, low=np.minimum(least, variance.value))
    noise = Gaussian(variance)
    if settings.adapts_noise:
        noise = Gaussian(variance, homoscedastic(len(problem.columns)), structure.noise_scale)
    return with_priors(GP(noise, kernel, target.warp, target.mean), problem)


def with_priors(gp: GP, problem: Problem) -> GP:
    """A prior on each free hyperparameter that lacks one, or none for maximum likelihood."""

    def with_prior(node: Any) -> Any:
        if not isinstance(node, Hyperparameter):
            return node
        if problem.settings.inference == "max_likelihood" and node.unit != "location":
            return replace(node, prior=None)
        if node.prior is None and node.free is True and node.unit == "length":
            # With few rows for each input, some would fit the noise by luck if they were let.
            rows_each = len(problem) / node.value.size
            unlike = _UNLIKE * min(1.0, np.sqrt(rows_each / _ROWS_FOR_A_SCALE))
            return replace(node, prior=ARDPrior(np.log(node.value), unlike))
        if node.prior is None and node.free is True and node.unit in _SCALES:
            return replace(node, prior=Normal(np.log(node.value), _SCALES[node.unit]))
        return node

    return jax.tree.map(with_prior, gp, is_leaf=is_hyperparameter)


class _NoisePrior(NamedTuple):
    """Measurements are noisy, so only real evidence leads to interpolation.

    A simulator has no noise at all, so below a trace of it, less costs nothing more.
    """

    variance: Any  # of the target

    def log_density(self, coordinates: Array) -> Array:
        share = jnp.exp(coordinates) / self.variance
        return _NOISE_SHAPE * (jnp.log(share + _TRACE_OF_NOISE) - share)
