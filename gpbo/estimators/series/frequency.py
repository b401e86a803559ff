"""The times that come next: a series' own frequency, continued. Dates count days since 1970."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from gpbo.tables.fields import as_dates

_DAY = 86_400e3  # milliseconds
_IN_A_MONTH = [pd.tseries.frequencies.to_offset(it) for it in ("MS", "ME", "BMS", "BME")]
_TWICE_A_MONTH = pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd()
_ENOUGH = 512  # of the latest times, to know them by
_MOST, _SELDOM, _COARSER = 0.85, 0.2, 1.25  # two shares, and a factor on a step


def is_regular(times: np.ndarray) -> bool:
    """Whether most steps are alike, as those of months or of working days are."""
    steps = np.diff(np.unique(times))
    return len(steps) > 2 and np.mean(np.abs(steps / np.median(steps) - 1) < 0.15) > 2 / 3


def next_times_of_each(
    times: np.ndarray, series: np.ndarray, count: int, is_date: bool
) -> np.ndarray:
    """(series, count). One with a grid of its own keeps to it, and the others to the table's."""
    each, step = pd.Series(times).groupby(series), _usual_step(np.unique(times))
    later = next_times(times, each.max().to_numpy(), count, is_date)
    for code, own in each:
        if is_regular(own := np.unique(own)) and _usual_step(own) > _COARSER * step:
            later[code] = next_times(own, own[-1:], count, is_date)[0]
    return later


def next_times(times: np.ndarray, ends: np.ndarray, count: int, is_date: bool) -> np.ndarray:
    """(ends, count): those after each end, at the frequency of all `times`."""
    times = np.unique(times)
    if not is_date:
        return ends[:, None] + _usual_step(times) * np.arange(1, count + 1)
    distinct, places = np.unique(ends, return_inverse=True)
    dates, lasts = (pd.DatetimeIndex(as_dates(it)) for it in (times[-_ENOUGH:], distinct))
    if abs(_usual_step(times) - 15) < 2.5 and (twice := _kept_to(dates, _TWICE_A_MONTH)):
        later = [pd.date_range(last + twice, periods=count, freq=twice) for last in lasts]
    elif rule := _place_in_the_month(dates):
        step = int(_usual_step(np.unique(12 * dates.year + dates.month)))
        firsts = [last.replace(day=1) for last in lasts]
        months = [pd.date_range(it, periods=count + 1, freq=f"{step}MS")[1:] for it in firsts]
        later = [list(map(rule, each)) for each in months]
    else:
        return _open_times(np.rint(times * _DAY), np.rint(distinct * _DAY), count)[places]
    return (np.array(later, "M8[ms]").astype(int) / _DAY)[places]


def _place_in_the_month(dates: pd.DatetimeIndex) -> Callable[[pd.Timestamp], pd.Timestamp] | None:
    """From a month's first day to its date, if there is at most one a month, at about one place."""
    if not np.diff(12 * dates.year + dates.month).all():
        return None
    day, weekday = int(np.median(dates.day)), dates[-1].day_of_week
    by_weekday = [pd.offsets.WeekOfMonth(week=k, weekday=weekday) for k in range(4)]
    by_weekday = [*by_weekday, pd.offsets.LastWeekOfMonth(weekday=weekday)] * (len(dates) > 12)
    if offset := _kept_to(dates, [*_IN_A_MONTH, *by_weekday]):
        return offset.rollforward
    is_near = np.mean(np.abs(dates.day - day) <= 3) >= _MOST and np.ptp(
        np.diff(dates)
    ) > pd.Timedelta(0)
    return (
        (lambda first: first + pd.DateOffset(day=day))
        if is_near or (dates.day == day).all()
        else None
    )


def _kept_to(dates: pd.DatetimeIndex, offsets: Sequence[pd.DateOffset]) -> pd.DateOffset | None:
    """The one that most dates lie on. A holiday may have moved a few."""
    shares = [np.mean(list(map(it.is_on_offset, dates))) for it in offsets]
    return offsets[int(np.argmax(shares))] if max(shares) >= _MOST else None


def _open_times(times: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """Even steps in milliseconds, without the weekdays and hours at which there seldom is a row."""
    step, week = _usual_step(times), 7 * _DAY
    slots, counts = np.unique((times - times[-1]) % week, return_counts=True)
    per_week, open_slots = week / step, slots[counts > _SELDOM * counts.max()]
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
    if not len(steps := np.diff(times[-_ENOUGH:])):
        raise ValueError("One date has no frequency to continue. Use predict, with the dates.")
    values, counts = np.unique(steps, return_counts=True)
    return float(
        values[counts.argmax()]
        if 3 * counts.max() > len(steps) + 1
        else np.quantile(steps, 0.5, method="lower")
    )
