"""Plots of a study (convergence, curves, trade-offs, importance, slices), and the animation.

Where a study has several outcomes, `outcome` names the one to show; the default is the objective.
"""

import itertools
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator
from scipy.stats import qmc

from bo_study import Study, Trial
from gpbo.core.sensitivity import total_effects
from gpbo.textbook.animation import animate_predictions as animate_predictions
from gpbo.tuning.goal import Goal
from gpbo.tuning.reports import results
from gpbo.tuning.reports.slices import OBSTACLES, Slice

IMPORTANCE_SAMPLES, MOST_BARS = 1024, 30

_DOT: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "C0", "alpha": 0.5, "ms": 4}
_EXCLUDED: dict[str, Any] = _DOT | {"color": "0.4", "markerfacecolor": "none", "label": "excluded"}
_FAILED: dict[str, Any] = _DOT | {
    "marker": "x",
    "color": "C3",
    "alpha": 1,
    "ms": 6,
    "label": "failed",
}
_STOPPED: dict[str, Any] = _DOT | {"marker": "|", "color": "0.4", "ms": 7, "label": "stopped"}
_CURVES: dict[str, dict[str, Any]] = {
    "best": {"color": "C1", "linewidth": 2, "zorder": 3},
    "done": {"color": "C0", "linewidth": 1, "alpha": 0.7},
    "stopped": {"color": "0.5", "linewidth": 0.8, "marker": "o", "ms": 3, "alpha": 0.7},
    "failed": {"color": "C3", "linewidth": 0.8, "marker": "x"},
    "pending": {"color": "C2", "linewidth": 1, "linestyle": ":", "marker": ">", "ms": 4},
}
_OBSTACLE_COLOURS = ("0.92", "0.75", "mistyrose")


def plot_convergence(study: Study, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """Each trial's value and the best so far, with trials that have none marked along the top.

    Trials that the limits, the rule or a narrowing exclude are hollow.
    """
    trials, goal = study.trials, study.goal
    done, name = results.require_done(trials), goal.outcome(outcome, trials)
    numbers, values = np.array([trial.number for trial in done]), goal.values(done, name)
    counts = np.isin(numbers, [trial.number for trial in results.contenders(done, goal)])

    ax = _axes(ax)
    ax.plot(numbers[counts], values[counts], label="trial", **_DOT)
    if not counts.all():
        ax.plot(numbers[~counts], values[~counts], **_EXCLUDED)
    if counts.any() and name in goal.objectives:
        scores = goal.score(name, goal.sign(name) * values[counts])
        is_record = scores == np.minimum.accumulate(scores)
        best = values[counts][np.maximum.accumulate(is_record * np.arange(len(scores)))]
        last = max(trial.number for trial in trials if trial.is_finished)
        steps = [*numbers[counts], last], [*best, best[-1]]
        ax.step(*steps, where="post", color="C1", label="best so far")
    _mark_without_value(ax, trials, lambda some: [trial.number for trial in some])
    _draw_limits(ax.axhline, goal, name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="trial", yscale=_scale_of(values))
    ax.set_ylabel(_label_of(name), parse_math=False)
    ax.legend()
    return ax


def plot_learning_curves(study: Study, ax: Axes | None = None) -> Axes:
    """The objective after each step of each trial, with a mark where one was stopped or failed."""
    trials, goal = study.trials, study.goal
    drawn = [trial for trial in trials if trial.curve and trial.status != "cancelled"]
    if not drawn:
        raise ValueError("No trial has a curve. Let the objective yield each step, or use report.")
    best = [] if goal.has_several else [trial.number for trial in study.pareto()[:1]]
    ax, shown = _axes(ax), set()
    for trial in drawn:
        kind = "best" if trial.number in best else trial.status
        label: Any = {} if kind in shown else {"label": kind}
        shown.add(kind)
        steps, last = np.arange(len(trial.curve)) + 1, np.flatnonzero(np.isfinite(trial.curve))[-1:]
        ax.plot(steps, trial.curve, markevery=last.tolist(), **_CURVES[kind], **label)
    _draw_limits(ax.axhline, goal, goal.names[0])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step", yscale=_scale_of(np.concatenate([trial.curve for trial in drawn])))
    ax.set_ylabel(_label_of(goal.names[0]), parse_math=False)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False, fontsize="small")
    return ax


