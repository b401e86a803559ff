"""Forecasts of `fourteen` sets of series, beside Chronos-2 on the same processor.

The loss is twice the mean pinball loss at the nine deciles, over the seasonal naive error within
the past. "seconds" is the median for a fit and its forecast over a set's first three cases, run
once more; the "mean seconds" of the first run include compilation. Loading Chronos-2's weights is
not timed. "statistical" is statsforecast's AutoETS, behind MSTL for a season over 24 steps.
With --collections, other series of four of the sets are scored, by the MASE of the median too.
"""

import argparse
import sys
import sysconfig
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import geometric_mean, in_new_process, timed
from benchmarks.series.fourteen import COLLECTIONS, SETS, Case

SHARES = np.r_[0.025, np.arange(1, 10) / 10, 0.975]
Forecaster = Callable[[Case], np.ndarray]  # (horizon, SHARES)


def ours() -> Forecaster:
    from gp_model import GPRegressor

    def forecast(case: Case) -> np.ndarray:
        model = GPRegressor(progress=False).fit(*(it[: -case.horizon] for it in case[:2]))
        return model.predict_quantiles(case.dates[-case.horizon :], SHARES)

    return forecast


def chronos() -> Forecaster:
    sys.path.insert(0, sysconfig.get_path("purelib"))  # it needs another package named `kernels`
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def forecast(case: Case) -> np.ndarray:
        past = [case.y[: -case.horizon]]
        return pipeline.predict_quantiles(past, case.horizon, SHARES.tolist())[0][0][0].numpy()

    return forecast


def statistical() -> Forecaster:
    from statsforecast.models import MSTL, AutoETS

    def forecast(case: Case) -> np.ndarray:
        model = MSTL(case.season) if case.season > 24 else AutoETS(case.season)
        found = model.forecast(case.y[: -case.horizon], case.horizon, level=[20, 40, 60, 80, 95])
        low, high = (
            [found[f"{side}-{it}"] for it in (20, 40, 60, 80, 95)] for side in ("lo", "hi")
        )
        return np.transpose([*low[::-1], found["mean"], *high])

    return forecast


def scored(forecast: Forecaster, case: Case) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        quantiles, seconds = timed(lambda: forecast(case))
    return scores(quantiles, case) | {"mean seconds": seconds}


def scores(quantiles: np.ndarray, case: Case) -> dict[str, float]:
    past, above = case.y[: -case.horizon], case.y[-case.horizon :, None] - quantiles
    scale = np.mean(np.abs(past[case.season :] - past[: -case.season])) or np.nan
    return {
        "loss": 2 * np.maximum(SHARES * above, (SHARES - 1) * above)[:, 1:-1].mean() / scale,
        "MASE": np.abs(above[:, len(SHARES) // 2]).mean() / scale,
        "coverage": np.mean((above[:, 0] >= 0) & (above[:, -1] <= 0)),
    }


def score_all(
    model: Callable[[], Forecaster], names: list[str], offset: int | None
) -> pd.DataFrame:
    forecast, lines = model(), {}
    for name in names:
        cases = COLLECTIONS[name]() if offset is None else SETS[name](offset)
        first, again = ([scored(forecast, case) for case in it] for it in (cases, cases[:3]))
        seconds = np.median([it["mean seconds"] for it in again])
        lines[name] = {**pd.DataFrame(first).mean(), "seconds": seconds}
    table = pd.DataFrame(lines).T
    table.loc["all"] = {**geometric_mean(table), "coverage": table["coverage"].mean()}
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--development", action="store_true", help="other series and origins")
    parser.add_argument("--collections", action="store_true", help="series that were set aside")
    parser.add_argument("--against", help="another checkout of gpbo, to run as a peer")
    parser.add_argument("--smoke", action="store_true", help="one set, and no peer")
    options = parser.parse_args()
    job: Any = ["M3 yearly"] if options.smoke else options.sets, int(options.development)
    job = (list(COLLECTIONS), None) if options.collections else job
    tables = {"gpbo": in_new_process(score_all, ours, *job)}
    if options.against:
        tables["other"] = in_new_process(score_all, ours, *job, checkout=options.against)
    if not options.smoke:
        tables["Chronos-2"] = in_new_process(score_all, chronos, *job)
        tables["statistical"] = in_new_process(score_all, statistical, *job)
        tables["ratio"] = (tables["gpbo"] / tables["Chronos-2"]).drop(columns="coverage")
    print(pd.concat(tables, axis=1).round(3).to_string())


if __name__ == "__main__":
    main()
