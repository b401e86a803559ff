"""What can be tried: a dict of Real, Integer, Choice and Mixture by name, or a table of Candidates.

space = {
    "model": Choice(["svm", "tree"]),
    "C": Real(1e-2, 1e3, log=True, when={"model": "svm"}),
    "depth": Integer(1, 8, when={"model": "tree"}),
}

Any parameter takes `when`, and is absent from the points at which that does not hold.
"""

import itertools
import json
import math
import reprlib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpbo.tuning.space.cells import as_table, candidate_columns, described_options
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.space.parameter import Parameter, finite_number, is_number, plain_option, stored
from gpbo.tuning.space.ranges import Range

__all__ = ["Candidates", "Choice", "Integer", "Mixture", "Parameter", "Params", "Real", "Space"]

MOST_CANDIDATES, MOST_CELLS = 1_000_000, 20_000_000


@stored
@dataclass(frozen=True, repr=False)
class Real(Range):
    """A float from `low` to `high`, both included.

    With `log`, equal ratios count as equal distances. With `step`, the values are `low`,
    `low + step` and so on, up to `high`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None and self.step < 100 * math.ulp(max(-self.low, self.high)):
            raise ValueError(f"{self}: the step is too fine for floats this large. Leave it out.")


@stored
@dataclass(frozen=True, repr=False)
class Integer(Range):
    """An int from `low` to `high`, both included; `log` and `step` are as for Real."""

    step: int = 1
    _tolerance = Fraction(0)

    def __post_init__(self) -> None:
        if self.step is None:
            object.__setattr__(self, "step", 1)
        super().__post_init__()
        if not all(isinstance(number, int) for number in (self.low, self.high, self.step)):
            raise ValueError(f"{self}: each bound and the step must be a whole number.")

    @staticmethod
    def _number(value: Any, what: str) -> float:
        number = finite_number(value, what)
        return int(value) if number.is_integer() else number


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Choice(Parameter):
    """One of some options: None, booleans, numbers, strings or tuples of these.

    True, 1 and 1.0 are three different options, and each keeps its type. If they are `ordered`,
    neighbours in the list are expected to give similar results. Given a DataFrame, the options are
    its index, and those that its columns describe alike are expected to give similar results.
    """

    options: Any = field()
    ordered: bool = False
    descriptors: Any = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if hasattr(self.options, "columns"):
            self._describe(_within_size(as_table(self.options), "Descriptors"))
        options = self.options
        # A set of strings has another order in each process, and so would the seeded trials.
        if isinstance(options, str | bytes | set | frozenset) or not isinstance(options, Iterable):
            raise TypeError(f"Choice takes a list of options, not {options!r}.")
        if not isinstance(self.ordered, bool):
            raise TypeError(f"ordered must be True or False, not {self.ordered!r}.")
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
        if self.descriptors and len(self.descriptors) != self.size:
            raise ValueError(f"{self} needs a row of descriptors for each option.")

    def _describe(self, frame: Any) -> None:
        if self.ordered:
            raise ValueError("Descriptors say which options are alike. Leave out ordered=True.")
        options, values = described_options(frame)
        if len(options) > 1 and not np.ptp(values, axis=0).any():
            raise ValueError(
                "The descriptors are the same for every option. Pass the options alone."
            )
        object.__setattr__(self, "options", options)
        rows = values.tolist() if len(options) > 1 else ()
        object.__setattr__(self, "descriptors", tuple(map(tuple, rows)))

    def __repr__(self) -> str:
        shown = ", ".join([*map(repr, self.options[:30]), *["..."] * (self.size > 30)])
        described = f" with {len(self.descriptors[0]):,} descriptors" if self.descriptors else ""
        return self._written(f"[{shown}]{described}", ordered=self.ordered)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Choice) or self.ordered != other.ordered:
            return False
        alike = self._indices.keys() == other._indices.keys() and self.when == other.when
        alike = alike and self._described == other._described
        return alike and (not self.ordered or self._indices == other._indices)

    def __hash__(self) -> int:
        return hash(frozenset(self._indices))

    @cached_property
    def _indices(self) -> dict[str, int]:
        # Keyed by JSON text, which tells True, 1 and 1.0 apart where == does not.
        return {json.dumps(option): index for index, option in enumerate(self.options)}

    @property
    def _described(self) -> dict[str, tuple[float, ...]]:
        return dict(zip(self._indices, self.descriptors, strict=False))

    @property
    def size(self) -> int:
        return len(self.options)

    @property
    def n_options(self) -> int:
        return 0 if self.ordered else self.size

    @property
    def absent(self) -> float:
        return 0.5 if self.ordered else -1.0

    def plain(self, value: Any, name: str) -> Any:
        value = plain_option(value)
        if not self.beyond(value):
            return value
        # A table read back from a file turns 32 into 32.0.
        equal = [o for o in self.options if o == value and is_number(o) == is_number(value)]
        return equal[0] if len(equal) == 1 else value

    def beyond(self, value: Any) -> float:
        return float(json.dumps(value) not in self._indices)

    def validate(self, value: Any, name: str) -> Any:
        if self.beyond(value := self.plain(value, name)):
            raise ValueError(f"{name}={value!r} is not an option of {self}.")
        return value

    def encode(self, value: Any) -> float:
        """The option's index or, in order, its cell of [0, 1]. A lost option has its own code."""
        text = json.dumps(value)
        if text in self._indices:
            return float(self._to_coordinates(self._indices[text]))
        return math.nan if self.ordered or self.descriptors else -2.0 - zlib.crc32(text.encode())

    def decode(self, coordinate: float) -> Any:
        return self.options[int(self.index_at(np.array(coordinate)))]

    def index_at(self, coordinates: np.ndarray) -> np.ndarray:
        """The index of the nearest option."""
        places = coordinates * self.size - 0.5 if self.ordered else coordinates
        return np.round(np.clip(places, 0, self.size - 1))

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        return self._to_coordinates(self.index_at(coordinates))

    def from_unit(self, uniform: np.ndarray) -> np.ndarray:
        return self._to_coordinates(np.floor(uniform * self.size))

    def all_coordinates(self) -> np.ndarray:
        return self._to_coordinates(np.arange(self.size, dtype=float))

    def _to_coordinates(self, indices: Any) -> Any:
        return (indices + 0.5) / self.size if self.ordered else indices


