"""Kernel expressions: sums and products of base kernels, and their vector of parameters.

A kernel is an immutable tree whose leaves hold the parameters, in the units of the data.
`bind` ties it to a table's columns and gives every parameter a value. Compiled code takes a
bound kernel as its `structure()` and its `values()`, so new values cost no compilation.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpbo.core.parameters import Column, Parameter, plain_columns

if TYPE_CHECKING:
    from gpbo.core.kernel_base import BaseKernel


class Kernel:
    """A covariance function. Combine with `+` and `*`; subclass `BaseKernel` for a new one."""

    def matrix(self, X1: Array, X2: Array) -> Array:
        """The (n1, n2) covariance of a bound kernel."""
        raise NotImplementedError

    def diagonal(self, X: Array) -> Array:
        """The (n,) prior variance of a bound kernel."""
        raise NotImplementedError

    def leaves(self) -> list["BaseKernel"]:
        """The base kernels, from left to right."""
        raise NotImplementedError

    def with_leaves(self, leaves: Iterator["Kernel"]) -> "Kernel":
        """The same expression around other leaves."""
        return next(leaves)

    def terms(self) -> list["Kernel"]:
        """The kernels whose sum this is."""
        return [self]

    def variance_shares(self) -> list[float | None]:
        """Each leaf's starting share of the target's variance; None for a unitless factor."""
        return [1.0]

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def parameters(self, columns: Sequence[Column], variance: float = 1.0) -> list[Parameter]:
        """Every number of the kernel, for these inputs and a target of this variance."""
        shares = self.variance_shares()
        return [
            entry
            for index, (leaf, share) in enumerate(zip(self.leaves(), shares, strict=True))
            for entry in leaf.own_parameters(index, columns, share * variance if share else 1.0)
        ]

    def bind(self, columns: Sequence[Column], variance: float = 1.0) -> "Kernel":
        """The kernel tied to these inputs, with starting values where none were given."""
        entries = self.parameters(columns, variance)
        return self.with_leaves(
            leaf.bound(columns, [entry for entry in entries if entry.leaf == index])
            for index, leaf in enumerate(self.leaves())
        )

    def values(self) -> np.ndarray:
        """A bound kernel's numbers, fixed ones included, in the order of `parameters`."""
        values = [getattr(leaf, name) for leaf in self.leaves() for name in leaf.units()]
        return np.hstack([np.empty(0), *values])

    def with_values(self, values: np.ndarray | Array) -> "Kernel":
        """A bound kernel with other `values()`."""
        leaves, start = [], 0
        for leaf in self.leaves():
            changes = {}
            for name in leaf.units():
                shape = np.shape(getattr(leaf, name))
                stop = start + (shape[0] if shape else 1)
                changes[name], start = _frozen(values[start:stop].reshape(shape)), stop
            leaves.append(leaf.changed(**changes))
        return self.with_leaves(iter(leaves))

    def structure(self) -> "Kernel":
        """A bound kernel without its values: equal for all kernels that can share compiled code."""
        return self.with_values(np.ones_like(self.values()))

    def hyperparam_names(self, d: int) -> list[str]:
        """What each entry of the `cov_func` vector is, for d inputs."""
        columns = plain_columns(d)
        entries = self.parameters(columns)
        labels = self.labels(entries, columns)
        return ["noise_variance"] + [
            label for label, entry in zip(labels, entries, strict=True) if not entry.fixed
        ]

    def initial_hyperparams(self, d: int) -> np.ndarray:
        """A starting `cov_func` vector for d standardized inputs and a standardized target."""
        entries = self.parameters(plain_columns(d))
        return np.array([0.1] + [entry.value for entry in entries if not entry.fixed])

    def __call__(self, X1: ArrayLike, X2: ArrayLike, hyperparams: ArrayLike) -> Array:
        """The kernel as a `cov_func` of gp.py: the vector is the noise, then the free values."""
        X1, X2, hyperparams = (jnp.asarray(array, float) for array in (X1, X2, hyperparams))
        if X1.ndim != 2 or X1.shape[1:] != X2.shape[1:]:
            raise ValueError(
                f"X1 and X2 must be (n1, d) and (n2, d); got {X1.shape} and {X2.shape}."
            )
        columns = plain_columns(X1.shape[1])
        free = np.flatnonzero([not entry.fixed for entry in self.parameters(columns)])
        if hyperparams.shape != (1 + len(free),):
            raise ValueError(
                f"{self!r} takes {1 + len(free)} hyperparameters, "
                f"{self.hyperparam_names(len(columns))}; got shape {hyperparams.shape}."
            )
        bound = self.bind(columns)
        values = jnp.asarray(bound.values()).at[free].set(hyperparams[1:])
        return bound.with_values(values).matrix(X1, X2)

    def labels(self, entries: Sequence[Parameter], columns: Sequence[Column]) -> list[str]:
        """A unique name for each parameter, such as `Matern.length_scale[dose]`."""
        kinds = [type(leaf).__name__ for leaf in self.leaves()]
        owners = [
            kind + (str(kinds[: index + 1].count(kind)) if kinds.count(kind) > 1 else "")
            for index, kind in enumerate(kinds)
        ]
        return [
            f"{owners[entry.leaf]}.{entry.name}"
            + ("" if entry.column is None else f"[{columns[entry.column].name}]")
            for entry in entries
        ]


@dataclass(frozen=True, repr=False)
class Combination(Kernel):
    """Two or more kernels under one operator."""

    parts: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Kernel:
        """The combination without nesting, so that (a + b) + c equals a + (b + c)."""
        parts = [part for k in kernels for part in (k.parts if isinstance(k, cls) else [k])]
        return cls(tuple(parts)) if len(parts) > 1 else parts[0]

    def leaves(self) -> list["BaseKernel"]:
        return [leaf for part in self.parts for leaf in part.leaves()]

    def with_leaves(self, leaves: Iterator[Kernel]) -> Kernel:
        return self.of(*[part.with_leaves(leaves) for part in self.parts])


class Sum(Combination):
    """The covariance of a sum of independent functions."""

    def matrix(self, X1: Array, X2: Array) -> Array:
        return functools.reduce(operator.add, (part.matrix(X1, X2) for part in self.parts))

    def diagonal(self, X: Array) -> Array:
        return functools.reduce(operator.add, (part.diagonal(X) for part in self.parts))

    def terms(self) -> list[Kernel]:
        return list(self.parts)

    def variance_shares(self) -> list[float | None]:
        shares = [share for part in self.parts for share in part.variance_shares()]
        return [share and share / len(self.parts) for share in shares]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(Combination):
    """Two points are alike where every factor says so. The first one carries the target's unit."""

    def matrix(self, X1: Array, X2: Array) -> Array:
        return functools.reduce(operator.mul, (part.matrix(X1, X2) for part in self.parts))

    def diagonal(self, X: Array) -> Array:
        return functools.reduce(operator.mul, (part.diagonal(X) for part in self.parts))

    def variance_shares(self) -> list[float | None]:
        first = self.parts[0].variance_shares()
        return first + [None] * (len(self.leaves()) - len(first))

    def __repr__(self) -> str:
        return " * ".join(f"({p!r})" if isinstance(p, Sum) else repr(p) for p in self.parts)


def _frozen(values: np.ndarray | Array) -> float | tuple[float, ...] | Array:
    """NumPy values become hashable Python ones; JAX's are being traced, and stay as they are."""
    if not isinstance(values, np.ndarray):
        return values
    return tuple(values.tolist()) if values.ndim else float(values)
