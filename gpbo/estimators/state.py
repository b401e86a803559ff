"""What a fit leaves behind, and the predictions that follow from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from gpbo.core.kernel import Sum
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.predictive import LatentCovariance, Predictive
from gpbo.core.process import Rows
from gpbo.core.solvers.interface import Solver
from gpbo.core.solvers.posterior import LatentPosterior, moments_at, predict
from gpbo.core.units import Column
from gpbo.estimators.columns.imputation import Imputer
from gpbo.estimators.columns.table import Table
from gpbo.estimators.fitting.averaging import CHANCE
from gpbo.estimators.fitting.calibration import Calibration
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.outliers import log_density_of_outliers
from gpbo.estimators.structure.target import modelled_variance, transform_name
from gpbo.tables.fields import Field
from kernels import Kernel

_MEAN_CORRECTIONS = 4
_REFERENCE_ROWS = 512


class Training(NamedTuple):
    """The training rows, outliers included, with their `gaps` imputed."""

    rows: Rows
    gaps: np.ndarray
    y_std: np.ndarray


class FittedState(NamedTuple):
    """A fitted model. Inputs are encoded by their `fields`, and y is in the user's units."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    target_mean: float
    classes: np.ndarray  # this and `counts` are empty for a regressor
    counts: np.ndarray
    order: np.ndarray  # of the classes, if they have one
    mode: LatentPosterior  # at the MAP hyperparameters
    draws: Sequence[LatentPosterior]  # at draws of them, where they are uncertain
    calibration: Calibration
    solver: Solver
    method: str
    log_likelihood: float
    structure: float  # nats gained over noise, or the classes' frequencies, alone
    noise: float  # of the median row
    typical_y_std: float
    outliers: np.ndarray
    blanks: np.ndarray  # the user's rows without a target or weight, which no other position counts
    converged: bool
    n_iter: int
    n_rows: int
    search: pd.DataFrame | None
    reference_rows: np.ndarray  # a sample of X, on which the model is explained
    imputer: Imputer
    extent: np.ndarray  # (2, d): each input's lowest and highest value
    training: Training | None  # a saved sparse model has none

    @classmethod
    def of(
        cls, fit: Fit, method: str, calibration: Calibration, structure: float, search: Any
    ) -> "FittedState":
        """Condition a fit on all rows."""
        problem, table, X = fit.problem, fit.problem.table, fit.problem.X
        mode, log_likelihood = fit.conditioned
        fit.require_finite(log_likelihood)
        return cls(
            fields=table.fields,
            columns=problem.columns,
            from_frame=table.from_frame,
            target_name=table.target_name,
            target_mean=float(np.average(table.y, weights=table.weights)),
            classes=table.classes,
            counts=problem.counts,
            order=table.order,
            mode=mode,
            draws=[posterior for posterior, _ in fit.conditioned_draws],
            calibration=calibration,
            solver=fit.solver,
            method=method,
            log_likelihood=log_likelihood + log_density_of_outliers(fit),
            structure=structure,
            noise=float(np.median(mode.gp.noise.at(X))),
            typical_y_std=float(np.median(table.y_std)),
            outliers=np.flatnonzero(~fit.kept),
            blanks=table.blanks,
            converged=fit.converged,
            n_iter=fit.n_iter,
            n_rows=len(X),
            search=search,
            reference_rows=reference_sample(X, table.weights, problem.rng),
            imputer=problem.imputer,
            extent=np.array([X.min(axis=0), X.max(axis=0)]),
            training=Training(fit.all_rows, np.isnan(table.X), table.y_std),
        )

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

    @property
    def given_positions(self) -> np.ndarray:
        """Where the training rows were among the user's."""
        return np.delete(np.arange(self.n_rows + len(self.blanks)), self.blanks)

    def usual_values(self) -> np.ndarray:
        """Of the target. Without its rows, a model's intervals show them."""
        if self.training:
            return self.training.rows.y
        return np.ravel(self.predictive(self.reference_rows).interval(0.9))

    def most_probable(self, rows: np.ndarray) -> np.ndarray:
        """The mode's latent mean, or the classes' probabilities there: quick, without gaps."""
        if not len(self.classes):
            return self.mode.mean(rows)
        values = self.calibration.sharpness * (self.mode.gp.mean[:, None] + self.mode.mean(rows))
        likelihood: Any = self.mode.gp.likelihood
        return (softmax(values, 0) if len(values) > 1 else likelihood.probabilities(values, 0.0)).T

    def predictive(self, rows: np.ndarray, latent: bool = False, y_std: Any = None) -> Any:
        """The distribution at each row: of its class, a new measurement or the average of many."""
        return self._predicted(rows, latent, y_std)[0]

    def _predicted(self, rows: np.ndarray, latent: bool, y_std: Any) -> tuple[Any, np.ndarray]:
        """That, and the factor that calibration puts on the function's deviations."""
        filled, gp = self.imputer.filled(rows), self.mode.gp
        shift, variance = self.imputer.effect(self.mode.mean, rows, filled, gp.mean.shape)
        raw = predict(self.averaged, filled)
        at = self._calibrated(raw._replace(mean=raw.mean + shift), filled)
        factors = np.sqrt(at.variance / np.where(raw.variance > 0, raw.variance, np.inf))
        at = at._replace(variance=at.variance + variance)
        if not gp.warp.is_straight and variance.any():
            at = at._replace(mean=at.mean + self._unskewed(at, rows, filled, shift, variance))
        if latent:
            return at._replace(latent=True), factors
        y_std = self.typical_y_std if y_std is None else y_std
        return _with_error_bars(at, y_std) if np.any(y_std) else at, factors

    def mean(self, rows: np.ndarray, y_std: np.ndarray) -> np.ndarray:
        """The mean at any number of rows, without the cost of a variance where it needs none."""
        if not self.mode.gp.warp.is_identity:
            return self.summarized(Predictive.moments, rows, False, y_std)[0]
        filled = self.imputer.filled(rows)
        mean = sum(draw.mean(filled) for draw in self.averaged) / len(self.averaged)
        return self.mode.gp.mean + mean + self.imputer.effect(self.mode.mean, rows, filled)[0]

    def summarized(
        self, summary: Callable[..., Any], rows: np.ndarray, latent: bool, y_std: Any, *more: Any
    ) -> list[np.ndarray]:
        """A tuple of summaries of the distribution at any number of rows, in bounded memory.

        The summary also gets those rows' part of any `more` arrays.
        """
        return self.mode.in_chunks(
            lambda chunk, bars, *own: summary(self.predictive(chunk, latent, bars), *own),
            rows,
            y_std,
            *more,
        )

    def joint(
        self, rows: np.ndarray, latent: bool, y_std: Any
    ) -> tuple[Predictive, LatentCovariance]:
        """The distribution at each row, and what ties the rows together."""
        needed = 2 * factorization_bytes(len(rows)) + 24 * len(rows) * len(self.mode.support)
        job = f"The joint covariance of {len(rows):,} rows"
        require_memory(needed, job, "Pass fewer rows, or use return_std.")
        filled, (predictive, factors) = (
            self.imputer.filled(rows),
            self._predicted(rows, latent, y_std),
        )

        def covariance(draw: int) -> np.ndarray:
            whole = self.averaged[draw].covariance(filled)
            whole *= factors[draw]
            return np.multiply(whole, factors[draw, :, None], out=whole)

        return predictive, covariance

    def component(self, indices: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """The mean and the variance of the sum of some of the kernel's terms, as (2, rows)."""

        def part(posterior: LatentPosterior) -> LatentPosterior:
            return posterior.of_term(Sum.of(*(posterior.gp.kernel.terms()[k] for k in indices)))

        filled = self.imputer.filled(rows)
        means, variances = np.stack([part(it).mean_and_variance(filled) for it in self.averaged], 1)
        own = np.array([means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)])
        return own + self.imputer.effect(part(self.mode).mean, rows, filled)

    def leave_one_out(self) -> Predictive:
        """The distribution of each training row given the others."""
        rows, gp = self.require_training("Leave-one-out").rows, self.mode.gp
        job = f"Leave-one-out on {self.n_rows:,} rows"
        require_memory(self.solver.bytes_needed(gp, rows.X), job, "Check on held-out rows instead.")
        kept = ~np.isin(np.arange(self.n_rows), self.outliers)
        latent = np.empty((2, len(self.averaged), self.n_rows))
        for k, draw in enumerate(self.averaged):
            latent[:, k, kept] = self.solver.leave_one_out(draw, rows.take(kept))
            if len(self.outliers):
                latent[:, k, ~kept] = moments_at(draw, rows.X[~kept])
        noise = np.array([draw.gp.noise.at(rows.X) for draw in self.averaged])
        at = gp.likelihood.predictive(gp.warp, Moments(*latent), noise)
        return self._calibrated(at._replace(known=rows.variance), rows.X)

    def _calibrated(self, predictive: Any, X: np.ndarray) -> Any:
        return self.calibration.applied(predictive, X, self.mode, self.extent[1])

    def _unskewed(
        self,
        at: Predictive,
        rows: np.ndarray,
        filled: np.ndarray,
        shift: np.ndarray,
        variance: np.ndarray,
    ) -> np.ndarray:
        """A Gaussian for a gap's plausible values overshoots their mean on a curved scale."""
        warp = self.mode.gp.warp

        def value(X: np.ndarray) -> np.ndarray:
            return warp.invert(self.mode.gp.mean + self.mode.mean(X))

        z = self.mode.gp.mean + self.mode.mean(filled)
        wanted = warp.invert(z) + self.imputer.effect(value, rows, filled)[0]
        imputed = Predictive(at.warp, (z + shift)[None], variance[None], 0 * z[None])
        moved = _with_mean(imputed._replace(tails=at.tails._replace(rare_share=0.0)), wanted)
        return np.where(variance > 0, moved.mean[0] - imputed.mean[0], 0.0)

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
        rows, gaps, y_std = self.require_training(purpose)
        reading = self.fields, self.from_frame, self.target_name, self.classes, self.order
        return Table(np.where(gaps, np.nan, rows.X), rows.y, y_std, rows.weight, *reading)


