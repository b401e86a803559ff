"""How much each input matters to a fitted model."""

from collections.abc import Callable

import numpy as np


def total_effects(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Each input's share of the squared change in the prediction when it alone comes from `others`.

    These are Sobol's total effects, scaled to sum to 1, or all 0 for a flat prediction. Unlike
    inverse length scales they mean the same for every kernel and every kind of input.
    """
    unchanged, inputs = predict(rows), np.arange(rows.shape[1])
    changes = (predict(np.where(inputs == k, others, rows)) - unchanged for k in inputs)
    effects = np.array([np.mean(change**2) for change in changes])
    return effects / (effects.sum() or 1.0)
