"""Numbers to be learned, with their bounds and priors, wherever they sit in a model.

A model is a pytree. While it is being fitted, some of its nodes are `Hyperparameter`s; `resolved`
leaves only their values, which is what the formulas read. Inference sees them as one flat vector,
and moves their coordinates: the logarithms, or for a "location" the value itself.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.priors import Prior

Tree = TypeVar("Tree")
Unit = Literal[
    "noise", "variance", "share", "slope", "length", "width", "period", "location", "number"
]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hyperparameter:
    """A number or a vector. Its other fields broadcast against `value`.

    typical: its natural size for the data at hand or, for a "location", that of a step.
    column:  the input that it belongs to; the first one, if several share it.
    """

    value: Any
    low: Any = 0.0
    high: Any = np.inf
    prior: Prior | None = None
    free: Any = True
    typical: Any = 1.0
    column: Any = 0
    unit: Unit = field(default="number", metadata={"static": True})


class Flat(NamedTuple):
    """All hyperparameters of a model, with an entry of each array for each of their numbers."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    free: np.ndarray
    typical: np.ndarray
    column: np.ndarray
    unit: np.ndarray

    def of_unit(self, *units: Unit) -> np.ndarray:
        """Which numbers are free and have one of these units."""
        return self.free & np.isin(self.unit, units)


def flat(model: Any) -> Flat:
    """The model's hyperparameters, in the order of the tree."""
    found = _hyperparameters(model) or [Hyperparameter(np.empty(0))]
    return Flat._make(
        np.concatenate([np.full(np.size(h.value), getattr(h, name)) for h in found])
        for name in Flat._fields
    )


def with_values(model: Tree, values: np.ndarray | Array) -> Tree:
    """The model with another `flat(model).value`."""
    nodes, structure = jax.tree.flatten(model, is_hyperparameter)
    start = 0
    for index, node in enumerate(nodes):
        if is_hyperparameter(node):
            stop = start + np.size(node.value)
            nodes[index] = replace(node, value=values[start:stop].reshape(np.shape(node.value)))
            start = stop
    return jax.tree.unflatten(structure, nodes)


def resolved(model: Tree) -> Tree:
    """The model with plain values in place of its hyperparameters."""

    def value_of(node: Any) -> Any:
        return node.value if is_hyperparameter(node) else node

    return jax.tree.map(value_of, model, is_leaf=is_hyperparameter)


def log_prior(model: Any) -> Array:
    """The log density of the coordinates. A hyperparameter without a prior adds nothing."""
    densities = [
        h.prior.log_density(h.value if h.unit == "location" else jnp.log(h.value))
        for h in _hyperparameters(model)
        if h.prior is not None
    ]
    return sum(densities, jnp.zeros(()))


def _hyperparameters(model: Any) -> list[Hyperparameter]:
    return list(filter(is_hyperparameter, jax.tree.leaves(model, is_hyperparameter)))


def is_hyperparameter(node: Any) -> bool:
    """As `is_leaf`, it keeps a map over a model from looking inside them."""
    return isinstance(node, Hyperparameter)
