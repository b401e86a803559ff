"""The tuner's policy for its GP: which results it sees, and when and how its MAP is refitted.

Data are padded to 64, 128, 256, ... rows, so a study of n trials compiles about log n times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from gpbo.core.hyperparameters import flat, with_values
from gpbo.core.inference import Optimum, maximize
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.linalg import namespace, padded_size
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.core.solvers.exact import Exact
from gpbo.tuning.context import Context
from gpbo.tuning.goal import Goal
from gpbo.tuning.model.in_context import LEAD, NO_TERMS, TRIAL, Terms
from gpbo.tuning.model.prior import SEARCHING, Hyperpriors, prior_gp
from gpbo.tuning.model.values import Units, cap_outliers, extended
from gpbo.tuning.space.descriptors import Descriptors
from gpbo.tuning.space.encoding import Space

SMALLEST_SIZE = 64
MAX_FITTED = 256  # results that the hyperparameters are fitted to
MAX_CONDITIONED = 1000  # results that the posterior is conditioned on

# A warm start tracks one optimum cheaply; an occasional cold one can find a better one.
WARM_EVERY, COLD_EVERY = 2, 10  # results
WARM_STEPS, COLD_STEPS, FIRST_STEPS = 10, 26, 90
TOLERANCE = 3e-5
LIKENESS, LIKENESS_STD = 1.0, 0.5  # the slope that a search expects on an earlier study's forecast


@contextmanager
def tuner_settings() -> Iterator[None]:
    """Float64 on one core of the CPU, which leaves the user's own models and GPU as they were."""
    try:
        device = jax.devices("cpu")[0]
    except RuntimeError:  # as under JAX_PLATFORMS=cuda
        device = None
    with float64(), blas_threads(), jax.default_device(device):
        yield


class Extent(NamedTuple):
    """The box that holds the space and every result, which the model sees as the unit cube.

    So narrowing a range changes where the search may go, and not the model. A table's numbers are
    spread by their quantiles: where its rows crowd, its maker expected small changes to matter.
    """

    origin: np.ndarray
    width: np.ndarray
    descriptors: Descriptors
    quantiles: np.ndarray | None = None

    @classmethod
    def of(cls, space: Space, X: np.ndarray) -> "Extent":
        """Options keep their codes, and a label is the same for every row."""
        is_number = space.n_options == 0
        low, high = X.min(axis=0, initial=0.0), np.vstack([X, space.tops]).max(axis=0)
        width = np.where(is_number & (high > low), high - low, 1.0)
        width = np.where(space.is_label, np.inf, width)
        return cls(np.where(is_number, low, 0.0), width, space.descriptors, space.quantiles)

    def points(self, rows: Any) -> Any:
        """Rows as the kernel reads them, in NumPy or in JAX."""
        if self.quantiles is not None:
            low, high = self.quantiles[:, :-1], self.quantiles[:, 1:]
            shares = ((rows[..., None] - low) / (high - low)).clip(0, 1).mean(axis=-1)
            rows = shares + (rows - rows.clip(low[:, 0], high[:, -1]))
        points, (factors, others) = (rows - self.origin) / self.width, self.descriptors
        if not factors:
            return points
        components = [factor.components(points) for factor in factors]
        return namespace(points).hstack([points[:, others], *components])


class Outcome(NamedTuple):
    """How one outcome is modelled. Less of it is better."""

    is_choice: tuple[bool, ...]
    noise_std: float = 0.0  # if it is known
    is_limited: bool = False  # or has a target
    terms: Terms = NO_TERMS
    follows: tuple[int, ...] = ()  # the earlier studies that are of this outcome
    possible: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def over(cls, space: Space, goal: Goal, name: str, context: Context) -> "Outcome":
        """The outcome of this name, at the points of this space."""
        place = goal.names.index(name) if name in goal.names else -1
        return cls(
            choices_of(space),
            goal.noise_std.get(name, 0.0),
            name in goal.limits or name in goal.targets,
            Terms.of(context),
            tuple(k for k, it in enumerate(context.earlier) if it.outcome == place),
            goal.range_of_losses(name),
        )

    def sample(self, points: np.ndarray, ranks: np.ndarray, limit: int, n_best: int) -> np.ndarray:
        """The `representatives`; or whole learning curves, the longest and then the latest."""
        if len(points) <= limit or not self.terms.has_curves:
            return representatives(ranks, limit, n_best)
        tags = points[:, len(self.is_choice) :]
        _, firsts, curve = np.unique(tags[:, TRIAL], return_index=True, return_inverse=True)
        return np.lexsort([-curve, tags[firsts, LEAD][curve]])[:limit]

    def scaled(self, y: np.ndarray) -> tuple[np.ndarray, Units]:
        """The values as u, and the way back."""
        y = y if self.is_limited else cap_outliers(y)  # a cap could take a value across its limit
        units = Units.spanning(y)
        if self.noise_std:  # which holds in the outcome's own units, so there is no warp
            u = units.to_unit(y)
            half = max(units.half * u.std(), self.noise_std / 2)
            units = Units(units.from_unit(u.mean()), half)
        return units.to_unit(y), units

    def problem(
        self, points: np.ndarray, u: np.ndarray, units: Units, priors: Hyperpriors
    ) -> tuple[GP, Rows]:
        """The prior, and the results that its hyperparameters are fitted to."""
        sample = self.sample(points, u, MAX_FITTED, n_best=1)
        rows = Rows.of(points[sample], u[sample])
        if self.noise_std:
            variance = (self.noise_std / 2 / units.half) ** 2
            return prior_gp(self.is_choice, priors, None, variance, self.terms), rows
        return prior_gp(self.is_choice, priors, u[sample], terms=self.terms), rows


