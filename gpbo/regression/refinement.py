"""Refining a fit: what gaps add, outliers, level shifts, a spread that varies, and a richer kernel.

Each is looked for from a first fit, and a table that shows none keeps that fit.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpbo.core.conditioned import LatentPosterior
from gpbo.core.state_space import Timeline
from gpbo.regression.fit import ROUGH_TOLERANCE, Fit
from gpbo.regression.forecast_kernel import AlongTimeAndOthers
from gpbo.regression.gaps import Donors
from gpbo.regression.held_out import leave_one_out
from gpbo.regression.level_shifts import agreeing_ends, find_level_shifts
from gpbo.regression.outliers import (
    SUSPICIOUS,
    Errors,
    find_outliers,
    neighbours_errors,
    wild_log_density,
)
from gpbo.regression.problem import Problem
from gpbo.regression.spread import find_spread
from gpbo.regression.target import candidate_warps
from kernels import SquaredExponential

_ROUNDS = 4
_TRIAL_ROWS = 1024
_UPHEAVAL = 0.3  # the share of all squared error above which outliers have misled the whole fit


class Refined(NamedTuple):
    """A fit to the `kept` rows of a problem. The others are outliers."""

    problem: Problem
    kept: np.ndarray
    fit: Fit

    @property
    def inliers(self) -> Problem:
        """The problem without its outliers."""
        return self.problem.rows(self.kept)

    @property
    def merit(self) -> float:
        """The log posterior of all rows, wild ones included."""
        return self.fit.height + wild_log_density(self.problem.y)[~self.kept].sum()

    @property
    def timeline(self) -> Timeline | None:
        """That of the default kernel along time, if the fit has it."""
        kernel = self.fit.gp.kernel
        return kernel.timeline if isinstance(kernel, AlongTimeAndOthers) else None

    def conditioned(self) -> LatentPosterior:
        """The posterior on the kept rows."""
        return self.inliers.solver(self.fit.target).condition(self.fit.gp)[0]

    def errors(self, problem: Problem | None = None) -> Errors:
        """Of each row without its own help, in the fit's own problem or in the whole table."""
        problem, target, conditioned = problem or self.problem, self.fit.target, self.conditioned()
        seen = np.flatnonzero(self.kept) if problem is self.problem else self.inliers.positions
        with np.errstate(invalid="ignore", divide="ignore"):  # an outlier may lie beyond a pole
            z, slope = problem.z(target), target.warp.slope(problem.y)
            variance = problem.noise(conditioned.gp, target)
        mean, unseen = np.zeros(len(z)), np.delete(np.arange(len(z)), seen)
        own = self.inliers
        noise = own.noise(conditioned.gp, target)
        mean[seen], total = leave_one_out(conditioned, own.X, own.z(target), noise)
        variance[seen] += total - noise
        if len(unseen):
            mean[unseen] = conditioned.mean(problem.X[unseen])
            # The latent variance is dear, and matters only where the noise alone falls short.
            far = unseen[(z - mean)[unseen] ** 2 > SUSPICIOUS**2 * variance[unseen]]
            variance[far] += conditioned.mean_and_variance(problem.X[far])[1]
        return Errors(z, mean, np.sqrt(variance), slope)

    def points(self, problem: Problem) -> np.ndarray:
        """The problem's inputs, in the kernel's length scales if it has one for each."""
        if timeline := self.timeline:  # a row's neighbours are those of its own series
            apart = 2 * np.ptp(problem.X[:, timeline.time])
            return np.c_[problem.X[:, timeline.time], apart * problem.X[:, timeline.series]]
        numbers, scales = self.fit.numbers, np.array([column.spread for column in problem.columns])
        lengths = numbers.unit == "length"
        if len(set(numbers.column[lengths])) == lengths.sum() == len(scales):
            scales[numbers.column[lengths]] = numbers.value[lengths]
        return problem.X / scales

    def outliers(self, errors: Errors, problem: Problem) -> np.ndarray:
        """A mask of the problem's rows that these errors show to be wild."""
        # What a gap adds is itself a guess, so its row gets the benefit of the doubt.
        std = np.sqrt(errors.std**2 + 3 * problem.gap_share * self.fit.target.variance)
        return self.wild_rows(errors._replace(std=std), problem, self.points(problem))

    def wild_rows(self, errors: Errors, problem: Problem, points: np.ndarray) -> np.ndarray:
        """The same, for errors as they are and neighbours by these points."""
        wild = find_outliers(errors, problem.y, points)
        if self.timeline:
            wild[agreeing_ends(problem.X, errors, self.timeline)] = False
        return wild

    def with_level_shifts(self, errors: Errors) -> "Refined":
        """Along time, with a term for each step that these errors show; itself if there is none."""
        gp, kernel = self.fit.gp, self.fit.gp.kernel
        if not isinstance(kernel, AlongTimeAndOthers):
            return self
        errors = Errors._make(values[self.kept] for values in errors)
        if not (times := find_level_shifts(self.inliers.X, errors, kernel.timeline)):
            return self
        kernel = kernel.with_steps(times, self.problem.columns, self.fit.target.variance)
        return self._replace(fit=self.fit._replace(gp=gp._replace(kernel=kernel)))


