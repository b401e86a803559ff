"""The first fit of a sample: which kernel and which scale it follows, and what its gaps add."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpbo.core.solvers.posterior import LatentPosterior
from gpbo.estimators.fitting.fit import ROUGH, TIGHT, Fit
from gpbo.estimators.fitting.restarts import best_fit
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.interface import Structure
from gpbo.estimators.structure.target import Target, candidate_warps


def first_fit(problem: Problem, structures: Sequence[Structure], kept: np.ndarray) -> Fit:
    """On the `kept` rows."""
    inliers, settings = problem.take(kept), problem.settings
    if problem.n_latents:
        targets = [Target.of_classes(problem.n_latents)]
    else:
        y = problem.values_unless_outliers(kept)  # a scale must hold those outside the sample too
        is_series = any(it.timeline for it in structures)
        warps = candidate_warps(y, settings.target_transform, settings.target_range, is_series)
        targets = [Target.of(inliers.y, warp) for warp in warps]
    fit = best_fit(inliers, structures, targets, TIGHT if problem.is_plain else ROUGH)
    if not kept.all():
        fit = replace(fit.on(problem), kept=kept)
    if problem.gap_share.any():
        fit = replace(fit, problem=with_gaps_weighed(fit, problem)).optimized(ROUGH)
    return fit


def with_gaps_weighed(fit: Fit, problem: Problem) -> Problem:
    """The problem, with the variance that each row's imputation adds under this fit."""
    if not np.isnan(problem.table.X[problem.positions]).any():
        return problem
    return replace(
        problem, gap_share=gap_variances(fit.conditioned[0], problem) / fit.target.variance
    )


def gap_variances(posterior: LatentPosterior, problem: Problem) -> np.ndarray:
    """The same on the modelled scale, under any posterior."""
    X = problem.table.X[problem.positions]
    shift, variance = problem.imputer.effect(posterior.mean, X, problem.X, posterior.gp.mean.shape)
    return np.atleast_2d(shift**2 + variance).mean(axis=0)
