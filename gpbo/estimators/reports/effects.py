"""Average marginal effects: each number's slope, and each category's contrast with the first."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gp_progress import progress_bar
from gpbo.estimators.reports.averages import Averager
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import written
from kernels import Calendar, Matern, Step

_STEP = 1e-3  # of an input's standard deviation, for a central difference


class Contrast(NamedTuple):
    """Input k from one value to another, which may be `relative` to each row's own."""

    name: Hashable
    k: int
    values: tuple[float, float]
    per: float = 1.0
    relative: bool = False

    def versions(self, rows: np.ndarray) -> np.ndarray:
        """(2, rows, d)."""
        both = np.array([rows, rows])
        both[:, :, self.k] = self.relative * rows[:, self.k] + np.array(self.values)[:, None]
        return both


def effects(state: FittedState, shares: np.ndarray, progress: bool) -> pd.DataFrame:
    """Of a regressor's mean, of the second of two classes' probability, or of each of more."""
    contrasts = [it for k in range(len(state.fields)) for it in _contrasts(state, k)]
    averager = Averager.of(state, 2 * len(contrasts))
    watched = progress_bar(contrasts, description="effects", enabled=progress)
    results = averager.combined((it.versions(averager.rows) for it in watched), [-1, 1])
    mean, std = np.array(results) / np.array([[it.per] for it in contrasts])
    low, high = mean + std * ndtri(shares)[:, None, None]
    index = pd.Index([it.name for it in contrasts], name="input", tupleize_cols=False)
    columns = np.stack([mean, std, low, high], axis=-1).swapaxes(0, 1)
    frames = [pd.DataFrame(it, index, ["effect", "std", "low", "high"]) for it in columns]
    return (
        frames[-1] if len(frames) <= 2 else pd.concat(frames, keys=state.classes, names=["class"])
    )


def levels_of(state: FittedState, k: int) -> np.ndarray | None:
    """The values of an input that names things or is a flag."""
    field, x = (
        state.fields[k],
        (state.training.rows.X if state.training else state.reference_rows)[:, k],
    )
    if field.categories:
        return np.arange(len(field.categories))
    is_flag = np.isin(x, [0, 1]).all() and tuple(state.extent[:, k]) == (0, 1)
    return (
        np.unique(x)
        if is_flag or any(k in it.categorical for it in state.kernel.leaves())
        else None
    )


def _contrasts(state: FittedState, k: int) -> Iterator[Contrast]:
    """Where the function has no slope or the rows cannot show one, it is that from end to end."""
    field, (low, high) = state.fields[k], state.extent[:, k]
    if (levels := levels_of(state, k)) is not None and len(levels) > 1:
        names = [written(field, it) if field.categories else f"{it:.15g}" for it in levels]
        for name, level in zip(names[1:], levels[1:], strict=True):
            yield Contrast(f"{field.name}: {name} - {names[0]}", k, (levels[0], level))
    elif _is_rough(state, k) or np.isin(state.reference_rows[:, k], [low, high]).all():
        yield Contrast(field.name, k, (low, high), (high - low) or np.nan)
    else:
        step = _STEP * state.columns[k].spread
        yield Contrast(field.name, k, (-step / 2, step / 2), step, relative=True)


def _is_rough(state: FittedState, k: int) -> bool:
    return any(
        isinstance(leaf, Step | Calendar) or (isinstance(leaf, Matern) and leaf.nu == 0.5)
        for leaf in state.kernel.leaves()
        if k in leaf.bound_columns
    )
