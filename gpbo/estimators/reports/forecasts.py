"""The next steps of each series, and how such forecasts would have done in the past."""

import datetime
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.solvers.state_space import Timeline, timeline_of
from gpbo.estimators.reports.naive import SeasonalNaive
from gpbo.estimators.reports.validation import on_folds
from gpbo.estimators.series.detection import find_series
from gpbo.estimators.series.frequency import next_times
from gpbo.estimators.series.seasons import group_codes
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import Field, as_dates, encode, written
from gpbo.tables.frames import as_frame

MAX_ROWS = 5_000_000
_LEAST_PAST = 4  # times, before a backtest's first origin


def series_in(state: FittedState) -> Timeline:
    """The kernel's time or else the only date, and whatever labels tell its series apart."""
    X, y = state.require_training("A forecast").rows[:2]
    dates = [k for k, field in enumerate(state.fields) if field.is_date]
    own = timeline_of(state.kernel)
    if own and (own.time in dates or not dates):
        if own.series:
            return own
        dates = [own.time]
    numbers = [k for k, x in enumerate(X.T) if not state.fields[k].categories and len(set(x)) > 2]
    if len(clocks := dates or numbers) != 1:
        raise ValueError(
            "A forecast needs one input that is time: a date, or the only number. This model has "
            f"{[field.name for field in state.fields]}. Use predict, with the future rows."
        )
    ranks = pd.Series(y).rank().to_numpy()
    return Timeline(clocks[0], find_series(X, ranks, clocks[0], state.fields))


def future_rows(state: FittedState, timeline: Timeline, steps: int, given: Any) -> np.ndarray:
    """Series by series. An input that never changes within a series keeps its value."""
    X, clock = state.table("A forecast").X, state.fields[timeline.time]
    filled = state.require_training("").rows.X
    each = pd.DataFrame(X).groupby(group_codes(filled, timeline.series))
    _require_count("steps", steps, MAX_ROWS // each.ngroups)
    rows = each.max().where(each.min() == each.max()).to_numpy().repeat(steps, axis=0)
    times = filled[:, timeline.time]
    ends = pd.Series(times).groupby(each.ngroup()).max().to_numpy()
    later = next_times(times, ends, steps, clock.is_date)
    rows[:, timeline.time] = _on_the_clock(later, ends, clock).ravel()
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
    named = [(state.fields[k], rows[:, k]) for k in (timeline.time, *timeline.series)]
    columns = [pd.Series(_decoded(*it, steps), name=it[0].name) for it in named]
    results = pd.DataFrame({"mean": mean, "low": edges[:, 0], "high": edges[:, 1]})
    return pd.concat([*columns, results], axis=1)


def backtest(
    settings: Settings, state: FittedState, steps: int, origins: int, shares: np.ndarray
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
    checked = on_folds(settings, table, folds, "forward", SeasonalNaive.of(state, timeline))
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
    if value > most:
        raise ValueError(
            f"{name}={value} is too many for these rows: the most is {max(most, 0):,}."
        )


def _fill_in(
    rows: np.ndarray, fields: list[Field], timeline: Timeline, steps: int, given: Any
) -> None:
    """Match the user's rows by the date and labels that they hold or, without a date, in order."""
    keys = [timeline.time, *timeline.series]
    others = [field.name for k, field in enumerate(fields) if k not in keys]
    if (frame := as_frame(given)) is None:
        values = np.asarray(given).reshape(len(given), -1)
        names = others if values.shape[1] == len(others) else [it.name for it in fields]
        frame = pd.DataFrame(values, columns=names if len(names) == values.shape[1] else None)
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
    for k in set(found) - set(keys):
        rows[is_given, k] = matched[k][is_given]


def _on_the_clock(later: np.ndarray, ends: np.ndarray, field: Field) -> np.ndarray:
    """Even steps of under a day are of real time, which a zone's clock may skip or repeat."""
    gaps = np.diff(np.c_[ends, later])
    if not isinstance(field.zone, str) or gaps.max() >= 1 or np.ptp(gaps) > 1e-6:
        return later
    last, repeated = as_dates(ends).repeat(later.shape[1]), np.zeros(later.size, bool)
    instants = pd.DatetimeIndex(last).tz_localize(field.zone, repeated, "shift_forward")
    clock = (instants + (as_dates(later).ravel() - last)).tz_localize(None).round("ms")
    return ((clock - pd.Timestamp(0)).total_seconds() / 86_400).to_numpy()


def _decoded(field: Field, values: np.ndarray, steps: int) -> Any:
    if field.categories:
        return np.array(field.categories, object)[values.astype(int)]
    if not field.is_date:
        whole = values.astype(int) if not (values % 1).any() else values
        return pd.to_timedelta(values, "D").round("us") if field.is_time else whole
    dates = pd.DatetimeIndex(as_dates(values)).round("ms")
    if field.kind == "dates":
        return dates
    zone = field.zone
    if not isinstance(zone, str):
        zone = datetime.timezone(datetime.timedelta(seconds=zone[-1]))
    is_first = ~pd.DataFrame({"date": dates, "series": np.arange(len(dates)) // steps}).duplicated()
    return dates.tz_localize(zone, is_first.to_numpy(), "shift_forward")
