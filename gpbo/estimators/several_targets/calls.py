"""A call to a model of several targets, as that call to the model of each."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gpbo.estimators.columns.targets import of_each_target
from gpbo.tables.frames import as_pandas

Function = TypeVar("Function", bound=Callable[..., Any])

_OF_EACH = "y", "y_std", "value"


def for_each_target(method: Function) -> Function:
    """Its result gains a last axis for the targets, or a level of its index."""

    @functools.wraps(method)
    def call(model: Any, *arguments: Any, **options: Any) -> Any:
        if "estimators_" not in vars(model):
            return method(model, *arguments, **options)
        each = arguments_of_each(method, model, arguments, options)
        results = [method(it, **own) for it, own in zip(model.estimators_, each, strict=True)]
        return stacked(results, model.state_.names)

    return call  # type: ignore[return-value]


def arguments_of_each(
    function: Callable[..., Any], model: Any, arguments: Sequence[Any], options: dict[str, Any]
) -> list[dict[str, Any]]:
    """Those after the model, by name, with each target's own part of any values."""
    _, *given = inspect.signature(function).bind(model, *arguments, **options).arguments.items()
    names, columns = model.state_.names, {}
    for name, value in given:
        value = as_pandas(value)
        if (
            name == "y"
            and value is not None
            and np.ndim(value) != 2
            and not isinstance(value, dict)
        ):
            raise ValueError(f"y needs a column for each of the targets {names}.")
        columns[name] = (
            of_each_target(value, names, name) if name in _OF_EACH else [value] * len(names)
        )
    return [{name: values[k] for name, values in columns.items()} for k in range(len(names))]


def stacked(results: Sequence[Any], names: Sequence[str]) -> Any:
    """Each target's result, as one."""
    match results[0]:
        case tuple():
            return tuple(stacked(parts, names) for parts in zip(*results, strict=True))
        case pd.DataFrame():
            return pd.concat(results, keys=names, names=["target"])
        case pd.Series():
            return pd.concat(results, axis=1, keys=names, names=["target"])
        case str():
            return "\n".join(f"{name}: {text}" for name, text in zip(names, results, strict=True))
        case np.ndarray() | float() | int():
            return np.stack(results, axis=-1)
    return list(results)
