"""The development problems, each also in the situations that some rule of the tuner is for.

A situation takes a problem's name and a seed, runs one study, and returns its final regret.
"""

import math
from dataclasses import replace

import numpy as np

from benchmarks.tuning import outcome_problems, outcomes
from benchmarks.tuning.peers import gpbo_space
from benchmarks.tuning.problems import Params, Problem
from benchmarks.tuning.regret import REGRET_FLOOR, problem_of, regret_curve, run_once
from bo_space import Real
from bo_study import Study, minimize

SECOND_OPTIMUM = 0.4047, 0.8824, 0.8461, 0.5740, 0.1389, 0.0385


def plain(name: str, seed: int) -> float:
    return _regret(problem_of(name, seed), seed)


def for_100_trials(name: str, seed: int) -> float:
    return _regret(problem_of(name, seed, 100), seed)


def with_a_penalty(name: str, seed: int) -> float:
    """A failure is told as 1e10."""
    problem = problem_of(name, seed)
    penalized = replace(problem, function=lambda p: np.nan_to_num(problem.function(p), nan=1e10))
    return _regret(penalized, seed)


def from_the_wrong_basin(name: str, seed: int) -> float:
    """100 trials, of which the first is at the second best optimum of Hartmann-6."""
    problem = problem_of(name, seed, 100)
    space, start = gpbo_space(problem), problem.params_at(np.array(SECOND_OPTIMUM))
    study = minimize(problem.function, space, 100, seed=seed, start=[start], progress=False)
    return max(study.best_value - problem.minimum, REGRET_FLOOR)


def in_batches(name: str, seed: int) -> float:
    problem = problem_of(name, seed)
    study, values = Study(gpbo_space(problem), seed), list[float]()
    while len(values) < problem.n_trials:
        for trial in study.ask_batch(5):
            values.append(problem.function(trial.params))
            study.tell(trial, values[-1])
    return regret_curve(problem, {"true": values, "seen": values})[-1]


def with_outcomes(name: str, seed: int) -> float:
    return outcomes.run_once("gpbo", outcome_problems.PROBLEMS[name], seed)["score"]


def with_violations(name: str, seed: int) -> float:
    """A constraint that is met is told as 0."""
    problem = outcome_problems.PROBLEMS[name]

    def function(x: np.ndarray) -> list[float]:
        value, *constraints = problem.function(x)
        return [value, *np.maximum(constraints, 0)]

    return outcomes.run_once("gpbo", replace(problem, function=function), seed)["score"]


def failing_at_the_edge(name: str, seed: int, is_ruled: bool = False) -> float:
    """A trial that breaks a constraint fails."""
    problem = outcome_problems.PROBLEMS[name]

    def measured(params: Params) -> list[float]:
        return problem.function(np.array([*params.values()]))

    def is_feasible(params: Params) -> bool:
        return max(measured(params)[1:]) <= 0

    study = minimize(
        lambda params: measured(params)[0] if is_feasible(params) else math.nan,
        {f"x{k}": Real(0, 1) for k in range(problem.d)},
        problem.n_trials,
        seed=seed,
        allowed=is_feasible if is_ruled else None,
        progress=False,
    )
    return problem.score(np.array([measured(trial.params) for trial in study.trials]))


def under_a_rule(name: str, seed: int) -> float:
    """The constraints are known in advance."""
    return failing_at_the_edge(name, seed, is_ruled=True)


def _regret(problem: Problem, seed: int) -> float:
    return regret_curve(problem, run_once("gpbo", problem, seed))[-1]
