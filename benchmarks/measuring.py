"""Timing, memory and scores, shared by the regression benchmarks."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


def timed(job: Callable[[], Result]) -> tuple[Result, float]:
    """The job's result, and the seconds that it took."""
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def median_seconds(job: Callable[[], Any], repeats: int) -> float:
    """The median time of a job, after one call that warms it up."""
    job()
    return float(np.median([timed(job)[1] for _ in range(repeats)]))


def in_new_process(job: Callable[..., Result], *arguments: Any) -> Result:
    """Run a job where nothing is compiled yet, and where the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def peak_gib() -> float:
    """This process's largest resident size so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def gaussian_scores(y: np.ndarray, mean: np.ndarray, std: np.ndarray) -> dict[str, float]:
    """RMSE, mean log likelihood and 95% coverage of Gaussian predictions."""
    errors = (y - mean) / std
    return {
        "RMSE": float(np.sqrt(np.mean((y - mean) ** 2))),
        "log likelihood": float(np.mean(-0.5 * errors**2 - np.log(std * np.sqrt(2 * np.pi)))),
        "coverage": float(np.mean(np.abs(errors) < 1.959964)),
    }


def model_scores(model: Any, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The same for a GPRegressor, whose predictions are log-normal if it chose the log scale."""
    mean, std = model.predict(X, return_std=True)
    scores = gaussian_scores(y, mean, std)
    if model.target_transform_ == "log":
        variance = np.log1p((std / mean) ** 2)
        on_log_scale = gaussian_scores(np.log(y), np.log(mean) - variance / 2, np.sqrt(variance))
        scores["log likelihood"] = on_log_scale["log likelihood"] - float(np.log(y).mean())
        scores["coverage"] = on_log_scale["coverage"]
    return scores
