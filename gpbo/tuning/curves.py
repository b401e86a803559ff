"""Learning curves: the steps at which they are read, and the boundary that stops one.

Workers import this, so it needs NumPy alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_CHECKPOINTS = 7


def checkpoints(horizon: int) -> np.ndarray:
    """The steps before this last one at which curves are read, each about twice the one before."""
    count = min(round(math.log2(horizon)), MOST_CHECKPOINTS)
    return np.unique(np.geomspace(1, horizon, count + 1)[:-1].round()).astype(int)


def readings(curve: Sequence[float], steps: np.ndarray) -> np.ndarray:
    """At each of these steps, the median of the latest quarter of the curve; NaN beyond its end."""
    found = np.full(len(steps), math.nan)
    for k, step in enumerate(steps[steps <= len(curve)].tolist()):
        found[k] = np.median(curve[3 * step // 4 : step])
    return found


def has_diverged(curve: Sequence[float]) -> bool:
    """Whether its latest step lost the number that the one before had. It may start without one."""
    return len(curve) > 1 and math.isfinite(curve[-2]) and not math.isfinite(curve[-1])


class Boundary(NamedTuple):
    """When to stop one trial. It is all of the model that the trial's worker needs.

    At checkpoint k, the model's forecast of the trial's end is a weighted sum of the warped
    readings so far, plus a constant. The trial is stopped if that sum is outside its limits.
    """

    steps: np.ndarray  # the checkpoints
    horizon: int
    warp: np.ndarray  # (2, knots): rising losses, and their warped values
    weights: np.ndarray  # (checkpoints, checkpoints), lower triangular
    limits: np.ndarray  # (checkpoints, 2): low and high
    sign: int = 1  # which makes losses of the curve's values

    def is_crossed(self, curve: Sequence[float]) -> bool:
        """Whether the latest checkpoint that the curve has passed says to stop."""
        count = int(np.sum(self.steps <= len(curve)))
        if not count or len(curve) >= self.horizon:
            return False
        losses = self.sign * readings(curve, self.steps[:count])
        warped = np.interp(np.nan_to_num(losses, nan=np.inf), *self.warp)
        low, high = self.limits[count - 1]
        return not low <= self.weights[count - 1, :count] @ warped <= high
