"""Timing, memory and scores, shared by the regression benchmarks."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy.stats import norm

Result = TypeVar("Result")


def timed(job: Callable[[], Result]) -> tuple[Result, float]:
    """The job's result, and the seconds that it took."""
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def median_seconds(job: Callable[[], Any], repeats: int) -> float:
    """The median time of a job, after one call that warms it up."""
    job()
    return float(np.median([timed(job)[1] for _ in range(repeats)]))


def in_new_process(job: Callable[..., Result], *arguments: Any, checkout: str = ".") -> Result:
    """Run a job where nothing is compiled yet, and where the peak memory is its own.

    A job that imports gpbo only as it runs gets that of `checkout`.
    """
    context = multiprocessing.get_context("forkserver")  # a spawned one inherits its parent's peak
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context, initializer=_prefer, initargs=(checkout,)) as pool:
        return pool.submit(job, *arguments).result()


def _prefer(checkout: str) -> None:
    sys.path.insert(0, checkout)


def geometric_mean(values: Any) -> Any:
    """Of a Series, or of each column of a DataFrame."""
    return np.exp(np.log(values).mean())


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
    """The same for a GPRegressor. Its density is the slope of its distribution function."""
    checked, step = model.check(X, y), 1e-6 * y.std()
    scores = [replace(checked, y=y + side * step).errors() for side in (-1, 1)]
    log_density = norm.logpdf(checked.errors()) + np.log((scores[1] - scores[0]) / (2 * step))
    rmse, coverage = checked.scores()[["rmse", "coverage"]]
    return {"RMSE": rmse, "log likelihood": float(log_density.mean()), "coverage": coverage}
