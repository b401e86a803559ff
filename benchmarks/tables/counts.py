"""Counts beside a negative-binomial regression, and ordered classes beside proportional odds.

The figure is minus the mean log probability of the held-out values, over four random folds. The
peers are statsmodels', on standardized one-hot inputs.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import nbinom
from statsmodels.discrete.discrete_model import NegativeBinomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.tables.sets import SETS, load, rdataset
from benchmarks.tables.small import coded
from gp_model import GPClassifier, GPRegressor

NAMES = "RecreationDemand", "PhDPublications", "ships", "Affairs", "epil", "Sprays", "grouseticks"
COUNTS = [it for tables in SETS.values() for it in tables if any(name in it for name in NAMES)]


def design(X: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    return coded(pd.get_dummies(X, drop_first=True), train)


def of_counts(X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> list[np.ndarray]:
    """The probability of each held-out value, under gpbo and under the peer."""
    model, new = GPRegressor(progress=False).fit(X[train], y[train]), y[~train]
    # Where rounding does not matter to the model, its values are rounded here.
    rounded = model.check(X[~train], new).folds[0]._replace(step=1.0)
    A = np.c_[np.ones(len(y)), design(X, train)]
    fitted = NegativeBinomial(y[train], A[train]).fit(maxiter=500, disp=False)
    size, mean = 1 / fitted.params[-1], fitted.predict(A[~train])
    ours = np.diff(ndtr(rounded.score_range(new)), axis=0)[0]
    return [ours, nbinom.pmf(new, size, size / (size + mean))]


def of_ordered(X: pd.DataFrame, y: np.ndarray, train: np.ndarray) -> list[np.ndarray]:
    """The same for codes of ordered classes."""
    model = GPClassifier(progress=False).fit(X[train], pd.Categorical(y[train], ordered=True))
    A, places = design(X, train), (np.arange((~train).sum()), y[~train])
    fitted = OrderedModel(y[train], A[train], distr="logit").fit(method="bfgs", disp=False)
    return [model.predict_proba(X[~train])[places], fitted.predict(A[~train])[places]]


def main() -> None:
    wine = rdataset("ordinal::wine")
    cases = {"ordinal::wine": (of_ordered, wine[["temp", "contact"]], wine["rating"] - 1)}
    for table in [] if "--smoke" in sys.argv else COUNTS:
        cases[table.split()[0]] = of_counts, *load(table)
    for name, (probabilities, X, y) in cases.items():
        folds = np.random.default_rng(0).permutation(len(y)) % 4
        with warnings.catch_warnings(action="ignore"):
            found = np.hstack([probabilities(X, y.to_numpy(), folds != k) for k in range(4)])
        ours, theirs = -np.log(found.clip(1e-12)).mean(axis=1)
        print(f"{name}: gpbo {ours:.3f}, statsmodels {theirs:.3f}", flush=True)


if __name__ == "__main__":
    main()
