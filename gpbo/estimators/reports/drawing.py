"""What the plots of a regressor and of a classifier share: grids, bands, labels and legends."""

import textwrap
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D

from gpbo.core.units import position_of
from gpbo.estimators.series.seasons import periods_along
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import Field, as_dates, written

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # a "$" in a name is no formula
DOTS: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 4, "alpha": 0.6}
SOURCES = {"random": "refitted on folds", "forward": "refitted forward in time"}
GRID_POINTS, _POINTS_PER_CYCLE = (1000, 20_000), 24
MANY_CYCLES, FEW_CYCLES = 50, 4  # too many to see, and enough to show
_MAX_DOTS = 5000
_MAX_TICKS = 25
_MAX_HELD = 6
TICK_LENGTH, LABEL_LENGTH = 24, 40  # characters


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def position_in(state: FittedState, name: Hashable) -> int:
    return position_of(name, [field.name for field in state.fields])


def source_of(split: str) -> str:
    """Where checked rows came from."""
    return SOURCES.get(split, split)


def shortened(text: object, length: int = LABEL_LENGTH) -> str:
    """Without its middle, since long names often differ only at their ends."""
    text = " ".join(str(text).split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def with_legend(ax: Axes, *entries: Any) -> Axes:
    """In room that is made above the data, so it meets neither those, nor a title or a label."""
    for columns in 2, 1:
        legend = ax.legend(
            *entries, frameon=False, fontsize="small", loc="upper left", ncols=columns
        )
        for text in legend.get_texts():
            text.set(**AS_TYPED)
        if legend.get_window_extent().width < ax.get_window_extent().width:
            break
    share = min(1.15 * legend.get_window_extent().height / ax.get_window_extent().height, 0.5)
    low, high = ax.yaxis.get_transform().transform(np.array(ax.get_ylim()))
    top = (
        ax.yaxis.get_transform().inverted().transform(np.array([low + (high - low) / (1 - share)]))
    )
    ax.set_ylim(top=top.item(), auto=None)
    ax.update_datalim([(0, top.item())], updatex=False)  # or one more line would take the room back
    return ax


def thinned(n: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(n)[:_MAX_DOTS])


def say_what_is_held(ax: Axes, model: Any, row: np.ndarray, k: int) -> None:
    """Under the axis: the other inputs' values, most relevant first."""
    fields = model.state_.fields
    others = [j for j in np.argsort(-model.relevance_.to_numpy(), kind="stable") if j != k]
    held = [
        " = ".join(
            shortened(it, TICK_LENGTH) for it in (fields[j].name, written(fields[j], row[j]))
        )
        for j in others[:_MAX_HELD]
    ]
    held += ["the rest typical"] * (len(others) > _MAX_HELD)
    if held:
        note = textwrap.fill(f"held at {', '.join(held)}", 56)
        ax.set_xlabel(f"{ax.get_xlabel()}\n{note}", fontsize="small", **AS_TYPED)


def grid_along(state: FittedState, k: int, new_rows: np.ndarray | None = None) -> np.ndarray:
    """Typical rows in which input k alone runs over its range."""
    typical = [
        np.bincount(x.astype(int)).argmax() if field.categories else np.sort(x)[len(x) // 2]
        for x, field in zip(state.reference_rows.T, state.fields, strict=True)
    ]
    seen = state.extent[:, k] if new_rows is None else np.r_[state.extent[:, k], new_rows[:, k]]
    n_categories = len(state.fields[k].categories)
    low, high = np.nanmin(seen), np.nanmax(seen)
    turns = (high - low) / min(periods_along(state.kernel, k), default=np.inf)
    n_points = int(np.clip(_POINTS_PER_CYCLE * turns, *GRID_POINTS))
    x = np.arange(n_categories) if n_categories else np.linspace(low, high, n_points)
    if np.isin(state.reference_rows[:, k], [0, 1]).all() and (low, high) == (0, 1):  # a flag
        x = np.arange(2)
    rows = np.tile(np.array(typical, float), (len(x), 1))
    rows[:, k] = x
    return rows


def coordinates(state: FittedState, rows: np.ndarray, k: int) -> np.ndarray:
    field = state.fields[k]
    return as_dates(rows[:, k]) if field.is_date else rows[:, k]


def label_input(ax: Axes, state: FittedState, k: int, axis: Axis | None = None) -> None:
    """On the x axis, unless another is given."""
    field, axis = state.fields[k], axis or ax.xaxis
    clock = field.zone if isinstance(field.zone, str) else "local time"
    unit = {"durations": " (days)", "dates with a time zone": f" ({clock})"}.get(field.kind, "")
    axis.set_label_text(f"{shortened(field.name)}{unit}", **AS_TYPED)
    tick_dates(axis, field)
    if field.categories:
        tick_labels(axis, field.categories)


def tick_labels(axis: Axis, names: Sequence[str] | np.ndarray) -> None:
    """As many of these as fit, at 0, 1, 2 and so on."""
    ticks = range(0, len(names), -(-len(names) // _MAX_TICKS))
    labels = [shortened(names[tick], TICK_LENGTH) for tick in ticks]
    crowded = isinstance(axis, XAxis) and len(labels) * max(map(len, labels)) > LABEL_LENGTH
    slanted: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    axis.set_ticks(ticks, labels, **slanted, **AS_TYPED)


def tick_dates(axis: Axis, field: Field) -> None:
    if field.is_date:
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axis.set_major_formatter(ConciseDateFormatter(locator))


def draw_band(
    ax: Axes,
    state: FittedState,
    rows: np.ndarray,
    k: int,
    mean: np.ndarray,
    band: tuple[np.ndarray, np.ndarray],
    level: float,
    colour: str = "C0",
    offset: float = 0.0,
) -> Line2D:
    """A mean and its band along input k. Those of categories may be drawn to one side."""
    x, label = coordinates(state, rows, k), f"{100 * level:g}% interval"
    if len(x) == 2:
        ax.set(xticks=x, xlim=(-0.5, 1.5))
    if state.fields[k].categories or len(x) == 2:
        ax.vlines(x + offset, *band, color=colour, alpha=0.3, linewidth=8, label=label)
        return ax.plot(x + offset, mean, "o", color=colour, label="mean")[0]
    ax.fill_between(x, *band, color=colour, alpha=0.25, linewidth=0, label=label)
    return ax.plot(x, mean, color=colour, linewidth=1.2, label="mean")[0]
