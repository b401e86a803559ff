"""Whether a table runs along time, and which of its categories name several series."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpbo.core.calendar import indicators
from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.forecast_kernel import ForecastKernel
from gpbo.estimators.series.frequency import is_regular
from gpbo.estimators.series.many_series import ManySeries
from gpbo.estimators.series.seasons import group_codes, group_means, seasons_in
from gpbo.estimators.series.special_days import MAX_DAYS, period_of_rows, special_days
from gpbo.estimators.structure.default_kernel import DefaultKernel
from gpbo.estimators.structure.periods import calendar_seasons, off_the_calendar
from gpbo.tables.fields import Field
from kernels import Calendar

_LEAST_DATES, _LEAST_NUMBERS = 4, 16  # distinct ones
_MORE_CELLS = 1.2  # pairs of a time and a series, for one more label to be of use
_SMOOTHER, _REPEATS = 0.8, 6
_SERIES_ALONE, _MOST_LEVELS = 32, 32


def forecast_kernels(problem: Problem) -> list[ForecastKernel]:
    """One for each way to read the other inputs; none if no input could be time."""
    X, fields, ranks = problem.X, problem.table.fields, pd.Series(problem.y).rank().to_numpy()
    own = fields[: len(fields) - problem.table.n_helpers]
    timelines = [Timeline(k, find_series(X, ranks, k, own)) for k in _clocks(X, own)]
    if not timelines:
        return []
    timeline = min(timelines, key=lambda it: _roughness(X, ranks, it))
    times, is_date = X[:, timeline.time], fields[timeline.time].is_date
    seasons = seasons_in(X[problem.has_value], problem.y[problem.has_value], timeline)
    if is_date:  # where only the strongest is worth a term of its own, if it has clearly repeated
        clear = [
            it for it in seasons[:1] if it.harmonics > 1 and np.ptp(times) > _REPEATS * it.period
        ]
        seasons = calendar_seasons(times) + off_the_calendar(clear, times)
    spacing = float(np.median(np.diff(np.unique(times))))
    rest = [k for k in range(len(fields)) if k != timeline.time and np.ptp(X[:, k])]
    rest = [] if all(k in timeline.series and fields[k].categories for k in rest) else rest
    kernels = DefaultKernel.candidates(X, problem.columns, rest) if rest else [None]
    days = _calendar(problem, timeline, rest) if is_date else None
    kind, usual = ManySeries if timeline.series else ForecastKernel, problem.has_value
    if days:
        dates, places = np.unique(np.floor(times + 1e-9), return_inverse=True)
        is_special = indicators(dates, np.array(days.days), days.per).any(axis=1)[places]
        usual &= ~is_special | (is_special.mean() > 0.5)  # as where each day of the month is
    reading = timeline, problem.columns, seasons, days, spacing
    return [kind(*reading, others, problem.take(usual)) for others in kernels]


def _calendar(problem: Problem, timeline: Timeline, others: Sequence[int]) -> Calendar | None:
    """The special days of all series together, and those of some alone."""
    X, y = problem.X[problem.has_value], problem.y[problem.has_value]
    if not (per := period_of_rows(problem.X[:, timeline.time])):
        return None
    series = group_codes(X, timeline.series)
    if y.min() >= 0 and y.any():  # where effects multiply
        y = np.log(y + np.quantile(y[y > 0], 0.05) * (y.min() == 0))
    z = y - group_means(y, series)
    z /= np.sqrt(group_means(z**2, series) + 1e-300)
    inputs = [np.empty((len(y), 0))]
    for k in set(others) - set(timeline.series):
        levels = np.arange(1, min(problem.columns[k].n_levels, _MOST_LEVELS))
        inputs.append(X[:, [k]] == levels if len(levels) else X[:, [k]])
    times, count = X[:, timeline.time], 1 + series.max()

    def found_in(rows: np.ndarray) -> dict[str, float]:
        return special_days(times[rows], z[rows], np.hstack([it[rows] for it in inputs]), per)

    found = found_in(series >= 0)
    alone = np.linspace(0, count, min(count, _SERIES_ALONE) * (count > 1), False, dtype=int)
    for code in alone:
        for name, odds in found_in(series == code).items():
            if odds > np.log(len(alone)):  # each is one more chance of a false find
                found.setdefault(name, odds)
    return Calendar(days=list(found)[:MAX_DAYS], per=per) if found else None


def _clocks(X: np.ndarray, fields: Sequence[Field]) -> list[int]:
    """The dates or, without any, the only numeric input. A yes-or-no input is a category here."""
    counts = [0 if field.categories else len(np.unique(X[:, k])) for k, field in enumerate(fields)]
    dates = [k for k, field in enumerate(fields) if field.is_date and counts[k] >= _LEAST_DATES]
    numeric = [k for k, count in enumerate(counts) if count > 2]
    return dates or (numeric if len(numeric) == 1 and counts[numeric[0]] >= _LEAST_NUMBERS else [])


def find_series(
    X: np.ndarray, y: np.ndarray, time: int, fields: Sequence[Field]
) -> tuple[int, ...]:
    """The labels that tell rows of the same time apart, or along which the target is smooth."""

    def n_cells(columns: Sequence[int]) -> int:
        return 1 + group_codes(X, columns).max()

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
    # No time repeats. On one grid, a label such as the weekday describes the times of one series.
    if is_regular(X[:, time]):
        return ()
    for (k,) in singles:
        if all(is_regular(X[X[:, k] == label, time]) for label in np.unique(X[:, k])):
            return (k,)
    best = min(singles, key=lambda it: _roughness(X, y, Timeline(time, it)))
    centred = y - group_means(y, group_codes(X, best))
    apart, together = _roughness(X, y, Timeline(time, best)), _roughness(X, centred, Timeline(time))
    return best if apart < _SMOOTHER * together else ()


def _roughness(X: np.ndarray, y: np.ndarray, timeline: Timeline) -> float:
    """The mean squared step from one row of a series to the next."""
    series = group_codes(X, timeline.series)
    order = np.lexsort((X[:, timeline.time], series))
    return float(np.mean(np.diff(y[order])[np.diff(series[order]) == 0] ** 2))
