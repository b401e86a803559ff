"""What every kind of parameter can do: check a value, and turn it into coordinates and back."""

import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

Kind = TypeVar("Kind", bound=type)

KINDS: dict[str, Any] = {}  # the classes of bo_space, by the names that a file knows them by


def stored(kind: Kind) -> Kind:
    """Let a study's file name this class."""
    return KINDS.setdefault(kind.__name__, kind)


def is_number(value: object) -> bool:
    """Whether it is a real number, which a boolean is not."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def finite_number(value: Any, what: str) -> float:
    """The value as a float, or an error that calls it `what`."""
    if not is_number(value):
        raise TypeError(f"{what} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be finite, not {value!r}.")
    return float(value)


def plain_option(option: Any) -> Any:
    """An option as built-in Python values, with lists (as JSON gives them back) made tuples."""
    if isinstance(option, np.generic):
        option = option.item()
    if isinstance(option, tuple | list):
        return tuple(plain_option(item) for item in option)
    if option is None or type(option) in (bool, int, float, str):
        return option
    raise TypeError(
        f"{option!r} cannot be an option of a Choice: options are None, booleans, numbers, strings"
        " and tuples of these. Use a name, and look the object up in the objective."
    )


@dataclass(frozen=True, repr=False)
class Parameter:
    """The base of Real, Integer, Choice and Mixture.

    A coordinate is one float, or for a Mixture one for each share. Suggestions have coordinates
    that `snap` leaves alone. A result may lie between those or beyond them.

    Attributes:
        when: the parameter applies only where each one named here has one of the listed values.
        options, components: those of a Choice and of a Mixture. No other kind has any.
        descriptors: for each option of a Choice that was given a table, its row of numbers.
    """

    when: Any = field(default=None, kw_only=True, hash=False)
    options = components = descriptors = tuple[Any, ...]()

    def __post_init__(self) -> None:
        if self.when is None:
            return
        if not isinstance(self.when, Mapping):
            raise TypeError(f"when takes a dict such as {{'model': 'svm'}}, not {self.when!r}.")
        conditions = {}
        for name, wanted in self.when.items():
            listed = wanted if isinstance(wanted, list | set | range) else [wanted]
            conditions[name] = sorted(map(plain_option, listed), key=json.dumps)
            if not listed:
                raise ValueError(f"when lists no value of {name!r}, so it would never hold.")
        object.__setattr__(self, "when", conditions or None)

    @property
    def size(self) -> float:
        """The number of distinct values: an int, or math.inf."""
        raise NotImplementedError

    @property
    def n_options(self) -> int:
        """The number of options if they have no order, and the coordinate is an index; else 0."""
        return 0

    @property
    def absent(self) -> Any:
        """The coordinate where the parameter does not apply."""
        return 0.5

    @property
    def faces(self) -> np.ndarray:
        """(3, coordinates) that a rule may ask for exactly: a number's low, zero and high."""
        return np.full((3, np.size(self.absent)), np.nan)

    def plain(self, value: Any, name: str) -> Any:
        """The value in built-in types. Raises if the parameter could not hold it at any width."""
        raise NotImplementedError

    def beyond(self, value: Any) -> float:
        """How far a plain value lies outside the parameter; 0 inside, on its grid or not."""
        raise NotImplementedError

    def validate(self, value: Any, name: str) -> Any:
        """The plain value of a result. Raises if it lies so far out that it must be a mistake."""
        raise NotImplementedError

    def encode(self, value: Any) -> Any:
        """The coordinate of a plain value, or NaN if it has none."""
        raise NotImplementedError

    def encode_all(self, values: list[Any]) -> np.ndarray:
        """The same for many valid values."""
        return np.array([self.encode(value) for value in values])

    def decode(self, coordinate: Any) -> Any:
        """The valid value nearest to a coordinate."""
        raise NotImplementedError

    def decode_all(self, coordinates: np.ndarray) -> list[Any]:
        """The same for many coordinates."""
        distinct, places = np.unique(self.snap(coordinates), return_inverse=True)
        values = [self.decode(coordinate) for coordinate in distinct.tolist()]
        return [values[place] for place in places.tolist()]

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        """The coordinates of the nearest valid values."""
        raise NotImplementedError

    def from_unit(self, uniform: np.ndarray) -> np.ndarray:
        """Coordinates that are evenly spread once snapped, from draws in [0, 1)."""
        return uniform

    def all_coordinates(self) -> np.ndarray:
        """The coordinate of every value, if there are finitely many."""
        raise NotImplementedError

    def _written(self, *arguments: object, **unless_default: object) -> str:
        settings = unless_default | {"when": self.when}
        named = [f"{k}={v!r}" for k, v in settings.items() if v is not None and v is not False]
        return f"{type(self).__name__}({', '.join([*map(str, arguments), *named])})"
