"""What the user asked of a fit."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from kernels import Kernel

METHODS = ("auto", "exact", "subset", "sparse")


class Settings(NamedTuple):
    """The parameters of `GPRegressor`, which documents them."""

    kernel: Any
    target_transform: str | None
    noise_variance: float | None
    fixed_noise: bool
    method: str
    n_inducing: int | None
    n_restarts: int
    max_iter: int
    search_budget: int
    search_seconds: float | None
    progress: bool
    random_state: Any

    def check(self) -> None:
        """Name the first setting that makes no sense."""

        def whole(value: Any, least: int) -> bool:
            return isinstance(value, Integral) and int(value) >= least

        def positive(value: Any) -> bool:
            return isinstance(value, Real) and 0 < float(value) < np.inf

        noise = self.noise_variance
        rules = {
            "kernel": (
                isinstance(self.kernel, Kernel) or self.kernel in (None, "auto"),
                'a kernel object such as Matern(), "auto" or None',
            ),
            "target_transform": (
                self.target_transform in ("auto", "log", None),
                '"auto", "log" or None',
            ),
            "noise_variance": (
                positive(noise) or noise == 0
                if self.fixed_noise
                else noise is None or positive(noise),
                "a positive number (or zero, if fixed), and must be given if fixed_noise=True",
            ),
            "method": (self.method in METHODS, f"one of {METHODS}"),
            "n_inducing": (
                self.n_inducing is None
                or (whole(self.n_inducing, 1) and self.method in ("auto", "sparse")),
                'a positive integer, with method="sparse" or "auto"',
            ),
            "n_restarts": (whole(self.n_restarts, 0), "an integer of at least 0"),
            "max_iter": (whole(self.max_iter, 1), "a positive integer"),
            "search_budget": (whole(self.search_budget, 1), "a positive integer"),
            "search_seconds": (
                self.search_seconds is None or positive(self.search_seconds),
                "a positive number or None",
            ),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise ValueError(f"{name} must be {expected}; got {getattr(self, name)!r}.")
