"""The next steps of each series, and how such forecasts would have done in the past."""

import datetime
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.solvers.state_space import Timeline, timeline_of
from gpbo.estimators.reports.explanation import Phrase
from gpbo.estimators.reports.naive import SeasonalNaive
from gpbo.estimators.reports.validation import on_folds
from gpbo.estimators.series.detection import find_series
from gpbo.estimators.series.frequency import next_times_of_each
from gpbo.estimators.series.seasons import group_codes
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import Field, as_dates, encode, written
from gpbo.tables.frames import as_frame, index_columns

Times = tuple[np.ndarray, np.ndarray]  # of some rows, and their series

MAX_ROWS = 5_000_000
_LEAST_PAST = 4  # times, before a backtest's first origin


def series_in(state: FittedState) -> Timeline:
    """The kernel's time or else the only date, and whatever labels tell its series apart."""
    X, y = state.require_training("A forecast").rows[:2]
    dates = [k for k, field in enumerate(state.fields) if field.is_date]
    own = timeline_of(state.kernel)
    if own and (own.time in dates or not dates):
        if own.series:
            return Timeline(own.time, tuple(sorted(own.series)))
        dates = [own.time]
    numbers = [k for k, x in enumerate(X.T) if not state.fields[k].categories and len(set(x)) > 2]
    if len(clocks := dates or numbers) != 1:
        raise ValueError(
            "A forecast needs one input that is time: a date, or the only number. This model has "
            f"{[field.name for field in state.fields]}. Use predict, with the future rows."
        )
    ranks = pd.Series(y).rank().to_numpy()
    return Timeline(clocks[0], tuple(sorted(find_series(X, ranks, clocks[0], state.fields))))


