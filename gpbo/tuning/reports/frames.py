"""A study and the user's tables: results and settings from a spreadsheet, and trials as one."""

import math
import reprlib
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bo_trial import Trial, as_block
from gpbo.tuning.goal import Goal
from gpbo.tuning.records import Entry, located
from gpbo.tuning.space.cells import as_number, as_table, folded, read_cells
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.space.parameter import Parameter, is_number

if TYPE_CHECKING:
    import pandas as pd

RESERVED = (
    *("number", "status", "value", "seconds", "tuner_seconds"),
    *("started", "finished", "attempts", "error", "key", "info"),
)
READ_AS_BLANK = (None, "None", "NA", "N/A", "n/a", "null", "NULL")  # by pandas


class MissingColumn(ValueError):
    """A table lacks a column that was asked for."""


class Sheet:
    """A table whose headers and options may differ from ours in case and spacing."""

    def __init__(self, frame: Any) -> None:
        self.index, self._columns, _ = read_cells(as_table(frame))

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
        """The settings in each row, not validated. A blank gives none, or an option like None."""
        points: list[Params] = [{} for _ in self.index]
        for name, parameter in space.items():
            try:
                values = self._values(name, parameter)
            except MissingColumn:
                if parameter.size == 1 or parameter.when:
                    continue
                raise
            values = _unrounded(values, space.table.get(name, parameter.options))
            blanks = [option for option in READ_AS_BLANK if option in parameter.options]
            for point, value in zip(points, values, strict=True):
                if value is not None or blanks:
                    point[name] = blanks[0] if value is None else value
        return points

    def entries(
        self, space: Space, goal: Goal, value: Any, key: str | None, block: str | None
    ) -> list[Entry]:
        """The result in each row. `value` names the objective's column, or any outcome's."""
        if not isinstance(value, Mapping | None) and (
            goal.has_several or not isinstance(value, str)
        ):
            raise TypeError(
                f"value is a dict of columns by outcome, or one objective's column; not {value!r}."
            )
        headers = {name: [f"outcome_{name}", name] for name in goal.names}
        named = {goal.names[0]: value} if isinstance(value, str) else value or {}
        headers |= {name: [header] for name, header in named.items()}
        cells = {name: self.column(*header) for name, header in headers.items()}
        columns = {name: self._measurements(cells[name], headers[name][-1]) for name in headers}
        keys = [None] * len(self.index) if key is None else self._keys(key)
        blocks = [None] * len(self.index) if block is None else self.column(block)
        statuses = self._columns.get("status", [None] * len(self.index))  # as to_frame writes them
        entries, unexplained = [], []
        for k, (label, point) in enumerate(zip(self.index, self.points(space), strict=True)):
            counted = [cells[name][k] for name in goal.names]
            is_open = statuses[k] in ("pending", "cancelled") and counted.count(None) == len(
                counted
            )
            if is_open or statuses[k] == "stopped":
                continue
            if None in counted and "failed" not in map(folded, [statuses[k], *counted]):
                unexplained.append((headers[goal.names[counted.index(None)]][-1], label))
            outcomes = {name: column[k] for name, column in columns.items()}
            result = outcomes if len(outcomes) > 1 else outcomes[goal.names[0]]
            with located(row := f"Row {label}: "):
                entries.append(Entry(point, result, keys[k], block=as_block(blocks[k]), row=row))
        for header in dict(unexplained):
            blanks = [label for other, label in unexplained if other == header]
            warnings.warn(
                f"{header!r} is blank in row(s) {reprlib.repr(blanks)}, which count as failed "
                "runs. If they were not run, or not measured, cancel their trials."
                + " A result that is filled in later replaces the blank."
                * (key is not None),
                stacklevel=3,
            )
        return entries

    def _values(self, name: str, parameter: Parameter) -> list[Any]:
        if parameter.components:
            blends: list[Params] = [{} for _ in self.index]
            for part in parameter.components:
                for blend, cell in zip(blends, self.column(f"{name}.{part}", part), strict=True):
                    blend |= {} if cell is None else {part: as_number(cell)}
            return [blend or None for blend in blends]
        cells = self.column(f"param_{name}", name)
        if not parameter.options:
            return [as_number(cell) for cell in cells]
        spelled: dict[str, list[Any]] = {}
        for option in parameter.options:
            spelled.setdefault(folded(option), []).append(option)
        return [_option(cell, parameter, spelled) for cell in cells]

    def _measurements(self, cells: list[Any], header: str) -> list[float]:
        cells = [as_number(cell) for cell in cells]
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


