"""Reading a pickle of gpbo 0.1, which held the estimator's insides under their modules' names.

Those modules stand in `sys.modules` for the length of one load, as plain records. What they held
becomes a saved form of version 1, and goes through the same migrations as a file.
"""

import os
import sys
from collections import namedtuple
from types import ModuleType
from typing import Any
from unittest.mock import patch

import joblib

from gpbo.core.kernel import Product, Sum
from gpbo.estimators.storage.archive import REGRESSOR
from gpbo.estimators.storage.kernels import kernel_to_header

_RECORDS = {
    "gp_state": (
        "FittedState",
        "fields columns from_frame target_name target noise predictor method log_likelihood "
        "converged n_iter n_rows search reference_rows extent X y",
    ),
    "gp_table": ("Field", "name kind categories"),
    "gp_target": ("Target", "log offset variance"),
    "gp_predictor": ("Predictor", "kernel support posterior inducing_chol"),
    "gp_linalg": ("Posterior", "chol alpha mask"),
    "kernel_parameters": ("Column", "name center spread n_levels"),
    "kernel_base": ("Binding", "columns n_levels revision"),
}
_SETTINGS = (
    "kernel target_transform noise_variance fixed_noise method n_inducing n_restarts max_iter "
    "search_budget search_seconds progress random_state"
)


def load_old_pickle(path: str | os.PathLike[str], estimator: type[Any]) -> Any:
    """What a pickle or a joblib file holds, with each `estimator` in it brought up to date."""
    contents: dict[str, Any] = {"kernel_algebra": {"Sum": Sum, "Product": Product}}
    for module, (name, fields) in _RECORDS.items():
        contents[module] = {name: _record(name, fields)}
    modules = {name: ModuleType(name) for name in contents.keys() - sys.modules.keys()}
    for name, stand_in in modules.items():
        vars(stand_in).update(contents[name])
    set_state = estimator.__setstate__
    sys.modules.update(modules)
    try:
        with patch.object(estimator, "__setstate__", lambda it, old: set_state(it, _upgraded(old))):
            return joblib.load(path)
    finally:
        for name in modules:
            del sys.modules[name]


def _record(name: str, fields: str) -> type:
    """A named tuple that pickles as a plain one, should a kernel outside a model still hold it."""
    methods: dict[str, Any] = {"__reduce__": lambda values: (tuple, (tuple(values),))}
    return type(name, (namedtuple(name, fields),), methods)


def _upgraded(attributes: dict[str, Any]) -> dict[str, Any]:
    if "state_" not in attributes:
        return attributes
    state = attributes.pop("state_")
    header = state._asdict() | {
        "format": REGRESSOR,
        "version": 1,
        "settings": {name: attributes[name] for name in _SETTINGS.split()},
        "kernel": kernel_to_header(state.predictor.kernel),
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
        "target": state.target._asdict(),
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    arrays = state._asdict() | state.predictor._asdict() | state.predictor.posterior._asdict()
    arrays = {name: value for name, value in arrays.items() if value is not None}
    return attributes | {"saved_form": (header, arrays)}
