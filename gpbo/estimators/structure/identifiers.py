"""Whole numbers that may only name things, as those of subjects, shops and batches do."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import f

from gpbo.tables.fields import Field

_FEWEST = 8  # values: fewer cannot show that their order means nothing
_CHANCE, _ALIKE = 1e-3, 0.5


def possible_identifiers(X: np.ndarray, y: np.ndarray, fields: Sequence[Field]) -> list[int]:
    """The inputs whose values repeat and matter, though neighbouring ones are not alike."""
    ranks, found = pd.Series(y).rank().to_numpy(), []
    ranks = ranks - ranks.mean()
    for k in np.flatnonzero(~(X % 1).any(axis=0) & (np.ptp(X, axis=0) >= _FEWEST - 1)).tolist():
        _, groups, sizes = np.unique(X[:, k], return_inverse=True, return_counts=True)
        if fields[k].kind == "numbers" and _FEWEST <= len(sizes) <= len(y) / 2:
            means = np.bincount(groups, ranks) / sizes
            between, within = sizes @ means**2, np.sum((ranks - means[groups]) ** 2)
            degrees = len(sizes) - 1, len(y) - len(sizes)
            differ = between / degrees[0] > f.isf(_CHANCE, *degrees) * within / degrees[1]
            scores = means * np.sqrt(sizes)
            if differ and scores[1:] @ scores[:-1] < _ALIKE * between:
                found.append(k)
    return found
