"""The default kernel along time: a trend, a wandering level, swings, ripples and drifting cycles.

Every term is always there, and its prior lets it vanish (after Corani, Benavoli and Zaffalon,
2021). Other inputs get the default kernel of a table beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpbo.core.hyperparameters import Hyperparameter, Unit, resolved
from gpbo.core.kernel import Product, Sum
from gpbo.core.priors import BetaPrime, StudentT
from gpbo.core.solvers.state_space import Timeline
from gpbo.core.units import Column, sized
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.seasons import seasons_in
from gpbo.estimators.structure.default_kernel import DefaultKernel
from gpbo.estimators.structure.interface import Structure
from gpbo.estimators.structure.periods import Season
from gpbo.estimators.structure.target import Target
from kernels import BaseKernel, Calendar, Constant, Cycle, Kernel, Linear, Matern, Step


class TermPrior(NamedTuple):
    """A term's typical share of the variance, what it pays to vanish, and how long it remembers."""

    share: float
    cost: float
    length: float = 1.0  # in the unit that the term names
    doubt: float = 1.0  # of that length's logarithm


# Chosen for forecasts of the development series in benchmarks/series/sets.py.
_TREND = TermPrior(0.035, 0.1)  # it vanishes easily, or growth would resume after any plateau
_LEVEL = TermPrior(0.7, 0.75, 0.85, 0.7)
_SWINGS = TermPrior(0.4, 0.7, 7.0, 0.75)
_RIPPLES = TermPrior(0.03, 0.4, 2.5, 0.75)
_CYCLE = TermPrior(0.09, 0.4)
# The next two shares are of the cycle's steady part.
_DRIFT = TermPrior(0.17, 0.35, 12.0, 0.7)
_WEEKDAYS = TermPrior(0.3, 0.4)
_DAYS = TermPrior(0.5, 1.0)
_STEP = TermPrior(1.0, 0.4)
_SMOOTHNESS = StudentT(np.log(1.5), 0.55)
_LEAST_SHARE = 1e-4
_WEEKDAY_HARMONICS = 12
_SAME_FREQUENCY = 2  # cycles over the whole range


