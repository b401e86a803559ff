"""The log posterior of a GP's hyperparameters, and the climb to its mode."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import OptimizeResult, minimize

from gpbo.core.compilation import quick_jit
from gpbo.core.hyperparameters import flat, log_prior, resolved, with_values
from gpbo.core.process import GP
from gpbo.core.runtime import blas_threads


class Solver(Protocol):
    """Data, and a way to compute its likelihood. It must be a pytree."""

    @property
    def n_rows(self) -> int:
        """How many observations it holds."""

    @property
    def matrix_rows(self) -> int:
        """The size of the matrices that it factorizes."""

    def log_likelihood(self, gp: GP) -> Array:
        """The log density of y in the user's units, or a bound on it, as a pure function."""


class Optimum(NamedTuple):
    """Where a climb ended, and the log posterior there."""

    gp: GP
    height: float
    converged: bool
    n_iter: int


def log_posterior(gp: GP, solver: Solver) -> Array:
    """The log density of the hyperparameters' coordinates given the data, up to a constant."""
    return solver.log_likelihood(resolved(gp)) + log_prior(gp)


class Landscape:
    """The log posterior as a function of steps in the free coordinates, from where the GP stands.

    Steps are relative, so a change of units changes nothing that an optimizer or a sampler sees.
    """

    def __init__(self, gp: GP, solver: Solver) -> None:
        self.numbers = numbers = flat(gp)
        self._gp, self._solver = gp, solver
        self._is_log = numbers.unit[numbers.free] != "location"
        self._start = numbers.value[numbers.free]
        self.bounds = np.column_stack([self._steps_to(numbers.low), self._steps_to(numbers.high)])
        self._packed = _Packed.of(gp)

    def gp_at(self, steps: np.ndarray) -> GP:
        """The GP after these steps."""
        return with_values(self._gp, self._values_at(steps))

    def __call__(self, steps: np.ndarray) -> tuple[float, np.ndarray]:
        """The height and its gradient; −∞ where either cannot be computed."""
        values, free = self._values_at(steps), self.numbers.free
        result = np.asarray(height_and_gradient(values, self._packed, self._solver))
        gradient = result[1:][free] * np.where(self._is_log, values[free], 1.0)
        if np.isfinite(result[0]) and np.isfinite(gradient).all():
            return float(result[0]), gradient
        return -np.inf, np.zeros_like(steps)

    def _values_at(self, steps: np.ndarray) -> np.ndarray:
        values, logs = self.numbers.value.copy(), np.where(self._is_log, steps, 0.0)
        values[self.numbers.free] = self._start * np.exp(logs) + (steps - logs)
        return values

    def _steps_to(self, values: np.ndarray) -> np.ndarray:
        values = values[self.numbers.free]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self._is_log, np.log(values / self._start), values - self._start)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Packed:
    """A GP as one vector, which goes to the device much faster than a tree of small arrays.

    This is `ravel_pytree` on the host: that one would compile for each new structure.
    """

    vector: Array
    structure: Any = field(metadata={"static": True})
    kinds: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, gp: GP) -> "_Packed":
        leaves, structure = jax.tree.flatten(gp)
        kinds = tuple((np.shape(x), np.result_type(x)) for x in leaves)
        return cls(jax.device_put(np.concatenate(leaves, axis=None, dtype=float)), structure, kinds)

    def unpacked(self) -> GP:
        parts = jnp.split(self.vector, np.cumsum([math.prod(shape) for shape, _ in self.kinds]))
        leaves = [x.reshape(s).astype(t) for x, (s, t) in zip(parts, self.kinds, strict=False)]
        return jax.tree.unflatten(self.structure, leaves)


@quick_jit
def height_and_gradient(values: Array, packed: _Packed, solver: Solver) -> Array:
    """The log posterior, followed by its gradient."""
    gp = packed.unpacked()
    height, gradient = jax.value_and_grad(lambda v: log_posterior(with_values(gp, v), solver))(
        values
    )
    return jnp.append(height, gradient)


def maximize(
    gp: GP, solver: Solver, *, tolerance: float, max_iter: int, to_beat: float = -np.inf
) -> Optimum:
    """Climb by L-BFGS-B until two steps gain under `tolerance` nats a row, or `to_beat` is lost."""
    with blas_threads(solver.matrix_rows):
        return _climb(Landscape(gp, solver), solver.n_rows, tolerance, max_iter, to_beat)


def _climb(
    landscape: Landscape, n_rows: int, tolerance: float, max_iter: int, to_beat: float
) -> Optimum:
    origin = np.zeros(len(landscape.bounds))
    first = landscape(origin)
    if first[0] == -np.inf or not len(origin) or max_iter == 0:
        return Optimum(landscape.gp_at(origin), first[0], not len(origin), 0)
    stretch, heights = _stretch(landscape), [first[0]]

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        height, gradient = landscape(position / stretch) if position.any() else first
        if height == -np.inf:
            return 1.0, gradient  # worse than the start: the line search backs off
        return (first[0] - height) / n_rows, -gradient / stretch / n_rows

    def is_level() -> bool:
        return len(heights) > 2 and heights[-1] - heights[-3] < tolerance * n_rows

    def stop_if_level_or_hopeless(intermediate_result: OptimizeResult) -> None:
        heights.append(first[0] - intermediate_result.fun * n_rows)
        hopeless = len(heights) > 5 and heights[-1] + 5 * (heights[-1] - heights[-4]) < to_beat
        if hopeless or is_level():
            raise StopIteration

    low, high = landscape.bounds.T * stretch
    result = minimize(
        loss,
        origin,
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([np.minimum(low, 0), np.maximum(high, 0)]),
        callback=stop_if_level_or_hopeless,
        options={"ftol": 0, "gtol": tolerance, "maxiter": max_iter, "maxcor": 30, "maxls": 10},
    )
    # Status 2 is a line search that rounding has stalled: no higher point can be told apart.
    converged = is_level() or result.status in (0, 2)
    return Optimum(landscape.gp_at(result.x / stretch), heights[-1], converged, result.nit)


def _stretch(landscape: Landscape) -> np.ndarray:
    """Finer steps where the likelihood is sharper, which saves L-BFGS-B from finding out.

    Every row informs the noise, and a period's error adds up over the cycles in the data.
    """
    numbers = landscape.numbers
    stretch, periods = np.where(numbers.of_unit("noise"), 4.0, 1.0), numbers.of_unit("period")
    stretch[periods] = 1 + 20 * numbers.typical[periods] / numbers.value[periods]
    return stretch[numbers.free]
