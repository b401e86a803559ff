"""The chance that a trial succeeds: a GP whose value, noise included, is above 0 where one does.

Expectation propagation replaces each success or
failure with a Gaussian pseudo-result, after which it is ordinary regression. Unlike a regression on
0 and 1, it can grow steep at a sharp edge without ringing. Failures by chance show up as noise.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from bo_space import Space
from gpbo.core.conditioned import Conditioned
from gpbo.core.exact import Exact
from gpbo.core.inference import maximize
from gpbo.core.link import Link
from gpbo.core.process import GP
from gpbo.core.propagation import ExactSites, Sites, propagate
from gpbo.tuning.model.prior import SEARCHING, prior_gp
from gpbo.tuning.model.surrogate import TOLERANCE, choices_of, solver_of, tuner_settings

MOST_OF_EACH = 128  # the latest successes and failures that are used
FIRST_ROUNDS, STEPS = 6, 5
SETTLED, SWEEPS = 1e-3, 20


def success_score(gp: GP, mean: Any, variance: Any) -> Any:
    """Φ of this is the chance of success, given the latent function's moments."""
    return (gp.mean + mean) / (variance + gp.noise.variance) ** 0.5


@tuner_settings()
def chance_of_success(conditioned: Conditioned, points: np.ndarray) -> np.ndarray:
    """At any number of points."""
    return ndtr(success_score(conditioned.gp, *conditioned.mean_and_variance(points)))


class SuccessFitter:
    """Fits a growing record again and again, each time starting from the last fit."""

    def __init__(self, space: Space) -> None:
        self._is_choice = choices_of(space)
        self._gp: GP
        self._count = 0

    @tuner_settings()
    def fit(self, points: np.ndarray, succeeded: np.ndarray) -> Conditioned:
        """The posterior of the latent function."""
        kept = np.concatenate(
            [np.flatnonzero(kind)[-MOST_OF_EACH:] for kind in (succeeded, ~succeeded)]
        )
        record = points[kept], succeeded[kept]
        n_new, self._count = len(points) - self._count, len(points)
        rounds = min(n_new, 1)
        if not 0 <= n_new <= len(points) / 3:  # the last fit, if any, says little about these data
            self._gp, rounds = prior_gp(self._is_choice, SEARCHING), FIRST_ROUNDS
        # With the pseudo-results held, their likelihood has the slope of the record's own.
        for _ in range(rounds):
            solver = _pseudo_results(self._gp, *record)
            self._gp = maximize(self._gp, solver, tolerance=TOLERANCE, max_iter=STEPS).gp
        return _pseudo_results(self._gp, *record).condition(self._gp)[0]


def _pseudo_results(gp: GP, points: np.ndarray, succeeded: np.ndarray) -> Exact:
    """The sites, as rows for the solver that the outcomes' models have already compiled."""
    gp, signs = gp.settled(), np.where(succeeded, 1.0, -1.0)[None]
    link, start = Link(gp.noise.variance[None], np.ones(1)), Sites(signs, np.ones_like(signs))
    rows = solver_of(points, signs[0]).rows
    held_out = ExactSites(rows.X, rows.mask, start).held_out(gp._replace(mean=gp.mean[None]))
    evidence = partial(link.evidence, codes=succeeded)
    sites = propagate(held_out, lambda it: evidence(*it), start, SETTLED, SWEEPS).sites
    own_variance = np.maximum(sites.variance[0] - gp.noise.variance, 0)
    return solver_of(points, sites.value[0], own_variance)
