"""The scales on which a target may be modelled."""

from typing import NamedTuple

import numpy as np

from gpbo.core.warp import Warp

# The logarithm must be 20 times as likely as the plain scale before it is chosen.
LOG_EVIDENCE = 3.0
LOG = Warp(shifts=(0.0, np.inf))


class Target(NamedTuple):
    """A warp, and the mean and variance of the training values under it."""

    warp: Warp
    mean: float
    variance: float

    @classmethod
    def of(cls, y: np.ndarray, warp: Warp) -> "Target":
        """Size this target under a warp."""
        z = warp.apply(y)
        if np.ptp(z) == 0:
            return cls(warp, float(z[0]), float(z[0] ** 2) if z[0] and warp.is_identity else 1.0)
        return cls(warp, float(z.mean()), float(z.var()))

    @property
    def log(self) -> bool:
        """Whether the scale is logarithmic."""
        return not self.warp.is_identity

    def to_model(self, y: np.ndarray) -> np.ndarray:
        """The values that the GP sees."""
        return self.warp.apply(y) - self.mean


def candidate_targets(y: np.ndarray, transform: str | None) -> list[Target]:
    """The scales that a fit should compare."""
    if transform == "log":
        if count := np.count_nonzero(y <= 0):
            raise ValueError(
                f'target_transform="log" needs a positive target, but {count} value(s) are zero '
                "or negative. Use target_transform=None."
            )
        return [Target.of(y, LOG)]
    plain = Target.of(y, Warp())
    # Over a narrow range the logarithm is nearly linear, and not worth a second fit.
    wide = y.min() > 0 and y.max() > 1.5 * y.min()
    if transform == "auto" and wide and np.mean(((y - y.mean()) / y.std()) ** 3) > 0.2:
        return [plain, Target.of(y, LOG)]
    return [plain]
