"""Which point to try next: a space-filling start, then the best acquisition under a fitted GP.

Points are the encoded rows of `bo_space.Space`. Values are minimized, and NaN marks a failure.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from bo_space import Space
from gpbo.core.linalg import pad_rows, padded_size
from gpbo.tuning.acquisition import Acquisition, Beliefs, Failures, log_ei_acquisition, revision_of
from gpbo.tuning.inner_search import InnerSearch
from gpbo.tuning.surrogate import SMALLEST_SIZE, Fitter, tuner_settings

SAME_POINT = 1e-6  # real coordinates closer than this are a repeat
APART = 0.03  # how far a new trial stays from the pending ones, in at least one coordinate
CAUTION, MEMORY = 2.0, 5  # the log odds that each failure among the last few trials takes off

_DEFAULT_SEARCH = InnerSearch(log_ei_acquisition)  # shared, so that a second study compiles nothing


class Suggester:
    """Suggests the trials of one study.

    Args:
        space: the parameters.
        seed: with a trial's number, decides all of that trial's randomness.
        acquisition: a JAX function of the scalars (Ybest, mean, stdev), to be minimized. They
            come in warped, standardized units. The default is log expected improvement.
    """

    def __init__(self, space: Space, seed: int, acquisition: Acquisition | None = None) -> None:
        self._space = space
        self._seed = seed
        self._acquisition = acquisition
        self._search = _DEFAULT_SEARCH
        self._revision: object = None
        self._objective = Fitter(space)
        self._failures = Fitter(space)
        self._n_start = min(len(space.free_names) + 4, 10)

    def suggest(
        self, X: np.ndarray, y: np.ndarray, pending: np.ndarray, number: int
    ) -> np.ndarray | None:
        """A row that is neither finished nor pending, or None when a finite space is used up.

        Args:
            X: (n, d) finished trials.
            y: (n,) their values.
            pending: (p, d) trials that are still running.
            number: the new trial's number.
        """
        tried = np.vstack([X, pending])
        if not self._space.free_names:
            return None if len(tried) else np.empty(0)
        self._follow_acquisition()  # from the first trial on, so that a faulty one costs none
        rng = np.random.default_rng([self._seed, number])
        values = y[np.isfinite(y)]
        if len(tried) < self._n_start or len(values) < 3 or values.min() == values.max():
            rows = self._sobol_row(number)
        else:
            with tuner_settings():
                rows = self._promising_rows(X, y, pending, rng)
            # A model that is sure of its optimum would send every worker there.
            crowded = cdist(rows, pending, "chebyshev").min(axis=1, initial=np.inf) < APART
            rows = np.vstack([rows[~crowded], rows[crowded]])
        row = self._first_untried(rows, tried)
        return self._any_untried(tried, rng) if row is None else row

    def _sobol_row(self, number: int) -> np.ndarray:
        sobol = qmc.Sobol(len(self._space.free_names), rng=self._seed)
        if number:
            sobol.fast_forward(number)
        return self._space.from_unit(sobol.random(1))

    def _promising_rows(
        self, X: np.ndarray, y: np.ndarray, pending: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # A made-up bad value at a failure would bend the objective's model for far around it.
        # So that model takes its values from the successes, and failures are mapped beside it.
        failed = ~np.isfinite(y)
        surrogate = self._objective.fit(X[~failed], y[~failed], pending, X[failed])
        failures = self._locate_failures(X, failed) if failed.any() else None
        beliefs = Beliefs(surrogate.conditioned, surrogate.best, failures)
        return self._search.ranked_rows(self._space, beliefs, surrogate, rng)

    def _locate_failures(self, X: np.ndarray, failed: np.ndarray) -> Failures:
        # A GP rings at the sharp edge of a region, but does find the parameters that matter to it.
        kernel = self._failures.fit(X, failed.astype(float)).kernel
        size = padded_size(len(X), SMALLEST_SIZE)
        padded = (pad_rows(array, size) for array in (X, failed, ~failed))
        # An optimum on the edge of a failing region would otherwise cost failure after failure.
        caution = CAUTION * float(failed[-MEMORY:].sum())
        return Failures._make([*padded, kernel, caution])

    def _follow_acquisition(self) -> None:
        """Compile the user's acquisition again if it now computes something else."""
        if self._acquisition is None:
            return
        with tuner_settings():
            current = revision_of(self._acquisition)
        if current != self._revision:
            self._search, self._revision = InnerSearch(self._acquisition), current

    def _first_untried(self, rows: np.ndarray, tried: np.ndarray) -> np.ndarray | None:
        tolerance = np.where(self._space.is_continuous, SAME_POINT, 0.0)
        for row in rows:
            if not (np.abs(tried - row) <= tolerance).all(axis=1).any():
                return row.copy()
        return None

    def _any_untried(self, tried: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """List a space that may be nearly used up; in a larger one, random draws soon succeed."""
        space = self._space
        if space.size <= 2 * len(tried):
            return self._first_untried(rng.permutation(space.all_rows()), tried)
        row = None
        while row is None:
            row = self._first_untried(space.from_unit(rng.random((64, tried.shape[1]))), tried)
        return row
