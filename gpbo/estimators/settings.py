"""What the user asked of a fit."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gpbo.core.kernel import Entry
from gpbo.estimators.structure.target import TRANSFORMS
from kernels import Kernel

METHODS = ("auto", "exact", "sparse", "subset", "along time")  # a classifier has the first three


class Settings(NamedTuple):
    """The parameters of either estimator. The defaults switch off what a classifier lacks."""

    kernel: Any
    inference: str
    method: str
    n_inducing: int | None
    n_restarts: int
    progress: bool
    random_state: Any
    noise: str = "constant"
    target_transform: str | None = None
    target_range: Any = None
    noise_variance: float | None = None
    fixed_noise: bool = False
    max_iter: int = 500
    search_budget: int = 1
    search_seconds: float | None = None
    n_jobs: int | None = None

    @property
    def adapts_noise(self) -> bool:
        """Whether the noise may be other than Gaussian and even, and a row an error."""
        return self.noise == "auto" and not self.fixed_noise

    def generator(self) -> np.random.Generator:
        """A new one, seeded from `random_state`."""
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def on_held_scale(self, entries: list[Entry]) -> "Settings":
        """A fixed variance is in the target's own units, which settles its scale and range."""
        held = any(not e.free and e.unit in ("variance", "share", "slope") for e in entries)
        plain = self.target_transform == "auto" and (held or self.fixed_noise)
        if not plain and self.target_transform is not None:
            return self
        stated = None if isinstance(self.target_range, str) else self.target_range
        return self._replace(target_transform=None, target_range=stated)

    def check(self, is_classifier: bool) -> None:
        """Name the first setting that makes no sense."""

        def whole(value: Any, least: int) -> bool:
            return isinstance(value, Integral) and int(value) >= least

        def positive(value: Any) -> bool:
            return isinstance(value, Real) and 0 < float(value) < np.inf

        def is_range(value: Any) -> bool:
            if not isinstance(value, tuple | list) or len(value) != 2:
                return False
            ends = [
                -np.inf if value[0] is None else value[0],
                np.inf if value[1] is None else value[1],
            ]
            return all(isinstance(end, Real) for end in ends) and ends[0] < ends[1]

        noise, methods = self.noise_variance, METHODS[:3] if is_classifier else METHODS
        unnamed = (None,) if is_classifier else ("auto", None)
        rules = {
            "kernel": (
                isinstance(self.kernel, Kernel) or self.kernel in unnamed,
                f"a kernel object such as Matern(), or {' or '.join(map(repr, unnamed))}",
            ),
            "target_transform": (
                self.target_transform in ("auto", None, *TRANSFORMS),
                f'"auto", None or one of {TRANSFORMS}',
            ),
            "target_range": (
                is_range(self.target_range)
                or self.target_range is None
                or str(self.target_range) == "auto",
                '"auto", None, or (low, high) with None for an open end',
            ),
            "inference": (
                self.inference in ("auto", "max_likelihood"),
                '"auto" or "max_likelihood"',
            ),
            "noise": (
                self.noise in ("auto", "constant"),
                '"auto" or "constant"; a number is noise_variance=',
            ),
            "noise_variance": (
                positive(noise) or noise == 0
                if self.fixed_noise
                else noise is None or positive(noise),
                "a positive number (or zero, if fixed), and must be given if fixed_noise=True",
            ),
            "method": (self.method in methods, f"one of {methods}"),
            "n_inducing": (
                self.n_inducing is None
                or (whole(self.n_inducing, 1) and self.method in ("auto", "sparse")),
                'a positive integer, with method="sparse" or "auto"',
            ),
            "n_restarts": (whole(self.n_restarts, 0), "an integer of at least 0"),
            "max_iter": (whole(self.max_iter, 1), "a positive integer"),
            "search_budget": (whole(self.search_budget, 1), "a positive integer"),
            "n_jobs": (
                self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0),
                "None, a number of processes, or -1 for one on each core",
            ),
            "search_seconds": (
                self.search_seconds is None or positive(self.search_seconds),
                "a positive number or None",
            ),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise ValueError(f"{name} must be {expected}; got {getattr(self, name)!r}.")
