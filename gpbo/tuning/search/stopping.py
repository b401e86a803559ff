"""When a trial is not worth its steps any more: optimal stopping, at the price of a new trial.

The model's forecast of a trial's end moves at each checkpoint, by a Gaussian step of known size.
Backward induction then gives the worth of going on, for any price of a step. The price is the
Gittins index of the most promising new trial: the most improvement for each step that it can be
expected to give, if it too is stopped at the best moment.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import norm

from gpbo.tuning.curves import Boundary, checkpoints
from gpbo.tuning.model.in_context import LEAD, TRIAL
from gpbo.tuning.model.surrogate import Surrogate
from gpbo.tuning.model.values import extended

SETUP_STEPS = 3.0  # what starting a trial costs, which also uses up one of n_trials
_GRID = np.linspace(-6, 6, 97)  # forecasts, in standard deviations of all their movement
_N_KNOTS = 65
_LOG_PRICES = -60.0, 10.0


class Prospect(NamedTuple):
    """A new trial at one point, in warped units."""

    start: float  # the forecast of its end
    expected: np.ndarray  # its readings
    weights: np.ndarray  # (checkpoints, checkpoints): of their surprises in each later forecast
    forecasts: np.ndarray  # a grid of them
    moves: np.ndarray  # (checkpoints, grid, grid): the chance of going from one to another
    gains: np.ndarray  # the expected improvement, from each forecast at the last checkpoint
    costs: np.ndarray  # the steps up to each checkpoint, and from the last to the end

    @classmethod
    def at(
        cls, surrogate: Surrogate, point: np.ndarray, tags: int, horizon: int, best: float
    ) -> "Prospect":
        """`point` has its tags from that column on."""
        steps = checkpoints(horizon)
        inputs = np.tile(point, (len(steps) + 1, 1))
        inputs[:, tags + TRIAL], inputs[:, tags + LEAD] = np.inf, np.arange(len(steps), -1, -1)
        mean, covariance = surrogate.mean_at(inputs), surrogate.conditioned.covariance(inputs)
        noise = surrogate.gp.noise.variance + 1e-8 * covariance.max()
        root = np.linalg.cholesky(covariance + noise * np.eye(len(inputs)))
        sizes, unknown = root[-1, :-1], root[-1, -1]
        whitening = solve_triangular(root[:-1, :-1], np.eye(len(steps)), lower=True)

        forecasts = mean[-1] + _GRID * np.linalg.norm(root[-1])
        edges = np.r_[-np.inf, (forecasts[:-1] + forecasts[1:]) / 2, np.inf] - forecasts[:, None]
        z = (best - forecasts) / unknown
        return cls(
            mean[-1],
            mean[:-1],
            np.cumsum(sizes[:, None] * whitening, axis=0),
            forecasts,
            np.diff(ndtr(edges / (np.abs(sizes)[:, None, None] + 1e-300))),
            unknown * (norm.pdf(z) + z * ndtr(z)),
            np.diff(np.r_[-SETUP_STEPS, steps, horizon]),
        )

    def worth(self, price: float) -> list[np.ndarray]:
        """Of going on from each forecast: at the start, and then at each checkpoint."""
        worth = [self.gains - price * self.costs[-1]]
        for moves, cost in zip(self.moves[::-1], self.costs[-2::-1], strict=True):
            worth.append(moves @ worth[-1].clip(0) - price * cost)
        return worth[::-1]

    def gittins_index(self) -> float:
        """The price of a step at which it is just worth starting."""

        def at_start(log_price: float) -> float:
            return self.worth(np.exp(log_price))[0][len(_GRID) // 2]

        low, high = _LOG_PRICES
        return np.exp(brentq(at_start, low, high, xtol=0.01) if at_start(low) > 0 else low)


def boundary_at(
    surrogate: Surrogate, points: np.ndarray, tags: int, horizon: int, best: float
) -> Boundary:
    """For a trial at the first of two points. The second is the most promising, and may be it.

    A trial that is expected to beat the `best` always goes on: once stopped, it could not be it.
    """
    own, rival = (Prospect.at(surrogate, point, tags, horizon, best) for point in points)
    price = rival.gittins_index()
    highest = [own.forecasts.max(where=it > 0, initial=best) for it in own.worth(price)[1:]]
    limits = highest + own.weights @ own.expected - own.start

    warp = surrogate.gp.warp
    low, high = warp.apply(np.arange(2.0))
    seen = warp.invert(np.linspace(low, high, _N_KNOTS))
    u = np.r_[-1e3, seen, 2]  # a reading far above all others says no more than that it is bad
    knots = np.array([surrogate.units.from_unit(u), extended(warp, u)])
    return Boundary(checkpoints(horizon), horizon, knots, own.weights, limits)
