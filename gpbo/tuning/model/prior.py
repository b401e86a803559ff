"""The tuner's GP before any result, with its hyperpriors, for standardized values on [0, 1]ᵈ.

Its kernel is the estimators' default with two more terms, which an optimum needs and a table does
not. A parabola in each parameter carries a bowl to corners that no trial has visited. A squared
exponential takes the broad shape, so that the Matérn is free to be finer, for ripples and steps.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.ard import TiedARD, harmonics_for
from gpbo.core.hyperparameters import Hyperparameter, resolved
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.priors import ARDPrior, Gamma, Normal, Prior, StudentT
from gpbo.core.process import GP
from gpbo.core.units import Column
from gpbo.core.warp import Warp
from gpbo.tuning.model.in_context import NO_TERMS, Terms
from gpbo.tuning.model.values import learnable_warp
from kernels import Additive, Kernel, Linear, Stationary, matern52, parameter

LENGTH_SCALE = 0.25  # of a number, times √d, as the distance between random points grows


class Hyperpriors(NamedTuple):
    """How readily a model takes the scatter of the results for structure."""

    noise: Gamma  # of the variance
    gain: Gamma | None  # of the whole kernel; None holds it at 1
    warp_reluctance: float
    least_decay: float  # of the correlation from one checkpoint of a learning curve to the next


# A search loses little by chasing noise, and much by smoothing a narrow optimum away.
SEARCHING = Hyperpriors(Gamma(-0.1, 2.0), None, 0.3, 1e-6)
# A report must allow that there is nothing but noise, until the results show otherwise. So must the
# model of success, or a few failures by chance would wall off the optimum. Only good trials
# run to their end, so however closely their ends follow their curves, those of the rest may not.
SCEPTICAL = Hyperpriors(Gamma(0.4, 0.5), Gamma(0.3, 0.1), 1.0, 0.03)


def prior_gp(
    is_choice: tuple[bool, ...],
    priors: Hyperpriors,
    u: np.ndarray | None = None,
    known_variance: float | None = None,
    terms: Terms = NO_TERMS,
) -> GP:
    """The GP where a fit starts that has no earlier one, with a warp for any values u in [0, 1]."""
    noise = _positive(-4.0, -23, 1, priors.noise)
    if known_variance is not None:
        floor = np.float64(known_variance)  # it is believed, until the results scatter more
        noise = replace(noise, value=floor, low=floor, prior=StudentT(np.log(floor), 0.7))
    mean = Hyperparameter(0.0, -5.0, 5.0, Normal(0.0, 1.0), unit="location")
    warp = Warp() if u is None else learnable_warp(u, priors.warp_reluctance)
    kernel = prior_kernel(is_choice, priors.gain)
    kernel = terms.added_to(kernel, len(is_choice), priors.least_decay)
    return GP(Gaussian(noise), kernel, warp, mean)


@lru_cache(maxsize=8)
def prior_kernel(is_choice: tuple[bool, ...], gain: Gamma | None) -> "TunerKernel":
    """For these numbers and choices. Two options are √½ apart, about like two random numbers."""
    spreads = np.sqrt(np.add(is_choice, 1) / 12)
    columns = [Column(k, 0.5, spreads[k], int(it)) for k, it in enumerate(is_choice)]
    numbers = [column.name for column in columns if not column.n_levels]
    scales = np.log(LENGTH_SCALE * spreads * np.sqrt(12 * len(spreads)))
    plane: list[Any] = (
        [Linear(inputs=numbers), Parabolas(inputs=numbers, center=1 / 12)] if numbers else []
    )
    terms = [*plane, Additive(harmonics=harmonics_for(len(columns))), Rippled()]
    *plane, curves, joint = (resolved(term.learnable(columns)) for term in terms)
    return TunerKernel(
        plane=_log_normal(-1.0, 2.0),
        curves=_log_normal(-1.0, 2.0),
        smoothness=_log_normal(-0.3, 0.7),
        joint=_log_normal(-0.7, 1.8),
        scales=_positive(scales, -5, 5, ARDPrior(scales)),
        spreads=spreads,
        templates=(*plane[:1], curves, joint),
        broad=_log_normal(-0.7, 1.8),
        fineness=_positive(0.7, 0, 4, Gamma(-0.8, 0.0)),  # the less detail, the likelier
        gain=replace(_positive(0.0, -9, 4, gain or Gamma(0.0, 0.0)), free=bool(gain)),
        parabolas=tuple(plane[1:]),
    )


class Parabolas(Linear):
    """A plane in each (x − ½)², which over [0, 1] has a mean of 1/12, and 1/15 of x's variance."""

    def chosen_inputs(self, X: Array) -> Array:
        return (super().chosen_inputs(X) - 0.5) ** 2


class Rippled(Stationary):
    """A squared exponential with a `share` of a finer Matérn, which reuses its distances."""

    share: Any = parameter()
    fineness: Any = parameter()

    def correlation(self, squared_distance: Array) -> Array:
        fine = matern52(squared_distance * self.fineness**2)
        return self.share * fine + (1 - self.share) * jnp.exp(-squared_distance / 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TunerKernel(TiedARD):
    """Its joint term is `Rippled`, in which `joint` is the Matérn's variance."""

    broad: Any  # the squared exponential's variance
    fineness: Any  # how many times shorter the Matérn's length scales are
    gain: Any  # a factor on all the variances
    parabolas: tuple[Any, ...]  # their template, if any parameter is a number

    def expanded(self) -> Kernel:
        tied: Any = super().expanded()
        *terms, joint = tied.terms()
        whole = self.joint + self.broad
        terms += [joint.changed(variance=whole, share=self.joint / whole, fineness=self.fineness)]
        terms += [it.changed(variance=15 * terms[0].variance) for it in self.parabolas]
        return tied.of(*(term.changed(variance=self.gain * term.variance) for term in terms))


def _positive(log_start: Any, low: float, high: float, prior: Prior) -> Hyperparameter:
    return Hyperparameter(np.exp(log_start), np.exp(low), np.exp(high), prior)


def _log_normal(centre: float, scale: float) -> Hyperparameter:
    return _positive(centre, centre - 11, centre + 8, Normal(centre, scale))
