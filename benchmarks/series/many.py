"""A long table of series, beside the same series fitted one by one.

The loss is that of `foundation`, as a mean over series, and the ratio of the two has the standard
error of a paired difference. Times include compilation.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor

from benchmarks.measuring import in_new_process, peak_gib, timed
from benchmarks.series import foundation
from benchmarks.series.fourteen import Case, competition, stored
from benchmarks.tables.sets import rdataset
from gp_model import GPRegressor


def cities() -> list[Case]:
    """Monthly house sales in Texas, in the thirty cities with the most complete records."""
    table = rdataset("ggplot2::txhousing").dropna(subset="sales")
    table["date"] = pd.to_datetime(table[["year", "month"]].assign(day=1))
    each = sorted((rows for _, rows in table.groupby("city")), key=len)[-30:]
    return [Case(rows[["date"]], rows["sales"].to_numpy(), 12, 12) for rows in each]


TABLES: dict[str, Callable[[], list[Case]]] = {
    "cities": cities,
    "unrelated": lambda: competition("M3", "monthly", 30, 0),
    "quarterly": lambda: competition("M3", "quarterly", 100, 2),
    "tourism": lambda: competition("Tourism", "quarterly", 60, 2),
    "hospital": lambda: stored("hospital", 767, 0, "2000-01-01", "MS", 12, 12),
    "smoke": lambda: competition("M3", "yearly", 2, 0),
}


def together(cases: list[Case], n_jobs: int) -> list[np.ndarray]:
    """Each case's quantiles. All are moved to end together, so none sees another's future."""
    end = cases[0].dates["date"].iloc[-1].to_period("M")
    frames = []
    for number, case in enumerate(cases):
        months = case.dates["date"].dt.to_period("M")
        dates = (months + (end - months.iloc[-1]).n).dt.start_time
        is_past = np.arange(len(dates)) < len(dates) - case.horizon
        frames.append(
            pd.DataFrame({"date": dates, "series": f"s{number}", "y": case.y, "past": is_past})
        )
    table = pd.concat(frames, ignore_index=True)
    X, past = table[["date", "series"]], table["past"]
    model = GPRegressor(n_jobs=n_jobs, progress=False).fit(X[past], table["y"][past])
    return np.split(model.predict_quantiles(X[~past], foundation.SHARES), len(cases))


def score(name: str, n_jobs: int | None) -> pd.DataFrame:
    cases = TABLES[name]()
    with warnings.catch_warnings(action="ignore"):
        found, seconds = timed(
            lambda: together(cases, n_jobs) if n_jobs else list(map(foundation.ours(), cases))
        )
    get_reusable_executor().shutdown()  # or this process would wait for its idle workers
    scores = [foundation.scores(*it) for it in zip(found, cases, strict=True)]
    return pd.DataFrame(scores).assign(seconds=seconds, peak_GiB=peak_gib())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:-1])
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    for name in options.tables:
        ways = {"one table": options.n_jobs, "one by one": None}
        runs = {way: in_new_process(score, name, n_jobs) for way, n_jobs in ways.items()}
        means = pd.DataFrame({way: it.mean() for way, it in runs.items()}).T
        table, alone = (it["loss"] for it in runs.values())
        ratio, error = table.mean() / alone.mean(), (table - alone).sem() / alone.mean()
        print(f"\n{name}: {ratio:.3f} ± {error:.3f}\n{means.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
