"""Which point to try next: a space-filling start, then the best acquisition under a fitted GP.

Points are the encoded rows of `bo_space.Space`. Values are minimized, and NaN marks a failure.
"""

import copy
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from gpbo.tuning.context import Context
from gpbo.tuning.curves import Boundary
from gpbo.tuning.goal import Goal
from gpbo.tuning.model.surrogate import choices_of, tuner_settings
from gpbo.tuning.search import start
from gpbo.tuning.search.acquisition import Acquisition, log_ei_acquisition, revision_of
from gpbo.tuning.search.basins import Explorer
from gpbo.tuning.search.inner_search import InnerSearch
from gpbo.tuning.search.modeller import Modeller
from gpbo.tuning.search.stopping import Record, boundary_at
from gpbo.tuning.space.domain import NONE_ADMITTED, Domain, Rule
from gpbo.tuning.space.encoding import Params, Space

SAME_POINT = 1e-6  # real coordinates closer than this are a repeat
APART = 0.03  # how far a new trial stays from the pending ones, in at least one coordinate
DRAWS = 64

_DEFAULT_SEARCH = InnerSearch(log_ei_acquisition)  # shared, so that a second study compiles nothing


class Suggester:
    """Suggests the trials of one study.

    Args:
        space: the parameters.
        seed: with a trial's number, decides all of that trial's randomness.
        acquisition: a JAX function of the scalars (Ybest, mean, stdev), to be minimized. They
            come in warped, standardized units. The default is log expected improvement.
        goal: the objectives, limits and known noise; by default one objective and no more.
        allowed: the rule that every suggestion obeys.
    """

    def __init__(
        self,
        space: Space,
        seed: int,
        acquisition: Acquisition | None = None,
        goal: Goal | None = None,
        allowed: Rule | None = None,
    ) -> None:
        goal = goal or Goal()
        goal.check_acquisition(acquisition)
        self._space = space
        self._seed = seed
        self._acquisition = acquisition
        self._search = _DEFAULT_SEARCH
        self._revision: object = None
        self._domain = Domain(space, allowed, seed)
        self._modeller = Modeller(space, goal)
        # Only the expected improvement of one objective says how much a basin has left.
        may_leave = acquisition is None and goal.is_lone_extreme
        self._explorer = Explorer(self._domain, goal) if may_leave else None
        self._goal = goal
        self._context = Context()
        self._may_repeat = bool(goal.noise_std)
        self._n_start = min(space.width + 4, 10)

    def holding(self, fixed: Params) -> "Suggester":
        """One with the same models, whose suggestions have these values wherever they apply."""
        self._follow_acquisition()  # here, so that it is compiled once for all
        part = copy.copy(self)
        part._space = self._space.holding(fixed)
        part._domain = Domain(part._space, self._domain.rule, self._seed)
        part._explorer = None
        return part

    def knowing(self, context: Context) -> "Suggester":
        """One with the same models, for results that have this context."""
        self._follow_acquisition()
        informed = copy.copy(self)
        informed._context = context
        if context.curves is not None:  # basins are told by values, which stopped trials lack
            informed._explorer = None
        return informed

    def boundary(self, X: np.ndarray, y: np.ndarray, row: np.ndarray) -> Boundary | None:
        """When to stop a trial at this row, given the results; None without a best and a scale."""
        Y, curves = y.reshape(len(X), len(self._goal.names)), self._context.curves
        if curves is None or not self._has_values(Y) or not curves.is_telling.any():
            return None
        with tuner_settings():
            posteriors, leads = self._modeller.posteriors(self._domain, X, Y, X[:0], self._context)
            if not posteriors.gain_weight or not leads.surrogate.units.half:
                return None
            rng = np.random.default_rng(self._seed)
            rival = _DEFAULT_SEARCH.promising_row(self._domain, posteriors, leads, row, rng)
            points = posteriors.extent.points(np.array([row, rival]))
            target = None if posteriors.targets is None else posteriors.targets[0]
            record = Record(float(np.asarray(posteriors.incumbent)), target)
            return boundary_at(
                leads.surrogate, points, len(choices_of(self._space)), curves, record
            )

    def suggest(
        self, X: np.ndarray, y: np.ndarray, pending: np.ndarray, number: int
    ) -> np.ndarray | None:
        """A row that is neither finished nor pending, or None when a finite space is used up.

        With known noise, a row that did not fail may be suggested again.

        Args:
            X: (n, d) finished trials.
            y: (n,) their values; or (n, outcomes), the `losses` of the goal.
            pending: (p, d) trials that are still running.
            number: the new trial's number.
        """
        self._follow_acquisition()  # from the first trial on, so that a faulty one costs none
        rng = np.random.default_rng([self._seed, number])
        Y, tried = y.reshape(len(X), len(self._goal.names)), np.vstack([X, pending])
        failed = X[~np.isfinite(Y[:, 0])]
        is_started = len(tried) >= self._n_start or self._context.earlier
        if is_started and self._has_values(Y) and _is_informative(Y):
            search = partial(self._search.ranked_rows, self._domain, rng=rng)
            with tuner_settings():
                whole = self._modeller.posteriors(self._domain, X, Y, pending, self._context)
                if self._explorer is None:
                    rows = search(*whole)[0]
                else:
                    rows = self._explorer.ranked_rows(search, whole, X, Y, pending, number)
            # A model that is sure of its optimum would send every worker there.
            crowded = cdist(rows, pending, "chebyshev").min(axis=1, initial=np.inf) < APART
            rows = np.vstack([rows[~crowded], rows[crowded]])
            row = self._first_not_among(rows, failed if self._may_repeat else tried)
        else:
            row = self._first_not_among(self._start_rows(X, Y, tried, number, rng), tried)
        if row is None:
            row = self._far_from(tried, rng)
        if row is None and self._may_repeat:  # the least tried point, then
            rows = self._the_rest(tried, rng)
            counts = [(tried == row).all(axis=1).sum() for row in rows]
            row = self._first_not_among(rows[np.argsort(counts, kind="stable")], failed)
        return row

    def _has_values(self, Y: np.ndarray) -> bool:
        """Whether every outcome has one at the end of some trial, and there is anything to vary."""
        is_known = np.isfinite(Y[~self._context.is_stopped(len(Y))])
        return bool(self._space.width and is_known.any(axis=0).all())

    def _start_rows(
        self, X: np.ndarray, Y: np.ndarray, tried: np.ndarray, number: int, rng: np.random.Generator
    ) -> np.ndarray:
        """What this trial may be without a model, in order of preference."""
        space, domain = self._space, self._domain
        if not space.width:
            return X[:0]
        score, is_early = partial(self._goal.score, self._goal.names[0]), len(tried) < self._n_start
        studies = [study for study in self._context.earlier if study.outcome == 0]
        if studies and len(tried) < start.FROM_EARLIER:
            # The second is a negative control: it shows whether, and which way, results follow.
            _, rows, losses = studies[max(len(tried) - 1, 0) % len(studies)]
            scores = -score(losses) if len(tried) == 1 else score(losses)
            if len(rows := start.from_earlier(domain, rows, scores, tried)):
                return rows
        if space.is_table:
            return start.by_new_levels(space, domain.draw(DRAWS, rng, tried), tried)
        rows = start.sobol_rows(space, self._seed, 1, skip=number)
        # One outcome alone says which result is the best; limits or a front need the whole space.
        if is_early and Y.shape[1] == 1:
            rows = np.vstack(
                [start.nearer_the_best(space, self._seed, rows, X, score(Y[:, 0])), rows]
            )
        return rows[domain.admits(rows)]

    def _far_from(self, tried: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """The untried row among some random ones that is least like any tried row."""
        rows = self._domain.draw(DRAWS, rng, tried)
        crowding = np.sum((start.squared_distances(self._space, rows, tried) + 1e-9) ** -2, axis=1)
        row = self._first_not_among(rows[np.argsort(crowding)], tried)
        return self._first_not_among(self._the_rest(tried, rng), tried) if row is None else row

    def _the_rest(self, tried: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Where to look when random draws find nothing new: the space must be nearly used up."""
        if self._domain.listed is not None:
            return rng.permutation(self._domain.listed)
        if (rows := self._space.all_rows(limit=2 * len(tried))) is not None:
            return rng.permutation(rows[self._domain.admits(rows)])
        rows = self._domain.draw(16 * DRAWS, rng, tried)
        if self._first_not_among(rows, tried) is None and not len(self._domain.pool):
            raise ValueError(NONE_ADMITTED)  # the rest is not used up, only out of reach
        return rows

    def _follow_acquisition(self) -> None:
        """Compile the user's acquisition again if it now computes something else."""
        if self._acquisition is None:
            return
        with tuner_settings():
            current = revision_of(self._acquisition)
        if current != self._revision:
            self._search, self._revision = InnerSearch(self._acquisition), current

    def _first_not_among(self, rows: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
        tolerance = np.where(self._space.is_continuous, SAME_POINT, 0.0)
        for row in rows:
            if not (np.abs(taken - row) <= tolerance).all(axis=1).any():
                return row.copy()
        return None


def _is_informative(Y: np.ndarray) -> bool:
    """Whether some results are better than others, if only for not having failed."""
    some_differ = len(Y) >= 3 and (np.nanmin(Y, axis=0) < np.nanmax(Y, axis=0)).any()
    return bool(some_differ or not np.isfinite(Y[:, 0]).all())
