"""Plots of a study (convergence, importance, slices), and the textbook loop's animation."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from scipy.stats import qmc

from bo_space import Choice, Integer, Parameter, Space
from bo_study import Study
from gpbo.core.sensitivity import total_effects
from gpbo.textbook.animation import animate_predictions as animate_predictions
from gpbo.tuning.results import Findings, require_done

IMPORTANCE_SAMPLES = 1024
LINE_POINTS = 200
MAP_POINTS = 60


def plot_convergence(study: Study, ax: Axes | None = None) -> Axes:
    """Each trial's value and the best so far, with failed trials marked along the top."""
    trials = study.trials
    done = require_done(trials)
    numbers = [trial.number for trial in done]
    values = np.array([trial.value for trial in done])
    best = (np.minimum if study.direction == "minimize" else np.maximum).accumulate(values)
    last = max(trial.number for trial in trials if trial.is_finished)

    ax = _axes(ax)
    ax.plot(numbers, values, "o", color="C0", alpha=0.5, markersize=4, label="trial")
    ax.step([*numbers, last], [*best, best[-1]], where="post", color="C1", label="best so far")
    if failed := [trial.number for trial in trials if trial.status == "failed"]:
        top = ax.get_xaxis_transform()
        ax.plot(failed, [0.98] * len(failed), "x", color="C3", transform=top, label="failed")
    if values.min() > 0 and values.max() > 20 * values.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="trial", ylabel="objective")
    ax.legend()
    return ax


def parameter_importance(study: Study) -> dict[str, float]:
    """Each free parameter's share of the variation in the surrogate, largest first.

    These are total Sobol indices, scaled to sum to 1: how much the prediction moves when that
    parameter alone is drawn again. All are 0 if the surrogate is flat.
    """
    space = study.space
    d = len(space.free_names)
    if d == 0:
        raise ValueError("Every parameter of this study is fixed, so none has any importance.")
    findings = Findings(study.trials, space, study.direction)
    draws = qmc.Sobol(2 * d, rng=np.random.default_rng(0)).random(IMPORTANCE_SAMPLES)
    rows, redrawn = space.from_unit(draws[:, :d]), space.from_unit(draws[:, d:])
    shares = total_effects(lambda rows: findings.predict(rows)[0], rows, redrawn)
    return {space.free_names[column]: float(shares[column]) for column in np.argsort(-shares)}


def plot_importance(study: Study, ax: Axes | None = None) -> Axes:
    """A bar for each parameter's `parameter_importance`."""
    shares = parameter_importance(study)
    ax = _axes(ax)
    bars = ax.barh(range(len(shares)), list(shares.values()), color="C0")
    ax.bar_label(bars, fmt="{:.0%}", padding=3)
    ax.set_yticks(range(len(shares)), list(shares), parse_math=False)
    ax.set_ylim(len(shares) - 0.5, -0.5)
    ax.set(xlabel="share of the predicted variation", xlim=(0, 1.1))
    return ax


def plot_slice(study: Study, x: str, y: str | None = None, ax: Axes | None = None) -> Axes:
    """The surrogate along one parameter or two, the others held at the recommended point.

    The trials are drawn too. They differ in the other parameters, so need not lie on the slice.
    """
    space = study.space
    for name in (x,) if y is None else (x, y):
        if name not in space.free_names:
            raise ValueError(f"Cannot slice along {name!r}: choose from {space.free_names}.")
    if x == y:
        raise ValueError(f"Both axes are {x!r}. Name two different parameters, or only one.")
    findings = Findings(study.trials, space, study.direction)
    ax = _axes(ax)
    if y is None:
        _draw_line(ax, findings, space, x)
    else:
        _draw_map(ax, findings, space, x, y)
    return ax


