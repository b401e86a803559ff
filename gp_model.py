"""Gaussian processes on the user's own table, as scikit-learn estimators."""

import os
import pickle
import warnings
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpbo.core.predictive import Predictive, central
from gpbo.core.runtime import blas_threads
from gpbo.estimators.columns.labels import read_known_labels, read_labelled_table
from gpbo.estimators.columns.table import read_error_bars, read_table, read_target
from gpbo.estimators.estimator import TableEstimator, computing
from gpbo.estimators.reports import forecasts
from gpbo.estimators.reports.explanation import Phrase, describe_terms, sentence
from gpbo.estimators.reports.summary import describe_outliers, summarize
from gpbo.estimators.reports.validation import (
    CheckedClasses,
    CheckedValues,
    naive_along_dates,
    on_test_rows,
)
from gpbo.estimators.state import FittedState
from gpbo.estimators.storage.archive import CLASSIFIER, REGRESSOR
from gpbo.estimators.storage.old_pickles import load_old_pickle
from kernels import Kernel

_BOTH_OR_NEITHER = "Pass both X and y for a held-out check, or neither to refit on folds."


class GPRegressor(RegressorMixin, TableEstimator):
    """Gaussian-process regression that chooses its own scales, noise and method.

    Parameters
    ----------
    kernel : a kernel object, "auto" to search for one, or None for the sum of a plane, a curve for
        each input, and a Matérn 5/2 of them all; along time, for a trend, a level and cycles.
    inference : "auto" puts priors on the hyperparameters, and averages over them while the data
        leave them uncertain; "max_likelihood" takes the likelihood's maximum as known.
    noise : "auto" allows heavy and skewed tails, rare events, recording errors, counts and a
        variance that follows the inputs, as far as the data show each; "constant" allows none.
    target_transform : "auto" chooses the scale that the target is modelled on; None, "log",
        "sqrt", "logit" and "folded sqrt" force the choice.
    target_range : "auto" infers a floor or a ceiling where the data press against one;
        (low, high) states them, with None for an open end; None has neither.
    noise_variance, fixed_noise : a starting value in the target's units squared (those of log y
        on the log scale), and whether to hold it.
    method : "exact", "subset", "sparse", "along time", or "auto" to choose by rows and kernel.
    n_inducing : the number of inducing points; giving it selects the sparse method.
    n_restarts, max_iter : starts beyond the first, and L-BFGS-B iterations for each.
    search_budget, search_seconds : the most structures, and the most time, for kernel="auto".
    n_jobs : how many processes joblib fits the series of a long table in.
    progress : whether long steps show a progress bar.
    random_state : seeds the restarts and the samples of rows.

    Attributes
    ----------
    kernel_, intercept_ : the most probable prior, on the modelled scale.
    noise_variance_ : that of the median row, on the modelled scale.
    target_transform_ : the modelled scale, or None.
    outliers_ : the positions of the training rows that were left out as recording errors.
    log_marginal_likelihood_ : the log density of y in the user's units; a lower bound if sparse.
    method_, n_inducing_ : the method used, and the number of inducing points or None.
    converged_, n_iter_ : how the winning optimization ended.
    search_ : with kernel="auto", the structures tried, best first.
    state_ : the same and more, for the plots and for `save`.
    """

    _format = REGRESSOR

    def __init__(
        self,
        kernel: Kernel | Literal["auto"] | None = None,
        *,
        inference: Literal["auto", "max_likelihood"] = "auto",
        noise: Literal["auto", "constant"] = "auto",
        target_transform: str | None = "auto",
        target_range: Literal["auto"] | tuple[float | None, float | None] | None = "auto",
        noise_variance: float | None = None,
        fixed_noise: bool = False,
        method: Literal["auto", "exact", "subset", "sparse", "along time"] = "auto",
        n_inducing: int | None = None,
        n_restarts: int = 3,
        max_iter: int = 500,
        search_budget: int = 30,
        search_seconds: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel = kernel
        self.inference = inference
        self.noise = noise
        self.target_transform = target_transform
        self.target_range = target_range
        self.noise_variance = noise_variance
        self.fixed_noise = fixed_noise
        self.method = method
        self.n_inducing = n_inducing
        self.n_restarts = n_restarts
        self.max_iter = max_iter
        self.search_budget = search_budget
        self.search_seconds = search_seconds
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any, y_std: Any = None) -> Self:
        """Learn from the rows of an array or a DataFrame, which may have gaps.

        `y_std` gives known error bars in the target's units, one for all rows or one for each.
        They are a floor under each row's noise, and the fit learns what is left.
        """
        self._fitted_to(lambda staged: read_table(staged, X, y, y_std))
        if not self.converged_:
            message = f"The fit had not converged after max_iter={self.max_iter}. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if count := len(self.state_.blanks):
            message = f"{count:,} blank value(s) of {self.state_.target_name!r} were passed over."
            warnings.warn(message, stacklevel=2)
        if len(self.outliers_):
            warnings.warn(describe_outliers(self.state_), stacklevel=2)
        return self

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        latent: bool = False,
        y_std: Any = None,
    ) -> Any:
        """The mean of a new measurement, with its standard deviation or covariance on request.

        `latent=True` leaves out the noise, and so describes the underlying function. `y_std` is
        the new measurements' error bars, by default the median of those in training.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        rows, bars = self._read(X, y_std)
        if return_cov:
            predictive, latent_covariance = self.state_.joint(rows, latent, bars)
            return predictive.moments()[0], predictive.covariance(latent_covariance)
        if return_std:
            return tuple(self.state_.summarized(Predictive.moments, rows, latent, bars))
        return self.state_.mean(rows, bars)

    def predict_quantiles(
        self, X: Any, quantiles: Any, *, latent: bool = False, y_std: Any = None
    ) -> np.ndarray:
        """The values that a new measurement stays below with these probabilities: a column each."""
        shares = np.atleast_1d(np.asarray(quantiles, float))
        if shares.ndim != 1 or not np.all((shares > 0) & (shares < 1)):
            raise ValueError(
                f"quantiles must lie between 0 and 1, as [0.1, 0.9]; got {quantiles!r}."
            )
        rows, bars = self._read(X, y_std)
        return self.state_.summarized(lambda it: [it.quantiles(shares)], rows, latent, bars)[0]

    def predict_interval(
        self, X: Any, level: float = 0.95, *, latent: bool = False, y_std: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new measurement with probability `level`."""
        low, high = self.predict_quantiles(X, central(level), latent=latent, y_std=y_std).T
        return low, high

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        *,
        latent: bool = False,
        y_std: Any = None,
    ) -> np.ndarray:
        """Joint draws of new measurements, as (rows, n_samples)."""
        rows, bars = self._read(X, y_std)
        predictive, latent_covariance = self.state_.joint(rows, latent, bars)
        with blas_threads(len(rows)):
            return predictive.samples(
                latent_covariance, n_samples, check_random_state(random_state)
            )

    def forecast(self, steps: int, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The next steps of each series: the date, any labels, and `mean`, `low` and `high`.

        The dates go on at their own frequency. X gives future values of the other inputs, by date
        and labels or else in order. Without it they are gaps.
        """
        check_is_fitted(self)
        return forecasts.forecast(self.state_, steps, X, central(level))

    def backtest(self, steps: int, origins: int = 5, level: float = 0.95) -> pd.DataFrame:
        """By step ahead: `mae`, the seasonal naive forecast's `baseline_mae`, and `coverage`.

        The whole fit is done again at each of the latest origins. Other inputs are taken as known.
        """
        check_is_fitted(self)
        with computing():
            return forecasts.backtest(self._settings(), self.state_, steps, origins, central(level))

    def validate(
        self, X: Any = None, y: Any = None, *, y_std: Any = None, split: str = "auto"
    ) -> pd.Series:
        """An honest score, beside that of the training mean, or of the seasonal naive forecast.

        It is taken on held-out X and y or, without them, by fitting again on folds of the training
        rows: forward in time where the fit found structure along a date, and otherwise at random.
        `split="random"` or `"forward"` overrides that.
        """
        return self.check(X, y, y_std=y_std, split=split).scores()

    def check(
        self, X: Any = None, y: Any = None, *, y_std: Any = None, split: str = "auto"
    ) -> CheckedValues:
        """The predictions behind `validate` and the plots. Those from folds are made only once."""
        check_is_fitted(self)
        if (X is None) != (y is None) or (X is None and y_std is not None):
            raise ValueError(_BOTH_OR_NEITHER)
        if X is not None:
            (rows, bars), naive = self._read(X, y_std), naive_along_dates(self.state_)
            return on_test_rows(self.state_, rows, read_target(y, len(rows))[0], bars, naive)
        return self._checked_on_folds(split)

    def predict_components(self, X: Any, return_std: bool = False) -> Any:
        """The posterior of each additive term of the kernel: a DataFrame, or one more of stds.

        With `intercept_`, the means add up to the prediction on the modelled scale.
        """
        rows, index = self.encode(X), X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        terms = range(len(self.component_names_))
        means, variances = np.stack([self.state_.component([k], rows) for k in terms], axis=1)
        frames = [
            pd.DataFrame(values.T, index, self.component_names_)
            for values in (means, np.sqrt(variances))
        ]
        return tuple(frames) if return_std else frames[0]

    def loo(self) -> tuple[np.ndarray, np.ndarray]:
        """Each training row's mean and standard deviation given all others, in closed form."""
        check_is_fitted(self)
        if not self.state_.solver.keeps_rows and self.state_.training:
            message = (
                "Leave-one-out is approximate for a sparse model: it keeps the inducing points."
            )
            warnings.warn(message, stacklevel=2)
        mean, std = np.full((2, self.state_.n_rows + len(self.state_.blanks)), np.nan)
        given = self.state_.given_positions
        mean[given], std[given] = self.state_.leave_one_out().moments()
        return mean, std

    def summary(self) -> pd.DataFrame:
        """The hyperparameters in the user's units, and the log marginal likelihood."""
        check_is_fitted(self)
        return summarize(self.state_, self.fixed_noise)

    @cached_property
    def description_(self) -> str:
        """The fitted structure in plain words."""
        phrases = self._phrases_
        return sentence(phrases if self.state_.has_structure else [])

    @cached_property
    def component_names_(self) -> list[str]:
        """A distinct phrase for each additive term of the kernel."""
        texts = [phrase.text for phrase in self._phrases_]
        return [
            f"{text} ({texts[: index + 1].count(text)})" if texts.count(text) > 1 else text
            for index, text in enumerate(texts)
        ]

    def _read(self, X: Any, y_std: Any) -> tuple[np.ndarray, np.ndarray]:
        rows = self.encode(X)
        return rows, read_error_bars(y_std, len(rows), self.state_.typical_y_std)

    def _adopt(self, state: FittedState) -> Self:
        super()._adopt(state)
        self.noise_variance_ = state.noise
        self.outliers_ = state.given_positions[state.outliers]
        self.intercept_ = float(state.mode.gp.mean)
        self.target_transform_ = state.transform
        self.converged_ = state.converged
        self.n_iter_ = max(state.n_iter, 1)  # scikit-learn counts the look at the start
        if state.search is not None:
            self.search_ = state.search
        return self

    @cached_property
    def _phrases_(self) -> list[Phrase]:
        check_is_fitted(self)
        state = self.state_
        return describe_terms(state.mode, state.fields, state.reference_rows)


class GPClassifier(ClassifierMixin, TableEstimator):
    """Gaussian-process classification into two or more classes, with calibrated probabilities.

    Parameters
    ----------
    kernel : a kernel object for the latent functions, or None for the sum of a plane, a curve for
        each input, and a Matérn 5/2 of them all.
    inference : "auto" puts priors on the hyperparameters, and calibrates the probabilities of more
        than two classes on held-out rows; "max_likelihood" does neither.
    method : "exact", "sparse", or "auto" to choose by rows and classes.
    n_inducing : the number of inducing points; giving it selects the sparse method.
    n_restarts : starts beyond the first.
    progress : whether long steps show a progress bar.
    random_state : seeds the restarts and the samples of rows.

    Attributes
    ----------
    classes_ : the labels, sorted, in the order of `predict_proba`'s columns.
    kernel_, intercept_ : the most probable prior. There is an intercept for each latent function:
        one for two classes or ordered ones, and otherwise one for each class.
    log_marginal_likelihood_ : the log probability of the labels, by expectation propagation.
    method_, n_inducing_ : the method used, and the number of inducing points or None.
    state_ : the same and more, for the plots and for `save`.
    """

    _format = CLASSIFIER

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        inference: Literal["auto", "max_likelihood"] = "auto",
        method: Literal["auto", "exact", "sparse"] = "auto",
        n_inducing: int | None = None,
        n_restarts: int = 2,
        progress: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel = kernel
        self.inference = inference
        self.method = method
        self.n_inducing = n_inducing
        self.n_restarts = n_restarts
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the rows of an array or a DataFrame, which may have gaps, and their labels."""
        return self._fitted_to(lambda staged: read_labelled_table(staged, X, y))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, as (rows, classes)."""
        rows = self.encode(X)
        return self.state_.summarized(
            lambda it: [it.probabilities()], rows, False, np.zeros(len(rows))
        )[0]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def validate(self, X: Any = None, y: Any = None, *, split: str = "auto") -> pd.Series:
        """An honest log loss and accuracy, beside those of the classes' frequencies alone.

        They are taken on held-out X and y or, without them, by fitting again on folds of the
        training rows: forward in time where a date matters, and otherwise at random.
        `split="random"` or `"forward"` overrides that.
        """
        return self.check(X, y, split=split).scores()

    def check(self, X: Any = None, y: Any = None, *, split: str = "auto") -> CheckedClasses:
        """The predictions behind `validate` and the plots. Those from folds are made only once."""
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError(_BOTH_OR_NEITHER)
        if X is not None:
            rows = self.encode(X)
            codes = read_known_labels(y, len(rows), self.classes_)
            return on_test_rows(self.state_, rows, codes)
        return self._checked_on_folds(split)

    def _adopt(self, state: FittedState) -> Self:
        super()._adopt(state)
        self.classes_ = state.classes
        self.intercept_ = np.array(state.mode.gp.mean)
        return self


def convert_pickle(old: str | os.PathLike[str], new: str | os.PathLike[str]) -> None:
    """Rewrite a pickle or a joblib file of gpbo 0.1 as a new file that both can load.

    It may hold models anywhere, as in a Pipeline. Like any unpickling, this runs what the file
    says: convert only files that you trust.
    """
    content = pickle.dumps(load_old_pickle(old, GPRegressor))
    with open(new, "xb") as file:
        file.write(content)
