"""The scales on which a target may be modelled, and the range that it can take."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gpbo.core.warp import Warp

TRANSFORMS = ("log", "sqrt", "logit", "folded sqrt")
UNLIMITED = (-np.inf, np.inf)

_LOG_ODDS_VARIANCE = 4.0  # typical, between two classes
_SKEWED = 0.2
_PILE = 0.1  # of the rows, in the last 4% below a ceiling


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
            return cls(warp, float(z[0]), float(z[0] ** 2) if z[0] and warp.is_straight else 1.0)
        return cls(warp, float(z.mean()), float(z.var()))

    @classmethod
    def of_classes(cls, n_latents: int) -> "Target":
        """Each of several latent functions has half of a contrast between two classes."""
        return cls(Warp(), 0.0, _LOG_ODDS_VARIANCE / min(n_latents, 2))

    def to_model(self, y: np.ndarray) -> np.ndarray:
        """The values that the GP sees."""
        return self.warp.apply(y) - self.mean


def transform_name(warp: Warp) -> str | None:
    """One of `TRANSFORMS`, or None for the plain scale."""
    if warp.is_straight:
        return None
    return TRANSFORMS[2 * int(np.isfinite(warp.shifts).all()) + int(warp.root)]


def modelled_variance(warp: Warp, y: np.ndarray, y_std: Any) -> np.ndarray:
    """Error bars as variances on the modelled scale, which stay sane where the warp is steep."""
    linearized = (y_std * warp.slope(y)) ** 2
    if warp.is_straight:
        return linearized
    return np.minimum(linearized, y_std) if warp.root else np.log1p(linearized)


def stated_limits(y: np.ndarray, target_range: Any) -> tuple[float, float]:
    """The limits that the user gave, which every value must keep."""
    if target_range is None or isinstance(target_range, str):
        return UNLIMITED
    low, high = (
        side if at is None else float(at) for at, side in zip(target_range, UNLIMITED, strict=True)
    )
    if count := np.count_nonzero((y < low) | (y > high)):
        raise ValueError(
            f"{count} value(s) of the target lie outside target_range={target_range!r}: it runs "
            f"from {y.min():g} to {y.max():g}."
        )
    return low, high


def possible_limits(y: np.ndarray, target_range: Any) -> tuple[float, float]:
    """The stated limits or, for "auto", those that the values would allow."""
    if not isinstance(target_range, str):
        return stated_limits(y, target_range)
    levels, counts = np.unique(y, return_counts=True)
    if len(levels) < 2:
        return UNLIMITED
    low = 0.0 if levels[0] >= 0 else -np.inf
    high = next((top for top in (1.0, 100.0) if low == 0 and top / 2 < levels[-1] <= top), np.inf)
    # A detection limit or a cap shows as a pile at one end, well above the ties of rounding.
    nearby = np.array([counts[1:6].max(), counts[-6:-1].max()])
    piled = counts[[0, -1]] >= np.maximum(2 * nearby + 3, 0.02 * len(y))
    return float(levels[0]) if piled[0] else low, float(levels[-1]) if piled[1] else high


def candidate_warps(
    y: np.ndarray, transform: str | None, target_range: Any, is_series: bool = False
) -> list[Warp]:
    """The scales that a fit should compare."""
    stated, (low, high) = stated_limits(y, target_range), possible_limits(y, target_range)
    names = [transform]
    if transform == "auto":
        # Over a narrow range a curve is nearly straight, and not worth a second fit.
        above = y - (0.0 if np.isinf(low) else low)
        wide = (np.isfinite(low) or y.min() > 0) and above.max() > 1.5 * above.min()
        skew = np.mean(((y - y.mean()) / y.std()) ** 3) if wide else -np.inf
        # Any scale that ends near 100 may look like a percentage: it takes a pile to show one.
        piled = np.isfinite(high - low) and np.mean(y >= high - 0.04 * (high - low)) >= _PILE
        pressed = np.isfinite(high - low) and (piled or np.isfinite(stated[1]))
        # A trend hides the skew of a series, unless it levels off and so leans the other way.
        suits = skew > _SKEWED, skew > (-_SKEWED if is_series else _SKEWED), pressed, pressed
        names = [None, *itertools.compress(TRANSFORMS, suits)]
    elif transform is not None and np.isinf(stated[0]):
        low = 0.0  # what a user means by a logarithm
    return [_warp(name, y, (low, high), stated) for name in names]


def _warp(
    name: str | None, y: np.ndarray, anchors: tuple[float, float], stated: tuple[float, float]
) -> Warp:
    if name is None:
        return Warp(limits=stated)
    low, high = 0.0 if np.isinf(anchors[0]) else anchors[0], anchors[1]
    if count := np.count_nonzero(y < low):
        raise ValueError(
            f"target_transform={name!r} needs a target with a floor, but {count} value(s) are "
            "negative. State the floor as target_range=(low, None), or use target_transform=None."
        )
    root = name.endswith("sqrt")
    if name in TRANSFORMS[:2]:
        return Warp((low, 0.0), (_shift(y - low, root), np.inf), root, limits=(low, stated[1]))
    if np.isinf(high):
        raise ValueError(f"target_transform={name!r} needs a target_range=(low, high).")
    return Warp(
        (low, high), (_shift(y - low, root), _shift(high - y, root)), root, limits=(low, high)
    )


def _shift(distances: np.ndarray, root: bool) -> float:
    """Room for the values that lie on a limit: a part of what as many of the nearest others take.

    With less they would be a spike of density, and false evidence for the warp.
    """
    ties, others = np.sum(distances == 0), np.sort(distances[distances > 0])
    return float(others[:ties].max(initial=0.0) / (8 if root else 2) if len(others) else 1.0)