class Surrogate(NamedTuple):
    """A GP conditioned on one outcome's results, in warped units."""

    gp: GP
    scales: np.ndarray  # the ARD length scales
    units: Units
    rows: Rows  # in warped units, with the noise as their variance
    conditioned: Conditioned  # of the kernel and the mean alone
    means: np.ndarray  # at every result, of which `rows` may hold only some

    def warped(self, y: np.ndarray) -> np.ndarray:
        """Any values in warped units."""
        return extended(self.gp.warp, self.units.to_unit(y))

    def mean_at(self, points: np.ndarray) -> np.ndarray:
        """The posterior mean."""
        return self.gp.mean + self.conditioned.mean(points) if len(points) else np.empty(0)

    def with_fantasies(self, points: np.ndarray, z: np.ndarray) -> Conditioned:
        """The kriging believer: the posterior if these values were known too."""
        if not len(points):
            return self.conditioned
        rows = _joined(self.rows, Rows.of(points, z, min(self.gp.noise.variance, 1e-6)))
        return Exact(len(self.conditioned.support)).condition(self.conditioned.gp, rows)[0]


class Fitter:
    """Fits a growing set of results again and again, each time starting from the last fit."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._mode: GP
        self._fitted_values = np.empty(0)
        self._count_at_cold_start = 0

    @tuner_settings()
    def fit(self, points: np.ndarray, y: np.ndarray, ranks: np.ndarray, size: int) -> Surrogate:
        """Fit finite values y, padded to `size`. Of very many, those of lowest rank come first."""
        kept = self._outcome.sample(points, ranks, MAX_CONDITIONED, MAX_CONDITIONED // 2)
        u, units = self._outcome.scaled(y)
        if (steps := self._steps_due(y)) is not None:
            prior, rows = self._outcome.problem(points, u, units, SEARCHING)
            self._refit(prior, rows, *steps)
        gp = self._mode.settled()
        gp = gp._replace(warp=gp.warp.calibrated(u, True))

        # Warped here, since a fantasy may lie where no u does.
        means = gp.warp.apply(u)
        rows = Rows.of(points[kept], means[kept], gp.noise.variance)
        for k in self._outcome.follows:
            rows = _joined(rows, _likeness(points[:1], k - self._outcome.terms.n_earlier))
        conditioned, _ = Exact(size).condition(GP(Gaussian(0.0), gp.kernel, mean=gp.mean), rows)
        means[kept] -= gp.noise.variance * np.asarray(conditioned.posterior.alpha)[: len(kept)]
        kernel: Any = self._mode.kernel
        return Surrogate(gp, kernel.scales.value, units, rows, conditioned, means)

    def _steps_due(self, y: np.ndarray) -> tuple[int, int] | None:
        """The optimizer's steps from a warm and a cold start; None if the last fit will do."""
        if y.min() == y.max():  # a fit would conclude that there is nothing to find
            self._fitted_values = y[:0]
            return 0, 0
        n_new = len(y) - len(self._fitted_values)
        corrected = not np.isin(self._fitted_values, y).all()
        if corrected or n_new > len(y) / 3:  # the last fit, if any, says little about these data
            steps = 0, FIRST_STEPS
        elif len(y) - self._count_at_cold_start >= COLD_EVERY:
            steps = WARM_STEPS, COLD_STEPS
        elif n_new >= WARM_EVERY:
            steps = WARM_STEPS, 0
        else:
            return None
        self._fitted_values = y.copy()
        if steps[1]:
            self._count_at_cold_start = len(y)
        return steps

    def _refit(self, prior: GP, rows: Rows, warm: int, cold: int) -> None:
        starts = [(prior, cold)] if cold or not warm else []
        if warm:
            numbers = flat(prior)  # the warp's bounds move with the results
            last = flat(self._mode).value.clip(numbers.low, numbers.high)
            starts.append((with_values(prior, last), warm))
        optima = [optimized(gp, rows, n) for gp, n in starts]
        self._mode = max(optima, key=lambda optimum: optimum.log_posterior).gp


def _joined(rows: Rows, more: Rows) -> Rows:
    return jax.tree.map(lambda *parts: np.concatenate(parts), rows, more)


def _likeness(point: np.ndarray, column: int) -> Rows:
    """The prior on one slope, as a row whose forecast is so large that nothing else counts."""
    point, large = point.copy(), 1e3
    point[0, column] = large
    return Rows.of(point, [large * LIKENESS], (large * LIKENESS_STD) ** 2)


def choices_of(space: Space) -> tuple[bool, ...]:
    """Which coordinates the kernel reads as codes of options."""
    is_choice = (space.n_options[space.descriptors.others] > 0).tolist()
    return (*is_choice, *[False] * space.descriptors.n_components)


def solver_for(rows: Rows) -> Exact:
    """One that pads them to the tuner's ladder of sizes."""
    return Exact(padded_size(len(rows.y), SMALLEST_SIZE))


def optimized(gp: GP, rows: Rows, max_iter: int) -> Optimum:
    """The MAP hyperparameters, as far as so many steps get."""
    return maximize(gp, solver_for(rows), rows, tolerance=TOLERANCE, max_iter=max_iter)


def representatives(values: np.ndarray, limit: int, n_best: int) -> np.ndarray:
    """At most `limit` indices: those of the lowest values, then others evenly spaced in rank."""
    if len(values) <= limit:
        return np.arange(len(values))
    others = np.linspace(n_best, len(values) - 1, limit - n_best).astype(int)
    return np.argsort(values, kind="stable")[np.r_[:n_best, others]]
