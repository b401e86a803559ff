"""The tuner's model of an objective in the objective's own units, for plots and recommendations."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from bo_space import Space
from gpbo.core.linalg import pad_rows
from gpbo.tuning.model import BATCH, Columns, Fitter, Model, float64_on_cpu, predict, quick_jit
from gpbo.tuning.warp import cap_outliers

# Gauss–Hermite quadrature: the mean of f over a standard normal is f(_NODES) @ _WEIGHTS.
_NODES = hermegauss(16)[0]
_WEIGHTS = hermegauss(16)[1] / np.sqrt(2 * np.pi)

_predict = quick_jit(predict)


class Surrogate:
    """Beliefs about the noise-free objective: the average of many repeats at a point."""

    def __init__(self, columns: Columns, model: Model, low: float, high: float) -> None:
        self._columns = columns
        self._model = model
        self._low, self._span = low, high - low
        self._noise = float(model.noise) ** 0.5

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation at (m, d) encoded rows, each (m,)."""
        u = self._at_scores(rows, _NODES)
        mean = u @ _WEIGHTS
        std = np.sqrt((u - mean[:, None]) ** 2 @ _WEIGHTS)
        return self._low + self._span * mean, self._span * std

    def interval(self, rows: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of a central credible interval, which is skewed if the values are."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
        u = self._at_scores(rows, ndtri([(1 - level) / 2, (1 + level) / 2]))
        low, high = self._low + self._span * u.T
        return low, high

    def _at_scores(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(m, scores): the objective, in `bo_warp`'s u, so many deviations from the warped mean."""
        columns = self._columns(np.asarray(rows, float))
        result = np.empty((len(columns), len(scores)))
        for start in range(0, len(columns), BATCH):
            batch = columns[start : start + BATCH]
            with float64_on_cpu():
                mean, std = np.array(_predict(self._model, pad_rows(batch, BATCH)))[:, : len(batch)]
            z = mean[:, None] + std[:, None] * scores
            # Noise is added before the warp is undone, so it moves the average too.
            repeats = self._model.warp.invert(z[:, :, None] + self._noise * _NODES)
            result[start : start + BATCH] = repeats @ _WEIGHTS
        return result


def fit_surrogate(space: Space, X: np.ndarray, y: np.ndarray) -> Surrogate:
    """Model the values y at the (n, d) encoded rows X. Failed trials, marked NaN, are left out."""
    succeeded = np.isfinite(y)
    if not succeeded.any():
        raise ValueError("There is nothing to model yet: no trial has finished with a value.")
    if not space.free_names:
        raise ValueError("There is nothing to model: every parameter of the space is fixed.")
    X, y = X[succeeded], y[succeeded]
    fitter = Fitter(space)
    with float64_on_cpu():
        model = fitter.fit(X, y).model
    return Surrogate(fitter.columns, model, y.min(), cap_outliers(y).max())
