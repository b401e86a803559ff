"""What a fit leaves behind, and the Gaussians on the modelled scale that follow from it."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpbo.core.exact import exact_leave_one_out
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.parameters import Column
from gpbo.core.predictor import Predictor
from gpbo.regression.sparse import sparse_leave_one_out
from gpbo.regression.table import Field
from gpbo.regression.target import Target


class FittedState(NamedTuple):
    """A fitted model. Inputs are encoded as `gp_table` does it, and y is in the user's units."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    target: Target
    noise: float
    predictor: Predictor
    method: str
    log_likelihood: float
    converged: bool
    n_iter: int
    n_rows: int
    search: pd.DataFrame | None
    reference_rows: np.ndarray  # a sample of X, on which the model is explained
    extent: np.ndarray  # (2, d): each input's lowest and highest value
    X: np.ndarray | None  # a saved sparse model has no X and y
    y: np.ndarray | None

    def gaussian(self, rows: np.ndarray, latent: bool) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance at each row, of a new measurement or of its expected value."""
        mean, variance = self.predictor.mean_and_variance(rows)
        if latent:
            return mean + self.target.noise_shift(self.noise), variance
        return mean, variance + self.noise

    def joint_gaussian(self, rows: np.ndarray, latent: bool) -> tuple[np.ndarray, np.ndarray]:
        """The same with the whole covariance matrix."""
        needed = factorization_bytes(len(rows)) + 24 * len(rows) * len(self.predictor.support)
        job = f"The joint covariance of {len(rows):,} rows"
        require_memory(needed, job, "Pass fewer rows, or use return_std.")
        mean, variance = self.gaussian(rows, latent)
        covariance = self.predictor.covariance(rows)
        np.fill_diagonal(covariance, variance)
        return mean, covariance

    def interval(
        self, rows: np.ndarray, level: float, latent: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval at each row, in the target's units."""
        mean, variance = self.gaussian(rows, latent)
        reach = half_width(level) * np.sqrt(variance)
        return self.target.to_user(mean - reach), self.target.to_user(mean + reach)

    def components(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances of the kernel's additive terms, each (terms, rows)."""
        terms = self.predictor.kernel.terms()
        moments = np.array([self.predictor.mean_and_variance(rows, term) for term in terms])
        return moments[:, 0], moments[:, 1]

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance of each training row given the others."""
        X, y = self.training_rows("Leave-one-out")
        if self.method == "sparse":
            return sparse_leave_one_out(self.predictor, self.noise, X, self.target.to_model(y))
        job = f"Leave-one-out on {len(y):,} rows"
        require_memory(factorization_bytes(len(y)), job, "Check on held-out rows instead.")
        with jax.enable_x64(True):
            return exact_leave_one_out(self.predictor, self.target.to_model(y))

    def training_rows(self, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """X and y, or an error that says why they are gone."""
        if self.X is None or self.y is None:
            raise ValueError(
                f"{purpose} needs the training rows, which are gone: a saved sparse model keeps "
                "only its inducing points. Check it on held-out rows instead."
            )
        return self.X, self.y


def half_width(level: float) -> float:
    """How many standard deviations a central interval of this probability reaches to each side."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return ndtri((1 + level) / 2)