def _draw_line(ax: Axes, findings: Findings, space: Space, name: str) -> None:
    parameter, column = space[name], space.free_names.index(name)
    grid = _grid(parameter, LINE_POINTS)
    rows = np.tile(findings.rows[findings.best_index()], (len(grid), 1))
    rows[:, column] = grid
    (mean, _), (low, high) = findings.predict(rows), findings.interval(rows, 0.95)

    positions = _positions(parameter, grid)
    if isinstance(parameter, Choice):  # no order, so no line from one option to the next
        ax.vlines(positions, low, high, color="C1", alpha=0.3, linewidth=8, label="95% interval")
        ax.plot(positions, mean, "_", color="C1", markersize=20, label="prediction")
    else:
        ax.fill_between(positions, low, high, color="C1", alpha=0.2, label="95% interval")
        ax.plot(positions, mean, color="C1", label="prediction")
    tried = _positions(parameter, findings.rows[:, column])
    ax.plot(tried, findings.values, "o", color="C0", alpha=0.5, markersize=4, label="trial")
    if isinstance(parameter, Choice):
        ax.set_xlim(-0.5, parameter.size - 0.5)
    elif parameter.log:
        ax.set_xscale("log")
    _label(ax.xaxis, name, parameter)
    ax.set_ylabel("objective")
    ax.legend()


def _draw_map(ax: Axes, findings: Findings, space: Space, x: str, y: str) -> None:
    across, up = space[x], space[y]
    columns = [space.free_names.index(x), space.free_names.index(y)]
    x_grid, y_grid = _grid(across, MAP_POINTS), _grid(up, MAP_POINTS)
    best = findings.best_index()
    rows = np.tile(findings.rows[best], (len(x_grid) * len(y_grid), 1))
    rows[:, columns] = np.stack(np.meshgrid(x_grid, y_grid), axis=-1).reshape(-1, 2)
    mean = findings.predict(rows)[0].reshape(len(y_grid), len(x_grid))

    colours = "viridis_r" if findings.sign == 1 else "viridis"  # better is always brighter
    mesh = ax.pcolormesh(_cell_edges(across, x_grid), _cell_edges(up, y_grid), mean, cmap=colours)
    ax.figure.colorbar(mesh, ax=ax, label="predicted objective")
    xs, ys = (
        _positions(across, findings.rows[:, columns[0]]),
        _positions(up, findings.rows[:, columns[1]]),
    )
    ax.plot(xs, ys, "o", color="white", markeredgecolor="black", markersize=4, label="trial")
    ax.plot(xs[best], ys[best], "*", color="C3", markersize=13, label="recommended")
    if _is_log(across):
        ax.set_xscale("log")
    if _is_log(up):
        ax.set_yscale("log")
    _label(ax.xaxis, x, across)
    _label(ax.yaxis, y, up)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(6, 4), layout="constrained")[1] if ax is None else ax


def _is_log(parameter: Parameter) -> bool:
    return not isinstance(parameter, Choice) and parameter.log


def _grid(parameter: Parameter, points: int) -> np.ndarray:
    """Coordinates that span a parameter: all of them, if they are few or are options."""
    if isinstance(parameter, Choice) or parameter.size <= points:
        return parameter.all_coordinates()
    return np.unique(parameter.snap(np.linspace(0, 1, points)))


def _positions(parameter: Parameter, coordinates: np.ndarray) -> np.ndarray:
    """Where coordinates lie on an axis: at their values, or at an option's index."""
    if isinstance(parameter, Choice):
        return coordinates
    return np.array([parameter.decode(coordinate) for coordinate in coordinates], float)


def _cell_edges(parameter: Parameter, grid: np.ndarray) -> np.ndarray:
    """The points halfway between grid positions, on the parameter's own scale."""
    positions = _positions(parameter, grid)
    centres = np.log(positions) if _is_log(parameter) else positions
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    edges = (extended[:-1] + extended[1:]) / 2
    return np.exp(edges) if _is_log(parameter) else edges


def _label(axis: Axis, name: str, parameter: Parameter) -> None:
    axis.set_label_text(name, parse_math=False)
    if isinstance(parameter, Choice):
        axis.set_ticks(range(parameter.size), [*map(str, parameter.options)], parse_math=False)
    elif isinstance(parameter, Integer) and not parameter.log:
        axis.set_major_locator(MaxNLocator("auto", integer=True))
