"""Change points: sudden, lasting shifts of a series' level, which wandering cannot explain.

The evidence for a step at some time is the sum of the weighted held-out errors from there on: the
auxiliary residual of Harvey and Koopman (1992). Each that stands out gets a term of its own.
"""

import numpy as np
import pandas as pd
from scipy.ndimage import label, maximum_position

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.series.seasons import group_codes

_STANDS_OUT = 6.0  # standard deviations
_MAX_SHIFTS, _SURROUNDINGS = 3, 41  # the second in rows
_AGREEMENT = 0.3  # as a share of the error


def find_change_points(
    X: np.ndarray, z: np.ndarray, weighted: np.ndarray, timeline: Timeline
) -> list[float]:
    """The times of the clearest steps, each midway between two rows.

    `weighted` are the held-out errors of z over their variances. Both are in each series' size.
    """
    order = timeline.order(X)
    times, series = X[order, timeline.time], group_codes(X[order], timeline.series)
    onward = pd.Series(weighted[order][::-1]).groupby(series[::-1]).cumsum().to_numpy()[::-1]
    after = 1 + np.flatnonzero((np.diff(times) > 0) & (np.diff(series) == 0))
    if not len(after) or not (typical := 1.48 * np.median(np.abs(onward[after]))):
        return []
    # Where the noise grows with the level, a step must stand out from its own surroundings too.
    sizes = pd.Series(np.abs(np.diff(z[order])))
    local = sizes.rolling(_SURROUNDINGS, center=True, min_periods=1).median() / sizes.median()
    growth = np.nan_to_num(local.to_numpy()[after - 1], posinf=1).clip(1)
    evidence = np.abs(onward[after]) / typical / growth
    stretches, count = label(evidence > _STANDS_OUT / 2)
    tops = [k for (k,) in maximum_position(evidence, stretches, np.arange(1, count + 1))]
    peaks = pd.Series(evidence[tops], (times[after[tops]] + times[after[tops] - 1]) / 2)
    peaks = peaks.groupby(level=0).max().nlargest(_MAX_SHIFTS + 1)
    # Where jumps are many they are the series' habit, and must stay in what a forecast expects.
    usual = peaks.iloc[_MAX_SHIFTS:].to_numpy().max(initial=_STANDS_OUT / 2)
    return peaks.index[peaks > 2 * usual].tolist()


def agreeing_ends(
    X: np.ndarray, z: np.ndarray, errors: np.ndarray, timeline: Timeline
) -> np.ndarray:
    """A series' last two rows, if they err alike: no later row can bear out such a shift yet."""
    order = timeline.order(X)
    series, residuals = group_codes(X[order], timeline.series), errors[order]
    last = np.flatnonzero(np.diff(series, append=-1))
    last = last[series[last] == np.r_[-1, series][last]]
    gap = np.abs(z[order][last] - z[order][last - 1])
    last = last[gap < _AGREEMENT * np.abs(residuals[[last, last - 1]]).max(axis=0)]
    return order[np.r_[last, last - 1]]
