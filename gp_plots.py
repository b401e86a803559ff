"""Plots of a fitted GPRegressor. Each draws on the axes given, or on new ones, and returns them."""

import textwrap
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from scipy.special import ndtri
from scipy.stats import binom
from sklearn.utils.validation import check_is_fitted

from gp_model import GPRegressor
from gpbo.core.predictive import central
from gpbo.core.state_space import timeline_of
from gpbo.core.units import position_of
from gpbo.regression.state import FittedState
from gpbo.regression.table import Field, as_dates, read_target, written
from gpbo.regression.validation import Checked
from kernels import Cycle, Kernel, Periodic

_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # a "$" in a name is no formula
_DOTS: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 4, "alpha": 0.6}
_RINGS: dict[str, Any] = {"marker": "o", "linestyle": "", "fillstyle": "none", "color": "C3"}
_SOURCES = {"random": "refitted on folds", "forward": "refitted forward in time"}
_GRID_POINTS, _POINTS_PER_CYCLE = (1000, 20_000), 24
_MANY_CYCLES, _FEW_CYCLES = 50, 4
_MAX_DOTS = 5000
_MAX_BARS = 30
_MAX_TICKS = 25
_MAX_HELD = 6
_TICK_LENGTH, _LABEL_LENGTH = 24, 40  # characters


