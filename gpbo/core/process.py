"""The Gaussian process, and the rows that it is fitted to.

    z = mean + f(x) + ε,    f ~ GP(0, kernel),    ε ~ N(0, noise(x) + a row's known variance)

The likelihood says what is seen of z. Under a Gaussian one, warp(y) = z. A `mean` with several
entries stands for as many latent functions, which are independent and share the kernel.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from gpbo.core.hyperparameters import resolved
from gpbo.core.kernel import Kernel
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Likelihood
from gpbo.core.linalg import namespace
from gpbo.core.warp import Warp


class Sites(NamedTuple):
    """For each row, the Gaussian observation that takes the place of its likelihood.

    It lies `shift` from warp(y), and has `variance` beyond the noise. Both are (rows,), or
    (latents, rows). `log_scale` turns its log density into the row's log probability. Under heavy
    tails the noise's σ² also grows by a share, its `inflation`, and its mean is σ · `offset`. All
    are 0 where the likelihood is Gaussian.
    """

    shift: Any
    variance: Any
    log_scale: Any
    inflation: Any
    offset: Any

    @classmethod
    def none(cls, n: int) -> "Sites":
        """Of n rows that need none."""
        return cls._make(np.zeros((len(cls._fields), n)))

    def moments(self, noise: Any) -> tuple[Any, Any]:
        """For σ² at each row: its whole distance from warp(y), and its whole variance."""
        std = (noise + 1e-300) ** 0.5  # whose slope must be finite without noise too
        return self.shift - std * self.offset, noise * (1 + self.inflation) + self.variance

    def take(self, index: Any) -> "Sites":
        """Those of some rows."""
        return Sites._make(values[..., index] for values in self)

    def put(self, index: Any, others: "Sites") -> "Sites":
        """With these others at some rows."""
        whole = [
            np.zeros((*new.shape[:-1], 1)) + old for old, new in zip(self, others, strict=True)
        ]
        for values, new in zip(whole, others, strict=True):
            values[..., index] = new
        return Sites._make(whole)


class Rows(NamedTuple):
    """Observations. `variance` is what is known of each one's noise, on the modelled scale.

    A row's likelihood is raised to its `weight`, as if there were so many copies of it.
    """

    X: Any
    y: Any
    variance: Any
    sites: Sites
    weight: Any
    mask: Any  # False where a row only pads the others to a size that is already compiled

    @classmethod
    def of(
        cls, X: Any, y: Any, variance: Any = 0.0, sites: Sites | None = None, weight: Any = 1.0
    ) -> "Rows":
        """Without sites, unless they are given."""
        n, sites = len(y), sites or Sites.none(len(y))
        X, y = np.asarray(X, float), np.asarray(y, float)
        variance, weight = (np.full(n, it, float) for it in (variance, weight))
        return cls(X, y, variance, sites, weight, np.ones(n, bool))

    def take(self, index: Any) -> "Rows":
        """Some of them."""
        return Rows._make(it.take(index) if it is self.sites else it[index] for it in self)

    def singly(self) -> "Rows":
        """One copy of each."""
        return self._replace(weight=np.ones(len(self.y)))


class Observed(NamedTuple):
    """Rows as a solver needs them: z ~ N(0, K + diag(noise)), for each latent function."""

    z: Any
    noise: Any
    log_scale: Any  # what turns the log density of z into that of y


class GP(NamedTuple):
    """The one model. Any of its numbers may be a `Hyperparameter`, until it is `resolved`."""

    likelihood: Likelihood
    kernel: Kernel
    warp: Warp = Warp()
    mean: Any = 0.0

    @property
    def noise(self) -> Gaussian:
        """The Gaussian part of the likelihood."""
        return self.likelihood.noise

    def with_noise(self, **changes: Any) -> "GP":
        """With other fields in that part."""
        noise = self.noise._replace(**changes)
        parts = jax.tree.map(
            lambda it: noise if _is_noise(it) else it, self.likelihood, is_leaf=_is_noise
        )
        return self._replace(likelihood=parts)

    def settled(self) -> "GP":
        """The GP `resolved`, in arrays alone, so that equal structures share compiled code."""
        gp = jax.tree.map(np.asarray, resolved(self))
        return jax.tree.map(np.asarray, gp._replace(kernel=gp.kernel.expanded()))

    def needs_sites(self, rows: Rows) -> np.ndarray:
        """A mask of the rows whose likelihood is not Gaussian."""
        return self.likelihood.needs_sites(rows.y, self.warp)

    def observe(self, rows: Rows) -> Observed:
        """The rows on the modelled scale, in NumPy or in JAX."""
        warp, xp = self.warp.calibrated(rows.y, rows.mask), namespace(rows.y)
        shift, noise = rows.sites.moments(self.noise.at(rows.X))
        z = warp.apply(rows.y) + shift - xp.asarray(self.mean)[..., None]
        noise, weight = xp.broadcast_to(noise + rows.variance, z.shape), rows.weight
        log_scale = weight * (xp.log(warp.slope(rows.y)) + rows.sites.log_scale)
        # A power of a Gaussian density is a narrower one, times this.
        power = ((1 - weight) * xp.log(2 * np.pi * noise + 1e-100) - xp.log(weight)) / 2
        log_scale = (log_scale + xp.atleast_2d(power).sum(axis=0)) * rows.mask
        return Observed(z * rows.mask, noise / weight, log_scale.sum())


def _is_noise(node: object) -> bool:
    return isinstance(node, Gaussian)
