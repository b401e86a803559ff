"""Priors on hyperparameters. Each is a density of the logarithm, or of a "location" itself."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array


class Prior(Protocol):
    """It must be a pytree."""

    def log_density(self, coordinates: Array) -> Array:
        """Up to a constant."""


class Normal(NamedTuple):
    """Independent normal coordinates, which makes a positive value log-normal."""

    centre: Any
    scale: Any

    def log_density(self, coordinates: Array) -> Array:
        return -0.5 * jnp.sum(((coordinates - self.centre) / self.scale) ** 2)


class StudentT(NamedTuple):
    """With four degrees of freedom, so that the data can overrule it by orders of magnitude."""

    centre: Any
    scale: Any

    def log_density(self, coordinates: Array) -> Array:
        return -2.5 * jnp.sum(jnp.log1p(((coordinates - self.centre) / self.scale) ** 2 / 4))


class Gamma(NamedTuple):
    """Independent gamma-distributed values; a mere tilt, unless both numbers are positive."""

    shape: Any
    rate: Any

    def log_density(self, coordinates: Array) -> Array:
        return jnp.sum(self.shape * coordinates - self.rate * jnp.exp(coordinates))


class BetaPrime(NamedTuple):
    """For the variance of a term that may vanish: doing without it costs little."""

    mode: Any
    shape: Any = 0.4  # the nats paid for each e-fold drop

    def log_density(self, coordinates: Array) -> Array:
        above, shape = coordinates - jnp.log(self.mode), self.shape
        return jnp.sum(shape * above - (1 + shape) * jnp.log1p(shape * jnp.exp(above)))


class ARDPrior(NamedTuple):
    """For a length scale for each input: they are alike, and together as rough as the `centres`.

    Heavy tails let a few inputs matter much more or much less than the others.
    """

    centres: Any
    scale_each: Any = 0.7
    scale_overall: Any = 0.8

    def log_density(self, coordinates: Array) -> Array:
        own = coordinates - self.centres
        overall = -0.5 * jnp.log(jnp.mean(jnp.exp(-2 * own)))
        alike = StudentT(own.mean(), self.scale_each).log_density(own)
        return alike + StudentT(0.0, self.scale_overall).log_density(overall)
