"""A classifier's side of `gp_plots`."""

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import binom

from gpbo.core.predictive import central
from gpbo.estimators.reports import drawing
from gpbo.estimators.reports.drawing import AS_TYPED, TICK_LENGTH, shortened
from gpbo.estimators.reports.validation import CheckedClasses
from gpbo.estimators.state import FittedState

_MAX_CURVES = 10  # as many as there are colours
_MAX_COUNTED = 12
_THINNING = 4  # of a grid, since a band takes many draws at each point
_BINS = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1])


def plot_along(state: FittedState, rows: np.ndarray, k: int, level: float, ax: Axes) -> Axes:
    """The probability of each class, with a band for what is unknown of it."""
    rows = rows if state.fields[k].categories else rows[::_THINNING]
    predictive = state.predictive(rows)
    band = predictive.band(central(level))
    return draw_probabilities(state, rows, k, predictive.probabilities(), band, level, ax)


def draw_probabilities(
    state: FittedState,
    rows: np.ndarray,
    k: int,
    probabilities: np.ndarray,
    band: np.ndarray,
    level: float,
    ax: Axes,
) -> Axes:
    """Those are (rows, classes), and the band's ends (2, classes, rows)."""
    shown, curves = _shown_classes(state), []
    for order, code in enumerate(shown):
        offset = 0.6 * ((order + 0.5) / len(shown) - 0.5)
        mean, (low, high) = probabilities[:, code], band[:, code]
        curves.append(
            drawing.draw_band(ax, state, rows, k, mean, (low, high), level, f"C{order}", offset)
        )
    drawing.label_input(ax, state, k)
    label = f"probability of {shortened(state.target_name)}\nwith {100 * level:g}% bands"
    ax.set_ylabel(label, **AS_TYPED)
    # A leading space keeps a name that starts with "_" in the legend.
    return drawing.with_legend(ax, curves, [f" {name}" for name in names_of(state)[shown]])


def plot_one_input(
    state: FittedState, new: np.ndarray, held_out: CheckedClasses | None, level: float, ax: Axes
) -> Axes:
    """The same, with a tick for each row: the held-out ones if given, else those of training."""
    if held_out or state.training:
        _draw_ticks(
            state, *((held_out.rows, held_out.codes) if held_out else state.table("")[:2]), ax
        )
    return plot_along(state, drawing.grid_along(state, 0, new), 0, level, ax)


def _draw_ticks(state: FittedState, rows: np.ndarray, codes: np.ndarray, ax: Axes) -> None:
    some = drawing.thinned(len(codes))
    x, codes = drawing.coordinates(state, rows[some], 0), codes[some]
    ticks = [(code, 1.04 + 0.04 * k, f"C{k}") for k, code in enumerate(_shown_classes(state))]
    for code, height, colour in ticks + [(_order(state)[0], -0.04, "grey")] * (
        len(state.classes) == 2
    ):
        own = x[codes == code]
        ax.plot(own, np.full(len(own), height), "|", color=colour, alpha=0.5)
    ax.set_yticks(np.linspace(0, 1, 6))


def plot_confusion(state: FittedState, checked: CheckedClasses, ax: Axes) -> Axes:
    """Unseen rows by their class and the predicted one, shaded by their share of the class."""
    order = _order(state)
    names, counts = names_of(state)[order], np.zeros((len(order), len(order)), int)
    np.add.at(counts, (checked.codes, checked.probabilities.argmax(axis=1)), 1)
    counts = counts[np.ix_(order, order)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(names) <= _MAX_COUNTED:
        for (true, predicted), count in np.ndenumerate(counts):
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            ax.text(predicted, true, f"{count:,}", ha="center", va="center", color=colour)
    drawing.tick_labels(ax.xaxis, names)
    drawing.tick_labels(ax.yaxis, names)
    ax.set_xlabel(shortened(f"predicted {state.target_name}"), **AS_TYPED)
    ax.set_ylabel(shortened(f"true {state.target_name}"), **AS_TYPED)
    ax.set_title(drawing.source_of(checked.split), fontsize="medium")
    return ax


def plot_reliability(checked: CheckedClasses, ax: Axes) -> Axes:
    """Stated probabilities in bins: those of the second of two classes, or else of all."""
    n_classes = checked.probabilities.shape[1]
    first = int(n_classes == 2)
    stated = checked.probabilities[:, first:].ravel()
    came_true = (checked.codes[:, None] == np.arange(first, n_classes)).ravel()
    bins = np.unique(np.digitize(stated, _BINS[1:-1]), return_inverse=True)[1]
    counts = np.bincount(bins)
    stated, share = (np.bincount(bins, weights) / counts for weights in (stated, came_true))
    chance = np.divide(binom.interval(0.95, counts, stated), counts)
    label = f"chance, on {len(checked.codes):,} rows"
    ax.vlines(stated, *chance, color="C0", alpha=0.2, linewidth=8, label=label)
    ax.plot(stated, share, "o-", color="C0", label=drawing.source_of(checked.split))
    ax.plot([0, 1], [0, 1], "--", color="grey")
    ax.set(xlabel="stated probability of a class", ylabel="share of rows that had it")
    return drawing.with_legend(ax)


def _shown_classes(state: FittedState) -> np.ndarray:
    """The second of two, or else the commonest."""
    order = _order(state)
    if len(order) == 2:
        return order[1:]
    return order[np.isin(order, np.argsort(-state.counts, kind="stable")[:_MAX_CURVES])]


def _order(state: FittedState) -> np.ndarray:
    return state.order if len(state.order) else np.arange(len(state.classes))


def names_of(state: FittedState) -> np.ndarray:
    """Of the classes, short enough for a tick."""
    return np.array([shortened(label, TICK_LENGTH) for label in state.classes], object)
