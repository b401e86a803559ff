"""The figures of exps.ipynb."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

AXIS_LABELS = {
    "hour": "hour of the day",
    "CO": "CO (mg/m³)",
    "NMHC": "NMHC (µg/m³)",
    "NOx": "NOx (ppb)",
    "NO2": "NO₂ (µg/m³)",
    "T": "T (°C)",
    "RH": "RH (%)",
    "AH": "AH (as recorded)",
}
LML_LABEL = "log marginal likelihood (nats)"
NLPD_LABEL = "test NLPD (nats per point)"


def plot_inputs(X: pd.DataFrame, y: pd.Series) -> Figure:
    """The target against each input, and against the order of the rows."""
    columns = {AXIS_LABELS.get(name, name): X[name] for name in X}
    columns["row, in order of time"] = np.arange(len(y))
    n_rows = -(-len(columns) // 4)
    figure, grid = plt.subplots(
        n_rows, 4, figsize=(10, 2.4 * n_rows), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (label, values) in zip(grid.flat, columns.items(), strict=False):
        axes.plot(values, y, ".", markersize=3, alpha=0.5)
        axes.set_xlabel(label)
    for axes in grid.flat[len(columns) :]:
        axes.remove()
    figure.supylabel("benzene (µg/m³)", fontsize="medium")
    return figure


def plot_stages(stages: Mapping[int, pd.DataFrame]) -> Figure:
    """A panel for each number of steps, with a point (LML, NLPD) for each run."""
    figure, row = plt.subplots(1, len(stages), figsize=(10, 3.8), layout="constrained")
    for axes, (steps, runs) in zip(np.atleast_1d(row), stages.items(), strict=True):
        axes.plot(runs["LML"], runs["NLPD"], "o", alpha=0.7)
        axes.set(title=f"After {steps} steps", xlabel=LML_LABEL, ylabel=NLPD_LABEL)
        axes.ticklabel_format(useOffset=False)
    return figure


def plot_ascent(history: pd.DataFrame, reference: float | None) -> Figure:
    """LML and NLPD against the number of steps, which is the index of `history`."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    left.plot(history["LML"], "o-")
    right.plot(history["NLPD"], "o-")
    if reference is not None:
        left.axhline(reference, color="gray", linestyle="--", label="reference optimum")
        left.legend(loc="lower right")
    left.set(xlabel="gradient steps", ylabel=LML_LABEL)
    right.set(xlabel="gradient steps", ylabel=NLPD_LABEL)
    return figure


def plot_length_scales(scales: pd.Series) -> Figure:
    """A bar for each input, shortest scale on top."""
    scales = scales.sort_values(ascending=False)
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    bars = axes.barh(scales.index, scales, log=True)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set_xlim(min(1, scales.min() / 2), scales.max() * 8)
    axes.set(xlabel="length scale $l_k$ (squared standard deviations)", ylabel="input")
    return figure


def plot_likelihood_terms(terms: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each input: the terms against its scale, relative to the best scale's."""
    figure, row = plt.subplots(1, len(terms), figsize=(10, 3.8), layout="constrained")
    for axes, (name, table) in zip(np.atleast_1d(row), terms.items(), strict=True):
        table = table.assign(sum=table.sum(axis="columns"))
        change = table - table.loc[table["sum"].idxmax()]
        change.plot(ax=axes, logx=True, style=["C0--", "C1--", "k-"], ylim=(-120, 60))
        axes.axhline(0, color="lightgray", zorder=0)
        axes.set(xlabel=f"length scale of {name}", ylabel="change from the best scale (nats)")
    return figure


def plot_splits(nlpd: pd.DataFrame) -> Figure:
    """The test NLPD of each model (a column) on each split (a row)."""
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for model, marker in zip(nlpd, "sox^v", strict=False):
        axes.plot(nlpd.index, nlpd[model], marker, label=model)
    axes.set(xlabel="split", ylabel=NLPD_LABEL)
    axes.legend()
    return figure


def plot_training_sizes(scores: pd.DataFrame) -> Figure:
    """Test NLPD and coverage of each run, against the number of rows, for each inference."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for index, (inference, runs) in enumerate(scores.groupby("inference", sort=False)):
        for axes, score in (left, "NLPD"), (right, "coverage"):
            axes.plot(runs["rows"] * 1.05 ** (index - 0.5), runs[score], f"C{index}.", alpha=0.4)
            axes.plot(runs.groupby("rows")[score].median(), f"C{index}-", label=inference)
            axes.set(xlabel="training rows", xscale="log")
            axes.set_xticks(runs["rows"].unique(), runs["rows"].unique())
            axes.set_xticks([], minor=True)
    right.axhline(0.95, color="gray", linestyle="--")
    left.set(ylabel=NLPD_LABEL)
    left.legend(title="median, and each split")
    right.set(ylabel="share inside the 95% interval")
    return figure
