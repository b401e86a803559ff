"""The animation: its files, and what its frames show."""

import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import jax
import numpy as np
import pytest
from matplotlib.animation import PillowWriter
from PIL import Image

from bayesopt import gp_prediction, rbf_kernel_matrix
from bo_plots import animate_predictions
from kernels import Matern

XS = np.array([[0.1, 0.9, 0.4]])
YS = np.sin(XS[0])
GRID = np.linspace(0, 1, 30)


def test_an_mp4_has_a_frame_for_each_evaluation_without_a_system_ffmpeg(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    animate_predictions(np.sin, 10, 0.001, YS, XS, GRID, tmp_path / "a run.MP4")
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "a run.MP4")[0] == 3


def test_a_gif_has_a_frame_for_a_failed_evaluation_too(tmp_path):
    animate_predictions(np.sin, 10, 0.001, [np.nan, 0.5, np.inf], XS, GRID, tmp_path / "run.gif")
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 3


def test_each_frame_shows_the_loops_own_surrogate(tmp_path, monkeypatch):
    def kernel(Xs, Zs, gamma):
        return 2 * rbf_kernel_matrix(Xs, Zs, gamma)

    frames = []

    def record(writer):
        (axes,) = writer.fig.axes
        band = axes.collections[0].get_paths()[0].vertices[:, 1]
        frames.append([line.get_ydata() for line in axes.lines] + [(band.min(), band.max())])

    monkeypatch.setattr(PillowWriter, "grab_frame", record)
    monkeypatch.setattr(PillowWriter, "finish", lambda writer: None)
    animate_predictions(np.sin, 10, 0.01, YS, XS, GRID, tmp_path / "run.gif", kernel=kernel)
    assert len(frames) == 3
    for n, (truth, line, dots, band) in enumerate(frames, start=1):
        mean, variance = jax.vmap(gp_prediction(XS[:, :n], YS[:n], 10, 0.01, kernel=kernel))(GRID)
        width = 2 * np.sqrt(variance)
        np.testing.assert_allclose([truth, line], [np.sin(GRID), mean], atol=1e-12)
        np.testing.assert_allclose(band, [min(mean - width), max(mean + width)])
        np.testing.assert_array_equal(dots, YS[:n])


@pytest.mark.parametrize(
    ("Xs", "name", "cause"),
    [
        (XS, "run", r"\.mp4 or \.gif"),
        (XS, "missing/run.mp4", "does not exist"),
        (XS.T, "run.mp4", "transposed"),
        (np.ones((2, 3)), "run.mp4", "one-dimensional"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tmp_path, Xs, name, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        animate_predictions(np.sin, 10, 0.001, YS, Xs, GRID, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_kernel_object_is_refused(tmp_path):
    with pytest.raises(TypeError, match="kernel objects are for GPRegressor"):
        animate_predictions(np.sin, 10, 0.001, YS, XS, GRID, tmp_path / "a.gif", kernel=Matern())


def test_plots_and_objectives_leave_64_bit_mode_off(tmp_path):
    code = f"""
import jax, bo_objectives, bo_plots
bo_plots.animate_predictions(
    bo_objectives.test_objective, 10, 0.001, [0.5], [[0.5]], [0, 1], {str(tmp_path / "a.gif")!r}
)
assert not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
