"""Dates with a time zone as the local clock shows them, since habits follow the clock."""

import numpy as np
import pandas as pd

# A zone's name or, for want of one, the offsets from UTC that it had, in seconds, the latest last.
Zone = str | tuple[float, ...]


def zone_of(given: pd.Series, instants: pd.Series) -> Zone:
    """The zone of a column, from its values as they were given and as instants."""
    first = pd.Timestamp(given.dropna().iloc[0]).tzinfo
    if name := getattr(first, "key", None) or getattr(first, "zone", None):
        return str(name)
    offsets = pd.Series(
        _offsets(given, instants)[np.argsort(instants.dt.tz_convert(None).to_numpy())]
    )
    seen = tuple(offsets.dropna().drop_duplicates(keep="last").tolist())
    return seen if any(seen) or not isinstance(given.dtype, pd.DatetimeTZDtype) else "UTC"


def local_times(given: pd.Series, instants: pd.Series, zone: Zone) -> pd.Series:
    """The instants on that zone's clock, in whatever zone they were given."""
    if isinstance(zone, str):
        return instants.dt.tz_convert(zone).dt.tz_localize(None)
    offsets = _offsets(given, instants)
    # An hour's difference is a change of the clocks, unless it leads to UTC, which is anyone's.
    is_own = np.isin(offsets, zone) | (np.abs(offsets - zone[-1]) <= 3600) & (offsets != 0)
    offsets = np.where(is_own, offsets, zone[-1])
    return instants.dt.tz_convert(None) + pd.to_timedelta(offsets, unit="s").to_numpy()


def _offsets(given: pd.Series, instants: pd.Series) -> np.ndarray:
    if isinstance(given.dtype, pd.DatetimeTZDtype):
        clock = given.dt.tz_localize(None)
    else:
        clock = pd.to_datetime(given.map(lambda it: pd.Timestamp(it).tz_localize(None), "ignore"))
    return (clock - instants.dt.tz_convert(None)).dt.total_seconds().to_numpy()
