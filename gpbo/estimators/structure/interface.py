"""A kernel as it reads one table: a user's own, or one of the defaults."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpbo.core.groups import GroupFactors
from gpbo.core.solvers.state_space import Timeline
from gpbo.core.units import Column
from gpbo.estimators.structure.target import Target
from kernels import Kernel


class Structure(ABC):
    """A fit compares those that may suit its table."""

    @property
    def timeline(self) -> Timeline | None:
        """Where it reads the table as series, to which a fit may then add terms."""
        return None

    @property
    def cycles(self) -> list[tuple[int, float]]:
        """Each one's input and period."""
        return []

    @property
    def noise_scale(self) -> GroupFactors | None:
        """Where groups of rows differ in size."""
        return None

    def on_scale(self, target: Target) -> "Structure":
        """With whatever depends on the modelled scale."""
        return self

    @abstractmethod
    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        """The kernel on these inputs, ready to be fitted to a target of this variance."""

    def step_at(self, time: float, variance: float) -> Kernel:
        """The term for a change point, where it has a `timeline`."""
        raise NotImplementedError

    def additions(self, X: Any, y: Any, variance: float) -> list[Kernel]:
        """The terms that a search may add along time."""
        return []


@dataclass(frozen=True)
class AsGiven(Structure):
    """A kernel that a user or a search wrote."""

    kernel: Kernel

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        return self.kernel.learnable(columns, variance)