def _option(cell: Any, choice: Parameter, spelled: dict[str, list[Any]]) -> Any:
    """The option that a cell spells, if it spells just one."""
    if cell is None or not isinstance(cell, str | int | float) or not choice.beyond(cell):
        return cell
    whole = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    # One empty cell makes pandas read a workbook's TRUE as 1.0.
    alike = spelled.get(folded(whole)) or [option for option in choice.options if option == cell]
    return alike[0] if len(alike) == 1 else as_number(cell)


def _unrounded(cells: list[Any], listed: Sequence[Any]) -> list[Any]:
    """Give listed floats back their last digits, of which a spreadsheet keeps only 15."""
    exact = np.unique([value for value in listed if type(value) is float])
    places = [k for k, cell in enumerate(cells) if type(cell) is float]
    if not len(exact):
        return cells
    read = np.array([cells[k] for k in places])
    nearest = exact[np.searchsorted(exact[:-1] / 2 + exact[1:] / 2, read)]
    restored = np.where(np.isclose(read, nearest, rtol=1e-12, atol=0), nearest, read)
    mended = dict(zip(places, restored.tolist(), strict=True))
    return [mended.get(k, cell) for k, cell in enumerate(cells)]


def to_frame(trials: list[Trial], space: Space, goal: Goal, has_rule: bool) -> "pd.DataFrame":
    """A row for each trial. Where names clash, one gets the prefix param_, outcome_ or trial_."""
    import pandas as pd

    def field(name: str, dtype: type | None = None) -> pd.Series:
        return pd.Series([getattr(trial, name) for trial in trials], dtype=dtype)

    settings = {}
    for name in dict.fromkeys([*space, *(name for trial in trials for name in trial.params)]):
        values = [trial.params.get(name) for trial in trials]
        if (parameter := space.get(name, Parameter())).components:
            for part in parameter.components:
                shares = [v.get(part) if isinstance(v, Mapping) else None for v in values]
                header = _unlike(f"{name}.{part}", space, "param_")
                settings[header] = pd.Series(shares, dtype=float)
        else:
            # Options of several types must not be coerced to one, as None would be to NaN.
            dtype = object if len({*map(type, parameter.options)}) > 1 else None
            header = _unlike(name, {*RESERVED, *space}, "param_") if name in RESERVED else name
            settings[header] = pd.Series(values, dtype=dtype)

    columns = {"number": field("number"), "status": field("status"), "value": field("value", float)}
    for name in goal.recorded(trials):
        if name == "value" and name in goal.objectives:
            columns[name] = pd.Series(goal.values(trials, name), dtype=float)
        else:
            measured = [  # those of a pending trial are only its latest step
                trial.outcomes.get(name, goal.measured(trial, name)) if trial.is_finished else None
                for trial in trials
            ]
            header = _unlike(name, columns | settings, "outcome_")
            columns[header] = pd.Series(measured, dtype=float)
    columns |= settings

    ours = {
        "within_limits": pd.Series(goal.excess(trials) == 0) if goal.limits else None,
        "allowed": field("allowed") if has_rule else None,
        "in_space": None if field("in_space").all() else field("in_space"),
        "queued": field("queued") if field("queued").any() else None,
        "running": field("is_running") if field("is_running").any() else None,
        "block": field("block", object) if field("block").notna().any() else None,
        "steps": field("curve").map(len) if any(field("curve")) else None,
        "curve": field("curve") if any(field("curve")) else None,
        **{name: field(name, float) for name in ("seconds", "tuner_seconds")},
        # In UTC, without a zone, which a workbook would refuse.
        **{name: pd.to_datetime(field(name, float), unit="s") for name in ("started", "finished")},
        **{name: field(name) for name in ("attempts", "error", "key", "info")},
    }
    for name, column in ours.items():
        if column is not None:
            columns[_unlike(name, columns, "trial_")] = column
    return pd.DataFrame(columns)


def _unlike(name: str, taken: Container[str], prefix: str) -> str:
    while name in taken:
        name = prefix + name
    return name
