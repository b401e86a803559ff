"""The solver along time, whose time and memory are linear in the rows.

It sorts the rows, cuts them into `blocks`, and passes the kernel's `state_space` from each to the
next. That is exact for the terms that have a state. The others are exact within a block, and meet
through inducing points between blocks (the PIC approximation of Snelson and Ghahramani, 2007).
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP
from gpbo.core.solvers import blocks
from gpbo.core.solvers.interface import Factorize, Solver
from gpbo.core.solvers.messages import Messages
from gpbo.core.solvers.smoothed import Smoothed
from gpbo.core.solvers.state_space import StateSpace, Timeline, state_size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AlongTime(Solver):
    """O(nS²) time and O(nS) memory, for a state of size S. Z is for terms `carried_by_points`."""

    timeline: Timeline = field(metadata={"static": True})
    Z: Any

    def layout(self, X: np.ndarray) -> tuple[np.ndarray, int]:
        return self.timeline.order(X), linalg.padded_size(len(X), per_doubling=4)

    def matrix_rows(self, n: int) -> int:
        return blocks.block_size(len(self.Z))

    def bytes_needed(self, gp: GP, X: np.ndarray) -> int:
        state = state_size(gp.kernel, self.timeline) + len(self.Z)
        size = blocks.block_size(state)
        messages = -(-len(X) // size) * state**2
        return 8 * (messages + 3 * X.size + 12 * len(X) + 40 * size**2)

    def log_density(self, kernel: Kernel, X: Array, z: Array, noise: Array, mask: Array) -> Array:
        return blocks.log_density(StateSpace.of(kernel, self.timeline, self.Z), X, z, noise, mask)

    def factorizer(self, kernel: Kernel, X: np.ndarray) -> Factorize:
        space = jax.device_put(StateSpace.of(kernel, self.timeline, self.Z))
        order, size = self.timeline.order(X), blocks.block_size(space.size)

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Smoothed, float]:
            rows = X[order], z[order], noise[order], np.ones(len(X), bool)
            messages, log_density = Messages.of(space, blocks.Block.stack(*rows, size))
            places = np.arange(space.size)
            return Smoothed(gp, space, places, messages, order, log_density), log_density

        return factorize

    def extender(self, kernel: Kernel, earlier: Any, X: np.ndarray) -> Factorize:
        """New rows may lie among the earlier ones, so one more pass takes them all."""
        as_given = np.argsort(earlier.order)
        *old, _, _ = earlier.messages.blocks
        old_X, old_z, old_noise = (it.reshape(-1, *it.shape[2:])[as_given] for it in old)
        whole = self.factorizer(kernel, np.vstack([old_X, X]))

        def factorize(gp: GP, z: np.ndarray, noise: np.ndarray) -> tuple[Smoothed, float]:
            posterior, log_density = whole(gp, np.r_[old_z, z], np.r_[old_noise, noise])
            return posterior, log_density - earlier.log_density

        return factorize

    def held_out(self, posterior: Any, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Any:
        return [it[-len(z) :] for it in posterior.leave_one_out()]
