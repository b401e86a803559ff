"""A search space: three kinds of parameter, and the rows of floats that stand for its points.

A Real or an Integer has a coordinate in [0, 1], on the log scale if `log`. If it has a step,
each of its values owns a cell of that interval. The coordinate of a Choice is the option's index.

A row has one coordinate for each free parameter. A parameter with a single value is fixed: the
objective still gets it, but the model never sees it.
"""

import itertools
import json
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


@dataclass(frozen=True, repr=False)
class _Range:
    """What Real and Integer share: bounds, a scale and perhaps a step."""

    low: float
    high: float
    log: bool = False
    step: float | None = None
    _tolerance = Fraction(1, 10**6)  # in steps, so that 0.1 + 0.2 is on a grid of 0.1

    def __post_init__(self) -> None:
        if not isinstance(self.log, bool | np.bool_):
            raise TypeError(f"log must be True or False, not {self.log!r}. Pass a step as step=.")
        object.__setattr__(self, "log", bool(self.log))
        for field in ("low", "high") if self.step is None else ("low", "high", "step"):
            object.__setattr__(self, field, self._plain(getattr(self, field), f"{self}: {field}"))
        if self.low > self.high:
            raise ValueError(f"{self}: low is above high. Swap them.")
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"{self}: the range is too wide for a float. Narrow it.")
        if self.log and self.low <= 0:
            raise ValueError(f"{self}: a log scale cannot reach zero. Use a positive low.")
        if self.step is not None and self.step <= 0:
            raise ValueError(f"{self}: step must be positive.")

    def __repr__(self) -> str:
        log = ", log=True" if self.log else ""
        step = "" if self.step == type(self).step else f", step={self.step!r}"
        return f"{type(self).__name__}({self.low!r}, {self.high!r}{log}{step})"

    @staticmethod
    def _plain(value: Any, what: str) -> float:
        if not _is_number(value):
            raise TypeError(f"{what} must be a number, not {value!r}.")
        if not math.isfinite(value):
            raise ValueError(f"{what} must be finite, not {value!r}.")
        return float(value)

    @cached_property
    def size(self) -> float:
        """The number of distinct values: an int, or math.inf."""
        if self.step is None:
            return 1 if self.low == self.high else math.inf
        return math.floor(self._steps_to(self.high) + self._tolerance) + 1

    def validate(self, value: Any, name: str) -> float:
        """Return `value` as a plain Python number, or raise if it is not one of ours."""
        value = self._plain(value, name)
        if self.step is not None:
            nearest = self._value_at(round(self._steps_to(value)))
            if abs(value - nearest) <= self._tolerance * self.step:
                return nearest
        if not self.low <= value <= self.high:
            raise ValueError(f"{name}={value!r} is outside {self}.")
        if self.step is not None:
            raise ValueError(f"{name}={value!r} lies between the steps of {self}.")
        return value

    def encode(self, value: float) -> float:
        """The coordinate of a valid value."""
        if self.step is not None:  # the very float that `snap` gives
            value = self.low + float(round((value - self.low) / self.step)) * self.step
        return float(self._to_coordinates(np.array([value]))[0])

    def decode(self, coordinate: float) -> float:
        """The value at a coordinate, exactly inside the bounds."""
        if self.step is not None:
            return self._value_at(int(self._step_indices(np.array([coordinate]))[0]))
        if coordinate <= 0 or coordinate >= 1:  # exp(log(bound)) would miss the bound itself
            return self.low if coordinate <= 0 else self.high
        return min(max(float(self._to_values(np.array([coordinate]))[0]), self.low), self.high)

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        """The coordinates of the nearest valid values."""
        if self.step is None:
            return np.clip(coordinates, 0.0, 1.0)
        return self._step_coordinates(self._step_indices(coordinates))

    def neighbours(self, coordinate: float) -> np.ndarray:
        """The coordinates 1, 2, 4, ... steps away on either side; none without a step."""
        if self.step is None:
            return np.empty(0)
        here = self._step_indices(np.array([coordinate]))[0]
        jumps = 2.0 ** np.arange(math.ceil(math.log2(self.size)))
        indices = np.unique(np.clip([here - jumps, here + jumps], 0, float(self.size - 1)))
        return self._step_coordinates(indices[indices != here])

    def all_coordinates(self) -> np.ndarray:
        """The coordinate of every value of a parameter with a step."""
        return self._step_coordinates(np.arange(self.size, dtype=float))

    # Exact arithmetic on the numbers as written makes three steps of 0.1 come to 0.3.
    def _steps_to(self, value: float) -> Fraction:
        return (Fraction(repr(value)) - Fraction(repr(self.low))) / Fraction(repr(self.step))

    def _value_at(self, index: int) -> float:
        assert self.step is not None
        index = min(max(index, 0), int(self.size) - 1)
        value = type(self.low)(Fraction(repr(self.low)) + index * Fraction(repr(self.step)))
        return self.high if self.high - value <= self._tolerance * self.step else value

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """The values, or their logarithms, at coordinates 0 and 1."""
        first, last = self.low, self.high
        if self.step is not None:  # half a step more, so that the end values own whole cells
            first = self.low - self.step / 2
            last = self.low + (self.size - 0.5) * self.step
        if self.log:
            return math.log(max(first, self.low / 2)), math.log(last)
        return first, last

    def _to_coordinates(self, values: np.ndarray) -> np.ndarray:
        first, last = self._ends
        return np.clip(((np.log(values) if self.log else values) - first) / (last - first), 0, 1)

    def _to_values(self, coordinates: np.ndarray) -> np.ndarray:
        first, last = self._ends
        scaled = first + np.clip(coordinates, 0.0, 1.0) * (last - first)
        return np.exp(scaled) if self.log else scaled

    def _step_indices(self, coordinates: np.ndarray) -> np.ndarray:
        assert self.step is not None
        steps = np.round((self._to_values(coordinates) - self.low) / self.step)
        return np.clip(steps, 0, float(self.size - 1))

    def _step_coordinates(self, indices: np.ndarray) -> np.ndarray:
        assert self.step is not None
        return self._to_coordinates(self.low + indices * self.step)


