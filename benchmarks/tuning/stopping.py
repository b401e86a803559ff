"""Early stopping on LCBench: the regret after epochs worth 5, 10 and 20 whole trainings."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.tuning import lcbench
from benchmarks.tuning.runs import Record, common_parser, print_means, run_all, seeds_of
from benchmarks.tuning.tasks import optuna_study
from bo_space import Params
from bo_study import minimize

Train = Callable[[Params], Iterator[float]]
IsSpent = Callable[[], bool]


def gpbo(train: Train, is_spent: IsSpent, seed: int, stops: bool = True) -> None:
    objective: Any = train if stops else lambda params: [*train(params)][-1]
    minimize(objective, lcbench.SPACE, seed=seed, callback=lambda *_: is_spent(), progress=False)


def pruned(sampler: str, pruner: str, train: Train, is_spent: IsSpent, seed: int) -> None:
    import optuna

    study, point = optuna_study(sampler, seed, dict(lcbench.SPACE))
    study.pruner = getattr(optuna.pruners, f"{pruner}Pruner")()

    def objective(trial: Any) -> float:
        for step, error in enumerate(train(point(trial)), 1):
            trial.report(error, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return error

    while not is_spent():
        study.optimize(objective, 1)


TUNERS: dict[str, Callable[[Train, IsSpent, int], None]] = {
    "gpbo": gpbo,
    "gpbo-unstopped": partial(gpbo, stops=False),
    "gpbo-in-optuna": partial(pruned, "gpbo-in-optuna", "SuccessiveHalving"),
    "tpe-halving": partial(pruned, "optuna-tpe", "SuccessiveHalving"),
    "tpe-hyperband": partial(pruned, "optuna-tpe", "Hyperband"),
}


def run_once(tuner: str, task: int, seed: int, budgets: list[int]) -> Record:
    seen: list[float] = []
    starts = []

    def train(params: Params) -> Iterator[float]:
        starts.append(len(seen))
        for error in lcbench.errors(task, [params])[0]:
            seen.append(error)
            yield error

    whole = len(lcbench.EPOCHS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        TUNERS[tuner](train, lambda: len(seen) >= max(budgets) * whole, seed)
    regrets = {f"after {n}": lcbench.regret(task, min(seen[: n * whole])) for n in budgets}
    return {"tuner": tuner, "task": task, "seed": seed} | regrets | {"trials": len(starts)}


if __name__ == "__main__":
    parser = common_parser(__doc__, TUNERS)
    parser.add_argument("--tasks", nargs="+", type=int, default=list(lcbench.UNSEEN_TASKS))
    parser.add_argument("--budgets", nargs="+", type=int, default=[5, 10, 20])
    parser.add_argument("--paired", action="store_true", help="one task for each seed, in turn")
    args = parser.parse_args()
    runs = [
        (task, seed)
        for k, seed in enumerate(seeds_of(args, 10))
        for task in ([args.tasks[k % len(args.tasks)]] if args.paired else args.tasks)
    ]
    jobs = [(tuner, *run, args.budgets) for run in runs for tuner in args.tuners]
    if args.smoke:
        jobs = [(tuner, 1, 0, [2]) for tuner in args.tuners]
    print_means(run_all(run_once, jobs, args.workers), ["tuner"])
