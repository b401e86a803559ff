"""The most probable shape of the noise, and share of recording errors, given the rows' cavities.

A cavity says what the other rows expect of a row. With those held, the likelihood depends on a few
numbers and needs no factorization.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gpbo.core.likelihoods.interface import Likelihood, Moments
from gpbo.core.tails import Tails
from gpbo.core.warp import Warp
from gpbo.estimators.fitting.outliers import RARITY, HeldOut
from gpbo.estimators.problem import MOST_ERRORS

MOST_RARE = 0.5  # of the rows

_TYPICAL_WEIGHT, _LEAST_LOG_WEIGHT, _TYPICAL_SKEW = 0.3, -4.0, 0.7
_LEAST_RARE_SPREAD = 0.125  # of their mean: a few events cannot show that they are more alike
_LEVEL, _LEVEL_EACH = 0.1, 1e-4  # nats in two steps, and for each row
_STEP = 1e-6


class Shape(NamedTuple):
    """Sizes are in a `unit`. A logarithm of −∞ stays so: its part is absent."""

    location: float = 0.0  # of the rows without a rare event
    log_scale: float = 0.0  # a factor on the noise's standard deviation
    log_weight: float = np.log(_TYPICAL_WEIGHT)
    skew: float = 0.0
    log_latent_weight: float = np.log(_TYPICAL_WEIGHT)
    log_error_share: float = -np.log(RARITY)
    log_rare_share: float = -np.inf
    rare_mean: float = 0.0  # its inverse hyperbolic sine
    log_rare_std: float = 0.0

    @classmethod
    def of(cls, tails: Tails, unit: float) -> "Shape":
        """The inverse of `tails`."""
        mean, std = tails.rare_mean / unit, tails.rare_std / unit
        spread = np.sqrt(max(std**2 - (_LEAST_RARE_SPREAD * mean) ** 2, 1.0))
        with np.errstate(divide="ignore"):
            own, latent, share = np.log([tails.weight, tails.latent_weight, tails.rare_share])
        rare = share, np.arcsinh(mean), np.log(spread)
        return cls(-tails.rare_share * mean, 0.0, own, tails.skew, latent, -np.log(RARITY), *rare)

    def tails(self, unit: float) -> Tails:
        """On the modelled scale."""
        own, latent, share = np.exp([self.log_weight, self.log_latent_weight, self.log_rare_share])
        mean = np.sinh(self.rare_mean)
        std = np.hypot(np.exp(self.log_rare_std), _LEAST_RARE_SPREAD * mean)
        return Tails(own, self.skew, latent, *([share, unit * mean, unit * std] if share else []))

    @property
    def mean(self) -> float:
        """Of all the errors."""
        return self.location + np.exp(self.log_rare_share) * np.sinh(self.rare_mean)

    def log_prior(self) -> float:
        """Gamma on the weights, so that few rows have tails like those of most real tables."""
        logs = np.maximum([self.log_weight, self.log_latent_weight], _LEAST_LOG_WEIGHT)
        squares = (self.skew / _TYPICAL_SKEW) ** 2 + self.log_scale**2
        gamma = np.sum(logs - np.exp(logs) / _TYPICAL_WEIGHT)
        return gamma - squares / 2 - RARITY * np.exp(self.log_error_share)


_BOUNDS = {
    "location": (-np.inf, np.inf),
    "log_scale": (-6, 2),
    "log_weight": (_LEAST_LOG_WEIGHT, 0.3),
    "skew": (-4, 4),
    "log_latent_weight": (_LEAST_LOG_WEIGHT, 0.3),
    "log_error_share": (-20, np.log(MOST_ERRORS)),
    "log_rare_share": (-12, np.log(MOST_RARE)),
    "rare_mean": (-30, 30),
    "log_rare_std": (0, 30),
}


class Explained(NamedTuple):
    """Rows under a shape."""

    log_likelihood: float
    is_error: np.ndarray  # the probability, for each row
    slopes: list[np.ndarray]  # in each array of the mixture; the first are its responsibilities


class ShapeFitter(NamedTuple):
    """For these rows, which follow `seen` given Gaussian noise."""

    rows: HeldOut
    seen: Likelihood
    warp: Warp
    unit: float
    has_one_unit: bool  # among series of many sizes, no one shift or jump could suit them all

    def explained(self, shape: Shape) -> Explained:
        """Each row is a measurement, an error, or one at which the kernel is wrong."""
        rows, (log_probability, *noisy) = self.rows, self._mixture(shape)
        log_normalizer, slope, curvature = self.seen.tilted(rows.y, self.warp, Moments(*noisy))
        joint, error = log_probability + log_normalizer, shape.log_error_share + rows.if_error
        others = np.logaddexp(error, rows.if_missed)
        top = np.maximum(joint.max(axis=(0, 1)), others)
        shares = np.exp(joint - top)
        total = shares.sum(axis=(0, 1)) + np.exp(others - top)
        shares *= rows.weight / total
        slopes = [shares, shares * slope, shares * (slope**2 - curvature) / 2]
        return Explained(rows.weight @ (top + np.log(total)), np.exp(error - top) / total, slopes)

    def shares(self, shape: Shape) -> np.ndarray:
        """(the noise's components, rows): how much of each row's weight each explains."""
        return self.explained(shape).slopes[0].sum(axis=0)

    def best(self, start: Shape, *held: str) -> Shape:
        """The posterior's mode."""
        held += ("rare_mean", "log_rare_std") * bool(start.log_rare_share == -np.inf)
        held += ("location",) * (not self.has_one_unit)
        free = [it for it in Shape._fields if it not in held and getattr(start, it) > -np.inf]
        n, losses = self.rows.weight.sum(), [np.inf, np.inf]

        def at(values: np.ndarray) -> Shape:
            return start._replace(**dict(zip(free, values.tolist(), strict=True)))

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, is_error, slopes = self.explained(shape := at(values))
            here, prior, changes = self._mixture(shape), shape.log_prior(), []
            # Differences do for the mixture, which is cheap, and the chain rule for the rest.
            for moved in map(at, values + _STEP * np.eye(len(values))):
                steps = zip(slopes, self._mixture(moved), here, strict=True)
                change = sum(np.sum(slope * (new - old)) for slope, new, old in steps)
                change += (
                    self.rows.weight @ is_error * (moved.log_error_share - shape.log_error_share)
                )
                changes.append(change + moved.log_prior() - prior)
            return -(value + prior) / n, -np.array(changes) / _STEP / n

        def stop_if_level(intermediate_result: OptimizeResult) -> None:
            losses.append(intermediate_result.fun * n)
            if losses[-3] - losses[-1] < _LEVEL + _LEVEL_EACH * n:
                raise StopIteration

        bounds = np.array([_BOUNDS[name] for name in free])
        first = np.clip([getattr(start, name) for name in free], *bounds.T)
        options = {"maxiter": 50, "ftol": 0}
        return at(
            minimize(
                loss, first, jac=True, bounds=bounds, callback=stop_if_level, options=options
            ).x
        )

    def _mixture(self, shape: Shape) -> list[np.ndarray]:
        """The logarithms of the components' probabilities, then their means and variances."""
        rows, tails = self.rows, shape.tails(self.unit)
        mean, noise = rows.mean + self.unit * shape.mean, np.exp(2 * shape.log_scale) * rows.noise
        probability, *moments = tails.mixture(mean, rows.variance, noise, rows.known)
        return [np.log(probability) + np.log1p(-np.exp(shape.log_error_share)), *moments]
