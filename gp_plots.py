"""Plots of a fitted model. Each draws on the axes given, or on new ones, and returns them.

A model of several targets gets a panel for each, unless `target=` names one.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri
from scipy.stats import binom
from sklearn.utils.validation import check_is_fitted

from gp_model import GPClassifier, GPRegressor
from gpbo.core.solvers.state_space import timeline_of
from gpbo.estimators.columns.targets import read_target
from gpbo.estimators.reports import class_plots as of_classes
from gpbo.estimators.reports.component_plots import draw_panel, telling_panels, term_panel
from gpbo.estimators.reports.drawing import (
    AS_TYPED,
    DOTS,
    FEW_CYCLES,
    MANY_CYCLES,
    SOURCES,
    TICK_LENGTH,
    axes_or_new,
    coordinates,
    draw_band,
    grid_along,
    label_input,
    position_in,
    say_what_is_held,
    shortened,
    source_of,
    thinned,
    with_legend,
)
from gpbo.estimators.reports.effect_plots import draw_curve, draw_map
from gpbo.estimators.reports.forecast_plots import draw_forecast
from gpbo.estimators.reports.validation import CheckedValues
from gpbo.estimators.series.seasons import periods_along
from gpbo.estimators.several_targets.calls import arguments_of_each
from gpbo.estimators.state import FittedState

Model = GPRegressor | GPClassifier

_RINGS: dict[str, Any] = {"marker": "o", "linestyle": "", "fillstyle": "none", "color": "C3"}
_MAX_BARS = 30
_TAIL_TICKS = 0.005, 0.025, 0.1, 0.25, 0.5


def _of_one_target(plot: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plot)
    def call(model: Any, *arguments: Any, target: Hashable = None, **options: Any) -> Any:
        if not hasattr(model, "estimators_"):
            if target is not None:
                raise ValueError("target= chooses among several targets, but this model has one.")
            return plot(model, *arguments, **options)
        names, each = model.state_.names, arguments_of_each(plot, model, arguments, options)
        if str(target) in names or target in range(len(names)):
            k = names.index(str(target)) if str(target) in names else int(str(target))
            return plot(model.estimators_[k], **each[k])
        if target is not None or plot.__name__ == "plot_components" or options.get("ax"):
            raise ValueError(f"Say which of the targets {names} to draw, with target=.")
        figure = plt.figure(figsize=(6.4, 3 * len(names)), layout="constrained")
        for ax, name, *own in zip(
            figure.subplots(len(names)), names, model.estimators_, each, strict=True
        ):
            plot(own[0], **own[1] | {"ax": ax}).set_title(shortened(name), loc="left", **AS_TYPED)
        return figure.axes[: len(names)]

    return call


@_of_one_target
def plot_fit(
    model: Model, X: Any = None, y: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The prediction, its band for a new measurement, and the data.

    With one input the curve covers the training rows and X; of very many cycles, the view is on
    those around X. With more inputs, unseen rows (X and y, or the training rows as `validate`
    predicts them) are drawn against their predictions or, for a classifier, counted by their class
    and the predicted one.
    """
    check_is_fitted(model)
    if X is None and y is not None:
        raise ValueError("Pass the held-out X together with its y.")
    if isinstance(model, GPClassifier):
        if model.n_features_in_ > 1:
            return of_classes.plot_confusion(model.state_, model.check(X, y), axes_or_new(ax))
        new = np.empty((0, 1)) if X is None else model.encode(X)
        held_out = None if y is None else model.check(X, y)
        return of_classes.plot_one_input(model.state_, new, held_out, level, axes_or_new(ax))
    state = model.state_
    if len(state.fields) > 1:
        return _plot_against_prediction(state, model.check(X, y), level, axes_or_new(ax))
    new = np.empty((0, 1)) if X is None else model.encode(X)
    ax = _plot_along(state, grid_along(state, 0, new), 0, level, latent=False, ax=axes_or_new(ax))
    if training := state.training:
        x = coordinates(state, np.where(training.gaps, np.nan, training.rows.X), 0)
        _draw_dots(ax, x, training.rows.y, state.outliers, color="black", label="training")
    if y is not None:
        x, y = coordinates(state, new, 0), read_target(y, len(new))[0]
        _draw_dots(ax, x, y, [], color="C1", label="held out")
    _close_in_on_forecast(ax, state, new)
    return with_legend(ax)


