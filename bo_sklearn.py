"""The tuner as a scikit-learn search, in place of `RandomizedSearchCV`.

search = GPSearchCV(pipeline, {"svc__C": loguniform(1e-3, 1e3), "svc__kernel": ["rbf", "poly"]})
search.fit(X, y).best_estimator_
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import ParameterSampler, RandomizedSearchCV
from sklearn.utils import check_random_state

from bo_space import Choice, Integer, Parameter, Params, Real
from bo_study import SpaceExhausted, Study
from gpbo.tuning.space.parameter import is_number

__all__ = ["GPSearchCV"]

_TAIL = 1e-3  # of a continuous distribution, left out at each end, which may be infinite or invalid
_N_QUANTILES = 4096  # that stand for a discrete one
_N_DRAWS = 256  # that stand for one that can only be sampled


class GPSearchCV(RandomizedSearchCV):
    """`RandomizedSearchCV` with each candidate chosen by a GP of the scores so far.

    It has the same arguments and attributes. A distribution is searched by its quantiles, a list
    of numbers in their order, and any other list as unordered options. Of several scores, it
    follows the one that `refit` names, or else the first. All candidates get the same folds.
    """

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        random = check_random_state(self.random_state)
        grids = _Grids(self.param_distributions, random)
        study = Study(grids.space, int(random.randint(2**31 - 1)), direction="maximize")
        folds = _SameFolds(self.cv) if hasattr(self.cv, "split") else None
        fits = _Fits(self.error_score)
        try:
            while (left := self.n_iter - len(fits.candidates)) > 0:
                # As many at once as keep every worker busy with a fold.
                size = math.ceil(effective_n_jobs(self.n_jobs) / (fits.n_splits or math.inf))
                trials = study.ask_batch(min(max(size, 1), left))
                results = fits.run(evaluate_candidates, [grids.at(t.params) for t in trials], folds)
                for k, trial in enumerate(trials, -len(trials)):
                    study.tell(trial, self._followed(results)[k] if results else math.nan)
        except SpaceExhausted:
            message = f"The grids hold only {len(fits.candidates)} candidates, not {self.n_iter}."
            warnings.warn(message, stacklevel=4)
        fits.complete()

    def _followed(self, results: dict[str, Any]) -> np.ndarray:
        first = next(name for name in results if name.startswith("mean_test_"))
        return results.get(f"mean_test_{self.refit}", results[first])


class _Grids:
    """One grid or several as a space, and the way back to an estimator's parameters."""

    def __init__(self, distributions: Any, random: np.random.RandomState) -> None:
        grids = list(ParameterSampler(distributions, 1).param_distributions)  # which checks them
        self.space: dict[str, Parameter] = {"grid": Choice(range(len(grids)))}
        self._values: dict[str, tuple[str, Callable[[Any], Any]]] = {}
        for k, grid in enumerate(grids):
            for name in sorted(grid):
                key = f"{name} of grid {k}"
                self.space[key], value_at = _parameter(name, grid[name], {"grid": k}, random)
                self._values[key] = name, value_at

    def at(self, point: Params) -> Params:
        """The candidate at a point of the space."""
        return {name: at(point[key]) for key, (name, at) in self._values.items() if key in point}


