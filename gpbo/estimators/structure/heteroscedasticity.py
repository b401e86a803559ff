"""Whether the noise's variance changes with the inputs, and along which.

Each candidate is a few features of one input, of a cycle's phase or of the predicted value. It is
judged by the marginal likelihood of a log-linear model for the variance of the held-out errors.
Only a candidate that beats the odds against it enters the GP, so even noise pays nothing.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpbo.core.hyperparameters import Hyperparameter
from gpbo.core.likelihoods.gaussian import Heteroscedasticity
from gpbo.core.priors import Normal
from gpbo.core.units import Column

_PIECES = 6
_FEATURES = 2 * _PIECES  # always as many, so that one compiled program serves them all
_PRIOR_SCALE = 1.5  # of a feature's effect on the log variance
_LARGEST_EFFECT = 15.0
_LARGEST_ERROR = 3.0  # in standard deviations: one outlier is no change of variance
_ODDS = -0.5  # the prior log odds that any candidate is real
_SCORING_STEPS = 12


def homoscedastic(d: int) -> Heteroscedasticity:
    """A variance that is the same everywhere, and stays so."""
    return _learnable([], d)


def find_heteroscedasticity(
    X: np.ndarray,
    columns: Sequence[Column],
    predicted: np.ndarray,
    errors: np.ndarray,
    doubt: float,
    cycles: Sequence[tuple[int, float]],
) -> Heteroscedasticity | None:
    """The best two candidates at most, for standardized errors under constant noise.

    The first must also overcome `doubt`, in nats. `cycles` are inputs, each with a period.
    """
    squares = np.minimum(np.abs(errors), _LARGEST_ERROR) ** 2
    if len(X) < 2 * _PIECES or not np.ptp(squares):
        return None
    candidates = list(_candidates(X, columns, predicted, cycles))
    chosen: list[Heteroscedasticity] = []
    odds = np.full(len(candidates), _ODDS - np.log(max(len(candidates), 1)))
    while candidates and len(chosen) < _FEATURES // _PIECES:
        judged = [_evidence(candidate.features(X), squares) for candidate in candidates]
        posterior = odds + np.array([evidence for evidence, *_ in judged])
        if posterior[best := posterior.argmax()] < (0 if chosen else doubt):
            break
        odds[best], (_, weights, squares) = -np.inf, judged[best]
        chosen.append(candidates[best]._replace(weights=weights))
    return _learnable(chosen, len(columns)) if chosen else None


def _candidates(
    X: np.ndarray,
    columns: Sequence[Column],
    predicted: np.ndarray,
    cycles: Sequence[tuple[int, float]],
) -> Iterator[Heteroscedasticity]:
    """For a category its commonest levels; for a number one ramp, and a ramp for each sixth."""

    def candidate(
        direction: np.ndarray, starts: np.ndarray, ends: np.ndarray, period: float = 0.0
    ) -> Heteroscedasticity:
        directions, periods = np.tile(direction, (len(starts), 1)), np.full(len(starts), period)
        raw = Heteroscedasticity(directions, starts, ends, periods, 0.0, None)
        return raw._replace(centres=raw.features(X).mean(axis=0))

    numeric = np.array([not column.n_levels for column in columns])
    axes = np.eye(len(columns))
    for k in np.flatnonzero(~numeric):
        levels, counts = np.unique(X[:, k], return_counts=True)
        common = levels[np.argsort(-counts)[:_PIECES]]
        yield candidate(axes[k], common, common)
    directions = list(axes[numeric])
    if len(directions) > 1:  # and the plane that best follows the prediction
        spreads = np.array([column.spread for column in columns])[numeric]
        A = (X[:, numeric] - X[:, numeric].mean(axis=0)) / spreads
        slopes = np.linalg.lstsq(A, predicted - predicted.mean(), rcond=0.05)[0]
        directions.append(slopes / spreads @ axes[numeric])
    for direction in directions:
        knots = np.unique(np.quantile(X @ direction, np.linspace(0.02, 0.98, _PIECES + 1)))
        if len(knots) > 1:
            yield candidate(direction, knots[:1], knots[-1:])
        if len(knots) > 2:
            yield candidate(direction, knots[:-1], knots[1:])
    for time, period in cycles:
        knots = np.unique(np.quantile(X[:, time] % period, np.linspace(0.02, 0.98, _PIECES + 1)))
        if len(knots) > 1:
            yield candidate(axes[time], knots[:-1], knots[1:], period)


def _evidence(features: np.ndarray, squares: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The log Bayes factor of these features, their weights, and the squared errors that remain.

    Fisher scoring finds the mode, for Laplace's approximation. Heavy tails weaken the evidence.
    """
    scaled, squares = features * _PRIOR_SCALE, squares / squares.mean()
    precision = np.eye(scaled.shape[1]) + scaled.T @ scaled / 2
    covariance, weights, left = np.linalg.inv(precision), np.zeros(len(precision)), squares
    for _ in range(_SCORING_STEPS):
        weights += covariance @ (scaled.T @ (left / left.mean() - 1) / 2 - weights) / 2
        left = squares * np.exp(-scaled @ weights)
    gain = -len(left) / 2 * np.log(left.mean()) - weights @ weights / 2
    dispersion = max(np.var(left / left.mean()) / 2, 1.0)
    return (
        gain / dispersion - np.linalg.slogdet(precision)[1] / 2,
        _PRIOR_SCALE * weights,
        left,
    )


def _learnable(chosen: list[Heteroscedasticity], d: int) -> Heteroscedasticity:
    used = sum(len(it.starts) for it in chosen)
    unused = Heteroscedasticity(np.zeros((_FEATURES - used, d)), *np.zeros((5, _FEATURES - used)))
    whole = Heteroscedasticity._make(map(np.concatenate, zip(*chosen, unused, strict=True)))
    weights = Hyperparameter(
        whole.weights,
        -_LARGEST_EFFECT,
        _LARGEST_EFFECT,
        Normal(0.0, _PRIOR_SCALE),
        free=np.arange(_FEATURES) < used,
        unit="location",
    )
    return whole._replace(weights=weights)
