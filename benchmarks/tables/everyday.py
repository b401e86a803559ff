"""Tables as people bring them, wide or skewed, beside CatBoost, extra trees and Bayesian ridge.

Each has four random folds, or the first of them alone above 1,000 rows. A peer gets one-hot
categories. Its own three-fold error chooses between the plain and the log scale, and gives its
interval. The pinball loss is that of `small`, and times include compilation. "total" is the error
of the predicted total, in standard errors of the true one.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.measuring import geometric_mean, in_new_process, timed
from benchmarks.tables.sets import SETS, load
from benchmarks.tables.small import EDGES, coded, rms, scores

PEERS = ["CatBoost", "extra trees", "Bayesian ridge"]
SHARES = np.r_[EDGES, 0.01, 0.99]


def predicted(name: str, X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    """For each test row, the mean and then the quantiles at SHARES."""
    if name not in PEERS:
        from gp_model import GPRegressor

        ours = GPRegressor(progress=False).fit(X[train], y[train])
        return np.c_[ours.predict(X[~train]), ours.predict_quantiles(X[~train], SHARES)]
    model, A, folds = peer(name), coded(X, train), KFold(3, shuffle=True, random_state=0)
    scales = [(np.positive, np.positive), (np.log1p, np.expm1)][: 1 + (y.min() >= 0)]
    tried = [(*it, cross_val_predict(model, A[train], it[0](y[train]), cv=folds)) for it in scales]
    to, back, held_out = min(tried, key=lambda it: rms(it[1](it[2]) - y[train]))
    mean = model.fit(A[train], to(y[train])).predict(A[~train])
    return back(mean[:, None] + rms(held_out - to(y[train])) * np.r_[0, ndtri(SHARES)])


def peer(name: str) -> Any:
    if name == "CatBoost":
        from catboost import CatBoostRegressor

        return CatBoostRegressor(iterations=400, verbose=False, allow_writing_files=False)
    return ExtraTreesRegressor(n_jobs=-1, random_state=0) if name == PEERS[1] else BayesianRidge()


def cross_validate(name: str, table: str) -> dict[str, float]:
    X, target = load(table)
    y = target.to_numpy()
    folds = np.array_split(np.random.default_rng(0).permutation(len(y)), 4)
    folds = [np.sort(test) for test in folds[: 1 if len(y) > 1000 else None]]
    masks = [~np.isin(np.arange(len(y)), test) for test in folds]
    with warnings.catch_warnings(action="ignore"):
        found, seconds = timed(lambda: np.vstack([predicted(name, X, y, it) for it in masks]))
    y = y[np.concatenate(folds)]
    return scores(y, found[:, :-2]) | {
        "under 1%": np.mean(y < found[:, -2]),
        "under 2.5%": np.mean(y < found[:, 1]),
        "over 97.5%": np.mean(y > found[:, -3]),
        "over 99%": np.mean(y > found[:, -1]),
        "total": np.mean(found[:, 0] - y) / y.std() * len(y) ** 0.5,
        "seconds": seconds,
    }


def score_all(name: str, tables: list[str]) -> pd.DataFrame:
    return pd.DataFrame({it.split()[0]: cross_validate(name, it) for it in tables}).T


def report(runs: dict[str, pd.DataFrame]) -> None:
    """gpbo on each table, then a line for each model."""
    losses, table = ["pinball", "RMSE"], runs["gpbo"]
    best = pd.concat([runs[it] for it in runs if it in PEERS])[losses].groupby(level=0).min()
    table = table.join((table[losses] / best).add_suffix(" / best peer's"))
    others = {f"{name}, s": run["seconds"] for name, run in runs.items() if name != "gpbo"}
    print(table.assign(**others).round(3).to_string())
    lines = {
        name: {**run.mean(), **geometric_mean(run[losses]), "seconds": run["seconds"].sum()}
        for name, run in runs.items()
    }
    lines["the best peer on each table"] = {**geometric_mean(best)}
    print(pd.DataFrame(lines).T.round(4).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="ten")
    parser.add_argument("--tables", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--against", help="another checkout of gpbo, to run beside this one")
    options = parser.parse_args()
    chosen = [it for it in SETS[options.set] if any(part in it for part in options.tables)]
    runs = {name: in_new_process(score_all, name, chosen) for name in ["gpbo", *options.peers]}
    if options.against:
        runs["other"] = in_new_process(score_all, "other", chosen, checkout=options.against)
    report(runs)


if __name__ == "__main__":
    main()
