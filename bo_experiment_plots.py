"""The figures of bo_experiments.ipynb. A run is what `bayes_opt` returns."""

from collections.abc import Callable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpbo.textbook.loop import LoopResult

Surrogate = tuple[np.ndarray, np.ndarray]  # its mean and standard deviation on a grid

REGRET_FLOOR = 1e-8  # a log axis has no room for zero


def plot_best_so_far(
    values: Mapping[str, Sequence[np.ndarray]], ylabel: str, yscale: str = "linear"
) -> Figure:
    """For each method, the median and quartiles over its runs of the lowest value so far."""
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    for method, runs in values.items():
        best_so_far = np.minimum.accumulate(runs, axis=1)
        low, median, high = np.quantile(best_so_far, [0.25, 0.5, 0.75], axis=0)
        evaluations = np.arange(1, len(median) + 1)
        axes.plot(evaluations, median, label=method)
        axes.fill_between(evaluations, low, high, alpha=0.15)
    axes.set(xlabel="evaluations", ylabel=ylabel, yscale=yscale)
    axes.locator_params(axis="x", integer=True)
    axes.legend(title="median and quartiles")
    return figure


def plot_surrogates(
    grid: np.ndarray,
    truth: np.ndarray,
    Xs: np.ndarray,
    Ys: np.ndarray,
    surrogates: Mapping[str, Surrogate],
) -> Figure:
    """A panel for each named surrogate of the same evaluations."""
    size = (7.5, 3.8) if len(surrogates) == 1 else (10, 3.4)
    figure = plt.figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(surrogates), sharey=True, squeeze=False)[0]
    for axes, (title, surrogate) in zip(panels, surrogates.items(), strict=True):
        _draw_surrogate(axes, grid, truth, Xs[0], Ys, surrogate)
        axes.set(title=title, xlabel="x")
    panels[0].set_ylabel("objective")
    return _with_legend_below(figure, panels[0])


def plot_steps(
    grid: np.ndarray,
    truth: np.ndarray,
    Xs: np.ndarray,
    Ys: np.ndarray,
    surrogates: Mapping[int, Surrogate],
    acquisition: Callable[..., np.ndarray],
) -> Figure:
    """The surrogate after some numbers of evaluations, above the acquisition that it implies."""
    figure = plt.figure(figsize=(10, 4.6), layout="constrained")
    tops, bottoms = figure.subplots(
        2, len(surrogates), height_ratios=[2.2, 1], sharex=True, squeeze=False
    )
    for top, bottom, (n, surrogate) in zip(tops, bottoms, surrogates.items(), strict=True):
        _draw_surrogate(top, grid, truth, Xs[0, :n], Ys[:n], surrogate)
        top.axvline(Xs[0, n], color="black", linestyle=":", label="next point")
        top.set_title(f"After {n} evaluations")
        top.sharey(tops[0])
        bottom.plot(grid, acquisition(Ys[:n].min(), *surrogate), color="darkgreen")
        bottom.axvline(Xs[0, n], color="black", linestyle=":")
        bottom.set_xlabel("x")
    tops[0].set_ylabel("objective")
    bottoms[0].set_ylabel("acquisition")
    return _with_legend_below(figure, tops[0])


def plot_sweep(sweep: Mapping[float, Sequence[LoopResult]], name: str, minimum: float) -> Figure:
    """For each value of a setting: every run's final regret, and every point that was tried."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    rng = np.random.default_rng(0)
    medians = []
    for position, runs in enumerate(sweep.values()):
        regrets = np.maximum([y_best - minimum for y_best, *_ in runs], REGRET_FLOOR)
        tried = np.ravel([Xs for *_, Xs in runs])
        for axes, values, size in [(left, regrets, 6), (right, tried, 3)]:
            jitter = rng.uniform(-0.25, 0.25, len(values))
            axes.plot(position + jitter, values, "C0.", markersize=size, alpha=0.5)
        medians.append(np.median(regrets))
    left.plot(medians, "k-", label="median")
    left.legend()
    left.set(ylabel="final regret of each run", yscale="log")
    right.set(ylabel="x of every evaluation")
    for axes in (left, right):
        axes.set_xticks(range(len(sweep)), [f"{value:g}" for value in sweep], fontsize="small")
        axes.set_xlabel(name)
    return figure


def plot_time_shares(seconds: pd.DataFrame) -> Figure:
    """A stacked bar for each row, as percentages of its total."""
    figure, axes = plt.subplots(figsize=(7.5, 2.2), layout="constrained")
    (100 * seconds.div(seconds.sum(axis="columns"), axis="index")).plot.barh(ax=axes, stacked=True)
    axes.set(xlabel="share of wall time, once compiled (%)", xlim=(0, 100))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _draw_surrogate(
    axes: Axes,
    grid: np.ndarray,
    truth: np.ndarray,
    xs: np.ndarray,
    Ys: np.ndarray,
    surrogate: Surrogate,
) -> None:
    mean, stdev = surrogate
    band = (mean - 2 * stdev, mean + 2 * stdev)
    axes.plot(grid, truth, color="blue", label="objective")
    axes.plot(grid, mean, color="red", label="predicted mean")
    axes.fill_between(grid, *band, color="lightblue", label="± 2 standard deviations")
    axes.plot(xs, Ys, "o", color="blue", label="evaluations")


def _with_legend_below(figure: Figure, axes: Axes) -> Figure:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure
