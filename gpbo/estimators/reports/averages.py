"""The prediction averaged over the training rows, with some input changed in all of them.

Its variance is the function's, by the delta method, and that between the draws of hyperparameters.
Where all rows would take too long, a sample stands for them and adds its own error.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gpbo.core.solvers.conditioned import TILE_ROWS
from gpbo.core.solvers.posterior import parts_of
from gpbo.estimators.state import FittedState

_WORK = 5e9  # about the nanoseconds that one question may take
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_DRAWS = 16, 2048, 4


class Averager(NamedTuple):
    """Rows that stand for all, with weights that sum to 1."""

    state: FittedState
    rows: np.ndarray
    weights: np.ndarray
    unseen: float  # the share of the training rows that they leave out
    at: Any  # the predictive distribution there
    latent: list[np.ndarray]  # each draw's mean, as (latents, rows)

    @classmethod
    def of(cls, state: FittedState, n_versions: int, ignored: Iterable[int] = ()) -> "Averager":
        """For so many versions of the rows, in all of which the `ignored` inputs are replaced."""
        X, weights, unseen = state.reference_rows, np.ones(len(state.reference_rows)), 0.0
        if state.training:
            X, weights = state.training.rows.X, state.training.rows.weight
        unseen, X = 1 - len(X) / state.n_rows, X.copy()
        X[:, list(ignored)] = state.reference_rows[0, list(ignored)]
        X, places = np.unique(X, axis=0, return_inverse=True)
        weights = np.bincount(places.ravel(), weights) / weights.sum()

        size, draws = _affordable(state, n_versions)
        state = state._replace(draws=state.draws[:: max(len(state.draws) // draws, 1)])
        if len(X) > size:
            unseen = 1 - (1 - unseen) * size / len(X)
            X, weights = _systematic_sample(state, X, weights, size), np.full(size, 1 / size)
        latent = [np.atleast_2d(draw.mean(X)) for draw in state.averaged]
        return cls(state, X, weights, unseen, state.predictive(X), latent)

    def mean(self, versions: Iterable[np.ndarray]) -> np.ndarray:
        """The average of each version of the rows, as (versions, outputs)."""
        draws = range(len(self.latent))
        parts = [
            np.mean([self.at.expected(draw, self._shift(draw, X)) for draw in draws], axis=0)
            for X in _batches(versions, _MOST_ROWS // len(self.rows))
        ]
        return (np.hstack(parts) @ self.weights).T

    def combined(self, versions: Iterable[np.ndarray], signs: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each sum, as (sums, outputs).

        A sum's `versions` of the rows are (len(signs), rows, d), and it adds up their averages.
        """
        batches = _batches(versions, max(TILE_ROWS // (len(signs) * len(self.rows)), 1))
        results = [self._of_batch(batch, np.asarray(signs)) for batch in batches]
        mean, variance = np.concatenate(results, axis=1)
        return mean, np.sqrt(variance)

    def _of_batch(self, X: np.ndarray, signs: np.ndarray) -> np.ndarray:
        (n_sums, _, n, d), state = X.shape, self.state
        points, values, variances = X.reshape(-1, d), [], []
        widening = state.calibration.widening
        for draw, posterior in enumerate(state.averaged):
            parts, shift = parts_of(posterior), self._shift(draw, X)
            values.append(signs @ self.at.expected(draw, shift).reshape(-1, *X.shape[:3]))
            variance = 0.0
            for part, step in zip(
                parts, np.eye(len(parts))[..., None, None] * self._step(draw), strict=True
            ):
                ends = [self.at.expected(draw, shift + side * step) for side in (1, -1)]
                slopes = ((ends[0] - ends[1]) / 2 / self._step(draw)).reshape(-1, *X.shape[:3])
                weights = (slopes * signs[:, None] * self.weights).reshape(len(slopes), n_sums, -1)
                variance += part.variance_of_sums(points, block_diag(*weights.transpose(1, 2, 0)))
            variances.append(widening**2 * np.reshape(variance, (n_sums, -1)).T)
        means, each = np.array(values) @ self.weights, np.mean(values, axis=0)
        variance = np.mean(variances, axis=0) + means.var(axis=0, ddof=len(means) > 1)
        # Neighbours in a systematic sample show the error that is left in it.
        variance += self.unseen * np.sum(np.diff(each) ** 2, axis=-1) / 2 / n / max(n - 1, 1)
        return np.array([means.mean(axis=0).T, variance.T])

    def _shift(self, draw: int, X: np.ndarray) -> np.ndarray:
        """Of the functions from the rows to these versions, as (latents, versions, rows)."""
        own, moved = self.latent[draw], self.state.averaged[draw].mean(X.reshape(-1, X.shape[-1]))
        change = moved.reshape(len(own), -1, len(self.rows)) - own[:, None]
        return self.state.calibration.sharpness * change

    def _step(self, draw: int) -> Any:
        """Of a secant, which passes over the kinks of limits and of quadrature."""
        if len(self.state.classes):
            return 0.5
        return np.maximum(self.at.std[draw] / 2, 1e-6 * np.abs(self.at.mean[draw]) + 1e-150)


def _affordable(state: FittedState, n_versions: int) -> tuple[int, int]:
    """How many rows, and how many draws."""
    gp, draws = state.mode.gp, len(state.averaged)
    support, latents = max(len(state.mode.support), 128), gp.mean.size
    of_entry, of_link = latents * (4 + len(state.fields) / 2), 4000 * latents**2 * (latents > 1)
    sizes = np.arange(_FEWEST_ROWS, _MOST_ROWS + 1)
    costs = n_versions * sizes * ((2 * support + np.maximum(sizes, TILE_ROWS)) * of_entry + of_link)
    draws = int(np.clip(_WORK / costs[0], min(_FEWEST_DRAWS, draws), draws))
    return int(sizes[draws * costs <= _WORK].max(initial=_FEWEST_ROWS)), draws


def _systematic_sample(
    state: FittedState, X: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """Evenly by weight along the prediction, with which the size of an effect often goes."""
    pool = np.random.default_rng(0).permutation(len(X))[: 8 * _MOST_ROWS]
    pool = pool[np.argsort(np.atleast_2d(state.mode.mean(X[pool]))[0])]
    shares = np.cumsum(weights[pool]) / weights[pool].sum()
    return X[pool[shares.searchsorted((np.arange(size) + 0.5) / size)]]


def _batches(items: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield np.array(batch)
