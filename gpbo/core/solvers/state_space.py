"""A kernel as a state that moves along time, so that far-apart rows meet only through that state.

Rows are in order of series, then time. A boundary is a place in that order, given as a row. For
a row x after the boundary b, which is after the boundary a, which is after the row z,

    k(x, z) = L(x, b) · A(b, a) · R(a, z)ᵀ

    S  the size of the state
    L  (rows, S) how rows read the state at a boundary before them
    A  (S, S)    how the state moves from one boundary to a later one
    R  (rows, S) how rows write to the state at a boundary after them

Features are a state that stands still, a Matérn is one that decays, and an indicator is one that
is lost when the series changes. A sum stacks states, and a product multiplies them out. Any other
kernel is carried by inducing points Z, as the features K(x, Z) Kzz^−½.
"""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from gpbo.core.hyperparameters import resolved
from gpbo.core.kernel import BaseKernel, Combination, Decay, Kernel, Product, Sum
from gpbo.core.solvers.inducing import factorize_points


class Timeline(NamedTuple):
    """The column that holds the time, and those that tell series apart."""

    time: int
    series: tuple[int, ...] = ()

    def order(self, X: np.ndarray) -> np.ndarray:
        """The positions that sort rows by series, then time. Ties keep their order."""
        return np.lexsort([X[:, k] for k in (self.time, *reversed(self.series))])


class Links(NamedTuple):
    """How the rows between two boundaries are tied to the state at both."""

    L: Array
    A: Array
    R: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StateSpace:
    """A kernel's state: that of each term in turn, then a number for each inducing point."""

    kernel: Kernel
    timeline: Timeline = field(metadata={"static": True})
    Z: Any
    whitener: Any  # Kzz^−½, of all that the points carry

    @classmethod
    def of(cls, kernel: Kernel, timeline: Timeline, Z: Any) -> Self:
        """For a resolved kernel. The points are dropped if it has no need of them."""
        kernel = kernel.expanded()
        if (carried := _split(kernel, timeline)[1]) is None:
            return cls(kernel, timeline, Z[:0], np.empty((0, 0)))
        if not len(Z):
            raise ValueError(
                "Some terms of the kernel have no state along time: give inducing points Z."
            )
        return cls(kernel, timeline, Z, factorize_points(carried, Z)[1])

    @property
    def size(self) -> int:
        """S."""
        return state_size(self.kernel, self.timeline) + len(self.Z)

    def links(self, X: Array, start: Array, end: Array) -> Links:
        """For rows X that lie between the boundaries `start` and `end`."""
        exact, carried = _split(self.kernel, self.timeline)
        parts = [] if exact is None else [_links(exact, X, start, end)]
        if carried is not None:
            parts.append(_still(carried.matrix(X, self.Z) @ self.whitener.T))
        return _stacked(parts)

    def of_term(self, term: Kernel) -> tuple[Self, np.ndarray]:
        """The state of one term or a sum of some, in order, and where it lies in the whole."""
        terms = self.kernel.terms()
        edges = np.cumsum([0] + [state_size(other, self.timeline) for other in terms])
        found = [[_are_equal(it, other) for other in terms].index(True) for it in term.terms()]
        n_points = 0 if carried_by_points(term, self.timeline) is None else len(self.Z)
        own = [np.arange(edges[index], edges[index + 1]) for index in found]
        places = np.concatenate([*own, edges[-1] + np.arange(n_points)])
        return replace(self, kernel=term), places


def timeline_of(kernel: Kernel) -> Timeline | None:
    """The input along which most of a bound kernel is Markov, with its finest series; or None."""
    candidates = [
        timeline
        for factors in _multiplied_out(resolved(kernel).expanded())
        for leaf in factors
        if leaf.decay()
        and _has_state(factors, timeline := Timeline(leaf.bound_columns[0], _groups(factors)))
    ]
    if not candidates:
        return None
    [(time, _)] = Counter(candidate.time for candidate in candidates).most_common(1)
    return max((c for c in candidates if c.time == time), key=lambda c: len(c.series))


def carried_by_points(kernel: Kernel, timeline: Timeline) -> Kernel | None:
    """The part of a bound kernel that needs inducing points; None if the solver is exact."""
    return _split(resolved(kernel).expanded(), timeline)[1]


def state_size(kernel: Kernel, timeline: Timeline) -> int:
    """The size of a bound kernel's state, to which each inducing point adds one."""
    exact = _split(resolved(kernel).expanded(), timeline)[0]
    return 0 if exact is None else _size(exact)


