"""The cycles that a series may have: from the calendar, and from the spectrum."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.fft import rfft

_YEAR = 365.2425
# In days, each with the most harmonics that its shape may need.
_CALENDAR = {1.0: 24, 7.0: 3, _YEAR: 16}
_LEAST_CALENDAR_REPEATS, _LEAST_REPEATS = 1.25, 2.75  # a period that is not known takes more
_HARMONICS, _MAX_ORDER = 12, 6
_MAX_SEASONS, _MAX_LINES, _MAX_TOPS = 3, 8, 300
_MAX_STEPS, _STEPS_EACH, _MAX_FITTED_ROWS = 2_000_000, 50, 10_000
_OVERSAMPLING = 4
# In cycles over the whole range: a peak's own width, a drifting wave's, and what it is set against.
_GUARD, _SIDE_LINES, _FLANK = 2, 4, (10, 100)
_MIRRORED = 0.05  # how far, as a share of the calendar's frequency
_STANDS_OUT = 4.0  # nats above what chance gives


class Season(NamedTuple):
    """A period, and how many of its harmonics the rows can show."""

    period: float
    harmonics: int
    is_known: bool = False  # from the calendar, so that it need not be fitted


class _Line(NamedTuple):
    """A peak in the spectrum, and whether it rises above its surroundings beyond chance."""

    cycles: float  # over the whole range
    stands_out: bool


def calendar_seasons(days: np.ndarray) -> list[Season]:
    """The day, the week and the year, as far as these dates are close enough and long enough."""
    found = [
        _season(days, period, most)._replace(is_known=True) for period, most in _CALENDAR.items()
    ]
    longest = np.ptp(days) / _LEAST_CALENDAR_REPEATS
    return [season for season in found if season.harmonics and season.period <= longest]


def off_the_calendar(found: list[Season], days: np.ndarray) -> list[Season]:
    """Those that are no harmonic of the day, the week, the month or the year, as a tide is none.

    Dates that leave out weekends or nights mirror a wandering level beside those harmonics.
    """
    steps = np.diff(np.unique(days))
    mirrored = _MIRRORED * (np.ptp(steps) > 1e-3 * steps.min())

    def is_apart(season: Season, period: float, most: int) -> bool:
        gap = np.abs(np.arange(1, most + 1) / period - 1 / season.period).min()
        return gap > max(0.5 / np.ptp(days), mirrored / period)

    known = _CALENDAR | {_YEAR / 12: _HARMONICS}
    return [it for it in found if all(is_apart(it, *cycle) for cycle in known.items())]


def spectral_seasons(X: np.ndarray, z: np.ndarray, column: int) -> list[Season]:
    """The cycles that stand out along one input, the strongest first."""
    lines = itertools.takewhile(lambda line: line.stands_out, _lines(X, z, column))
    times, fundamentals = X[:, column], _fundamentals([line.cycles for line in lines])
    found = [_season(times, float(np.ptp(times) / cycles), _HARMONICS) for cycles in fundamentals]
    return [it._replace(harmonics=max(it.harmonics, 1)) for it in found[:_MAX_SEASONS]]


def likely_periods(X: np.ndarray, z: np.ndarray, column: int) -> list[float]:
    """Where to start a cycle that the user asked for, whether or not it stands out."""
    lines = list(_lines(X, z, column))
    real = [line.cycles for line in itertools.takewhile(lambda line: line.stands_out, lines)]
    cycles = [*_fundamentals(real), *(line.cycles for line in lines[len(real) :])]
    return [float(np.ptp(X[:, column]) / count) for count in cycles[:_MAX_SEASONS]]


def _lines(X: np.ndarray, z: np.ndarray, column: int) -> Iterator[_Line]:
    """The strongest waves along one input, once trends and each earlier wave are taken out."""
    distinct, place_of_row, repeats = np.unique(
        X[:, column], return_inverse=True, return_counts=True
    )
    if len(distinct) < 8:
        return
    places = (distinct - distinct[0]) / np.ptp(distinct)
    steps = round(min(1 / np.median(np.diff(places)), _STEPS_EACH * len(places), _MAX_STEPS))
    others = np.delete(X - X.mean(axis=0), column, axis=1)
    others = others[:, np.ptp(others, axis=0) > 0]
    design = np.hstack([np.vander(2 * places[place_of_row] - 1, 3), others / others.std(axis=0)])
    # At random, since an even stride would fold short cycles onto long ones.
    fitted = np.random.default_rng(0).permutation(len(z))[:_MAX_FITTED_ROWS]
    for _ in range(_MAX_LINES):
        residual = z - design @ np.linalg.lstsq(design[fitted], z[fitted])[0]
        if len(z) <= design.shape[1] or residual.std() <= 1e-9 * z.std():
            return
        # Each value of the input counts once: some wave always fits a few much-repeated ones.
        values = np.bincount(place_of_row, residual) / np.sqrt(repeats)
        yield (line := _highest_line(_periodogram(places, values / residual.std(), steps)))
        phases = 2 * np.pi * line.cycles * places[place_of_row]
        design = np.c_[design, np.sin(phases), np.cos(phases)]


def _fundamentals(lines: list[float]) -> list[float]:
    """Gather each line's harmonics, and the side lines of a wave whose size or phase drifts.

    The strongest line may itself be a harmonic: of another line, or of one that two more imply.
    """
    found, left = [], np.array(lines)
    while len(left):
        fundamental, support = left[0], 0
        for order in range(1, min(_MAX_ORDER, int(left[0] / _LEAST_REPEATS)) + 1):
            multiples = np.rint(left / left[0] * order)
            fits = (np.abs(left - multiples * left[0] / order) < 0.5) & (multiples <= _HARMONICS)
            own = len(set(multiples[fits])) + (order > 1 and 1 in multiples[fits])
            if order == 1 or own > support + 1:
                fundamental, support = left[0] / order, own
        multiples = np.clip(np.rint(left / fundamental), 1, _HARMONICS)
        apart = np.abs(left - multiples * fundamental) > np.clip(fundamental / 4, 1, _SIDE_LINES)
        left = left[1:][apart[1:]]
        found.append(fundamental)
    return found


def _season(times: np.ndarray, period: float, most: int) -> Season:
    """Uneven times resolve as much as their closer pairs do."""
    spacing = np.quantile(np.diff(np.unique(times)), 0.1)
    return Season(period, int(min(most, period / spacing / 2 + 0.05)))


def _periodogram(places: np.ndarray, values: np.ndarray, steps: int) -> np.ndarray:
    """The power up to two steps a cycle, from a fine grid on which even steps fall exactly.

    A taper keeps a strong wave, or a wandering level, from leaking into all the others.
    """
    cells = steps * max(4, 8192 // steps)
    taper = np.sin(np.pi * (0.02 + 0.96 * places))
    grid = np.bincount(np.rint(places * cells).astype(int), values * taper)
    end = _OVERSAMPLING * ((steps + 1) // 2 + _GUARD)
    return np.abs(rfft(grid, _OVERSAMPLING * cells)[: end + 1]) ** 2


def _highest_line(power: np.ndarray) -> _Line:
    """The highest peak that stands out, or else the highest of all."""
    inner = np.arange(2 * _OVERSAMPLING, len(power) - _GUARD * _OVERSAMPLING + 1)
    tops = inner[(power[inner] >= power[inner - 1]) & (power[inner] >= power[inner + 1])]
    if not len(tops):
        return _Line(2.0, False)
    tops = tops[np.argsort(-power[tops])][:_MAX_TOPS]
    real = next((top for top in tops if _surprise(power, top) > _STANDS_OUT), None)
    top = tops[0] if real is None else real
    before, at, after = np.log(power[top - 1 : top + 2] + 1e-300)
    vertex = (before - after) / (2 * (before - 2 * at + after) or 1.0)
    return _Line((top + vertex) / _OVERSAMPLING, real is not None)


def _surprise(power: np.ndarray, top: int) -> float:
    """−log of the chance that any peak would rise so far above the higher of its two flanks.

    A wandering level has most of its power in long waves, so the flanks' slope is taken out first.
    """
    guard, end = _GUARD * _OVERSAMPLING, len(power) - _GUARD * _OVERSAMPLING
    reach = int(np.clip(top / 3, *np.multiply(_FLANK, _OVERSAMPLING)))
    below = np.arange(max(top - guard - reach, guard), top - guard + 1)
    above = np.arange(top + guard, min(top + guard + reach, end))
    if top < _LEAST_REPEATS * _OVERSAMPLING or len(both := np.r_[below, above]) < guard:
        return -np.inf
    slope = min(np.polyfit(np.log(both), np.log(power[both] + 1e-300), 1)[0], 0.0)
    levels = [np.median(power[k] * (top / k) ** slope) for k in (below, above) if len(k)]
    ratio, independent = power[top] * np.log(2) / (max(levels) + 1e-300), len(both) / guard
    # Without a flank below it, the slope is a guess.
    independent /= 1 if len(below) else 2
    return independent * np.log1p(ratio / independent) - np.log(end / _OVERSAMPLING)
