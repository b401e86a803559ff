"""How much each input matters to a fitted model."""

from collections.abc import Callable

import numpy as np

_MAX_GROUPS = 96


def total_effects(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Each input's share of the squared change in the prediction when it alone comes from `others`.

    These are Sobol's total effects, scaled to sum to 1, or all 0 for a flat prediction. Unlike
    inverse length scales they mean the same for every kernel and every kind of input.

    Very many inputs are changed in groups. The group that matters most is halved again and again,
    which singles out the inputs that matter; the others share their group's effect.
    """
    unchanged, effects = predict(rows), np.zeros(rows.shape[1])

    def measure(group: np.ndarray) -> np.ndarray:
        changed = rows.copy()
        changed[:, group] = others[:, group]
        effects[group] = np.mean((predict(changed) - unchanged) ** 2) / len(group)
        return group

    varied = np.flatnonzero((rows != others).any(axis=0))
    n_groups = len(varied) if len(varied) <= _MAX_GROUPS else _MAX_GROUPS // 8
    groups = [measure(group) for group in np.array_split(varied, n_groups)] if n_groups else []
    while len(groups) < min(len(varied), _MAX_GROUPS):
        groups.sort(key=lambda group: (len(group) > 1, effects[group].sum()))
        groups += map(measure, np.array_split(groups.pop(), 2))
    return effects / (effects.sum() or 1.0)
