"""GPSearchCV against scikit-learn's own searches."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform, norm, randint, uniform
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bo_sklearn import GPSearchCV

X, Y = load_wine(return_X_y=True)


class Bowl(BaseEstimator):
    """Its score is known, and it cannot be fitted beyond a = 50."""

    def __init__(self, a=1.0, b=0.0):
        self.a, self.b = a, b

    def fit(self, X, y=None):
        if self.a > 50:
            raise ArithmeticError("too large")
        return self

    def score(self, X, y=None):
        return -(np.log10(self.a / 0.02) ** 2) - (self.b - 1) ** 2


def test_it_finds_the_optimum_within_the_distributions_and_repeats_itself():
    grid = {"a": loguniform(1e-4, 10), "b": norm(0, 2)}
    search = GPSearchCV(Bowl(), grid, n_iter=25, cv=2, random_state=0).fit(X)
    assert search.best_score_ > -0.01 and search.best_estimator_.a == search.best_params_["a"]
    assert all(1e-4 < it["a"] < 10 for it in search.cv_results_["params"])
    again = pickle.loads(pickle.dumps(clone(search).fit(X)))
    assert again.cv_results_["params"] == search.cv_results_["params"]


def test_its_results_are_those_of_a_grid_search_over_the_same_candidates():
    pipeline = Pipeline([("scale", "passthrough"), ("model", SVC())])
    grids = [
        {"scale": [StandardScaler(), MinMaxScaler(), None], "model__C": uniform(0, 5)},
        {"model": [DecisionTreeClassifier(random_state=0)], "model__max_depth": randint(1, 9)},
    ]
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": GroupKFold(3)}
    options["return_train_score"], groups = True, np.arange(len(X)) % 7
    search = GPSearchCV(pipeline, grids, n_iter=12, random_state=0, **options)
    found = search.fit(X, Y, groups=groups).cv_results_
    listed = [{name: [it] for name, it in params.items()} for params in found["params"]]
    reference = GridSearchCV(pipeline, listed, **options).fit(X, Y, groups=groups)
    assert found.keys() == reference.cv_results_.keys() and len(pd.DataFrame(found)) == 12
    for name in (name for name in found if "_test_" in name or "_train_" in name):
        np.testing.assert_array_equal(found[name], reference.cv_results_[name])
    assert {frozenset(params) for params in found["params"]} == set(map(frozenset, grids))
    np.testing.assert_array_equal(search.predict(X), reference.predict(X))


def test_every_candidate_gets_the_same_folds_and_a_small_grid_runs_out():
    search = GPSearchCV(RidgeClassifier(), {"copy_X": [True, False]}, cv=KFold(3, shuffle=True))
    with pytest.warns(UserWarning, match="only 2 candidates"):
        search.fit(X[:, :2], Y)
    assert all(np.ptp(search.cv_results_[f"split{k}_test_score"]) == 0 for k in range(3))


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("error_score", [np.nan, -99])
def test_failed_candidates_keep_their_rows_as_in_a_random_search(error_score):
    options = {"n_iter": 6, "cv": 2, "random_state": 0, "error_score": error_score}
    tables = []
    for kind in GPSearchCV, RandomizedSearchCV:
        with pytest.warns(FitFailedWarning, match="too large"):
            search = kind(Bowl(), {"a": [0.01, 1, 9, 60, 70, 80]}, **options).fit(X)
        assert search.best_params_ == {"a": 0.01}
        tables.append(pd.DataFrame(search.cv_results_).set_index("param_a").filter(like="test"))
    pd.testing.assert_frame_equal(*(table.sort_index() for table in tables))


@pytest.mark.filterwarnings("ignore")
def test_failed_candidates_have_every_column_of_a_grid_search():
    grids = [{"a": [1, 60, 2]}, {"a": [70], "b": [(1, 2), (3, 4), None, "text"]}]
    scoring = {"own": lambda model, X: model.score(X), "a": lambda model, X: model.a}
    options = {"scoring": scoring, "refit": "own", "return_train_score": True, "cv": 2}
    found = GPSearchCV(Bowl(), grids, n_iter=7, random_state=0, **options).fit(X).cv_results_
    listed = [{name: [it] for name, it in params.items()} for params in found["params"]]
    reference = GridSearchCV(Bowl(), listed, **options).fit(X).cv_results_
    assert found.keys() == reference.keys()
    tables = [pd.DataFrame(it).filter(regex="param|test|train") for it in (found, reference)]
    pd.testing.assert_frame_equal(*tables, check_like=True)


def test_errors_are_scikit_learns():
    with pytest.raises(ArithmeticError, match="too large"):
        GPSearchCV(Bowl(), {"a": [60]}, error_score="raise").fit(X)
    with pytest.raises(ValueError, match="fits failed"):
        GPSearchCV(Bowl(), {"a": [60, 70]}, n_iter=2).fit(X)
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        GPSearchCV(Bowl(), {"c": [1]}).fit(X)
    with pytest.raises(TypeError, match="not iterable or a distribution"):
        GPSearchCV(Bowl(), {"a": 1}).fit(X)


def test_more_workers_than_folds_take_several_candidates_at_once(capsys):
    from joblib import parallel_config

    with parallel_config("threading"):
        search = GPSearchCV(Bowl(), {"a": uniform(1, 9)}, n_iter=6, cv=2, n_jobs=4, verbose=1).fit(
            X
        )
    assert capsys.readouterr().out.count("each of 2 candidates") == 2
    assert len(search.cv_results_["params"]) == 6
