"""What the user asked of a classifier's fit."""

from numbers import Integral
from typing import Any, NamedTuple

from gpbo.regression.settings import require_rules
from kernels import Kernel

METHODS = ("auto", "exact", "sparse")


class ClassifierSettings(NamedTuple):
    """The parameters of `GPClassifier`, which documents them."""

    kernel: Any
    inference: str
    method: str
    n_inducing: int | None
    n_restarts: int
    progress: bool
    random_state: Any

    def check(self) -> None:
        """Name the first setting that makes no sense."""
        points = self.n_inducing
        rules = {
            "kernel": (
                self.kernel is None or isinstance(self.kernel, Kernel),
                "a kernel object such as Matern(), or None",
            ),
            "inference": (
                self.inference in ("auto", "max_likelihood"),
                '"auto" or "max_likelihood"',
            ),
            "method": (self.method in METHODS, f"one of {METHODS}"),
            "n_inducing": (
                points is None
                or (isinstance(points, Integral) and points >= 1 and self.method != "exact"),
                'a positive integer, with method="sparse" or "auto"',
            ),
            "n_restarts": (
                isinstance(self.n_restarts, Integral) and self.n_restarts >= 0,
                "an integer of at least 0",
            ),
        }
        require_rules(self, rules)
