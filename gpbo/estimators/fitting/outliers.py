"""What else a surprising value may be than noise: a recording error, or what the kernel misses.

Each is a density on the modelled scale, beside which `tails` weighs that of a measurement.
"""

from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gpbo.core.likelihoods.heavy_tailed import without_tails
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.warp import Warp
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.problem import MOST_ERRORS
from gpbo.estimators.series.change_points import agreeing_ends

NEIGHBOURS, _WITNESSES, _ALIKE = 8, 2, 0.4  # the last is a share of a row's error
_MOST_NEAR, _MOST_FAR = 1000, 500  # rows
RARITY = 500  # one row in so many is an error, before any is seen

# What a slip multiplied a value by, and its share of the errors. The rest are wild.
_SLIPS = {10: 0.18, 0.1: 0.12, 100: 0.06, 0.01: 0.06, 1000: 0.03, 0.001: 0.03, -1: 0.12}
_WILD_FROM, _E_FOLDS = 6.0, 7.0  # in standard deviations, and how many sizes it spreads over
_TAIL_ROWS, _GAUSSIAN_INDEX = 12, 0.22  # the second is about what a normal tail shows on so few
_TAIL_REACH = 6.0  # times its farthest row that is above suspicion: a power law says no more
_MISSED = 0.05  # the share of rows of a noise-free table at which the kernel is quite wrong


