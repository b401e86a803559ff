"""Which rows are outliers: values that have nothing to do with their inputs, such as typos.

Each row is either a measurement of the model or, rarely, a draw from a wide distribution of wild
values. The most probable split follows in closed form from the leave-one-out errors, much as in
relevance pursuit (Ament et al., 2024). Wild values strike one row at a time, so a row that its
neighbours bear out is never one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import cauchy
from sklearn.neighbors import NearestNeighbors

from gpbo.estimators.fitting.fit import ROUGH, SUSPICIOUS, Errors, Fit
from gpbo.estimators.series.change_points import agreeing_ends

_RARITY = 500  # a row is wild with a prior probability of one in this many more than there are
_MAX_SHARE = 0.25
_LEAST_ERROR = 0.5  # of the target's median deviation: less may be the model's own error
_NEIGHBOURS, _WITNESSES = 6, 2
_ALIKE, _MATCHING = 0.15, 0.3  # shares of a row's error
_ROUNDS = 4
_UPHEAVAL = 0.3  # the share of all squared error above which outliers have misled the whole fit

Afresh = Callable[[np.ndarray], Fit]  # from the beginning, on the rows of this mask


def without_outliers(fit: Fit, afresh: Afresh | None = None) -> Fit:
    """Choose the outliers and refit without them in turn, while that raises the posterior."""
    if not fit.problem.settings.adapts_noise or len(fit.problem) == 1:
        return fit
    if afresh:
        fit = _without_gross_outliers(fit, afresh)
    for _ in range(_ROUNDS):
        kept = inliers_of(fit, errors := fit.errors())
        if (kept == fit.kept).all():
            break
        if afresh and _misled(errors, fit.kept, kept):
            rival = afresh(kept)
        else:
            rival = replace(fit, kept=kept).optimized(ROUGH)
        if _log_posterior_of_all(rival) <= _log_posterior_of_all(fit):
            break
        fit = rival
    return fit


def inliers_of(fit: Fit, errors: Errors, points: np.ndarray | None = None) -> np.ndarray:
    """A mask of the rows that these errors do not show to be outliers. All is decided here."""
    problem = fit.problem
    if points is None:
        # What a gap adds is itself a guess, so its row gets the benefit of the doubt.
        std = np.sqrt(errors.std**2 + 3 * problem.gap_share * fit.target.variance)
        errors, points = errors._replace(std=std), _in_length_scales(fit)
    kept = ~_most_probable_outliers(errors, problem.y, points)
    if timeline := fit.structure.timeline:
        kept[agreeing_ends(problem.X, errors.z, errors.z - errors.mean, timeline)] = True
    return kept


def log_density_of_outliers(fit: Fit) -> float:
    """Their share of the marginal likelihood."""
    return float(_wild_log_density(fit.problem.y)[~fit.kept].sum())


def _log_posterior_of_all(fit: Fit) -> float:
    return fit.log_posterior + log_density_of_outliers(fit)


def _without_gross_outliers(fit: Fit, afresh: Afresh) -> Fit:
    """A fit bends to reach a gross outlier, and then blames its neighbours: ask their median."""
    problem, z = fit.problem, fit.target.to_model(fit.problem.y)
    points = problem.X / [column.spread for column in problem.columns]
    near = NearestNeighbors().fit(points).kneighbors(None, min(_NEIGHBOURS, len(z) - 1))[1]
    mean = np.median(z[near], axis=1)
    std = np.full(len(z), 1.5 * np.median(np.abs(z - mean)) or z.std() or 1.0)
    errors = Errors(z, mean, std, fit.target.warp.slope(problem.y))
    kept = inliers_of(fit, errors, points)
    return (
        max(fit, afresh(kept), key=_log_posterior_of_all)
        if _misled(errors, fit.kept, kept)
        else fit
    )


def _misled(errors: Errors, before: np.ndarray, after: np.ndarray) -> bool:
    squares = errors.standardized**2
    return squares[before & ~after].sum() > _UPHEAVAL * squares[before].sum()


def _in_length_scales(fit: Fit) -> np.ndarray:
    """The inputs, in the kernel's length scales if it has one for each."""
    X, numbers = fit.problem.X, fit.numbers
    if timeline := fit.structure.timeline:  # a row's neighbours are those of its own series
        return np.c_[X[:, timeline.time], 2 * np.ptp(X[:, timeline.time]) * X[:, timeline.series]]
    scales, lengths = np.array([it.spread for it in fit.problem.columns]), numbers.unit == "length"
    if len(set(numbers.column[lengths])) == lengths.sum() == len(scales):
        scales[numbers.column[lengths]] = numbers.value[lengths]
    return X / scales


