"""One L-BFGS-B climb of a log likelihood over a kernel's hyperparameters.

`values` is always the noise variance followed by `kernel.values()`, in the user's units. The
optimizer moves the logarithms of the free ones, relative to their typical sizes, so a change of
units changes nothing that it sees.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gpbo.core.kernel_algebra import Kernel
from gpbo.core.parameters import Column, Parameter

# How far a value may go from its typical size, as factors.
_RANGE = {
    "variance": (1e-10, 1e6),
    "slope": (1e-10, 1e6),
    "length": (1e-10, 1e4),
    "period": (1e-6, 1e2),
    "number": (1e-3, 1e4),
}
_TYPICAL_NOISE = 0.1  # of the target's variance


class Objective(NamedTuple):
    """values -> (log likelihood, gradient), over this many rows."""

    value_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]]
    n_rows: int


class Optimum(NamedTuple):
    """Where a climb ended."""

    values: np.ndarray
    log_likelihood: float
    converged: bool
    n_iter: int


class Noise(NamedTuple):
    """The user's word on the noise variance."""

    variance: float | None = None
    fixed: bool = False


class Hyperparameters:
    """The noise and a kernel's parameters, sized for a table and a target's variance."""

    def __init__(
        self, kernel: Kernel, columns: Sequence[Column], variance: float, noise: Noise
    ) -> None:
        typical = _TYPICAL_NOISE * variance
        given = noise.variance is not None
        value = typical if noise.variance is None else noise.variance
        noise_entry = Parameter(-1, "noise", "variance", None, value, typical, given, noise.fixed)
        self.entries = [noise_entry, *kernel.parameters(columns, variance)]
        self.kernel = kernel.bind(columns, variance)
        self.structure = self.kernel.structure()
        self.start = np.array([entry.value for entry in self.entries])
        self.typical = np.array([entry.typical for entry in self.entries])
        self.free = np.array([not entry.fixed for entry in self.entries])

    def of_unit(self, unit: str) -> np.ndarray:
        """Which values are free and have this unit."""
        return self.free & [entry.unit == unit for entry in self.entries]

    def column_of(self, index: int) -> int:
        """The input that a value belongs to; the first one, if several share it."""
        entry = self.entries[index]
        shared_by = self.kernel.leaves()[entry.leaf].bound_to().columns
        return shared_by[0] if entry.column is None else entry.column

    def maximize(
        self,
        objective: Objective,
        start: np.ndarray,
        *,
        tolerance: float,
        max_iter: int,
        to_beat: float = -np.inf,
    ) -> Optimum:
        """Climb until two steps gain under `tolerance` nats a row, or `to_beat` is out of reach."""
        first = objective.value_and_gradient(start)
        if not np.isfinite(first[0]) or not np.isfinite(first[1][self.free]).all():
            return Optimum(start, -np.inf, False, 0)
        if not self.free.any() or max_iter == 0:
            return Optimum(start, first[0], not self.free.any(), 0)
        stretch = self._stretch(start)
        heights = [first[0]]

        def values_at(steps: np.ndarray) -> np.ndarray:
            values = start.copy()
            values[self.free] *= np.exp(steps / stretch)
            return values

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            values = values_at(steps)
            value, gradient = objective.value_and_gradient(values) if steps.any() else first
            gradient = (gradient * values)[self.free] / stretch
            if not np.isfinite(value) or not np.isfinite(gradient).all():
                return 1.0, np.zeros_like(steps)  # worse than the start: the line search backs off
            return (first[0] - value) / objective.n_rows, -gradient / objective.n_rows

        def is_level() -> bool:
            return len(heights) > 2 and heights[-1] - heights[-3] < tolerance * objective.n_rows

        def stop_if_level_or_hopeless(intermediate_result: OptimizeResult) -> None:
            heights.append(first[0] - intermediate_result.fun * objective.n_rows)
            hopeless = len(heights) > 5 and heights[-1] + 5 * (heights[-1] - heights[-4]) < to_beat
            if hopeless or is_level():
                raise StopIteration

        result = minimize(
            loss,
            np.zeros(len(stretch)),
            jac=True,
            method="L-BFGS-B",
            bounds=self._bounds(start) * stretch[:, None],
            callback=stop_if_level_or_hopeless,
            options={"ftol": 0, "gtol": tolerance, "maxiter": max_iter, "maxcor": 30, "maxls": 10},
        )
        # Status 2 is a line search that rounding has stalled: no higher point can be told apart.
        converged = is_level() or result.status in (0, 2)
        return Optimum(values_at(result.x), heights[-1], converged, result.nit)

    def _stretch(self, start: np.ndarray) -> np.ndarray:
        """Finer steps where the likelihood is sharper, which saves L-BFGS-B from finding out.

        Every row informs the noise, and a period's error adds up over the cycles in the data.
        """
        periods = self.of_unit("period")
        stretch = np.r_[4.0, np.ones(len(start) - 1)]
        stretch[periods] = 1 + 20 * self.typical[periods] / start[periods]
        return stretch[self.free]

    def _bounds(self, start: np.ndarray) -> np.ndarray:
        """Limits on log(value / start), wide enough for whatever start the user gave."""
        factors = np.array([_RANGE[entry.unit] for entry in self.entries if not entry.fixed])
        low, high = np.log(factors * (self.typical[self.free] / start[self.free])[:, None]).T
        return np.column_stack([np.minimum(low, 0), np.maximum(high, 0)])
