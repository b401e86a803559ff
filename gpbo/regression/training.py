"""A whole fit, in order: choose a method, find hyperparameters, condition."""

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from gpbo.regression import methods
from gpbo.regression.fit import Fit, Problem, fit_kernel, require_finite_fit
from gpbo.regression.search import MAX_SEARCH_ROWS, search_kernel
from gpbo.regression.settings import Settings
from gpbo.regression.state import FittedState
from gpbo.regression.table import Table, describe_columns
from gpbo.regression.target import Target, candidate_targets
from kernels import Kernel, Matern

_REFERENCE_ROWS = 512


def train(settings: Settings, table: Table) -> FittedState:
    """Fit a table. The caller turns on 64-bit mode."""
    X, y, columns = table.X, table.y, describe_columns(table.X, table.fields)
    rng = np.random.default_rng(check_random_state(settings.random_state).randint(2**31))
    problem = Problem(X, y, columns, settings, rng)

    kernel = (
        settings.kernel.as_written(columns) if isinstance(settings.kernel, Kernel) else Matern()
    )
    method = methods.choose_method(settings, len(y), len(kernel.leaves()))
    targets = _targets(problem, kernel)
    sample = problem.sample(methods.hyperparameter_rows(method, len(y))).without_copies()
    if settings.kernel == "auto":
        fit, ranking = _searched(sample, targets)
    else:
        fit, ranking = fit_kernel(sample, kernel, targets), None
    if method == "sparse":
        conditioned, log_likelihood = methods.condition_sparsely(problem, fit)
    else:
        conditioned, log_likelihood = problem.solver().condition(fit.gp)
    require_finite_fit(fit._replace(height=log_likelihood))

    return FittedState(
        fields=table.fields,
        columns=columns,
        from_frame=table.from_frame,
        target_name=table.target_name,
        mode=conditioned,
        method=method,
        log_likelihood=log_likelihood,
        converged=fit.converged,
        n_iter=fit.n_iter,
        n_rows=len(y),
        search=ranking,
        reference_rows=X[rng.choice(len(X), min(len(X), _REFERENCE_ROWS), replace=False)],
        extent=np.array([X.min(axis=0), X.max(axis=0)]),
        X=X,
        y=y,
    )


def _searched(problem: Problem, targets: list[Target]) -> tuple[Fit, pd.DataFrame]:
    """Search on a sample small enough to try many structures, then refit the winner."""
    sample, settings = problem.sample(MAX_SEARCH_ROWS), problem.settings
    default = fit_kernel(sample, Matern(), targets)
    budget = settings.search_budget if len(sample.y) >= 3 else 1  # fewer rows show no structure
    winner, ranking = search_kernel(sample, default, budget, settings.search_seconds)
    return winner if sample is problem else winner.climbed(problem), ranking


def _targets(problem: Problem, kernel: Kernel) -> list[Target]:
    """A fixed variance is in the target's own units, which settles the scale."""
    transform, entries = problem.settings.target_transform, kernel.entries(problem.columns)
    held = any(not entry.free and entry.unit in ("variance", "slope") for entry in entries)
    if transform == "auto" and (held or problem.settings.fixed_noise):
        transform = None
    return candidate_targets(problem.y, transform)
