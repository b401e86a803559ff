"""The days of the calendar on which a series departs from its usual course, year after year.

Each of thousands of named days has a spike-and-slab prior: it most probably has no effect. They
are judged on what running medians leave of the series, against noise with heavy tails, and taken
greedily. That only says which days enter the kernel. The GP finds their effects.
"""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from scipy.special import logsumexp

from gpbo.core import calendar

MAX_DAYS = 128

# Costs are prior odds against an effect, in nats. One surprising row alone is worth 4.6 at most.
_COST, _COST_BESIDE_A_WEEKDAY, _COST_OF_FEW, _COST_IF_LIKELY = 7.0, 8.5, 5.0, 2.0
_TIE = 0.1  # settles which of two rules is taken, where they have always agreed
# Kept in many countries, so that one year's evidence can be enough.
_LIKELY = (
    *("1 January", "1 May", "4 July", "24 December", "25 December", "26 December", "31 December"),
    *("Easter - 2", "Easter", "Easter + 1", "Easter + 39", "Easter + 50"),
    *("last Monday of May", "1st Monday of September"),
    *("4th Thursday of November", "4th Thursday of November + 1", "4th Friday of November"),
)
_SURPRISES, _VARIATION = 0.01, 0.3  # the share of rows; how much an effect varies, over its size
_EFFECTS = np.geomspace(1, 100, 12)  # over the least one
_SCALE_ROWS = 61


class _Resolution(NamedTuple):
    days: float
    windows: tuple[int, ...]  # of the running median, in rows, for each pass
    least_effect: float  # in typical errors: the yearly cycle can take smaller ones


_RESOLUTIONS = {
    "day": _Resolution(1, (31, 15), 1.0),
    "week": _Resolution(7, (9, 7), 2.0),
    "month": _Resolution(365.2425 / 12, (5,), 4.0),
}


class _Candidates(NamedTuple):
    names: np.ndarray
    rules: np.ndarray
    family: np.ndarray
    place: np.ndarray
    cost: np.ndarray


def period_of_rows(days: np.ndarray) -> str | None:
    """One of `calendar.PERIODS`, or None if the dates are too far apart for any."""
    spacing = np.median(np.diff(np.unique(days)))
    if 6.5 < spacing < 7.5:
        is_late = np.median(calendar.weekday(np.floor(days))) > 3
        return "week ending" if is_late else "week starting"
    return "day" if spacing < 7 else "month" if 27 < spacing < 32 else None


def special_days(days: np.ndarray, z: np.ndarray, others: np.ndarray, per: str) -> dict[str, float]:
    """Each one's log odds, as far as the `others`, a column for each input, leave it to explain."""
    resolution, first = _RESOLUTIONS[per.split()[0]], calendar.period_of(days, per)[0]
    rows = pd.DataFrame(np.c_[z, others])
    if len(np.unique(first)) < len(days):  # or a day that lacks some hours would stand out
        rows -= rows.groupby(np.rint(days % 1 * 24)).transform("mean")
    slots = np.rint((first - first.min()) / resolution.days).astype(int)
    table = rows.groupby(slots).mean().reindex(np.arange(slots.max() + 1))
    if (is_seen := table[0].notna().to_numpy()).sum() < max(resolution.windows[0], 13):
        return {}
    candidates = _candidates(per.split()[0])
    held = _slots_held(candidates.rules, first.min(), resolution.days, per, is_seen)
    cost, found = candidates.cost.copy(), dict[str, float]()
    if per == "day":
        cost += 5 * _TIE * _suits_weekends(candidates.names, table[0], first.min())
    for window in resolution.windows:
        errors = _errors(table, window, per == "day")
        left = errors.copy()
        if per == "day" and not found:
            found = _pattern_of_a_month(candidates, held, left, is_seen)
        found |= _greedily(candidates, held, left, cost, resolution.least_effect, set(found))
        table[0] -= errors - left
    return found


@functools.cache
def _candidates(unit: str) -> _Candidates:
    """Weeks and months can tell few days apart."""

    def cost(name: str, day: calendar.Day) -> float:
        is_plain = "working" not in name or day.rule[0] == calendar.EACH_MONTH
        if unit == "month":
            is_one = name in ("Easter", *(f"1 {month}" for month in calendar.MONTHS))
            return _COST_OF_FEW if is_one else np.inf
        if calendar.plain(name) in _LIKELY and (is_plain or unit == "day"):
            return _COST_IF_LIKELY + _TIE * (day.family == "4th Thursday of November")
        if unit == "week":
            is_one = (day.family == "date" and is_plain) or name == "1st day of each month"
            return _COST if is_one or day.family == "Easter" else np.inf
        if day.rule[0] == calendar.EACH_MONTH:
            return _COST_OF_FEW
        return (
            _COST if day.family in ("date", "Easter") or not day.place else _COST_BESIDE_A_WEEKDAY
        )

    known = calendar.known_days()
    rows = [(name, *day, it) for name, day in known.items() if (it := cost(name, day)) < np.inf]
    return _Candidates._make(map(np.array, zip(*rows, strict=True)))


def _slots_held(
    rules: np.ndarray, start: int, length: float, per: str, is_seen: np.ndarray
) -> csc_array:
    """(rules, slots): 1 where a day falls into a slot that has a value."""
    end, pairs = start + length * len(is_seen), []
    for is_monthly in np.unique(monthly := rules[:, 0] == calendar.EACH_MONTH):
        which = np.flatnonzero(monthly == is_monthly)
        low, high = calendar.turn_of(np.array([start, end]), rules[which[:1]])
        dates = calendar.occurrences(rules[which], np.arange(low - 1, high + 2)[:, None])
        if per == "month":
            slots = np.rint((calendar.period_of(dates, per)[0] - start) / length).astype(int)
        else:
            slots = (dates - start) // int(length)
        inside = (slots >= 0) & (slots < len(is_seen)) & is_seen.take(slots, mode="clip")
        pairs.append([np.broadcast_to(which, dates.shape)[inside], slots[inside]])
    places = np.hstack(pairs)
    return csc_array((np.ones(places.shape[1]), tuple(places)), (len(rules), len(is_seen)))


