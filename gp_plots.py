"""Plots of a fitted GPRegressor. Each draws on the axes given, or on new ones, and returns them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from gp_model import GPRegressor
from gpbo.core.predictive import Predictive, central
from gpbo.core.units import position_of
from gpbo.regression.state import FittedState
from gpbo.regression.table import as_dates, read_target

_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # a "$" in a name is no formula
_DOTS: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 4, "alpha": 0.6}
_GRID_POINTS = 1000
_MAX_DOTS = 5000
_MAX_BARS = 30


class _Checked(NamedTuple):
    """Rows that the model has not seen, and what it predicts for them."""

    rows: np.ndarray
    y: np.ndarray
    predictive: Predictive
    errors: np.ndarray  # in standard deviations
    source: str


def plot_fit(
    model: GPRegressor, X: Any = None, y: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The prediction, its band for a new measurement, and the data.

    With one input the curve covers the training rows and X. With more, the rows (X and y, or
    the training rows left out in turn) are drawn against their predictions.
    """
    state = _state(model)
    if len(state.fields) > 1:
        return _plot_against_prediction(state, _check(model, X, y), level, _axes(ax))
    if X is None and y is not None:
        raise ValueError("Pass the held-out X together with its y.")
    new = np.empty((0, 1)) if X is None else model.encode(X)
    ax = _plot_along(state, _grid(state, 0, new), 0, level, latent=False, ax=_axes(ax))
    for label, color, rows, values in [
        ("training", "black", state.X, state.y),
        ("held out", "C1", new, None if y is None else read_target(y, len(new))[0]),
    ]:
        if rows is not None and values is not None:
            shown = _thinned(len(values))
            x = _coordinates(state, rows[shown], 0)
            ax.plot(x, values[shown], color=color, label=label, **_DOTS)
    ax.legend()
    return ax


def plot_relevance(model: GPRegressor, *, ax: Axes | None = None) -> Axes:
    """The most relevant inputs, as bars."""
    shares, ax = model.relevance_.nlargest(_MAX_BARS)[::-1], _axes(ax)
    ax.bar_label(ax.barh(range(len(shares)), shares), fmt="{:.1%}", padding=3)
    ax.set_yticks(range(len(shares)), [str(name) for name in shares.index], **_AS_TYPED)
    ax.set_xlabel("share of the model's variation")
    ax.margins(x=0.2)
    return ax


def plot_effect(
    model: GPRegressor, name: Hashable, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The function along one input, with the others at their medians or commonest categories."""
    state = _state(model)
    k = _position(state, name)
    ax = _plot_along(state, _grid(state, k), k, level, latent=True, ax=_axes(ax))
    ax.legend()
    return ax


def plot_calibration(
    model: GPRegressor, X: Any = None, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """How often intervals hold the truth, on held-out X and y or else by leave-one-out.

    Hold out the latest rows of time-ordered data: a left-out row's neighbours give it away.
    """
    checked, ax = _check(model, X, y), _axes(ax)
    levels = np.linspace(0, 1, 101)
    covered = np.searchsorted(np.sort(np.abs(checked.errors)), ndtri((1 + levels) / 2))
    ax.plot(levels, covered / len(checked.y), label=checked.source)
    ax.plot([0, 1], [0, 1], "--", color="grey")
    ax.set(xlabel="stated probability of the interval", ylabel="share of rows inside it")
    ax.legend()
    return ax


def plot_residuals(
    model: GPRegressor,
    X: Any = None,
    y: Any = None,
    *,
    against: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Standardized errors against the prediction or an input, held out or by leave-one-out."""
    state, checked, ax = _state(model), _check(model, X, y), _axes(ax)
    shown = _thinned(len(checked.y))
    if against is None:
        x = checked.predictive.moments()[0][shown]
        ax.set_xlabel(f"predicted {state.target_name}", **_AS_TYPED)
    else:
        x = _coordinates(state, checked.rows[shown], _position(state, against))
        _label_input(ax, state, _position(state, against))
    ax.plot(x, checked.errors[shown], label=checked.source, **_DOTS)
    ax.axhspan(-ndtri(0.975), ndtri(0.975), color="grey", alpha=0.15, label="95% should fall here")
    ax.set_ylabel("error, in predicted standard deviations")
    ax.legend()
    return ax


def plot_components(
    model: GPRegressor,
    X: Any = None,
    *,
    along: Hashable | None = None,
    level: float = 0.95,
    axes: Sequence[Axes] | Axes | None = None,
) -> Sequence[Axes]:
    """Each additive term with its band, along one input (by default the most relevant).

    X widens the range that is drawn, as for a forecast.
    """
    state, names = _state(model), model.component_names_
    k = _position(state, model.relevance_.idxmax() if along is None else along)
    if axes is None:
        size = (7, 0.6 + 1.8 * len(names))
        figure = plt.figure(figsize=size, layout="constrained")
        axes = list(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0])
    axes = [axes] if isinstance(axes, Axes) else axes
    if len(axes) != len(names):
        raise ValueError(f"The kernel has {len(names)} terms, but {len(axes)} axes were given.")
    rows = _grid(state, k, None if X is None else model.encode(X))
    for ax, name, mean, variance in zip(axes, names, *state.components(rows), strict=True):
        reach = ndtri(central(level)[1]) * np.sqrt(variance)
        _draw_band(ax, state, rows, k, mean, (mean - reach, mean + reach), level)
        ax.set_title(name, loc="left", fontsize="medium", **_AS_TYPED)
        ax.set_ylabel(
            f"log {state.target_name}" if state.transform else state.target_name, **_AS_TYPED
        )
    _label_input(axes[-1], state, k)
    return axes