def plot_pareto(
    study: Study, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Axes | np.ndarray:
    """Two outcomes of every done trial, with those of `study.pareto()` marked.

    By default they are the two objectives, or the objective and a limited outcome. Three or four
    objectives get a panel for each pair, and an array of axes is returned.
    """
    trials, goal = study.trials, study.goal
    results.require_done(trials)
    names = list(goal.objectives) if goal.has_several else goal.names[:2]
    if x is None and y is None and len(names) > 2 and ax is None:
        pairs = list(itertools.combinations(names, 2))
        size = (11, 3.4 * len(pairs) / 3)
        panels = plt.subplots(len(pairs) // 3, 3, figsize=size, layout="constrained")[1]
        for pair, panel in zip(pairs, panels.flat, strict=True):
            plot_pareto(study, *pair, panel)
        return panels
    rest = (name for name in names if name not in (x, y))
    x, y = x or next(rest, None), y or next(rest, None)
    if x is None or y is None:
        raise ValueError("A trade-off needs two outcomes. Give the study more, or name x and y.")
    x, y = goal.outcome(x, trials), goal.outcome(y, trials)

    front, within = study.pareto(), results.contenders(trials, goal)
    numbers = {trial.number for trial in within}
    excluded = [t for t in trials if t.status == "done" and t.number not in numbers]
    ax = _axes(ax)
    unbeaten = _DOT | {"color": "C1", "alpha": 1, "ms": 6, "label": "unbeaten"}
    for group, style in (
        (excluded, _EXCLUDED),
        (within, _DOT | {"label": "trial"}),
        (front, unbeaten),
    ):
        if group:
            ax.plot(goal.values(group, x), goal.values(group, y), **style)
    _draw_limits(ax.axvline, goal, x)
    _draw_limits(ax.axhline, goal, y)
    ax.set(xscale=_scale_of(goal.values(trials, x)), yscale=_scale_of(goal.values(trials, y)))
    ax.set_xlabel(_label_of(x), parse_math=False)
    ax.set_ylabel(_label_of(y), parse_math=False)
    ax.legend()
    return ax


def parameter_importance(study: Study, *, outcome: str | None = None) -> dict[str, float]:
    """Each free parameter's share of the variation in the prediction, largest first.

    These are total Sobol indices, scaled to sum to 1: how much the prediction moves when that
    parameter alone is drawn again. All are 0 if noise alone could explain the results. The
    descriptors of one factor in a table of candidates are drawn together, and share its index.
    """
    groups = _importance_of_groups(study, outcome)
    shares = {name: share / len(names) for names, share in groups.items() for name in names}
    return dict(sorted(shares.items(), key=lambda it: -it[1]))


def _importance_of_groups(study: Study, outcome: str | None) -> dict[tuple[str, ...], float]:
    """Of each parameter alone, except that the descriptors of one factor go together."""
    findings = study.adviser.findings()
    space, name = findings.space, study.goal.outcome(outcome, findings.finished)
    sizes = [np.size(np.r_[column]) for column in space.columns.values()]
    owners = np.repeat(space.free_names, sizes)
    leaders = np.repeat(np.arange(len(sizes)), sizes)
    for factor in space.descriptors.factors:
        leaders[factor.columns] = leaders[factor.columns[0]]
    group = np.unique(leaders, return_inverse=True)[1]
    names = [tuple(dict.fromkeys(owners[group == k].tolist())) for k in range(group.max() + 1)]
    if findings.is_only_noise(name):
        return dict.fromkeys(names, 0.0)
    rng, count, d = np.random.default_rng(0), IMPORTANCE_SAMPLES, space.width
    if (table := space.all_rows(limit=0)) is None:
        units = np.vstack(np.hsplit(qmc.Sobol(2 * d, rng=rng).random(count), 2))
        draws = np.empty_like(units)  # not snapped, so that every parameter has a value
        for key, column in space.columns.items():
            draws[:, column] = space[key].from_unit(units[:, column])
    else:
        draws = rng.choice(table, 2 * count)
    # What is swapped is the draw that a group comes from, so a Mixture moves as one.
    sources = np.tile(np.arange(count)[:, None], len(names))

    def predict(sources: np.ndarray) -> np.ndarray:
        return findings.mean(space.snap(draws[sources[:, group], np.arange(d)]), name)

    shares = total_effects(predict, sources, sources + count)
    return {names[k]: float(shares[k]) for k in np.argsort(-shares)}


def plot_importance(study: Study, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """A bar for each of the largest `parameter_importance`s, and one for a factor's descriptors."""
    shares = {
        first + f" and {len(more)} more" * bool(more): share
        for (first, *more), share in list(_importance_of_groups(study, outcome).items())[:MOST_BARS]
    }
    ax = _axes(ax)
    bars = ax.barh(range(len(shares)), list(shares.values()), color="C0")
    if any(shares.values()):
        ax.bar_label(bars, fmt="{:.0%}", padding=3)
    else:
        verdict = "Nothing is known to matter:\nnoise alone could explain these results."
        ax.text(0.5, 0.5, verdict, ha="center", va="center", transform=ax.transAxes)
    ax.set_yticks(range(len(shares)), list(shares), parse_math=False)
    ax.set_ylim(len(shares) - 0.5, -0.5)
    ax.set(xlabel="share of the predicted variation", xlim=(0, 1.1))
    return ax


def plot_slice(
    study: Study,
    x: str,
    y: str | None = None,
    ax: Axes | None = None,
    *,
    outcome: str | None = None,
) -> Axes:
    """The prediction along one parameter or two, the others held at the recommended point.

    A share of a Mixture is named like "blend.a". Where a trial is not allowed, is likely to fail
    or would break a limit, the plot says that instead.

    The trials are drawn too. They differ in the other parameters, so need not lie on the slice.
    """
    if x == y:
        raise ValueError(f"Both axes are {x!r}. Name two different parameters, or only one.")
    cut = Slice(study.adviser, [x] if y is None else [x, y], outcome)
    ax = _axes(ax)
    for setting, axis in zip(cut.settings, (ax.xaxis, ax.yaxis), strict=False):
        setting.mark(axis)
    if y is None:
        _draw_line(ax, cut)
    else:
        _draw_map(ax, cut)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
    return ax


def _draw_line(ax: Axes, cut: Slice) -> None:
    (setting,), trials = cut.settings, cut.findings.finished
    has_no_value = (cut.obstacles < OBSTACLES.index("beyond the limits")).filled(False)
    mean, _, low, high = np.where(
        has_no_value, np.nan, cut.findings.describe(cut.rows, cut.outcome)
    )
    positions, top = setting.positions(cut.grids[0]), ax.get_xaxis_transform()
    if setting.parameter.options:  # no line from one option to the next
        ax.vlines(positions, low, high, color="C1", alpha=0.3, linewidth=8, label="95% interval")
        ax.plot(positions, mean, "_", color="C1", markersize=20, label="prediction")
        ax.set_xlim(-0.5, len(positions) - 0.5)
    else:
        ax.fill_between(positions, low, high, color="C1", alpha=0.2, label="95% interval")
        ax.plot(positions, mean, color="C1", label="prediction")
    values = cut.findings.goal.values(trials, cut.outcome)
    ax.plot(setting.places_of(trials), values, label="trial", **_DOT)
    _mark_without_value(ax, trials, setting.places_of)
    _draw_limits(ax.axhline, cut.findings.goal, cut.outcome)
    ax.set_yscale(_scale_of(values))
    bottom, ceiling = ax.get_ylim()
    # An interval that all but reaches zero would stretch a log axis over many decades.
    ax.set_ylim(
        max(bottom, np.nanmin(values) / 10) if ax.get_yscale() == "log" else bottom, ceiling
    )
    _draw_obstacles(ax, cut, np.array([0, 1]), transform=top)
    ax.set_ylabel(_label_of(cut.outcome), parse_math=False)


def _draw_map(ax: Axes, cut: Slice) -> None:
    findings, (xs, ys) = cut.findings, cut.edges
    mean = np.ma.array(
        findings.mean(cut.rows, cut.outcome), mask=~np.ma.getmaskarray(cut.obstacles)
    )
    colours = "viridis_r" if findings.goal.sign(cut.outcome) == 1 else "viridis"  # bright is better
    values, norm = findings.goal.values(findings.finished, cut.outcome), None
    if _scale_of(values) == "log":
        mean, norm = np.ma.maximum(mean, np.nanmin(values) / 10), LogNorm()
    mesh = ax.pcolormesh(xs, ys, mean.reshape(len(ys) - 1, -1), cmap=colours, norm=norm)
    label = f"predicted {_label_of(cut.outcome)}"
    ax.figure.colorbar(mesh, ax=ax).set_label(label, parse_math=False)
    places = np.array([setting.places_of(findings.finished) for setting in cut.settings])
    statuses = np.array([trial.status for trial in findings.finished])
    done = {"color": "white", "markeredgecolor": "black", "alpha": 1, "label": "trial"}
    for status, style in ("done", _DOT | done), ("stopped", _STOPPED), ("failed", _FAILED):
        if status in statuses:
            ax.plot(*places[:, statuses == status], **style)
    ax.plot(*places[:, cut.centre], "*", color="C3", markersize=13, label="recommended")
    _draw_obstacles(ax, cut, ys)


def _draw_obstacles(ax: Axes, cut: Slice, ys: np.ndarray, **style: Any) -> None:
    if not cut.obstacles.count():
        return
    cells, colours = cut.obstacles.reshape(len(ys) - 1, -1), ListedColormap(_OBSTACLE_COLOURS)
    ax.pcolormesh(cut.edges[0], ys, cells, cmap=colours, vmin=0, vmax=2, zorder=0, **style)
    for kind in np.unique(cut.obstacles.compressed()):
        ax.fill([], [], color=_OBSTACLE_COLOURS[kind], label=OBSTACLES[kind])


def _mark_without_value(ax: Axes, trials: list[Trial], places_of: Callable[..., Any]) -> None:
    for status, style in ("stopped", _STOPPED), ("failed", _FAILED):
        if some := [trial for trial in trials if trial.status == status]:
            ax.plot(
                places_of(some), [0.98] * len(some), transform=ax.get_xaxis_transform(), **style
            )


def _draw_limits(draw_line: Callable[..., object], goal: Goal, outcome: str) -> None:
    if outcome in goal.targets:
        draw_line(goal.targets[outcome], color="C2", linestyle="--", linewidth=1, label="target")
    for limit in goal.limits.get(outcome, ()):
        if limit is not None:
            draw_line(limit, color="C3", linestyle="--", linewidth=1)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(6, 4), layout="constrained")[1] if ax is None else ax


def _label_of(outcome: str) -> str:
    return "objective" if outcome == "value" else outcome


def _scale_of(values: np.ndarray) -> str:
    values = values[np.isfinite(values)]
    return "log" if len(values) and 0 < 20 * values.min() < values.max() else "linear"
