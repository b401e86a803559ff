"""A search space: named parameters, and the rows of floats that stand for its points.

A row has one entry for each free parameter. A parameter with a single value is fixed: the
objective still gets it, but the model never sees it.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bo_parameters import Choice, Integer, Parameter, Real

__all__ = ["Choice", "Integer", "Parameter", "Params", "Real", "Space"]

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
        """Valid rows from draws in [0, 1) of shape (..., d)."""
        rows = np.array(uniform, float)
        for column, parameter in enumerate(self._free):
            rows[..., column] = parameter.from_unit(rows[..., column])
        return rows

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
