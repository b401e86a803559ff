"""One step of a block Cholesky factorization along time: a Kalman filter on many rows at once.

With L, A and R of `state_space`, for a block of B rows:

    K  (B, B) their own covariance, noise included
    m  (S,)   what earlier blocks predict of the state: these rows are expected at L m
    D  (S, S) how much of the state they explain: these rows have C = K − L D Lᵀ left
    r  (B,)   the surprise z − L m
    G  (B, S) its covariance with the state at the next boundary, R − L D Aᵀ

At that boundary m becomes A m + Gᵀ C⁻¹ r, and D becomes A D Aᵀ + Gᵀ C⁻¹ G. Carrying the explained
covariance, as celerite does (Foreman-Mackey et al., 2017), needs no process noise, and leaves the
covariance within a block to the kernel itself.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.solvers.interface import JITTER
from gpbo.core.solvers.state_space import Links, StateSpace

FULL_BLOCK = 128  # rows: enough to be worth a call from the host
_FASTEST_BLOCK = 32  # for a tiny state, within one compiled loop


class Block(NamedTuple):
    """Consecutive rows, from the first of them to the boundary `end`; or a stack of such."""

    X: Any
    z: Any
    noise: Any
    mask: Any
    end: Any

    @classmethod
    def stack(cls, X: Any, z: Any, noise: Any, mask: Any, size: int) -> Self:
        """Sorted rows cut into blocks of this size, in NumPy or in JAX."""
        xp, spare = linalg.namespace(X), -len(X) % size
        X = xp.pad(X, [(0, spare + 1), (0, 0)], mode="edge")
        z, noise, mask = (xp.pad(array, (0, spare)).reshape(-1, size) for array in (z, noise, mask))
        return cls(X[:-1].reshape(len(z), size, -1), z, noise, mask, X[size::size])


class Past(NamedTuple):
    """What the blocks before a boundary say of the state there."""

    m: Any
    D: Any

    @classmethod
    def empty(cls, size: int) -> Self:
        """Before the first row."""
        return cls(np.zeros(size), np.zeros((size, size)))


class Covariances(NamedTuple):
    """The prior of points in a block: with its rows, each with itself, and with the state."""

    cross: Any
    variance: Any
    links: Links

    @classmethod
    def of(cls, space: StateSpace, X: Array, block_rows: Array, end: Array) -> Self:
        """For rows X in the block of `block_rows`."""
        cross, variance = space.kernel.matrix(X, block_rows), space.kernel.diagonal(X)
        return cls(cross, variance, space.links(X, block_rows[0], end))


def surprise(past: Past, block: Block, prior: Covariances) -> tuple[Array, Array]:
    """C, and r beside G. Padding becomes independent N(0, 1) variables, observed at zero."""
    (m, D), (L, A, R), real = past, prior.links, block.mask[:, None]
    LD = L @ D
    C = jnp.where(real & real.T, prior.cross - LD @ L.T, 0.0)
    noise = jnp.where(block.mask, block.noise + JITTER * prior.variance, 1.0)
    r_and_G = jnp.where(real, jnp.column_stack([block.z - L @ m, R - LD @ A.T]), 0.0)
    return linalg.add_to_diagonal(C, noise), r_and_G


def absorb(past: Past, block: Block, prior: Covariances) -> tuple[Past, Array]:
    """The past at the block's end, and the log density of its rows given the earlier ones."""
    log_determinant, forms = linalg.log_determinant_and_forms(*surprise(past, block, prior))
    misfit, A = forms[0, 0] + np.log(2 * np.pi) * jnp.sum(block.mask), prior.links.A
    past = Past(A @ past.m + forms[0, 1:], A @ past.D @ A.T + forms[1:, 1:])
    return past, -0.5 * (log_determinant + misfit)


def block_size(state_size: int, smallest: int = FULL_BLOCK) -> int:
    """About the state's size: a row costs B² in its own block, and S³ / B at the boundaries."""
    return linalg.padded_size(state_size, smallest, per_doubling=2)


def log_density(space: StateSpace, X: Array, z: Array, noise: Array, mask: Array) -> Array:
    """log N(z; 0, K + diag(noise)) for sorted rows, as a pure function."""

    def step(past: Past, block: Block) -> tuple[Past, Array]:
        return absorb(past, block, Covariances.of(space, block.X, block.X, block.end))

    # With inducing points the blocks are part of the model. Without, only speed depends on them.
    size = block_size(space.size, FULL_BLOCK if len(space.Z) else _FASTEST_BLOCK)
    blocks = Block.stack(X, z, noise, mask, min(size, len(X)))
    # The gradient computes each block again, and so holds only the pasts.
    step = jax.checkpoint(step, prevent_cse=False)
    return jax.lax.scan(step, Past.empty(space.size), blocks)[1].sum()
