"""The three ways to fit a table, and the choice among them by its size.

exact   hyperparameters and posterior from all rows
subset  hyperparameters from a sample of the rows, and the exact posterior on all of them
sparse  inducing points and Titsias' bound
"""

from typing import NamedTuple

import numpy as np

from gpbo.core.exact import JITTER, exact_predictor
from gpbo.core.kernel_algebra import Kernel
from gpbo.core.memory import available_bytes, factorization_bytes, gradient_bytes, require_memory
from gpbo.core.predictor import Predictor
from gpbo.regression import sparse as gp_sparse
from gpbo.regression.fit import TOLERANCE, Fit, Problem, require_finite_fit

METHODS = ("auto", "exact", "subset", "sparse")
MAX_EXACT_ROWS = 3000
MAX_SUBSET_ROWS = 12_000
DEFAULT_INDUCING = 1024

_SPARSE_START_ROWS = 1536
_REFINEMENT_ROWS_PER_POINT = 8
_REFINEMENT_STEPS = 12
# As shares of the noise variance: what the inducing points may miss at any row, before no more
# are added, and on average, before the hyperparameters have to be adapted to them.
_NEGLIGIBLE_VARIANCE = 1e-3
_TOLERABLE_VARIANCE = 0.1


class Conditioned(NamedTuple):
    """Final hyperparameters, with the log likelihood (or its bound) and posterior of all rows."""

    fit: Fit
    predictor: Predictor


def choose_method(method: str, n: int, kernel: Kernel, n_inducing: int | None) -> str:
    """Resolve "auto", and refuse a method that would run out of memory."""
    if method == "auto":
        factorizable = n <= MAX_SUBSET_ROWS and factorization_bytes(n) <= available_bytes()
        if n_inducing or not factorizable:
            method = "sparse"
        else:
            method = "exact" if n <= MAX_EXACT_ROWS else "subset"
    needed = gradient_bytes(hyperparameter_rows(method, n), kernel)
    if method == "sparse":
        m = min(n, n_inducing or DEFAULT_INDUCING)
        job, fix = f"A fit with {m:,} inducing points", "Lower n_inducing."
        needed = max(needed, 3 * gradient_bytes(m, kernel))
    else:
        job, fix = f'method="{method}" on {n:,} rows', 'Use method="sparse".'
        needed = max(needed, factorization_bytes(n))
    require_memory(needed, job, fix)
    return method


def hyperparameter_rows(method: str, n: int) -> int:
    """How many rows the exact likelihood is maximized on."""
    return min(n, {"exact": n, "subset": MAX_EXACT_ROWS, "sparse": _SPARSE_START_ROWS}[method])


def condition_exactly(problem: Problem, fit: Fit) -> Conditioned:
    """The exact posterior on all rows."""
    z = fit.target.to_model(problem.y)
    predictor, value = exact_predictor(fit.kernel, fit.noise, problem.X, z)
    return _finished(fit, value + fit.target.log_jacobian(problem.y), predictor)


def condition_sparsely(problem: Problem, fit: Fit, n_inducing: int | None) -> Conditioned:
    """Choose inducing points, adapt the hyperparameters to them, and pass once over all rows."""
    least_noise = JITTER * fit.target.variance  # the bound divides by it
    fit = fit.moved_to(np.r_[max(fit.noise, least_noise), fit.optimum.values[1:]])
    negligible = 0.0 if n_inducing else _NEGLIGIBLE_VARIANCE * fit.noise
    limit = n_inducing or DEFAULT_INDUCING
    Z = gp_sparse.choose_inducing_points(fit.kernel, problem, limit, negligible)
    fit = _adapted(problem, fit, Z)

    z, jacobian = fit.target.to_model(problem.y), fit.target.log_jacobian(problem.y)
    factor, sums = gp_sparse.accumulate(fit.kernel, Z, problem.X, z, progress=problem.progress)
    renoised = fit.space.maximize(
        gp_sparse.noise_objective(sums),
        fit.optimum.values,
        tolerance=TOLERANCE,
        max_iter=problem.max_iter,
    )
    fit = fit.moved_to(renoised.values)
    predictor = gp_sparse.sparse_predictor(fit.kernel, fit.noise, Z, factor, sums)
    return _finished(fit, float(gp_sparse.collapsed_bound(sums, fit.noise)) + jacobian, predictor)


def _adapted(problem: Problem, fit: Fit, Z: np.ndarray) -> Fit:
    """Climb the bound on a sample, unless it is so tight that the exact optimum is its own too."""
    size = min(len(problem.y), _REFINEMENT_ROWS_PER_POINT * max(len(Z), DEFAULT_INDUCING))
    sample = problem.rows(problem.rng.choice(len(problem.y), size, replace=False))
    z = fit.target.to_model(sample.y)
    _, sums = gp_sparse.accumulate(fit.kernel, Z, sample.X, z)
    missed = float(gp_sparse.unexplained_variance(sums)) / size
    if missed < _TOLERABLE_VARIANCE * fit.noise:
        return fit
    start = fit.optimum.values.copy()
    start[0] += missed * fit.space.free[0]  # the bound counts what it misses as noise
    optimum = fit.space.maximize(
        gp_sparse.sparse_objective(fit.space.structure, Z, sample.X, z),
        start,
        tolerance=1e-3,
        max_iter=min(_REFINEMENT_STEPS, problem.max_iter),
    )
    return fit.moved_to(optimum.values)


def _finished(fit: Fit, log_likelihood: float, predictor: Predictor) -> Conditioned:
    fit = fit._replace(optimum=fit.optimum._replace(log_likelihood=log_likelihood))
    require_finite_fit(fit)
    return Conditioned(fit, predictor)