def _parameter(
    name: str, source: Any, when: dict[str, int], random: np.random.RandomState
) -> tuple[Parameter, Callable[[Any], Any]]:
    if hasattr(source, "ppf") and not hasattr(source, "pmf"):
        return Real(_TAIL, 1 - _TAIL, when=when), lambda share: float(source.ppf(share))
    if hasattr(source, "ppf"):
        quantiles = source.ppf((np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES)
        values = [int(it) if it.is_integer() else it for it in np.unique(1.0 * quantiles).tolist()]
    elif hasattr(source, "rvs"):
        values = [source.rvs(random_state=random) for _ in range(_N_DRAWS)]
    elif not (values := list(source)):
        raise ValueError(f"The list of values of {name!r} is empty.")
    if all(map(is_number, values)):
        values = sorted({(it, type(it).__name__): it for it in values}.values())
        return Integer(0, len(values) - 1, when=when), values.__getitem__
    return Choice(range(len(values)), when=when), values.__getitem__


class _SameFolds:
    """A splitter's first folds, again and again. One that shuffles would give others each time."""

    def __init__(self, splitter: Any) -> None:
        self._splitter, self._folds = splitter, list[Any]()

    def split(self, *data: Any, **metadata: Any) -> list[Any]:
        self._folds = self._folds or list(self._splitter.split(*data, **metadata))
        return self._folds


class _Fits:
    """The candidates so far, with those of the batches in which every fit failed.

    scikit-learn takes such a batch for a whole search that failed: it raises, and keeps no row.
    """

    def __init__(self, error_score: Any) -> None:
        self.candidates: list[Params] = []
        self._error_score = error_score
        self._errors: dict[int, ValueError] = {}  # by candidate
        self._results: dict[str, Any] = {}

    @property
    def n_splits(self) -> int:
        """0 until a fit has succeeded."""
        return len({name.split("_")[0] for name in self._results if name.startswith("split")})

    def run(self, evaluate: Callable[..., Any], batch: list[Params], folds: Any) -> dict[str, Any]:
        """The results that end with this batch; empty if it failed."""
        places = range(len(self.candidates), len(self.candidates) + len(batch))
        self.candidates += batch
        try:
            with warnings.catch_warnings():  # or it would come again with every later batch
                warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
                self._results = evaluate(batch, cv=folds)
        except ValueError as error:
            if self._error_score == "raise" or not str(error).startswith("\nAll the "):
                raise
            self._errors |= dict.fromkeys(places, error)
            return {}
        return self._results

    def complete(self) -> None:
        """Put the failed candidates into the latest results, which become `cv_results_`."""
        errors, results = [*dict.fromkeys(self._errors.values())], self._results
        if not results:
            raise errors[-1]
        if errors:
            details = "".join(dict.fromkeys(str(it).partition("failures:")[2] for it in errors))
            warnings.warn(
                f"Every fit failed for {len(self._errors)} of {len(self.candidates)} candidates, "
                f"whose scores are set to {self._error_score}.{details}",
                FitFailedWarning,
                stacklevel=5,
            )
            results |= self._columns_of_settings() | self._columns_of_measures()
        for name, means in results.items():
            if name.startswith("mean_test_") and not np.isfinite(means).all():
                message = f"One or more of the test scores are non-finite: {means}"
                warnings.warn(message, stacklevel=5)

    def _columns_of_settings(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"params": self.candidates}
        for name in dict.fromkeys(name for params in self.candidates for name in params):
            values = {k: params[name] for k, params in enumerate(self.candidates) if name in params}
            is_numeric = all(map(is_number, values.values()))
            dtype = np.array([*values.values()]).dtype if is_numeric else object
            columns[f"param_{name}"] = column = np.ma.masked_all(len(self.candidates), dtype)
            for place, value in values.items():
                column[place] = value
        return columns

    def _columns_of_measures(self) -> dict[str, np.ndarray]:
        columns, places = {}, np.array(list(self._errors))
        for name, kept in self._results.items():
            if name.startswith(("mean_", "std_", "split")):
                is_time = name.split("_", 1)[1] in ("fit_time", "score_time")
                value = 0.0 if is_time else self._error_score
                value *= not name.startswith("std_")  # of NaN, that is NaN
                columns[name] = np.insert(kept, places - np.arange(len(places)), value)
            if name.startswith("mean_test_"):
                means = np.where(np.isnan(columns[name]), -np.inf, columns[name])
                columns[name.replace("mean", "rank", 1)] = rankdata(-means, "min").astype(np.int32)
        return columns