@dataclass(frozen=True)
class ForecastKernel(Structure):
    """How the default kernel reads a table that runs along time."""

    along: Timeline
    columns: Sequence[Column]
    seasons: list[Season]
    days: Calendar | None
    spacing: float  # between neighbouring times
    others: DefaultKernel | None
    usual: Problem  # the rows of ordinary days
    usual_share: float = 1.0  # their variance, over that of all rows

    @property
    def timeline(self) -> Timeline:
        return self.along

    @property
    def cycles(self) -> list[tuple[int, float]]:
        return [(self.along.time, it.period) for it in self.seasons if it.is_known]

    def on_scale(self, target: Target) -> "ForecastKernel":
        """A few great days must not make the other terms seem large."""
        if not self.days:
            return self
        z = self.usual_values(target)
        return replace(self, usual_share=np.clip(np.nanvar(z), _LEAST_SHARE, 1.0))

    def usual_values(self, target: Target) -> np.ndarray:
        """In the target's standard deviations, or NaN beyond a pole of its scale."""
        with np.errstate(invalid="ignore", divide="ignore"):
            z = target.to_model(self.usual.y) / target.variance**0.5
        return np.where(np.isfinite(z), z, np.nan)

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        """The kernel for a target of this variance."""
        others = [self.others.learnable(columns, variance)] if self.others else []
        return Sum.of(*self.terms(variance).values(), *others)

    def terms(self, whole: float) -> dict[str, Kernel]:
        """Those of one series, by name, for a target of this variance."""
        variance = self.usual_share * whole
        spread = self.columns[self.timeline.time].spread
        span, slope = spread * 12**0.5, variance / spread**2
        terms = {
            "trend": self.leaf(Linear(), variance=may_vanish("slope", slope, _TREND)),
            "level": self._wandering(0.5, variance, span, _LEVEL),
            "swings": self._wandering(1.5, variance, np.sqrt(span * self.spacing), _SWINGS),
            "ripples": self._wandering(0.5, variance, self.spacing, _RIPPLES),
        }
        terms |= {f"cycle {k}": self.cycle(it, variance) for k, it in enumerate(self.seasons)}
        if self.days:
            terms["days"] = self.leaf(self.days, variance=may_vanish("variance", whole, _DAYS))
        return terms

    def step_at(self, time: float, variance: float) -> Kernel:
        """A jump of the level."""
        return self.leaf(Step(at=time), variance=may_vanish("variance", variance, _STEP))

    def additions(self, X: Any, y: Any, variance: float) -> list[Kernel]:
        """Cycles off the calendar, and effects of the other inputs that change."""
        span = np.ptp(X[:, self.timeline.time])

        def is_new(period: float) -> bool:
            return all(
                abs(max(round(known / period), 1) / known - 1 / period) * span > _SAME_FREQUENCY
                for known, *_ in self.seasons
            )

        seasons = seasons_in(X, y, self.timeline)
        terms = [self.cycle(season, variance) for season in seasons if is_new(season.period)]
        return terms + [Matern().learnable(self.columns, 0.1 * variance)] * bool(self.others)

    def cycle(self, season: Season, variance: float) -> Kernel:
        """A shape that repeats, part of which drifts. In a week, each day has its own shape too."""
        steady = self.leaf(Constant(variance=1.0, fixed=["variance"]))
        factor = steady + self._wandering(0.5, 1.0, season.period, _DRIFT)
        for day in self.seasons:
            if abs(season.period / day.period - 7) < 0.1:
                day = day._replace(harmonics=min(day.harmonics, _WEEKDAY_HARMONICS))
                factor += self._shape(day, 1.0, _WEEKDAYS)
                season = season._replace(harmonics=3)
        return self._shape(season, variance, _CYCLE) * factor

    def _shape(self, season: Season, variance: float, term: TermPrior) -> Kernel:
        fixed = ["period"] if season.is_known else []
        return self.leaf(
            Cycle(period=season.period, harmonics=season.harmonics, fixed=fixed),
            variance=may_vanish("variance", variance, term),
            smoothness=sized("number", np.exp(_SMOOTHNESS.centre), prior=_SMOOTHNESS),
        )

    def _wandering(self, nu: float, variance: float, unit: float, term: TermPrior) -> Kernel:
        """It remembers at least one step, or it could pass for noise."""
        typical = max(unit * term.length, self.spacing)
        prior = StudentT(np.log(typical), term.doubt)
        length = sized("length", typical, prior=prior, column=self.timeline.time)
        return self.leaf(
            Matern(nu=nu),
            variance=may_vanish("variance", variance, term),
            length_scale=replace(length, low=self.spacing),
        )

    def leaf(self, leaf: BaseKernel, **priors: Hyperparameter) -> BaseKernel:
        """Along time, with these hyperparameters."""
        inputs = None if len(self.columns) == 1 else (self.columns[self.timeline.time].name,)
        return leaf.changed(inputs=inputs).with_hyperparameters(self.columns, 1).changed(**priors)


def trimmed(kernel: Kernel, negligible: float) -> Kernel:
    """Without the highest harmonics of each cycle, as far as their variance is negligible."""

    def trim(term: Kernel) -> Kernel:
        leaves, size = term.leaves(), 1.0
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, Cycle):
                beyond = size * np.cumsum(np.asarray(resolved(leaf).variances())[::-1])
                spare = leaf.harmonics / max(np.sum(beyond > negligible), 1)
                halved = leaf.harmonics >> int(np.log2(spare))  # so that few programs are compiled
                leaves[index] = leaf.changed(harmonics=halved)
                size = beyond[-1]  # a later cycle in the term is a factor of this one
        return term.with_leaves(iter(leaves))

    return Sum.of(*(trim(it) if _is_cycle(it) else it for it in kernel.terms()))


def _is_cycle(term: Kernel) -> bool:
    return isinstance(term.parts[0] if isinstance(term, Product) else term, Cycle)


def may_vanish(unit: Unit, whole: float, term: TermPrior) -> Hyperparameter:
    """A term's variance, as a share of the `whole`."""
    return sized(unit, term.share * whole, prior=BetaPrime(term.share * whole, term.cost))
