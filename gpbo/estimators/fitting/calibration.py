"""The one correction between the model that was fitted and the one that predicts.

A regressor's kernel, scale and outliers were chosen on the rows that it is then sure of, and real
errors have heavier tails than a Gaussian's. A classifier's sites blur the differences between more
than two latent functions, the more so the clearer the classes are. Leave-one-out gives the size of
each, with no refit.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from gpbo.core import tails
from gpbo.core.likelihoods.classes import ClassPredictive
from gpbo.core.likelihoods.interface import Moments
from gpbo.estimators.fitting.fit import Fit

# Over the number of rows: what choosing the model on those same rows adds to the tails' squared
# weight, and to the width. Held-out errors cannot show it, since they keep those choices.
_CHOICE_WEIGHT, _CHOICE_WIDTH = 3.0, 4.0
_SHARPEST, _SHARPNESS_SCALE = 3.0, 0.3  # the second is its prior's, on the log scale


class Calibration(NamedTuple):
    """The defaults change nothing."""

    tail_weight: float = 0.0
    widening: float = 1.0  # of every standard deviation
    sharpness: float = 1.0  # a factor on the latent means: temperature scaling (Guo et al., 2017)

    def applied(self, predictive: Any) -> Any:
        """To a regressor's distribution, or a classifier's."""
        if isinstance(predictive, ClassPredictive):
            return predictive._replace(mean=self.sharpness * predictive.mean)
        variance, noise = self.widening**2 * np.array([predictive.variance, predictive.noise])
        return predictive._replace(variance=variance, noise=noise, tail_weight=self.tail_weight)


def calibrate(fit: Fit) -> Calibration:
    """None is made where the user asked for the textbook model."""
    settings, n = fit.problem.settings, int(fit.kept.sum())
    if settings.inference == "auto" and fit.problem.n_latents > 1:
        return Calibration(sharpness=_sharpness(fit))
    if settings.inference != "auto" or not settings.adapts_noise or n == 1:
        return Calibration()
    measured = fit.kept & ~np.isin(fit.problem.y, fit.gp.warp.limits)
    square = tails.weight_of(fit.errors().standardized[measured]) ** 2 + _CHOICE_WEIGHT / n
    return Calibration(min(square**0.5, tails.MAX_WEIGHT), 1 + _CHOICE_WIDTH / n)


def _sharpness(fit: Fit) -> float:
    (mean, variance), gp, rows = fit.cavity, fit.gp, fit.all_rows

    def loss(factor: float) -> float:
        tilted = gp.likelihood.tilted(
            rows.y, gp.warp, Moments(factor * mean, variance + rows.variance)
        )
        return 0.5 * (np.log(factor) / _SHARPNESS_SCALE) ** 2 - tilted.log_normalizer.sum()

    return float(minimize_scalar(loss, bounds=(1, _SHARPEST), options={"xatol": 0.01}).x)
