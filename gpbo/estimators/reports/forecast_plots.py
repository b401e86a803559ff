"""The picture of a forecast: the latest rows of some series, and their next steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pandas.api.types import is_list_like

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.reports.drawing import (
    AS_TYPED,
    TICK_LENGTH,
    coordinates,
    label_input,
    shortened,
    with_legend,
)
from gpbo.estimators.reports.forecasts import future_rows, series_in
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import encode, written

_SERIES = 4  # drawn unasked
_PAST_OVER_FUTURE, _LEAST_PAST = 3, 60


def draw_forecast(
    state: FittedState, steps: int, given: Any, series: Any, level: float, ax: Axes
) -> Axes:
    """One series in black and blue, or several in a colour each."""
    timeline, (X, y) = series_in(state), state.require_training("").rows[:2]
    future, k = future_rows(state, timeline, steps, given), timeline.time
    entries, chosen = dict[str, Any](), _chosen(state, timeline, series)
    for index, labels in enumerate(chosen):
        past, later = (
            np.flatnonzero((it[:, timeline.series] == labels).all(1)) for it in (X, future)
        )
        past = past[np.argsort(X[past, k])][-max(_PAST_OVER_FUTURE * steps, _LEAST_PAST) :]
        at, colour = state.predictive(future[later]), f"C{index}"
        x, marker = coordinates(state, future[later], k), "." * (steps <= _LEAST_PAST)
        own = colour if len(chosen) > 1 else "black"
        [seen] = ax.plot(coordinates(state, X[past], k), y[past], color=own, linewidth=0.8)
        band = ax.fill_between(x, *at.interval(level), color=colour, alpha=0.25, linewidth=0.5)
        [mean] = ax.plot(x, at.moments()[0], color=colour, linewidth=1.2, marker=marker)
        name = ", ".join(map(written, (state.fields[j] for j in timeline.series), labels))
        entries[name or "measured"] = seen
    if len(chosen) == 1:
        entries["forecast"] = mean
    entries[f"{100 * level:g}% interval"] = band
    label_input(ax, state, k)
    ax.set_ylabel(shortened(state.target_name), **AS_TYPED)
    return with_legend(ax, list(entries.values()), [shortened(it, TICK_LENGTH) for it in entries])


def _chosen(state: FittedState, timeline: Timeline, series: Any) -> np.ndarray:
    """(series, labels): those asked for, or else the largest."""
    X, y = state.require_training("").rows[:2]
    fields, labels = [state.fields[k] for k in timeline.series], X[:, timeline.series]
    names = [field.name for field in fields]
    if not names:
        if series is not None:
            raise ValueError(f"The model has only one series, so series={series!r} names none.")
        return labels[:1]
    sizes = pd.Series(np.abs(y)).groupby(list(labels.T)).mean()
    known = sizes.sort_values(ascending=False).index.to_frame().to_numpy()
    if series is None:
        return known[:_SERIES]
    asked = (
        list(series)
        if is_list_like(series) and not isinstance(series, tuple | Mapping)
        else [series]
    )
    asked = [[it.get(n) for n in names] if isinstance(it, Mapping) else it for it in asked]
    frame = pd.DataFrame([it if isinstance(it, tuple | list) else [it] for it in asked])
    if frame.shape[1] == len(names):
        found = encode(frame.set_axis(names, axis=1), fields)
        if (found[:, None] == known).all(axis=2).any(axis=1).all():
            return found
    example = dict(zip(names, map(written, fields, known[0]), strict=True))
    raise ValueError(f"series={series!r} is not among the model's. One of them is {example}.")
