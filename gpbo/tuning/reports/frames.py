"""A study and the user's tables: results and settings from a spreadsheet, and trials as one."""

import math
import reprlib
import warnings
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

from bo_space import Choice, Mixture, Parameter, Params, Space
from bo_trial import Trial
from gpbo.tuning.goal import Goal
from gpbo.tuning.records import Entry
from gpbo.tuning.space.cells import as_number, folded, read_cells
from gpbo.tuning.space.parameter import is_number

if TYPE_CHECKING:
    import pandas as pd

RESERVED = (
    *("number", "status", "value", "seconds", "tuner_seconds"),
    *("started", "finished", "attempts", "error", "key", "info"),
)


class MissingColumn(ValueError):
    """A table lacks a column that was asked for."""


class Sheet:
    """A table whose headers and options may differ from ours in case and spacing."""

    def __init__(self, frame: Any) -> None:
        self.index, self._columns = read_cells(frame)

    def column(self, *names: str) -> list[Any]:
        """The cells under the first of these headers that the table has."""
        for name in names:
            alike = [header for header in self._columns if folded(header) == folded(name)]
            if name in alike or len(alike) == 1:
                return self._columns[name if name in alike else alike[0]]
            if alike:
                raise ValueError(f"The columns {alike} could each be {name!r}. Rename one.")
        raise MissingColumn(f"The table has no column {names[-1]!r}: it has {list(self._columns)}.")

    def points(self, space: Space) -> list[Params]:
        """The settings in each row, not validated yet. A blank gives none, or the option None."""
        points: list[Params] = [{} for _ in self.index]
        for name, parameter in space.items():
            try:
                values = self._values(name, parameter)
            except MissingColumn:
                if parameter.size == 1 or parameter.when:
                    continue
                raise
            takes_none = isinstance(parameter, Choice) and not parameter.beyond(None)
            for point, value in zip(points, values, strict=True):
                if value is not None or takes_none:
                    point[name] = value
        return points

    def entries(self, space: Space, goal: Goal, value: Any, key: str | None) -> list[Entry]:
        """The result in each row. `value` names the objective's column, or any outcome's."""
        if isinstance(value, str) and goal.has_several:
            raise TypeError("With several objectives, value is a dict of columns by outcome.")
        headers = {name: name for name in goal.names}
        headers |= {goal.names[0]: value} if isinstance(value, str) else dict(value or {})
        columns = {name: self._measurements(header) for name, header in headers.items()}
        keys = [None] * len(self.index) if key is None else self._keys(key)
        entries = []
        for k, (label, point) in enumerate(zip(self.index, self.points(space), strict=True)):
            outcomes = {name: column[k] for name, column in columns.items()}
            result = outcomes if len(outcomes) > 1 else outcomes[goal.names[0]]
            entries.append(Entry(point, result, keys[k], place=f"Row {label}: "))
        for header in map(headers.__getitem__, goal.names):
            if blanks := list(self.index[[cell is None for cell in self.column(header)]]):
                warnings.warn(
                    f"{header!r} is blank in row(s) {reprlib.repr(blanks)}, which count as failed "
                    "runs. If they were not run, or not measured, cancel their trials.",
                    stacklevel=3,
                )
        return entries

    def _values(self, name: str, parameter: Parameter) -> list[Any]:
        if isinstance(parameter, Mixture):
            blends: list[Params] = [{} for _ in self.index]
            for part in parameter.components:
                for blend, cell in zip(blends, self.column(f"{name}.{part}", part), strict=True):
                    blend |= {} if cell is None else {part: as_number(cell)}
            return [blend or None for blend in blends]
        cells = self.column(f"param_{name}", name)
        if not isinstance(parameter, Choice):
            return [as_number(cell) for cell in cells]
        spelled: dict[str, list[Any]] = {}
        for option in parameter.options:
            spelled.setdefault(folded(option), []).append(option)
        return [_option(cell, parameter, spelled) for cell in cells]

    def _measurements(self, header: str) -> list[float]:
        cells = [as_number(cell) for cell in self.column(header)]
        for label, cell in zip(self.index, cells, strict=True):
            if not (cell is None or is_number(cell) or folded(cell) == "failed"):
                raise ValueError(
                    f"Row {label}: {header}={cell!r} is no number. Write one with a decimal point "
                    "and no unit, or 'failed' for a run that failed."
                )
        return [float(cell) if is_number(cell) else math.nan for cell in cells]

    def _keys(self, header: str) -> list[Any]:
        rows: dict[str, Any] = {}
        for label, cell in zip(self.index, self.column(header), strict=True):
            # One empty row makes pandas read 7 as 7.0.
            key = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
            if cell is None or key in rows:
                fault = "is blank" if cell is None else f"is {key!r}, as in row {rows[key]}"
                raise ValueError(f"Row {label}: {header} {fault}. Each run needs a key of its own.")
            rows[key] = label
        return list(rows)


