"""The tuner on tasks as users bring them: a choice of model, a real reaction, and noisy yields.

None is timed. The reaction needs GPBO_DATA.
"""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tuning.runs import Record, common_parser, run_all, seeds_of
from bo_space import Candidates, Choice, Integer, Params, Real
from bo_study import Study, minimize

MODELS: dict[str, Any] = {
    "model": Choice(["svm", "tree", "neighbours"]),
    "C": Real(1e-2, 1e3, log=True, when={"model": "svm"}),
    "gamma": Real(1e-6, 1, log=True, when={"model": "svm"}),
    "max_depth": Integer(1, 20, when={"model": "tree"}),
    "min_samples_leaf": Integer(1, 20, when={"model": "tree"}),
    "n_neighbors": Integer(1, 30, when={"model": "neighbours"}),
    "weights": Choice(["uniform", "distance"], when={"model": "neighbours"}),
}
REACTION = Path(os.environ.get("GPBO_DATA", "data"), "reactions/direct_arylation.csv")
FACTORS = {"heat": Real(20, 100), "hours": Real(1, 9), "ph": Real(4, 9), "load": Real(0, 5)}


@cache
def digits_error(model: str, **settings: Any) -> float:
    """Three-fold error on the 8×8 digits."""
    from sklearn import datasets, model_selection, neighbors, svm, tree

    classifier = {
        "svm": svm.SVC(),
        "tree": tree.DecisionTreeClassifier(random_state=0),
        "neighbours": neighbors.KNeighborsClassifier(),
    }[model].set_params(**settings)
    X, y = datasets.load_digits(return_X_y=True)
    return 1 - model_selection.cross_val_score(classifier, X, y, cv=3).mean()


def optuna_study(
    tuner: str, seed: int, space: dict[str, Any], direction: Any = "minimize"
) -> tuple[Any, Any]:
    """A study, and a function that asks one of its trials for a point of our space."""
    import optuna

    from bo_optuna import Sampler

    sampler = {
        "gpbo-in-optuna": Sampler,
        "optuna-tpe": optuna.samplers.TPESampler,
        "random": optuna.samplers.RandomSampler,
    }[tuner](seed=seed)

    def point(trial: Any) -> Params:
        for name, p in space.items():
            if any(
                trial.params.get(parent) not in values for parent, values in (p.when or {}).items()
            ):
                continue
            if isinstance(p, Choice):
                trial.suggest_categorical(name, p.options)
            else:
                draw = trial.suggest_int if isinstance(p, Integer) else trial.suggest_float
                draw(name, p.low, p.high, log=p.log)
        return trial.params

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    name = f"seed {seed}"  # which decides Hyperband's brackets
    return optuna.create_study(study_name=name, sampler=sampler, direction=direction), point


def choice_of_model(tuner: str, seed: int, n_trials: int) -> Record:
    """SVM, tree or nearest neighbours, each with its own parameters."""
    if tuner == "gpbo":
        study = minimize(lambda p: digits_error(**p), MODELS, n_trials, seed=seed, progress=False)
    else:
        study, point = optuna_study(tuner, seed, MODELS)
        study.optimize(lambda trial: digits_error(**point(trial)), n_trials)
    distinct = len({repr(trial.params) for trial in study.trials})
    return {"error, %": 100 * study.best_value, "repeated trials": n_trials - distinct}


