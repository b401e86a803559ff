"""Reading a table as people save it: stray spaces, empty rows, and numbers as text."""

import re
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpbo.tuning.space.parameter import is_number

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?")  # "007" is a name


class Cells(NamedTuple):
    """A table in plain Python values, with None for a blank, and no empty row."""

    index: Any
    columns: dict[str, list[Any]]


def read_cells(frame: Any) -> Cells:
    """The cells of a DataFrame, without the spaces around text."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"Pass a DataFrame, not a {type(frame).__name__}. pandas.read_csv and read_excel make "
            "one from a file."
        )
    names = [str(name).strip() for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The table has several columns named {repeated}. Keep one of each.")
    columns, is_filled = [], np.zeros(len(frame), bool)
    for _, column in frame.items():
        cells = column.astype(object).where(column.notna(), None).tolist()
        if not pd.api.types.is_numeric_dtype(column):
            cells = [(cell.strip() or None) if isinstance(cell, str) else cell for cell in cells]
        columns.append(cells)
        is_filled |= np.array([cell is not None for cell in cells], bool)
    kept = np.flatnonzero(is_filled).tolist()
    rows = {name: [cells[k] for k in kept] for name, cells in zip(names, columns, strict=True)}
    return Cells(frame.index[is_filled], rows)


def as_number(cell: Any) -> Any:
    """The number that a text spells; any other cell as it is."""
    if isinstance(cell, str) and _NUMBER.fullmatch(cell := cell.replace("−", "-")):
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    return cell


def folded(text: object) -> str:
    """Text without the differences of case and spacing."""
    return " ".join(str(text).casefold().split())


def typed_column(name: str, cells: list[Any], index: Any) -> list[Any]:
    """A column of candidates as numbers if that is what it holds, and otherwise as labels."""
    values = [as_number(cell) for cell in cells]
    others = [k for k, value in enumerate(values) if type(value) is not float]
    others = [k for k in others if not is_number(values[k])]
    if not others:
        return values
    if 2 * sum(values[k] is not None for k in others) < len(values) - len(others):
        found = "a blank" if cells[others[0]] is None else repr(cells[others[0]])
        raise ValueError(
            f"Column {name!r} holds numbers, but {len(others)} cell(s) do not, such as {found} in "
            f"row {index[others[0]]}. Fill them in, or drop those rows or the column."
        )
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(cell for cell in cells if isinstance(cell, str)):
        if (first := spellings.setdefault(folded(label), label)) != label:
            message = f"Column {name!r} has both {first!r} and {label!r}, taken as two labels."
            warnings.warn(message, stacklevel=4)
            break
    return cells
