"""Learning curves of a network on real tasks: YAHPO Gym's surrogate of LCBench, in GPBO_DATA.

Regret is the best error seen less the best of 20,000 random settings, over the same gap for their
median, and at least 0. The defaults were chosen on tasks 1 to 15.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bo_space import Integer, Params, Real, Space

EPOCHS = np.arange(2, 53)  # the first is before any training
UNSEEN_TASKS = range(16, 26)
SPACE = Space(
    {
        "batch": Integer(16, 512, log=True),
        "rate": Real(1e-4, 0.1, log=True),
        "momentum": Real(0.1, 0.99),
        "decay": Real(1e-5, 0.1),
        "layers": Integer(1, 5),
        "units": Integer(64, 1024, log=True),
        "dropout": Real(0, 1),
    }
)


@cache
def _session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        Path(os.environ["GPBO_DATA"], "lcbench/model.onnx"), options
    )


def errors(task: int, points: list[Params], epochs: np.ndarray = EPOCHS) -> np.ndarray:
    """(points, epochs): the validation error in percent."""
    numbers = np.array([[epoch, *(p[name] for name in SPACE)] for p in points for epoch in epochs])
    inputs = {"x_cat": np.full((len(numbers), 1), task, np.int32), "x_cont": numbers.astype("f4")}
    return 100 - _session().run(None, inputs)[0][:, 1].astype(float).reshape(len(points), -1)


@cache
def _best_and_median(task: int) -> tuple[float, float]:
    points = SPACE.decode_all(
        SPACE.from_unit(np.random.default_rng(0).random((20_000, SPACE.width)))
    )
    ends = errors(task, points, EPOCHS[-1:])
    return ends.min(), float(np.median(ends))


def regret(task: int, error: float) -> float:
    best, median = _best_and_median(task)
    return max((error - best) / (median - best), 0.0)
