"""Any library's frame or series as plain pandas, so that all later code knows one kind."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
from narwhals.dependencies import get_pyarrow

UNNAMED = "x0"  # the column of a series without a name, as an array's first


def as_pandas(data: Any) -> Any:
    """A frame or a series in pandas, with no Arrow dtype. Anything else stays as it is."""
    if isinstance(data, pd.Series):
        if not isinstance(data.dtype, pd.ArrowDtype):
            return data
        return as_pandas(data.array.__arrow_array__()).set_axis(data.index).rename(data.name)
    if isinstance(data, pd.DataFrame):
        data = data.copy(deep=False)
        for k, dtype in enumerate(data.dtypes):
            if isinstance(dtype, pd.ArrowDtype):
                data.isetitem(k, as_pandas(data.iloc[:, k]))
        return data
    if arrow := get_pyarrow():
        if isinstance(data, arrow.Array | arrow.ChunkedArray):
            return data.to_pandas(date_as_object=False, integer_object_nulls=True).rename(None)
        if isinstance(data, arrow.RecordBatch | arrow.RecordBatchReader):
            data = arrow.table(data)
    table = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        return _series(table)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        return data
    columns = {it.name: as_pandas(it.to_native()) for it in table.iter_columns()}
    # Arrow and Parquet keep the unnamed index of a pandas frame under such a name.
    index = [name for name in columns if str(name).startswith("__index_level_")]
    frame = pd.DataFrame(columns)
    return frame.set_index(index).rename_axis([None] * len(index)) if index else frame


def as_frame(data: Any, unnamed: Hashable = UNNAMED) -> pd.DataFrame | None:
    """The DataFrame of a frame, a series, an index or a list of dicts; None for anything else."""
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame([dict(row) for row in data])
    if isinstance(data, pd.MultiIndex):
        data = data.to_frame()
    data = as_pandas(data.to_series() if isinstance(data, pd.Index) else data)
    if isinstance(data, pd.Series):
        return data.to_frame(unnamed if data.name is None else data.name)
    return data if isinstance(data, pd.DataFrame) else None


def index_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The levels of the index that are more than row numbers, named as `reset_index` does."""
    columns, taken = {}, {str(name).strip() for name in frame.columns}
    for k, name in enumerate(frame.index.names):
        level = as_pandas(frame.index.get_level_values(k).to_series())
        # One empty row makes floats of row numbers.
        if name is None and pd.api.types.is_numeric_dtype(level) and not (level % 1).any():
            continue
        unnamed = "index" if frame.index.nlevels == 1 and "index" not in taken else f"level_{k}"
        if (header := unnamed if name is None else str(name).strip()) not in taken:
            columns[header] = level
    return columns


def _series(series: nw.Series[Any]) -> pd.Series:
    """Through NumPy, since polars' own conversion needs pyarrow."""
    dtype, name = series.dtype, series.name or None
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(instants, name=name).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if isinstance(dtype, nw.Enum):
        return pd.Series(pd.Categorical(series.to_list(), dtype.categories, True), name=name)
    is_whole = (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count()
    if is_whole or dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(series.to_numpy(), name=name)
    held_as = "category" if dtype == nw.Categorical else object
    return pd.Series(series.to_list(), dtype=held_as, name=name)
