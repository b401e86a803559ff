"""The default kernel along time: a trend, a wandering level, swings, ripples and drifting cycles.

Every term is always there, and its prior lets it vanish (after Corani, Benavoli and Zaffalon,
2021). Other inputs get the default kernel of a table beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from gpbo.core.hyperparameters import Hyperparameter, Normal, Unit, resolved
from gpbo.core.kernel import Sum
from gpbo.core.state_space import Timeline
from gpbo.core.units import Column, sized
from gpbo.regression.beliefs import MayVanish, StudentT
from gpbo.regression.default_kernel import DefaultKernel
from gpbo.regression.periods import Season
from kernels import BaseKernel, Constant, Cycle, Kernel, Linear, Matern, Same, Step


class _Belief(NamedTuple):
    """A term's typical share of the variance, what it pays to vanish, and how long it remembers."""

    share: float
    cost: float
    length: float = 1.0  # in the unit that the term names
    length_spread: float = 1.0


# Chosen for forecasts of the development series in benchmarks/series/sets.py.
_TREND = _Belief(0.25, 0.5)
_LEVEL = _Belief(0.7, 0.75, 0.85, 0.7)
_SWINGS = _Belief(0.25, 0.7, 4.5, 0.75)
_RIPPLES = _Belief(0.03, 0.4, 2.5, 0.75)
_CYCLE = _Belief(0.09, 0.4)
_DRIFT = _Belief(0.17, 0.35, 12.0, 0.7)  # its share, like the next, is of the cycle's steady part
_WEEKDAYS = _Belief(0.3, 0.4)
_OFFSET = _Belief(0.5, 0.4)
_STEP = _Belief(1.0, 0.4)
_SMOOTHNESS = Normal(np.log(1.5), 0.55)
_WEEKDAY_HARMONICS = 12


class ForecastKernel(NamedTuple):
    """How the default kernel reads a table that runs along time."""

    timeline: Timeline
    columns: Sequence[Column]
    seasons: list[Season]
    periods_are_known: bool
    spacing: float  # between neighbouring times
    others: DefaultKernel | None

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        """The kernel for a target of this variance."""
        spread = columns[self.timeline.time].spread
        span = spread * 12**0.5
        trend = self._leaf(Linear(), variance=_may_vanish("slope", variance / spread**2, _TREND))
        level = self._wandering(0.5, variance, span, _LEVEL)
        swings = self._wandering(1.5, variance, np.sqrt(span * self.spacing), _SWINGS)
        ripples = self._wandering(0.5, variance, self.spacing, _RIPPLES)
        cycles = [self.cycle(season, variance) for season in self.seasons]
        terms = [trend, level, swings, ripples, *cycles]
        if self.timeline.series:
            # The series share a trend, a level and steady cycles, and each departs from those.
            same = _same_series(columns, self.timeline)
            offset = self._leaf(Constant(), variance=_may_vanish("variance", variance, _OFFSET))
            shared = [trend, level, *(cycle.leaves()[0] for cycle in cycles)]
            terms = [*shared, *(term * same for term in [offset, *terms])]
        others = self.others.learnable(columns, variance) if self.others else None
        return AlongTimeAndOthers(Sum.of(*terms), others, self.timeline)

    def cycle(self, season: Season, variance: float) -> Kernel:
        """A shape that repeats, part of which drifts. In a week, each day has its own shape too."""
        steady = self._leaf(Constant(variance=1.0, fixed=["variance"]))
        factor = steady + self._wandering(0.5, 1.0, season.period, _DRIFT)
        for day in self.seasons:
            if abs(season.period / day.period - 7) < 0.1:
                day = day._replace(harmonics=min(day.harmonics, _WEEKDAY_HARMONICS))
                factor += self._shape(day, 1.0, _WEEKDAYS)
                season = season._replace(harmonics=3)
        return self._shape(season, variance, _CYCLE) * factor

    def _shape(self, season: Season, variance: float, belief: _Belief) -> Kernel:
        fixed = ["period"] if self.periods_are_known else []
        return self._leaf(
            Cycle(period=season.period, harmonics=season.harmonics, fixed=fixed),
            variance=_may_vanish("variance", variance, belief),
            smoothness=sized("number", np.exp(_SMOOTHNESS.centre), prior=_SMOOTHNESS),
        )

    def _wandering(self, nu: float, variance: float, unit: float, belief: _Belief) -> Kernel:
        """It remembers at least one step, or it could pass for noise."""
        typical = max(unit * belief.length, self.spacing)
        prior = StudentT(np.log(typical), belief.length_spread)
        length = sized("length", typical, prior=prior, column=self.timeline.time)
        return self._leaf(
            Matern(nu=nu),
            variance=_may_vanish("variance", variance, belief),
            length_scale=replace(length, low=self.spacing),
        )

    def _leaf(self, leaf: BaseKernel, **beliefs: Hyperparameter) -> BaseKernel:
        return _along(leaf, self.columns, self.timeline, **beliefs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AlongTimeAndOthers(Kernel):
    """The terms along time, and the default kernel of any other inputs."""

    along: Kernel
    others: Kernel | None
    timeline: Timeline = field(metadata={"static": True})

    def with_term(self, term: Kernel) -> Self:
        """With one more."""
        return replace(self, along=self.along + term)

    def with_steps(
        self, times: Sequence[float], columns: Sequence[Column], variance: float
    ) -> Self:
        """With a jump at each of these times, in each series by an amount of its own."""
        kernel, size = self, _may_vanish("variance", variance, _STEP)
        for time in times:
            step: Kernel = _along(Step(at=time), columns, self.timeline, variance=size)
            if self.timeline.series:
                step *= _same_series(columns, self.timeline)
            kernel = kernel.with_term(step)
        return kernel

    def trimmed(self, negligible: float) -> Self:
        """Without the highest harmonics of each cycle, as far as their variance is negligible."""

        def trim(term: Kernel) -> Kernel:
            leaves, size = term.leaves(), 1.0
            for index, leaf in enumerate(leaves):
                if isinstance(leaf, Cycle):
                    beyond = size * np.cumsum(np.asarray(resolved(leaf).variances())[::-1])
                    leaves[index] = leaf.changed(harmonics=max(int(np.sum(beyond > negligible)), 1))
                    size = beyond[-1]  # a later cycle in the term is a factor of this one
            return term.with_leaves(iter(leaves))

        return replace(self, along=Sum.of(*map(trim, self.along.terms())))

    def expanded(self) -> Kernel:
        return self.along + self.others.expanded() if self.others else self.along

    def matrix(self, X1: Array, X2: Array) -> Array:
        return self.expanded().matrix(X1, X2)

    def diagonal(self, X: Array) -> Array:
        return self.expanded().diagonal(X)


def _along(
    leaf: BaseKernel, columns: Sequence[Column], timeline: Timeline, **beliefs: Hyperparameter
) -> BaseKernel:
    inputs = None if len(columns) == 1 else (columns[timeline.time].name,)
    return leaf.changed(inputs=inputs).with_hyperparameters(columns, 1).changed(**beliefs)


def _same_series(columns: Sequence[Column], timeline: Timeline) -> Kernel:
    return Same(inputs=[columns[k].name for k in timeline.series]).bound(columns)


def _may_vanish(unit: Unit, whole: float, belief: _Belief) -> Hyperparameter:
    return sized(unit, belief.share * whole, prior=MayVanish(belief.share * whole, belief.cost))
