"""Whether a table runs along time, and which of its categories name several series."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpbo.core.state_space import Timeline
from gpbo.core.warp import Warp
from gpbo.regression.default_kernel import DefaultKernel
from gpbo.regression.forecast_kernel import ForecastKernel
from gpbo.regression.periods import Season, calendar_seasons, spectral_seasons
from gpbo.regression.priors import prior_gp
from gpbo.regression.problem import Problem
from gpbo.regression.target import Target
from gpbo.tables.fields import Field
from kernels import Kernel, Matern

_LEAST_DATES, _LEAST_NUMBERS = 4, 16  # distinct ones
_MORE_CELLS = 1.2  # pairs of a time and a series, for one more label to be of use
_SMOOTHER = 0.8
_SAME_FREQUENCY = 2  # cycles over the whole range


def forecast_kernels(problem: Problem, fields: Sequence[Field]) -> list[ForecastKernel]:
    """One for each way to read the other inputs; none if no input could be time."""
    X, ranks = problem.X, pd.Series(problem.y).rank().to_numpy()
    timelines = [Timeline(k, find_series(X, ranks, k, fields)) for k in _clocks(X, fields)]
    if not timelines:
        return []
    timeline = min(timelines, key=lambda it: _roughness(X, ranks, it))
    times, is_date = X[:, timeline.time], fields[timeline.time].is_date
    seasons = calendar_seasons(times) if is_date else _seasons_in(problem, timeline)
    spacing = float(np.median(np.diff(np.unique(times))))
    rest = [k for k in range(len(fields)) if k != timeline.time and np.ptp(X[:, k])]
    rest = [] if all(k in timeline.series and fields[k].categories for k in rest) else rest
    readings = DefaultKernel.readings(X, problem.columns, rest) if rest else [None]
    return [
        ForecastKernel(timeline, problem.columns, seasons, is_date, spacing, others)
        for others in readings
    ]


def additions(forecast: ForecastKernel, problem: Problem, variance: float) -> list[Kernel]:
    """What a search may add: cycles off the calendar, and effects of inputs that change."""
    span = np.ptp(problem.X[:, forecast.timeline.time])

    def is_new(period: float) -> bool:
        return all(
            abs(max(round(known / period), 1) / known - 1 / period) * span > _SAME_FREQUENCY
            for known, _ in forecast.seasons
        )

    seasons = [it for it in _seasons_in(problem, forecast.timeline) if is_new(it.period)]
    unknown = forecast._replace(periods_are_known=False)
    terms = [unknown.cycle(season, variance) for season in seasons]
    if forecast.others:
        joint = prior_gp(problem, Matern(), Target(Warp(), 0.0, 0.1 * variance))
        terms.append(joint.kernel)
    return terms


def _seasons_in(problem: Problem, timeline: Timeline) -> list[Season]:
    """The cycles that stand out in the spectrum, once each series is centred."""
    y = problem.y.clip(*np.quantile(problem.y, [0.005, 0.995], method="nearest"))
    centred = y - pd.Series(y).groupby(_codes(problem.X, timeline.series)).transform("mean")
    return spectral_seasons(problem.X, centred.to_numpy(), timeline.time)


def _clocks(X: np.ndarray, fields: Sequence[Field]) -> list[int]:
    """The dates or, without any, the only numeric input. A yes-or-no input is a category here."""
    counts = [
        0 if field.categories else len(np.unique(x)) for x, field in zip(X.T, fields, strict=True)
    ]
    dates = [k for k, field in enumerate(fields) if field.is_date and counts[k] >= _LEAST_DATES]
    numeric = [k for k, count in enumerate(counts) if count > 2]
    return dates or (numeric if len(numeric) == 1 and counts[numeric[0]] >= _LEAST_NUMBERS else [])


def find_series(
    X: np.ndarray, y: np.ndarray, time: int, fields: Sequence[Field]
) -> tuple[int, ...]:
    """The labels that tell rows of the same time apart, or along which the target is smooth."""

    def n_cells(columns: Sequence[int]) -> int:
        return 1 + _codes(X, columns).max()

    def may_name(series: Sequence[int]) -> bool:
        """Whole numbers pass for names only if most of them come at most of the times."""
        length = n_cells([time, *series]) / n_cells(series)
        is_label = bool(fields[series[-1]].categories)
        return length >= max(_LEAST_DATES, 0 if is_label else n_cells([time]) / 2)

    labels = [k for k, field in enumerate(fields) if field.categories]
    whole = [
        k for k, field in enumerate(fields) if field.kind == "numbers" and not (X[:, k] % 1).any()
    ]
    chosen: tuple[int, ...] = ()
    for pool in labels, whole:
        while (cells := n_cells([time, *chosen])) * _MORE_CELLS <= len(X):
            options = [(*chosen, k) for k in pool if k != time and may_name((*chosen, k))]
            best = max(options, key=lambda it: n_cells([time, *it]), default=chosen)
            if n_cells([time, *best]) < _MORE_CELLS * cells:
                break
            chosen = best
    if chosen or not (singles := [(k,) for k in labels if may_name([k])]):
        return chosen
    best = min(singles, key=lambda it: _roughness(X, y, Timeline(time, it)))
    centred = y - pd.Series(y).groupby(_codes(X, best)).transform("mean").to_numpy()
    apart, together = _roughness(X, y, Timeline(time, best)), _roughness(X, centred, Timeline(time))
    return best if apart < _SMOOTHER * together else ()


def _roughness(X: np.ndarray, y: np.ndarray, timeline: Timeline) -> float:
    """The mean squared step from one row of a series to the next."""
    series = _codes(X, timeline.series)
    order = np.lexsort((X[:, timeline.time], series))
    return float(np.mean(np.diff(y[order])[np.diff(series[order]) == 0] ** 2))


def _codes(X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """A number from 0 up for each combination of values in these columns."""
    if not columns:
        return np.zeros(len(X), int)
    return pd.DataFrame(X[:, columns]).groupby(list(range(len(columns)))).ngroup().to_numpy()
