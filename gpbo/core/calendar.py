"""Days that recur on the calendar, by name, and the dates on which they fall.

Each is a rule of eight numbers, so that other days cost no compilation. The first is its anchor:
the first of a month from 1 to 12, `EACH_MONTH` or `EASTER`. The others are how many days after
that it falls, if the anchor is a Monday, a Tuesday and so on. Dates count days since 1970.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from dateutil.easter import easter

from gpbo.core.linalg import namespace

EACH_MONTH, EASTER = 13, 14
PERIODS = "day", "week starting", "week ending", "month"  # what a row's date may stand for
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_NEVER = -(10**7)
_NO_DAY = (1, *[_NEVER] * 7)
# How a date moves, by its weekday.
_MOVES = {
    "{}": [0] * 7,
    "{} on a working day": [0] * 5 + [_NEVER] * 2,
    "{} or the nearest working day": [0] * 5 + [-1, 1],
    "{} or the next working day": [0] * 5 + [2, 1],
}
_BESIDE, _AROUND_EASTER, _WORKING_DAYS = 3, range(-49, 64), 10
_FIRST_YEAR, _YEARS, _MONTH = 1600, 800, 365.2425 / 12
_FIRSTS = (
    (12 * (_FIRST_YEAR - 1970) + np.arange(12 * _YEARS)).astype("M8[M]").astype("M8[D]").astype(int)
)

Rule = tuple[int, ...]


class Day(NamedTuple):
    """Days of one `family` whose places differ by one lie beside each other."""

    rule: Rule
    family: str
    place: int


@functools.cache
def known_days() -> dict[str, Day]:
    """All that have a name."""
    return dict([*_of_the_year(), *_of_each_month()])


def rules_of(names: Sequence[str]) -> tuple[Rule, ...]:
    """Padded to a few lengths with a day that never comes."""
    if unknown := [name for name in names if name not in known_days()]:
        raise ValueError(
            f"{unknown} name no day of the calendar. Write them like '25 December', 'Easter - 2', "
            "'4th Thursday of November + 1' or 'last working day of each month'."
        )
    size = max(8, 1 << (len(names) - 1).bit_length())
    return *(known_days()[name].rule for name in names), *[_NO_DAY] * (size - len(names))


def names_of(rules: Any) -> list[str]:
    """The reverse."""
    return [_names()[rule] for rule in map(tuple, np.asarray(rules).tolist()) if rule != _NO_DAY]


def in_brief(names: Sequence[str], per: str) -> list[str]:
    """For a reader: each day once, without its forms and the days beside it."""
    days = [known_days()[name] for name in names]
    is_whole = sum(day.family == "day" for day in days) > _BESIDE * 2
    words = []
    for name, day in zip(names, days, strict=True):
        if day.family == "day" and is_whole:
            name = "the day of the month"
        elif day.family == "date" and per == "month":
            name = MONTHS[day.rule[0] - 1]
        elif day.family in names:
            name = day.family
        words.append(f"the week of {plain(name)}" if per.startswith("week") else plain(name))
    return list(dict.fromkeys(words))


def plain(name: str) -> str:
    """A date without what becomes of it at a weekend."""
    return re.split(" or the | on a ", name)[0]


def occurrences(rules: Any, turns: Any) -> Any:
    """The date of each rule in these years or, for one of each month, in these months.

    Both count from the start of the tables, and their last axis runs along the rules.
    """
    xp, anchors = namespace(turns), rules[:, 0]
    is_monthly = anchors == EACH_MONTH
    months = xp.clip(xp.where(is_monthly, turns, 12 * turns + anchors - 1), 0, len(_FIRSTS) - 2)
    firsts, easters = xp.asarray(_FIRSTS), xp.asarray(_easters())[xp.clip(turns, 0, _YEARS - 1)]
    starts = xp.where(anchors == EASTER, easters, firsts[months])
    days = starts + rules[xp.arange(len(rules)), 1 + weekday(starts)]
    return xp.where(is_monthly & (days >= firsts[months + 1]), _NEVER, days)  # as 31 April


def turn_of(days: Any, rules: Any) -> Any:
    """As `occurrences` counts them, or within days of a turn's end perhaps the one beside it."""
    months = namespace(days).floor((days - _FIRSTS[0]) / _MONTH).astype(int)
    return namespace(days).where(rules[:, 0] == EACH_MONTH, months, months // 12)


def indicators(days: Any, rules: Any, per: str) -> Any:
    """(rows, rules): whether each rule's day lies in the period that each date stands for."""
    start, end = (it[:, None] for it in period_of(days, per))
    found = occurrences(rules, turn_of(start, rules) + np.arange(-1, 2)[:, None, None])
    return ((start <= found) & (found < end)).any(axis=0)


def period_of(days: Any, per: str) -> tuple[Any, Any]:
    """Its first day, and the day after its last."""
    xp = namespace(days)
    days = xp.floor(days + 1e-9).astype(int)
    if per != "month":
        start = days - 6 * (per == "week ending")
        return start, start + (1 if per == "day" else 7)
    firsts = xp.asarray(_FIRSTS)
    month = xp.clip(xp.rint((days - _FIRSTS[0]) / _MONTH).astype(int), 1, len(_FIRSTS) - 2)
    month = month - (days < firsts[month])
    return firsts[month], firsts[month + 1]


def weekday(days: Any) -> Any:
    """From 0 for Monday."""
    return (days + 3) % 7


@functools.cache
def _easters() -> np.ndarray:
    return np.array([easter(_FIRST_YEAR + k) for k in range(_YEARS)], "M8[D]").astype(int)


@functools.cache
def _names() -> dict[Rule, str]:
    """Of two names for one rule, the plainer."""
    longest_first = sorted(known_days(), key=lambda name: (" - " in name, " + " in name))[::-1]
    return {known_days()[name].rule: name for name in longest_first}


def _of_the_year() -> Iterator[tuple[str, Day]]:
    for place, date in enumerate(np.arange("2001", "2002", dtype="M8[D]").tolist()):
        for text, moves in _MOVES.items():
            shifts = [date.day - 1 + moves[(k + date.day - 1) % 7] for k in range(7)]
            shifts = [_NEVER if shift < -1 else shift for shift in shifts]
            name = text.format(f"{date.day} {MONTHS[date.month - 1]}")
            yield name, Day((date.month, *shifts), "date", place)
    for number, month in enumerate(MONTHS, 1):
        for text, shifts in _nth_weekdays():
            anchor, name = number % 12 + 1 if shifts[0] < 0 else number, f"{text} of {month}"
            for by in range(-_BESIDE, _BESIDE + 1):
                yield _beside(name, by), Day((anchor, *(it + by for it in shifts)), name, by)
    for by in _AROUND_EASTER:
        yield _beside("Easter", by), Day((EASTER, *[by] * 7), "Easter", by)


def _of_each_month() -> Iterator[tuple[str, Day]]:
    """Those that are counted from a month's end lie before the next one's first."""
    week = np.arange("2001-01-01", "2001-01-08", dtype="M8[D]")  # from a Monday
    for by in range(-_BESIDE, 31):
        yield f"{_nth(by)} day of each month", Day((EACH_MONTH, *[by] * 7), "day", by)
    for by in range(-_BESIDE, _WORKING_DAYS):
        shifts = (np.busday_offset(week, by, "forward") - week).astype(int).tolist()
        yield f"{_nth(by)} working day of each month", Day((EACH_MONTH, *shifts), "working", by)
    for text, shifts in _nth_weekdays():
        yield f"{text} of each month", Day((EACH_MONTH, *shifts), text, 0)


def _nth_weekdays() -> Iterator[tuple[str, list[int]]]:
    for day, name in enumerate(_WEEKDAYS):
        for week in range(-1, 4):
            yield f"{_nth(week)} {name}", [7 * week + (day - first) % 7 for first in range(7)]


def _nth(place: int) -> str:
    """From 0 for the first, or from −1 for the last."""
    if place < 0:
        return "last" if place == -1 else f"{_nth(-place - 1)} last"
    suffixes = {0: "st", 1: "nd", 2: "rd"} if place // 10 != 1 else {}
    return f"{place + 1}{suffixes.get(place % 10, 'th')}"


def _beside(name: str, by: int) -> str:
    return f"{name} {'+' if by > 0 else '-'} {abs(by)}" if by else name
