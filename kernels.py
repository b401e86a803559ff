"""Covariance functions: three plain functions for the studies, then kernel objects.

The objects are immutable and combine with `+` and `*`. Each takes `inputs` (names or positions),
starting values in the data's units, and `fixed`, the names of the values to hold. With
r² = Σₖ (xₖ − zₖ)² / ℓₖ², they use the usual length scale ℓ; the `sqexp_*` functions use l = 2ℓ².
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpbo.core import calendar
from gpbo.core.distance import category_effects, distance, safe_sqrt, squared_distance, take_columns
from gpbo.core.groups import factors_at, keys
from gpbo.core.kernel import BaseKernel, Decay, Kernel, Stationary, Value, as_tuples
from gpbo.core.units import Column, parameter, table

__all__ = [
    "Additive",
    "BaseKernel",
    "Calendar",
    "Constant",
    "Cycle",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "RationalQuadratic",
    "Same",
    "Scale",
    "SquaredExponential",
    "Stationary",
    "Step",
    "distance",
    "matern52",
    "parameter",
    "rbf_kernel_matrix",
    "sqexp_cov_function",
    "sqexp_mahalanobis_cov_function",
    "squared_distance",
]

_MAX_HARMONICS = 500


def sqexp_cov_function(X1: ArrayLike, X2: ArrayLike, hyperparams: ArrayLike) -> Array:
    """signal · exp(−‖x − z‖² / l) between rows, for hyperparams = (noise, signal, l)."""
    hyperparams = _of_length(hyperparams, 3, "noise, signal and one length scale")
    return _sqexp(X1, X2, signal=hyperparams[1], scale=hyperparams[2])


def sqexp_mahalanobis_cov_function(X1: ArrayLike, X2: ArrayLike, hyperparams: ArrayLike) -> Array:
    """signal · exp(−Σₖ (xₖ − zₖ)² / lₖ) between rows, for (noise, signal, l₁, ..., l_d)."""
    d = jnp.asarray(X1).shape[-1]
    hyperparams = _of_length(hyperparams, 2 + d, f"noise, signal and {d} length scales")
    return _sqexp(X1, X2, signal=hyperparams[1], scale=hyperparams[2:])


def rbf_kernel_matrix(Xs: ArrayLike, Zs: ArrayLike, gamma: ArrayLike) -> Array:
    """exp(−γ‖x − z‖²) between the columns of Xs, (d, m), and of Zs, (d, n)."""
    Xs, Zs = jnp.asarray(Xs), jnp.asarray(Zs)
    if Xs.ndim != 2 or Zs.ndim != 2 or len(Xs) != len(Zs):
        raise ValueError(
            f"Points are columns: Xs and Zs must be (d, m) and (d, n); got {Xs.shape} and "
            f"{Zs.shape}. Is one of them transposed?"
        )
    return jnp.exp(-jnp.asarray(gamma, float) * squared_distance(Xs.T, Zs.T))


class SquaredExponential(Stationary, built_in=True):
    """variance · exp(−r² / 2): infinitely smooth functions."""

    def correlation(self, squared_distance: Array) -> Array:
        return jnp.exp(-0.5 * squared_distance)


class Matern(Stationary, built_in=True):
    """Functions that are rough (nu=0.5), once (1.5) or twice (2.5) differentiable."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"Matern takes nu=0.5, 1.5 or 2.5; got {self.nu!r}.")

    def correlation(self, squared_distance: Array) -> Array:
        if self.nu == 2.5:
            return matern52(squared_distance)
        r = safe_sqrt(2 * self.nu * squared_distance)
        return jnp.exp(-r) if self.nu == 0.5 else (1 + r) * jnp.exp(-r)

    def decay(self) -> Decay | None:
        if self.bound_levels != (0,):
            return None
        coefficients = (1, 1, 2 / 3)[: int(self.nu + 0.5)]
        return Decay(self.variance, self.length_scale, (2 * self.nu) ** 0.5, coefficients)


class RationalQuadratic(Stationary, built_in=True):
    """variance · (1 + r² / 2α)^−α: a mixture of length scales, the wider the smaller α is."""

    alpha: Value = parameter()

    def correlation(self, squared_distance: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(squared_distance / (2 * self.alpha)))


