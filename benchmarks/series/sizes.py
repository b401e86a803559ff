"""The seconds for one hourly series at each size, once compiled."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, timed


def seconds(sizes: list[int]) -> list[float]:
    from gp_model import GPRegressor

    def once_compiled(n: int) -> float:
        rng, hours = np.random.default_rng(0), np.arange(n)
        X = pd.DataFrame({"hour": pd.date_range("2024-01-01", periods=n, freq="h")})
        y = np.sin(2 * np.pi * hours / 24) + 0.5 * np.sin(2 * np.pi * hours / 168)
        y += np.cumsum(rng.normal(0, 0.02, n)) + rng.normal(0, 0.1, n)
        model = GPRegressor(progress=False).fit(X, y)
        return timed(lambda: model.fit(X, y).predict_interval(X[-48:]))[1]

    return list(map(once_compiled, sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 300, 600, 1000, 2000, 5000])
    parser.add_argument("--against", help="another checkout of gpbo, to run beside this one")
    options = parser.parse_args()
    runs = {"gpbo": in_new_process(seconds, options.sizes)}
    if options.against:
        runs["other"] = in_new_process(seconds, options.sizes, checkout=options.against)
    print(pd.DataFrame(runs, options.sizes).T.round(2).to_string())