@_of_one_target
def plot_forecast(
    model: GPRegressor,
    steps: int,
    X: Any = None,
    series: Any = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The latest rows, and `model.forecast(steps, X)` with its band.

    `series` is a label, a tuple or dict of several, or a list of such. By default it draws the
    largest four.
    """
    return draw_forecast(_regressors_state(model), steps, X, series, level, axes_or_new(ax))


@_of_one_target
def plot_relevance(model: Model, *, ax: Axes | None = None) -> Axes:
    """The most relevant inputs, as bars; grey, if together they explain no more than chance."""
    shares, is_real = model.relevance_.nlargest(_MAX_BARS)[::-1], model.state_.has_structure
    ax = axes_or_new(ax)
    bars = ax.barh(range(len(shares)), shares, color="C0" if is_real else "lightgrey")
    names = [shortened(name, TICK_LENGTH) for name in shares.index]
    ax.set_yticks(range(len(shares)), names, **AS_TYPED)
    ax.set_xlabel("share of the model's variation")
    ax.margins(x=0.2)
    if is_real:
        ax.bar_label(bars, fmt="{:.1%}", padding=3)
    else:
        ax.set_title("no structure beyond noise:\nthese shares are chance", fontsize="medium")
    return ax


@_of_one_target
def plot_effect(
    model: Model,
    name: Any,
    second: Hashable | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The function, or each class's probability, along one input, or as a map of two.

    It is the average over the training rows, which keep their other inputs.
    """
    check_is_fitted(model)
    state, names = model.state_, [name] if second is None else [name, second]
    if isinstance(name, list | tuple) and name not in [field.name for field in state.fields]:
        names = [*name, *names[1:]]
    ks = [position_in(state, it) for it in names]
    if len(set(ks)) != len(ks) or len(ks) not in (1, 2):
        raise ValueError(f"plot_effect takes one input, or two different ones; got {names}.")
    if len(ks) == 2:
        return draw_map(state, ks, model.progress, axes_or_new(ax))
    if len(state.fields) > 1:
        return draw_curve(state, ks[0], level, model.progress, axes_or_new(ax))
    if isinstance(model, GPClassifier):
        return of_classes.plot_along(state, grid_along(state, 0), 0, level, axes_or_new(ax))
    return with_legend(_plot_along(state, grid_along(state, 0), 0, level, True, axes_or_new(ax)))


@_of_one_target
def plot_calibration(model: Model, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """How often the truth lies in each tail, on held-out X and y or as `validate` checks it.

    The band is where honest intervals would fall 19 times in 20, on this many rows. For a
    classifier it shows how often classes came true, against the probability that they were given.
    """
    if isinstance(model, GPClassifier):
        return of_classes.plot_reliability(model.check(X, y), axes_or_new(ax))
    checked, ax = model.check(X, y), axes_or_new(ax)
    stated, errors, n = np.arange(1, 201) / 400, checked.errors(), len(checked.y)
    for side, sign in ("above", 1), ("below", -1):
        beyond = n - np.searchsorted(np.sort(sign * errors), -ndtri(stated), side="right")
        ax.plot(stated, beyond / n, label=f"{side} its interval")
    band = np.divide(binom.interval(0.95, n, stated), n)
    label = f"chance, on {n:,} rows {source_of(checked.split)}"
    ax.fill_between(stated, *band, color="grey", alpha=0.2, linewidth=0, label=label)
    ax.plot([0, 0.5], [0, 0.5], "--", color="grey")
    for scale, axis in (ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis):
        scale("function", functions=(np.cbrt, lambda it: it**3))  # to spread out the far tails
        axis.set_ticks(_TAIL_TICKS, [f"{100 * it:g}%" for it in _TAIL_TICKS])
    ax.set(xlabel="stated probability of each tail", ylabel="share of rows in it")
    ax.set(xlim=(stated[0], 0.5), ylim=(0, None))
    return with_legend(ax)


@_of_one_target
def plot_residuals(
    model: GPRegressor,
    X: Any = None,
    y: Any = None,
    *,
    against: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Standardized errors against the prediction or an input, held out or from `validate`."""
    state, checked, ax = _regressors_state(model), model.check(X, y), axes_or_new(ax)
    k = None if against is None else position_in(state, against)
    x = checked.mean() if k is None else coordinates(state, checked.rows, k)
    _draw_dots(
        ax, x, checked.errors(), _outliers_in(checked, state), label=source_of(checked.split)
    )
    ax.axhspan(-ndtri(0.975), ndtri(0.975), color="grey", alpha=0.15, label="95% should fall here")
    if k is None:
        ax.set_xlabel(shortened(f"predicted {state.target_name}"), **AS_TYPED)
    else:
        label_input(ax, state, k)
    ax.set_ylabel("error, in standard deviations")
    return with_legend(ax)


@_of_one_target
def plot_components(
    model: GPRegressor,
    X: Any = None,
    *,
    along: Hashable | None = None,
    level: float = 0.95,
    axes: Sequence[Axes] | Axes | None = None,
) -> Sequence[Axes]:
    """The additive terms, with their bands, along one input: by default time, or the most relevant.

    X widens the range that is drawn, as for a forecast. Negligible terms are left out, those of
    other inputs are drawn along them, and a cycle that repeats too often to be seen is drawn for
    its last few turns. Given `axes` for all the terms, it draws each one whole.
    """
    state, names = _regressors_state(model), model.component_names_
    timeline = timeline_of(state.mode.gp.kernel)
    if along is None and timeline and (timeline.series or state.fields[timeline.time].is_date):
        along = state.fields[timeline.time].name
    k = position_in(state, model.relevance_.idxmax() if along is None else along)
    rows = grid_along(state, k, None if X is None else model.encode(X))
    axes = [axes] if isinstance(axes, Axes) else axes
    if axes is not None and len(axes) == len(names):
        panels = [term_panel(state, [index], name, rows, k) for index, name in enumerate(names)]
    else:
        panels = telling_panels(state, model._phrases_, rows, k)
    if axes is None:
        figure = plt.figure(figsize=(7, 0.6 + 1.5 * len(panels)), layout="constrained")
        is_shared = all(panel.rows is rows for panel in panels)
        axes = list(figure.subplots(len(panels), sharex=is_shared, squeeze=False)[:, 0])
    if len(axes) != len(panels):
        raise ValueError(
            f"The kernel has {len(names)} terms, and those that matter take {len(panels)} axes, "
            f"but {len(axes)} were given."
        )
    last = max((index for index, panel in enumerate(panels) if panel.k == k), default=-1)
    for index, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        draw_panel(ax, state, panel, level, is_labelled=index >= last)
    if last >= 0:
        say_what_is_held(axes[last], model, rows[0], k)
    return axes


def _regressors_state(model: GPRegressor) -> FittedState:
    check_is_fitted(model)
    if isinstance(model, GPClassifier):
        raise TypeError(
            "Residuals, components and forecasts belong to a GPRegressor. For a GPClassifier, use "
            "plot_calibration and plot_effect."
        )
    return model.state_


def _outliers_in(checked: CheckedValues, state: FittedState) -> np.ndarray:
    return np.flatnonzero(np.isin(checked.positions, state.outliers) & (checked.split in SOURCES))


def _draw_dots(ax: Axes, x: np.ndarray, y: np.ndarray, outliers: Any, **style: Any) -> None:
    shown = thinned(len(y))
    ax.plot(x[shown], y[shown], **DOTS, **style)
    if len(outliers):
        ax.plot(x[outliers], y[outliers], label="outlier, left out", **_RINGS)


def _close_in_on_forecast(ax: Axes, state: FittedState, new: np.ndarray) -> None:
    (first, last), period = (
        state.extent[:, 0],
        min(periods_along(state.mode.gp.kernel, 0), default=np.inf),
    )
    if np.any(new > last) and last - first > MANY_CYCLES * period:
        end = np.nanmax(new)
        start = max(first, min(np.nanmin(new), last - 2 * (end - last)) - FEW_CYCLES * period)
        ax.set_xlim(*coordinates(state, np.array([[start], [end]]), 0))


def _plot_along(
    state: FittedState, rows: np.ndarray, k: int, level: float, latent: bool, ax: Axes
) -> Axes:
    predictive = state.predictive(rows, latent)
    draw_band(ax, state, rows, k, predictive.moments()[0], predictive.interval(level), level)
    label_input(ax, state, k)
    ax.set_ylabel(shortened(state.target_name), **AS_TYPED)
    return ax


def _plot_against_prediction(
    state: FittedState, checked: CheckedValues, level: float, ax: Axes
) -> Axes:
    predicted, shown = checked.mean(), thinned(len(checked.y))
    low, high = checked.interval(level)[:, shown]
    ax.vlines(
        predicted[shown], low, high, color="C0", alpha=0.2, label=f"{100 * level:g}% interval"
    )
    outliers = _outliers_in(checked, state)
    _draw_dots(ax, predicted, checked.y, outliers, color="black", label=source_of(checked.split))
    ax.set_xlabel(shortened(f"predicted {state.target_name}"), **AS_TYPED)
    ax.set_ylabel(shortened(f"measured {state.target_name}"), **AS_TYPED)
    return with_legend(ax)
