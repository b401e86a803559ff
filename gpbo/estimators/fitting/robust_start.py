"""A first fit that gross values cannot mislead.

A Gaussian fit bends its kernel and its scale to reach them, and then blames their neighbours. So
where a few rows lie far from their neighbours' median and outweigh all other errors, a second fit
starts without them. What they are is for `tails` to say.
"""

from collections.abc import Sequence

import numpy as np

from gpbo.estimators.fitting.first_fit import first_fit
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.outliers import (
    NEIGHBOURS,
    RARITY,
    are_alone,
    held_out,
    least_error,
    log_density_of_outliers,
    neighbours,
)
from gpbo.estimators.fitting.restarts import log_posterior_with_scale
from gpbo.estimators.problem import MOST_ERRORS, Problem
from gpbo.estimators.structure.interface import Structure

_GROSS = 8.0  # median deviations
_UPHEAVAL = 0.3  # of all squared error


def robust_first_fit(problem: Problem, structures: Sequence[Structure]) -> Fit:
    """The more probable of the two."""
    fit = first_fit(problem, structures, problem.has_value)
    if (
        not problem.settings.adapts_noise
        or fit.kept.sum() <= NEIGHBOURS + 1
        or problem.is_mostly_tied
    ):
        return fit
    kept = fit.kept.copy()
    kept[kept] = ~_gross(fit.on(fit.inliers))
    if 0 < np.sum(is_negative := fit.kept & (problem.y < 0)) <= max(1, MOST_ERRORS * len(kept)):
        kept &= ~is_negative  # a slipped sign, however small, would rule out a log scale
    if (kept == fit.kept).all():
        return fit
    rival = first_fit(problem, structures, kept)
    rows = held_out(rival, rival.cavity).take(fit.kept & ~kept)
    if rows.noise_share < 0.5 and np.all(rows.if_missed > rows.if_error - np.log(RARITY)):
        return fit  # the doubt is about the function, and they are signal
    return max(
        fit, rival, key=lambda it: log_posterior_with_scale(it) + log_density_of_outliers(it)
    )


def _gross(fit: Fit) -> np.ndarray:
    """A mask over the rows, all of which are kept."""
    z, rows = fit.target.to_model(fit.problem.y), np.arange(len(fit.problem))
    errors = z - np.median(z[neighbours(fit, rows)], axis=1)
    typical = np.median(np.abs(errors)) or np.inf  # on plateaus, the held-out errors must judge
    gross = np.abs(errors) > max(_GROSS * typical, least_error(fit))
    gross[gross] = are_alone(fit, rows[gross], errors[gross])
    return gross & (np.sum(errors[gross] ** 2) > _UPHEAVAL * np.sum(errors**2))
