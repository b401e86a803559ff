"""A classifier's intercepts on other rows than the balanced sample that it was fitted to."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from gpbo.core.likelihoods.interface import Moments
from gpbo.core.process import GP
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.priors import INTERCEPT_SCALE

_ROWS = 4096


def for_mix_of_classes(gp: GP, problem: Problem, cavity: Moments) -> tuple[GP, Moments]:
    """The GP and the cavities of these rows, shifted to their frequencies of classes, if any."""
    if not problem.is_nominal:
        return gp, cavity
    (mean, variance), some = cavity, problem.balanced(_ROWS)
    sample = problem.take(some)
    codes = sample.y.astype(int)
    weights = sample.weights * problem.counts[codes] / sample.counts[codes]
    scale = (1 + problem.counts[-len(mean) :]) ** -0.5  # about each intercept's standard error

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        shift = scale * steps
        moved = Moments(mean[:, some] + shift[:, None], variance[:, some])
        log_probability, slope, _ = gp.likelihood.tilted(sample.y, gp.warp, moved)
        pull = shift / INTERCEPT_SCALE**2  # holds a class that has no rows
        return shift @ pull / 2 - log_probability @ weights, scale * (pull - slope @ weights)

    shift = scale * minimize(loss, 0 * scale, jac=True, method="L-BFGS-B", options={"gtol": 0.05}).x
    prior = gp.mean.prior._replace(centre=gp.mean.prior.centre + shift)
    moved = replace(gp.mean, value=gp.mean.value + shift, prior=prior)
    return gp._replace(mean=moved), Moments(mean + shift[:, None], variance)