def reaction(tuner: str, seed: int, n_trials: int) -> Record:
    """The best yield so far, in batches of five of the 1,728 measured conditions."""
    table = pd.read_csv(REACTION)
    conditions = table.drop(columns="yield")
    yields = dict(zip(conditions.itertuples(index=False), table["yield"], strict=True))
    choices = {name: Choice(column.unique()) for name, column in conditions.items()}
    if tuner in ("gpbo", "gpbo-choices"):
        space = Candidates(conditions) if tuner == "gpbo" else choices
        study = Study(space, seed, direction="maximize")
        for _ in range(n_trials // 5):
            for trial in study.ask_batch(5):
                study.tell(trial, yields[tuple(trial.params.values())])
    else:
        study, point = optuna_study(tuner, seed, choices, "maximize")
        for _ in range(n_trials // 5):
            for trial, params in [(trial := study.ask(), point(trial)) for _ in range(5)]:
                study.tell(trial, yields[tuple(params.values())])
    values: list[Any] = [trial.value for trial in study.trials]
    return {f"best after {n}": max(values[:n]) for n in (20, 30, n_trials)}


def smooth_yield(params: Params) -> float:
    """A ridge in heat and time with a peak of 92, and no effect at all far from it."""
    heat, hours = (params["heat"] - 71) / 40, (params["hours"] - 4) / 5
    ridge = heat**2 + hours**2 + 0.8 * heat * hours + ((params["ph"] - 6.8) / 3) ** 2
    return 92 * np.exp(-ridge) * (1 - 0.4 * np.exp(-params["load"])) / (1 - 0.4 * np.exp(-5))


def coverage(case: str, seed: int, n_trials: int) -> Record:
    """Whether the 95% interval of `recommend` holds the truth, and its width."""
    truth, noise_std, most = CASES[case]
    noise, study = np.random.default_rng(seed), Study(FACTORS, seed, None, "maximize")
    record: Record = {}
    for size in sorted({min(n, most, n_trials) for n in (12, 18, 24, 36)}):
        study.optimize(lambda params: noise.normal(truth(params), noise_std), size, progress=False)
        report = study.recommend()
        record[f"holds at {size} runs"] = int(report.low <= truth(report.params) <= report.high)
        record[f"width at {size} runs"] = report.high - report.low
    return record


# The truth, the noise, and the most runs.
CASES: dict[str, tuple[Callable[[Params], float], float, int]] = {
    "yield with noise 2": (smooth_yield, 2, 36),
    "50 with noise 5": (lambda params: 50, 5, 12),
    "yield without noise": (smooth_yield, 0, 36),
}


class Part(NamedTuple):
    """A task, and its rows of the report: tuners, or for the coverage its cases."""

    run: Callable[[str, int, int], Record]
    rows: list[str]
    n_seeds: int
    n_trials: int


PARTS = {
    "digits": Part(choice_of_model, ["gpbo", "gpbo-in-optuna", "optuna-tpe"], 10, 40),
    "reaction": Part(reaction, ["gpbo", "gpbo-choices", "optuna-tpe", "random"], 50, 50),
    "coverage": Part(coverage, list(CASES), 50, 36),
}
TUNERS = list(dict.fromkeys(PARTS["digits"].rows + PARTS["reaction"].rows))


def run_once(part: str, row: str, seed: int, n_trials: int) -> Record:
    return {"part": part, "row": row, "seed": seed} | PARTS[part].run(row, seed, n_trials)


def print_report(records: list[Record]) -> None:
    """For each row and measure, the mean over seeds with its standard error, and the median."""
    for (part, row), runs in pd.DataFrame(records).groupby(["part", "row"]):
        for name, values in runs.drop(columns=["part", "row", "seed"]).dropna(axis=1).items():
            print(
                f"{part}, {row}, {name}: {values.mean():.4g} ± {values.sem():.2g}, "
                f"median {values.median():.4g}, {len(values)} seeds",
                flush=True,
            )


def main() -> None:
    parser = common_parser(__doc__, TUNERS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    if args.smoke:
        jobs = [(name, row, 0, 3) for name in ("digits", "coverage") for row in PARTS[name].rows]
        print_report(list(run_all(run_once, jobs, workers=1)))
        return
    for name in args.parts:
        if name == "reaction" and not REACTION.exists():
            print(f"reaction: skipped, since there is no {REACTION}")
            continue
        part = PARTS[name]
        rows = [row for row in part.rows if row in args.tuners or row in CASES]
        seeds = seeds_of(args, part.n_seeds)
        jobs = [(name, row, seed, part.n_trials) for seed in seeds for row in rows]
        if jobs:
            print_report(list(run_all(run_once, jobs, args.workers)))


if __name__ == "__main__":
    main()
