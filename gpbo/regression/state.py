"""What a fit leaves behind, and the predictions that follow from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.conditioned import LatentPosterior
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.predictive import LatentCovariance, Predictive
from gpbo.core.units import Column
from gpbo.regression.gaps import Donors
from gpbo.regression.held_out import leave_one_out
from gpbo.regression.table import Table
from gpbo.regression.target import modelled_variance, transform_name
from gpbo.tables.fields import Field
from kernels import Kernel

_MEAN_CORRECTIONS = 4
_REFERENCE_ROWS = 512
CHANCE = 3.0  # nats that a kernel can gain on noise alone


class Training(NamedTuple):
    """The training rows, outliers included. X has its `gaps` filled."""

    X: np.ndarray
    y: np.ndarray
    gaps: np.ndarray
    y_std: np.ndarray
    own_variance: np.ndarray  # from gaps and error bars, on the modelled scale
    stand_in_shift: np.ndarray  # for a value on a limit, see `censoring`
    stand_in_variance: np.ndarray


class FittedState(NamedTuple):
    """A fitted model. Inputs are encoded as `table` does it, and y is in the user's units."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    target_mean: float
    mode: LatentPosterior  # at the most probable hyperparameters
    draws: Sequence[LatentPosterior]  # at draws of them, where they are uncertain
    tail_weight: float
    widening: float  # of every standard deviation, for having chosen the model on its own rows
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
    def kernel(self) -> Kernel:
        """The most probable one."""
        return self.mode.gp.kernel

    @property
    def averaged(self) -> Sequence[LatentPosterior]:
        """The posteriors that predictions average over."""
        return self.draws or [self.mode]

    @property
    def transform(self) -> str | None:
        """The name of the modelled scale."""
        return transform_name(self.mode.gp.warp)

    @property
    def has_structure(self) -> bool:
        """Whether the inputs explain more of the target than chance would."""
        return self.structure > CHANCE

    def most_probable(self, rows: np.ndarray) -> np.ndarray:
        """The mode's latent mean, which is quick, for rows without gaps."""
        return self.mode.mean(rows)

    def predictive(self, rows: np.ndarray, latent: bool = False, y_std: Any = None) -> Predictive:
        """The distribution at each row, of a new measurement or of its expected value."""
        filled = self.donors.filled(rows)
        shift, variance = self.donors.effect(self.mode.mean, rows, filled)
        at = self._with_margin(Predictive.of(self.averaged, filled, latent))
        predictive = at._replace(mean=at.mean + shift, variance=at.variance + variance)
        if not predictive.warp.is_straight and variance.any():
            predictive = predictive._replace(
                mean=predictive.mean + self._unskewed(rows, filled, shift, variance)
            )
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
        return self.predictive(
            rows, latent, y_std
        ), lambda k: self.widening**2 * self.averaged[k].covariance(filled)

    def component(self, index: int, rows: np.ndarray) -> np.ndarray:
        """The mean and the variance of one of the kernel's additive terms, as (2, rows)."""

        def part(posterior: LatentPosterior) -> LatentPosterior:
            return posterior.of_term(posterior.gp.kernel.terms()[index])

        filled = self.donors.filled(rows)
        means, variances = np.stack([part(it).mean_and_variance(filled) for it in self.averaged], 1)
        own = np.array([means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)])
        return own + self.donors.effect(part(self.mode).mean, rows, filled)

    def leave_one_out(self) -> Predictive:
        """The distribution of each training row given the others."""
        training, gp = self.require_training("Leave-one-out"), self.mode.gp
        if self.method in ("exact", "subset"):
            job = f"Leave-one-out on {self.n_rows:,} rows"
            require_memory(factorization_bytes(self.n_rows), job, "Check on held-out rows instead.")
        kept = ~np.isin(np.arange(self.n_rows), self.outliers)
        X, z = (
            training.X[kept],
            gp.warp.apply(training.y[kept]) + training.stand_in_shift[kept] - gp.mean,
        )
        mean, variance, noise = np.empty((3, len(self.averaged), self.n_rows))
        for k, draw in enumerate(self.averaged):
            noise[k] = draw.gp.noise.at(training.X) + training.own_variance
            whole = (noise[k] + training.stand_in_variance)[kept]
            mean[k, kept], variance[k, kept] = leave_one_out(draw, X, z, whole)
            variance[k, kept] -= whole
            if len(self.outliers):
                mean[k, ~kept], variance[k, ~kept] = draw.mean_and_variance(training.X[~kept])
        return self._with_margin(Predictive(gp.warp, gp.mean + mean, variance, noise))

    def _with_margin(self, predictive: Predictive) -> Predictive:
        variance, noise = self.widening**2 * np.array([predictive.variance, predictive.noise])
        return predictive._replace(variance=variance, noise=noise, tail_weight=self.tail_weight)

    def _unskewed(
        self, rows: np.ndarray, filled: np.ndarray, shift: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """A Gaussian for a gap's plausible values overshoots their mean on a curved scale."""
        warp = self.mode.gp.warp

        def value(X: np.ndarray) -> np.ndarray:
            return warp.invert(self.mode.gp.mean + self.mode.mean(X))

        z = self.mode.gp.mean + self.mode.mean(filled)
        wanted = warp.invert(z) + self.donors.effect(value, rows, filled)[0]
        spread = Predictive(warp, (z + shift)[None], variance[None], 0 * z[None])
        moved = _with_mean(spread._replace(tail_weight=self.tail_weight), wanted)
        return np.where(variance > 0, moved.mean[0] - spread.mean[0], 0.0)

    def require_training(self, purpose: str) -> Training:
        """The training rows, or an error that says why they are gone."""
        if self.training is None:
            raise rows_are_gone(purpose)
        return self.training

    def table(self, purpose: str) -> Table:
        """The training rows as they were read."""
        X, y, gaps, y_std, *_ = self.require_training(purpose)
        return Table(
            np.where(gaps, np.nan, X), y, y_std, self.fields, self.from_frame, self.target_name
        )


def reference_rows(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sample of a table on which its model is explained."""
    return X[rng.choice(len(X), min(len(X), _REFERENCE_ROWS), replace=False)]


def rows_are_gone(purpose: str) -> ValueError:
    """The error of a model without its training rows."""
    return ValueError(
        f"{purpose} needs the training rows, which are gone: a saved sparse model keeps only its "
        "inducing points. Check it on held-out rows instead."
    )


def _with_error_bars(predictive: Predictive, y_std: Any) -> Predictive:
    """More noise, and on a curved scale a shift too, since an error bar does not move the mean."""
    warp = predictive.warp
    if warp.is_straight:
        return _with_gaussian_noise(predictive, np.square(y_std))
    mean = predictive.moments()[0]
    with np.errstate(divide="ignore", invalid="ignore"):  # the mean may lie on a limit
        added = np.nan_to_num(modelled_variance(warp, mean, y_std), posinf=0)
    return _with_mean(_with_gaussian_noise(predictive, added), mean)


def _with_mean(predictive: Predictive, mean: np.ndarray) -> Predictive:
    """Shifted on the modelled scale, until it has this mean in the target's units."""
    warp = predictive.warp
    with np.errstate(divide="ignore", invalid="ignore"):  # either mean may lie on a limit
        for _ in range(_MEAN_CORRECTIONS):
            shift = warp.apply(mean) - warp.apply(predictive.moments()[0])
            shift = np.nan_to_num(shift, posinf=0, neginf=0)
            predictive = predictive._replace(mean=predictive.mean + shift)
    return predictive


def _with_gaussian_noise(predictive: Predictive, variance: Any) -> Predictive:
    """The tails are those of the model's own share of the error."""
    own = np.mean(predictive.std**2, axis=0) + 1e-300
    weight = predictive.tail_weight * own / (own + variance)
    return predictive._replace(noise=predictive.noise + variance, tail_weight=weight)