class Periodic(BaseKernel, built_in=True):
    """variance · exp(−2 Σₖ sin²(π (xₖ − zₖ) / periodₖ) / ℓ²), on numeric inputs.

    Its length scale has no unit: it sets how much detail one cycle holds.
    """

    takes_categories = False

    variance: Value = parameter("variance")
    length_scale: Value = parameter()
    period: Value = parameter("period")

    def covariance(self, X1: Array, X2: Array) -> Array:
        # A squared exponential between points on circles: valid for any number of inputs.
        origin = jax.lax.stop_gradient(X1[:1])

        def on_circles(X: Array) -> Array:
            angle = 2 * jnp.pi * (X - origin) / self.period
            return jnp.hstack([jnp.cos(angle), jnp.sin(angle)])

        chord = squared_distance(on_circles(X1), on_circles(X2), self.length_scale)
        return self.variance * jnp.exp(-0.5 * chord)

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), self.variance)


class Cycle(BaseKernel, built_in=True):
    """variance · Σⱼ wⱼ cos(2πj (x − z) / period), for j up to `harmonics`, on one numeric input.

    The weights sum to 1 and fall as j^−smoothness: 0 allows spikes, 2 steps, and 8 only a sine.
    """

    takes_categories = False

    variance: Value = parameter("variance")
    smoothness: Value = parameter(typical=2.0)
    period: Value = parameter("period")
    harmonics: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_harmonics(self)

    def bound(self, columns: Sequence[Column]) -> Self:
        return _on_one_input(super().bound(columns))

    def covariance(self, X1: Array, X2: Array) -> Array:
        return (self._waves(X1) * jnp.tile(self.variances(), 2)) @ self._waves(X2).T

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), self.variance)

    def n_features(self) -> int:
        return 2 * self.harmonics

    def features(self, X: Array) -> Array:
        return self._waves(self.chosen_inputs(X)) * jnp.tile(safe_sqrt(self.variances()), 2)

    def variances(self) -> Array:
        """Of each harmonic."""
        weights = np.arange(1.0, self.harmonics + 1) ** -self.smoothness
        return self.variance * weights / weights.sum()

    def _waves(self, x: Array) -> Array:
        orders = np.arange(1.0, self.harmonics + 1)
        period = jnp.asarray(self.period)
        phase = jnp.fmod(x, period) / period  # a remainder is exact, however far x is from zero
        angles = 2 * jnp.pi * orders * phase
        return jnp.hstack([jnp.cos(angles), jnp.sin(angles)])


class Step(BaseKernel, built_in=True):
    """variance between rows that lie beyond `at` in all its inputs: a jump of unknown size."""

    takes_categories = False

    variance: Value = parameter("variance")
    at: Value = parameter("location")

    def covariance(self, X1: Array, X2: Array) -> Array:
        return self._beyond(X1) @ self._beyond(X2).T

    def n_features(self) -> int:
        return 1

    def features(self, X: Array) -> Array:
        return self._beyond(self.chosen_inputs(X))

    def _beyond(self, X: Array) -> Array:
        return safe_sqrt(jnp.asarray(self.variance)) * jnp.greater(X, self.at).all(
            axis=1, keepdims=True
        )


class Calendar(BaseKernel, built_in=True):
    """variance between dates that are the same one of `days`: an effect of unknown size for each.

    Days are named like "25 December", "Easter - 2" or "last Friday of each month". `per` says what
    a date stands for: its "day" or "month", or the "week starting" or "week ending" with it.
    """

    takes_categories = False

    variance: Value = parameter("variance")
    days: Any = table()
    per: str = "day"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per not in calendar.PERIODS or self.days is None or not len(self.days):
            raise ValueError(f"Calendar takes a list of days, and per= one of {calendar.PERIODS}.")
        names = [self.days] if isinstance(self.days, str) else self.days
        object.__setattr__(self, "days", calendar.rules_of(names))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"days": tuple(calendar.names_of(self.days))}

    def bound(self, columns: Sequence[Column]) -> Self:
        return _on_one_input(super().bound(columns))

    def matrix(self, X1: Array, X2: Array) -> Array:
        return self.features(X1) @ self.features(X2).T

    def diagonal(self, X: Array) -> Array:
        return jnp.sum(self.features(X) ** 2, axis=1)

    def n_features(self) -> int:
        return len(self.days)

    def features(self, X: Array) -> Array:
        dates, rules = jnp.asarray(self.chosen_inputs(X))[:, 0], jnp.asarray(self.days)
        return safe_sqrt(jnp.asarray(self.variance)) * calendar.indicators(dates, rules, self.per)


