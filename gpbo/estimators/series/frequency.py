"""The times that come next: a series' own frequency, continued. Dates count days since 1970."""

import numpy as np
import pandas as pd

from gpbo.tables.fields import as_dates

_DAY = 86_400e3  # milliseconds
_IN_A_MONTH = (
    pd.offsets.MonthBegin,
    pd.offsets.MonthEnd,
    pd.offsets.BusinessMonthBegin,
    pd.offsets.BusinessMonthEnd,
)
_TWICE_A_MONTH = pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd()
_ENOUGH = 512  # of the latest times, to know them by


def next_times(times: np.ndarray, ends: np.ndarray, count: int, is_date: bool) -> np.ndarray:
    """(ends, count): those after each end, at the frequency of all `times`."""
    times = np.unique(times)
    if len(times) < 2:
        raise ValueError("One date has no frequency to continue. Use predict, with the dates.")
    if not is_date:
        return ends[:, None] + _usual_step(times) * np.arange(1, count + 1)
    distinct, places = np.unique(ends, return_inverse=True)
    if offset := _monthly_offset(pd.DatetimeIndex(as_dates(times[-_ENOUGH:]))):
        starts = pd.DatetimeIndex(as_dates(distinct))
        later = [pd.date_range(start + offset, periods=count, freq=offset) for start in starts]
        return (np.array(later, "M8[ms]").astype(int) / _DAY)[places]
    return _open_times(*(np.rint(it * _DAY) for it in (times, distinct)), count)[places]


def _monthly_offset(dates: pd.DatetimeIndex) -> pd.DateOffset | None:
    """If they keep their place in the month."""
    if (months := np.diff(12 * dates.year + dates.month)).all():
        step = int(_usual_step(np.r_[0, months.cumsum()]))
        for kind in _IN_A_MONTH:
            if all(map(kind().is_on_offset, dates)):
                return kind(step)
        if (dates.day == np.minimum(dates.day.max(), dates.days_in_month)).all():
            return pd.DateOffset(months=step, day=int(dates.day.max()))
    return next(
        (it for it in _TWICE_A_MONTH if len(dates) > 3 and all(map(it.is_on_offset, dates))), None
    )


def _open_times(times: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """Even steps in milliseconds, without the weekdays and hours at which there never is a row."""
    step, week = _usual_step(times), 7 * _DAY
    per_week, open_slots = week / step, np.unique((times - times[-1]) % week)
    is_on_grid = per_week.is_integer() and not (open_slots % step).any()
    # A few missing rows close no slot: most rows must show that the others come round again.
    if not is_on_grid or len(open_slots) == per_week or len(times) < 2 * len(open_slots):
        return (ends[:, None] + step * np.arange(1, count + 1)) / 1e3 / 86_400
    weeks, slots = np.divmod(ends - times[-1], week)
    turns = open_slots.searchsorted(slots, "right")[:, None] + np.arange(count)
    more_weeks, slots = np.divmod(turns, len(open_slots))
    return (times[-1] + (weeks[:, None] + more_weeks) * week + open_slots[slots]) / 1e3 / 86_400


def _usual_step(times: np.ndarray) -> float:
    """The commonest, or of uneven times the median."""
    steps = np.diff(times[-_ENOUGH:])
    values, counts = np.unique(steps, return_counts=True)
    return float(
        values[counts.argmax()]
        if 3 * counts.max() > len(steps) + 1
        else np.quantile(steps, 0.5, method="lower")
    )