def _errors(table: pd.DataFrame, window: int, has_weekdays: bool) -> np.ndarray:
    """Of the first column, beyond its level, its weekday and the other columns. 0 at a gap."""

    def median(frame: pd.DataFrame, rows: int) -> pd.DataFrame:
        return frame.rolling(rows, center=True, min_periods=1).median()

    if has_weekdays:
        weeks = (table - median(table, 29)).reindex(np.arange(-(-len(table) // 7) * 7)).to_numpy()
        usual = median(pd.DataFrame(weeks.reshape(len(weeks) // 7, -1)), 13).to_numpy()
        table = table - usual.reshape(weeks.shape)[: len(table)]
    # At either end a running median lags behind a trend.
    slopes = median(table.diff(window).shift(-window // 2) / window, 3 * window)
    table = table - slopes.fillna(0).cumsum()
    errors = (table - median(table, window)).fillna(0).to_numpy()
    return errors[:, 0] - errors[:, 1:] @ np.linalg.lstsq(errors[:, 1:], errors[:, 0])[0]


def _suits_weekends(names: np.ndarray, values: pd.Series, start: int) -> np.ndarray:
    """−1 for the forms of a date to prefer on a tie. Where weekends differ, holidays join them."""
    is_weekend = calendar.weekday(start + values.index.to_numpy()) > 4
    gap = abs(values[is_weekend].mean() - values[~is_weekend].mean())
    matters = not gap < values.diff(7).abs().mean()
    return -1.0 * (np.char.endswith(names, "on a working day") == matters)


def _pattern_of_a_month(
    candidates: _Candidates, held: csc_array, errors: np.ndarray, is_seen: np.ndarray
) -> dict[str, float]:
    """All its days, if they differ as random effects do. They are then taken from the errors."""
    which = np.flatnonzero((candidates.family == "day") & (candidates.place >= 0))
    days, limit = held[which], np.quantile(np.abs(errors[is_seen]), 0.95)
    counts, clipped = days.sum(axis=1), errors.clip(-limit, limit)
    means = days @ clipped / np.maximum(counts, 1)
    within = np.mean((clipped - means @ days)[is_seen] ** 2) * counts.sum() / (counts.sum() - 31)
    ratio = np.mean(counts * means**2) / within if within > 0 else 1.0
    odds = 31 / 2 * (ratio - 1 - np.log(max(ratio, 1))) - 4 * _COST  # errors in a row are alike
    if counts.min() < 2 or odds < 0:
        return {}
    errors -= means @ days * is_seen
    return dict.fromkeys(candidates.names[which].tolist(), odds)


def _greedily(
    candidates: _Candidates,
    held: csc_array,
    errors: np.ndarray,
    cost: np.ndarray,
    least_effect: float,
    taken: set[str],
) -> dict[str, float]:
    """Each day's effect is taken from the errors, and the days beside it become likely."""
    sizes = pd.Series(np.where(held.sum(axis=0) > 0, np.abs(errors), np.nan))
    if not (typical := sizes.mean()) > 0:
        return {}
    local = sizes.rolling(_SCALE_ROWS, center=True, min_periods=1).mean().fillna(typical)
    scale = np.maximum(local.to_numpy(), typical / 2)[:, None]
    effects = least_effect * typical * np.r_[-_EFFECTS, _EFFECTS]
    gains, by_day = _gains(errors[:, None], scale, effects), held.tocsr()
    totals, found = held @ gains, dict[str, float]()
    is_open = ~np.isin(candidates.names, list(taken)) & (by_day.sum(axis=1) > 0)
    while len(found) + len(taken) < MAX_DAYS:
        hopeful = np.flatnonzero(is_open & (totals.max(axis=1) > cost))
        odds = logsumexp(totals[hopeful], axis=1) - np.log(len(effects)) - cost[hopeful]
        if not odds.max(initial=0) > 0:
            break
        ties = hopeful[odds > odds.max() - 1e-6]
        best = ties[len(ties) // 2]  # of dates that the same weeks held, the middle one
        slots, is_open[best] = by_day[[best]].indices, False
        if abs(effect := np.median(errors[slots])) < least_effect * typical:
            continue
        found[str(candidates.names[best])] = odds.max()
        errors[slots] -= effect
        changed = _gains(errors[slots, None], scale[slots], effects)
        totals += held[:, slots] @ (changed - gains[slots])
        gains[slots] = changed
        beside = np.abs(candidates.place - candidates.place[best]) <= 1
        beside &= candidates.family == candidates.family[best]
        cost[beside] = np.minimum(cost[beside] - 2 * _TIE, _COST_IF_LIKELY + 1)
    return found


def _gains(errors: np.ndarray, scale: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(rows, effects): the log likelihood ratio of each effect, to none."""

    def density(effect: np.ndarray | float) -> np.ndarray:
        width = np.hypot(scale, _VARIATION * effect)
        student = 0.3676 / width / (1 + ((errors - effect) / width) ** 2 / 3) ** 2  # three degrees
        return student + _SURPRISES / 10 / (np.abs(errors) + 3 * scale)

    return np.log(density(effects) / density(0.0))
