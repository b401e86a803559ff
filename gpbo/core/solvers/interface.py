"""What every solver does: the likelihood, conditioning on any rows or more, and leave-one-out.

A solver holds no data, and knows nothing of warps or likelihoods. It writes the algebra of
z ~ N(0, K + diag(noise)) for one latent function, and this base class does the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core.kernel import Kernel
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64
from gpbo.core.solvers.posterior import LatentPosterior, joined, parts_of

# Of the prior variance: just above rounding, so noise-free data factorizes and is interpolated.
JITTER = 1e-11

Factorize = Callable[[GP, np.ndarray, np.ndarray], tuple[Any, float]]


class Solver(ABC):
    """A subclass must be a pytree."""

    Z: Any  # inducing points, if any
    timeline: Any = None  # that of its rows, if it sorts them
    keeps_rows: ClassVar[bool] = True  # whether its posterior needs the rows, or sums them up

    @abstractmethod
    def layout(self, X: np.ndarray) -> tuple[np.ndarray, int]:
        """The order in which it takes these rows, and the size that it pads them to."""

    @abstractmethod
    def matrix_rows(self, n: int) -> int:
        """The size of the matrices that it factorizes for n rows."""

    @abstractmethod
    def bytes_needed(self, gp: GP, X: np.ndarray) -> int:
        """The peak of conditioning on these rows."""

    @abstractmethod
    def log_density(self, kernel: Kernel, X: Array, z: Array, noise: Array, mask: Array) -> Array:
        """That of z, or a bound on it, as a pure function of rows that are laid out."""

    @abstractmethod
    def factorizer(self, kernel: Kernel, X: np.ndarray) -> Factorize:
        """(gp, z, noise) -> the posterior and that log density. Calls share the kernel's work."""

    @abstractmethod
    def extender(self, kernel: Kernel, earlier: Any, X: np.ndarray) -> Factorize:
        """The same for rows that come after those of an `earlier` posterior, and given those."""

    @abstractmethod
    def held_out(self, posterior: Any, X: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Any:
        """The mean and the variance of each of its latest z given all others, noise included."""

    def laid_out(self, rows: Rows) -> Rows:
        """Padded with copies of a real row, at which any kernel and warp are sure to be finite."""
        order, size = self.layout(rows.X)
        padded = rows.take(order.take(np.arange(size), mode="clip"))
        return padded._replace(mask=np.arange(size) < len(order))

    def log_likelihood(self, gp: GP, rows: Rows) -> Array:
        """The log marginal likelihood of y in the user's units, for rows that are `laid_out`."""

        def density(z: Array, noise: Array) -> Array:
            return self.log_density(gp.kernel, rows.X, z, noise, rows.mask)

        z, noise, log_scale = gp.observe(rows)
        return (density if z.ndim == 1 else jax.vmap(density))(z, noise).sum() + log_scale

    def condition(self, gp: GP, rows: Rows) -> tuple[Any, float]:
        """The `LatentPosterior` on these rows, and their log marginal likelihood."""
        return self.conditioner(gp, rows.X)(rows)

    def conditioner(
        self, gp: GP, X: np.ndarray, earlier: Any = None
    ) -> Callable[[Rows], tuple[Any, float]]:
        """`condition` for any number of sets of sites on the same rows."""
        gp, size = gp.settled(), self.matrix_rows(len(X))
        with float64(), blas_threads(size):
            if earlier:
                each = [self.extender(gp.kernel, part, X) for part in parts_of(earlier)]
            else:
                each = [self.factorizer(gp.kernel, X)] * gp.mean.size

        def condition(rows: Rows) -> tuple[Any, float]:
            z, noise, log_scale = gp.observe(rows)
            latents = zip(each, *np.atleast_2d(z, noise), strict=True)
            with float64(), blas_threads(size):
                results = [factorize(gp, *observed) for factorize, *observed in latents]
            parts, densities = zip(*results, strict=True)
            return joined(gp, parts), float(sum(densities) + log_scale)

        return condition

    def leave_one_out(self, posterior: LatentPosterior, rows: Rows) -> Moments:
        """The cavity of each row that the posterior has seen: its latent value given the others."""
        z, noise, _ = posterior.gp.observe(rows)
        each = zip(parts_of(posterior), *np.atleast_2d(z, noise), strict=True)
        with float64(), blas_threads(self.matrix_rows(len(rows.y))):
            results = [self.held_out(part, rows.X, *observed) for part, *observed in each]
        mean, variance = np.stack(results, axis=1).reshape(2, *z.shape)
        return Moments(mean + posterior.gp.mean[..., None], np.maximum(variance - noise, 0))


class Continued(NamedTuple):
    """A solver that goes on from an `earlier` posterior, and so is given only the later rows."""

    solver: Solver
    earlier: Any

    def conditioner(self, gp: GP, X: np.ndarray) -> Callable[[Rows], tuple[Any, float]]:
        return self.solver.conditioner(gp, X, self.earlier)

    def condition(self, gp: GP, rows: Rows) -> tuple[Any, float]:
        return self.conditioner(gp, rows.X)(rows)

    def leave_one_out(self, posterior: LatentPosterior, rows: Rows) -> Moments:
        return self.solver.leave_one_out(posterior, rows)