def with_gaps_weighed(refined: Refined, problem: Problem, X: np.ndarray, donors: Donors) -> Problem:
    """The problem, with what each row's gaps add under this fit. X is the table, gaps and all."""
    shift, variance = donors.effect(refined.conditioned().mean, X[problem.positions], problem.X)
    return replace(problem, gap_share=(shift**2 + variance) / refined.fit.target.variance)


def adapt_noise(refined: Refined, fit_afresh: Callable[[Problem], Fit]) -> Refined:
    """Discount outliers, allow for shifts, and let the spread vary, which may clear a suspect."""
    refined, errors = _discounted(_without_gross_outliers(refined, fit_afresh), fit_afresh)
    if (shifted := refined.with_level_shifts(errors)) is not refined:
        fit = shifted.fit.climbed(shifted.inliers, ROUGH_TOLERANCE)
        refined, errors = _discounted(shifted._replace(fit=fit))
    problem, kept, fit = refined
    is_amount = len(candidate_warps(problem.y[kept], "auto", None)) > 1
    spread = find_spread(
        problem.X, problem.columns, errors.mean, np.nan_to_num(errors.standardized), is_amount
    )
    if spread is None:
        return refined
    fit = fit._replace(gp=fit.gp._replace(noise=fit.gp.noise._replace(spread=spread)))
    return _discounted(Refined(problem, kept, fit.climbed(refined.inliers, ROUGH_TOLERANCE)))[0]


def with_second_joint_term(refined: Refined) -> Refined:
    """Let the default's terms go their own ways, beside one more smooth function of all inputs.

    Rows enough can show two interactions on different scales. The richer kernel is tried on a
    sample, and kept if it gains what the Bayesian information criterion asks of the new term.
    """
    sample = refined.inliers.sample(_TRIAL_ROWS)
    fit, joint = refined.fit.climbed(sample, ROUGH_TOLERANCE), refined.fit.kernel.leaves()[-1]
    variance = joint.settings()["variance"] / 3
    second = SquaredExponential(variance=variance, inputs=joint.inputs, straighten=joint.straighten)
    start = fit.with_kernel(sample, fit.kernel + second)
    richer = start.climbed(sample, ROUGH_TOLERANCE)
    cost = (len(joint.bound_columns) + 1) * np.log(len(sample.y)) / 2
    if richer.log_likelihood < fit.log_likelihood + cost:
        return refined
    refined = refined._replace(fit=richer.climbed(refined.inliers, ROUGH_TOLERANCE))
    return _discounted(refined)[0] if sample.settings.adapts_noise else refined


def _without_gross_outliers(refined: Refined, fit_afresh: Callable[[Problem], Fit]) -> Refined:
    """A fit bends to reach a gross outlier, and then blames its neighbours: ask them instead."""
    problem, target = refined.problem, refined.fit.target
    points = problem.X / [column.spread for column in problem.columns]
    errors = neighbours_errors(target.to_model(problem.y), target.warp.slope(problem.y), points)
    wild = refined.wild_rows(errors, problem, points)
    if not _misled(errors, refined.kept, wild):
        return refined
    rival = Refined(problem, ~wild, fit_afresh(problem.rows(~wild)))
    return max(refined, rival, key=lambda it: it.merit)


def _discounted(
    refined: Refined, fit_afresh: Callable[[Problem], Fit] | None = None
) -> tuple[Refined, Errors]:
    """Choose the outliers and refit without them in turn, while that raises the posterior."""
    problem, errors = refined.problem, refined.errors()
    for _ in range(_ROUNDS):
        wild = refined.outliers(errors, problem)
        if (wild != refined.kept).all():
            break
        if fit_afresh and _misled(errors, refined.kept, wild):
            rival = Refined(problem, ~wild, fit_afresh(problem.rows(~wild)))
        else:
            rival = Refined(
                problem, ~wild, refined.fit.climbed(problem.rows(~wild), ROUGH_TOLERANCE)
            )
        if rival.merit <= refined.merit:
            break
        refined, errors = rival, rival.errors()
    return refined, errors


def _misled(errors: Errors, kept: np.ndarray, wild: np.ndarray) -> bool:
    squares = errors.standardized**2
    return squares[kept & wild].sum() > _UPHEAVAL * squares[kept].sum()
