"""Gaussian noise on the modelled scale, whose variance may change with the inputs."""

from typing import Any, NamedTuple

from gpbo.core.linalg import namespace

# Of the log variance. A region free to lose all its noise would be interpolated, and trusted.
_MOST_CHANGE = 4.0


class Spread(NamedTuple):
    """How the noise's log variance changes: a weighted sum of simple features.

    Feature j looks at t = x · directions[j]. It rises from 0 to 1 as t goes from starts[j] to
    ends[j] or, if those are equal, is 1 at that value alone, which suits a category. Either way
    the noise stays within what was seen, however far a new point lies.
    """

    directions: Any
    starts: Any
    ends: Any
    centres: Any  # each feature's mean in training
    weights: Any

    def features(self, X: Any) -> Any:
        """(n, features), in NumPy or in JAX."""
        xp = namespace(X)
        past, widths = X @ self.directions.T - self.starts, self.ends - self.starts
        ramps = xp.clip(past / xp.where(widths > 0, widths, 1.0), 0.0, 1.0)
        return xp.where(widths > 0, ramps, past == 0) - self.centres


class Noise(NamedTuple):
    """A variance, the same everywhere unless there is a `spread`."""

    variance: Any
    spread: Spread | None = None

    def at(self, X: Any) -> Any:
        """The (n,) variance at each row."""
        xp = namespace(X)
        if self.spread is None:
            return self.variance * xp.ones(len(X))
        change = self.spread.features(X) @ self.spread.weights
        return self.variance * xp.exp(_MOST_CHANGE * xp.tanh(change / _MOST_CHANGE))