@stored
@dataclass(frozen=True, repr=False)
class Mixture(Parameter):
    """A dict of shares by component, none negative, that add up to `total`.

    With `step`, each share is a multiple of it. The coordinates are the shares over the total.
    """

    components: Any = field()
    total: float = 1
    step: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.components
        if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
            raise TypeError(f"Mixture takes a list of names, not {names!r}.")
        object.__setattr__(self, "components", names := plain_option(tuple(names)))
        if not all(isinstance(name, str) for name in names) or not 2 <= len({*names}) == len(names):
            raise ValueError(f"A Mixture needs two or more different names, not {list(names)}.")
        for key in ("total",) if self.step is None else ("total", "step"):
            number = finite_number(getattr(self, key), f"A Mixture's {key}")
            if number <= 0:
                raise ValueError(f"{self}: {key} must be positive.")
            object.__setattr__(self, key, number)
        if self.step is not None and self.share.decode(1.0) != self.total:
            raise ValueError(f"{self}: the total must be a multiple of the step.")

    def __repr__(self) -> str:
        return self._written(list(self.components), total=self.total, step=self.step)

    @cached_property
    def share(self) -> Real:
        """What one component can be."""
        return Real(0, self.total, step=self.step)

    @property
    def _n_steps(self) -> int:
        return int(self.share.size) - 1

    @property
    def size(self) -> float:
        bars = len(self.components) - 1
        return math.inf if self.step is None else math.comb(self._n_steps + bars, bars)

    @property
    def absent(self) -> np.ndarray:
        return np.full(len(self.components), 1 / len(self.components))

    @property
    def faces(self) -> np.ndarray:
        return np.zeros((3, len(self.components)))

    def plain(self, value: Any, name: str) -> dict[str, float]:
        """A component that is left out has a share of 0."""
        if not hasattr(value, "keys") or not set(value.keys()) <= set(self.components):
            raise ValueError(f"{name} must be a dict of shares of {self}, not {value!r}.")
        shares = {k: self.share.plain(value.get(k, 0), f"{name}.{k}") for k in self.components}
        if min(shares.values()) < 0:
            raise ValueError(f"{name}={shares} has a negative share.")
        return shares

    def beyond(self, value: dict[str, float]) -> float:
        excess = abs(sum(value.values()) / self.total - 1)
        return excess if excess > 1e-9 else 0.0

    def validate(self, value: Any, name: str) -> dict[str, float]:
        if self.beyond(shares := self.plain(value, name)) > 0.5:
            raise ValueError(f"{name}={shares} adds up to {sum(shares.values()):g} in {self}.")
        return shares

    def encode(self, value: dict[str, float]) -> np.ndarray:
        row = np.array(list(value.values())) / self.total
        snapped = self.snap(row)
        return snapped if np.abs(snapped - row).max() < 1e-9 else row

    def decode(self, coordinate: np.ndarray) -> dict[str, float]:
        return self.decode_all(coordinate[None])[0]

    def decode_all(self, coordinates: np.ndarray) -> list[dict[str, float]]:
        # A share's cell of [0, 1] holds that share over the total.
        shares = map(self.share.decode_all, self.snap(coordinates).T)
        return [dict(zip(self.components, row, strict=True)) for row in zip(*shares, strict=True)]

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        shares = np.maximum(coordinates, 0.0)
        shares = shares + (shares.sum(axis=-1, keepdims=True) == 0)
        shares = shares / shares.sum(axis=-1, keepdims=True)
        if self.step is None:
            return shares
        # Round down, and give the steps that are left to the largest remainders.
        steps, remainders = np.divmod(shares * self._n_steps, 1)
        left = self._n_steps - steps.sum(axis=-1, keepdims=True)
        return (steps + (np.argsort(np.argsort(-remainders)) < left)) / self._n_steps

    def from_unit(self, uniform: np.ndarray) -> np.ndarray:
        return -np.log1p(-uniform)  # exponential draws over their sum are uniform on the simplex

    def all_coordinates(self) -> np.ndarray:
        bars = len(self.components) - 1
        cuts = list(itertools.combinations_with_replacement(range(self._n_steps + 1), bars))
        return np.diff(cuts, prepend=0, append=self._n_steps) / self._n_steps


