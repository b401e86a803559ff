"""Effects and totals over repeated simulations, the cost of more rows, and several targets.

Four normal inputs have slopes of 1, 0.3, 0.1 and 0, and a label adds 0.4. The total is of 500 new
rows. Widths are over those of statsmodels' least squares, or logistic regression, on the same rows.
"""

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from benchmarks.measuring import timed
from gp_model import GPClassifier, GPRegressor

SLOPES, SHIFT, TOTAL_ROWS = np.array([1, 0.3, 0.1, 0]), 0.4, 500
NAMES = [*(f"slope {it:g}" for it in SLOPES), "label", "total"]
MEANS: dict[str, Any] = {
    "linear": lambda z: z,
    "log": lambda z: np.exp(z / 2 + 0.125),
    "classes": expit,
}


def simulated(kind: str, n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Any, np.ndarray]:
    """X, y, and the true effects on those rows."""
    X, mean = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x"), MEANS[kind]
    base, X["label"] = X.to_numpy() @ SLOPES, rng.choice(["a", "b"], n)
    z = base + SHIFT * (X["label"] == "b").to_numpy()
    slope = np.mean(mean(z + 1e-6) - mean(z)) / 1e-6
    noisy = z + (rng.logistic(size=n) if kind == "classes" else rng.normal(size=n))
    y = {"linear": noisy, "log": np.exp(noisy / 2), "classes": noisy > 0}[kind]
    return X, y, np.r_[slope * SLOPES, np.mean(mean(base + SHIFT) - mean(base))]


def repeat(kind: str, n: int, seed: int) -> np.ndarray:
    """Whether each interval holds its truth, and its relative width."""

    def design(X: pd.DataFrame) -> pd.DataFrame:
        return sm.add_constant(X.assign(label=X["label"] == "b").astype(float))

    X, y, truth = simulated(kind, n, rng := np.random.default_rng(seed))
    model: Any = (GPClassifier if kind == "classes" else GPRegressor)(progress=False).fit(X, y)
    low, high = model.effects()[["low", "high"]].to_numpy().T
    if kind == "classes":
        errors = sm.Logit(y, design(X)).fit(disp=0).get_margeff(dummy=True).margeff_se
    else:
        (new, later, _), peer = simulated(kind, TOTAL_ROWS, rng), sm.OLS(y, design(X)).fit()
        total, row = model.predict_total(new).iloc[0], design(new).sum()
        low, high, truth = (
            np.r_[low, total["low"]],
            np.r_[high, total["high"]],
            np.r_[truth, later.sum()],
        )
        errors = np.r_[
            peer.bse[1:], np.sqrt(row @ peer.cov_params() @ row + TOTAL_ROWS * peer.scale)
        ]
    return np.array([(low < truth) & (truth < high), (high - low) / (2 * 1.96 * errors)])


def intervals(repeats: int) -> pd.DataFrame:
    lines = {}
    for kind, n in ("linear", 50), ("linear", 500), ("log", 100), ("classes", 300):
        means = np.mean([repeat(kind, n, 1000 + seed) for seed in range(repeats)], axis=0)
        for what, values in zip(("coverage", "width"), means, strict=True):
            lines[kind, n, what] = dict(zip(NAMES, values, strict=False)) | {
                "effects": values[:5].mean()
            }
    return pd.DataFrame(lines).T


def costs(sizes: list[int]) -> pd.DataFrame:
    """Seconds with any compilation. The second `partial_fit` has none left to do."""

    def at(n: int) -> dict[str, Any]:
        X, y, _ = simulated("linear", n + 40, np.random.default_rng(0))
        y, model = y + np.sin(2 * X["x1"].to_numpy()), GPRegressor(progress=False)
        calls = {
            "fit": lambda: model.fit(X[:n], y[:n]),
            "effects": model.effects,
            "predict_total": lambda: model.predict_total(X),
            "partial_fit, 20 rows": lambda: model.partial_fit(X[n:-20], y[n:-20]),
            "20 more": lambda: model.partial_fit(X[-20:], y[-20:]),
        }
        return {name: round(timed(call)[1], 2) for name, call in calls.items()} | {
            "method": model.method_
        }

    return pd.DataFrame({n: at(n) for n in sizes}).T


def several_targets(folder: Path) -> pd.DataFrame:
    """The values to predict are gaps in the training table."""
    train, test = (pd.read_csv(folder / f"jura_{it}.csv") for it in ("train", "test"))
    jura, eeg = pd.concat([train, test], ignore_index=True), pd.read_csv(folder / "eeg.csv")
    cases = {
        "Jura": (jura[["Xloc", "Yloc"]], jura[["Cd", "Ni", "Zn"]], ["Cd"]),
        "EEG": (eeg[["time"]], eeg.drop(columns="time"), ["FZ", "F1", "F2"]),
    }
    lines = {}
    for name, (X, Y, asked) in cases.items():
        gapped, truth = Y.copy(), Y[asked][-100:].to_numpy()
        gapped.loc[len(Y) - 100 :, asked] = np.nan
        model, seconds = timed(lambda: GPRegressor(progress=False).fit(X, gapped))  # noqa: B023
        alone = [GPRegressor(progress=False).fit(X[:-100], Y[it][:-100]) for it in asked]
        own = Y.columns.get_indexer(asked)
        for way, models in ("together", [model.estimators_[k] for k in own]), ("alone", alone):
            mean = np.transpose([it.predict(X[-100:]) for it in models])
            low, median, high = np.transpose(
                [it.predict_quantiles(X[-100:], [0.025, 0.5, 0.975]) for it in models]
            )
            lines[name, way] = {
                "MAE of the median": np.abs(median - truth).mean(),
                "MAE of the mean": np.abs(mean - truth).mean(),
                "SMSE": np.mean((mean - truth) ** 2 / truth.var(axis=0)),
                "coverage": np.mean((low <= truth) & (truth <= high)),
                "seconds": seconds if way == "together" else np.nan,
            }
    return pd.DataFrame(lines).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--smoke", action="store_true", help="one small table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(costs([60] if options.smoke else [200, 2000, 10_000, 100_000]).to_string(), flush=True)
    if not options.smoke:
        print(intervals(options.repeats).round(2).to_string(), flush=True)
        print(
            several_targets(Path(os.environ["GPBO_DATA"], "several_targets")).round(3).to_string()
        )


if __name__ == "__main__":
    main()