def _option(cell: Any, choice: Choice, spelled: dict[str, list[Any]]) -> Any:
    """The option that a cell spells, if it spells just one."""
    if cell is None or not isinstance(cell, str | int | float) or not choice.beyond(cell):
        return cell
    whole = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    alike = spelled.get(folded(whole), [])
    return alike[0] if len(alike) == 1 else as_number(cell)


def to_frame(trials: list[Trial], space: Space, goal: Goal, has_rule: bool) -> "pd.DataFrame":
    """A row for each trial. Where names clash, one gets the prefix param_, outcome_ or trial_."""
    import pandas as pd

    def field(name: str, dtype: type | None = None) -> pd.Series:
        return pd.Series([getattr(trial, name) for trial in trials], dtype=dtype)

    settings = {}
    for name, parameter in space.items():
        values = [trial.params.get(name) for trial in trials]
        if isinstance(parameter, Mixture):
            for part in parameter.components:
                shares = [v.get(part) if isinstance(v, Mapping) else None for v in values]
                settings[_unlike(f"{name}.{part}", space, "param_")] = pd.Series(
                    shares, dtype=float
                )
        else:
            # Options of several types must not be coerced to one, as None would be to NaN.
            is_mixed = isinstance(parameter, Choice) and len({*map(type, parameter.options)}) > 1
            settings[_header_of(name, space)] = pd.Series(
                values, dtype=object if is_mixed else None
            )

    columns = {"number": field("number"), "status": field("status"), "value": field("value", float)}
    for name in goal.recorded(trials):
        if name != "value" or not isinstance(goal.direction, str):
            measured = [trial.outcomes.get(name, goal.measured(trial, name)) for trial in trials]
            columns[_unlike(name, columns | settings, "outcome_")] = pd.Series(
                measured, dtype=float
            )
    columns |= settings

    ours = {
        "within_limits": pd.Series(goal.excess(trials) == 0) if goal.limits else None,
        "allowed": field("allowed") if has_rule else None,
        "in_space": None if field("in_space").all() else field("in_space"),
        "queued": field("queued") if field("queued").any() else None,
        **{name: field(name, float) for name in ("seconds", "tuner_seconds")},
        # In UTC, without a zone, which a workbook would refuse.
        **{name: pd.to_datetime(field(name, float), unit="s") for name in ("started", "finished")},
        **{name: field(name) for name in ("attempts", "error", "key", "info")},
    }
    for name, column in ours.items():
        if column is not None:
            columns[_unlike(name, columns, "trial_")] = column
    return pd.DataFrame(columns)


def _header_of(name: str, space: Space) -> str:
    return _unlike(name, {*RESERVED, *space}, "param_") if name in RESERVED else name


def _unlike(name: str, taken: Container[str], prefix: str) -> str:
    while name in taken:
        name = prefix + name
    return name
