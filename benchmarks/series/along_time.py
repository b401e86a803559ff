"""Time the solver along time: beside tinygp's quasiseparable solver, and as the rows grow.

Run with `python -m benchmarks.series.along_time`, with the peers of requirements.txt installed.
`--smoke` runs small sizes in seconds, without the peer. The exit status is 1 if a goal is missed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from benchmarks.measuring import in_new_process, median_seconds, peak_gib, timed
from gpbo.core.hyperparameters import flat
from gpbo.core.kernel import Kernel
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.objective import Objective
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.state_space import Timeline, state_size
from gpbo.core.units import Column, sized
from kernels import Constant, Cycle, Linear, Matern

Gradient = Callable[[], tuple[float, np.ndarray]]

NOISE, VARIANCE, LENGTH = 0.1, 1.0, 0.5
REPEATS = 15
MAX_GROWTH = 12  # of the time, for ten times the rows
SCATTERED_ROWS = 30_000
SOLVER = AlongTime(Timeline(0), np.empty((0, 1)))


def hourly(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, about an hour apart, and two cycles on a wandering level."""
    rng = np.random.default_rng(0)
    days = 19_000 + np.cumsum(rng.uniform(0.5, 1.5, n)) / 24
    cycles = np.sin(2 * np.pi * days) + np.sin(2 * np.pi * days / 7)
    return days, cycles + np.cumsum(rng.normal(0, 0.003, n)) + rng.normal(0, NOISE**0.5, n)


def forecasting_kernel() -> Kernel:
    """A trend, a level, and a day and a week whose shapes drift: a state of 100."""
    kernel = Linear() + Matern(nu=0.5) + Matern(nu=1.5)
    for period in 1, 7:
        kernel += Cycle(period=period, harmonics=12) * (Constant() + Matern(nu=0.5))
    return kernel


def problem(kernel: Kernel, days: np.ndarray, y: np.ndarray) -> tuple[GP, Rows]:
    bound = kernel.learnable([Column("day", days.mean(), days.std())])
    return GP(Gaussian(sized("noise", NOISE)), bound), Rows.of(days[:, None], y)


def our_gradient(gp: GP, rows: Rows) -> Gradient:
    return partial(Objective(gp, SOLVER, rows), np.zeros(flat(gp).free.sum()))


def peer_gradient(days: np.ndarray, y: np.ndarray) -> Gradient:
    import tinygp

    @jax.jit
    @jax.value_and_grad
    def likelihood(logs: jax.Array, days: jax.Array, y: jax.Array) -> jax.Array:
        noise, variance, length = jax.numpy.exp(logs)
        kernel = tinygp.kernels.quasisep.Matern32(length, variance**0.5)
        process = tinygp.GaussianProcess(kernel, days, diag=noise, assume_sorted=True)
        return process.log_probability(y)

    arguments = jax.device_put((np.log([NOISE, VARIANCE, LENGTH]), days, y))
    return lambda: jax.device_get(likelihood(*arguments))


def matern(n: int, with_peer: bool) -> bool:
    """The two take turns, so that a busy moment slows both."""
    days, y = hourly(n)
    kernel = Matern(nu=1.5, variance=VARIANCE, length_scale=LENGTH)
    jobs = {"gpbo": our_gradient(*problem(kernel, days, y))}
    if with_peer:
        jobs["tinygp"] = peer_gradient(days, y)
    firsts = [timed(job) for job in jobs.values()]
    seconds = np.median([[timed(job)[1] for job in jobs.values()] for _ in range(REPEATS)], axis=0)
    print(f"Matérn 3/2 on {n:,} points, likelihood and gradient")
    for name, ((value, gradient), first), later in zip(jobs, firsts, seconds, strict=True):
        print(f"  {name}: {1e3 * later:.1f} ms, first call {first:.1f} s; {value:.3f} {gradient}")
    return seconds[0] <= seconds.min()


def forecasting(n: int) -> dict[str, float]:
    """Seconds for each job once compiled, and the peak memory of them all."""
    with float64(), blas_threads():
        days, y = hourly(n)
        gp, rows = problem(forecasting_kernel(), days, y)
        gradient = our_gradient(gp, rows)
        first, later = timed(gradient)[1], timed(gradient)[1]
        SOLVER.condition(gp, rows.take(slice(10)))
        (posterior, _), conditioning = timed(lambda: SOLVER.condition(gp, rows))
        scattered = np.random.default_rng(1).uniform(days[0], days[-1], (SCATTERED_ROWS, 1))
        future = days[-1] + np.arange(n)[:, None] / 24
        return {
            "compiling the gradient": first - later,
            "gradient": later,
            "conditioning": conditioning,
            "scattered means": median_seconds(lambda: posterior.mean(scattered), 1),
            "as many forecasts": timed(lambda: posterior.mean_and_variance(future))[1],
            "leave-one-out": timed(posterior.leave_one_out)[1],
            "peak GiB": peak_gib(),
        }


def growth(n: int) -> bool:
    few, many = (in_new_process(forecasting, rows) for rows in (n, 10 * n))
    size = state_size(problem(forecasting_kernel(), *hourly(10))[0].kernel, Timeline(0))
    print(f"A state of {size}, in seconds: {n:,} rows, ten times the rows, and their ratio")
    for job in few:
        print(f"  {job:24}{few[job]:8.2f}{many[job]:8.2f}{many[job] / few[job]:8.1f}")
    return all(many[job] <= MAX_GROWTH * few[job] for job in few)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="small sizes, and no peer")
    smoke = parser.parse_args().smoke
    n_rows = 500 if smoke else 100_000
    with float64(), blas_threads():
        goals_met = [matern(n_rows, with_peer=not smoke), growth(n_rows)]
    sys.exit(0 if smoke or all(goals_met) else "A goal was missed.")
