"""The solver along time, whose time and memory are linear in the rows.

It sorts the rows, cuts them into `blocks`, and passes the kernel's `state_space` from each to the
next. That is exact for the terms that have a state. The others are exact within a block, and meet
through inducing points between blocks (the PIC approximation of Snelson and Ghahramani, 2007).
"""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from gpbo.core import blocks, linalg
from gpbo.core.messages import Messages
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.smoothed import Smoothed
from gpbo.core.state_space import StateSpace, Timeline


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AlongTime:
    """O(nS²) time and O(nS) memory, for a state of size S."""

    rows: Rows  # sorted
    order: Any  # where each was given
    Z: Any
    timeline: Timeline = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        own_variance: Any,
        timeline: Timeline,
        Z: np.ndarray | None = None,
        own_shift: Any = 0.0,
    ) -> Self:
        """The solver on rows in any order. Z is needed if some terms are `carried_by_points`."""
        order, size = timeline.order(X), linalg.padded_size(len(y), per_doubling=8)
        variance, shift = (np.broadcast_to(it, len(y))[order] for it in (own_variance, own_shift))
        X, y, Z = (np.asarray(array, float) for array in (X, y, X[:0] if Z is None else Z))
        with float64():
            rows = Rows.padded(X[order], y[order], variance, size, shift)
            return jax.device_put(cls(rows, linalg.pad_rows(order, size), Z, timeline))

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.rows.mask))

    @property
    def matrix_rows(self) -> int:
        return blocks.block_size(len(self.Z))

    def log_likelihood(self, gp: GP) -> Array:
        z, noise, log_jacobian = gp.observe(self.rows)
        space = StateSpace.of(gp.kernel, self.timeline, self.Z)
        return blocks.log_density(space, self.rows.X, z, noise, self.rows.mask) + log_jacobian

    def condition(self, gp: GP) -> tuple[Smoothed, float]:
        """The posterior on all rows, and their log marginal likelihood."""
        gp, n = gp.settled(), self.n_rows
        rows = Rows._make(np.asarray(array)[:n] for array in self.rows)  # type: ignore[arg-type]
        z, noise, log_jacobian = gp.observe(rows)
        with float64(), blas_threads():
            space = jax.device_put(StateSpace.of(gp.kernel, self.timeline, self.Z))
            stack = blocks.Block.stack(rows.X, z, noise, rows.mask, blocks.block_size(space.size))
            messages, value = Messages.of(space, stack)
        smoothed = Smoothed(gp, space, np.arange(space.size), messages, np.asarray(self.order)[:n])
        return smoothed, value + float(log_jacobian)


def along_time_bytes(n: int, state_size: int, n_inputs: int = 1) -> int:
    """The peak of a gradient or of one posterior on n rows. The state includes inducing points."""
    size = blocks.block_size(state_size)
    messages = -(-n // size) * state_size**2
    return 8 * (messages + n * (3 * n_inputs + 12) + 40 * size**2)
