"""What a study knows beside each result's point and value: blocks, curves and earlier studies."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bo_trial import Trial
from gpbo.tuning.curves import checkpoints, readings
from gpbo.tuning.goal import Goal
from gpbo.tuning.space.cells import folded
from gpbo.tuning.space.encoding import Space
from gpbo.tuning.storage.format import Earlier, Settings


class Curves(NamedTuple):
    """The learning curves of n results, as losses of the first objective."""

    horizon: int  # the steps of a whole trial
    readings: np.ndarray  # (n, checkpoints); NaN where a curve has none
    is_stopped: np.ndarray

    @classmethod
    def of(
        cls, curves: Sequence[Sequence[float]], is_stopped: np.ndarray, max_steps: int | None = None
    ) -> "Curves":
        """The horizon is the longest curve, up to `max_steps`, which stands in until one ends."""
        horizon = max(map(len, curves))
        if max_steps is not None:
            has_ended = any(len(it) for it, cut in zip(curves, is_stopped, strict=True) if not cut)
            horizon = min(horizon, max_steps) if has_ended else max_steps
        steps, found = checkpoints(horizon), []
        for curve, is_cut in zip(curves, is_stopped, strict=True):
            found.append(readings(curve if is_cut else curve[:-1], steps))  # the last is the value
        return cls(horizon, np.array(found), is_stopped)

    @property
    def is_telling(self) -> np.ndarray:
        """For each checkpoint, whether curves have numbers by then, so that none is a bad sign."""
        has_number = np.isfinite(self.readings)
        has_later = np.logical_or.accumulate(has_number[:, ::-1], axis=1)[:, ::-1]
        return has_number.any(axis=0) & (has_number == has_later).all(axis=0)


class Related(NamedTuple):
    """An earlier study's results in our space."""

    outcome: int  # its place among the goal's names
    rows: np.ndarray
    losses: np.ndarray


class Context(NamedTuple):
    """Each part is None or empty where the study has no such thing."""

    blocks: np.ndarray | None = None  # (n,) codes from 1
    curves: Curves | None = None
    earlier: tuple[Related, ...] = ()

    @classmethod
    def of(
        cls, finished: Sequence[Trial], settings: Settings, earlier: tuple[Related, ...]
    ) -> "Context":
        """Results that name no block make up one more."""
        goal, blocks, curves = settings.goal, None, None
        if any(trial.block is not None for trial in finished):
            blocks = 1 + np.unique([folded(t.block) for t in finished], return_inverse=True)[1]
        sign = goal.sign(goal.names[0])
        losses = [sign * np.array(t.curve if t.status != "failed" else ()) for t in finished]
        is_stopped = np.array([trial.status == "stopped" for trial in finished], bool)
        if is_stopped.any() or (not goal.has_several and any(len(it) > 1 for it in losses)):
            curves = Curves.of(losses, is_stopped, settings.max_steps)
        return cls(blocks, curves, earlier)

    def take(self, index: np.ndarray) -> "Context":
        """That of some results."""
        blocks, curves, earlier = self
        if curves is not None:
            curves = Curves(curves.horizon, curves.readings[index], curves.is_stopped[index])
        return Context(None if blocks is None else blocks[index], curves, earlier)

    def is_stopped(self, n: int) -> np.ndarray:
        """For each of the n results."""
        return np.zeros(n, bool) if self.curves is None else self.curves.is_stopped

    @property
    def is_empty(self) -> bool:
        """Whether the points and the values are all there is."""
        return self.blocks is None and self.curves is None and not self.earlier


def related(earlier: Sequence[Earlier], space: Space, goal: Goal) -> tuple[Related, ...]:
    """Their results that have a place in the space. A parameter that they lack is in the middle."""
    found = []
    for outcome, points, losses in earlier:
        middle = {name: space[name].decode(space[name].absent) for name in space.columns}
        rows = np.full((len(points), space.width), np.nan)
        for row, point in zip(rows, points, strict=True):
            with suppress(TypeError, ValueError):
                row[:] = space.encode(middle | {k: point[k] for k in middle if k in point})
        has_place = ~np.isnan(rows).any(axis=1)
        if outcome in goal.names and len(np.unique(values := np.array(losses)[has_place])) > 1:
            found.append(Related(goal.names.index(outcome), rows[has_place], values))
    return tuple(found)


def with_stand_ins(
    losses: np.ndarray,
    is_stopped: np.ndarray,
    last: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """(n, outcomes) losses in which a stopped trial counts as its `last` one, if it has any.

    That may flatter it, so its `score` is no better than the median of the others. This serves to
    rank results; a model that is given the curves does not take it for a value.
    """
    losses, whole = losses.copy(), losses[~is_stopped & np.isfinite(losses[:, 0]), 0]
    if whole.size:
        median = whole[np.argsort(score(whole))[whole.size // 2]]
        last = np.where(score(last) < score(median), median, last)
    losses[is_stopped, 0] = last
    return losses
