"""How a kernel declares its parameters, and how the inputs' units size them."""

import datetime
import math
from collections.abc import Hashable, Sequence
from dataclasses import field
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from gpbo.core.hyperparameters import Hyperparameter, Unit

PER_INPUT_UNITS: tuple[Unit, ...] = ("share", "slope", "length", "width", "period", "location")
NEVER_LEARNED: tuple[Unit, ...] = ("width", "location")

# How far a value may go from its typical size, as factors.
_RANGE = {
    "noise": (1e-10, 1e6),
    "variance": (1e-10, 1e6),
    "share": (1e-10, 1e6),
    "slope": (1e-10, 1e6),
    "length": (1e-10, 1e4),
    "period": (1e-6, 1e2),
    "width": (1.0, 1.0),
    "location": (1.0, 1.0),
    "number": (1e-3, 1e4),
}


class Column(NamedTuple):
    """One input. A categorical one holds the codes 0 to n_levels − 1; higher codes are new."""

    name: Hashable
    center: float = 0.0
    spread: float = 1.0
    n_levels: int = 0


def parameter(unit: Unit = "number", typical: float = 1.0) -> Any:
    """Declare a field of a kernel that is positive and learned.

    The unit tells a fit where to start and how far to look. "variance" is the target's unit
    squared, and a "share" is each input's part of one; "length" and "period" are an input's unit;
    "slope" is a variance over a squared length; a "number" has no unit and starts at `typical`.
    Two are never learned: a "location" on an input's axis, by default its mean, and a "width", by
    default its standard deviation.
    """
    return field(default=None, metadata={"unit": unit, "typical": typical})


def table() -> Any:
    """Declare a field of a kernel that holds given numbers, so that others cost no compilation."""
    return field(default=None, metadata={"is_data": True})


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


def typical_value(unit: Unit, inputs: Sequence[Column], variance: float, shared: bool) -> Any:
    """The natural size of a parameter of a kernel on `inputs`: one for all, or one for each."""
    centers, spreads = np.array([(column.center, column.spread) for column in inputs]).T
    spread = np.sqrt(np.mean(spreads**2)) if shared else spreads
    return {
        "variance": variance,
        "slope": variance / (len(inputs) * spread**2),
        "length": spread * len(inputs) ** 0.5,  # keeps two random rows correlated in any dimension
        "share": variance / len(inputs) * np.ones_like(spread),
        "width": spread,
        "period": spread,
        "location": centers[0] if shared else centers,
        "number": 1.0,
    }[unit]


def sized(unit: Unit, typical: Any, value: Any = None, **fields: Any) -> Hyperparameter:
    """A hyperparameter that starts at `value` or else at `typical`, with bounds around both."""
    value = np.asarray(typical if value is None else value, float)
    least, most = _RANGE[unit]
    low, high = np.minimum(least * typical, value), np.maximum(most * typical, value)
    return Hyperparameter(value, low, high, typical=typical, unit=unit, **fields)


def checked_value(label: str, unit: Unit, value: Any) -> float | tuple[float, ...]:
    """A user's starting value as plain floats. Durations count in days, as date columns do."""
    if isinstance(value, list | tuple) or np.ndim(value):
        if unit not in PER_INPUT_UNITS or np.ndim(value) != 1:
            raise ValueError(f"{label} takes a single number; got {value!r}.")
        return tuple(_checked_number(label, unit, entry) for entry in value)
    return _checked_number(label, unit, value)


def _checked_number(label: str, unit: Unit, value: Any) -> float:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = np.timedelta64(value) / np.timedelta64(1, "D")
    if isinstance(value, np.ndarray | jax.Array):
        value = value.item()
    if (
        not isinstance(value, Real)
        or not math.isfinite(value)
        or (value <= 0 and unit != "location")
    ):
        raise ValueError(f"{label} must be a positive, finite number; got {value!r}.")
    return float(value)
