"""What the regressor and the classifier share as estimators: the fit, validation and storage."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from gpbo.core import runtime
from gpbo.core.interrupts import ctrl_c
from gpbo.core.predictive import central
from gpbo.core.sensitivity import relevance
from gpbo.estimators.columns.table import read_new_inputs
from gpbo.estimators.reports.effects import effects
from gpbo.estimators.reports.explanation import Phrase, describe_terms
from gpbo.estimators.reports.folds import read_groups
from gpbo.estimators.reports.validation import by_refitting
from gpbo.estimators.settings import Settings
from gpbo.estimators.several_targets.calls import for_each_target
from gpbo.estimators.storage import archive
from gpbo.estimators.storage.form import from_form, to_form
from kernels import BaseKernel, Kernel


class TableEstimator(BaseEstimator):
    """A subclass reads its target, asks `state_` for predictions, and names its saved format."""

    _format: ClassVar[str]
    state_: Any  # a `FittedState`, or a regressor's `SeveralTargets`

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        runtime.require_unforked()
        return "state_" in vars(self)

    @cached_property
    @for_each_target
    def relevance_(self) -> pd.Series:
        """Each input's share of the model's variation: non-negative, and summing to 1."""
        check_is_fitted(self)
        shares = relevance(self.state_.most_probable, self.state_.reference_rows)
        return pd.Series(shares, [field.name for field in self.state_.fields], name="relevance")

    @for_each_target
    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """How much each input matters, averaged over the training rows: effect, std, low, high.

        A number's effect is the slope for one unit, and a category's or a flag's is each level's
        difference from the first. A classifier's are on the probability of the second of two
        classes, or of each of more. They describe the data, and not causes.
        """
        check_is_fitted(self)
        with computing():
            return effects(self.state_, central(level), self._settings().progress)

    def encode(self, X: Any) -> np.ndarray:
        """X as the kernel sees it: dates as local days since 1970, and categories as codes."""
        check_is_fitted(self)
        return read_new_inputs(self, X, self.state_.fields, self.state_.from_frame)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically and without pickle."""
        check_is_fitted(self)
        form = to_form(self._format, self.get_params(deep=False), self.state_, brief=True)
        archive.write(path, *form)

    @classmethod
    def load(cls, path: str | os.PathLike[str], kernels: Sequence[type[BaseKernel]] = ()) -> Self:
        """Read a saved model. `kernels` lists the classes of any kernels of your own in it."""
        with computing():
            settings, state = from_form(*archive.read(path, cls._format), path, kernels)
        return cls(**settings)._adopt(state)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the versioned saved form, and so outlives changes to our insides."""
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_refitted_", "_phrases_", "_informed_", "estimators_")
        }
        if state := attributes.pop("state_", None):
            attributes["saved_form"] = to_form(self._format, self.get_params(deep=False), state)
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        settings, state = dict[str, Any](), None
        # A pool's worker that fails to unpickle its task never answers, so a fork is refused later.
        if "saved_form" in attributes and not runtime.is_forked:
            header, arrays = attributes.pop("saved_form")
            with computing():
                settings, state = from_form(header, arrays, "This pickle")
        # Settings that are newer than the pickle come from its migration, or are the defaults.
        estimator = next(cls for cls in type(self).__mro__ if "_format" in vars(cls))
        self.__dict__ = vars(estimator(**settings)) | attributes
        if state:
            self._adopt(state)

    def _settings(self) -> Settings:
        settings = Settings(**self.get_params(deep=False))
        settings.check(is_classifier(self))
        return settings

    def _checked_on_folds(self, split: str, groups: Any) -> Any:
        """They are fitted only once."""
        codes = None if groups is None else read_groups(self.state_, groups)
        if (key := (split, None if codes is None else codes.tobytes())) not in self._refitted_:
            with computing():
                found = self.state_, self.relevance_.to_numpy(), lambda: self._phrases_
                self._refitted_[key] = by_refitting(self._settings(), *found, split, codes)
        return self._refitted_[key]

    @cached_property
    def _phrases_(self) -> list[Phrase]:
        state = self.state_
        return describe_terms(state.mode, state.fields, state.reference_rows)

    def _staged(self) -> Self:
        """A copy to fit, so that a failed fit keeps the earlier one."""
        return type(self)(**self.get_params(deep=False))

    def _replaced_by(self, staged: Self) -> Self:
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | vars(staged)
        return self

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """scikit-learn's table in a notebook cuts text to nine letters, so text stays out of it."""
        table = super()._get_fitted_attr_html(doc_link)
        for name in [*table]:
            if isinstance(
                table[name]["value"], str | list | tuple | pd.Series | pd.DataFrame | Kernel
            ):
                del table[name]
        return table

    def _adopt(self, state: Any) -> Self:
        self.state_ = state
        self._refitted_: dict[Any, Any] = {}
        self.kernel_ = state.kernel.frozen()
        self.log_marginal_likelihood_ = state.log_likelihood
        self.method_ = state.method
        self.n_inducing_ = len(state.solver.Z) or None
        self.n_features_in_ = len(state.fields)
        names = [field.name for field in state.fields]
        if state.from_frame and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.asarray(names, object)
        return self


@contextmanager
def computing() -> Iterator[None]:
    """In 64-bit mode, on few threads, and open to Ctrl-C."""
    with ctrl_c(hold=False), runtime.float64(), runtime.blas_threads():
        yield
