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

from gpbo.tuning.context import Curves
from gpbo.tuning.curves import Boundary, checkpoints
from gpbo.tuning.model.in_context import LEAD, TRIAL
from gpbo.tuning.model.surrogate import Surrogate
from gpbo.tuning.model.values import extended

SETUP_STEPS = 3.0  # what starting a trial costs, which also uses up one of n_trials
_GRID = np.linspace(-6, 6, 97)  # forecasts, in standard deviations of all their movement
_N_KNOTS = 65
_LOG_PRICES = -60.0, 10.0


class Record(NamedTuple):
    """What a trial must beat, in warped units: the lowest end, or the least miss of a target."""

    best: float
    target: float | None = None

    @property
    def beaten_between(self) -> tuple[float, float]:
        """The ends that would beat it."""
        if self.target is None:
            return -np.inf, self.best
        return self.target - self.best, self.target + self.best

    def expected_improvement(self, mean: np.ndarray, std: float) -> np.ndarray:
        """Around a target, the improvement is a tent: a second difference of three ramps."""

        def ramp(room: np.ndarray) -> np.ndarray:
            return std * norm.pdf(room / std) + room * ndtr(room / std)

        if self.target is None:
            return ramp(self.best - mean)
        miss = np.abs(mean - self.target)
        return ramp(self.best - miss) - 2 * ramp(-miss) + ramp(-self.best - miss)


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
        cls, surrogate: Surrogate, point: np.ndarray, tags: int, curves: Curves, record: Record
    ) -> "Prospect":
        """`point` has its tags from that column on."""
        steps = checkpoints(curves.horizon)[curves.is_telling]
        leads = np.arange(len(curves.is_telling), 0, -1)[curves.is_telling]
        inputs = np.tile(point, (len(steps) + 1, 1))
        inputs[:, tags + TRIAL], inputs[:, tags + LEAD] = np.inf, np.r_[leads, 0]
        mean, covariance = surrogate.mean_at(inputs), surrogate.conditioned.covariance(inputs)
        noise = surrogate.gp.noise.variance + 1e-8 * covariance.max()
        root = np.linalg.cholesky(covariance + noise * np.eye(len(inputs)))
        sizes, unknown = root[-1, :-1], root[-1, -1]
        whitening = solve_triangular(root[:-1, :-1], np.eye(len(steps)), lower=True)

        forecasts = mean[-1] + _GRID * np.linalg.norm(root[-1])
        edges = np.r_[-np.inf, (forecasts[:-1] + forecasts[1:]) / 2, np.inf] - forecasts[:, None]
        return cls(
            mean[-1],
            mean[:-1],
            np.cumsum(sizes[:, None] * whitening, axis=0),
            forecasts,
            np.diff(ndtr(edges / (np.abs(sizes)[:, None, None] + 1e-300))),
            record.expected_improvement(forecasts, unknown),
            np.diff(np.r_[-SETUP_STEPS, steps, curves.horizon]),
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
    surrogate: Surrogate, points: np.ndarray, tags: int, curves: Curves, record: Record
) -> Boundary:
    """For a trial at the first of two points. The second is the most promising, and may be it.

    A trial that is expected to beat the record always goes on: once stopped, it could not.
    """
    own, rival = (Prospect.at(surrogate, point, tags, curves, record) for point in points)
    worthwhile = [own.forecasts[it > 0] for it in own.worth(rival.gittins_index())[1:]]
    low, high = record.beaten_between
    limits = np.array([[it.min(initial=low), it.max(initial=high)] for it in worthwhile])
    limits += (own.weights @ own.expected - own.start)[:, None]

    warp = surrogate.gp.warp
    lowest, highest = warp.apply(np.arange(2.0))
    seen = warp.invert(np.linspace(lowest, highest, _N_KNOTS))
    u = np.r_[-1e3, seen, 2]  # a reading far above all others says no more than that it is bad
    knots = np.array([surrogate.units.from_unit(u), extended(warp, u)])
    steps = checkpoints(curves.horizon)[curves.is_telling]
    return Boundary(steps, curves.horizon, knots, own.weights, limits)
