"""The prediction averaged over the training rows, with some input changed in all of them.

Under each draw of the hyperparameters it is normal, by the delta method.
Where all rows would take too long, a sample stands for them and adds its own error.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gpbo.core.kernel import Sum
from gpbo.core.mixtures import Mixture
from gpbo.core.solvers.conditioned import TILE_ROWS
from gpbo.core.solvers.posterior import LatentPosterior, joined, parts_of
from gpbo.estimators.state import FittedState

_WORK, _WORK_OF_PLOT = 3e9, 6e8  # about the nanoseconds that each may take
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_DRAWS = 16, 2048, 4


class Averager(NamedTuple):
    """Rows that stand for all, with weights that sum to 1."""

    state: FittedState
    rows: np.ndarray
    weights: np.ndarray
    pool: tuple[np.ndarray, np.ndarray]  # the same of the rows that they were sampled from
    at_random: float  # this and the next: each stage of sampling's share left out, over its rows
    systematic: float
    at: Any  # the predictive distribution there
    latent: list[np.ndarray]  # each draw's mean, as (latents, rows)

    @classmethod
    def of(cls, state: FittedState, n_versions: int, ignored: Collection[int] = ()) -> "Averager":
        """For so many versions of the rows, in which a plot replaces the `ignored` inputs."""
        X, weights = state.reference_rows, np.ones(len(state.reference_rows))
        if state.training:
            X, weights = state.training.rows.X, state.training.rows.weight
        some = np.random.default_rng(0).permutation(len(X))[: 8 * _MOST_ROWS]
        X, weights = X[some], weights[some]
        at_random = max(1 - len(X) / state.n_rows, 0) * (weights @ weights) / weights.sum() ** 2
        X[:, list(ignored)] = state.reference_rows[0, list(ignored)]
        X, places = np.unique(X, axis=0, return_inverse=True)
        weights = np.bincount(places.ravel(), weights) / weights.sum()

        pool, work = (X, weights), _WORK_OF_PLOT if ignored else _WORK
        size, draws = _affordable(state, work / n_versions, len(X))
        state = state._replace(draws=state.draws[:: max(-(-len(state.draws) // draws), 1)])
        if systematic := max(1 - size / len(X), 0) / size:
            X, weights = _systematic_sample(state, X, weights, size), np.full(size, 1 / size)
        latent = [np.atleast_2d(draw.mean(X)) for draw in state.averaged]
        return cls(state, X, weights, pool, at_random, systematic, state.predictive(X), latent)

    def without(self, terms: Collection[int]) -> "Averager":
        """In which these terms of the kernel stay as they are at the rows."""

        def rest(posterior: LatentPosterior) -> Any:
            kept = [it for k, it in enumerate(posterior.gp.kernel.terms()) if k not in terms]
            return joined(posterior.gp, [it.of_term(Sum.of(*kept)) for it in parts_of(posterior)])

        if not terms:
            return self
        state = self.state._replace(draws=[*map(rest, self.state.averaged)])
        return self._replace(
            state=state, latent=[np.atleast_2d(it.mean(self.rows)) for it in state.draws]
        )

    def mean(self, versions: Iterable[np.ndarray]) -> np.ndarray:
        """The average of each version of the rows, as (versions, outputs)."""
        draws = range(len(self.latent))
        parts = [
            np.mean([self.at.expected(draw, self._shift(draw, X)) for draw in draws], axis=0)
            for X in map(np.array, _batches(versions, _MOST_ROWS // len(self.rows)))
        ]
        return (np.hstack(parts) @ self.weights).T

    def strata(self, k: int) -> np.ndarray:
        """(2, rows): the range of input k that each row stands for, if they are a sample."""
        x, (pool, weights) = self.rows[:, k], self.pool
        if not self.systematic:
            return np.array([x, x])
        order, ranks = np.argsort(pool[:, k]), np.argsort(np.argsort(x))
        shares = np.cumsum(weights[order]) - weights[order] / 2
        return np.interp([ranks / len(x), (ranks + 1) / len(x)], shares, pool[order, k])

    def combined(
        self, sums: Iterable[tuple[np.ndarray, np.ndarray]], shares: np.ndarray
    ) -> np.ndarray:
        """Each sum's mean, and then its quantiles, as (1 + shares, sums, outputs).

        A sum has versions of the rows, as (versions, rows, d), and a factor on each of those rows.
        """
        first = next(rest := iter(sums))
        batches = _batches(itertools.chain([first], rest), max(TILE_ROWS // first[1].size, 1))
        results = [self._of_batch(*map(np.array, zip(*it, strict=True))) for it in batches]
        means, variances = np.concatenate(results, axis=-1).swapaxes(-1, -2)
        flat = (it.reshape(len(means), -1) for it in (means, np.sqrt(variances)))
        mixture = Mixture(np.full(len(means), 1 / len(means)), *flat)
        return np.array(
            [means.mean(axis=0), *(mixture.quantile(it).reshape(means.shape[1:]) for it in shares)]
        )

    def _of_batch(self, X: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The means and the variances, as (2, draws, outputs, sums)."""
        (n_sums, _, n, d), state = X.shape, self.state
        points, values, variances = X.reshape(-1, d), [], []
        widening = state.calibration.widening
        for draw, posterior in enumerate(state.averaged):
            parts, shift = parts_of(posterior), self._shift(draw, X)
            values.append(
                np.sum(factors * self.at.expected(draw, shift).reshape(-1, *X.shape[:3]), 2)
            )
            variance = 0.0
            for part, step in zip(
                parts, np.eye(len(parts))[..., None, None] * self._step(draw), strict=True
            ):
                ends = [self.at.expected(draw, shift + side * step) for side in (1, -1)]
                slopes = ((ends[0] - ends[1]) / 2 / self._step(draw)).reshape(-1, *X.shape[:3])
                weights = (slopes * factors * self.weights).reshape(len(slopes), n_sums, -1)
                variance += part.variance_of_sums(points, block_diag(*weights.transpose(1, 2, 0)))
            variances.append(widening**2 * np.reshape(variance, (n_sums, -1)).T)
        each = np.mean(values, axis=0)
        sampling = self.at_random * (each - (each @ self.weights)[..., None]) ** 2 @ self.weights
        # Neighbours in a systematic sample show the error that is left in it.
        sampling += self.systematic * np.sum(np.diff(each) ** 2, axis=-1) / 2 / max(n - 1, 1)
        return np.array([np.array(values) @ self.weights, variances + sampling])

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


def _affordable(state: FittedState, work: float, n_rows: int) -> tuple[int, int]:
    """How many of these rows, and how many draws, for each version. Draws give way first."""
    gp, draws = state.mode.gp, len(state.averaged)
    support, latents = max(len(state.mode.support), 128), gp.mean.size
    of_entry, of_link = latents * (4 + len(state.fields) / 2), 4000 * latents**2 * (latents > 1)
    of_link += 0 if gp.warp.is_identity else 20_000 if gp.likelihood.tails else 2000
    sizes = np.arange(1, min(n_rows, _MOST_ROWS) + 1)
    costs = sizes * ((2 * support + np.maximum(sizes, TILE_ROWS)) * of_entry + of_link)
    draws = int(np.clip(work / costs[: 4 * _FEWEST_ROWS][-1], min(_FEWEST_DRAWS, draws), draws))
    return int(sizes[draws * costs <= work].max(initial=_FEWEST_ROWS)), draws


def _systematic_sample(
    state: FittedState, X: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """Evenly by weight along the prediction, with which the size of an effect often goes."""
    order = np.argsort(np.atleast_2d(state.mode.mean(X))[0])
    return X[order[np.cumsum(weights[order]).searchsorted((np.arange(size) + 0.5) / size)]]


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch
