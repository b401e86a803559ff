"""One step of a block Cholesky factorization along time: a Kalman filter on many rows at once.

With L, A and R of `state_space`, for a block of B rows:

    K  (B, B) their own covariance, noise included
    m  (S,)   what earlier blocks predict of the state: these rows are expected at L m
    D  (S, S) how much of the state they explain: these rows have C = K − L D Lᵀ left
    r  (B,)   the surprise z − L m
    G  (B, S) its covariance with the state at the next boundary, R − L D Aᵀ

Carrying the explained covariance, as celerite does (Foreman-Mackey et al., 2017), needs no process
noise, and leaves the covariance within a block to the kernel itself.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.exact import JITTER
from gpbo.core.state_space import Links, StateSpace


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


class Factor(NamedTuple):
    """A block given the earlier ones: C's Cholesky factor, and r and G whitened by it."""

    chol: Any
    r: Any
    G: Any

    def log_density(self, mask: Array) -> Array:
        """Of the block's rows, given the earlier ones."""
        misfit = jnp.sum(self.r**2) + np.log(2 * np.pi) * jnp.sum(mask)
        return -0.5 * misfit - jnp.sum(jnp.log(jnp.diagonal(self.chol)))


def absorb(past: Past, block: Block, prior: Covariances) -> tuple[Past, Factor]:
    """The past at the block's end, and the block's factor."""
    (m, D), (L, A, R), real = past, prior.links, block.mask[:, None]
    LD = L @ D
    # Padding becomes independent N(0, 1) variables, observed at zero.
    C = jnp.where(real & real.T, prior.cross - LD @ L.T, 0.0)
    noise = jnp.where(block.mask, block.noise + JITTER * prior.variance, 1.0)
    chol = linalg.cholesky(linalg.add_to_diagonal(C, noise))
    both = jnp.where(real, jnp.column_stack([block.z - L @ m, R - LD @ A.T]), 0.0)
    whitened = linalg.whiten(chol, both)
    r, G = whitened[:, 0], whitened[:, 1:]
    return Past(A @ m + r @ G, A @ D @ A.T + G.T @ G), Factor(chol, r, G)


def block_size(state_size: int) -> int:
    """Twice the state or more, so that the S² numbers kept for each block stay few for each row."""
    return linalg.padded_size(2 * state_size, smallest=128)


def log_density(space: StateSpace, X: Array, z: Array, noise: Array, mask: Array) -> Array:
    """log N(z; 0, K + diag(noise)) for sorted rows, as a pure function."""

    @jax.checkpoint  # the gradient computes each block again, and so holds only the pasts
    def step(past: Past, block: Block) -> tuple[Past, Array]:
        past, factor = absorb(past, block, Covariances.of(space, block.X, block.X, block.end))
        return past, factor.log_density(block.mask)

    blocks = Block.stack(X, z, noise, mask, min(block_size(space.size), len(X)))
    return jax.lax.scan(step, Past.empty(space.size), blocks)[1].sum()
