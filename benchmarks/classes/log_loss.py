"""GPClassifier beside scikit-learn's classifiers: log loss on real tables, time, and many rows.

The log loss is from five stratified folds. The peers get standardized one-hot inputs, with gaps
filled by the median, and probabilities of at least 0.001, since a forest's may be 0.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from benchmarks.classes.sets import SETS, load
from benchmarks.measuring import in_new_process, peak_gib, timed
from benchmarks.tables.small import coded

PEERS = ["logistic", "forest", "scikit-learn GP"]
LEAST = 1e-3


def model_named(name: str, scales: Any = 1.0) -> Any:
    from gp_model import GPClassifier

    return {
        "gpbo": GPClassifier(progress=False),
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(300, random_state=0),
        "boosting": HistGradientBoostingClassifier(random_state=0),
        "scikit-learn GP": GaussianProcessClassifier(ConstantKernel() * RBF(scales)),
    }[name]


def cross_validate(name: str, table: str) -> float:
    X, y = load(table)
    probabilities = np.empty((len(y), y.nunique()))
    for fitted, _ in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        train = np.isin(np.arange(len(y)), fitted)
        inputs = X if name == "gpbo" else coded(X, train)
        with warnings.catch_warnings(action="ignore"):
            model = model_named(name).fit(inputs[train], y[train])
        probabilities[~train] = model.predict_proba(inputs[~train]).clip(LEAST * (name != "gpbo"))
    return log_loss(y, probabilities / probabilities.sum(axis=1, keepdims=True))


def accuracy(tables: list[str], peers: list[str]) -> None:
    losses = pd.DataFrame(
        {name: {t.split()[0]: cross_validate(name, t) for t in tables} for name in ["gpbo", *peers]}
    )
    losses["best peer"] = losses[peers].min(axis=1)
    losses["ratio"] = losses["gpbo"] / losses["best peer"]
    losses.loc["geometric mean"] = np.exp(np.log(losses).mean())
    print(losses.round(4).to_string(), flush=True)


def simulated(name: str, n: int) -> dict[str, float]:
    """Log odds that are a smooth function of five of eight inputs, scored on 20,000 new rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 20_000, 8))
    truth = expit(2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] ** 2 - 1 + X[:, 4])
    y, model = rng.random(len(X)) < truth, model_named(name, np.ones(8))
    with warnings.catch_warnings(action="ignore"):
        first = timed(lambda: model.fit(X[:n], y[:n]))[1]
        again = timed(lambda: model.fit(X[:n], y[:n]))[1] if n <= 1000 else np.nan
    return {
        "log loss": log_loss(y[n:], model.predict_proba(X[n:])),
        "the truth's": log_loss(y[n:], truth[n:]),
        "first fit, s": first,
        "second": again,
        "peak GiB": peak_gib(),
    }


def seconds_by_classes() -> dict[int, float]:
    """For 300 rows in overlapping clouds, once compiled."""

    def seconds(count: int) -> float:
        rng, y = np.random.default_rng(0), np.arange(300) % count
        X = 1.5 * rng.normal(size=(count, 5))[y] + rng.normal(size=(300, 5))
        model = model_named("gpbo").fit(X, y)
        return round(timed(lambda: model.fit(X, y))[1], 2)

    return {count: seconds(count) for count in (3, 30)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=["held-out"])
    parser.add_argument("--smoke", action="store_true", help="one table, and one peer")
    options = parser.parse_args()
    if options.smoke:
        return accuracy(["rpart::kyphosis Kyphosis"], PEERS[:1])
    for name in options.sets:
        accuracy(SETS[name], PEERS)
    print(f"\nseconds by the number of classes: {in_new_process(seconds_by_classes)}")
    for n, peer in (1000, "scikit-learn GP"), (100_000, "boosting"):
        runs = {name: in_new_process(simulated, name, n) for name in ("gpbo", peer)}
        print(f"\n{n:,} rows\n{pd.DataFrame(runs).T.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
