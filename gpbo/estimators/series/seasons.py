"""The cycles of one or many series that have no calendar to go by."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.structure.periods import Season, spectral_seasons
from kernels import Cycle, Kernel, Periodic


def seasons_in(X: np.ndarray, y: np.ndarray, timeline: Timeline) -> list[Season]:
    """Those that stand out in the spectrum, once each series is centred."""
    y = y.clip(*np.quantile(y, [0.005, 0.995], method="nearest"))
    return spectral_seasons(X, y - group_means(y, group_codes(X, timeline.series)), timeline.time)


def periods_along(kernel: Kernel, k: int) -> list[float]:
    """Those of a fitted kernel's cycles in input k."""
    cycles = [leaf for leaf in kernel.leaves() if isinstance(leaf, Cycle | Periodic)]
    return [float(np.min(cycle.period)) for cycle in cycles if k in cycle.bound_columns]


def group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """At each row, that of its group."""
    return pd.Series(values).groupby(codes).transform("mean").to_numpy()


def group_codes(X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """A number from 0 up for each combination of values in these columns."""
    if not columns:
        return np.zeros(len(X), int)
    return pd.DataFrame(X[:, columns]).groupby(list(range(len(columns)))).ngroup().to_numpy()
