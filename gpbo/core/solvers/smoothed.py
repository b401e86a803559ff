"""The posterior along time: a new point needs only its block's rows, and that block's `messages`.

With the links l and ρ (its L and R), and the covariance k with the block's rows, the point has

    e  (B,) its covariance with the block's surprise: k − l D Lᵀ, whitened
    g  (S,) its covariance with what is then unknown of the next state: ρ − l D Aᵀ − e G

Its posterior variance is the prior's, less l D lᵀ + e eᵀ + g Λ gᵀ: what the earlier rows, the
block's own and the later ones explain.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from gpbo.core.kernel import Kernel
from gpbo.core.process import GP
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.solvers.blocks import Covariances
from gpbo.core.solvers.messages import Messages, Solved, block_covariances
from gpbo.core.solvers.state_space import Links, StateSpace

_CHUNK_ROWS = 16384


class Projected(NamedTuple):
    """New points in one block."""

    reads: np.ndarray  # l
    e: np.ndarray
    g: np.ndarray
    from_past: np.ndarray  # l D
    from_future: np.ndarray  # g Λ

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
    log_density: float  # of the rows

    @property
    def support(self) -> np.ndarray:
        """The inducing points, if any."""
        return np.asarray(self.space.Z)

    def of_term(self, term: Kernel) -> Self:
        """The posterior of one additive term of the kernel."""
        with float64():
            space, places = self.messages.space.of_term(term)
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

    def variance_of_sums(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of the sums over the rows of X, with each column of these weights."""
        return np.maximum(np.sum(weights * (self.covariance(X) @ weights), axis=0), 0.0)

    def leave_one_out(self) -> list[np.ndarray]:
        """Each row's mean and variance, noise included, given all the others."""
        messages = self.messages
        precision = np.empty(messages.alpha.shape)
        with _computing():
            for c in range(len(precision)):
                solved, curvature = messages.solved(c), messages.curvatures[c]
                inverse = solved.whiten(np.eye(len(solved.chol)))
                gain = inverse.T @ solved.G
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
        """Up to a block's worth of rows X, in the program that is compiled for a whole one."""
        index = np.arange(self.messages.alpha.shape[1])
        padded = (rows.take(index, 0, mode="clip").astype(float) for rows in (X, others))
        prior = block_covariances(self.space, *padded, end.astype(float))
        cross, variance, (L, A, R) = jax.tree.map(np.asarray, prior)
        return Covariances(cross[: len(X)], variance[: len(X)], Links(L[: len(X)], A, R[: len(X)]))

    def _mean(self, c: int, prior: Covariances) -> np.ndarray:
        messages, (L, _, R) = self.messages, prior.links
        outside = L @ messages.pulls[c, self.places] + R @ messages.slopes[c, self.places]
        return outside + prior.cross @ messages.alpha[c]

    def _projected(self, c: int, solved: Solved, prior: Covariances) -> Projected:
        messages = self.messages
        reads, writes = np.zeros((2, len(prior.cross), len(solved.A)))
        reads[:, self.places], writes[:, self.places] = prior.links.L, prior.links.R
        from_past = reads @ messages.D[c]
        cross = solved.whiten((prior.cross * messages.blocks.mask[c]).T).T
        e = cross - from_past @ solved.L.T
        g = writes - from_past @ solved.A.T - e @ solved.G
        return Projected(reads, e, g, from_past, g @ messages.curvatures[c])


@contextmanager
def _computing() -> Iterator[None]:
    with float64(), blas_threads():
        yield


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(positions, range(size, len(positions), size))


def _set_symmetric(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: Any) -> None:
    matrix[np.ix_(rows, columns)], matrix[np.ix_(columns, rows)] = values, values.T