class Scale(BaseKernel, built_in=True):
    """s(x) s(z), where s is given for each group of rows: as a factor, it sizes their functions.

    `groups` lists each one's values of the inputs, with categories as their codes. `factors` has
    an s for each, and a last one for any other group.
    """

    groups: Any = table()
    factors: Any = table()

    def __post_init__(self) -> None:
        super().__post_init__()
        groups, factors = np.array(self.groups, float), np.array(self.factors, float)
        if groups.ndim != 2 or factors.shape != (len(groups) + 1,):
            raise ValueError("Scale takes a row of labels for each group, and one factor more.")
        order = np.argsort(keys(groups))
        object.__setattr__(self, "groups", as_tuples(groups[order].tolist()))
        object.__setattr__(self, "factors", as_tuples(factors[np.r_[order, -1]].tolist()))

    def variance_shares(self) -> list[float | None]:
        return [None]

    def matrix(self, X1: Array, X2: Array) -> Array:
        return self.features(X1) * self.features(X2).T

    def diagonal(self, X: Array) -> Array:
        return self.features(X)[:, 0] ** 2

    def n_features(self) -> int:
        return 1

    def features(self, X: Array) -> Array:
        given = map(jnp.asarray, (self.chosen_inputs(X), self.groups, self.factors))
        return factors_at(*given)[:, None]

    def __repr__(self) -> str:
        return f"Scale(inputs={self.inputs!r}, for {len(self.groups)} groups)"


class Same(BaseKernel, built_in=True):
    """1 between rows that agree in all its inputs, else 0: as a factor, a function per group."""

    is_indicator = True

    def variance_shares(self) -> list[float | None]:
        return [None]

    def matrix(self, X1: Array, X2: Array) -> Array:
        A, B = self.chosen_inputs(X1), self.chosen_inputs(X2)
        return jnp.all(A[:, None] == B[None], axis=2).astype(X1.dtype)

    def diagonal(self, X: Array) -> Array:
        return jnp.ones(len(X))


class Linear(BaseKernel, built_in=True):
    """Σₖ varianceₖ (xₖ − centerₖ)(zₖ − centerₖ): planes through the center, by default the mean."""

    variance: Value = parameter("slope")
    center: Value = parameter("location")

    def covariance(self, X1: Array, X2: Array) -> Array:
        return (self.variance * (X1 - self.center)) @ (X2 - self.center).T

    def n_features(self) -> int:
        return 0 if any(self.bound_levels) else len(self.bound_levels)

    def features(self, X: Array) -> Array:
        offsets = self.chosen_inputs(X) - jnp.asarray(self.center)
        return safe_sqrt(jnp.asarray(self.variance)) * offsets