def _state(model: GPRegressor) -> FittedState:
    check_is_fitted(model)
    return model.state_


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _position(state: FittedState, name: Hashable) -> int:
    return position_of(name, [field.name for field in state.fields])


def _thinned(n: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(n)[:_MAX_DOTS])


def _check(model: GPRegressor, X: Any, y: Any) -> _Checked:
    state = _state(model)
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y for a held-out check, or neither for leave-one-out.")
    if X is None:
        rows, y = state.training_rows("Leave-one-out")
        predictive = state.leave_one_out()
        source = "approximate leave-one-out" if state.method == "sparse" else "leave-one-out"
    else:
        rows, source = model.encode(X), "held out"
        y = read_target(y, len(rows))[0]
        predictive = state.predictive(rows)
    return _Checked(rows, y, predictive, predictive.normal_scores(y), source)


def _grid(state: FittedState, k: int, new_rows: np.ndarray | None = None) -> np.ndarray:
    """Typical rows in which input k alone runs over its range."""
    typical = [
        np.bincount(x.astype(int)).argmax() if field.categories else np.sort(x)[len(x) // 2]
        for x, field in zip(state.reference_rows.T, state.fields, strict=True)
    ]
    seen = state.extent[:, k] if new_rows is None else np.r_[state.extent[:, k], new_rows[:, k]]
    n_categories = len(state.fields[k].categories)
    x = np.arange(n_categories) if n_categories else np.linspace(min(seen), max(seen), _GRID_POINTS)
    rows = np.tile(np.array(typical, float), (len(x), 1))
    rows[:, k] = x
    return rows


def _coordinates(state: FittedState, rows: np.ndarray, k: int) -> np.ndarray:
    field = state.fields[k]
    return as_dates(rows[:, k]) if field.kind.startswith("dates") else rows[:, k]


def _label_input(ax: Axes, state: FittedState, k: int) -> None:
    field = state.fields[k]
    unit = {"durations": " (days)", "dates with a time zone": " (UTC)"}.get(field.kind, "")
    ax.set_xlabel(f"{field.name}{unit}", **_AS_TYPED)
    if field.categories:
        ax.set_xticks(range(len(field.categories)), field.categories, **_AS_TYPED)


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
    ax.set_ylabel(state.target_name, **_AS_TYPED)
    return ax


def _plot_against_prediction(state: FittedState, checked: _Checked, level: float, ax: Axes) -> Axes:
    shown = _thinned(len(checked.y))
    predicted = checked.predictive.moments()[0][shown]
    low, high = np.array(checked.predictive.interval(level))[:, shown]
    ax.vlines(predicted, low, high, color="C0", alpha=0.2, label=f"{100 * level:g}% interval")
    ax.plot(predicted, checked.y[shown], color="black", label=checked.source, **_DOTS)
    ax.set_xlabel(f"predicted {state.target_name}", **_AS_TYPED)
    ax.set_ylabel(f"measured {state.target_name}", **_AS_TYPED)
    ax.legend()
    return ax
