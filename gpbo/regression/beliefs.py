"""Shapes of prior that the default kernels share. Each is a density of a logarithm."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class MayVanish(NamedTuple):
    """A beta prime prior on a term's variance, under which doing without the term costs little."""

    typical: Any
    cost: Any = 0.4  # the nats paid for each e-fold drop

    def log_density(self, coordinates: Array) -> Array:
        above = coordinates - jnp.log(self.typical)
        return jnp.sum(self.cost * above - (1 + self.cost) * jnp.log1p(self.cost * jnp.exp(above)))


class StudentT(NamedTuple):
    """With four degrees of freedom, so that the data can overrule it by orders of magnitude."""

    centre: Any
    spread: Any

    def log_density(self, coordinates: Array) -> Array:
        return -2.5 * jnp.sum(jnp.log1p(((coordinates - self.centre) / self.spread) ** 2 / 4))
