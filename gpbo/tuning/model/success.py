"""The chance that a trial succeeds: a GP whose value, noise included, is above 0 where one does.

This is probit classification. Unlike a regression on 0 and 1, it can grow steep at a sharp edge
without ringing. Failures by chance show up as noise.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr

from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.process import GP, Rows
from gpbo.core.propagation import sites_under
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.core.warp import Warp
from gpbo.tuning.model.prior import SCEPTICAL, prior_gp
from gpbo.tuning.model.surrogate import choices_of, optimized, solver_for, tuner_settings
from gpbo.tuning.space.encoding import Space

MOST_OF_EACH = 128  # the latest successes and failures that are used
WARM_STEPS, COLD_STEPS = 5, 30
FAILURE, SUCCESS = -0.5, 0.5  # two ordered classes, which meet at 0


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
        rows = Rows.of(points[kept], np.where(succeeded[kept], SUCCESS, FAILURE))
        n_new, self._count = len(points) - self._count, len(points)
        steps = WARM_STEPS if n_new else 0
        if not 0 <= n_new <= len(points) / 3:  # the last fit, if any, says little about these data
            gp, warp = prior_gp(self._is_choice, SCEPTICAL), Warp(limits=(FAILURE, SUCCESS))
            self._gp = gp._replace(likelihood=Interval(gp.noise, SUCCESS - FAILURE), warp=warp)
            steps = COLD_STEPS
        vague = Moments(np.zeros(len(kept)), np.ones(len(kept)))
        rows = rows._replace(sites=sites_under(self._gp, rows, vague))
        self._gp, rows, *_ = optimized(self._gp, rows, steps)
        return solver_for(rows).condition(self._gp, rows)[0]
