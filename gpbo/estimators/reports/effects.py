"""Average marginal effects: each number's slope, and each category's contrast with the first."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtri

from gp_progress import progress_bar
from gpbo.core.predictive import central
from gpbo.core.solvers.conditioned import covariances
from gpbo.estimators.reports.averages import Averager
from gpbo.estimators.series.seasons import periods_along
from gpbo.estimators.state import FittedState
from gpbo.tables.fields import written
from kernels import Calendar, Matern, Stationary, Step

_STEP = 1e-3  # of an input's standard deviation, for a central difference
_SHORT, _RESOLVED = 2.0, 3.0  # in such deviations; a term's variance over the noise of its average
_LOGISTIC, _TRIAL_ROWS = np.pi**2 / 3, 128


class Contrast(NamedTuple):
    """Input k from one of its `values` to the other, `per` unit. Without any, it is the slope."""

    name: Hashable
    k: int
    values: tuple[float, float] | None = None
    per: float = 1.0

    def as_sum(self, averager: Averager) -> tuple[np.ndarray, np.ndarray]:
        """A sampled row takes the slope over all that it stands for, so that ripples cancel."""
        both, per = np.array([averager.rows] * 2), np.full(len(averager.rows), self.per)
        if self.values:
            both[:, :, self.k] = np.array(self.values)[:, None]
        else:
            low, high = averager.strata(self.k)
            per = np.maximum(high - low, _STEP * averager.state.columns[self.k].spread)
            both[:, :, self.k] = (low + high + np.outer([-1, 1], per)) / 2
        return both, np.outer([-1, 1], 1 / per)


def effects(state: FittedState, shares: np.ndarray, progress: bool) -> pd.DataFrame:
    """Of a regressor's mean, of the second of two classes' probability, or of each of more."""
    contrasts = [it for k in range(len(state.fields)) for it in _contrasts(state, k)]
    averager = Averager.of(state, 2 * len(contrasts))
    ripples, shares = _ripples(state), np.r_[shares, central(0.95)]
    ignored = [() if it.values else ripples[it.k] for it in contrasts]
    parts, order = [], []
    for terms in set(ignored):
        order += (alike := [k for k, it in enumerate(ignored) if it == terms])
        own = averager.without(terms)
        watched = progress_bar(alike, description="effects", enabled=progress)
        parts.append(own.combined((contrasts[k].as_sum(own) for k in watched), shares))
    mean, low, high, *usual = np.hstack(parts)[:, np.argsort(order)]
    std = (usual[1] - usual[0]) / 2 / ndtri(0.975)  # which one stray draw cannot blow up
    index = pd.Index([it.name for it in contrasts], name="input", tupleize_cols=False)
    columns = np.stack([mean, std, low, high], axis=-1).swapaxes(0, 1)
    columns[:, [it.per == np.inf for it in contrasts]] = np.nan  # an input that never varied
    frames = [pd.DataFrame(it, index, ["effect", "std", "low", "high"]) for it in columns]
    if len(frames) > 2:
        return pd.concat(frames, keys=state.classes, names=["class"])
    return frames[-1]


def _levels(state: FittedState, k: int) -> np.ndarray:
    """The values of an input that names things or is a flag. Any other has none."""
    field, rows = state.fields[k], state.training.rows.X if state.training else state.reference_rows
    if field.categories:
        return pd.unique(np.array([*field.order, *range(len(field.categories))]))
    is_flag = np.isin(rows[:, k], [0, 1]).all() and tuple(state.extent[:, k]) == (0, 1)
    is_identifier = any(k in leaf.categorical for leaf in state.kernel.leaves())
    return np.unique(rows[:, k]) if is_flag or is_identifier else np.empty(0)


def _contrasts(state: FittedState, k: int) -> Iterator[Contrast]:
    """Where the function has no slope or the rows cannot show one, it is that from end to end."""
    field, (low, high) = state.fields[k], state.extent[:, k]
    if len(levels := _levels(state, k)) > 1:
        names = [written(field, it) if field.categories else f"{it:.15g}" for it in levels]
        for name, level in zip(names[1:], levels[1:], strict=True):
            yield Contrast(f"{field.name}: {name} - {names[0]}", k, (levels[0], level))
    elif _is_rough(state, k) or np.isin(state.reference_rows[:, k], [low, high]).all():
        periods = [it for it in periods_along(state.kernel, k) if it <= high - low]
        high -= (high - low) % max(periods) if periods else 0.0  # a cycle's phase is no rise
        yield Contrast(field.name, k, (low, high), (high - low) or np.inf)
    else:
        yield Contrast(field.name, k)


def _ripples(state: FittedState) -> list[tuple[int, ...]]:
    """For each input, the terms that are so short along it, and so faint, that they pass for noise.

    Their slopes are steep and unknowable, and say nothing of an average change.
    """
    rows = state.reference_rows.take(range(_TRIAL_ROWS), 0, mode="wrap")
    terms = state.kernel.terms()
    noise = _LOGISTIC if len(state.classes) else state.noise
    found: list[tuple[int, ...]] = [()] * len(state.fields)
    for index, term in enumerate(terms):
        if isinstance(term, Stationary) and len(terms) > 1 and term.variance < noise:
            K = np.asarray(covariances(term, rows, rows)[0])
            is_faint = state.n_rows * np.mean(K) < _RESOLVED * noise
            spreads = np.std(np.asarray(term.chosen_inputs(jnp.asarray(rows))), axis=0)
            is_short = term.length_scale < _SHORT * spreads
            for k in np.array(term.bound_columns)[is_short & is_faint]:
                found[k] = (*found[k], index)[: len(terms) - 1]
    return found


def _is_rough(state: FittedState, k: int) -> bool:
    return any(
        isinstance(leaf, Step | Calendar) or (isinstance(leaf, Matern) and leaf.nu == 0.5)
        for leaf in state.kernel.leaves()
        if k in leaf.bound_columns
    )
