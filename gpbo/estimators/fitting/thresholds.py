"""The thresholds between ordered classes, in turn with the kernel."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from gpbo.core.likelihoods.interface import Moments
from gpbo.estimators.fitting.fit import ROUGH, Fit

_ROUNDS, _MATERIAL = 4, 0.3  # the second in nats


def with_thresholds(fit: Fit) -> Fit:
    """Those under which the cavities make the classes most probable."""
    for _ in range(_ROUNDS if fit.problem.is_ordinal else 0):
        likelihood, gain = _best_thresholds(fit)
        fit = replace(fit, gp=fit.gp._replace(likelihood=likelihood)).with_sites_under(fit.cavity)
        fit = fit.optimized(ROUGH)
        if gain < _MATERIAL:
            break
    return fit


def _best_thresholds(fit: Fit) -> tuple[Any, float]:
    """A normal prior on the change of each gap's logarithm keeps a class from vanishing."""
    now: Any = fit.gp.likelihood
    rows, (mean, variance) = fit.all_rows, fit.cavity

    def at(steps: np.ndarray) -> Any:
        moved = np.r_[0, np.cumsum(np.diff(now.thresholds) * np.exp(steps[1:]))]
        return now._replace(thresholds=moved - moved.mean() + now.thresholds.mean() + steps[0])

    def loss(steps: np.ndarray) -> float:
        tilted = at(steps).tilted(rows.y, fit.gp.warp, Moments(mean, variance + rows.variance))
        return (steps @ steps / 2 - rows.weight @ tilted.log_normalizer) / len(rows.y)

    start = np.zeros(len(now.thresholds))
    result = minimize(loss, start, method="L-BFGS-B", options={"ftol": 1e-5})
    return at(result.x), (loss(start) - result.fun) * len(rows.y)
