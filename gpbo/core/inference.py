"""Maximum a posteriori (MAP) hyperparameters, for every likelihood and every solver."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gpbo.core.compilation import quick_jit
from gpbo.core.hyperparameters import Flat, log_prior
from gpbo.core.objective import Objective
from gpbo.core.process import GP, Rows
from gpbo.core.propagation import propagate
from gpbo.core.runtime import blas_threads
from gpbo.core.solvers.interface import Solver

_STEPS_ON_SITES = 10  # of L-BFGS-B, before they are brought up to date
_ACCURACY_OF_SITES = 3e-4  # in nats a row: a round that gains less may have gained nothing

_log_prior = quick_jit(log_prior)


def log_prior_of(gp: GP) -> float:
    """Under any likelihood, in one compiled program."""
    return float(_log_prior(gp._replace(likelihood=gp.noise)))


class Optimum(NamedTuple):
    """Where an optimization ended. The rows have the sites that go with it."""

    gp: GP
    rows: Rows
    log_posterior: float
    converged: bool
    n_iter: int


def maximize(
    gp: GP, solver: Solver, rows: Rows, *, tolerance: float, max_iter: int, to_beat: float = -np.inf
) -> Optimum:
    """Until two steps gain under `tolerance` nats a row, or `to_beat` is out of reach.

    Where the likelihood needs sites, they and the hyperparameters are updated in turn. Those of
    heavy tails are held: they change with the tails' shape, which the caller fits between calls.
    """

    def propagated(gp: GP, rows: Rows, n_iter: int) -> Optimum:
        with np.errstate(invalid="ignore"):  # a kernel may fail to factorize
            rows, _, log_likelihood = propagate(gp, solver, rows)
        value = float(log_likelihood) + log_prior_of(gp)
        return Optimum(gp, rows, value if np.isfinite(value) else -np.inf, False, n_iter)

    with blas_threads(solver.matrix_rows(len(rows.y))):
        if gp.likelihood.tails or not gp.needs_sites(rows).any():
            return _lbfgs(gp, solver, rows, tolerance, max_iter, to_beat)
        best, enough = propagated(gp, rows, 0), len(rows.y) * max(4 * tolerance, _ACCURACY_OF_SITES)
        while best.n_iter < max_iter and not best.converged:
            steps = min(_STEPS_ON_SITES, max_iter - best.n_iter)
            moved = _lbfgs(best.gp, solver, best.rows, tolerance, steps, -np.inf)
            moved = propagated(moved.gp, best.rows, best.n_iter + max(moved.n_iter, 1))
            gain = moved.log_posterior - best.log_posterior
            converged = not gain > enough or moved.log_posterior + 5 * gain < to_beat
            best = max(best, moved, key=lambda it: it.log_posterior)._replace(converged=converged)
        return best


def _lbfgs(
    gp: GP, solver: Solver, rows: Rows, tolerance: float, max_iter: int, to_beat: float
) -> Optimum:
    objective, n = Objective(gp, solver, rows), len(rows.y)
    origin = np.zeros(len(objective.bounds))
    first = objective(origin)
    if first[0] == -np.inf or not len(origin) or max_iter == 0:
        return Optimum(gp, rows, first[0], not len(origin), 0)
    scaling, values = _preconditioner(objective.numbers), [first[0]]

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(position / scaling) if position.any() else first
        if value == -np.inf:
            return 1.0, gradient  # worse than the start: the line search backs off
        return (first[0] - value) / n, -gradient / scaling / n

    def is_level() -> bool:
        return len(values) > 2 and values[-1] - values[-3] < tolerance * n

    def stop_if_level_or_hopeless(intermediate_result: OptimizeResult) -> None:
        values.append(first[0] - intermediate_result.fun * n)
        hopeless = len(values) > 5 and values[-1] + 5 * (values[-1] - values[-4]) < to_beat
        if hopeless or is_level():
            raise StopIteration

    low, high = objective.bounds.T * scaling
    result = minimize(
        loss,
        origin,
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([np.minimum(low, 0), np.maximum(high, 0)]),
        callback=stop_if_level_or_hopeless,
        options={"ftol": 0, "gtol": tolerance, "maxiter": max_iter, "maxcor": 30, "maxls": 10},
    )
    # Status 2 is a line search that rounding has stalled: no higher point can be told apart.
    converged = is_level() or result.status in (0, 2)
    return Optimum(objective.gp_at(result.x / scaling), rows, values[-1], converged, result.nit)


def _preconditioner(numbers: Flat) -> np.ndarray:
    """Finer steps where the likelihood is sharper, which saves L-BFGS-B from finding out.

    Every row informs the noise, and a period's error adds up over the cycles in the data.
    """
    scaling, periods = np.where(numbers.of_unit("noise"), 4.0, 1.0), numbers.of_unit("period")
    scaling[periods] = 1 + 20 * numbers.typical[periods] / numbers.value[periods]
    return scaling[numbers.free]
