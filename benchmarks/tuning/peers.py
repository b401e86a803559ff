"""Each tuner of the benchmark behind one signature: (problem, objective, seed) -> None.

A tuner calls `objective` exactly `problem.n_trials` times. Each imports its library when called,
so that a process pays only for the one it runs.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.tuning.problems import Options, Params, Problem

Objective = Callable[[Params], float]
BOTORCH_START = 10  # BoTorch has no default; this is Optuna's


def random_search(problem: Problem, objective: Objective, seed: int) -> None:
    """Uniform draws, on the log scale where the parameter has one."""
    for unit in np.random.default_rng(seed).random((problem.n_trials, len(problem.space))):
        objective(problem.params_at(unit))


def run_optuna(problem: Problem, objective: Objective, sampler: Any) -> None:
    """Failures are told as infinity: the samplers learn from that, but ignore a failed trial."""
    import optuna

    def suggest(trial: Any, name: str) -> Any:
        p = problem.space[name]
        if isinstance(p, Options):
            return trial.suggest_categorical(name, p.values)
        draw = trial.suggest_int if p.integer else trial.suggest_float
        return draw(name, p.low, p.high, log=p.log)

    def evaluate(trial: Any) -> float:
        value = objective({name: suggest(trial, name) for name in problem.space})
        return math.inf if math.isnan(value) else value

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        optuna.create_study(sampler=sampler).optimize(evaluate, n_trials=problem.n_trials)


def optuna_tpe(problem: Problem, objective: Objective, seed: int) -> None:
    """Optuna's default sampler."""
    from optuna.samplers import TPESampler

    run_optuna(problem, objective, TPESampler(seed=seed))


def optuna_gp(problem: Problem, objective: Objective, seed: int) -> None:
    """Optuna's GP sampler."""
    from optuna.samplers import GPSampler

    run_optuna(problem, objective, GPSampler(seed=seed))


def botorch_log_ei(problem: Problem, objective: Objective, seed: int) -> None:
    """SingleTaskGP and LogEI after a Sobol start.

    Integers are relaxed and rounded. A choice is one-hot, and the acquisition is optimized for
    each option. A failure counts as the worst value so far.
    """
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf, optimize_acqf_mixed
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    # A problem has at most one choice, and it comes first.
    first = next(iter(problem.space.values()))
    n_options = len(first.values) if isinstance(first, Options) else 0
    one_hot = np.eye(n_options)

    def to_features(unit: np.ndarray) -> np.ndarray:
        return np.r_[one_hot[int(unit[0] * n_options)], unit[1:]] if n_options else unit

    def to_unit(row: np.ndarray) -> np.ndarray:
        if not n_options:
            return row
        return np.r_[(row[:n_options].argmax() + 0.5) / n_options, row[n_options:]]

    def propose(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        gains = -torch.tensor(np.nan_to_num(values, nan=np.nanmax(values)))[:, None]
        model = SingleTaskGP(torch.tensor(rows), gains)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = LogExpectedImprovement(model, best_f=gains.max())
        bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, rows.shape[1])
        effort = {"q": 1, "num_restarts": 10, "raw_samples": 512}
        if n_options:
            options = [dict(enumerate(row.tolist())) for row in one_hot]
            best, _ = optimize_acqf_mixed(
                acquisition, bounds, fixed_features_list=options, **effort
            )
        else:
            best, _ = optimize_acqf(acquisition, bounds, **effort)
        return best[0].numpy()

    sobol = torch.quasirandom.SobolEngine(len(problem.space), scramble=True, seed=seed)
    rows = [to_features(unit) for unit in sobol.draw(BOTORCH_START, dtype=torch.float64).numpy()]
    values = [objective(problem.params_at(to_unit(row))) for row in rows]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while len(values) < problem.n_trials:
            rows.append(propose(np.array(rows), np.array(values)))
            values.append(objective(problem.params_at(to_unit(rows[-1]))))


def gpbo_space(problem: Problem) -> dict[str, Any]:
    """The problem's space in gpbo's terms."""
    from bo_space import Choice, Integer, Real

    space: dict[str, Any] = {}
    for name, p in problem.space.items():
        if isinstance(p, Options):
            space[name] = Choice(list(p.values))
        elif p.integer:
            space[name] = Integer(int(p.low), int(p.high), log=p.log)
        else:
            space[name] = Real(p.low, p.high, log=p.log)
    return space


def gpbo(problem: Problem, objective: Objective, seed: int) -> None:
    """`minimize` with its defaults."""
    from bo_study import minimize

    minimize(objective, gpbo_space(problem), n_trials=problem.n_trials, seed=seed, progress=False)


@dataclass(frozen=True)
class Tuner:
    """A contestant. Its results are cached under the version of `package`."""

    title: str
    run: Callable[[Problem, Objective, int], None]
    package: str
    n_seeds: int = 20


TUNERS = {
    "random": Tuner("random", random_search, "numpy"),
    "optuna-tpe": Tuner("Optuna TPE", optuna_tpe, "optuna"),
    "optuna-gp": Tuner("Optuna GP", optuna_gp, "optuna"),
    "botorch": Tuner("BoTorch", botorch_log_ei, "botorch", n_seeds=10),
    "gpbo": Tuner("gpbo", gpbo, "gpbo"),
}
