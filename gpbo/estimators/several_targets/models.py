"""Several targets, which inform each other as far as the data show.

Each has a marginal model, of the inputs alone. It also has a conditional one, which takes the other
targets as further inputs, where that makes its values clearly more likely. This is GPAR (Requeima
et al., 2019) with every target last in turn. A target that was not measured is predicted by its
marginal model, and its error is carried through the conditional one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpbo.estimators.state import FittedState
from gpbo.tables.fields import Field


class Conditional(NamedTuple):
    """A target's model given others, each on its own modelled scale."""

    model: FittedState
    helpers: np.ndarray  # their places among the targets
    measured: np.ndarray  # the share of its rows that had each of them
    borrows: bool  # whether it is the surer one even where none is known, from their other rows


class SeveralTargets(NamedTuple):
    """A fitted model of them all."""

    marginals: list[FittedState]
    conditionals: list[Conditional | None]
    correlation: np.ndarray  # of the marginal models' held-out errors
    gapped: np.ndarray  # the training rows that lack a target: their inputs, then the targets

    @property
    def fields(self) -> list[Field]:
        """Of the inputs."""
        return self.marginals[0].fields

    @property
    def from_frame(self) -> bool:
        """Whether those came as one."""
        return self.marginals[0].from_frame

    @property
    def names(self) -> list[str]:
        """Of the targets."""
        return [it.target_name for it in self.marginals]


def on_own_scales(marginals: Sequence[FittedState], Y: np.ndarray) -> np.ndarray:
    """A value that a scale cannot hold is a gap."""
    with np.errstate(invalid="ignore", divide="ignore"):
        Z = np.transpose([it.mode.gp.warp.apply(y) for it, y in zip(marginals, Y.T, strict=True)])
    return np.where(np.isfinite(Z), Z, np.nan)
