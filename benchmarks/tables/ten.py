"""Ten tables as people bring them, some of them wide, beside CatBoost.

Each has four random folds, or the first of them alone above 1,000 rows. CatBoost has 400 trees and
one-hot categories. Its own three-fold error chooses between the plain and the log scale, and gives
its interval. Scores are those of `small`, and times include compilation.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.measuring import geometric_mean, in_new_process, timed
from benchmarks.tables.sets import SETS, load
from benchmarks.tables.small import EDGES, coded, ours, rms, scores

Model = Callable[[pd.DataFrame, np.ndarray, np.ndarray], np.ndarray]


def catboost(X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    from catboost import CatBoostRegressor

    A, folds = coded(X, train), KFold(3, shuffle=True, random_state=0)
    model = CatBoostRegressor(iterations=400, verbose=False, allow_writing_files=False)
    scales = [(np.positive, np.positive), (np.log1p, np.expm1)][: 1 + (y.min() >= 0)]
    tried = [(*it, cross_val_predict(model, A[train], it[0](y[train]), cv=folds)) for it in scales]
    to, back, held_out = min(tried, key=lambda it: rms(it[1](it[2]) - y[train]))
    mean = model.fit(A[train], to(y[train])).predict(A[~train])
    return back(mean[:, None] + rms(held_out - to(y[train])) * np.r_[0, ndtri(EDGES)])


def cross_validate(model: Model, table: str) -> dict[str, float]:
    X, target = load(table)
    y = target.to_numpy()
    folds = np.array_split(np.random.default_rng(0).permutation(len(y)), 4)
    folds = [np.sort(test) for test in folds[: 1 if len(y) > 1000 else None]]
    with warnings.catch_warnings(action="ignore"):
        predicted, seconds = timed(
            lambda: [model(X, y, ~np.isin(np.arange(len(y)), test)) for test in folds]
        )
    return scores(y[np.concatenate(folds)], np.vstack(predicted)) | {"seconds": seconds}


def score_all(model: Model, tables: list[str]) -> pd.DataFrame:
    table = pd.DataFrame({it.split()[0]: cross_validate(model, it) for it in tables}).T
    overall = {"coverage": table["coverage"].mean(), "seconds": table["seconds"].sum()}
    table.loc["all"] = {**geometric_mean(table), **overall}
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--against", help="another checkout of gpbo, to run as a peer")
    parser.add_argument("--smoke", action="store_true", help="one small table, and no peer")
    options = parser.parse_args()
    chosen = [it for it in SETS["ten"] if any(part in it for part in options.tables)]
    chosen = SETS["twelve"][:1] if options.smoke else chosen
    tables = {"gpbo": in_new_process(score_all, ours, chosen)}
    if options.against:
        tables["other"] = in_new_process(score_all, ours, chosen, checkout=options.against)
    if not options.smoke:
        tables["CatBoost"] = in_new_process(score_all, catboost, chosen)
    print(pd.concat(tables, axis=1).round(3).to_string())


if __name__ == "__main__":
    main()
