"""Tables that are not a row for each case: a file split at the wrong mark, or a row of totals."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api import types

_TOTAL = re.compile(r"\s*(?:grand |sub-?)?(?:totals?|totale|totaal|gesamt|summe)[\s:]*", re.I)
_SUMMARY = re.compile(r"\s*(?:sum|mean|average)[\s:]*", re.I)  # or options, as of pooling


def check_layout(frame: pd.DataFrame) -> None:
    """Refuse either, with its cause."""
    if frame.empty:
        return
    _refuse_unsplit(frame)
    for labels in [frame.index.to_series(), *(column for _, column in frame.items())]:
        if types.is_string_dtype(labels.dtype) and (row := _totals(frame, labels)) is not None:
            raise ValueError(
                f"Row {frame.index[row]}, labelled {labels.iloc[row]!r}, sums up the other rows. "
                'Drop it, or use .astype("category") on its label if it is a row like the others.'
            )


def _refuse_unsplit(frame: pd.DataFrame) -> None:
    header = str(frame.columns[0])
    # With decimal commas, pandas makes an index of each line's start.
    starts = [f"{label} {cell}" for label, cell in frame.iloc[:20, 0].items()]
    for mark in ";\t" + ",|" * (frame.shape[1] == 1 and frame.index.nlevels == 1):
        if mark in header and sum(mark in start for start in starts) > len(starts) / 2:
            raise ValueError(
                f"Column {header!r} holds several columns in one. Read the file with "
                f"sep={mark!r}" + ", and decimal=',' if it has decimal commas" * (mark != ",") + "."
            )


def _totals(frame: pd.DataFrame, labels: pd.Series) -> int | None:
    """The position of a row whose label says that it sums up the others, if the table agrees."""
    text = [label if isinstance(label, str) else "" for label in labels.tolist()]
    counts = Counter(filter(None, text))
    for label in (label for label, count in counts.items() if count == 1):
        if not ((is_total := _TOTAL.fullmatch(label)) or _SUMMARY.fullmatch(label)):
            continue
        row = text.index(label)
        is_last = frame.iloc[row + 1 :].isna().all(axis=None)
        summary = np.sum if is_total or "sum" in label.lower() else np.mean
        verdicts = {_sums_up(column, row, summary) for _, column in frame.items()} - {None}
        ends_names = is_last and len(counts) == counts.total() > 2
        if (True in verdicts or ends_names) if is_total else (is_last and verdicts == {True}):
            return row
    return None


def _sums_up(column: pd.Series, row: int, summary: Callable[[np.ndarray], float]) -> bool | None:
    """Whether that cell is the summary of those above; None if there is no telling."""
    values = pd.to_numeric(column.iloc[: row + 1].astype(str), errors="coerce").to_numpy(float)
    above = values[:-1][np.isfinite(values[:-1])]
    if np.isnan(values[-1]) or len(above) < 2 or not np.ptp(above) or not values[-1]:
        return None
    return bool(np.isclose(values[-1], summary(above), rtol=1e-3, atol=0))
