"""What a fit leaves behind, and the predictions that follow from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.conditioned import Conditioned
from gpbo.core.exact import exact_leave_one_out
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.predictive import LatentCovariance, Predictive
from gpbo.core.sparse import sparse_leave_one_out
from gpbo.core.units import Column
from gpbo.regression.table import Field


class FittedState(NamedTuple):
    """A fitted model. Inputs are encoded as `table` does it, and y is in the user's units."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    mode: Conditioned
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

    @property
    def transform(self) -> str | None:
        """The name of the modelled scale."""
        return None if self.mode.gp.warp.is_identity else "log"

    def predictive(self, rows: np.ndarray, latent: bool = False) -> Predictive:
        """The distribution at each row, of a new measurement or of its expected value."""
        return Predictive.of([self.mode], rows, latent)

    def summarized(
        self, summary: Callable[[Predictive], Any], rows: np.ndarray, latent: bool
    ) -> list[np.ndarray]:
        """A tuple of summaries of the distribution at any number of rows, in bounded memory."""
        return self.mode.in_chunks(lambda chunk: summary(self.predictive(chunk, latent)), rows)

    def joint(self, rows: np.ndarray, latent: bool) -> tuple[Predictive, LatentCovariance]:
        """The distribution at each row, and what ties the rows together."""
        needed = factorization_bytes(len(rows)) + 24 * len(rows) * len(self.mode.support)
        job = f"The joint covariance of {len(rows):,} rows"
        require_memory(needed, job, "Pass fewer rows, or use return_std.")
        return self.predictive(rows, latent), lambda _: self.mode.covariance(rows)

    def components(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances of the kernel's additive terms, each (terms, rows)."""
        parts = map(self.mode.of_term, self.mode.gp.kernel.terms())
        means, variances = np.stack([part.mean_and_variance(rows) for part in parts], axis=1)
        return means, variances

    def leave_one_out(self) -> Predictive:
        """The distribution of each training row given the others."""
        (X, y), gp = self.training_rows("Leave-one-out"), self.mode.gp
        z, noise = gp.warp.apply(y) - gp.mean, gp.noise.at(X)
        if self.method == "sparse":
            mean, variance = sparse_leave_one_out(self.mode, X, z, noise)
        else:
            job = f"Leave-one-out on {len(y):,} rows"
            require_memory(factorization_bytes(len(y)), job, "Check on held-out rows instead.")
            mean, variance = exact_leave_one_out(self.mode, z)
        return Predictive(gp.warp, gp.mean + mean[None], (variance - noise)[None], noise[None])

    def training_rows(self, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """X and y, or an error that says why they are gone."""
        if self.X is None or self.y is None:
            raise ValueError(
                f"{purpose} needs the training rows, which are gone: a saved sparse model keeps "
                "only its inducing points. Check it on held-out rows instead."
            )
        return self.X, self.y
