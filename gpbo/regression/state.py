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
from gpbo.regression.gaps import Donors
from gpbo.regression.table import Field, Table
from gpbo.regression.target import modelled_variance, transform_name

_MEAN_CORRECTIONS = 4
_CHANCE = 3.0  # nats that a kernel can gain on noise alone


class Training(NamedTuple):
    """The training rows, outliers included. X has its `gaps` filled."""

    X: np.ndarray
    y: np.ndarray
    gaps: np.ndarray
    y_std: np.ndarray
    own_variance: np.ndarray  # from gaps and error bars, on the modelled scale


class FittedState(NamedTuple):
    """A fitted model. Inputs are encoded as `table` does it, and y is in the user's units."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    target_mean: float
    mode: Conditioned  # at the most probable hyperparameters
    draws: list[Conditioned]  # at draws of them, where they are uncertain
    method: str
    log_likelihood: float
    structure: float  # nats gained over noise alone
    noise: float  # of the median row
    typical_y_std: float
    outliers: np.ndarray
    converged: bool
    n_iter: int
    n_rows: int
    search: pd.DataFrame | None
    reference_rows: np.ndarray  # a sample of X, on which the model is explained
    donors: Donors
    extent: np.ndarray  # (2, d): each input's lowest and highest value
    training: Training | None  # a saved sparse model has none

    @property
    def averaged(self) -> list[Conditioned]:
        """The posteriors that predictions average over."""
        return self.draws or [self.mode]

    @property
    def transform(self) -> str | None:
        """The name of the modelled scale."""
        return transform_name(self.mode.gp.warp)

    @property
    def has_structure(self) -> bool:
        """Whether the inputs explain more of the target than chance would."""
        return self.structure > _CHANCE

    def predictive(self, rows: np.ndarray, latent: bool = False, y_std: Any = None) -> Predictive:
        """The distribution at each row, of a new measurement or of its expected value."""
        filled = self.donors.filled(rows)
        shift, variance = self.donors.effect(self.mode.mean, rows, filled)
        warp, mean, latent_variance, noise, _ = Predictive.of(self.averaged, filled)
        predictive = Predictive(warp, mean + shift, latent_variance + variance, noise, latent)
        y_std = self.typical_y_std if y_std is None else y_std
        return _with_error_bars(predictive, y_std) if np.any(y_std) and not latent else predictive

    def mean(self, rows: np.ndarray, y_std: np.ndarray) -> np.ndarray:
        """The mean at any number of rows, without the cost of a variance where it needs none."""
        if not self.mode.gp.warp.is_identity:
            return self.summarized(Predictive.moments, rows, False, y_std)[0]
        filled = self.donors.filled(rows)
        mean = sum(draw.mean(filled) for draw in self.averaged) / len(self.averaged)
        return self.mode.gp.mean + mean + self.donors.effect(self.mode.mean, rows, filled)[0]

    def summarized(
        self, summary: Callable[[Predictive], Any], rows: np.ndarray, latent: bool, y_std: Any
    ) -> list[np.ndarray]:
        """A tuple of summaries of the distribution at any number of rows, in bounded memory."""
        return self.mode.in_chunks(
            lambda chunk, bars: summary(self.predictive(chunk, latent, bars)), rows, y_std
        )

    def joint(
        self, rows: np.ndarray, latent: bool, y_std: Any
    ) -> tuple[Predictive, LatentCovariance]:
        """The distribution at each row, and what ties the rows together."""
        needed = 2 * factorization_bytes(len(rows)) + 24 * len(rows) * len(self.mode.support)
        job = f"The joint covariance of {len(rows):,} rows"
        require_memory(needed, job, "Pass fewer rows, or use return_std.")
        filled = self.donors.filled(rows)
        return self.predictive(rows, latent, y_std), lambda k: self.averaged[k].covariance(filled)

    def components(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances of the kernel's additive terms, each (terms, rows)."""
        filled, moments = self.donors.filled(rows), []
        for index, term in enumerate(self.mode.gp.kernel.terms()):
            parts = [draw.of_term(draw.gp.kernel.terms()[index]) for draw in self.averaged]
            means, variances = np.stack([part.mean_and_variance(filled) for part in parts], axis=1)
            own = np.array([means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)])
            moments.append(own + self.donors.effect(self.mode.of_term(term).mean, rows, filled))
        means, variances = np.stack(moments, axis=1)
        return means, variances

    def leave_one_out(self) -> Predictive:
        """The distribution of each training row given the others."""
        training, gp = self.require_training("Leave-one-out"), self.mode.gp
        if self.method != "sparse":
            job = f"Leave-one-out on {self.n_rows:,} rows"
            require_memory(factorization_bytes(self.n_rows), job, "Check on held-out rows instead.")
        kept = ~np.isin(np.arange(self.n_rows), self.outliers)
        X, z = training.X[kept], gp.warp.apply(training.y[kept]) - gp.mean
        mean, variance, noise = np.empty((3, len(self.averaged), self.n_rows))
        for k, draw in enumerate(self.averaged):
            noise[k] = draw.gp.noise.at(training.X) + training.own_variance
            if self.method == "sparse":
                mean[k, kept], variance[k, kept] = sparse_leave_one_out(draw, X, z, noise[k, kept])
            else:
                mean[k, kept], variance[k, kept] = exact_leave_one_out(draw, z)
            variance[k, kept] -= noise[k, kept]
            if len(self.outliers):
                mean[k, ~kept], variance[k, ~kept] = draw.mean_and_variance(training.X[~kept])
        return Predictive(gp.warp, gp.mean + mean, variance, noise)

    def require_training(self, purpose: str) -> Training:
        """The training rows, or an error that says why they are gone."""
        if self.training is None:
            raise ValueError(
                f"{purpose} needs the training rows, which are gone: a saved sparse model keeps "
                "only its inducing points. Check it on held-out rows instead."
            )
        return self.training

    def table(self, purpose: str) -> Table:
        """The training rows as they were read."""
        X, y, gaps, y_std, _ = self.require_training(purpose)
        return Table(
            np.where(gaps, np.nan, X), y, y_std, self.fields, self.from_frame, self.target_name
        )


def _with_error_bars(predictive: Predictive, y_std: Any) -> Predictive:
    """More noise, and on a curved scale a shift too, since an error bar does not move the mean."""
    warp = predictive.warp
    if warp.is_straight:
        return predictive._replace(noise=predictive.noise + np.square(y_std))
    mean = predictive.moments()[0]
    with np.errstate(divide="ignore", invalid="ignore"):  # the mean may lie on a limit
        noise = predictive.noise + np.nan_to_num(modelled_variance(warp, mean, y_std), posinf=0)
        predictive = predictive._replace(noise=noise)
        for _ in range(_MEAN_CORRECTIONS):
            shift = np.nan_to_num(
                warp.apply(mean) - warp.apply(predictive.moments()[0]), posinf=0, neginf=0
            )
            predictive = predictive._replace(mean=predictive.mean + shift)
    return predictive
