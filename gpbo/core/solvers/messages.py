"""Conditioning along time: a pass forward and a pass back, which leave messages at the boundaries.

In the notation of `blocks`, with r, G and L whitened by the Cholesky factor of C:

    F  (S, S) A − Gᵀ L: what is left, at a block's end, of an error in the state at its start
    λ  (S,)   the slope of the later blocks' log density in m, at a block's end
    Λ  (S, S) minus its curvature

The loops run on the host, so Ctrl-C stops them, and no compiled program depends on n.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jax import Array
from scipy.linalg import solve_triangular

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.solvers.blocks import Block, Covariances, Past, absorb, surprise
from gpbo.core.solvers.state_space import StateSpace

# Kernels are slow to compile, so conditioning and predictions all go through this one program.
block_covariances = quick_jit(Covariances.of)


class SymmetricMatrices:
    """Matrices of one size, zero at first, of which only a triangle is held."""

    def __init__(self, count: int, size: int) -> None:
        self._upper = rows, columns = np.triu_indices(size)
        self._places = np.empty((size, size), int)
        self._places[rows, columns] = self._places[columns, rows] = np.arange(len(rows))
        self._triangles = np.zeros((count, len(rows)))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._triangles[index].take(self._places)

    def __setitem__(self, index: int, matrix: np.ndarray) -> None:
        self._triangles[index] = matrix[self._upper]


class Solved(NamedTuple):
    """One block given the earlier ones. r, G and L are whitened, and zero on padding."""

    chol: np.ndarray
    r: np.ndarray
    G: np.ndarray
    L: np.ndarray
    A: np.ndarray
    F: np.ndarray

    def whiten(self, B: np.ndarray, transposed: bool = False) -> np.ndarray:
        """chol⁻¹ B, or chol⁻ᵀ B."""
        return solve_triangular(self.chol, B, int(transposed), lower=True, check_finite=False)


@dataclass(frozen=True)
class Messages:
    """For each block, what the rows before its start and those after its end say of the state."""

    space: StateSpace
    blocks: Block
    m: np.ndarray
    D: SymmetricMatrices
    slopes: np.ndarray  # λ
    curvatures: SymmetricMatrices  # Λ
    alpha: np.ndarray  # the inverse of all rows' covariance, times z
    pulls: np.ndarray  # Σ A Rᵀ alpha over the earlier rows, whose share of a mean is L times this

    @classmethod
    def of(cls, space: StateSpace, blocks: Block) -> tuple[Self, float]:
        """The messages of these blocks, and the log density of their rows."""
        shape = len(blocks.z), space.size
        m, slopes, pulls = np.zeros((3, *shape))
        D, curvatures = SymmetricMatrices(*shape), SymmetricMatrices(*shape)
        messages = cls(space, blocks, m, D, slopes, curvatures, np.zeros(blocks.z.shape), pulls)
        log_density = messages._pass_forward()
        messages._pass_back()
        return messages, log_density

    def solved(self, c: int) -> Solved:
        """Block c, factorized again."""
        return Solved._make(map(np.asarray, _solve(Past(self.m[c], self.D[c]), *self._block(c))))

    def _block(self, c: int) -> tuple[Block, Covariances]:
        block = Block._make(array[c] for array in self.blocks)
        return block, block_covariances(self.space, block.X, block.X, block.end)

    def _pass_forward(self) -> float:
        past, total = Past.empty(self.m.shape[1]), 0.0
        for c in range(len(self.m)):
            self.m[c], self.D[c] = map(np.asarray, past)
            past, log_density = _absorb(Past(self.m[c], self.D[c]), *self._block(c))
            total += float(log_density)
        return total

    def _pass_back(self) -> None:
        slope, curvature = self.slopes[-1], self.curvatures[-1]
        for c in reversed(range(len(self.m))):
            self.slopes[c], self.curvatures[c] = slope, curvature
            _, r, G, L, _, F = solved = self.solved(c)
            self.alpha[c] = solved.whiten(r - G @ slope, transposed=True)
            slope, curvature = r @ L + slope @ F, L.T @ L + F.T @ curvature @ F
            self.pulls[c] = self.m[c] - self.D[c] @ slope


_absorb = quick_jit(absorb)


@quick_jit
def _solve(past: Past, block: Block, prior: Covariances) -> tuple[Array, ...]:
    (C, r_and_G), (L, A, _) = surprise(past, block, prior), prior.links
    chol = linalg.cholesky(C)
    whitened, L = linalg.whiten(chol, r_and_G), linalg.whiten(chol, L * block.mask[:, None])
    r, G = whitened[:, 0], whitened[:, 1:]
    return chol, r, G, L, A, A - G.T @ L
