"""gpbo, Optuna's GP sampler and BoTorch under constraints, and with several objectives.

Prints the regret or the hypervolume gap, and the time a suggestion. Each run is appended to a log
as it ends. Every tuner has one thread; run it on a quiet machine.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tuning import FIRST_SEED, ONE_THREAD, ROOT, geometric_mean
from tuning_outcome_problems import PROBLEMS, Problem
from tuning_peers import BOTORCH_START

Objective = Callable[[np.ndarray], list[float]]


def gpbo(problem: Problem, objective: Objective, seed: int) -> None:
    """`minimize` with its defaults. It is not told the reference point."""
    from bo_space import Real
    from bo_study import minimize

    names = [f"f{k}" for k in range(problem.n_objectives + problem.n_constraints)]
    minimize(
        lambda params: dict(zip(names, objective(np.array([*params.values()])), strict=True)),
        {f"x{k}": Real(0, 1) for k in range(problem.d)},
        problem.n_trials,
        seed=seed,
        direction=dict.fromkeys(names[: problem.n_objectives], "minimize"),
        limits=dict.fromkeys(names[problem.n_objectives :], (None, 0)),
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


TUNERS = {"Optuna GP": optuna_gp, "BoTorch": botorch, "gpbo": gpbo}


def run_once(tuner: str, problem: Problem, seed: int) -> dict[str, Any]:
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


def collect(
    tuners: list[str], problems: list[Problem], seeds: range, log: Path, workers: int
) -> None:
    """Run everything, seed by seed, so that a run cut short still compares like with like."""
    os.environ.update(ONE_THREAD | {"PJRT_NPROC": "1"})  # the workers inherit it
    log.parent.mkdir(parents=True, exist_ok=True)
    jobs = [(tuner, problem, seed) for seed in seeds for problem in problems for tuner in tuners]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn) as pool, log.open("w") as file:
        for run in as_completed([pool.submit(run_once, *job) for job in jobs]):
            print(json.dumps(run.result()), file=file, flush=True)


def print_table(log: Path) -> None:
    """The geometric mean of the scores, and the median time, which leaves out compilation."""
    import pandas as pd

    runs = pd.read_json(log, lines=True).groupby(["problem", "tuner"], sort=False)
    table = runs.agg(seeds=("seed", "size"), score=("score", geometric_mean), ms=("s", "median"))
    table["ms"] *= 1000
    print(table.unstack(sort=False).to_string(float_format="{:.3g}".format))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--log", type=Path, default=ROOT / "build/tuning_outcomes.jsonl")
    parser.add_argument("--smoke", action="store_true", help="a tiny run that keeps nothing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.smoke:
            args.log, problem = Path(folder) / "log", replace(PROBLEMS["gardner"], n_trials=11)
            collect(["gpbo"], [problem], range(1), args.log, workers=1)
        else:
            seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
            collect(list(TUNERS), list(PROBLEMS.values()), seeds, args.log, args.workers)
        print_table(args.log)


if __name__ == "__main__":
    main()