@dataclass(frozen=True, repr=False)
class Real(_Range):
    """A float from `low` to `high`, both included.

    With `log`, equal ratios count as equal distances. With `step`, the values are `low`,
    `low + step` and so on, up to `high`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None and self.step < 100 * math.ulp(max(-self.low, self.high)):
            raise ValueError(f"{self}: the step is too fine for floats this large. Leave it out.")


@dataclass(frozen=True, repr=False)
class Integer(_Range):
    """An int from `low` to `high`, both included; `log` and `step` are as for Real."""

    step: int = 1
    _tolerance = Fraction(0)

    def __post_init__(self) -> None:
        if self.step is None:
            object.__setattr__(self, "step", 1)
        super().__post_init__()

    @staticmethod
    def _plain(value: Any, what: str) -> int:
        if not _Range._plain(value, what).is_integer():
            raise ValueError(f"{what} must be a whole number, not {value!r}.")
        return int(value)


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


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Choice:
    """One of some options, in no order: None, booleans, numbers, strings or tuples of these.

    True, 1 and 1.0 are three different options, and each keeps its type.
    """

    options: tuple[Any, ...]

    def __init__(self, options: Iterable[Any]) -> None:
        # A set of strings has another order in each process, and so would the seeded trials.
        if isinstance(options, str | bytes | set | frozenset) or not isinstance(options, Iterable):
            raise TypeError(f"Choice takes a list of options, not {options!r}.")
        given = tuple(options)
        if any(isinstance(option, list) for option in given):
            raise TypeError(f"Choice({list(given)!r}): write each list as a tuple.")
        object.__setattr__(self, "options", plain_option(given))
        if not self.options:
            raise ValueError("A Choice needs at least one option.")
        if any(option != option for option in self.options):
            raise ValueError(f"{self}: NaN cannot be an option. Use None.")
        if len(self._indices) < len(self.options):
            raise ValueError(f"{self} repeats an option. List each once.")

    def __repr__(self) -> str:
        return f"Choice({list(self.options)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Choice) and self._indices.keys() == other._indices.keys()

    def __hash__(self) -> int:
        return hash(frozenset(self._indices))

    @cached_property
    def _indices(self) -> dict[str, int]:
        # Keyed by JSON text, which tells True, 1 and 1.0 apart where == does not.
        return {json.dumps(option): index for index, option in enumerate(self.options)}

    @property
    def size(self) -> int:
        """The number of options."""
        return len(self.options)

    def validate(self, value: Any, name: str) -> Any:
        """Return the option that `value` stands for, or raise if there is none."""
        value = plain_option(value)
        if json.dumps(value) in self._indices:
            return value
        # A table read back from a file turns 32 into 32.0.
        equal = [o for o in self.options if o == value and _is_number(o) == _is_number(value)]
        if len(equal) != 1:
            raise ValueError(f"{name}={value!r} is not an option of {self}.")
        return equal[0]

    def encode(self, value: Any) -> float:
        """The index of a valid option."""
        return float(self._indices[json.dumps(value)])

    def decode(self, coordinate: float) -> Any:
        """The option with the nearest index."""
        return self.options[min(max(round(coordinate), 0), self.size - 1)]

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        """The nearest valid indices."""
        return np.round(np.clip(coordinates, 0, self.size - 1))

    def neighbours(self, coordinate: float) -> np.ndarray:
        """The index of each other option."""
        return np.delete(self.all_coordinates(), round(coordinate))

    def all_coordinates(self) -> np.ndarray:
        """The index of every option."""
        return np.arange(self.size, dtype=float)


Parameter = Real | Integer | Choice
Params = dict[str, Any]


class Space(Mapping[str, Parameter]):
    """A read-only dict of parameters by name, which encodes and decodes points.

    Attributes:
        free_names: the parameters that have more than one value, in the order of a row.
        n_options: (d,) the number of options of each free Choice; 0 for a Real or an Integer.
        is_continuous: (d,) True for a Real with no step.
        size: the number of distinct points, an int or math.inf.
    """

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        if not isinstance(parameters, Mapping):
            raise TypeError(f"A space is a dict such as {{'x': Real(0, 1)}}, not {parameters!r}.")
        if not parameters:
            raise ValueError("The space is empty. Give it a parameter: {'x': Real(0, 1)}.")
        for name, parameter in parameters.items():
            if not isinstance(name, str):
                raise TypeError(f"A parameter's name must be a string, not {name!r}.")
            if not isinstance(parameter, Real | Integer | Choice):
                raise TypeError(
                    f"Parameter {name!r} is {parameter!r}. Use Real(low, high), Integer(low, high)"
                    " or Choice([...]); a Choice with one option fixes a value."
                )
        self._parameters = dict(parameters)
        self.free_names = [name for name, parameter in self.items() if parameter.size > 1]
        self._free = [self[name] for name in self.free_names]
        self.n_options = np.array([p.size if isinstance(p, Choice) else 0 for p in self._free], int)
        self.is_continuous = np.array([p.size == math.inf for p in self._free], bool)
        self.size = math.inf if self.is_continuous.any() else math.prod(p.size for p in self._free)

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return repr(self._parameters)

    def validate(self, params: Mapping[str, Any], defaults: Params | None = None) -> Params:
        """Return a point as plain Python values, or raise an error that names what is wrong.

        Fixed parameters may be left out, and so may those in `defaults`.
        """
        if not hasattr(params, "keys"):  # a row of a DataFrame is no Mapping, but will do
            raise TypeError(f"A point is a dict of values by parameter name, not {params!r}.")
        params = (defaults or {}) | dict(params)
        if unknown := [name for name in params if name not in self]:
            raise ValueError(f"Unknown parameters {unknown}: the space has {list(self)}.")
        if missing := [name for name in self.free_names if name not in params]:
            raise ValueError(f"The point has no value for {missing}.")
        return {
            name: parameter.validate(params[name], name) if name in params else parameter.decode(0)
            for name, parameter in self.items()
        }

    def encode(self, params: Mapping[str, Any]) -> np.ndarray:
        """The (d,) row of a point."""
        params = self.validate(params)
        return np.array([self[name].encode(params[name]) for name in self.free_names])

    def decode(self, row: np.ndarray) -> Params:
        """The point of a row, fixed parameters included, exactly inside the bounds."""
        coordinates = dict(zip(self.free_names, np.asarray(row, float).tolist(), strict=True))
        return {name: p.decode(coordinates.get(name, 0.0)) for name, p in self.items()}

    def snap(self, rows: np.ndarray) -> np.ndarray:
        """The valid rows nearest to `rows`, which has shape (..., d)."""
        snapped = np.array(rows, float)
        for column, parameter in enumerate(self._free):
            snapped[..., column] = parameter.snap(snapped[..., column])
        return snapped

    def from_unit(self, uniform: np.ndarray) -> np.ndarray:
        """Valid rows from draws in [0, 1) of shape (..., d), with options equally likely."""
        return self.snap(np.where(self.n_options, np.floor(uniform * self.n_options), uniform))

    def neighbours(self, row: np.ndarray) -> np.ndarray:
        """The (k, d) valid rows that differ from a valid row in one discrete parameter."""
        blocks = [np.empty((0, len(row)))]
        for column, parameter in enumerate(self._free):
            coordinates = parameter.neighbours(float(row[column]))
            block = np.tile(row, (len(coordinates), 1))
            block[:, column] = coordinates
            blocks.append(block)
        return np.concatenate(blocks)

    def all_rows(self) -> np.ndarray:
        """Every point of a small finite space, as (size, d) rows."""
        return np.array(list(itertools.product(*(p.all_coordinates() for p in self._free))))

    def differences(self, other: "Space") -> list[str]:
        """A phrase for each parameter that `other` defines differently."""
        return [
            f"{name!r} was {self.get(name, 'absent')} and is now {other.get(name, 'absent')}"
            for name in {**self, **other}
            if self.get(name) != other.get(name)
        ]
