"""A classifier's sites on very many rows, whose latent functions pass through inducing points."""

import jax.numpy as jnp
import numpy as np

from gp_progress import progress_bar
from gpbo.core import sparse
from gpbo.core.conditioned import Conditioned
from gpbo.core.process import GP
from gpbo.core.propagation import Belief, Propagated, Sites, latent_gp, propagate
from gpbo.regression.classification.examples import Examples

_SETTLED, _SWEEPS = 3e-3, 10


def condition_sparsely(
    gp: GP, Z: np.ndarray, examples: Examples, start: Belief, progress: bool
) -> tuple[list[Conditioned], Propagated]:
    """Each latent function's posterior, and the sites behind it.

    What the points miss at a row is independent of the other rows, as in Naish-Guzman and Holden
    (2008), so it blurs the row's class as a gap does.
    """
    X, posteriors = examples.X, list[Conditioned]()
    missed = sparse.missed_by(gp.settled(), Z, X)
    blurred = examples._replace(gap_variance=examples.gap_variance + missed)

    def held_out(sites: Sites) -> tuple[Belief, float]:
        posteriors.clear()
        beliefs, log_density = [], 0.0
        for k, (value, noise) in enumerate(zip(*sites, strict=True)):
            latent = latent_gp(gp, k)
            chunks = progress_bar(
                sparse.chunks_of(X, value, noise), description="rows", enabled=progress
            )
            sums = sparse.accumulate(latent, Z, chunks)._replace(missed=jnp.zeros(()))
            posterior, density = sparse.condition_on_sums(latent, Z, sums)
            mean, whole = sparse.sparse_leave_one_out(
                posterior, X, value - latent.mean, noise, missed
            )
            beliefs.append([latent.mean + mean, np.maximum(whole - missed - noise, 0)])
            posteriors.append(posterior)
            log_density += density
        mean, variance = np.stack(beliefs, axis=1)
        return (mean, variance), log_density

    result = propagate(held_out, blurred.evidence, examples.sites_under(start), _SETTLED, _SWEEPS)
    mean, variance = result.held_out
    return posteriors, result._replace(held_out=(mean, variance + missed))
