"""Reading a table as people save it: stray spaces, empty rows, and numbers as text.

pandas is imported only once there is a table, so that a study without one starts quickly.
"""

import re
import warnings
from collections import Counter
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpbo.tuning.space.parameter import is_number

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?")  # "007" is a name


class Cells(NamedTuple):
    """A table in plain Python values, with None for a blank, and no empty row."""

    index: Any
    columns: dict[str, list[Any]]
    labels: set[str]  # the columns whose text is known to be labels: categories, and the index


def as_table(data: Any) -> "pd.DataFrame":
    """Any library's frame, or a list of dicts, in pandas."""
    from gpbo.tables.frames import as_frame

    if (frame := as_frame(data)) is None:
        raise TypeError(
            f"Pass a DataFrame, not a {type(data).__name__}. pandas.read_csv and read_excel make "
            "one from a file."
        )
    return frame


def read_cells(frame: "pd.DataFrame") -> Cells:
    """The cells of the index and the columns, without the spaces around text."""
    from gpbo.tables.frames import index_columns
    from gpbo.tables.layout import check_layout

    names = [str(name).strip() for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The table has several columns named {repeated}. Keep one of each.")
    check_layout(frame)
    columns = {str(name).strip(): _plain(column) for name, column in frame.items()}
    is_filled = np.zeros(len(frame), bool)
    for cells in columns.values():
        is_filled[~is_filled] = [cells[k] is not None for k in np.flatnonzero(~is_filled)]
    in_index = {name: list(map(_name, _plain(it))) for name, it in index_columns(frame).items()}
    kept = np.flatnonzero(is_filled).tolist()
    rows = {name: [cells[k] for k in kept] for name, cells in (in_index | columns).items()}
    categories = (name for name, it in zip(names, frame.dtypes, strict=True) if it == "category")
    return Cells(frame.index[is_filled], rows, {*in_index, *categories})


def candidate_columns(frame: "pd.DataFrame") -> dict[str, list[Any]]:
    """Each column that is not empty, as numbers if that is what it holds, or else as labels."""
    from gpbo.tables.columns import as_labels, each_column

    index, columns, labels = read_cells(frame)
    if not len(index):
        raise ValueError("The table of candidates is empty.")
    filled = {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}
    names = as_labels(index) if index.name and index.name not in frame and index.is_unique else []
    serial = str(index.name).strip() if "".join(names).isdigit() else None

    def read(name: str, cells: list[Any]) -> list[Any]:
        return names if name == serial else _typed(name, cells, index, name in labels)

    return dict(zip(filled, each_column(read, filled.items()), strict=True))


def described_options(frame: "pd.DataFrame") -> tuple[list[Any], np.ndarray]:
    """The index of a table, and its numbers. A column of labels gives one for each label."""
    import pandas as pd

    if frame.empty:
        raise ValueError("A table of descriptors needs a row for each option, and a column.")
    is_text = [not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]
    labels = frame.loc[:, is_text].astype(object)
    if isinstance(frame.index, pd.RangeIndex) and (labels.nunique() == len(frame)).any():
        name = (labels.nunique() == len(frame)).idxmax()
        raise ValueError(f"The options are the table's index. Pass frame.set_index({name!r}).")
    columns = [frame.loc[:, np.logical_not(is_text)].astype(float)]
    for name, column in labels.items():
        cells = pd.Series(_typed(str(name), _plain(column), frame.index, False), frame.index)
        is_numbers = pd.api.types.is_numeric_dtype(cells)
        columns.append(cells.rename(name) if is_numbers else pd.get_dummies(cells.astype(str)))
    table = pd.concat(columns, axis=1)
    if len(gaps := np.argwhere(~np.isfinite(values := table.to_numpy(float)))):
        raise ValueError(
            f"{len(gaps)} descriptor(s) are blank or infinite, such as "
            f"{table.columns[gaps[0, 1]]!r} of {frame.index[gaps[0, 0]]!r}. Fill them in, or pass "
            "frame.dropna(axis=1)."
        )
    return [*map(_name, frame.index.tolist())], values


def as_number(cell: Any) -> Any:
    """The number that a text spells; any other cell as it is."""
    if isinstance(cell, str) and _NUMBER.fullmatch(cell := cell.replace("−", "-")):
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    return cell


def folded(text: object) -> str:
    """Text without the differences of case and spacing."""
    return " ".join(str(text).casefold().split())


def _plain(column: "pd.Series") -> list[Any]:
    cells = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype.kind != "O":
        return cells
    cells = [as_number(str(cell)) if isinstance(cell, Decimal) else cell for cell in cells]
    return [(cell.strip() or None) if isinstance(cell, str) else cell for cell in cells]


def _name(cell: Any) -> Any:
    """A row's name as a point can hold it: a date or the like becomes text."""
    is_plain = isinstance(cell, str | int | float | tuple | None)
    return cell if is_plain else str(cell).removesuffix(" 00:00:00")


def _typed(name: str, cells: list[Any], index: Any, is_vouched_for: bool) -> list[Any]:
    from gpbo.tables.columns import refuse_numbers_as_text

    values = cells if set(map(type, cells)) <= {int, float} else list(map(as_number, cells))
    others = [] if values is cells else [k for k, it in enumerate(values) if not is_number(it)]
    if not others:
        return values
    n_labels = sum(values[k] is not None for k in others)
    if 2 * n_labels < len(values) - len(others) and not (is_vouched_for and n_labels):
        found = "a blank" if cells[others[0]] is None else repr(cells[others[0]])
        raise ValueError(
            f"Column {name!r} holds numbers, but {len(others)} cell(s) do not, such as {found} in "
            f"row {index[others[0]]}. Fill them in, or drop those rows or the column."
        )
    # Labels such as "5 mg" or "96 well" are options that the model tells apart, if they repeat.
    distinct = set(text := [str(cell) for cell in cells if cell is not None])
    are_worded = all(any(map(str.isalpha, label)) for label in distinct)
    if not (is_vouched_for or (are_worded and 2 * len(distinct) <= len(text))):
        refuse_numbers_as_text(name, text)
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(cell for cell in cells if isinstance(cell, str)):
        if (first := spellings.setdefault(folded(label), label)) != label:
            message = f"Column {name!r} has both {first!r} and {label!r}, taken as two labels."
            warnings.warn(message, stacklevel=6)
            break
    return cells
