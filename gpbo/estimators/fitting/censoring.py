"""A floor or a ceiling of the target, and the values on it, which are censored."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from gpbo.core.hyperparameters import Hyperparameter
from gpbo.core.likelihoods.interval import Interval
from gpbo.estimators.fitting.fit import LOOSE, Fit
from gpbo.estimators.structure.target import possible_limits

_LIMIT_ODDS = -3.0  # the prior log odds of a limit that the user did not state
_EVIDENCE_OF_A_TIE = 1.5  # nats for each value that lies exactly on a limit


def with_limits(fit: Fit) -> Fit:
    """Take a possible limit as real where the model expects values beyond it, yet none came."""
    problem, warp, y = fit.problem, fit.gp.warp, fit.inliers.y
    if problem.settings.target_range != "auto" or len(y) == 1:
        return fit
    mean, std = fit.cavity.mean[fit.kept], fit.errors().std[fit.kept]
    possible, limits = (
        possible_limits(problem.values_unless_outliers(fit.kept), "auto"),
        [*warp.limits],
    )
    for side, (sign, limit) in enumerate(zip((1, -1), possible, strict=True)):
        if np.isfinite(limit) and np.isinf(limits[side]):
            margins = sign * (mean - warp.apply(np.array(limit))) / std
            evidence = _EVIDENCE_OF_A_TIE * np.sum(y == limit) - log_ndtr(margins).sum()
            limits[side] = limit if evidence + _LIMIT_ODDS > 0 else limits[side]
    if limits == [*warp.limits]:
        return fit
    return replace(fit, gp=fit.gp._replace(warp=replace(warp, limits=tuple(limits))))


def with_censoring(fit: Fit) -> Fit:
    """Under the Tobit likelihood. Without values between the limits, that would have no scale."""
    limits = fit.gp.warp.limits
    if (
        not np.isin(fit.problem.table.y, limits).any()
        or np.sum(~np.isin(fit.inliers.y, limits)) < 2
    ):
        return fit
    # The mean of the values is no longer that of the latent function.
    mean = Hyperparameter(fit.gp.mean, -np.inf, typical=fit.target.variance**0.5, unit="location")
    gp = fit.gp._replace(likelihood=Interval(fit.gp.noise), mean=mean)
    fit = replace(fit, gp=gp).with_sites_under(fit.cavity).optimized(LOOSE)
    # Held from here on, since all draws share it.
    return replace(fit, gp=fit.gp._replace(mean=replace(fit.gp.mean, free=False)))
