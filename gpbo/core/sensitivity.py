"""How much each input matters to a fitted model."""

from collections.abc import Callable

import numpy as np

_MAX_PREDICTIONS, _MAX_ROUNDS = 32_768, 4
_MAX_GROUPS = 96
_AT_ONCE = 12  # groups in one prediction, since each call has a cost that grows with the inputs


def relevance(predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Each input's share of the squared change in the mean when its values alone are shuffled."""
    d = rows.shape[1]
    rows = rows[: max(_MAX_PREDICTIONS // d, 32)]
    rounds = int(np.clip(_MAX_PREDICTIONS // rows.size, 1, _MAX_ROUNDS))
    rng = np.random.default_rng(0)
    partners = np.vstack([rng.permutation(rows) for _ in range(rounds)])
    shares = total_effects(predict, np.tile(rows, (rounds, 1)), partners)
    return shares if shares.any() else np.full(d, 1 / d)


def total_effects(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Each input's share of the squared change in the prediction when it alone comes from `others`.

    These are Sobol's total effects, scaled to sum to 1, or all 0 for a flat prediction. Unlike
    inverse length scales they mean the same for every kernel and every kind of input.

    Very many inputs are changed in groups. The groups that matter most are halved again and
    again, which singles out the inputs that matter; the others share their group's effect.
    """
    unchanged, effects = predict(rows), np.zeros(rows.shape[1])

    def measured(groups: list[np.ndarray]) -> list[np.ndarray]:
        for start in range(0, len(groups), _AT_ONCE):
            batch = groups[start : start + _AT_ONCE]
            changed = [np.where(np.isin(range(len(effects)), it), others, rows) for it in batch]
            predictions = np.split(predict(np.vstack(changed)), len(batch))
            for group, prediction in zip(batch, predictions, strict=True):
                effects[group] = np.mean((prediction - unchanged) ** 2) / len(group)
        return groups

    varied = np.flatnonzero((rows != others).any(axis=0))
    n_groups = len(varied) if len(varied) <= _MAX_GROUPS else _AT_ONCE
    groups = measured(np.array_split(varied, n_groups)) if n_groups else []
    while len(groups) < min(len(varied), _MAX_GROUPS):
        groups.sort(key=lambda group: (len(group) > 1, effects[group].sum()))
        largest = [groups.pop() for _ in range(_AT_ONCE // 2) if len(groups[-1]) > 1]
        groups += measured([half for group in largest for half in np.array_split(group, 2)])
    return effects / (effects.sum() or 1.0)
