"""The one correction between the model that was fitted and the one that predicts.

It is for what the rows cannot show of themselves. A regressor's kernel, scale and limits were
chosen on the rows that it is then sure of, a log scale says nothing of how far it holds beyond
them, a series meets change points that its past did not, and a holiday is not the same every year.
A classifier's sites blur the differences between more than two latent functions, the more so the
clearer the classes are.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from gpbo.core.kernel import Sum
from gpbo.core.likelihoods.classes import ClassPredictive
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.predictive import Predictive
from gpbo.core.solvers.posterior import LatentPosterior
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.outliers import held_out
from kernels import Calendar

_CHOICE_WIDTH = 4.0  # over the number of rows: what choosing on those same rows adds to the width
_LATER_CHANGES = 1.3  # a factor on the function's variance, beyond a series' end
_SHARPEST, _SHARPNESS_SCALE = 3.0, 0.3  # the second is its prior's, on the log scale
# In e-folds. The function is trusted beyond the highest value by (this / its own deviation)².
_TRUST, _WIDEST = 0.4, 1.5
_KNEE, _UNBENT = np.log(2), 3.0  # above that value, and the standard deviations that come first
_INSIDE = 0.03  # the least probability off a limit that was only inferred


class Calibration(NamedTuple):
    """The defaults change nothing."""

    widening: float = 1.0  # of every standard deviation
    sharpness: float = 1.0  # a factor on the latent means: temperature scaling (Guo et al., 2017)
    highest: float | None = None  # of the values, on a scale that grows without bound
    doubts_limits: bool = False
    time: int | None = None  # the input along which a forecast runs, if any
    day_variation: float = 0.0  # of a special day's effect from year to year, over that effect

    def applied(
        self, predictive: Any, X: np.ndarray, mode: LatentPosterior, ends: np.ndarray
    ) -> Any:
        """To a regressor's distribution at these rows, or a classifier's. The inputs had `ends`."""
        if isinstance(predictive, ClassPredictive):
            return predictive._replace(mean=self.sharpness * predictive.mean)
        variance, noise = self.widening**2 * np.array([predictive.variance, predictive.noise])
        if self.time is not None:
            variance *= np.where(X[:, self.time] > ends[self.time], _LATER_CHANGES, 1.0)
        if self.day_variation:
            noise += (self.day_variation * _effects_of_days(mode, X)) ** 2
        predictive = predictive._replace(variance=variance, noise=noise)
        if self.highest is not None:
            predictive = _near_the_data(predictive, self.highest)
        return _off_the_limits(predictive) if self.doubts_limits else predictive


def calibrate(fit: Fit) -> Calibration:
    """Of the fit on all rows. The textbook model is widened by nothing."""
    settings, warp, n = fit.problem.settings, fit.gp.warp, fit.rows.weight.sum()
    is_open = np.isfinite(warp.shifts[0]) and np.isinf(warp.shifts[1])
    is_chosen = settings.inference == "auto" and settings.adapts_noise and n > 1
    timeline = fit.structure.timeline if is_chosen else None
    return Calibration(
        widening=float(1 + _CHOICE_WIDTH / n * is_chosen),
        highest=float(max(fit.inliers.y.max(), warp.anchors[0] + warp.shifts[0]))
        if is_open
        else None,
        doubts_limits=settings.target_range == "auto",
        time=timeline.time if timeline else None,
        day_variation=_day_variation(fit) if timeline else 0.0,
    )


def calibrate_classes(fit: Fit) -> Calibration:
    """Of the fit on a sample."""
    is_blurred = fit.problem.settings.inference == "auto" and fit.problem.n_latents > 1
    return Calibration(sharpness=_sharpness(fit) if is_blurred else 1.0)


def _effects_of_days(posterior: LatentPosterior, X: np.ndarray) -> np.ndarray:
    terms = [it for it in posterior.gp.kernel.terms() if isinstance(it.leaves()[0], Calendar)]
    return posterior.of_term(Sum.of(*terms)).mean(X) if terms else np.zeros(len(X))


def _day_variation(fit: Fit) -> float:
    """By regressing the squared held-out errors on the squared effects, where those are large."""
    if not (squares := _effects_of_days(fit.conditioned[0], fit.inliers.X) ** 2).any():
        return 0.0
    rows = held_out(fit, fit.cavity).take(fit.kept)
    squares *= squares > rows.noise
    excess = np.minimum(rows.residual**2 - rows.std**2, squares)
    return float(np.sqrt(max(squares @ excess / (squares @ squares or 1.0), 0.0)))


def _near_the_data(at: Predictive, highest: float) -> Predictive:
    """Growth goes on as far as the function is sure of it. What is cut off becomes doubt.

    The warp gets a knee beyond each row's own interval, so that no tail carries the mean away.
    """
    warp, mean = at.warp, at.mean.mean(axis=0)
    top = warp.apply(np.array(highest))
    e_fold = warp.slope(np.array(highest)) * (highest - warp.anchors[0] + warp.shifts[0])
    variance = at.variance.mean(axis=0) + at.mean.var(axis=0) + 1e-300
    trusted = top + e_fold * np.minimum((_TRUST * e_fold) ** 2 / variance, 100)
    excess = np.maximum(mean - trusted, 0)
    wanted = np.minimum(variance + excess**2 / 4, (_WIDEST * e_fold) ** 2)
    # A wide belief far below the highest value carries no mean away.
    wanted = np.maximum(wanted, np.minimum(variance, (np.maximum(top - mean, 0) / _UNBENT) ** 2))
    shrunk = np.minimum(wanted / variance, 1)
    at = at._replace(
        mean=mean - excess + np.sqrt(shrunk) * (at.mean - mean),
        variance=shrunk * at.variance + np.maximum(wanted - variance, 0),
    )
    least, most = (it + _KNEE * e_fold for it in (top, trusted))
    knee = np.clip(mean + _UNBENT * at.std.mean(axis=0), least, most)
    return at._replace(warp=replace(warp, knee=warp.invert(knee)))


def _off_the_limits(at: Predictive) -> Predictive:
    """So that a 95% interval has a width. That no count is negative needs no doubt."""
    for limit, outward in zip(at.warp.limits, (-1, 1), strict=True):
        if np.isfinite(limit) and not (at.step and limit == 0):
            with np.errstate(divide="ignore", invalid="ignore"):  # a limit may be a pole
                edge = at.warp.edges(np.full(at.mean.shape[1], limit), at.step)[int(outward < 0)]
            if np.any(outward * (at.mean - edge) > 0):
                inner = at.mixture().quantile(0.5 - outward * (0.5 - _INSIDE))
                at = at._replace(mean=at.mean - outward * np.maximum(outward * (inner - edge), 0))
    return at


def _sharpness(fit: Fit) -> float:
    (mean, variance), gp, rows = fit.cavity, fit.gp, fit.all_rows

    def loss(factor: float) -> float:
        tilted = gp.likelihood.tilted(
            rows.y, gp.warp, Moments(factor * mean, variance + rows.variance)
        )
        return 0.5 * (np.log(factor) / _SHARPNESS_SCALE) ** 2 - rows.weight @ tilted.log_normalizer

    return float(minimize_scalar(loss, bounds=(1, _SHARPEST), options={"xatol": 0.01}).x)
