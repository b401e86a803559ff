"""The posterior along time: a pass forward, a pass back, and predictions within one block.

In the notation of `blocks`, with r, G and L whitened by the block's factor:

    F  A − Gᵀ L: what is left, at a block's end, of an error in the state at its start
    λ  (S,)   the slope of the later blocks' log density in m, at a boundary
    Λ  (S, S) minus its curvature

A new point, with the links l and ρ and the covariance k with its block's rows, has

    e  its covariance with the block's surprise: k − l D Lᵀ, whitened
    g  its covariance with what is then unknown of the next state: ρ − l D Aᵀ − e G

and its posterior variance is the prior's less l D lᵀ + e eᵀ + g Λ gᵀ. Only the boundaries' messages
are kept. The loops run on the host, so Ctrl-C stops them, and no program depends on n.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy.linalg import solve_triangular

from gpbo.core.blocks import Block, Covariances, Factor, Past, absorb
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.state_space import Links, StateSpace

_CHUNK_ROWS = 16384

_covariances, _absorb = jax.jit(Covariances.of), jax.jit(absorb)
_log_density = jax.jit(Factor.log_density)
_whiten = functools.partial(solve_triangular, lower=True, check_finite=False)


class Solved(NamedTuple):
    """One block given the earlier ones, in NumPy. Padding has no part in L."""

    factor: Factor
    L: np.ndarray  # whitened
    A: np.ndarray

    @property
    def F(self) -> np.ndarray:
        return self.A - self.factor.G.T @ self.L


@dataclass(frozen=True)
class Messages:
    """The blocks, and for each what the rows before and after it say of the state."""

    space: StateSpace
    blocks: Block
    pasts: Past
    slopes: np.ndarray  # λ
    curvatures: np.ndarray  # Λ
    alpha: np.ndarray  # the whole covariance's inverse times z, by block
    pulls: np.ndarray  # Σ A Rᵀ alpha over the earlier rows: their share of a mean is l times this

    @classmethod
    def of(cls, space: StateSpace, blocks: Block) -> tuple[Self, float]:
        """The messages of these blocks, and the log density of their rows."""
        n, size = len(blocks.z), space.size
        m, slopes, pulls = np.zeros((3, n, size))
        pasts, curvatures = Past(m, np.zeros((n, size, size))), np.zeros((n, size, size))
        messages = cls(space, blocks, pasts, slopes, curvatures, np.zeros(blocks.z.shape), pulls)
        log_density = messages._pass_forward()
        messages._pass_back()
        return messages, log_density

    def solved(self, c: int) -> Solved:
        """Block c, factorized again."""
        _, factor, links = self._absorbed(c)
        factor, (L, A, _) = _on_host((factor, links))
        return Solved(factor, _whiten(factor.chol, L * self.blocks.mask[c, :, None]), A)

    def _absorbed(self, c: int) -> tuple[Past, Factor, Links]:
        block = Block._make(array[c] for array in self.blocks)
        prior = _covariances(self.space, block.X, block.X, block.end)
        return *_absorb(Past(self.pasts.m[c], self.pasts.D[c]), block, prior), prior.links

    def _pass_forward(self) -> float:
        total = 0.0
        for c, mask in enumerate(self.blocks.mask):
            past, factor, _ = self._absorbed(c)
            self.pasts.m[c + 1 : c + 2], self.pasts.D[c + 1 : c + 2] = past
            total += float(_log_density(factor, mask))
        return total

    def _pass_back(self) -> None:
        slope, curvature = self.slopes[-1], self.curvatures[-1]
        for c in reversed(range(len(self.alpha))):
            self.slopes[c], self.curvatures[c] = slope, curvature
            solved = self.solved(c)
            (chol, r, G), L, F = solved.factor, solved.L, solved.F
            self.alpha[c] = _whiten(chol, r - G @ slope, trans="T")
            slope, curvature = r @ L + slope @ F, L.T @ L + F.T @ curvature @ F
            self.pulls[c] = self.pasts.m[c] - self.pasts.D[c] @ slope


class Projected(NamedTuple):
    """New points in one block: l, e and g, and then l D and g Λ."""

    reads: np.ndarray
    e: np.ndarray
    g: np.ndarray
    from_past: np.ndarray
    from_future: np.ndarray

    def explained(self) -> np.ndarray:
        """The variance that the rows take from each point's."""
        with_state = self.from_past * self.reads + self.from_future * self.g
        return with_state.sum(axis=1) + np.sum(self.e**2, axis=1)

    def explained_between(self, other: "Projected") -> np.ndarray:
        """The covariance that they take from between these points and others in the block."""
        return self.from_past @ other.reads.T + self.e @ other.e.T + self.from_future @ other.g.T