@stored
class Candidates(Space):
    """A whole space: the rows of a DataFrame are the only points, and `params` holds a row.

    The model reads a column of numbers as a range, on the log scale if that spreads them more
    evenly, and any other column as a Choice. It passes over a column that only names the rows.
    An index that is more than row numbers counts as a column.

    Attributes:
        table: the values of each column, without empty and repeated rows.
    """

    is_table = True

    def __init__(self, frame: Any) -> None:
        self._hold(candidate_columns(_within_size(as_table(frame), "Candidates")))

    @classmethod
    def of_table(cls, table: Mapping[str, list[Any]]) -> "Candidates":
        """The candidates that have this `table`."""
        candidates = cls.__new__(cls)
        candidates._hold(table)
        return candidates

    def __repr__(self) -> str:
        return f"Candidates({self.size:,} rows of {reprlib.repr(list(self))})"

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Candidates):
            return self is other
        return list(self) == list(other) and self._places.keys() == other._places.keys()

    def is_listed(self, params: Params) -> bool:
        return list(params) == list(self) and tuple(params.values()) in self._places

    def beyond(self, point: Params) -> dict[str, float]:
        return {} if self.is_listed(point) else super().beyond(point) | {"": 1.0}

    def encode(self, params: Mapping[str, Any]) -> np.ndarray:
        place = self._places.get(tuple(params.get(name) for name in self))
        return super().encode(params) if place is None else self._rows[place].copy()

    def all_rows(self, limit: float = math.inf) -> np.ndarray:
        if not self.held:
            return self._rows
        wanted = self.snap(self._rows[:1])[:, self.is_held]
        return self._rows[(np.abs(self._rows[:, self.is_held] - wanted) < 1e-12).all(axis=1)]

    def decode_all(self, rows: np.ndarray) -> list[Params]:
        """A listed row gives the very numbers of the table, which its coordinates round."""
        names, places = list(self), [self._row_places.get(row.tobytes()) for row in rows]
        unlisted = rows[[place is None for place in places]]
        others = iter(super().decode_all(unlisted) if len(unlisted) else [])
        return [
            next(others) if place is None else {name: self.table[name][place] for name in names}
            for place in places
        ]

    def _hold(self, table: Mapping[str, list[Any]]) -> None:
        typed = {name: _typed(name, values) for name, values in table.items()}
        points = dict.fromkeys(zip(*typed.values(), strict=True))
        self._places = {point: place for place, point in enumerate(points)}
        self.table = dict(zip(typed, map(list, zip(*points, strict=True)), strict=True))
        super().__init__({name: _parameter_of(values) for name, values in self.table.items()})
        self.size = len(points)

    def _lay_out(self, names: Iterable[str]) -> None:
        super()._lay_out(names)
        n_rows = len(self._places)
        self.is_continuous[:] = False
        is_label = self.n_options == n_rows
        self.is_label = is_label & ~is_label.all()
        self._rows = np.empty((n_rows, self.width))
        for name, column in self.columns.items():
            self._rows[:, column] = self[name].encode_all(self.table[name])
        self._row_places = {row.tobytes(): place for place, row in enumerate(self._rows)}


def _within_size(frame: Any, what: str) -> Any:
    n_rows, n_columns = frame.shape
    if n_rows > MOST_CANDIDATES or n_rows * n_columns > MOST_CELLS:
        raise ValueError(
            f"{what} take up to {MOST_CANDIDATES:,} rows and {MOST_CELLS:,} cells, not "
            f"{n_rows:,} rows of {n_columns}. Pass frame.sample(n), or fewer columns."
        )
    return frame


def _typed(name: str, values: list[Any]) -> list[Any]:
    """A column as all ints, all floats, or options."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return values
    if not kinds <= {int, float}:
        try:
            return [plain_option(value) for value in values]
        except TypeError as error:
            raise TypeError(f"Column {name!r} holds neither numbers nor text. {error}") from None
    if not np.isfinite(values).all():
        raise ValueError(f"Column {name!r} holds infinity. Drop those rows or the column.")
    return [float(value) for value in values]


def _parameter_of(values: list[Any]) -> Parameter:
    if not set(map(type, values)) <= {int, float}:
        return Choice(dict.fromkeys(values))
    low, high, median = min(values), max(values), np.median(np.unique(values))
    log = 0 < 20 * low < high and bool(median < (math.sqrt(low * high) + (low + high) / 2) / 2)
    return (Integer if isinstance(low, int) else Real)(low, high, log)