def future_rows(state: FittedState, timeline: Timeline, steps: int, given: Any) -> np.ndarray:
    """Series by series, with gaps for the inputs that are neither `given` nor settled."""
    X, clock = state.table("A forecast").X, state.fields[timeline.time]
    filled = state.require_training("").rows.X
    times, series = filled[:, timeline.time], group_codes(filled, timeline.series)
    _require_count("steps", steps, MAX_ROWS // (1 + series.max()))
    later = next_times_of_each(times, series, steps, clock.is_date)
    later = _on_the_clock(later, pd.Series(times).groupby(series).nlargest(2), clock).ravel()
    rows = _settled(X, (times, series), (later, np.arange(len(later)) // steps), clock.is_date)
    rows[:, timeline.time] = later
    if given is not None:
        _fill_in(rows, state.fields, timeline, steps, given)
    return rows


def forecast(state: FittedState, steps: int, given: Any, shares: np.ndarray) -> pd.DataFrame:
    """The mean, and the quantiles at these two `shares`."""
    rows = future_rows(state, timeline := series_in(state), steps, given)
    bars = np.full(len(rows), state.typical_y_std)
    mean, edges = state.summarized(
        lambda it: [it.moments()[0], it.quantiles(shares)], rows, False, bars
    )
    named = [
        (state.fields[k], rows[:, k], steps, state.extent[1, k])
        for k in (timeline.time, *timeline.series)
    ]
    columns = [pd.Series(_decoded(*it), name=it[0].name) for it in named]
    results = pd.DataFrame({"mean": mean, "low": edges[:, 0], "high": edges[:, 1]})
    return pd.concat([*columns, results], axis=1)


def backtest(
    settings: Settings,
    state: FittedState,
    phrases: list[Phrase],
    steps: int,
    origins: int,
    shares: np.ndarray,
) -> pd.DataFrame:
    """The origins are `steps` apart or, to keep to the later half, closer."""
    table, timeline = state.table("A backtest"), series_in(state)
    X = state.require_training("").rows.X
    times, series = pd.Series(X[:, timeline.time]), group_codes(X, timeline.series)
    distinct = np.unique(times)
    _require_count("steps", steps, len(distinct) - _LEAST_PAST)
    _require_count("origins", origins, len(distinct) - _LEAST_PAST - steps + 1)
    apart = np.clip((len(distinct) // 2 - steps) // max(origins - 1, 1), 1, steps)
    folds, ahead = [], []
    for origin in distinct[-1 - steps - apart * np.arange(origins)][::-1]:
        is_past = (times <= origin).to_numpy()
        ranks = (
            times[~is_past & np.isin(series, series[is_past])]
            .groupby(pd.Series(series))
            .rank("dense")
        )
        ahead.append(ranks[ranks <= steps])
        folds.append((np.flatnonzero(is_past), ahead[-1].index.to_numpy()))
    checked = on_folds(
        settings, table, folds, "forward", SeasonalNaive.of(state, timeline, phrases)
    )
    (low, high), y = checked.interval(shares[1] - shares[0]), checked.y
    scores = {
        "mae": np.abs(checked.mean() - y),
        "baseline_mae": np.abs(checked.baseline - y),
        "coverage": (low <= y) & (y <= high),
    }
    return (
        pd.DataFrame(scores).groupby(np.concatenate(ahead).astype(int)).mean().rename_axis("step")
    )


def _require_count(name: str, value: Any, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer; got {value!r}.")
    if int(value) > most:
        raise ValueError(
            f"{name}={value} is too many for these rows: the most is {max(most, 0):,}."
        )


def _settled(X: np.ndarray, past: Times, future: Times, are_dates: bool) -> np.ndarray:
    """Inputs that the series has always settled, alone or with the weekday, month or hour."""
    rows = np.full((len(future[0]), X.shape[1]), np.nan)
    times, series = map(np.concatenate, zip(past, future, strict=True))
    dates = pd.DatetimeIndex(as_dates(times * are_dates))
    for place in 0 * series, dates.day_of_week, dates.month, dates.hour:
        cells = group_codes(np.c_[series, place], [0, 1])
        each = pd.DataFrame(X).groupby(cells[: len(X)])
        is_settled = ~(each.min() < each.max()).any() & (2 * each.ngroups <= len(X))
        known = each.max().reindex(cells[len(X) :]).to_numpy()
        rows = np.where(np.isnan(rows) & is_settled.to_numpy(), known, rows)
    return rows


def _fill_in(
    rows: np.ndarray, fields: list[Field], timeline: Timeline, steps: int, given: Any
) -> None:
    """Match the user's rows by the date and labels that they hold or, without a date, in order."""
    keys = [timeline.time, *timeline.series]
    others = [field.name for k, field in enumerate(fields) if k not in keys]
    given = pd.DataFrame(given) if isinstance(given, Mapping) else given
    if (frame := as_frame(given, others[0] if others else 0)) is None:
        values = np.atleast_1d(given)
        values = values.reshape(len(values), -1)
        names = others if values.shape[1] == len(others) else [it.name for it in fields]
        frame = pd.DataFrame(values, columns=names if len(names) == values.shape[1] else None)
    for name, level in index_columns(frame).items():
        is_time = name == "index" and level.dtype.kind == "M"
        if (key := fields[timeline.time].name if is_time else name) not in frame.columns:
            frame = frame.copy()
            frame[key] = level.array
    found = [k for k, field in enumerate(fields) if field.name in frame.columns]
    if not set(frame.columns) & set(others):
        raise ValueError(f"X gives the future values of the other inputs, {others}, but has none.")
    known = pd.DataFrame(encode(frame, [fields[k] for k in found]), columns=found)
    wanted, on = pd.DataFrame(rows)[keys], [k for k in keys if k in found]
    if timeline.time not in on:
        if len(known) == len(rows) and not on:
            on, known = keys, known.join(wanted)
        else:
            known[-1] = known.groupby(on).cumcount() if on else np.arange(len(known))
            wanted, on = wanted.join(pd.Series(np.arange(len(rows)) % steps, name=-1)), [*on, -1]
            if known[-1].max() != steps - 1:
                raise ValueError(
                    f"X has {len(known)} rows for {steps} steps. Give one for each step, or add "
                    f"the column {fields[timeline.time].name!r}."
                )
    known = known.drop_duplicates()
    if known.duplicated(on).any():
        raise ValueError(f"X has several rows for one step. Add {[fields[k].name for k in keys]}.")
    matched = (
        wanted[on].round(9).merge(known.round(dict.fromkeys(on, 9)), "left", on, indicator=True)
    )
    if not (is_given := (matched["_merge"] == "both").to_numpy()).any():
        first = written(fields[timeline.time], rows[:, timeline.time].min())
        raise ValueError(f"No row of X is among the steps of the forecast, which start at {first}.")
    if count := np.sum(~is_given):
        message = f"X has no row for {count:,} of the {len(rows):,} steps, so those have gaps."
        warnings.warn(message, stacklevel=5)
    for k in set(found) - set(keys):
        rows[is_given, k] = matched[k][is_given]


def _on_the_clock(later: np.ndarray, last_two: pd.Series, field: Field) -> np.ndarray:
    """Even steps of up to an hour are of real time, which a zone's clock may skip or repeat."""
    each = last_two.groupby(level=0)
    gaps = np.diff(np.c_[each.max(), later])
    if not isinstance(field.zone, str) or gaps.max() > 1 / 23 or np.ptp(gaps) > 1e-6:
        return later
    last, is_first = (
        it.repeat(later.shape[1])
        for it in (as_dates(each.max().to_numpy()), (each.min() < each.max()).to_numpy())
    )
    instants = pd.DatetimeIndex(last).tz_localize(field.zone, is_first, "shift_forward")
    clock = (instants + (as_dates(later).ravel() - last)).tz_localize(None).round("ms")
    return ((clock - pd.Timestamp(0)).total_seconds() / 86_400).to_numpy()


def _decoded(field: Field, values: np.ndarray, steps: int, end: float) -> Any:
    if field.categories:
        labels = pd.Series(field.categories, dtype=object)
        are_numbers = labels.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
        return (labels.astype(int) if are_numbers else labels).to_numpy()[values.astype(int)]
    if not field.is_date:
        whole = values.astype(int) if not (values % 1).any() else values
        return pd.to_timedelta(values, "D").round("us") if field.is_time else whole
    dates = pd.DatetimeIndex(as_dates(values)).round("ms")
    if field.kind == "dates":
        return dates
    zone: Any = field.zone
    if not isinstance(zone, str):
        zone = datetime.timezone(datetime.timedelta(seconds=zone[-1]))
    is_first = ~pd.DataFrame({"date": dates, "series": np.arange(len(dates)) // steps}).duplicated()
    return dates.tz_localize(
        zone, is_first.to_numpy() & (np.abs(values - end) > 1e-9), "shift_forward"
    )
