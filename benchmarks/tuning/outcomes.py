"""gpbo, Optuna's GP sampler and BoTorch under constraints, and with several objectives.

Prints the regret or the hypervolume gap, and the time a suggestion. Run it on a quiet machine.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.tuning.outcome_problems import PROBLEMS, Problem
from benchmarks.tuning.peers import BOTORCH_START
from benchmarks.tuning.runs import Record, common_parser, geometric_mean, run_all, seeds_of

Objective = Callable[[np.ndarray], list[float]]


def gpbo(problem: Problem, objective: Objective, seed: int, is_told: bool = False) -> None:
    """`minimize` with its defaults. If it is told the reference point, that is as limits."""
    from bo_space import Real
    from bo_study import minimize

    names = [f"f{k}" for k in range(problem.n_objectives + problem.n_constraints)]
    limits = dict.fromkeys(names[problem.n_objectives :], (None, 0.0))
    if is_told:
        limits |= {name: (None, end) for name, end in zip(names, problem.reference, strict=False)}
    minimize(
        lambda params: dict(zip(names, objective(np.array([*params.values()])), strict=True)),
        {f"x{k}": Real(0, 1) for k in range(problem.d)},
        problem.n_trials,
        seed=seed,
        direction=dict.fromkeys(names[: problem.n_objectives], "minimize"),
        limits=limits,
        progress=False,
    )


def optuna_gp(problem: Problem, objective: Objective, seed: int) -> None:
    """Optuna's GP sampler with its defaults."""
    import optuna

    def evaluate(trial: Any) -> list[float]:
        outcomes = objective(
            np.array([trial.suggest_float(f"x{k}", 0, 1) for k in range(problem.d)])
        )
        for k, constraint in enumerate(outcomes[problem.n_objectives :]):
            trial.set_constraint(str(k), constraint)
        return outcomes[: problem.n_objectives]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = [optuna.study.StudyDirection.MINIMIZE] * problem.n_objectives
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed), directions=directions)
    study.optimize(evaluate, problem.n_trials)


def botorch(problem: Problem, objective: Objective, seed: int) -> None:
    """SingleTaskGP after a Sobol start. It is told the reference point, which it requires."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    X = torch.quasirandom.SobolEngine(problem.d, True, seed).draw(
        BOTORCH_START, dtype=torch.float64
    )
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, problem.d)
    outcomes = [objective(x.numpy()) for x in X]
    while len(outcomes) < problem.n_trials:
        gains = -torch.tensor(outcomes, dtype=torch.float64)
        model = SingleTaskGP(X, gains)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = botorch_acquisition(problem, model, gains)
        best, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)
        X = torch.cat([X, best])
        outcomes.append(objective(best[0].numpy()))


def botorch_acquisition(problem: Problem, model: Any, gains: Any) -> Any:
    """Constrained LogEI, or qLogEHVI; the probability of feasibility until a trial has it."""
    from botorch.acquisition import analytic
    from botorch.acquisition.multi_objective.logei import qLogExpectedHypervolumeImprovement
    from botorch.acquisition.multi_objective.objective import IdentityMCMultiOutputObjective
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning

    count = problem.n_objectives
    limits = dict.fromkeys(range(count, gains.shape[1]), (0.0, None))
    feasible = gains[(gains[:, count:] >= 0).all(dim=1), :count]
    if not len(feasible):
        return analytic.LogProbabilityOfFeasibility(model, limits)
    if count == 1:
        return analytic.LogConstrainedExpectedImprovement(model, feasible.max(), 0, limits)
    reference = -gains.new_tensor(problem.reference)
    return qLogExpectedHypervolumeImprovement(
        model,
        reference,
        FastNondominatedPartitioning(reference, feasible),
        objective=IdentityMCMultiOutputObjective(list(range(count))),
        constraints=[lambda samples, k=k: -samples[..., k] for k in limits] or None,
    )


TUNERS: dict[str, Callable[[Problem, Objective, int], None]] = {
    "optuna-gp": optuna_gp,
    "botorch": botorch,
    "gpbo": gpbo,
    "gpbo-told": partial(gpbo, is_told=True),
}


def run_once(tuner: str, problem: Problem, seed: int) -> Record:
    """The score of a run, and the mean seconds between its trials once a model chooses them."""
    outcomes, times = [], []

    def objective(x: np.ndarray) -> list[float]:
        times.append(time.perf_counter())
        outcomes.append([float(value) for value in problem.function(x)])
        return outcomes[-1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        TUNERS[tuner](problem, objective, seed)
    score, seconds = problem.score(np.array(outcomes)), np.diff(times)[BOTORCH_START - 1 :].mean()
    return {"tuner": tuner, "problem": problem.title, "seed": seed, "score": score, "s": seconds}


def print_table(records: list[Record]) -> None:
    """The geometric mean of the scores, and the median time, which leaves out compilation."""
    import pandas as pd

    runs = pd.DataFrame(records).groupby(["problem", "tuner"], sort=False)
    table = runs.agg(seeds=("seed", "size"), score=("score", geometric_mean), ms=("s", "median"))
    table["ms"] *= 1000
    print(table.unstack(sort=False).to_string(float_format="{:.3g}".format))


def main() -> None:
    parser = common_parser(__doc__, TUNERS)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    args = parser.parse_args()
    # Seed by seed, so that a run cut short still compares like with like.
    seeds, problems = seeds_of(args, 10), [PROBLEMS[name] for name in args.problems]
    jobs = [(tuner, p, seed) for seed in seeds for p in problems for tuner in args.tuners]
    if args.smoke:
        jobs = [("gpbo", replace(PROBLEMS["gardner"], n_trials=11), 0)]
    print_table(list(run_all(run_once, jobs, args.workers)))


if __name__ == "__main__":
    main()
