"""A whole fit, in order: check the settings, choose a method, find hyperparameters, condition."""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from gpbo.core.optimize import Noise
from gpbo.regression import methods as gp_methods
from gpbo.regression.fit import Fit, Problem, fit_kernel
from gpbo.regression.inputs import read_target, read_training_inputs
from gpbo.regression.search import MAX_SEARCH_ROWS, search_kernel
from gpbo.regression.state import FittedState
from gpbo.regression.table import describe_columns
from gpbo.regression.target import Target, candidate_targets
from kernels import Kernel, Matern

if TYPE_CHECKING:
    from gp_model import GPRegressor

_REFERENCE_ROWS = 512


def train(model: "GPRegressor", X: Any, y: Any) -> FittedState:
    """Fit with this estimator's settings. The caller turns on 64-bit mode."""
    _check_settings(model)
    from_frame = isinstance(X, pd.DataFrame)
    X, fields = read_training_inputs(model, X)
    y, target_name = read_target(y, len(X))
    columns = describe_columns(X, fields)
    rng = np.random.default_rng(check_random_state(model.random_state).randint(2**31))
    noise = Noise(model.noise_variance, model.fixed_noise)
    problem = Problem(X, y, columns, noise, model.max_iter, rng, model.progress)

    kernel = model.kernel if isinstance(model.kernel, Kernel) else Matern()
    method = gp_methods.choose_method(model.method, len(y), kernel, model.n_inducing)
    targets = _targets(model, problem, kernel)
    sample = problem.sample(gp_methods.hyperparameter_rows(method, len(y))).without_copies()
    if model.kernel == "auto":
        fit, ranking = _searched(model, sample, targets)
    else:
        fit, ranking = fit_kernel(sample, kernel, targets, model.n_restarts), None
    if method == "sparse":
        fit, predictor = gp_methods.condition_sparsely(problem, fit, model.n_inducing)
    else:
        fit, predictor = gp_methods.condition_exactly(problem, fit)

    return FittedState(
        fields=fields,
        columns=columns,
        from_frame=from_frame,
        target_name=target_name,
        target=fit.target,
        noise=fit.noise,
        predictor=predictor,
        method=method,
        log_likelihood=fit.optimum.log_likelihood,
        converged=fit.optimum.converged,
        n_iter=fit.optimum.n_iter,
        n_rows=len(y),
        search=ranking,
        reference_rows=X[rng.choice(len(X), min(len(X), _REFERENCE_ROWS), replace=False)],
        extent=np.array([X.min(axis=0), X.max(axis=0)]),
        X=X,
        y=y,
    )


def _searched(
    model: "GPRegressor", problem: Problem, targets: list[Target]
) -> tuple[Fit, pd.DataFrame]:
    """Search on a sample small enough to try many structures, then refit the winner."""
    sample = problem.sample(MAX_SEARCH_ROWS)
    default = fit_kernel(sample, Matern(), targets, model.n_restarts)
    budget = model.search_budget if len(sample.y) >= 3 else 1  # fewer rows show no structure
    winner, ranking = search_kernel(sample, default, budget, model.search_seconds)
    return winner if sample is problem else winner.climbed(problem), ranking


def _targets(model: "GPRegressor", problem: Problem, kernel: Kernel) -> list[Target]:
    """A fixed variance is in the target's own units, which settles the scale."""
    entries = kernel.parameters(problem.columns)
    held = any(entry.fixed and entry.unit in ("variance", "slope") for entry in entries)
    if model.target_transform == "auto" and (held or model.fixed_noise):
        return candidate_targets(problem.y, None)
    return candidate_targets(problem.y, model.target_transform)


def _check_settings(model: "GPRegressor") -> None:
    def whole(value: Any, least: int) -> bool:
        return isinstance(value, Integral) and int(value) >= least

    def positive(value: Any) -> bool:
        return isinstance(value, Real) and 0 < float(value) < np.inf

    noise = model.noise_variance
    rules = {
        "kernel": (
            isinstance(model.kernel, Kernel) or model.kernel in (None, "auto"),
            'a kernel object such as Matern(), "auto" or None',
        ),
        "target_transform": (
            model.target_transform in ("auto", "log", None),
            '"auto", "log" or None',
        ),
        "noise_variance": (
            positive(noise) or noise == 0
            if model.fixed_noise
            else noise is None or positive(noise),
            "a positive number (or zero, if it is fixed), and must be given if fixed_noise=True",
        ),
        "method": (model.method in gp_methods.METHODS, f"one of {gp_methods.METHODS}"),
        "n_inducing": (
            model.n_inducing is None
            or (whole(model.n_inducing, 1) and model.method in ("auto", "sparse")),
            'a positive integer, with method="sparse" or "auto"',
        ),
        "n_restarts": (whole(model.n_restarts, 0), "an integer of at least 0"),
        "max_iter": (whole(model.max_iter, 1), "a positive integer"),
        "search_budget": (whole(model.search_budget, 1), "a positive integer"),
        "search_seconds": (
            model.search_seconds is None or positive(model.search_seconds),
            "a positive number or None",
        ),
    }
    for name, (valid, expected) in rules.items():
        if not valid:
            raise ValueError(f"{name} must be {expected}; got {getattr(model, name)!r}.")
