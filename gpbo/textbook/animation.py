"""A video of how the textbook loop's surrogate learns a one-dimensional objective."""

import os
from collections.abc import Callable
from pathlib import Path

import imageio_ffmpeg
import jax
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
from jax.typing import ArrayLike
from matplotlib.animation import FFMpegWriter, PillowWriter
from matplotlib.figure import Figure

from gp_progress import progress_bar
from gpbo.core.linalg import condition, posterior_mean, posterior_variance
from gpbo.core.runtime import blas_threads, float64
from gpbo.textbook import checks
from gpbo.textbook.loop import KernelFunction, Objective, failures_as_worst
from kernels import rbf_kernel_matrix

FRAMES_PER_SECOND = 2
WRITERS = {".mp4": FFMpegWriter, ".gif": PillowWriter}


def animate_predictions(
    objective: Objective,
    gamma: float,
    sigma2_noise: float,
    Ys: ArrayLike,
    Xs: ArrayLike,
    xs_eval: ArrayLike,
    filename: str | os.PathLike[str],
    *,
    kernel: KernelFunction = rbf_kernel_matrix,
) -> None:
    """Write an .mp4 or .gif with a frame for each evaluation of a one-dimensional run.

    Ys (n,) and Xs (1, n) are as `bayes_opt` returns them. Over the points `xs_eval`, a frame
    shows the objective in blue, the predicted mean in red, a light blue band of two standard
    deviations, and the evaluations so far as blue dots.
    """
    file = Path(filename).expanduser().absolute()
    if file.suffix.lower() not in WRITERS:
        raise ValueError(f"The video's name must end in .mp4 or .gif, but is {file.name!r}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"The video's folder {file.parent} does not exist.")
    checks.require_hyperparameters(gamma, sigma2_noise)
    kernel = checks.as_kernel_function(kernel)
    Xs, Ys, grid = _checked_arrays(Xs, Ys, xs_eval)
    means, stdevs = _predictions(kernel, gamma, sigma2_noise, Xs, Ys, grid)
    lows, highs = means - 2 * stdevs, means + 2 * stdevs
    truth = [checks.objective_value(objective(np.array([x]))) for x in grid]

    figure = Figure(figsize=(7.2, 4.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "x", "ylabel": "objective"})
    axes.plot(grid, truth, color="blue", label="objective")
    (mean_line,) = axes.plot(grid, means[0], color="red", label="predicted mean")
    band = axes.fill_between(
        grid, lows.min(), highs.max(), color="lightblue", label="± 2 standard deviations"
    )
    (dots,) = axes.plot(Xs[0], Ys, "o", color="blue", label="evaluations")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # wide enough for every frame
    figure.legend(loc="outside lower center", ncols=4, frameon=False)

    writer = WRITERS[file.suffix.lower()](fps=FRAMES_PER_SECOND)
    own_ffmpeg = mpl.rc_context({"animation.ffmpeg_path": imageio_ffmpeg.get_ffmpeg_exe()})
    with own_ffmpeg, writer.saving(figure, file, dpi=100):
        for i in progress_bar(range(len(Ys)), description="frames"):
            axes.set_title(f"After evaluation {i + 1} of {len(Ys)}")
            mean_line.set_ydata(means[i])
            band.set_data(grid, lows[i], highs[i])
            dots.set_data(Xs[0, : i + 1], Ys[: i + 1])
            writer.grab_frame()


def _checked_arrays(
    Xs: ArrayLike, Ys: ArrayLike, xs_eval: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    Xs, Ys = np.atleast_2d(np.asarray(Xs, float)), np.asarray(Ys, float)
    grid = np.squeeze(np.asarray(xs_eval, float))
    checks.as_columns(Xs, np.zeros_like(Ys))  # failed evaluations are welcome here
    if len(Xs) != 1 or not Ys.size or grid.ndim != 1 or not grid.size:
        raise ValueError(
            "The animation is one-dimensional: Xs must have shape (1, n) and xs_eval (m,), "
            f"neither empty, but they have {Xs.shape} and {grid.shape}."
        )
    checks.require_finite("xs_eval", grid)
    return Xs, Ys.ravel(), np.sort(grid)


def _predictions(
    kernel: Callable, gamma: float, noise: float, Xs: np.ndarray, Ys: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation on the grid after each evaluation, as (n, m) arrays.

    This is `bayesopt.gp_prediction`'s model, whose import would turn on 64-bit mode for good.
    """
    means, variances = np.empty((2, len(Ys), len(grid)))
    with float64(), blas_threads(len(Ys)):
        points, grid_points = jnp.asarray(Xs), jnp.asarray(grid[None, :])
        K, K_cross = kernel(points, points, gamma), kernel(points, grid_points, gamma)
        prior = jax.vmap(lambda x: kernel(x, x, gamma)[0, 0])(grid[:, None, None])
        for i in range(len(Ys)):
            modelled = np.pad(failures_as_worst(Ys[: i + 1]), (0, len(Ys) - i - 1))
            posterior = condition(K, modelled, noise, mask=np.arange(len(Ys)) <= i)
            checks.require_factorized(posterior.alpha, "sigma2_noise", lambda: K)
            means[i] = posterior_mean(posterior, K_cross)
            variances[i] = posterior_variance(posterior, K_cross, prior)
    return means, np.sqrt(variances + noise)
