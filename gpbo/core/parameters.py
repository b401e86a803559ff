"""How a kernel declares its parameters, and what it knows of the inputs that size them."""

import datetime
import math
from collections.abc import Hashable, Sequence
from dataclasses import field
from numbers import Real
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

Unit = Literal["variance", "slope", "length", "period", "location", "number"]
PER_INPUT_UNITS: tuple[Unit, ...] = ("slope", "length", "period", "location")


class Column(NamedTuple):
    """One input. A categorical one holds the codes 0 to n_levels − 1; higher codes are new."""

    name: Hashable
    center: float = 0.0
    spread: float = 1.0
    n_levels: int = 0


class Parameter(NamedTuple):
    """One number of a kernel. `typical` is its natural size for the data at hand."""

    leaf: int
    name: str
    unit: Unit
    column: int | None
    value: float
    typical: float
    given: bool
    fixed: bool


def parameter(unit: Unit = "number", typical: float = 1.0) -> Any:
    """Declare a field of a kernel that is positive and learned.

    The unit tells a fit where to start and how far to look. "variance" is the target's unit
    squared; "length" and "period" are an input's unit; "slope" is a variance over a squared
    length; a "number" has no unit and starts at `typical`. A "location" is the exception: any
    point on an input's axis, by default its mean, and never learned.
    """
    return field(default=None, metadata={"unit": unit, "typical": typical})


def plain_columns(d: int) -> list[Column]:
    """d standardized inputs without names of their own."""
    return [Column(f"x{position}") for position in range(d)]


def position_of(key: Hashable, names: list[Hashable]) -> int:
    """Where an input is, given its name or its position."""
    if key in names:
        return names.index(key)
    if isinstance(key, int) and 0 <= key < len(names):
        return key
    raise ValueError(f"There is no input {key!r}; the inputs are {names}.")


def typical_value(unit: Unit, inputs: Sequence[Column], n_inputs: int, variance: float) -> float:
    """The natural size of a parameter that applies to `inputs`, of a kernel on n_inputs."""
    spread = float(np.sqrt(np.mean([column.spread**2 for column in inputs])))
    return {
        "variance": variance,
        "slope": variance / (n_inputs * spread**2),
        "length": spread * n_inputs**0.5,  # keeps two random rows correlated in any dimension
        "period": spread,
        "location": inputs[0].center,
        "number": 1.0,
    }[unit]


def checked_value(label: str, unit: Unit, value: Any) -> float | tuple[float, ...]:
    """A user's starting value as plain floats. Durations count in days, as date columns do."""
    if isinstance(value, list | tuple) or np.ndim(value):
        if unit not in PER_INPUT_UNITS or np.ndim(value) != 1:
            raise ValueError(f"{label} takes a single number; got {value!r}.")
        return tuple(_checked_number(label, unit, entry) for entry in value)
    return _checked_number(label, unit, value)


def _checked_number(label: str, unit: Unit, value: Any) -> float:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = value / np.timedelta64(1, "D")
    if isinstance(value, np.ndarray | jax.Array):
        value = value.item()
    if (
        not isinstance(value, Real)
        or not math.isfinite(value)
        or (value <= 0 and unit != "location")
    ):
        raise ValueError(f"{label} must be a positive, finite number; got {value!r}.")
    return float(value)
