"""Targets that stand for no value: a code such as −999, or the zeros of an outage."""

import numpy as np
from scipy.ndimage import find_objects, label

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.series.seasons import group_codes

_NINES = np.add.outer(10.0 ** np.arange(2, 7), [-1, -0.1, -0.01]).ravel()
_APART = 8.0  # times the spread of the other values
_SHORTEST_OUTAGE, _MOST_ZEROS = 3, 0.05  # in rows, and as a share of them
_YEAR = 365.2425


def are_nines(y: np.ndarray) -> np.ndarray:
    """A mask of the values that are all nines, in single precision too."""
    return np.isin(np.abs(y).clip(max=1e30).astype(np.float32), _NINES.astype(np.float32))


def codes(y: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """A mask of those that lie apart from the `usual` values, by default all the others.

    Prices are often all nines too, so a positive one must lie much farther off.
    """
    found, usual = np.zeros(len(y), bool), y if usual is None else usual
    others = usual[~are_nines(usual)]
    for code in np.unique(y[are_nines(y)]) if len(others) and np.ptp(others) else []:
        spread = np.ptp(np.quantile(others, [0.05, 0.95])) or np.ptp(others)
        is_apart = np.abs(others - code).min() > spread * (_APART if code > 0 else 1)
        found |= (y == code) & (is_apart or code < 0 <= others.min())
    return found


def outages(X: np.ndarray, y: np.ndarray, timeline: Timeline) -> np.ndarray:
    """A mask of runs of zeros that break into a series which is otherwise well above zero.

    Zeros that it comes down to, that end it or that return a year later are real.
    """
    found, order = np.zeros(len(y), bool), timeline.order(X)
    series = group_codes(X[order], timeline.series)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(series))):
        values, days = y[rows], X[rows, timeline.time]
        if values.min() < 0 or not 0 < np.mean(values == 0) <= _MOST_ZEROS:
            continue
        for (run,) in find_objects(label(values == 0)[0]):
            if run.start and run.stop - run.start >= _SHORTEST_OUTAGE and run.stop < len(rows):
                is_sudden = values[[run.start - 1, run.stop]].min() > np.median(values) / 4
                years = (days[values == 0] - days[run].mean()) / _YEAR
                reach = np.ptp(days[run]) / _YEAR
                returns = (years.round() != 0) & (np.abs(years - years.round()) < reach)
                found[rows[run]] = is_sudden and not returns.any()
    return found
