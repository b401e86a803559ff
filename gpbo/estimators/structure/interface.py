"""A kernel as it reads one table: a user's own, or one of the defaults."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpbo.core.solvers.state_space import Timeline
from gpbo.core.units import Column
from kernels import Kernel


class Structure(ABC):
    """A fit compares those that may suit its table."""

    @property
    def timeline(self) -> Timeline | None:
        """Where it reads the table as series, to which a fit may then add terms."""
        return None

    @abstractmethod
    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        """The kernel on these inputs, ready to be fitted to a target of this variance."""

    def additions(self, X: Any, y: Any, variance: float) -> list[Kernel]:
        """The terms that a search may add along time."""
        return []


@dataclass(frozen=True)
class AsGiven(Structure):
    """A kernel that a user or a search wrote."""

    kernel: Kernel

    def learnable(self, columns: Sequence[Column], variance: float) -> Kernel:
        return self.kernel.learnable(columns, variance)
