"""Which panels show a model's additive terms, and what each one holds."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from gpbo.core.kernel import Kernel, Sum
from gpbo.core.predictive import central
from gpbo.core.sensitivity import relevance
from gpbo.estimators.reports.drawing import (
    AS_TYPED,
    FEW_CYCLES,
    GRID_POINTS,
    LABEL_LENGTH,
    MANY_CYCLES,
    TICK_LENGTH,
    draw_band,
    grid_along,
    label_input,
    shortened,
    tick_dates,
)
from gpbo.estimators.reports.explanation import WORTH_NAMING, Phrase
from gpbo.estimators.series.seasons import periods_along
from gpbo.estimators.state import FittedState
from kernels import Calendar, Constant, Same, Scale

_MAX_INPUTS = 4


class Panel(NamedTuple):
    """A mean and its variance, at rows that run along input k."""

    title: str
    k: int
    rows: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def term_panel(
    state: FittedState, indices: Sequence[int], title: str, rows: np.ndarray, k: int
) -> Panel:
    """Of the sum of some terms."""
    return Panel(title, k, rows, *state.component(indices, rows))


def telling_panels(
    state: FittedState, phrases: Sequence[Phrase], rows: np.ndarray, k: int
) -> list[Panel]:
    """The terms that matter along input k, then the effects of those that do not depend on it."""
    terms = state.kernel.terms()
    matter = [index for index, it in enumerate(phrases) if it.role != "nothing"]
    along = [index for index in matter if k in _inputs_of(terms[index])]
    others = [it for it in terms if k not in _inputs_of(it) and _inputs_of(it)]
    alike: dict[str, list[int]] = {}  # terms that say the same are drawn as one
    for index in along:
        alike.setdefault(phrases[index].text, []).append(index)
    panels = [
        term_panel(state, it, text, _legible(rows, k, terms[it[0]]), k)
        for text, it in alike.items()
    ]
    if any(k not in _inputs_of(terms[index]) for index in matter) and others:
        panels += _effect_panels(state, Sum.of(*others))
    return panels or [term_panel(state, [0], phrases[0].text, rows, k)]


def draw_panel(ax: Axes, state: FittedState, panel: Panel, level: float, is_labelled: bool) -> None:
    """With its band."""
    reach, mean = ndtri(central(level)[1]) * np.sqrt(panel.variance), panel.mean
    draw_band(ax, state, panel.rows, panel.k, mean, (mean - reach, mean + reach), level)
    title = textwrap.fill(panel.title, 2 * LABEL_LENGTH, max_lines=2, placeholder=" …")
    ax.set_title(title, loc="left", fontsize="medium", **AS_TYPED)
    scale = f"{state.transform or ''} {state.target_name}".strip()
    ax.set_ylabel(shortened(scale, TICK_LENGTH), **AS_TYPED)
    tick_dates(ax.xaxis, state.fields[panel.k])
    if is_labelled:
        label_input(ax, state, panel.k)


def _inputs_of(term: Kernel) -> set[int]:
    """Those along which it varies, which no constant and no factor for groups does."""
    leaves = [leaf for leaf in term.leaves() if not isinstance(leaf, Constant | Same | Scale)]
    return {k for leaf in leaves for k in leaf.bound_columns}


def _effect_panels(state: FittedState, terms: Kernel) -> list[Panel]:
    """Against each input's lowest value, since a level could as well belong to any other term."""
    part, panels = state.mode.of_term(terms), []
    shares = relevance(part.mean, state.reference_rows)
    for k in np.argsort(-shares)[: min(_MAX_INPUTS, np.sum(shares >= WORTH_NAMING))]:
        rows = grid_along(state, k)
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, GRID_POINTS[0] // 5).astype(int))]
        mean, covariance = part.mean(rows), part.covariance(rows)
        variance = np.maximum(covariance.diagonal() + covariance[0, 0] - 2 * covariance[0], 0)
        panels.append(
            Panel(f"the effect of {state.fields[k].name}", k, rows, mean - mean[0], variance)
        )
    return panels


def _legible(rows: np.ndarray, k: int, term: Kernel) -> np.ndarray:
    """The last turns of a cycle that repeats too often to be seen, or each day of the last year."""
    period, end = max(periods_along(term, k), default=np.inf), rows[-1, k]
    if isinstance(leaf := term.leaves()[0], Calendar) and leaf.per == "day":
        x = np.arange(np.floor(max(end - 366, rows[0, k])), end)
    elif end - rows[0, k] > MANY_CYCLES * period:
        x = np.linspace(end - FEW_CYCLES * period, end, GRID_POINTS[0])
    else:
        return rows
    rows = np.tile(rows[0], (len(x), 1))
    rows[:, k] = x
    return rows
