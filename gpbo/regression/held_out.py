"""Each training row as the others predict it, whichever solver conditioned on them."""

import numpy as np

from gpbo.core.conditioned import Conditioned, LatentPosterior
from gpbo.core.exact import exact_leave_one_out
from gpbo.core.smoothed import Smoothed
from gpbo.core.sparse import missed_by, sparse_leave_one_out


def leave_one_out(
    posterior: LatentPosterior, X: np.ndarray, z: np.ndarray, noise: np.ndarray
) -> list[np.ndarray]:
    """The mean and the variance, noise included, of the rows that the posterior has seen."""
    if isinstance(posterior, Smoothed):
        return posterior.leave_one_out()
    assert isinstance(posterior, Conditioned)
    if posterior.inducing_chol is not None:
        missed = missed_by(posterior.gp, posterior.support, X)
        return sparse_leave_one_out(posterior, X, z, noise, missed)
    return exact_leave_one_out(posterior, z)