def plot_fit(
    model: GPRegressor, X: Any = None, y: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The prediction, its band for a new measurement, and the data.

    With one input the curve covers the training rows and X; of very many cycles, the view is on
    those around X. With more inputs, unseen rows (X and y, or the training rows as `validate`
    predicts them) are drawn against their predictions.
    """
    state = _state(model)
    if len(state.fields) > 1:
        return _plot_against_prediction(state, model.check(X, y), level, _axes(ax))
    if X is None and y is not None:
        raise ValueError("Pass the held-out X together with its y.")
    new = np.empty((0, 1)) if X is None else model.encode(X)
    ax = _plot_along(state, _grid(state, 0, new), 0, level, latent=False, ax=_axes(ax))
    if training := state.training:
        x = _coordinates(state, np.where(training.gaps, np.nan, training.X), 0)
        _draw_dots(ax, x, training.y, state.outliers, color="black", label="training")
    if y is not None:
        x, y = _coordinates(state, new, 0), read_target(y, len(new))[0]
        _draw_dots(ax, x, y, [], color="C1", label="held out")
    _close_in_on_forecast(ax, state, new)
    return _with_legend(ax)


def plot_relevance(model: GPRegressor, *, ax: Axes | None = None) -> Axes:
    """The most relevant inputs, as bars; grey, if together they explain no more than chance."""
    is_real, shares = _state(model).has_structure, model.relevance_.nlargest(_MAX_BARS)[::-1]
    ax = _axes(ax)
    bars = ax.barh(range(len(shares)), shares, color="C0" if is_real else "lightgrey")
    names = [_shortened(name, _TICK_LENGTH) for name in shares.index]
    ax.set_yticks(range(len(shares)), names, **_AS_TYPED)
    ax.set_xlabel("share of the model's variation")
    ax.margins(x=0.2)
    if is_real:
        ax.bar_label(bars, fmt="{:.1%}", padding=3)
    else:
        ax.set_title("no structure beyond noise:\nthese shares are chance", fontsize="medium")
    return ax


def plot_effect(
    model: GPRegressor, name: Hashable, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The function along one input, with the others at their medians or commonest categories."""
    state = _state(model)
    k = _position(state, name)
    rows = _grid(state, k)
    ax = _plot_along(state, rows, k, level, latent=True, ax=_axes(ax))
    _say_what_is_held(ax, model, rows[0], k)
    return _with_legend(ax)


def plot_calibration(
    model: GPRegressor, X: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """How often intervals hold the truth, on held-out X and y or as `validate` checks it.

    The band is where honest intervals would fall 19 times in 20, on this many rows.
    """
    checked, ax = model.check(X, y), _axes(ax)
    levels, n = np.linspace(0, 1, 101), len(checked.y)
    covered = np.searchsorted(np.sort(np.abs(checked.errors())), ndtri((1 + levels) / 2))
    (curve,) = ax.plot(levels, covered / n, label=_source(checked))
    band = np.divide(binom.interval(0.95, n, levels), n)
    ax.fill_between(
        levels,
        *band,
        color=curve.get_color(),
        alpha=0.15,
        linewidth=0,
        label=f"chance, on {n:,} rows",
    )
    ax.plot([0, 1], [0, 1], "--", color="grey")
    ax.set(xlabel="stated probability of the interval", ylabel="share of rows inside it")
    return _with_legend(ax)


def plot_residuals(
    model: GPRegressor,
    X: Any = None,
    y: Any = None,
    *,
    against: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Standardized errors against the prediction or an input, held out or from `validate`."""
    state, checked, ax = _state(model), model.check(X, y), _axes(ax)
    k = None if against is None else _position(state, against)
    x = checked.mean() if k is None else _coordinates(state, checked.rows, k)
    _draw_dots(ax, x, checked.errors(), _outliers_in(checked, state), label=_source(checked))
    ax.axhspan(-ndtri(0.975), ndtri(0.975), color="grey", alpha=0.15, label="95% should fall here")
    if k is None:
        ax.set_xlabel(_shortened(f"predicted {state.target_name}"), **_AS_TYPED)
    else:
        _label_input(ax, state, k)
    ax.set_ylabel("error, in standard deviations")
    return _with_legend(ax)


def plot_components(
    model: GPRegressor,
    X: Any = None,
    *,
    along: Hashable | None = None,
    level: float = 0.95,
    axes: Sequence[Axes] | Axes | None = None,
) -> Sequence[Axes]:
    """Each additive term with its band, along one input (by default time, or the most relevant).

    X widens the range that is drawn, as for a forecast. On new axes, a cycle that repeats too often
    to be seen is drawn for its last few turns.
    """
    state, names = _state(model), model.component_names_
    timeline = timeline_of(state.mode.gp.kernel)
    if along is None and timeline and (timeline.series or state.fields[timeline.time].is_date):
        along = state.fields[timeline.time].name
    k = _position(state, model.relevance_.idxmax() if along is None else along)
    rows = _grid(state, k, None if X is None else model.encode(X))
    grids = [rows] * len(names)
    if axes is None:
        grids = [_last_turns(rows, k, term) for term in state.mode.gp.kernel.terms()]
        figure = plt.figure(figsize=(7, 0.6 + 1.5 * len(names)), layout="constrained")
        is_shared = all(grid is rows for grid in grids)
        axes = list(figure.subplots(len(names), sharex=is_shared, squeeze=False)[:, 0])
    axes = [axes] if isinstance(axes, Axes) else axes
    if len(axes) != len(names):
        raise ValueError(f"The kernel has {len(names)} terms, but {len(axes)} axes were given.")
    for index, (ax, name, grid) in enumerate(zip(axes, names, grids, strict=True)):
        mean, variance = state.component(index, grid)
        reach = ndtri(central(level)[1]) * np.sqrt(variance)
        _draw_band(ax, state, grid, k, mean, (mean - reach, mean + reach), level)
        _tick_dates(ax, state.fields[k])
        ax.set_title(
            textwrap.fill(name, 2 * _LABEL_LENGTH, max_lines=2),
            loc="left",
            fontsize="medium",
            **_AS_TYPED,
        )
        scale = f"{state.transform or ''} {state.target_name}".strip()
        ax.set_ylabel(_shortened(scale, _TICK_LENGTH), **_AS_TYPED)
    _label_input(axes[-1], state, k)
    _say_what_is_held(axes[-1], model, rows[0], k)
    return axes


def _state(model: GPRegressor) -> FittedState:
    check_is_fitted(model)
    return model.state_


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _position(state: FittedState, name: Hashable) -> int:
    return position_of(name, [field.name for field in state.fields])


def _source(checked: Checked) -> str:
    return _SOURCES.get(checked.split, checked.split)


def _outliers_in(checked: Checked, state: FittedState) -> np.ndarray:
    return np.flatnonzero(np.isin(checked.positions, state.outliers) & (checked.split in _SOURCES))


def _shortened(text: object, length: int = _LABEL_LENGTH) -> str:
    """Without its middle, since long names often differ only at their ends."""
    text = " ".join(str(text).split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _with_legend(ax: Axes) -> Axes:
    """Above the axes, where it can hide no data."""
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small")
    return ax


def _thinned(n: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(n)[:_MAX_DOTS])


def _draw_dots(ax: Axes, x: np.ndarray, y: np.ndarray, outliers: Any, **style: Any) -> None:
    shown = _thinned(len(y))
    ax.plot(x[shown], y[shown], **_DOTS, **style)
    if len(outliers):
        ax.plot(x[outliers], y[outliers], label="outlier, discounted", **_RINGS)


def _say_what_is_held(ax: Axes, model: GPRegressor, row: np.ndarray, k: int) -> None:
    """Under the axis: the other inputs' values, most relevant first."""
    fields = model.state_.fields
    others = [j for j in np.argsort(-model.relevance_.to_numpy(), kind="stable") if j != k]
    held = [
        " = ".join(
            _shortened(it, _TICK_LENGTH) for it in (fields[j].name, written(fields[j], row[j]))
        )
        for j in others[:_MAX_HELD]
    ]
    held += ["the rest typical"] * (len(others) > _MAX_HELD)
    if held:
        note = textwrap.fill(f"held at {', '.join(held)}", 56)
        ax.set_xlabel(f"{ax.get_xlabel()}\n{note}", fontsize="small", **_AS_TYPED)


def _grid(state: FittedState, k: int, new_rows: np.ndarray | None = None) -> np.ndarray:
    """Typical rows in which input k alone runs over its range."""
    typical = [
        np.bincount(x.astype(int)).argmax() if field.categories else np.sort(x)[len(x) // 2]
        for x, field in zip(state.reference_rows.T, state.fields, strict=True)
    ]
    seen = state.extent[:, k] if new_rows is None else np.r_[state.extent[:, k], new_rows[:, k]]
    n_categories = len(state.fields[k].categories)
    low, high = np.nanmin(seen), np.nanmax(seen)
    turns = (high - low) / min(_periods(state.mode.gp.kernel, k), default=np.inf)
    n_points = int(np.clip(_POINTS_PER_CYCLE * turns, *_GRID_POINTS))
    x = np.arange(n_categories) if n_categories else np.linspace(low, high, n_points)
    rows = np.tile(np.array(typical, float), (len(x), 1))
    rows[:, k] = x
    return rows


def _periods(kernel: Kernel, k: int) -> list[float]:
    cycles = [leaf for leaf in kernel.leaves() if isinstance(leaf, Cycle | Periodic)]
    return [float(np.min(cycle.period)) for cycle in cycles if k in cycle.bound_columns]


def _close_in_on_forecast(ax: Axes, state: FittedState, new: np.ndarray) -> None:
    (first, last), period = (
        state.extent[:, 0],
        min(_periods(state.mode.gp.kernel, 0), default=np.inf),
    )
    if np.any(new > last) and last - first > _MANY_CYCLES * period:
        end = np.nanmax(new)
        start = max(first, min(np.nanmin(new), last - 2 * (end - last)) - _FEW_CYCLES * period)
        ax.set_xlim(*_coordinates(state, np.array([[start], [end]]), 0))


def _last_turns(rows: np.ndarray, k: int, term: Kernel) -> np.ndarray:
    period, end = max(_periods(term, k), default=np.inf), rows[-1, k]
    if end - rows[0, k] <= _MANY_CYCLES * period:
        return rows
    rows = rows[: _GRID_POINTS[0]].copy()
    rows[:, k] = np.linspace(end - _FEW_CYCLES * period, end, len(rows))
    return rows


def _coordinates(state: FittedState, rows: np.ndarray, k: int) -> np.ndarray:
    field = state.fields[k]
    return as_dates(rows[:, k]) if field.is_date else rows[:, k]


def _label_input(ax: Axes, state: FittedState, k: int) -> None:
    field = state.fields[k]
    clock = field.zone if isinstance(field.zone, str) else "local time"
    unit = {"durations": " (days)", "dates with a time zone": f" ({clock})"}.get(field.kind, "")
    ax.set_xlabel(f"{_shortened(field.name)}{unit}", **_AS_TYPED)
    _tick_dates(ax, field)
    if field.categories:
        ticks = range(0, len(field.categories), -(-len(field.categories) // _MAX_TICKS))
        labels = [_shortened(field.categories[tick], _TICK_LENGTH) for tick in ticks]
        crowded = len(labels) * max(map(len, labels)) > _LABEL_LENGTH
        slanted: dict[str, Any] = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        )
        ax.set_xticks(ticks, labels, **slanted, **_AS_TYPED)


def _tick_dates(ax: Axes, field: Field) -> None:
    if field.is_date:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _draw_band(
    ax: Axes,
    state: FittedState,
    rows: np.ndarray,
    k: int,
    mean: np.ndarray,
    band: tuple[np.ndarray, np.ndarray],
    level: float,
) -> None:
    x, label = _coordinates(state, rows, k), f"{100 * level:g}% interval"
    if state.fields[k].categories:
        ax.vlines(x, *band, color="C0", alpha=0.3, linewidth=8, label=label)
        ax.plot(x, mean, "o", color="C0", label="mean")
    else:
        ax.fill_between(x, *band, color="C0", alpha=0.25, linewidth=0, label=label)
        ax.plot(x, mean, color="C0", linewidth=1.2, label="mean")


def _plot_along(
    state: FittedState, rows: np.ndarray, k: int, level: float, latent: bool, ax: Axes
) -> Axes:
    predictive = state.predictive(rows, latent)
    _draw_band(ax, state, rows, k, predictive.moments()[0], predictive.interval(level), level)
    _label_input(ax, state, k)
    ax.set_ylabel(_shortened(state.target_name), **_AS_TYPED)
    return ax


def _plot_against_prediction(state: FittedState, checked: Checked, level: float, ax: Axes) -> Axes:
    predicted, shown = checked.mean(), _thinned(len(checked.y))
    low, high = checked.interval(level)[:, shown]
    ax.vlines(
        predicted[shown], low, high, color="C0", alpha=0.2, label=f"{100 * level:g}% interval"
    )
    outliers = _outliers_in(checked, state)
    _draw_dots(ax, predicted, checked.y, outliers, color="black", label=_source(checked))
    ax.set_xlabel(_shortened(f"predicted {state.target_name}"), **_AS_TYPED)
    ax.set_ylabel(_shortened(f"measured {state.target_name}"), **_AS_TYPED)
    return _with_legend(ax)