def _split(kernel: Kernel, timeline: Timeline) -> tuple[Kernel | None, Kernel | None]:
    """The part that has a state of its own, and the rest."""
    exact: list[Kernel] = []
    carried: list[Kernel] = []
    for term in kernel.terms():
        products = _multiplied_out(term)
        verdicts = [_has_state(factors, timeline) for factors in products]
        # A term that stays whole computes its common factors once.
        pieces = [term] if len(set(verdicts)) == 1 else [Product.of(*p) for p in products]
        for piece, has_state in zip(pieces, verdicts, strict=False):
            (exact if has_state else carried).append(piece)
    return Sum.of(*exact) if exact else None, Sum.of(*carried) if carried else None


def _multiplied_out(kernel: Kernel) -> list[list[BaseKernel]]:
    """The kernel as a sum of products of leaves."""
    if not isinstance(kernel, Combination):
        return [kernel.leaves()]
    parts = [_multiplied_out(part) for part in kernel.parts]
    if isinstance(kernel, Sum):
        return list(itertools.chain(*parts))
    return [list(itertools.chain(*choice)) for choice in itertools.product(*parts)]


def _has_state(factors: list[BaseKernel], timeline: Timeline) -> bool:
    """Whether a product's groups are runs of the sorted rows, in time order if it decays."""
    # A user's subclass inherits its parent's form, but need not keep its covariance.
    if not all(leaf.is_built_in() and _size(leaf) for leaf in factors):
        return False
    decays = [leaf.bound_columns[0] for leaf in factors if leaf.decay()]
    groups = _groups(factors)
    runs = timeline.series if decays else timeline.series[: len(groups)]
    return set(groups) == set(runs) and set(decays) <= {timeline.time}


def _groups(factors: list[BaseKernel]) -> tuple[int, ...]:
    """The columns in which two rows must agree for the product to link them."""
    return tuple(dict.fromkeys(k for f in factors if f.is_indicator for k in f.bound_columns))


def _size(kernel: Kernel) -> int:
    if isinstance(kernel, Combination):
        return (sum if isinstance(kernel, Sum) else math.prod)(map(_size, kernel.parts))
    [leaf] = kernel.leaves()
    if decay := leaf.decay():
        return len(decay.coefficients)
    return 1 if leaf.is_indicator else leaf.n_features()


def _links(kernel: Kernel, X: Array, start: Array, end: Array) -> Links:
    if isinstance(kernel, Combination):
        parts = [_links(part, X, start, end) for part in kernel.parts]
        return _stacked(parts) if isinstance(kernel, Sum) else functools.reduce(_times, parts)
    [leaf], first, last = kernel.leaves(), start[None], end[None]
    if leaf.is_indicator:
        return Links(leaf.matrix(X, first), leaf.matrix(last, first), leaf.matrix(X, last))
    if decay := leaf.decay():
        return _decaying(decay, *(leaf.chosen_inputs(rows) for rows in (X, first, last)))
    return _still(leaf.features(X))


def _still(features: Array) -> Links:
    return Links(features, jnp.eye(features.shape[1]), features)


def _decaying(decay: Decay, times: Array, start: Array, end: Array) -> Links:
    """A holds e^−r rʲ / j! on its j-th upper diagonal, so that A(r) A(s) = A(r + s).

    L is A's first row, and R is A times the coefficients.
    """
    size, n = len(decay.coefficients), len(times)
    # A lag is negative only where nothing reads the result.
    lags = jnp.abs(jnp.vstack([times - start, end - times, end - start]))
    r = decay.rate * lags / jnp.asarray(decay.length_scale)
    diagonals = jnp.exp(-r) * jnp.hstack([r**j / math.factorial(j) for j in range(size)])
    shifts = np.array([np.eye(size, k=j) for j in range(size)])
    since_start, until_end, across = jnp.split(diagonals, [n, 2 * n])
    R = decay.variance * until_end @ (shifts @ decay.coefficients)
    return Links(since_start, jnp.tensordot(across[0], shifts, 1), R)


def _stacked(parts: list[Links]) -> Links:
    L, A, R = zip(*parts, strict=True)
    return Links(jnp.hstack(L), block_diag(*A), jnp.hstack(R))


def _times(a: Links, b: Links) -> Links:
    if 1 in (len(a.A), len(b.A)):  # the same, but far quicker to compile
        return Links._make(map(jnp.multiply, a, b))
    by_row = jax.vmap(jnp.kron)
    return Links(by_row(a.L, b.L), jnp.kron(a.A, b.A), by_row(a.R, b.R))


def _are_equal(a: Kernel, b: Kernel) -> bool:
    structures: list[Any] = [jax.tree.structure(kernel) for kernel in (a, b)]
    return structures[0] == structures[1] and jax.tree.all(jax.tree.map(np.array_equal, a, b))
