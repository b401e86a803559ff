"""The default kernel of several series in one table: what they share, and how each departs.

They share a trend, a level, passing shocks, steady cycles and special days. Each has an offset and
all the terms of a series alone. Every term, and the noise, has a `Scale` with a factor for each
series. Those start from the series' sizes, and `fitting.own_scales` then fits them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.groups import GroupFactors
from gpbo.core.kernel import Sum
from gpbo.core.units import Column
from gpbo.estimators.series.forecast_kernel import ForecastKernel, TermPrior, may_vanish
from gpbo.estimators.series.seasons import group_codes
from gpbo.estimators.structure.target import Target
from kernels import Constant, Kernel, Same, Scale

_OFFSET, _SHOCKS = TermPrior(0.5, 0.4), TermPrior(0.03, 0.4)
_NOT_SHARED = "swings", "ripples"
_DOUBT = 2.0  # over a series' rows: the variance of the logarithm of its measured size


@dataclass(frozen=True)
class ManySeries(ForecastKernel):
    """Its `scale` is that of the series' sizes."""

    scale: Any = None

    @property
    def noise_scale(self) -> GroupFactors:
        selector = np.eye(len(self.columns))[:, self.timeline.series]
        return GroupFactors(selector, np.array(self.scale.groups), np.array(self.scale.factors))

    def on_scale(self, target: Target) -> "ManySeries":
        codes = group_codes(self.usual.X, self.timeline.series)
        sizes = _sizes(pd.Series(self.usual_values(target)), codes)
        groups = self.usual.X[np.unique(codes, return_index=True)[1]][:, self.timeline.series]
        factors = np.r_[sizes, np.sqrt(np.mean(sizes**2))]
        scale = Scale(inputs=self._names, groups=groups, factors=factors).bound(self.columns)
        return replace(self, scale=scale)

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        own = self.terms(variance)
        shared: list[Kernel] = [
            term.leaves()[0] for name, term in own.items() if name not in _NOT_SHARED
        ]
        offset, shocks = (
            self.leaf(Constant(), variance=may_vanish("variance", variance, prior))
            for prior in (_OFFSET, _SHOCKS)
        )
        # Where means go with sizes, the shared level would say so, and drift back in a forecast.
        by_size = may_vanish("variance", variance / self.scale.factors[-1] ** 2, _OFFSET)
        shared += [shocks * self.leaf(Same()), self.leaf(Constant(), variance=by_size)]
        shared += [self.others.learnable(columns, variance)] if self.others else []
        terms = [*shared, *(term * self._same for term in own.values())]
        return Sum.of(offset * self._same, *(term * self.scale for term in terms))

    def step_at(self, time: float, variance: float) -> Kernel:
        return super().step_at(time, variance) * self._same * self.scale

    @property
    def _names(self) -> list[Any]:
        return [self.columns[k].name for k in self.timeline.series]

    @property
    def _same(self) -> Kernel:
        return Same(inputs=self._names).bound(self.columns)


def _sizes(values: pd.Series, codes: np.ndarray) -> np.ndarray:
    """Each series' standard deviation without its extremes, shrunk as far as all seem alike."""
    ends = (values.groupby(codes).quantile(q, "nearest").to_numpy()[codes] for q in (0.03, 0.97))
    each = values.clip(*ends).groupby(codes)
    sizes, doubt = each.std().to_numpy(), _DOUBT / each.count().clip(lower=1).to_numpy()
    if not (varies := sizes > 0).any():
        return np.ones(len(sizes))
    logs = np.log(np.where(varies, sizes, sizes[varies].min()))
    doubt = np.where(np.isnan(sizes), np.inf, doubt)
    centre, between = logs[varies].mean(), max(logs[varies].var() - doubt[varies].mean(), 0.0)
    return np.exp(centre + (logs - centre) * between / (between + doubt))