@dataclass(frozen=True)
class Smoothed:
    """The `LatentPosterior` of the solver along time, for the whole kernel or one of its terms."""

    gp: GP
    space: StateSpace  # of gp.kernel
    places: np.ndarray  # of that state, in the messages'
    messages: Messages
    order: np.ndarray  # where each sorted row was given

    @property
    def support(self) -> np.ndarray:
        """The inducing points, if any."""
        return np.asarray(self.space.Z)

    def of_term(self, term: Kernel) -> Self:
        """The posterior of one additive term of the kernel."""
        space, places = self.messages.space.of_term(term)
        with float64():
            space = jax.device_put(space)
        return replace(self, gp=self.gp._replace(kernel=term), space=space, places=places)

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The mean at any number of rows. It needs no factorization."""
        mean = np.empty(len(X))
        with _computing():
            for c, tiles in self._tiles(X):
                for tile in tiles:
                    mean[tile] = self._mean(c, self._prior(c, X[tile]))
        return mean

    def mean_and_variance(self, X: np.ndarray) -> list[np.ndarray]:
        """The same, with the variance."""
        mean, variance = np.empty((2, len(X)))
        with _computing():
            for c, tiles in self._tiles(X):
                solved = self.messages.solved(c)
                for tile in tiles:
                    prior = self._prior(c, X[tile])
                    mean[tile] = self._mean(c, prior)
                    variance[tile] = prior.variance - self._projected(c, solved, prior).explained()
        return [mean, np.maximum(variance, 0.0)]

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance between the rows of X, in one sweep that takes their g along."""
        covariance, tiles = np.empty((len(X), len(X))), dict(self._tiles(X))
        passed, carried = np.empty(0, int), np.empty((0, self.messages.slopes.shape[1]))
        with _computing():
            for c in range(min(tiles, default=0), max(tiles, default=-1) + 1):
                solved = self.messages.solved(c)
                F, here = solved.F, []
                for tile in tiles.get(c, []):
                    new = self._projected(c, solved, self._prior(c, X[tile]))
                    across = (new.reads - new.e @ solved.L - new.from_future @ F) @ carried.T
                    _set_symmetric(covariance, tile, passed, across)
                    here.append((tile, new))
                    for other_tile, other in here:
                        prior = self._padded(X[tile], X[other_tile], X[tile[0]]).cross
                        within = prior[:, : len(other_tile)] - new.explained_between(other)
                        _set_symmetric(covariance, tile, other_tile, within)
                passed = np.concatenate([passed, *(tile for tile, _ in here)])
                carried = np.vstack([carried @ F.T, *(new.g for _, new in here)])
        return covariance

    def leave_one_out(self) -> list[np.ndarray]:
        """Each row's mean and variance, noise included, given all the others."""
        messages = self.messages
        precision = np.empty(messages.alpha.shape)
        with _computing():
            for c, curvature in enumerate(messages.curvatures):
                chol, _, G = messages.solved(c).factor
                inverse = _whiten(chol, np.eye(len(chol)))
                gain = inverse.T @ G
                precision[c] = np.sum(inverse**2, axis=0) + np.sum(gain @ curvature * gain, axis=1)
        mean, as_given = messages.blocks.z - messages.alpha / precision, np.argsort(self.order)
        return [mean.ravel()[as_given], 1 / precision.ravel()[as_given]]

    def in_chunks(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        """Apply a function to one stretch of time after another, so that each meets few blocks."""
        order = self.space.timeline.order(arrays[0])
        results = [
            function(*(array[chunk] for array in arrays)) for chunk in _cut(order, _CHUNK_ROWS)
        ]
        as_given = np.argsort(order)
        return [np.concatenate(parts)[as_given] for parts in zip(*results, strict=True)]

    def _tiles(self, X: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each block that rows of X lie in, with their positions, a block's worth at a time."""
        boundaries, size = self.messages.blocks.end[:-1], self.messages.alpha.shape[1]
        order = self.space.timeline.order(np.vstack([boundaries, X])) - len(boundaries)
        blocks, positions = np.cumsum(order < 0)[order >= 0], order[order >= 0]
        met, starts = np.unique(blocks, return_index=True)
        for c, inside in zip(met.tolist(), np.split(positions, starts)[1:], strict=True):
            yield c, _cut(inside, size)

    def _prior(self, c: int, X: np.ndarray) -> Covariances:
        return self._padded(X, self.messages.blocks.X[c], self.messages.blocks.end[c])

    def _padded(self, X: np.ndarray, others: np.ndarray, end: np.ndarray) -> Covariances:
        """Kernels are slow to compile, so all sizes go through the program for one block."""
        index = np.arange(self.messages.alpha.shape[1])
        padded = (rows.take(index, 0, mode="clip").astype(float) for rows in (X, others))
        cross, variance, (L, A, R) = _on_host(_covariances(self.space, *padded, end.astype(float)))
        return Covariances(cross[: len(X)], variance[: len(X)], Links(L[: len(X)], A, R[: len(X)]))

    def _mean(self, c: int, prior: Covariances) -> np.ndarray:
        messages, (L, _, R) = self.messages, prior.links
        outside = L @ messages.pulls[c, self.places] + R @ messages.slopes[c, self.places]
        return outside + prior.cross @ messages.alpha[c]

    def _projected(self, c: int, solved: Solved, prior: Covariances) -> Projected:
        messages = self.messages
        reads, writes = np.zeros((2, len(prior.cross), len(solved.A)))
        reads[:, self.places], writes[:, self.places] = prior.links.L, prior.links.R
        from_past = reads @ messages.pasts.D[c]
        cross = _whiten(solved.factor.chol, (prior.cross * messages.blocks.mask[c]).T).T
        e = cross - from_past @ solved.L.T
        g = writes - from_past @ solved.A.T - e @ solved.factor.G
        return Projected(reads, e, g, from_past, g @ messages.curvatures[c])


@contextmanager
def _computing() -> Iterator[None]:
    with float64(), blas_threads():
        yield


def _on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(positions, range(size, len(positions), size))


def _set_symmetric(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: Any) -> None:
    matrix[np.ix_(rows, columns)], matrix[np.ix_(columns, rows)] = values, values.T
