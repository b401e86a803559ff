"""Which rows are outliers: values that have nothing to do with their inputs, such as typos.

Each row is either a measurement of the model or, rarely, a draw from a wide distribution of wild
values. The most probable split follows in closed form from the leave-one-out errors, much as in
relevance pursuit (Ament et al., 2024). Wild values strike one row at a time, so a row that its
neighbours bear out is never one.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import cauchy
from sklearn.neighbors import NearestNeighbors

SUSPICIOUS = 2.5  # standard deviations; a smaller error cannot make an outlier
_RARITY = 500  # a row is wild with a prior probability of one in this many more than there are
_MAX_SHARE = 0.25
_LEAST_ERROR = 0.5  # of the target's median deviation: less may be the model's own error
_NEIGHBOURS, _WITNESSES = 6, 2
_ALIKE, _MATCHING = 0.15, 0.3  # shares of a row's error


class Errors(NamedTuple):
    """Each row's value and its held-out prediction, on the modelled scale."""

    z: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    slope: np.ndarray  # of the warp

    @property
    def standardized(self) -> np.ndarray:
        """The errors in standard deviations."""
        return (self.z - self.mean) / self.std


def wild_log_density(y: np.ndarray) -> np.ndarray:
    """For each value, the log of its prior probability of being wild times its density if so."""
    width = np.subtract(*np.quantile(y, [0.9, 0.1])) or y.std() or 1.0
    return cauchy.logpdf(y, np.median(y), width) - np.log(len(y) + _RARITY)


def unless_wild(y: np.ndarray, sampled: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A table's values, without those that a sample has only as outliers."""
    return y[~np.isin(y, np.setdiff1d(sampled, kept))]


def neighbours_errors(z: np.ndarray, slope: np.ndarray, points: np.ndarray) -> Errors:
    """Errors from the median of each row's neighbours, which an outlier cannot bend."""
    near = NearestNeighbors().fit(points).kneighbors(None, min(_NEIGHBOURS, len(z) - 1))[1]
    mean = np.median(z[near], axis=1)
    return Errors(
        z, mean, np.full(len(z), 1.5 * np.median(np.abs(z - mean)) or z.std() or 1.0), slope
    )


def find_outliers(errors: Errors, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A mask of the rows that are best explained as wild. `points` are inputs in length scales.

    Outliers inflate the noise and so hide each other. Each count of them is therefore scored with
    the noise that the other rows would then have.
    """
    n, squares, wild = len(y), errors.standardized**2, wild_log_density(y)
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
