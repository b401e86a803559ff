"""A space of named parameters, and the rows of floats that stand for its points.

A row has the coordinates of each free parameter. A parameter with a single value is fixed: the
objective still gets it, but the model never sees it. Where a parameter does not apply, its
coordinate is always the same, so equal points have equal rows.
"""

import copy
import graphlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from gpbo.tuning.space.descriptors import Descriptors
from gpbo.tuning.space.parameter import Parameter

Params = dict[str, Any]

MOST_COORDINATES, MOST_OPTIONS = 1000, 100_000
N_QUANTILES = 9


class Space(Mapping[str, Parameter]):
    """A read-only dict of parameters by name, which encodes and decodes points.

    Attributes:
        free_names: the parameters that have coordinates, in the order of a row.
        columns: for each of them, its index in a row, or a Mixture's slice.
        width: d, the length of a row.
        n_options: (d,) the number of options of an unordered Choice; 0 for any other coordinate.
        is_continuous: (d,) True where there is no step.
        is_label: (d,) True for a name that tells the model nothing.
        size: the number of distinct points, or math.inf. With conditions it is an upper bound.
        held: the values of the parameters that `holding` was given, by name.
        is_table: whether only the rows of `all_rows` are points, and not all that `snap` gives.
    """

    is_table = False
    table: Mapping[str, list[Any]] = MappingProxyType({})
    held: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        if not isinstance(parameters, Mapping):
            raise TypeError(f"A space is a dict such as {{'x': Real(0, 1)}}, not {parameters!r}.")
        if not parameters:
            raise ValueError("The space is empty. Give it a parameter: {'x': Real(0, 1)}.")
        for name, parameter in parameters.items():
            if not isinstance(name, str):
                raise TypeError(f"A parameter's name must be a string, not {name!r}.")
            if not isinstance(parameter, Parameter):
                raise TypeError(
                    f"Parameter {name!r} is {parameter!r}. Use Real(low, high), Integer(low, high)"
                    " or Choice([...]); a Choice with one option fixes a value. Candidates are a"
                    " whole space."
                )
        self._parameters = dict(parameters)
        self._conditions = {name: self._conditions_of(name) for name in self}
        try:
            self._order = list(graphlib.TopologicalSorter(self._conditions).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"The conditions of {error.args[1]} depend on each other.") from None
        self._lay_out([name for name, parameter in self.items() if parameter.size > 1])
        sizes = [parameter.size for parameter in self.values()]
        self.size = math.inf if math.inf in sizes else math.prod(sizes)

    @staticmethod
    def of(space: Mapping[str, Parameter]) -> "Space":
        """A dict as a Space; a Space, such as Candidates, as it is."""
        return space if isinstance(space, Space) else Space(space)

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return repr(self._parameters)

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be laid out anew, so it finds its own descriptors and quantiles."""
        return {k: v for k, v in vars(self).items() if k not in ("descriptors", "quantiles")}

    def check_size(self) -> None:
        """Refuse a space too large to be searched. One that is only read back need not pass."""
        if len(self.descriptors.others) + self.descriptors.n_components > MOST_COORDINATES:
            raise ValueError(
                f"A space takes up to {MOST_COORDINATES:,} free parameters, each share of a "
                f"Mixture counted, not {self.width:,}. Fix some, or leave them out."
            )
        for name, parameter in () if self.is_table else self.items():
            if (count := len(parameter.options)) > MOST_OPTIONS:
                raise ValueError(
                    f"A Choice takes up to {MOST_OPTIONS:,} options, and {name!r} has {count:,}. "
                    "Use an Integer for numbers, or Candidates with columns that describe each."
                )

    def covering(self, points: Collection[Params]) -> Self:
        """The space with a coordinate also for a fixed parameter that had other values before."""
        varied = [
            name
            for name, p in self.items()
            if p.size > 1 or any(name in point and p.beyond(point[name]) for point in points)
        ]
        if varied == self.free_names:
            return self
        wider = copy.copy(self)
        wider._lay_out(varied)
        return wider

    def holding(self, fixed: Params) -> Self:
        """The space with the same rows, of which only those at these plain values are valid."""
        part = copy.copy(self)
        part.held = {name: fixed[name] for name in self.columns if name in fixed}
        part.descriptors, part.quantiles = self.descriptors, self.quantiles
        return part

    @cached_property
    def descriptors(self) -> Descriptors:
        """The coordinates that the model sees through principal components, and the others."""
        if self.is_table and (rows := self.all_rows()) is not None:
            return Descriptors.among(rows, self.n_options == 0)
        described = [name for name in self.columns if self[name].descriptors]
        levels = {self.columns[name]: np.array(self[name].descriptors) for name in described}
        return Descriptors.of_options(levels, self.width)

    @cached_property
    def quantiles(self) -> np.ndarray | None:
        """(d, knots) of the distinct coordinates in each column of a table that is a plain number.

        Other columns have those of [0, 1].
        """
        if not self.is_table or (rows := self.all_rows()) is None:
            return None
        quantiles = np.tile(shares := np.linspace(0, 1, N_QUANTILES), (self.width, 1))
        for k in self.descriptors.others:
            if not self.n_options[k] and len(distinct := np.unique(rows[:, k])) > 1:
                quantiles[k] = np.quantile(distinct, shares)
        return quantiles

    @property
    def is_held(self) -> np.ndarray:
        """(d,) True for each coordinate in `held`."""
        is_held = np.zeros(self.width, bool)
        for name in self.held:
            is_held[self.columns[name]] = True
        return is_held

    def validate(self, params: Mapping[str, Any], defaults: Params | None = None) -> Params:
        """Return a point as plain Python values, or raise an error that names what is wrong.

        Fixed parameters may be left out, and so may those in `defaults`, which may lie anywhere.
        Parameters that do not apply are dropped.
        """
        if not hasattr(params, "keys"):  # a row of a DataFrame is no Mapping, but will do
            raise TypeError(f"A point is a dict of values by parameter name, not {params!r}.")
        given, defaults = dict(params), defaults or {}
        self.require_names(defaults | given)
        point: Params = {}
        missing = []
        for name in self._order:
            if not self._applies(name, point):
                continue
            if name in given:
                point[name] = self[name].validate(given[name], name)
            elif name in defaults:
                point[name] = self[name].plain(defaults[name], name)
            elif self[name].size == 1:
                point[name] = self[name].decode(0.0)
            else:
                missing.append(name)
        if missing:
            raise ValueError(f"The point has no value for {missing}.")
        return {name: point[name] for name in self if name in point}

    def validate_some(self, params: Any) -> Params:
        """The values of some parameters as plain ones, or an error that names what is wrong."""
        if not hasattr(params, "keys"):
            raise TypeError(f"fixed is a dict of values by parameter name, not {params!r}.")
        self.require_names(given := dict(params))
        return {name: self[name].validate(value, name) for name, value in given.items()}

    def require_names(self, names: Iterable[str]) -> None:
        """Raise unless each is a parameter's."""
        if unknown := [name for name in names if name not in self]:
            raise ValueError(f"Unknown parameters {unknown}: the space has {list(self)}.")

    def is_listed(self, params: Params) -> bool:
        """Whether a point is a row of a table, and so needs no checks."""
        return False

    def beyond(self, point: Params) -> dict[str, float]:
        """How far a validated point lies outside, in each parameter in which it does."""
        distances = {name: p.beyond(point[name]) for name, p in self.items() if name in point}
        return {name: distance for name, distance in distances.items() if distance}

    def encode(self, params: Mapping[str, Any]) -> np.ndarray:
        """The (d,) row of a point. It holds NaN for an option that an ordered Choice has lost."""
        point, row = self.validate({}, defaults=dict(params)), self._absent.copy()
        for name in point.keys() & self.columns.keys():
            row[self.columns[name]] = self[name].encode(point[name])
        return row

    def decode(self, row: np.ndarray) -> Params:
        """The point of a row, fixed parameters included, exactly inside the bounds."""
        return self.decode_all(np.asarray(row, float)[None])[0]

    def decode_all(self, rows: np.ndarray) -> list[Params]:
        """The same for (n, d) rows."""
        values = [p.decode_all(self._coordinates(name, rows)) for name, p in self.items()]
        points = [
            dict(zip(self._parameters, row, strict=True)) for row in zip(*values, strict=True)
        ]
        for point in points if self.held else ():  # which may lie off the grid
            point.update(copy.deepcopy(self.held))
        for name, applies in self._applying(rows).items():
            for index in np.flatnonzero(~applies).tolist():
                del points[index][name]
        return points

    def snap(self, rows: np.ndarray) -> np.ndarray:
        """The valid rows nearest to `rows`, which has shape (..., d)."""
        snapped = np.array(rows, float)
        for name, column in self.columns.items():
            if name in self.held:
                snapped[..., column] = self[name].encode(self.held[name])
            else:
                snapped[..., column] = self[name].snap(snapped[..., column])
        return self.without_inactive(snapped)

    def without_inactive(self, rows: np.ndarray) -> np.ndarray:
        """The rows with `absent` as the coordinate of each parameter that does not apply."""
        return np.where(self.is_active(rows), rows, self._absent)

    def is_active(self, rows: np.ndarray) -> np.ndarray:
        """For each coordinate of (..., d) rows, whether its parameter applies."""
        active = np.ones(rows.shape, bool)
        for name, applies in self._applying(rows).items():
            if name in self.columns:
                active[..., np.r_[self.columns[name]]] = applies[..., None]
        return active

    def is_inside(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row of a result lies within the bounds and options."""
        inside = (rows >= 0) & (rows <= np.where(self.n_options, np.inf, self.tops))
        return (inside | self.is_held | ~self.is_active(rows)).all(axis=1)

    def from_unit(self, uniform: np.ndarray) -> np.ndarray:
        """Valid rows from draws in [0, 1) of shape (..., d), with options equally likely."""
        rows = np.array(uniform, float)
        for name, column in self.columns.items():
            rows[..., column] = self[name].from_unit(rows[..., column])
        return self.snap(rows)

    def all_rows(self, limit: float = math.inf) -> np.ndarray | None:
        """Every point as a row, or None if there are more than `limit`."""
        rows = np.zeros((1, self.width))
        for name in filter(self.columns.__contains__, self._order):
            if name in self.held:
                rows[:, self.columns[name]] = self[name].encode(self.held[name])
                continue
            applies = self._applying(rows).get(name, np.ones(len(rows), bool))
            size, count = self[name].size, int(applies.sum())
            if size == math.inf or len(rows) + count * (size - 1) > limit:
                return None
            coordinates = self[name].all_coordinates()
            grown = np.repeat(rows[applies], len(coordinates), axis=0)
            grown[:, self.columns[name]] = coordinates[np.arange(len(grown)) % len(coordinates)]
            rows = np.vstack([grown, rows[~applies]])
        return self.snap(rows)

    def differences(self, other: "Space") -> list[str]:
        """A phrase for each parameter that `other` defines differently."""
        if self.is_table or other.is_table:
            hint = " (to leave out an index, pass frame.reset_index(drop=True))"
            change = f"it was {self} and is now another, {other}"
            return [] if self == other else [change + hint * (list(other)[1:] == list(self))]
        return [
            f"{name!r} was {self.get(name, 'absent')} and is now {other.get(name, 'absent')}"
            for name in {**self, **other}
            if self.get(name) != other.get(name)
        ]

    def _lay_out(self, names: Iterable[str]) -> None:
        self.free_names = list(names)
        self.columns: dict[str, Any] = {}
        owners: list[Parameter] = []
        for name in self.free_names:
            start, count = len(owners), np.size(self[name].absent)
            self.columns[name] = start if count == 1 else slice(start, start + count)
            owners += [self[name]] * count
        self.width = len(owners)
        self.n_options = np.array([p.n_options for p in owners], int)
        self.is_continuous = np.array([p.size == math.inf for p in owners], bool)
        self._absent = np.hstack([np.empty(0), *(self[name].absent for name in self.free_names)])
        self.is_label = np.zeros(self.width, bool)
        # The highest coordinate that a suggestion may have, options aside.
        self.tops = np.array([1.0 if p.size > 1 else p.all_coordinates()[0] for p in owners])

    def _conditions_of(self, name: str) -> dict[str, list[float]]:
        """The coordinates that each parent of a parameter must have."""
        conditions = {}
        for parent, wanted in (self[name].when or {}).items():
            switch = self.get(parent)
            if switch is None or switch.size == math.inf or np.ndim(switch.absent):
                raise ValueError(
                    f"{name!r} depends on {parent!r}, which must be a Choice or an Integer of the "
                    f"space. The space has {list(self)}."
                )
            values = [switch.plain(value, f"{name!r} applies when {parent}") for value in wanted]
            conditions[parent] = [switch.encode(value) for value in values]
            for value, coordinate in zip(values, conditions[parent], strict=True):
                if switch.beyond(value) or switch.snap(np.array(coordinate)) != coordinate:
                    raise ValueError(
                        f"{name!r} applies when {parent}={value!r}, which {switch} never is. "
                        f"Give one of its values or a list of them, or leave {name!r} out."
                    )
        return conditions

    def _applies(self, name: str, params: Params) -> bool:
        """Whether the conditions of a parameter hold at a point."""
        return all(
            parent in params and self[parent].encode(params[parent]) in coordinates
            for parent, coordinates in self._conditions[name].items()
        )

    def _coordinates(self, name: str, rows: np.ndarray) -> np.ndarray:
        if name in self.columns:
            return rows[..., self.columns[name]]
        return np.full(rows.shape[:-1], self[name].all_coordinates()[0])

    def _applying(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each conditional parameter, the rows at which it applies."""
        applying: dict[str, np.ndarray] = {}
        for name in self._order:
            for parent, coordinates in self._conditions[name].items():
                holds = np.isin(self._coordinates(parent, rows), coordinates)
                applying[name] = holds & applying.get(parent, True) & applying.get(name, True)
        return applying
