"""The log posterior of a GP's hyperparameters, as optimizers and samplers see it."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.compilation import quick_jit
from gpbo.core.hyperparameters import flat, log_prior, resolved, with_values
from gpbo.core.process import GP, Rows
from gpbo.core.solvers.interface import Solver


def log_posterior(gp: GP, solver: Solver, rows: Rows) -> Array:
    """Of the hyperparameters' coordinates, up to a constant, for rows that are `laid_out`."""
    return solver.log_likelihood(resolved(gp), rows) + log_prior(gp)


class Objective:
    """That, with the sites held, as a function of steps in the free coordinates from the GP's own.

    Steps are relative, so a change of units changes nothing that an optimizer or a sampler sees.
    """

    def __init__(self, gp: GP, solver: Solver, rows: Rows) -> None:
        self.numbers = numbers = flat(gp)
        self._gp, self._is_log = gp, numbers.unit[numbers.free] != "location"
        self._start, self._unit = numbers.value[numbers.free], numbers.typical[numbers.free]
        self.bounds = np.column_stack([self._steps_to(numbers.low), self._steps_to(numbers.high)])
        # Given the sites every likelihood is Gaussian, so all share one compiled program.
        packed = _Packed.of(gp._replace(likelihood=gp.noise))
        self._data = packed, *jax.device_put((solver, solver.laid_out(rows)))

    def gp_at(self, steps: np.ndarray) -> GP:
        """The GP after these steps."""
        return with_values(self._gp, self._values_at(steps))

    def __call__(self, steps: np.ndarray) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient; −∞ where either cannot be computed."""
        values, free = self._values_at(steps), self.numbers.free
        result = np.asarray(_value_and_gradient(values, *self._data))
        gradient = result[1:][free] * np.where(self._is_log, values[free], self._unit)
        if np.isfinite(result[0]) and np.isfinite(gradient).all():
            return float(result[0]), gradient
        return -np.inf, np.zeros_like(steps)

    def _values_at(self, steps: np.ndarray) -> np.ndarray:
        values, logs = self.numbers.value.copy(), np.where(self._is_log, steps, 0.0)
        values[self.numbers.free] = self._start * np.exp(logs) + self._unit * (steps - logs)
        return values

    def _steps_to(self, values: np.ndarray) -> np.ndarray:
        values, start = values[self.numbers.free], self._start
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self._is_log, np.log(values / start), (values - start) / self._unit)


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
def _value_and_gradient(values: Array, packed: _Packed, solver: Solver, rows: Rows) -> Array:
    def at(values: Array) -> Array:
        return log_posterior(with_values(packed.unpacked(), values), solver, rows)

    return jnp.append(*jax.value_and_grad(at)(values))
