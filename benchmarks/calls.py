"""The seconds that each public call takes after a fit, on a small and a large input.

Each is the first such call in a new process, so it includes any compilation.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, timed


def of_model(kind: str, n: int) -> dict[str, float]:
    import gp_plots
    from gp_model import GPRegressor

    rng = np.random.default_rng(0)
    if kind == "series":
        X = pd.DataFrame({"day": pd.date_range("2015-01-01", periods=n)})
        y = np.sin(2 * np.pi * np.arange(n) / 7) + np.cumsum(rng.normal(0, 0.05, n))
    else:
        X = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("x")
        y = (np.sin(X["x0"]) + 0.3 * X["x1"] * X["x2"]).to_numpy()
    y, model = np.exp(y + 0.2 * rng.standard_t(5, n)), GPRegressor(progress=False)
    with tempfile.TemporaryDirectory() as folder:
        return _each(
            {
                "fit": lambda: model.fit(X, y),
                "predict, one row": lambda: model.predict(X[:1]),
                "the same again": lambda: model.predict(X[1:2]),
                "predict_interval": lambda: model.predict_interval(X),
                "sample_y": lambda: model.sample_y(X[:300], 100),
                "predict_cdf": lambda: model.predict_cdf(X, 1.0),
                "predict_total": lambda: model.predict_total(X),
                "effects": model.effects,
                "loo": model.loo,
                "relevance_": lambda: model.relevance_,
                "description_": lambda: model.description_,
                "validate": model.validate,
                "save": lambda: model.save(Path(folder, "model")),
                "load": lambda: GPRegressor.load(Path(folder, "model")),
                "plot_fit": lambda: gp_plots.plot_fit(model),
                "plot_effect": lambda: gp_plots.plot_effect(model, X.columns[0]),
                "plot_calibration": lambda: gp_plots.plot_calibration(model),
                "plot_components": lambda: gp_plots.plot_components(model),
                "partial_fit, 10 rows": lambda: model.partial_fit(X[:10], y[:10]),
            }
        )


def of_study(kind: str, n: int) -> dict[str, float]:
    import bo_plots
    from bo_space import Real
    from bo_study import Study

    frame = pd.DataFrame(np.random.default_rng(0).random((n, 6))).add_prefix("x")
    study = Study({name: Real(0, 1) for name in frame}, seed=0)
    study.add_frame(frame.assign(value=np.sin(3 * frame).sum(axis=1)), value="value")
    return _each(
        {
            "ask": study.ask,
            "recommend": study.recommend,
            "expected_gain": study.expected_gain,
            "plot_importance": lambda: bo_plots.plot_importance(study),
            "plot_slice": lambda: bo_plots.plot_slice(study, "x0", "x1"),
        }
    )


def _each(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    return {name: timed(call)[1] for name, call in calls.items()}


if __name__ == "__main__":
    jobs = [(of_model, "table", (60, 2000)), (of_model, "series", (100, 3000))]
    jobs += [(of_study, "study", (20, 500))]
    columns = {(kind, n): in_new_process(job, kind, n) for job, kind, ns in jobs for n in ns}
    print(pd.DataFrame(columns).round(2).to_string(na_rep=""))