def reference_sample(X: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in a random order, each as often as its weight says."""
    if not np.ptp(weights):
        return X[rng.choice(len(X), min(len(X), _REFERENCE_ROWS), False)]
    order, places = rng.permutation(len(X)), (np.arange(_REFERENCE_ROWS) + 0.5) / _REFERENCE_ROWS
    shares = np.cumsum(weights[order]) / weights.sum()
    return X[rng.permutation(order[shares.searchsorted(places)])]


def _with_error_bars(predictive: Predictive, y_std: Any) -> Predictive:
    """More noise, and on a curved scale a shift too, since an error bar does not move the mean."""
    warp = predictive.warp
    if warp.is_straight:
        return predictive._replace(known=np.square(y_std))
    mean = predictive.moments()[0]
    with np.errstate(divide="ignore", invalid="ignore"):  # the mean may lie on a limit
        added = np.nan_to_num(modelled_variance(warp, mean, y_std), posinf=0)
    return _with_mean(predictive._replace(known=added), mean)


def _with_mean(predictive: Predictive, mean: np.ndarray) -> Predictive:
    """Shifted on the modelled scale, until it has this mean in the target's units."""
    warp = predictive.warp
    with np.errstate(divide="ignore", invalid="ignore"):  # either mean may lie on a limit
        for _ in range(_MEAN_CORRECTIONS):
            shift = warp.apply(mean) - warp.apply(predictive.moments()[0])
            shift = np.nan_to_num(shift, posinf=0, neginf=0)
            predictive = predictive._replace(mean=predictive.mean + shift)
    return predictive
