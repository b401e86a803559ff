"""Gaussian processes on the user's own table, as scikit-learn estimators."""

import html
import os
import pickle
import warnings
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpbo.core.predictive import Predictive, central
from gpbo.core.runtime import blas_threads
from gpbo.estimators.columns.labels import (
    read_known_labels,
    read_labelled_table,
    read_more_labelled,
)
from gpbo.estimators.columns.table import Table
from gpbo.estimators.columns.targets import (
    most_blank,
    of_each_target,
    read_error_bars,
    read_known,
    read_more_tables,
    read_numbers,
    read_tables,
    read_target,
    read_weights,
)
from gpbo.estimators.estimator import TableEstimator, computing
from gpbo.estimators.reports import forecasts
from gpbo.estimators.reports.explanation import sentence
from gpbo.estimators.reports.summary import describe_outliers, summarize
from gpbo.estimators.reports.totals import groups_in, totals
from gpbo.estimators.reports.validation import (
    CheckedClasses,
    CheckedValues,
    naive_along_dates,
    on_test_rows,
)
from gpbo.estimators.several_targets.calls import arguments_of_each, for_each_target
from gpbo.estimators.several_targets.models import SeveralTargets
from gpbo.estimators.several_targets.prediction import Informed
from gpbo.estimators.several_targets.training import train_several, update_several
from gpbo.estimators.storage.archive import CLASSIFIER, REGRESSOR
from gpbo.estimators.storage.old_pickles import load_old_pickle
from gpbo.estimators.training import train
from gpbo.estimators.updating import update
from gpbo.tables.fields import require_values
from gpbo.tables.frames import as_pandas
from kernels import Kernel

