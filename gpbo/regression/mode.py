"""The most probable model of a table, found on a sample: its kernel, scale, noise and outliers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.state_space import carried_by_points, timeline_of
from gpbo.regression import methods
from gpbo.regression.default_kernel import DefaultKernel
from gpbo.regression.fit import LOOSE_TOLERANCE, ROUGH_TOLERANCE, TOLERANCE, Fit, fit_kernel
from gpbo.regression.forecast_kernel import ForecastKernel
from gpbo.regression.gaps import Donors
from gpbo.regression.outliers import unless_wild
from gpbo.regression.priors import Structure
from gpbo.regression.problem import Problem
from gpbo.regression.refinement import (
    Refined,
    adapt_noise,
    with_gaps_weighed,
    with_second_joint_term,
)
from gpbo.regression.search import search_kernel
from gpbo.regression.series import forecast_kernels
from gpbo.regression.table import Table
from gpbo.regression.target import Target, candidate_warps
from kernels import Kernel

# Averaging changes the predictions until there are this many rows, and this many a hyperparameter.
_UNSETTLED_ROWS, _UNSETTLED_ROWS_EACH = 300, 25


class Mode(NamedTuple):
    """A fit to some rows, and the method that is to take it to all of them."""

    refined: Refined
    method: str
    is_settled: bool  # whether there are rows enough to pin its hyperparameters down
    ranking: pd.DataFrame | None = None  # of a search


def find_mode(problem: Problem, own: Kernel | None, table: Table, donors: Donors) -> Mode:
    """For the user's own kernel, or the best of the defaults that may suit the table."""
    settings, n = problem.settings, len(problem.y)
    method = methods.choose_method(settings, n, len(own.leaves()) if own else 3)
    forecasts = [] if own else forecast_kernels(problem, table.fields)
    plain: Sequence[Structure] = [own] if own else _table_kernels(problem, forecasts)

    def on_sample(method: str, structures: Sequence[Structure]) -> Mode:
        size = methods.starting_rows(method, n, _is_plain(problem))
        refined, is_settled = _most_probable(problem.sample(size), structures, table, donors)
        return Mode(refined, method, is_settled or size < n)

    if not _may_be_long_series(problem, own, bool(forecasts)):
        mode = on_sample(method, [*plain, *forecasts])
    elif not timeline_of(
        (mode := on_sample("along time", [*plain, *forecasts])).refined.fit.kernel
    ):
        if method == "along time":
            raise ValueError(
                'method="along time" needs a kernel with a Matern on one input alone, or the '
                "default kernel on a table that runs along time."
            )
        mode = on_sample(method, plain)
    if settings.kernel != "auto":
        return mode
    fit, ranking = search_kernel(mode.refined.inliers, mode.refined.fit, forecasts)
    method = mode.method if timeline_of(fit.kernel) else method
    return Mode(mode.refined._replace(fit=fit), method, mode.is_settled, ranking)


def _table_kernels(problem: Problem, forecasts: Sequence[ForecastKernel]) -> list[DefaultKernel]:
    """None where there is nothing but dates and their series, which cannot be incidental."""
    if forecasts and forecasts[0].periods_are_known and forecasts[0].others is None:
        return []
    return DefaultKernel.readings(problem.X, problem.columns, range(len(problem.columns)))


def _may_be_long_series(problem: Problem, own: Kernel | None, has_forecast: bool) -> bool:
    """A user's kernel goes along time unasked only where that is exact, and the others are not."""
    settings, n = problem.settings, len(problem.y)
    if settings.method != "auto" or settings.n_inducing:
        return settings.method == "along time"
    if own is None:
        return has_forecast and n > methods.LONG_SERIES_ROWS
    timeline = timeline_of(bound := own.learnable(problem.columns))
    return n > methods.MAX_EXACT_ROWS and bool(timeline and not carried_by_points(bound, timeline))


def _is_plain(problem: Problem) -> bool:
    """Whether the first fit is the last, with nothing to refine."""
    settings = problem.settings
    is_own = isinstance(settings.kernel, Kernel)
    return is_own and not settings.adapts_noise and not problem.gap_share.any()


def _most_probable(
    sample: Problem, kernels: Sequence[Structure], table: Table, donors: Donors
) -> tuple[Refined, bool]:
    problem, settings = sample.without_copies(), sample.settings
    is_plain, has_gaps, n = _is_plain(problem), problem.gap_share.any(), len(problem.y)
    tolerance = TOLERANCE if is_plain or n <= _UNSETTLED_ROWS else LOOSE_TOLERANCE

    def fit_afresh(rows: Problem) -> Fit:
        y = unless_wild(table.y, problem.y, rows.y)  # a scale must hold those outside the sample
        warps = candidate_warps(y, settings.target_transform, settings.target_range)
        targets = [Target.of(rows.y, warp) for warp in warps]
        return fit_kernel(rows, kernels, targets, tolerance if is_plain else ROUGH_TOLERANCE)

    refined = Refined(problem, np.ones(n, bool), fit_afresh(problem))
    if n == 1:
        return refined, False
    n_free = refined.fit.numbers.free.sum()
    if has_gaps:
        problem = with_gaps_weighed(refined, problem, table.X, donors)
        refined = Refined(problem, refined.kept, refined.fit.climbed(problem, ROUGH_TOLERANCE))
    if settings.adapts_noise:
        refined = adapt_noise(refined, fit_afresh)
    # However long a series is, it shows few of its slowest changes.
    is_settled = n > max(_UNSETTLED_ROWS, _UNSETTLED_ROWS_EACH * n_free) and not refined.timeline
    if is_settled and not isinstance(settings.kernel, Kernel):
        refined = with_second_joint_term(refined)
    if has_gaps:
        refined = refined._replace(problem=with_gaps_weighed(refined, problem, table.X, donors))
    if not is_plain:
        refined = refined._replace(fit=refined.fit.climbed(refined.inliers, tolerance))
    return refined, is_settled
