"""Three measured campaigns of Liang et al. (2021), each a pool of rows to choose from.

It gives the best result after 20 runs, and the share of the best 5% of rows that is found. gpbo is
also asked every ten runs whether to stop: it says so if `expected_gain` is under 2% of the range
seen, and is wrong if a tenth of the untried rows beat the best result by more than that.
"""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tuning.runs import Record, common_parser, print_means, run_all, seeds_of

RUNS = {"autoam": 40, "p3ht": 50, "crossed_barrel": 50}
WORTH_A_RUN = 0.02

Campaign = tuple[list[int], Record]  # the rows in the order of their turn, and any more to report


def pool(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(Path(os.environ["GPBO_DATA"], "materials", f"{name}.csv"))
    table = table.groupby(list(table.columns[:-1]), as_index=False).mean()
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()


def gpbo(settings: pd.DataFrame, values: np.ndarray, n_runs: int, seed: int) -> Campaign:
    from bo_space import Candidates
    from bo_study import Study

    places = {row: k for k, row in enumerate(settings.itertuples(index=False, name=None))}
    study, order, stops = Study(Candidates(settings), seed, direction="maximize"), [], []
    for count in range(1, n_runs + 1):
        trial = study.ask()
        order.append(places[tuple(trial.params.values())])
        study.tell(trial, values[order[-1]])
        if count % 10 == 0 and study.expected_gain() < (
            worth := WORTH_A_RUN * np.ptp(values[order])
        ):
            stops.append(np.mean(np.delete(values, order) > study.best_value + worth) >= 0.1)
    return order, {"says stop": len(stops), "wrongly": int(sum(stops))}


def forest(settings: pd.DataFrame, values: np.ndarray, n_runs: int, seed: int) -> Campaign:
    """After the paper: two random rows, then the best mean plus two deviations of 50 trees."""
    from sklearn.ensemble import RandomForestRegressor

    X, order = settings.to_numpy(), at_random(settings, values, 2, seed)[0]
    while len(order) < n_runs:
        trees = RandomForestRegressor(50, random_state=seed).fit(X[order], values[order])
        each = np.array([tree.predict(X) for tree in trees])
        bound = each.mean(axis=0) + 2 * each.std(axis=0)
        bound[order] = -np.inf
        order.append(int(bound.argmax()))
    return order, {}


def at_random(settings: pd.DataFrame, values: np.ndarray, n_runs: int, seed: int) -> Campaign:
    return np.random.default_rng(seed).permutation(len(values))[:n_runs].tolist(), {}


TUNERS: dict[str, Callable[..., Campaign]] = {"gpbo": gpbo, "forest": forest, "random": at_random}


def run_once(name: str, tuner: str, seed: int, n_runs: int) -> Record:
    settings, values = pool(name)
    order, more = TUNERS[tuner](settings, values, n_runs, seed)
    top = np.argsort(-values)[: int(np.ceil(0.05 * len(values)))]
    scores = {"best after 20": values[order[:20]].max(), "found": np.isin(top, order).mean()}
    return {"pool": name, "tuner": tuner, "seed": seed} | scores | more


if __name__ == "__main__":
    parser = common_parser(__doc__, TUNERS)
    parser.add_argument("--pools", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    seeds = seeds_of(args, 20)
    jobs = [
        (name, tuner, seed, RUNS[name])
        for seed in seeds
        for name in args.pools
        for tuner in args.tuners
    ]
    if args.smoke:
        jobs = [("autoam", tuner, 0, 10) for tuner in args.tuners]
    print_means(run_all(run_once, jobs, args.workers), ["pool", "tuner"])
