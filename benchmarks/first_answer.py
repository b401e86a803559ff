"""The first fit and the first study of a new process, without and with compiled programs on disk.

The disk is filled by other rows, under other column names. Only the call is timed.
"""

import os
import sys
import tempfile

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, timed


def table(seed: int, folder: str) -> float:
    from gp_model import GPRegressor

    os.environ["GPBO_COMPILED"], rng = folder, np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(50, 3))).add_prefix(f"input {seed}.")
    y = np.sin(X.iloc[:, 0]) + X.iloc[:, 1] + 0.1 * rng.normal(size=50)
    return timed(lambda: GPRegressor().fit(X, y))[1]


def study(seed: int, folder: str) -> float:
    from bo_space import Real
    from bo_study import minimize

    def bowl(params: dict[str, float]) -> float:
        return sum((x - 0.3) ** 2 for x in params.values())

    os.environ["GPBO_COMPILED"], space = folder, {f"x{seed}.{k}": Real(0, 1) for k in range(6)}
    return timed(lambda: minimize(bowl, space, 50, seed=seed, progress=False))[1]


if __name__ == "__main__":
    jobs = [("a fit of 50 rows", table), ("a study of 50 trials", study)]
    for name, job in jobs[: 1 if "--smoke" in sys.argv else None]:
        with tempfile.TemporaryDirectory() as folder:
            off, empty, filled = (in_new_process(job, k, folder * bool(k)) for k in range(3))
        print(f"{name}: {off:.2f} s with the cache off, {empty:.2f} s empty, {filled:.2f} s filled")
