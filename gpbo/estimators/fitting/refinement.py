"""Refining a first fit: change points, heteroscedastic noise, and a richer kernel.

Each is looked for in the held-out errors or by a trial. A table that shows none keeps its fit.
"""

from dataclasses import replace

import jax
import numpy as np

from gpbo.core.hyperparameters import is_hyperparameter
from gpbo.core.kernel import Sum
from gpbo.core.likelihoods.heavy_tailed import without_tails
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.interval import Interval
from gpbo.estimators.fitting.averaging import CHANCE, evidence_of_structure
from gpbo.estimators.fitting.fit import ROUGH, Fit
from gpbo.estimators.fitting.outliers import held_out
from gpbo.estimators.series.change_points import find_change_points
from gpbo.estimators.structure.heteroscedasticity import find_heteroscedasticity
from gpbo.estimators.structure.interface import AsGiven
from gpbo.estimators.structure.priors import prior_gp
from kernels import SquaredExponential

_FIRST_OVER_SECOND = 15
_MOSTLY_NOISE, _DOUBT, _FEW = 0.7, 45.0, 50  # a share of the variance, nats an e-fold less, rows
_NEXT_TO_NONE = 0.01  # a factor on the variances
_FEWEST_TO_DOUBT = 100  # rows: fewer miss weak effects


def with_sceptical_prior(fit: Fit) -> Fit:
    """One that expects next to no structure, if that is more probable.

    The default kernels' own expect some, and would let pure noise drift in a forecast or a total.
    """
    problem = fit.problem
    is_open = problem.settings.adapts_noise and not isinstance(fit.structure, AsGiven)
    if not is_open or len(problem) < _FEWEST_TO_DOUBT or evidence_of_structure(fit) > CHANCE:
        return fit
    target = fit.target._replace(variance=_NEXT_TO_NONE * fit.target.variance)
    kernel = jax.tree.map(  # a term that is revived later gets its usual size
        lambda new, old: replace(new, typical=old.typical) if is_hyperparameter(new) else new,
        prior_gp(problem, fit.structure, target).kernel,
        fit.gp.kernel,
        is_leaf=is_hyperparameter,
    )
    sceptic = replace(fit, gp=fit.gp._replace(kernel=kernel)).optimized(ROUGH)
    return sceptic if sceptic.log_posterior > fit.log_posterior else fit


def with_change_points(fit: Fit) -> Fit:
    """Along time, with a term for each step of the level, which is yet to be optimized."""
    if not (timeline := fit.structure.timeline) or not fit.problem.settings.adapts_noise:
        return fit
    plain = fit
    if fit.gp.likelihood.tails:  # which would take the rows beyond a late step for rare events
        gp = fit.gp._replace(likelihood=without_tails(fit.gp.likelihood))
        plain = replace(fit, gp=gp, sites=None).with_sites_of(fit)
    errors = plain.errors()
    X, sizes = fit.inliers.X, fit.gp.settled().noise.scale_at(fit.inliers.X)
    z, weighted = fit.target.to_model(fit.inliers.y), errors.standardized / errors.std
    for time in find_change_points(X, z / sizes, weighted * sizes, timeline):
        fit = plain = plain.with_term(fit.structure.step_at(time, fit.target.variance))
    return fit


def with_heteroscedastic_noise(fit: Fit) -> Fit:
    """With a variance that follows the inputs, which is yet to be optimized."""
    problem = fit.problem
    if not problem.settings.adapts_noise or fit.kept.sum() == 1:
        return fit
    mean, std, _ = fit.errors()
    # Their expected size, since a value on a limit only bounds its error.
    tilted = Interval(fit.gp.noise).tilted(fit.inliers.y, fit.gp.warp, Moments(mean, std**2))
    errors = np.sqrt(np.maximum(1 + std**2 * (tilted.slope**2 - tilted.curvature), 0))
    # Where few rows or a series are all but interpolated, uneven errors are the function's.
    share = np.clip(held_out(fit, fit.cavity).take(fit.kept).noise_share / _MOSTLY_NOISE, 0.25, 1)
    doubt = -_DOUBT * np.log(share) * (1 if fit.structure.timeline else min(1, _FEW / len(std)))
    cycles = fit.structure.cycles
    found = find_heteroscedasticity(fit.inliers.X, problem.columns, mean, errors, doubt, cycles)
    return replace(fit, gp=fit.gp.with_noise(heteroscedasticity=found)) if found else fit


def with_second_joint_term(fit: Fit) -> Fit:
    """Let the default's terms go their own ways, beside one more smooth function of all inputs.

    Rows enough can show two interactions on different scales. The richer kernel is kept if it
    gains what the Bayesian information criterion asks of the new term, and is tried only where the
    first joint term is worth many times that.
    """
    *others, joint = fit.kernel.leaves()
    cost = (len(joint.bound_columns) + 1) * np.log(fit.kept.sum()) / 2
    flattened = Sum.of(*others, joint.changed(variance=0.0))
    without = replace(fit, gp=fit.gp._replace(kernel=flattened)).conditioned[1]
    if fit.log_likelihood - without < _FIRST_OVER_SECOND * cost:
        return fit
    variance = joint.settings()["variance"] / 3
    reading = {name: getattr(joint, name) for name in ("inputs", "straighten", "categorical")}
    second = SquaredExponential(variance=variance, **reading)
    richer = fit.with_kernel(fit.kernel + second).optimized(ROUGH / 5)  # it starts on a plateau
    return richer if richer.log_likelihood > fit.log_likelihood + cost else fit
