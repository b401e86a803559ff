"""Partial dependence (Friedman, 2001): the average prediction, as one or two inputs change."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit, logit

from gp_progress import progress_bar
from gpbo.core.predictive import central
from gpbo.estimators.reports import class_plots, drawing
from gpbo.estimators.reports.averages import Averager
from gpbo.estimators.reports.drawing import AS_TYPED, GRID_POINTS, shortened
from gpbo.estimators.series.seasons import periods_along
from gpbo.estimators.state import FittedState

_CURVE_POINTS, _MAP_POINTS, _MOST_LEVELS = 40, 24, 100


def draw_curve(state: FittedState, k: int, level: float, progress: bool, ax: Axes) -> Axes:
    """With a band for what is unknown of the average."""
    rows = drawing.grid_along(state, k)
    if periods_along(state.kernel, k):
        rows = rows[-GRID_POINTS[0] :]
    elif not state.fields[k].categories:
        rows = _thinned(rows, _CURVE_POINTS)
    averager = Averager.of(state, len(rows), [k])
    versions = _versions(averager.rows, [k], rows[:, [k]], progress)
    mean, *edges = averager.combined(
        ((it[None], np.ones((1, len(it)))) for it in versions), central(level)
    )
    reach = edges - mean
    if len(state.classes):  # on the log odds, which keeps the band between 0 and 1
        mean = mean.clip(1e-12, 1 - 1e-12)
        band = expit(logit(mean) + reach / (mean * (1 - mean))).swapaxes(1, 2)
        class_plots.draw_probabilities(state, rows, k, mean, band, level, ax)
    else:
        low, high = (mean + reach)[..., 0].clip(*state.mode.gp.warp.limits)
        drawing.draw_band(ax, state, rows, k, mean[:, 0], (low, high), level)
        drawing.label_input(ax, state, k)
        ax.set_ylabel(shortened(state.target_name), **AS_TYPED)
        drawing.with_legend(ax)
    ax.set_xlabel(f"{ax.get_xlabel()}\naveraged over the other inputs", **AS_TYPED)
    return ax


def draw_map(state: FittedState, ks: Sequence[int], progress: bool, ax: Axes) -> Axes:
    """The mean, the probability of the second of two classes, or the likeliest of more."""
    grids = [
        _thinned(
            drawing.grid_along(state, k),
            _MOST_LEVELS if state.fields[k].categories else _MAP_POINTS,
        )
        for k in ks
    ]
    points = np.array([*itertools.product(*(it[:, k] for it, k in zip(grids, ks, strict=True)))])
    averager = Averager.of(state, len(points), ks)
    mean = averager.mean(_versions(averager.rows, ks, points, progress)).reshape(
        *map(len, grids), -1
    )
    x, y = (drawing.coordinates(state, it, k) for it, k in zip(grids, ks, strict=True))
    names, label = class_plots.names_of(state), shortened(state.target_name)
    style: dict[str, Any] = {"shading": "nearest"}
    if len(names) > 2:
        values, label = mean.argmax(axis=-1), f"likeliest {label}"
        style |= {"cmap": plt.get_cmap("turbo", len(names)), "vmin": -0.5, "vmax": len(names) - 0.5}
    else:
        values, label = mean[..., -1], f"probability of {names[-1]}" if len(names) else label
    bar = ax.figure.colorbar(ax.pcolormesh(x, y, values.T, **style), ax=ax)
    bar.set_label(label + ", on average" * (len(state.fields) > 2), **AS_TYPED)
    if len(names) > 2:
        drawing.tick_labels(bar.ax.yaxis, names)
    seen = (drawing.coordinates(state, state.reference_rows, k) for k in ks)
    ax.plot(*seen, ".", color="white", markeredgecolor="black", markeredgewidth=0.3, markersize=5)
    for k, axis in zip(ks, (ax.xaxis, ax.yaxis), strict=True):
        drawing.label_input(ax, state, k, axis)
    return ax


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.unique(np.linspace(0, len(rows) - 1, most).round().astype(int))]


def _versions(
    rows: np.ndarray, ks: Sequence[int], points: np.ndarray, progress: bool
) -> Iterator[np.ndarray]:
    for point in progress_bar(points, description="points", enabled=progress):
        version = rows.copy()
        version[:, ks] = point
        yield version
