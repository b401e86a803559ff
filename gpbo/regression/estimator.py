"""What the regressor and the classifier share as estimators: inputs, relevance and storage."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpbo.core.interrupts import ctrl_c
from gpbo.core.runtime import blas_threads, float64
from gpbo.regression import saved_file
from gpbo.regression.explanation import relevance
from gpbo.regression.table import read_new_inputs
from kernels import BaseKernel


class TableEstimator(BaseEstimator):
    """A subclass fits a `state_`, and names the form in which that is saved."""

    _form: ClassVar[saved_file.Form]
    state_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @cached_property
    def relevance_(self) -> pd.Series:
        """Each input's share of the model's variation: non-negative, and summing to 1."""
        check_is_fitted(self)
        shares = relevance(self.state_.most_probable, self.state_.reference_rows)
        return pd.Series(shares, [field.name for field in self.state_.fields], name="relevance")

    def encode(self, X: Any) -> np.ndarray:
        """X as the kernel sees it: dates as local days since 1970, and categories as codes."""
        check_is_fitted(self)
        return read_new_inputs(self, X, self.state_.fields, self.state_.from_frame)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically and without pickle."""
        check_is_fitted(self)
        state = self.state_
        if state.method == "sparse":  # its file does not grow with the table
            state = state._replace(training=None)
        saved_file.write(path, *self._form.of(self.get_params(deep=False), state))

    @classmethod
    def load(cls, path: str | os.PathLike[str], kernels: Sequence[type[BaseKernel]] = ()) -> Self:
        """Read a saved model. `kernels` lists the classes of any kernels of your own in it."""
        settings, state = cls._form.read(*saved_file.read(path, cls._form.name), path, kernels)
        return cls(**settings)._adopt(state)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the versioned saved form, and so outlives changes to our insides."""
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_refitted_", "_phrases_")
        }
        if state := attributes.pop("state_", None):
            attributes["saved_form"] = self._form.of(self.get_params(deep=False), state)
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        form = attributes.pop("saved_form", None)
        settings, state = self._form.read(*form, "This pickle") if form else ({}, None)
        # Settings that are newer than the pickle come from its migration, or are the defaults.
        estimator = next(cls for cls in type(self).__mro__ if "_form" in vars(cls))
        self.__dict__ = vars(estimator(**settings)) | attributes
        if state:
            self._adopt(state)

    def _fitted_by(self, train: Callable[[Self], Any]) -> Self:
        """Train a copy and then take its place, so that a failed fit keeps the earlier one."""
        staged = type(self)(**self.get_params(deep=False))
        with ctrl_c(hold=False), float64(), blas_threads():
            staged._adopt(train(staged))
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | vars(staged)
        return self

    def _adopt(self, state: Any) -> Self:
        self.state_ = state
        self._refitted_: dict[str, Any] = {}
        self.kernel_ = state.kernel.frozen()
        self.log_marginal_likelihood_ = state.log_likelihood
        self.method_ = state.method
        self.n_features_in_ = len(state.fields)
        names = [field.name for field in state.fields]
        if state.from_frame and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.asarray(names, object)
        return self