def _wild_log_density(y: np.ndarray) -> np.ndarray:
    """For each value, the log of its prior probability of being wild times its density if so."""
    width = np.subtract(*np.quantile(y, [0.9, 0.1])) or y.std() or 1.0
    return cauchy.logpdf(y, np.median(y), width) - np.log(len(y) + _RARITY)


def _most_probable_outliers(errors: Errors, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A mask of the rows that are best explained as wild. `points` are inputs in length scales.

    Outliers inflate the noise and so hide each other. Each count of them is therefore scored with
    the noise that the other rows would then have.
    """
    n, squares, wild = len(y), errors.standardized**2, _wild_log_density(y)
    if np.mean(y == np.median(y)) > 0.5:  # as with mostly zeros: the other values are the story
        return ~np.isfinite(squares)
    typical = np.nanmedian(squares) / 0.455  # a normal error's median square
    # A few steps of a count, or a sliver of the range on noise-free data, is nobody's typo.
    step = np.diff(np.unique(y)).min(initial=np.ptp(y))
    least = np.maximum(
        3 * step * errors.slope,
        _LEAST_ERROR * np.nanmedian(np.abs(errors.z - np.nanmedian(errors.z))),
    )
    suspect = (squares > SUSPICIOUS**2 * min(typical, 1.0)) & (
        np.abs(errors.z - errors.mean) > least
    )
    impossible = ~np.isfinite(squares)  # beyond a pole of the warp
    suspects = np.flatnonzero(suspect & ~impossible)
    suspects = np.setdiff1d(suspects, _borne_out(suspects, errors, points))
    suspects = suspects[np.argsort(-squares[suspects])][: int(_MAX_SHARE * n)]

    gains = wild[suspects] - np.log((errors.slope / errors.std)[suspects] / np.sqrt(2 * np.pi))
    others = np.delete(np.where(impossible, 0, squares), suspects).sum()
    left = others + np.cumsum(np.r_[0, squares[suspects][::-1]])[::-1]
    kept = n - impossible.sum() - np.arange(len(left))
    scores = np.cumsum(np.r_[0, gains]) - kept / 2 * (np.log(left / kept + 1e-300) + 1)
    return impossible | np.isin(np.arange(n), suspects[: scores.argmax()])


def _borne_out(suspects: np.ndarray, errors: Errors, points: np.ndarray) -> np.ndarray:
    """The rows of a narrow peak, whose neighbours err alike, or of a step, whose match them."""
    if not len(suspects) or len(points) <= _NEIGHBOURS:
        return suspects
    near = NearestNeighbors().fit(points).kneighbors(points[suspects], _NEIGHBOURS + 1)[1]
    residuals = errors.z - errors.mean
    own = residuals[suspects, None]
    shares = residuals[near] / own
    agree = (shares > _ALIKE) & (shares < 1 / _ALIKE) & (np.abs(errors.standardized[near]) > 2)
    agree |= np.abs((errors.z[near] - errors.z[suspects, None]) / own) < _MATCHING
    real = np.sum(agree & (near != suspects[:, None]), axis=1) >= _WITNESSES
    return np.r_[suspects[real], near[real][agree[real]]]
