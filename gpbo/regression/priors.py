"""The GP that a fit starts from, and what is believed of it before the data speak."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.hyperparameters import Hyperparameter, Normal
from gpbo.core.noise import Noise
from gpbo.core.process import GP
from gpbo.core.units import Column, sized
from gpbo.regression.beliefs import StudentT
from gpbo.regression.problem import Problem
from gpbo.regression.spread import even_spread
from gpbo.regression.target import Target
from kernels import Kernel

_TYPICAL_NOISE = 0.1  # of the target's variance
_NOISE_SHAPE, _TRACE_OF_NOISE = 0.5, 1e-4
# Of a logarithm, around the user's value or else the typical one. The spectrum proposes periods.
_SPREADS = {"variance": 2.0, "slope": 2.0, "share": 2.0, "number": 1.5}
_OVERALL, _UNLIKE, _ROWS_FOR_A_SCALE = 0.8, 0.7, 4


class Structure(Protocol):
    """A user's kernel, or a default one as it reads a table."""

    def learnable(self, columns: Sequence[Column], variance: float, /) -> Kernel:
        """The kernel on these inputs, ready to be fitted to a target of this variance."""


def prior_gp(problem: Problem, kernel: Structure, target: Target) -> GP:
    """This kernel on this scale, at the user's values or else at typical ones."""
    settings = problem.settings
    variance = sized(
        "noise",
        _TYPICAL_NOISE * target.variance,
        settings.noise_variance,
        free=not settings.fixed_noise,
        prior=None if settings.fixed_noise else _SomeNoise(target.variance),
    )
    spread = even_spread(len(problem.columns)) if settings.adapts_noise else None
    learnable = kernel.learnable(problem.columns, target.variance)
    gp = GP(Noise(variance, spread), learnable, target.warp, target.mean)
    return with_priors(gp, len(problem.y), settings.inference)


def with_priors(gp: GP, n_rows: int, inference: str) -> GP:
    """A prior on each free hyperparameter that lacks one, or none for maximum likelihood."""

    def with_prior(node: Any) -> Any:
        if not isinstance(node, Hyperparameter):
            return node
        if inference == "max_likelihood" and node.unit != "location":
            return replace(node, prior=None)
        if node.prior is None and node.free is True and node.unit == "length":
            # With few rows for each input, some would fit the noise by luck if they were let.
            rows_each = n_rows / node.value.size
            unlike = _UNLIKE * min(1.0, np.sqrt(rows_each / _ROWS_FOR_A_SCALE))
            return replace(node, prior=_AlikeScales(np.log(node.value), unlike))
        if node.prior is None and node.free is True and node.unit in _SPREADS:
            return replace(node, prior=Normal(np.log(node.value), _SPREADS[node.unit]))
        return node

    return jax.tree.map(with_prior, gp, is_leaf=lambda node: isinstance(node, Hyperparameter))


class _SomeNoise(NamedTuple):
    """Measurements are noisy, so only real evidence leads to interpolation.

    A simulator has no noise at all, so below a trace of it, less costs nothing more.
    """

    variance: Any  # of the target

    def log_density(self, coordinates: Array) -> Array:
        share = jnp.exp(coordinates) / self.variance
        return _NOISE_SHAPE * (jnp.log(share + _TRACE_OF_NOISE) - share)


class _AlikeScales(NamedTuple):
    """Inputs matter about equally, and together vary about as fast as at the `centres`."""

    centres: Any
    unlike: Any

    def log_density(self, coordinates: Array) -> Array:
        own = coordinates - self.centres
        overall = -0.5 * jnp.log(jnp.mean(jnp.exp(-2 * own)))
        alike = StudentT(own.mean(), self.unlike).log_density(own)
        return alike + StudentT(0.0, _OVERALL).log_density(overall)
