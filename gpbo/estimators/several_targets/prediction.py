"""One of several targets at new rows, given whichever of the others are known there."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.predictive import LatentCovariance, Predictive
from gpbo.estimators.columns.placeholders import are_nines, codes
from gpbo.estimators.several_targets.models import SeveralTargets, on_own_scales
from gpbo.estimators.state import FittedState

FAR = 6.0  # standard deviations


class Informed(NamedTuple):
    """One target's predictions, as a `FittedState` gives them. Rows end in the known targets."""

    state: SeveralTargets
    k: int

    def with_known(self, X: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Such rows. A training row that lacked this target has the others that it had."""
        known = known.copy()
        for k in np.flatnonzero(are_nines(known).any(axis=0)):
            known[codes(known[:, k], self.state.marginals[k].usual_values()), k] = np.nan
        inputs, values = np.hsplit(self.state.gapped, [X.shape[1]])
        keys, wanted = (
            pd.util.hash_pandas_object(pd.DataFrame(it), index=False) for it in (inputs, X)
        )
        lacking = pd.DataFrame(values, keys)[
            np.isnan(values[:, self.k]) & ~keys.duplicated(False).to_numpy()
        ]
        return np.c_[X, np.where(np.isnan(known), lacking.reindex(wanted), known)]

    def mean(self, rows: np.ndarray, y_std: np.ndarray) -> np.ndarray:
        if not self._are_helped(rows).any():
            return self._marginal.mean(self._inputs(rows), y_std)
        return self.summarized(Predictive.moments, rows, False, y_std)[0]

    def summarized(
        self, summary: Callable[..., Any], rows: np.ndarray, latent: bool, y_std: Any, *more: Any
    ) -> list[np.ndarray]:
        """Each row by the model that suits it."""
        is_helped, parts = self._are_helped(rows), []
        for mask in [it for it in (is_helped, ~is_helped) if it.any()] or [is_helped]:
            results = self._marginal.mode.in_chunks(
                lambda chunk, bars, *own: summary(self.predictive(chunk, latent, bars), *own),
                *(it[mask] for it in (rows, y_std, *more)),
            )
            parts.append(results)
        as_given = np.argsort(np.argsort(~is_helped, kind="stable"))
        return [np.concatenate(it)[as_given] for it in zip(*parts, strict=True)]

    def predictive(self, rows: np.ndarray, latent: bool = False, y_std: Any = None) -> Predictive:
        """By the conditional model, if that suits any of the rows."""
        if not self._are_helped(rows).any():
            return self._marginal.predictive(self._inputs(rows), latent, y_std)
        given, *errors = self._given(rows)
        return _widened(self._conditional.model.predictive(given, latent, y_std), *errors)

    def joint(
        self, rows: np.ndarray, latent: bool, y_std: Any
    ) -> tuple[Predictive, LatentCovariance]:
        """The others' errors tie the rows together too."""
        if not self._are_helped(rows).any():
            return self._marginal.joint(self._inputs(rows), latent, y_std)
        given, variance, noise = self._given(rows)
        at, own = self._conditional.model.joint(given, latent, y_std)
        others = [
            it.joint(self._inputs(rows), True, 0.0) for it in self._others(self.state.marginals)
        ]
        carried = sum(it.correlation(0, covariance) for it, covariance in others) / len(others)
        carried *= np.sqrt(np.outer(variance, variance))
        return _widened(at, variance, noise), lambda draw: own(draw) + carried

    @property
    def _marginal(self) -> FittedState:
        return self.state.marginals[self.k]

    @property
    def _conditional(self) -> Any:
        return self.state.conditionals[self.k]

    def _others(self, items: Sequence[Any]) -> list[Any]:
        return [items[k] for k in self._conditional.helpers]

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : len(self.state.fields)]

    def _known(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, len(self.state.fields) + self._conditional.helpers]

    def _are_helped(self, rows: np.ndarray) -> np.ndarray:
        if not self._conditional:
            return np.zeros(len(rows), bool)
        return np.isfinite(self._known(rows)).any(axis=1) | self._conditional.borrows

    def _given(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The conditional model's inputs, and the variance and the noise that unknown ones add."""
        X, (model, helpers, measured, _) = self._inputs(rows), self._conditional
        known = on_own_scales(self._others(self.state.marginals), self._known(rows))
        variance, whole = np.zeros((2, len(X)))
        if not (is_unknown := np.isnan(known)).any():
            return np.c_[X, known], variance, whole
        others = [it.predictive(X) for it in self._others(self.state.marginals)]
        mean = np.array([it.mean.mean(axis=0) for it in others]).T
        latent = np.array([it.variance.mean(axis=0) + it.mean.var(axis=0) for it in others]).T
        noise = np.array([it.noise.mean(axis=0) + it.known for it in others]).T
        scores = ((known - mean) / np.sqrt(latent + noise + 1e-300)).clip(-FAR, FAR)
        # A model that was fitted to their predictions has their noise in its own already.
        std = np.sqrt(latent + measured * noise + 1e-300)
        correlation, left = self.state.correlation[np.ix_(helpers, helpers)], []
        patterns, kinds = np.unique(is_unknown, axis=0, return_inverse=True)
        for kind, seen in enumerate(~patterns):
            gain, at = (
                np.linalg.solve(correlation[np.ix_(seen, seen)], correlation[seen]),
                kinds.ravel() == kind,
            )
            mean[at] += std[at] * (scores[np.ix_(at, seen)] @ gain)
            left.append((at, correlation - correlation[:, seen] @ gain))
        mean, filled = np.where(is_unknown, mean, known), self._marginal.imputer.filled(X)
        ends = [
            [
                model.mode.mean(np.c_[filled, mean + side * step * std])
                for step in np.eye(len(helpers))
            ]
            for side in (1, -1)
        ]
        slopes = np.subtract(ends[0], ends[1]).T / 2
        for at, covariance in left:
            for total, parts in (whole, slopes), (variance, slopes * np.sqrt(latent) / std):
                total[at] = np.sum(parts[at] @ covariance * parts[at], axis=1).clip(0)
        return np.c_[X, mean], variance, np.maximum(whole - variance, 0)


def _widened(at: Predictive, variance: np.ndarray, noise: np.ndarray) -> Predictive:
    return at._replace(variance=at.variance + variance, noise=at.noise + noise)
