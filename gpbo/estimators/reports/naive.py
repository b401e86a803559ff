"""The forecast to beat: the latest value of the same season or, without a season, the last one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.solvers.state_space import Timeline
from gpbo.estimators.reports.explanation import Phrase
from gpbo.estimators.state import FittedState


class SeasonalNaive(NamedTuple):
    """A `period` of 0 repeats the last value."""

    timeline: Timeline
    period: float

    @classmethod
    def of(
        cls, state: FittedState, timeline: Timeline, phrases: Sequence[Phrase]
    ) -> "SeasonalNaive":
        """With the shortest cycle that the model found."""
        periods = [it.period for it in phrases if it.period and state.has_structure]
        return cls(timeline, min(periods, default=0.0))

    def predict(self, state: FittedState, rows: np.ndarray) -> np.ndarray:
        """From this state's rows. NaN where a row does not come after the end of its series."""
        X, y = (np.delete(it, state.outliers, 0) for it in state.require_training("").rows[:2])
        series, time = ["all", *map(str, self.timeline.series)], str(self.timeline.time)
        past, new = (pd.DataFrame(it).rename(columns=str).assign(all=0) for it in (X, rows))
        past = past.assign(y=y).groupby([*series, time], as_index=False)["y"].mean()
        ends = new[series].merge(past.groupby(series, as_index=False)[time].max(), "left")[time]
        ahead = (new[time] - ends).where(lambda it: it > 0)
        back = ahead
        if self.period:  # less half a step, since a year is no whole number of them
            half = np.median(np.diff(np.unique(past[time]))) / 2
            back = self.period * np.ceil((ahead - half).clip(lower=half) / self.period)
        wanted = new[series].assign(**{time: new[time] - back}).dropna().sort_values(time)
        found = pd.merge_asof(wanted, past.sort_values(time), time, by=series, direction="nearest")
        return found["y"].set_axis(wanted.index).reindex(new.index).to_numpy()
