"""The tuner on tasks as users bring them: a choice of model, a real reaction, and noisy yields.

Each part prints its rows as they end. None is timed. The reaction needs GPBO_DATA.
"""

import argparse
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tuning import FIRST_SEED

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
    sampler: Any, space: dict[str, Any], direction: Any = "minimize"
) -> tuple[Any, Any]:
    """A study, and a function that asks one of its trials for a point of our space."""
    import optuna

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
    return optuna.create_study(sampler=sampler, direction=direction), point


def choice_of_model(seeds: range, n_trials: int = 40) -> None:
    """SVM, tree or nearest neighbours, each with its own parameters."""
    from optuna.samplers import TPESampler

    from bo_optuna import Sampler

    def in_optuna(sampler: Any) -> Any:
        study, point = optuna_study(sampler, MODELS)
        study.optimize(lambda trial: digits_error(**point(trial)), n_trials)
        return study

    tuners: dict[str, Callable[[int], Any]] = {
        "gpbo": lambda seed: minimize(
            lambda params: digits_error(**params), MODELS, n_trials, seed=seed, progress=False
        ),
        "gpbo in Optuna": lambda seed: in_optuna(Sampler(seed=seed)),
        "Optuna TPE": lambda seed: in_optuna(TPESampler(seed=seed)),
    }
    for title, run in tuners.items():
        studies = [run(seed) for seed in seeds]
        errors = [100 * study.best_value for study in studies]
        repeats = [n_trials - len({repr(t.params) for t in study.trials}) for study in studies]
        print(
            f"digits, {title}: error {mean_and_error(errors, 3)}%, "
            f"{np.mean(repeats):.1f} repeated trials, at most {max(repeats)}",
            flush=True,
        )


def reaction(seeds: range, n_batches: int = 10) -> None:
    """The best yield so far, in batches of five of the 1,728 measured conditions."""
    from optuna.samplers import RandomSampler, TPESampler

    path = Path(os.environ.get("GPBO_DATA", "data"), "reactions/direct_arylation.csv")
    if not path.exists():
        print(f"reaction: skipped, since there is no {path}")
        return
    table = pd.read_csv(path)
    conditions = table.drop(columns="yield")
    yields = dict(zip(conditions.itertuples(index=False), table["yield"], strict=True))
    choices = {name: Choice(column.unique()) for name, column in conditions.items()}

    def ours(space: Any, seed: int) -> list[float]:
        study = Study(space, seed, direction="maximize")
        for _ in range(n_batches):
            for trial in study.ask_batch(5):
                study.tell(trial, yields[tuple(trial.params.values())])
        return study.to_frame()["value"].tolist()

    def theirs(sampler: Any) -> list[float]:
        study, point = optuna_study(sampler, choices, "maximize")
        for _ in range(n_batches):
            for trial, params in [(trial := study.ask(), point(trial)) for _ in range(5)]:
                study.tell(trial, yields[tuple(params.values())])
        return [trial.value for trial in study.trials]

    tuners: dict[str, Callable[[int], list[float]]] = {
        "gpbo, Candidates": lambda seed: ours(Candidates(conditions), seed),
        "gpbo, five Choices": lambda seed: ours(choices, seed),
        "Optuna TPE": lambda seed: theirs(TPESampler(seed=seed)),
        "random": lambda seed: theirs(RandomSampler(seed=seed)),
    }
    for title, run in tuners.items():
        best = np.maximum.accumulate([run(seed) for seed in seeds], axis=1)
        after = [f"{mean_and_error(best[:, n - 1], 1)} after {n}" for n in (20, 30, 50)]
        print(f"reaction, {title}:", ", ".join(after), flush=True)


def smooth_yield(params: Params) -> float:
    """A ridge in heat and time with a peak of 92, and no effect at all far from it."""
    heat, hours = (params["heat"] - 71) / 40, (params["hours"] - 4) / 5
    ridge = heat**2 + hours**2 + 0.8 * heat * hours + ((params["ph"] - 6.8) / 3) ** 2
    return 92 * np.exp(-ridge) * (1 - 0.4 * np.exp(-params["load"])) / (1 - 0.4 * np.exp(-5))


def coverage(seeds: range, sizes: tuple[int, ...] = (12, 18, 24, 36)) -> None:
    """How often the 95% interval of `recommend` holds the truth, and its median width."""
    cases: list[tuple[str, Callable[[Params], float], float, range, tuple[int, ...]]] = [
        ("yield with noise 2", smooth_yield, 2, seeds, sizes),
        ("50 with noise 5", lambda params: 50, 5, seeds, sizes[:1]),
        ("yield without noise", smooth_yield, 0, seeds[:10], sizes),
    ]
    for title, truth, noise_std, some_seeds, some_sizes in cases:
        runs = np.array([_intervals(truth, noise_std, seed, some_sizes) for seed in some_seeds])
        for size, (holds, widths) in zip(some_sizes, runs.transpose(1, 2, 0), strict=True):
            held = f"{holds.sum():.0f} of {len(holds)}"
            print(
                f"{title}, {size} runs: holds in {held}, width {np.median(widths):.3g}", flush=True
            )


def _intervals(
    truth: Callable[[Params], float], noise_std: float, seed: int, sizes: tuple[int, ...]
) -> list[tuple[bool, float]]:
    noise, study, rows = np.random.default_rng(seed), Study(FACTORS, seed, None, "maximize"), []
    for size in sizes:
        study.optimize(lambda params: noise.normal(truth(params), noise_std), size, progress=False)
        report = study.recommend()
        rows.append((report.low <= truth(report.params) <= report.high, report.high - report.low))
    return rows


def mean_and_error(values: Any, digits: int) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values) / np.sqrt(len(values)):.{digits}f}"


PARTS: dict[str, tuple[Callable[[range], None], int]] = {
    "digits": (choice_of_model, 10),
    "reaction": (reaction, 50),
    "coverage": (coverage, 50),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--smoke", action="store_true", help="a tiny run without the reaction")
    args = parser.parse_args()
    if args.smoke:
        choice_of_model(range(1), n_trials=3)
        coverage(range(1), sizes=(3,))
        return
    for run, n_seeds in map(PARTS.__getitem__, args.parts):
        run(range(FIRST_SEED, FIRST_SEED + n_seeds))


if __name__ == "__main__":
    main()