class Additive(BaseKernel, built_in=True):
    """Σₖ varianceₖ · a curve in input k alone, or an effect for each of its categories.

    A curve is a sum of `harmonics` cosines of θ = arccot((x − center) / width), so it bends where
    the data are and levels off beyond them. A higher `smoothness` damps the later ones more.
    """

    variance: Value = parameter("share")
    smoothness: Value = parameter()
    center: Value = parameter("location")
    width: Value = parameter("width", typical=1.5)
    harmonics: int = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_harmonics(self)

    def matrix(self, X1: Array, X2: Array) -> Array:
        A, B = self.chosen_inputs(X1), self.chosen_inputs(X2)
        variances, weights = self._variances()
        curves = (self._cosines(A) * weights) @ self._cosines(B).T
        return curves + category_effects(A, B, variances, self.bound_levels)

    def diagonal(self, X: Array) -> Array:
        variances, weights = self._variances()
        curves = self._cosines(self.chosen_inputs(X)) ** 2 @ weights
        return curves + variances[np.flatnonzero(self.bound_levels)].sum()

    def n_features(self) -> int:
        return 0 if any(self.bound_levels) else self.harmonics * len(self.bound_levels)

    def features(self, X: Array) -> Array:
        return safe_sqrt(self._variances()[1]) * self._cosines(self.chosen_inputs(X))

    def _variances(self) -> tuple[Array, Array]:
        """Of each input, and of each of the cosines. Their spectrum is a Matérn 3/2's."""
        variances = jnp.broadcast_to(jnp.asarray(self.variance), len(self.bound_levels))
        spectrum = (1 + (np.arange(1.0, self.harmonics + 1) * self.smoothness) ** 2 / 3) ** -2
        numeric = variances[self._numeric()]
        return variances, jnp.outer(2 * spectrum / spectrum.sum(), numeric).ravel()

    def _cosines(self, X: Array) -> Array:
        """By Chebyshev's recurrence, cos (k + 1)θ = 2 cos θ cos kθ − cos (k − 1)θ, for speed."""
        offset = X - jnp.asarray(self.center)
        first = take_columns(offset / jnp.hypot(offset, jnp.asarray(self.width)), self._numeric())

        def step(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            return (pair[1], 2 * first * pair[1] - pair[0]), pair[1]

        cosines = jax.lax.scan(step, (jnp.ones_like(first), first), length=self.harmonics)[1]
        return cosines.swapaxes(0, 1).reshape(len(X), self.harmonics * first.shape[1])

    def _numeric(self) -> np.ndarray:
        return np.flatnonzero(np.equal(self.bound_levels, 0))


class Constant(BaseKernel, built_in=True):
    """The same covariance between all points: an unknown offset."""

    variance: Value = parameter("variance")

    def covariance(self, X1: Array, X2: Array) -> Array:
        return jnp.full((len(X1), len(X2)), self.variance)

    def n_features(self) -> int:
        return 1

    def features(self, X: Array) -> Array:
        return jnp.full((len(X), 1), safe_sqrt(jnp.asarray(self.variance)))


@jax.custom_jvp
def matern52(squared_distance: Array) -> Array:
    """The Matérn 5/2 correlation at a squared, scaled distance."""
    r = safe_sqrt(5 * squared_distance)
    return (1 + r + r**2 / 3) * jnp.exp(-r)


@matern52.defjvp
def _matern52_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The square root cancels out of the slope, which keeps the curvature at zero right."""
    r = safe_sqrt(5 * primals[0])
    decay = jnp.exp(-r)
    return (1 + r + r**2 / 3) * decay, -5 / 6 * (1 + r) * decay * tangents[0]


def _on_one_input(kernel: Any) -> Any:
    if len(kernel.bound_columns) > 1:
        raise ValueError(f"{kernel!r} follows one input. Name it, as in inputs=['date'].")
    return kernel


def _check_harmonics(kernel: Cycle | Additive) -> None:
    count, kind = kernel.harmonics, type(kernel).__name__
    if not isinstance(count, Integral) or not 1 <= count <= _MAX_HARMONICS:
        raise ValueError(f"{kind} takes 1 to {_MAX_HARMONICS} harmonics; got {count!r}.")


def _sqexp(X1: ArrayLike, X2: ArrayLike, signal: Array, scale: Array) -> Array:
    # With the signal inside the exponent, the gradient holds one n × n array fewer.
    return jnp.exp(jnp.log(signal) - squared_distance(X1, X2, jnp.sqrt(scale)))


def _of_length(hyperparams: ArrayLike, length: int, meaning: str) -> Array:
    hyperparams = jnp.asarray(hyperparams, float)
    if hyperparams.shape != (length,):
        raise ValueError(
            f"This kernel takes a vector of {length} hyperparameters ({meaning}); "
            f"got shape {hyperparams.shape}."
        )
    return hyperparams
