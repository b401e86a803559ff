"""The scale on which the target is modelled, and the way back to the user's units."""

from typing import NamedTuple

import numpy as np

# The logarithm must be 20 times as likely as the plain scale before it is chosen.
LOG_EVIDENCE = 3.0
_MAX_EXPONENT = 150.0  # far from the data, a log-normal's moments would overflow


class Target(NamedTuple):
    """The GP models y − offset, or log y − offset. `variance` is that quantity's in training."""

    log: bool
    offset: float
    variance: float

    @classmethod
    def of(cls, y: np.ndarray, log: bool) -> "Target":
        """Centre this target, or its logarithm."""
        z = np.log(y) if log else y
        if np.ptp(z) == 0:
            return cls(log, float(z[0]), float(z[0] ** 2) if z[0] and not log else 1.0)
        return cls(log, float(z.mean()), float(z.var()))

    def to_model(self, y: np.ndarray) -> np.ndarray:
        """The values that the GP sees."""
        return (np.log(y) if self.log else y) - self.offset

    def to_user(self, z: np.ndarray) -> np.ndarray:
        """Samples or quantiles of the GP, in the target's units."""
        return _exp(z + self.offset) if self.log else z + self.offset

    def log_jacobian(self, y: np.ndarray) -> float:
        """What turns a log density of the modelled values into one of y."""
        return -float(np.log(y).sum()) if self.log else 0.0

    def noise_shift(self, noise: float) -> float:
        """What noise adds to the mean on the modelled scale: log-normal noise averages above 1."""
        return noise / 2 if self.log else 0.0

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian's mean and variance (or covariance matrix), in the target's units."""
        if not self.log:
            return mean + self.offset, variance
        mean = self.to_user(mean + (variance if variance.ndim == 1 else variance.diagonal()) / 2)
        scale = mean**2 if variance.ndim == 1 else np.outer(mean, mean)
        return mean, scale * np.expm1(np.minimum(variance, _MAX_EXPONENT))


def candidate_targets(y: np.ndarray, transform: str | None) -> list[Target]:
    """The scales that a fit should compare."""
    if transform == "log":
        if count := np.count_nonzero(y <= 0):
            raise ValueError(
                f'target_transform="log" needs a positive target, but {count} value(s) are zero '
                "or negative. Use target_transform=None."
            )
        return [Target.of(y, log=True)]
    plain = Target.of(y, log=False)
    # Over a narrow range the logarithm is nearly linear, and not worth a second fit.
    wide = y.min() > 0 and y.max() > 1.5 * y.min()
    if transform == "auto" and wide and np.mean(((y - y.mean()) / y.std()) ** 3) > 0.2:
        return [plain, Target.of(y, log=True)]
    return [plain]


def _exp(z: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(z, _MAX_EXPONENT + np.log(1e50)))
