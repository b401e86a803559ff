"""Five-fold cross-validation on real small tables, beside what a user might otherwise pick.

The pinball loss is the mean over the eight edges of the central 20, 50, 80 and 95% intervals. It
and the RMSE are in standard deviations of the target. The peers get standardized one-hot inputs,
with gaps filled by the median, and normal intervals; the trees' come from their own out-of-sample
error. Each model runs in a new process, so its time includes any compilation.
"""

import argparse
import importlib.util
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.measuring import geometric_mean, in_new_process, timed
from benchmarks.tables.sets import SETS, load

EDGES = np.array([0.025, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.975])
MODELS = ["gpbo", "scikit-learn GP", "CatBoost", "random forest", "Bayesian ridge"]


def ours(X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    """For each test row, the mean and then the quantiles at EDGES."""
    from gp_model import GPRegressor

    model = GPRegressor(progress=False).fit(X[train], y[train])
    return np.c_[model.predict(X[~train]), model.predict_quantiles(X[~train], EDGES)]


def coded(X: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    """The inputs as the peers get them."""
    X = pd.get_dummies(X).astype(float)
    X = X.fillna(X[train].median())
    return ((X - X[train].mean()) / X[train].std(ddof=0).replace(0, 1)).to_numpy()


def peer(name: str, X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    """The same from a peer."""
    A = coded(X, train)
    model: Any
    if name == "random forest":
        model = RandomForestRegressor(300, oob_score=True, random_state=0).fit(A[train], y[train])
        mean, std = model.predict(A[~train]), rms(model.oob_prediction_ - y[train])
    elif name == "CatBoost":
        from catboost import CatBoostRegressor

        model = CatBoostRegressor(iterations=400, verbose=False, allow_writing_files=False)
        folds = KFold(4, shuffle=True, random_state=0)
        std = rms(cross_val_predict(model, A[train], y[train], cv=folds) - y[train])
        mean = model.fit(A[train], y[train]).predict(A[~train])
    else:
        kernel = ConstantKernel() * Matern(np.ones(A.shape[1]), nu=2.5) + WhiteKernel(0.1)
        gp = GaussianProcessRegressor(kernel, normalize_y=True)
        model = BayesianRidge() if name == "Bayesian ridge" else gp
        mean, std = model.fit(A[train], y[train]).predict(A[~train], return_std=True)
    return np.c_[mean, mean[:, None] + np.multiply.outer(std, ndtri(EDGES))]


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def cross_validate(name: str, table: str) -> dict[str, float]:
    """One model's scores on one table."""
    X, target = load(table)
    y, predicted = target.to_numpy(), np.empty((len(X), 1 + len(EDGES)))
    for test in np.array_split(np.random.default_rng(0).permutation(len(y)), 5):
        train = ~np.isin(np.arange(len(y)), test)
        with warnings.catch_warnings(action="ignore"):
            predicted[~train] = ours(X, y, train) if name == "gpbo" else peer(name, X, y, train)
    return scores(y, predicted)


def scores(y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Of a mean and the quantiles at EDGES, for each value."""
    above = y[:, None] - predicted[:, 1:]
    return {
        "pinball": np.mean(np.maximum(EDGES * above, (EDGES - 1) * above)) / y.std(),
        "RMSE": rms(y - predicted[:, 0]) / y.std(),
        "coverage": np.mean((above[:, 0] >= 0) & (above[:, -1] <= 0)),
    }


def score_all(name: str, tables: list[str]) -> tuple[pd.DataFrame, float]:
    """A row of scores for each table, and the seconds for them all."""
    lines, seconds = timed(lambda: {t.split()[0]: cross_validate(name, t) for t in tables})
    return pd.DataFrame(lines).T, seconds


def report(scores: dict[str, pd.DataFrame], seconds: dict[str, float]) -> None:
    """Print gpbo's ratios on each table, then a line for each model."""
    peers = pd.concat([scores[name] for name in scores if name != "gpbo"])
    best = peers[["pinball", "RMSE"]].groupby(level=0, sort=False).min()
    ratios = scores["gpbo"][["pinball", "RMSE"]] / best
    print(scores["gpbo"].join(ratios.add_suffix(" / best peer's")).round(3).to_string())
    lines = {
        name: geometric_mean(table[["pinball", "RMSE"]]).to_dict()
        | table.reindex(columns=["coverage"])["coverage"].agg(["mean", "min"]).to_dict()
        | {"seconds": seconds.get(name)}
        for name, table in (scores | {"the best peer on each table": best}).items()
    }
    names = {"mean": "mean coverage", "min": "lowest"}
    print(pd.DataFrame(lines).T.rename(columns=names).round(4).to_string())
    print(f"pinball loss over the best peer's: {geometric_mean(ratios['pinball']):.3f}")
    print(f"RMSE on the worst table, over the best peer's: {ratios['RMSE'].max():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["twelve", "held-out"])
    parser.add_argument("--smoke", action="store_true", help="one table, and one peer")
    options = parser.parse_args()
    models = [name for name in MODELS if name != "CatBoost" or importlib.util.find_spec("catboost")]
    sets = {name: SETS[name] for name in options.sets}
    if options.smoke:
        models, sets = ["gpbo", "Bayesian ridge"], {"one": SETS["twelve"][1:2]}
    for title, tables in sets.items():
        runs = {name: in_new_process(score_all, name, tables) for name in models}
        print(f"\n{title}")
        report({n: run[0] for n, run in runs.items()}, {n: run[1] for n, run in runs.items()})


if __name__ == "__main__":
    main()
