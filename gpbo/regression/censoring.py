"""Values on a floor or a ceiling, which say only that the modelled value lies beyond it.

Expectation propagation (Minka, 2001) gives each such row a Gaussian stand-in, beyond the limit and
with a variance of its own, that moves its held-out prediction as that knowledge would.
"""

from dataclasses import replace

import numpy as np
from scipy.special import erfcx, log_ndtr
from scipy.stats import norm

from gpbo.regression.fit import ROUGH_TOLERANCE
from gpbo.regression.problem import Problem, StandIns
from gpbo.regression.refinement import Refined

_ROUNDS, _SETTLED = 20, 0.005  # the second is a relative change of the noise
_LEAST_WEIGHT = 1e-6  # of a row that lies so deep that it says nothing
_FAR = 1e3  # standard deviations; a row further from the limit is as good as measured


def censored(refined: Refined) -> Refined:
    """Find the stand-ins, the mean and the hyperparameters in turn."""
    for turn in range(_ROUNDS * bool(_sides(refined, refined.inliers).any())):
        problem, kept, fit = refined._replace(problem=with_stand_ins(refined, refined.problem))
        z = fit.gp.warp.apply(problem.y[kept]) + problem.stand_ins.expected[kept]
        mean = float(z.mean())
        fit = fit._replace(target=fit.target._replace(mean=mean), gp=fit.gp._replace(mean=mean))
        refined = Refined(problem, kept, fit.climbed(problem.rows(kept), ROUGH_TOLERANCE))
        if turn > 1 and abs(refined.fit.noise - fit.noise) <= _SETTLED * fit.noise:
            break
    return refined


def with_stand_ins(refined: Refined, problem: Problem) -> Problem:
    """The fit's own problem or the whole table, with the stand-ins that the fit implies."""
    sides = _sides(refined, problem)
    if not len(on := np.flatnonzero(sides)):
        return problem
    errors, side, y = refined.errors(problem), sides[on], problem.y[on]
    std = np.sqrt(errors.std[on] ** 2 - problem.stand_ins.variance[on])
    depth = np.maximum(side * (errors.mean[on] - refined.fit.target.to_model(y)) / std, -_FAR)
    pull = np.sqrt(2 / np.pi) / erfcx(-depth / np.sqrt(2))  # of a truncated normal's mean
    weight = np.clip(pull * (depth + pull), _LEAST_WEIGHT, 1)
    shift = side * std * (depth + 1 / (depth + pull))
    stand_in = norm.logpdf(1 / (depth + pull), scale=weight**-0.5) - np.log(std / errors.slope[on])
    values = np.zeros((4, len(sides)))
    values[:, on] = (
        shift,
        std**2 * (1 / weight - 1),
        side * std * (depth + pull),
        log_ndtr(depth) - stand_in,
    )
    return replace(problem, stand_ins=StandIns(*values))


def _sides(refined: Refined, problem: Problem) -> np.ndarray:
    """−1 on the floor and 1 on the ceiling. Without values between them there is no scale."""
    low, high = refined.fit.gp.warp.limits
    sides = 1.0 * (problem.y == high) - (problem.y == low)
    return sides * (np.isin(refined.inliers.y, (low, high), invert=True).sum() > 1)
