"""Values that stand for an interval: counts, and those on a floor or a ceiling of the target."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from gpbo.core.hyperparameters import Hyperparameter, resolved
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.likelihoods.probit import between
from gpbo.estimators.fitting.fit import LOOSE, Fit
from gpbo.estimators.series.seasons import group_codes
from gpbo.estimators.structure.target import possible_limits
from kernels import Kernel

_TOLERANCE = 2e-4  # nats a row: the noise and the sites move together, in small steps
_LIMIT_ODDS = -3.0, -5.0  # the prior log odds of a floor and a ceiling that the user did not state
# Rounding matters where the noise, at the quietest fifth of rows, is real but only a few counts.
_QUIET_SHARE, _LEAST_NOISE, _MOST_NOISE = 0.2, 0.02, 2.0


def with_limits(fit: Fit) -> Fit:
    """Take a possible limit as real where the data would have crossed it, and did not."""
    problem, warp = fit.problem, fit.gp.warp
    if problem.settings.target_range != "auto" or fit.kept.sum() == 1:
        return fit
    limits = [*warp.limits]
    for side, limit in enumerate(possible_limits(problem.values_unless_outliers(fit.kept), "auto")):
        if np.isfinite(limit) and np.isinf(limits[side]):
            is_real = _evidence_of_limit(fit, limit, 1 - 2 * side) + _LIMIT_ODDS[side] > 0
            limits[side] = limit if is_real else limits[side]
    return fit if limits == [*warp.limits] else _limited(fit, *limits)


def with_intervals(fit: Fit) -> Fit:
    """Under the likelihood of counts, or Tobit's, which needs values between the limits."""
    if step := float(_are_counts(fit)):
        fit = _limited(fit, max(fit.gp.warp.limits[0], 0.0), fit.gp.warp.limits[1])
    limits = fit.gp.warp.limits
    shares = shares_on_limits(fit, np.nan_to_num(fit.problem.table.X), fit.problem.table.y)
    is_censored = (shares % 1).any()  # a series that never leaves a limit hides nothing beyond it
    if not step and not (is_censored and np.sum(~np.isin(fit.inliers.y, limits)) > 1):
        return fit
    # The mean of the values is no longer that of the latent function.
    mean = Hyperparameter(fit.gp.mean, -np.inf, typical=fit.target.variance**0.5, unit="location")
    gp = fit.gp._replace(likelihood=Interval(fit.gp.noise, step), mean=mean)
    tolerance = LOOSE if isinstance(fit.problem.settings.kernel, Kernel) else _TOLERANCE
    fit = replace(fit, gp=gp).with_sites_under(fit.cavity).optimized(tolerance)
    return replace(fit, gp=fit.gp._replace(mean=resolved(fit.gp.mean)))  # all draws share it


def shares_on_limits(fit: Fit, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each series' values. A table counts as one."""
    timeline = fit.structure.timeline
    series = group_codes(X, timeline.series if timeline else ())
    return np.bincount(series, np.isin(y, fit.gp.warp.limits)) / np.bincount(series)


def _limited(fit: Fit, low: float, high: float) -> Fit:
    return replace(fit, gp=fit.gp._replace(warp=replace(fit.gp.warp, limits=(low, high))))


def _evidence_of_limit(fit: Fit, limit: float, inward: int) -> float:
    """From the rows that stayed within it, and from more on it than rounding would put there.

    One value on it shows nothing: an index is exactly 100 at its base.
    """
    warp, y, (mean, std, _) = fit.gp.warp, fit.inliers.y, fit.errors()
    tied, step = y == limit, np.diff(np.unique(np.r_[y, limit])).min(initial=1.0)
    stayed = -log_ndtr(inward * (mean - warp.apply(np.array(limit))) / std)[~tied].sum()
    edges, expected = warp.edges(y[tied], step), Moments(mean[tied], std[tied] ** 2)
    beyond = log_ndtr(inward * (edges[int(inward > 0)] - expected.mean) / std[tied])
    with np.errstate(divide="ignore", invalid="ignore"):  # the step may be lost in rounding
        piled = np.sort(beyond - between(edges, expected).log_normalizer)[:-1]
    return stayed + np.nan_to_num(piled, nan=np.inf).sum()


def _are_counts(fit: Fit) -> bool:
    problem, y = fit.problem, fit.problem.values_unless_outliers(fit.kept)
    if not problem.settings.adapts_noise or problem.settings.target_range is None:
        return False
    limits = np.nan_to_num(fit.gp.warp.limits, posinf=0, neginf=0)
    if problem.table.y_std.any() or y.min() < 0 or (np.r_[y, limits] % 1).any():
        return False
    rows, gp = fit.rows, fit.gp.settled()
    quiet = np.quantile(np.sqrt(gp.noise.at(rows.X)) / gp.warp.slope(rows.y), _QUIET_SHARE)
    return 1 < len(np.unique(y)) < len(y) and _LEAST_NOISE < quiet < _MOST_NOISE