_PER_TARGET = (
    *("kernel_", "intercept_", "noise_variance_", "target_transform_", "outliers_", "method_"),
    *("log_marginal_likelihood_", "n_inducing_", "converged_", "n_iter_", "search_"),
)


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
    estimators_ : with several targets, a model of each. The attributes above then list theirs.
    state_ : the same and more, for the plots and for `save`.
    """

    _format = REGRESSOR
    _informed_: Informed | None = None  # if it is one of several targets' models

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

    def fit(self, X: Any, y: Any, y_std: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the rows of an array or a DataFrame, which may have gaps.

        y is one target, or a column for each of several, which may have gaps too. `y_std` gives
        known error bars in the target's units, one for all rows or one for each. They are a floor
        under each row's noise, and the fit learns what is left. A `sample_weight` of 2 is the row
        twice, and 0 is no row.
        """
        staged, settings = self._staged(), self._settings()
        tables = read_tables(staged, X, y, y_std, sample_weight)
        with computing():
            state = train_several(settings, tables) if tables[1:] else train(settings, *tables)
            self._replaced_by(staged._adopt(state))
        if not np.all(self.converged_):
            message = f"The fit had not converged after max_iter={self.max_iter}. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._with_notices(tables, sample_weight)

    def partial_fit(self, X: Any, y: Any, y_std: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows with the hyperparameters kept, or `fit` if these are the first.

        Rows that the model cannot hold, such as a value beyond its limits, make it fit all again.
        `y_std` is by default the median of those in training.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, y_std, sample_weight)
        state, settings = self.state_, self._settings()
        states = state.marginals if isinstance(state, SeveralTargets) else [state]
        tables = read_more_tables(self, X, y, y_std, sample_weight, states)
        with computing():
            state = (
                update_several(settings, state, tables)
                if tables[1:]
                else update(settings, state, *tables)
            )
            self._replaced_by(self._staged()._adopt(state))
        return self._with_notices(tables, sample_weight)

    @for_each_target
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        latent: bool = False,
        y_std: Any = None,
        known: Any = None,
    ) -> Any:
        """The mean of a new measurement, with its standard deviation or covariance on request.

        `latent=True` leaves out the noise, and so describes the underlying function. `y_std` is
        the new measurements' error bars, by default the median of those in training. Of several
        targets, `known` gives those that were measured at these rows, with NaN for the rest.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        model, rows, bars = self._read(X, y_std, known)
        if return_cov:
            predictive, latent_covariance = model.joint(rows, latent, bars)
            return predictive.moments()[0], predictive.covariance(latent_covariance)
        if return_std:
            return tuple(model.summarized(Predictive.moments, rows, latent, bars))
        return model.mean(rows, bars)

    @for_each_target
    def predict_quantiles(
        self, X: Any, quantiles: Any, *, latent: bool = False, y_std: Any = None, known: Any = None
    ) -> np.ndarray:
        """The values that a new measurement stays below with these probabilities: a column each."""
        shares = np.atleast_1d(np.asarray(quantiles, float))
        if shares.ndim != 1 or not np.all((shares > 0) & (shares < 1)):
            raise ValueError(
                f"quantiles must lie between 0 and 1, as [0.1, 0.9]; got {quantiles!r}."
            )
        model, rows, bars = self._read(X, y_std, known)
        return model.summarized(lambda it: [it.quantiles(shares)], rows, latent, bars)[0]

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        latent: bool = False,
        y_std: Any = None,
        known: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new measurement with probability `level`."""
        edges = self.predict_quantiles(X, central(level), latent=latent, y_std=y_std, known=known)
        return edges[:, 0], edges[:, 1]

    @for_each_target
    def predict_cdf(
        self, X: Any, value: Any, *, y_std: Any = None, known: Any = None
    ) -> np.ndarray:
        """The probability that a new measurement is at most this value, or each row's own."""
        model, rows, bars = self._read(X, y_std, known)
        if np.isnan(values := read_numbers(value, len(rows), "value")).any():
            raise ValueError(f"value is missing (NaN) for {np.isnan(values).sum()} row(s).")
        return model.summarized(lambda it, y: [it.cdf(y)], rows, False, bars, values)[0]

    @for_each_target
    def predict_total(
        self, X: Any, by: Any = None, level: float = 0.95, *, y_std: Any = None, known: Any = None
    ) -> pd.DataFrame:
        """The sum of new measurements at these rows: `mean`, `std`, `low` and `high`.

        It allows for the rows' correlation. `by` names columns of X, or gives each row a label,
        for a total of each group.
        """
        shares, (model, rows, bars) = central(level), self._read(X := as_pandas(X), y_std, known)
        groups, labels = groups_in(X, by, len(rows))
        with computing():
            return pd.DataFrame(totals(self.state_, model, rows, bars, groups, shares), labels)

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        *,
        latent: bool = False,
        y_std: Any = None,
        known: Any = None,
    ) -> np.ndarray:
        """Joint draws of new measurements, as (rows, n_samples)."""
        check_is_fitted(self)
        random = check_random_state(random_state)
        if not isinstance(self.state_, SeveralTargets):
            return self._samples(X, y_std, known, latent, n_samples, random)
        each = arguments_of_each(GPRegressor._read, self, (X, y_std, known), {})
        shape, correlation = (2, n_samples, len(self.encode(each[0]["X"]))), self.state_.correlation
        scores = random.multivariate_normal(np.zeros(len(each)), correlation, shape)
        samples = [
            model._samples(*own.values(), latent, n_samples, random, scores[..., k])
            for k, (model, own) in enumerate(zip(self.estimators_, each, strict=True))
        ]
        return np.stack(samples, axis=-1)

    @for_each_target
    def forecast(self, steps: int, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The next steps of each series: the date, any labels, and `mean`, `low` and `high`.

        The dates go on at their own frequency. X gives future values of the other inputs, by date
        and labels or else in order. Without it they are gaps.
        """
        check_is_fitted(self)
        return forecasts.forecast(self.state_, steps, X, central(level))

    @for_each_target
    def backtest(self, steps: int, origins: int = 5, level: float = 0.95) -> pd.DataFrame:
        """By step ahead: `mae`, the seasonal naive forecast's `baseline_mae`, and `coverage`.

        The whole fit is done again at each of the latest origins. Other inputs are taken as known.
        """
        check_is_fitted(self)
        with computing():
            return forecasts.backtest(
                self._settings(), self.state_, self._phrases_, steps, origins, central(level)
            )

    @for_each_target
    def validate(
        self,
        X: Any = None,
        y: Any = None,
        *,
        y_std: Any = None,
        split: str = "auto",
        groups: Any = None,
    ) -> pd.Series:
        """An honest score, beside that of the training mean, or of the seasonal naive forecast.

        It is taken on held-out X and y or, without them, by fitting again on folds of the training
        rows: forward in time where the fit found structure along a date, and otherwise at random.
        `split="random"` or `"forward"` overrides that. `groups`, an input's name or a label for
        each row, keeps each group whole, and so scores the predictions for new ones.
        """
        return self.check(X, y, y_std=y_std, split=split, groups=groups).scores()

    @for_each_target
    def check(
        self,
        X: Any = None,
        y: Any = None,
        *,
        y_std: Any = None,
        split: str = "auto",
        groups: Any = None,
    ) -> CheckedValues:
        """The predictions behind `validate` and the plots. Those from folds are made only once."""
        if not _are_held_out(self, X, y, groups, y_std):
            return self._checked_on_folds(split, groups)
        state, (model, rows, _) = self.state_, self._read(X, None)
        values, name = read_target(
            y, len(rows), 1.0 if self._informed_ else most_blank(state.fields)
        )
        bars = read_error_bars(y_std, len(rows), state.typical_y_std, np.isnan(values))
        require_values(name, pd.Series(values))
        rows, values, bars = (it[~np.isnan(values)] for it in (rows, values, bars))
        naive = naive_along_dates(state, lambda: self._phrases_)
        inputs = rows[:, : self.n_features_in_]
        return on_test_rows(state, inputs, values, model.predictive(rows, False, bars), naive)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Of several targets it is the mean, each by its name and without its gaps."""
        if not hasattr(self, "estimators_"):
            return super().score(X, y, sample_weight)
        means, scores = self.predict(X).T, []
        weights = read_weights(sample_weight, means.shape[1])
        for mean, column in zip(means, of_each_target(y, self.state_.names, "y"), strict=True):
            is_row = ~np.isnan(values := read_target(column, len(mean), 1.0)[0])
            scores.append(r2_score(values[is_row], mean[is_row], sample_weight=weights[is_row]))
        return float(np.mean(scores))

    @for_each_target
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

    @for_each_target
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

    @for_each_target
    def summary(self) -> pd.DataFrame:
        """The hyperparameters in the user's units, and the log marginal likelihood."""
        check_is_fitted(self)
        return summarize(self.state_, self.fixed_noise)

    @cached_property
    @for_each_target
    def description_(self) -> str:
        """The fitted structure in plain words."""
        check_is_fitted(self)
        return sentence(self._phrases_ if self.state_.has_structure else [])

    @cached_property
    @for_each_target
    def component_names_(self) -> list[str]:
        """A distinct phrase for each additive term of the kernel."""
        check_is_fitted(self)
        texts = [phrase.text for phrase in self._phrases_]
        return [
            f"{text} ({texts[: index + 1].count(text)})" if texts.count(text) > 1 else text
            for index, text in enumerate(texts)
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, with its description in full."""
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle and "state_" in vars(self):
            lines = "<br>".join(map(html.escape, self.description_.splitlines()))
            bundle["text/html"] += f'<p class="tex2jax_ignore mathjax_ignore">{lines}</p>'
        return bundle

    def _read(self, X: Any, y_std: Any, known: Any = None) -> tuple[Any, np.ndarray, np.ndarray]:
        """What predicts, the rows as that takes them, and their error bars."""
        rows = self.encode(X)
        bars = read_error_bars(y_std, len(rows), self.state_.typical_y_std)
        if informed := self._informed_:
            return (
                informed,
                informed.with_known(rows, read_known(known, informed.state.names, len(rows))),
                bars,
            )
        if known is not None:
            raise ValueError("known= gives other targets' values, but this model has one target.")
        return self.state_, rows, bars

    def _samples(self, X: Any, y_std: Any, known: Any, latent: bool, *how: Any) -> np.ndarray:
        model, rows, bars = self._read(X, y_std, known)
        predictive, latent_covariance = model.joint(rows, latent, bars)
        with blas_threads(len(rows)):
            return predictive.samples(latent_covariance, *how)

    def _with_notices(self, tables: list[Table], sample_weight: Any) -> Self:
        """Of the rows in these tables that it has left out."""
        table, n_rows = tables[0], len(tables[0].y) + len(tables[0].blanks)
        count = np.count_nonzero(read_weights(sample_weight, n_rows)[table.blanks])
        if count and len(tables) == 1:
            message = f"{count:,} blank value(s) of {table.target_name!r} were passed over."
            warnings.warn(message, stacklevel=3)
        for model, table in zip(getattr(self, "estimators_", [self]), tables, strict=True):
            if message := describe_outliers(model.state_, table.y):
                warnings.warn(message, stacklevel=3)
        return self

    def _adopt(self, state: Any) -> Self:
        if isinstance(state, SeveralTargets):
            return self._adopt_several(state)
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

    def _adopt_several(self, state: SeveralTargets) -> Self:
        models = [self._staged()._adopt(it) for it in state.marginals]
        for k, model in enumerate(models):
            model._informed_ = Informed(state, k)
        for name, first in vars(models[0]).items():
            if name in _PER_TARGET:
                each = [getattr(model, name) for model in models]
                setattr(self, name, np.array(each) if isinstance(first, float | bool) else each)
            elif name.endswith("_in_"):
                setattr(self, name, first)
        self.state_, self.estimators_ = state, models
        return self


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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the rows of an array or a DataFrame, which may have gaps, and their labels.

        A `sample_weight` of 2 is the row twice, and 0 is no row.
        """
        return self._fitted(X, y, sample_weight, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows with the hyperparameters kept, or `fit` if these are the first.

        The first call may list the `classes` to come. A new one makes it fit all rows again.
        """
        if not self.__sklearn_is_fitted__():
            return self._fitted(
                X, y, sample_weight, None if classes is None else np.asarray(classes)
            )
        table = read_more_labelled(self, X, y, sample_weight, self.state_)
        with computing():
            state = update(self._settings(), self.state_, table)
            return self._replaced_by(self._staged()._adopt(state))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, as (rows, classes)."""
        rows = self.encode(X)
        return self.state_.summarized(
            lambda it: [it.probabilities()], rows, False, np.zeros(len(rows))
        )[0]

    def predict_proba_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for each class's probability, as far as the training rows leave it open."""
        rows, shares = self.encode(X), central(level)
        low, high = self.state_.summarized(
            lambda it: it.band(shares).swapaxes(1, 2), rows, False, np.zeros(len(rows))
        )
        return low, high

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def validate(
        self, X: Any = None, y: Any = None, *, split: str = "auto", groups: Any = None
    ) -> pd.Series:
        """An honest log loss, accuracy and AUC, beside those of the classes' frequencies alone.

        They are taken on held-out X and y or, without them, by fitting again on folds of the
        training rows: forward in time where a date matters, and otherwise at random.
        `split="random"` or `"forward"` overrides that, and `groups` keeps each group whole.
        """
        return self.check(X, y, split=split, groups=groups).scores()

    def check(
        self, X: Any = None, y: Any = None, *, split: str = "auto", groups: Any = None
    ) -> CheckedClasses:
        """The predictions behind `validate` and the plots. Those from folds are made only once."""
        if not _are_held_out(self, X, y, groups):
            return self._checked_on_folds(split, groups)
        rows = self.encode(X)
        codes = read_known_labels(y, len(rows), self.classes_)
        return on_test_rows(self.state_, rows, codes, self.state_.predictive(rows))

    def _fitted(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        staged, settings = self._staged(), self._settings()
        table = read_labelled_table(staged, X, y, sample_weight, classes)
        with computing():
            return self._replaced_by(staged._adopt(train(settings, table)))

    def _adopt(self, state: Any) -> Self:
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


def _are_held_out(model: TableEstimator, X: Any, y: Any, groups: Any, y_std: Any = None) -> bool:
    check_is_fitted(model)
    if (X is None) != (y is None) or (X is None and y_std is not None):
        raise ValueError("Pass both X and y for a held-out check, or neither to refit on folds.")
    if X is not None and groups is not None:
        raise ValueError("groups= splits the training rows, so it takes no held-out X and y.")
    return X is not None