class Surprises(NamedTuple):
    """Rows, each with the distance of its value from its cavity's mean."""

    y: np.ndarray
    residual: np.ndarray
    cavity: Moments
    std: np.ndarray  # of a measurement

    def log_density_if_error(self, warp: Warp, least: float) -> np.ndarray:
        """It would fit but for a slip, or is wild. Either way it is off by more than `least`."""
        far = np.abs(self.residual) + 1e-300
        wild = far / (far**2 + (_WILD_FROM * self.std) ** 2) / (2 * _E_FOLDS)
        density = (1 - sum(_SLIPS.values())) * wild
        with np.errstate(all="ignore"):  # the value that was meant may lie beyond a pole
            for factor, share in _SLIPS.items():
                errors = (warp.apply(self.y / factor) - self.cavity.mean) / self.std
                stretch = warp.slope(self.y / factor) / warp.slope(self.y) / abs(factor)
                slipped = stretch * np.exp(-(errors**2) / 2) / self.std / np.sqrt(2 * np.pi)
                density += share * np.nan_to_num(slipped, posinf=0)
            continues = self._density_in_tail() > density / RARITY
            return np.log(density * (far > least) * ~continues)

    def _density_in_tail(self) -> np.ndarray:
        """If a row went on from the others on its side: Pareto's, with a robust Hill estimate."""
        errors, n = np.nan_to_num(self.residual / self.std), len(self.y)
        density, typical = np.zeros(n), np.median(np.abs(errors)) or 1.0
        for sizes in errors, -errors:
            highest = -np.sort(-sizes)[: max(_TAIL_ROWS, n // 10)]
            start = max(highest[-1], 2 * typical)
            logs = np.log(highest[highest > start][1 + int(MOST_ERRORS * n) :] / start)
            end = _TAIL_REACH * start * np.exp(logs.max(initial=0))
            index = np.median(np.r_[logs / np.log(2), [_GAUSSIAN_INDEX] * 3])
            beyond, share = (start < sizes) & (sizes < end), (len(logs) + 1) / n
            density[beyond] = share / index * (sizes[beyond] / start) ** (-1 / index - 1) / start
        return density / self.std

    def log_density_if_missed(self) -> np.ndarray:
        """The far tails of Student's t of two degrees, as far as the doubt is the function's."""
        variance = self.cavity.variance + 1e-300
        weight = np.log(_MISSED) + 2 * np.log(variance / self.std**2)
        weight -= np.logaddexp(0, 8 * np.log(_WILD_FROM * self.std / np.abs(self.residual)))
        return weight + np.log(variance) - 1.5 * np.log(2 * variance + self.residual**2)


class HeldOut(NamedTuple):
    """Rows and their cavities, on the modelled scale. Each stands for `weight` rows."""

    y: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    known: np.ndarray
    residual: np.ndarray
    if_error: np.ndarray  # this and the next are log densities, comparable with the likelihood's
    if_missed: np.ndarray
    weight: np.ndarray

    @property
    def std(self) -> np.ndarray:
        """Of a measurement."""
        return np.sqrt(self.variance + self.noise + self.known)

    @property
    def noise_share(self) -> float:
        """Of a typical row's variance. Near 0, the rows are interpolated."""
        return float(np.median((self.noise + self.known) / self.std**2))

    def take(self, index: np.ndarray) -> "HeldOut":
        """Some of them."""
        return HeldOut._make(it[index] for it in self)

    def thinned(self) -> "HeldOut":
        """Of very many: the farthest, and evenly spaced others."""
        if len(self.y) <= _MOST_NEAR + _MOST_FAR:
            return self
        errors = self.residual / self.std
        near, far = np.split(np.argsort(np.abs(errors)), [-_MOST_FAR])
        places = (np.arange(_MOST_NEAR) + 0.5) * (each := len(near) / _MOST_NEAR)
        near = near[np.argsort(errors[near])[places.astype(int)]]
        weight = np.repeat([each, 1.0], [len(near), len(far)])
        some = self.take(np.r_[near, far])
        return some._replace(weight=weight * some.weight)


def held_out(fit: Fit, cavity: Moments, among: Fit | None = None) -> HeldOut:
    """A residual is not finite where the scale or the limits rule the value out.

    The rows may be a few `among` those of another fit.
    """
    gp, rows, (mean, variance) = fit.gp.settled(), fit.all_rows, cavity
    warp, seen, noise = gp.warp, without_tails(gp.likelihood), gp.noise.at(rows.X) + 1e-300
    std, gaps = (
        np.sqrt(variance + noise + rows.variance),
        fit.problem.gap_share * fit.target.variance,
    )
    with np.errstate(all="ignore"):
        z, is_interval = warp.apply(rows.y), seen.needs_sites(rows.y, warp)
        low, high = np.where(is_interval, warp.edges(rows.y, seen.step), z)
        is_possible = (rows.y >= warp.limits[0]) & (rows.y <= warp.limits[1])
        residual = np.where(is_possible, mean.clip(low, high) - mean, np.nan)
        surprises = Surprises(rows.y, residual, Moments(mean, variance + gaps), std)
        measure = np.log(np.where(is_interval, np.minimum(high - low, std), warp.slope(rows.y)))
        if_error = surprises.log_density_if_error(warp, least_error(among or fit)) + measure
        if_missed = surprises.log_density_if_missed() + measure
    others = rows.variance, residual, if_error, if_missed, rows.weight
    return HeldOut(rows.y, mean, variance, noise, *others)


def least_error(fit: Fit) -> float:
    """A sliver of the target's spread is nobody's typo, however smooth the other rows are."""
    if fit.problem.is_mostly_tied or not fit.kept.any():  # then the other values are the story
        return np.inf
    z = fit.target.to_model(fit.inliers.y)
    return float(np.median(np.abs(z - np.median(z))) / 2)


def neighbours(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """For each of these rows, the positions of the nearest others, along time in its own series."""
    points = fit.problem.X / [column.spread for column in fit.problem.columns]
    if timeline := fit.structure.timeline:
        times = points[:, timeline.time]
        points = np.c_[times, 2 * np.ptp(times) * points[:, timeline.series]]
    count = min(NEIGHBOURS + 1, len(points))
    near = NearestNeighbors().fit(points).kneighbors(points[rows], count)[1]
    others_first = np.argsort(near == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(near, others_first, 1)[:, :-1]


def are_alone(fit: Fit, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Which of these rows, with these errors, no neighbours bear out as a peak or a step."""
    if not len(rows):
        return np.zeros(0, bool)
    with np.errstate(all="ignore"):  # a value may lie beyond a pole
        z, whole = fit.target.to_model(fit.problem.y), np.zeros(len(fit.problem))
        alike = np.abs(z[neighbours(fit, rows)] - z[rows, None]) < _ALIKE * np.abs(errors[:, None])
    whole[rows], timeline = errors, fit.structure.timeline
    ends = agreeing_ends(fit.problem.X, z, whole, timeline) if timeline else rows[:0]
    return (alike.sum(axis=1) < _WITNESSES) & ~np.isin(rows, ends)


def log_density_of_outliers(fit: Fit) -> float:
    """Their share of the marginal likelihood, as wild values from a Cauchy distribution."""
    y, n = fit.problem.y, len(fit.problem)
    width = np.subtract(*np.quantile(y, [0.9, 0.1])) or y.std() or 1.0
    squares = ((y[~fit.kept] - np.median(y)) / width) ** 2
    return float(-np.sum(np.log(np.pi * width * (n + RARITY)) + np.log1p(squares)))
