"""How much each input matters to a fitted model."""

import numpy as np

from gpbo.core.kernel_algebra import Kernel
from gpbo.core.predictor import Predictor

_MAX_PREDICTIONS = 32_768
_MAX_ROUNDS = 4


def relevance(predictor: Predictor, rows: np.ndarray, term: Kernel | None = None) -> np.ndarray:
    """Each input's share of the squared change in the mean when its values alone are shuffled.

    These are Sobol's total effects, normalized to sum to 1. Unlike inverse length scales they
    mean the same for every kernel and every kind of input.
    """
    d = rows.shape[1]
    rows = rows[: max(_MAX_PREDICTIONS // d, 32)]
    rounds = int(np.clip(_MAX_PREDICTIONS // rows.size, 1, _MAX_ROUNDS))
    rng = np.random.default_rng(0)
    partners = np.concatenate([rng.permutation(len(rows)) for _ in range(rounds)])
    repeated = np.tile(rows, (rounds, 1))
    unchanged = predictor.mean(repeated, term)
    effects = np.empty(d)
    for k in range(d):
        shuffled = repeated.copy()
        shuffled[:, k] = rows[partners, k]
        effects[k] = np.mean((predictor.mean(shuffled, term) - unchanged) ** 2)
    return effects / effects.sum() if effects.any() else np.full(d, 1 / d)
