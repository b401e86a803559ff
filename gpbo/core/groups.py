"""A factor for each group of rows, such as the series of a long table."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpbo.core.linalg import namespace

_FEW = 1024  # groups: comparing with all is quicker to compile than a bisection


class GroupFactors(NamedTuple):
    """`groups` holds their labels, in the order of their `keys`. Others get the last factor."""

    selector: Any  # (inputs, labels): picks a row's labels
    groups: Any
    factors: Any

    def at(self, X: Any) -> Any:
        """(n,), in NumPy or in JAX."""
        return factors_at(X @ self.selector, self.groups, self.factors)


def keys(labels: Any) -> Any:
    """One number for each row of whole numbers. No two are equal, since π is transcendental."""
    return labels @ np.pi ** np.arange(labels.shape[1])


def factors_at(labels: Any, groups: Any, factors: Any) -> Any:
    """Among many, by the nearest key, which rounding cannot mislead."""
    xp = namespace(labels)
    if xp is not np and len(groups) <= _FEW:
        is_in = functools.reduce(xp.logical_and, map(xp.equal, labels.T[:, :, None], groups.T))
        return is_in @ (factors[:-1] - factors[-1]) + factors[-1]
    known = keys(groups)
    borders = xp.concatenate([(known[:-1] + known[1:]) / 2, xp.full(1, np.inf)])
    nearest = xp.searchsorted(borders, keys(labels))
    return factors[xp.where((groups[nearest] == labels).all(axis=1), nearest, -1)]
