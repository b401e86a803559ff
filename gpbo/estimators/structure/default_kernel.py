"""The default kernel: a plane, a curve for each input, and a smooth function of all of them.

Positive amounts may be put on a log scale first, as kernels' `straighten` does it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpbo.core.ard import TiedARD, harmonics_for
from gpbo.core.hyperparameters import Hyperparameter, resolved
from gpbo.core.priors import BetaPrime, Normal
from gpbo.core.units import Column, sized
from gpbo.estimators.structure.interface import Structure
from kernels import Additive, Kernel, Linear, Matern

InputWarp = tuple[float, float]  # an origin and a width, as kernels' `straighten` takes them

_PLANE, _CURVES, _JOINT = 0.6, 0.15, 0.15  # typical shares of the target's variance
_AS_GIVEN, _MAX_ROWS = (0.0, 0.0), 4096


@dataclass(frozen=True)
class DefaultKernel(Structure):
    """How the default kernel reads one table: each input straightened, and its size after that."""

    straighten: np.ndarray  # (d, 2), as kernels take it
    straightened: list[Column]
    varied: list[int]
    are_flags: (
        bool  # as the bits of a fingerprint are: then there is no curve to show or straighten
    )
    identifiers: Sequence[int]  # numbers that it reads as categories

    @classmethod
    def candidates(
        cls,
        X: np.ndarray,
        columns: Sequence[Column],
        inputs: Sequence[int],
        identifiers: Sequence[int] = (),
    ) -> list["DefaultKernel"]:
        """The ways to read these inputs that a fit compares, without repeats."""
        columns = [
            Column(it.name, n_levels=1) if k in identifiers else it for k, it in enumerate(columns)
        ]
        varied = [k for k in inputs if np.ptp(X[:, k]) > 1e-14 * abs(X[0, k])]
        X = X[:: 1 + len(X) // _MAX_ROWS]
        logarithmic = tuple(
            _logarithmic(x) if k in varied and not columns[k].n_levels else _AS_GIVEN
            for k, x in enumerate(X.T)
        )
        are_flags = all(len(np.unique(X[:, k])) <= 2 for k in varied if not columns[k].n_levels)
        rest = varied or list(inputs), are_flags, identifiers
        return [
            cls(np.array(warps), list(map(_sized, X.T, columns, warps)), *rest)
            for warps in dict.fromkeys([logarithmic, (_AS_GIVEN,) * len(columns)])
        ]

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        """The kernel for a target of this variance. Most of that is expected in the plane."""
        spreads = np.array([self.straightened[k].spread for k in self.varied])
        numeric = [k for k in self.varied if not self.straightened[k].n_levels]
        harmonics = 2 if self.are_flags else harmonics_for(len(self.varied))

        def share(typical: float) -> Hyperparameter:
            return sized("variance", typical * variance, prior=BetaPrime(typical * variance))

        return TiedARD(
            plane=share(_PLANE),
            curves=share(_CURVES),
            smoothness=sized("number", 0.75, prior=Normal(np.log(0.75), 0.7)),
            joint=share(_JOINT),
            scales=sized("length", spreads * len(spreads) ** 0.5, column=np.array(self.varied)),
            spreads=spreads,
            templates=(
                *([self._bound(Linear, numeric)] if numeric else []),
                self._bound(Additive, self.varied, harmonics=harmonics),
                self._bound(Matern, self.varied),
            ),
        )

    def _bound(self, kind: type, chosen: list[int], **settings: Any) -> Any:
        names = [self.straightened[k].name for k in chosen]
        inputs = None if len(chosen) == len(self.straightened) else names
        settings["categorical"] = [k for k in self.identifiers if k in chosen]
        straighten = None if self.are_flags else self.straighten[chosen].tolist()
        leaf = kind(inputs=inputs, straighten=straighten, **settings)
        return resolved(leaf.learnable(self.straightened))


def _logarithmic(x: np.ndarray) -> InputWarp:
    """Ratios matter in a size or an amount: on these and a log target, a power law is a plane."""
    is_wide = x.min() >= 0 and x.max() >= 2 * x.min() and len(np.unique(x)) > 2
    if not is_wide or np.mean((x / x.mean() - 1) ** 3) < 0:
        return _AS_GIVEN
    return 0.0, np.quantile(x[x > 0], 0.05) / (8 if x.min() else 1)


def _sized(x: np.ndarray, column: Column, warp: InputWarp) -> Column:
    """The column as the kernel sees it. The number of its categories need cost no compilation."""
    origin, width = warp
    if not width:
        return column._replace(n_levels=min(column.n_levels, 1))
    warped = origin + width * np.arcsinh((x - origin) / width)
    return column._replace(center=warped.mean(), spread=warped.std())
