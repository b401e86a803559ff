"""How long kernel="auto" takes and what it finds, each case in a new process."""

import numpy as np
from statsmodels.datasets import co2

from benchmarks.measuring import in_new_process, timed
from gp_model import GPRegressor


def mauna_loa() -> str:
    """Train on the months before 1990, and forecast five years."""
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    past, future = monthly[:"1989"], monthly["1990":"1994"]
    model, seconds = timed(lambda: GPRegressor("auto").fit(past.index.to_frame(), past))
    error = np.sqrt(np.mean((model.predict(future.index.to_frame()) - future) ** 2))
    return f"{seconds:.0f} s, forecast RMSE {error:.2f} ppm: {model.description_}\n{model.kernel_}"


def growing_wave() -> str:
    """200 points of x·sin(3x) plus noise, whose period is 2.09."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = x * np.sin(3 * x) + 0.3 * rng.normal(size=200)
    model, seconds = timed(lambda: GPRegressor("auto").fit(x[:, None], y))
    return f"{seconds:.0f} s for {len(model.search_)} structures: {model.description_}"


if __name__ == "__main__":
    for case in mauna_loa, growing_wave:
        print(f"{case.__name__}: {in_new_process(case)}")
