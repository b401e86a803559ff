"""The four ways to take a fit to all of a table's rows, and the one place that chooses among them.

A fit makes its choices on a sample, and may optimize once more on a larger one, always exactly.
A method says how large those are, and brings the solver for all rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gpbo.core.memory import available_bytes, factorization_bytes, gradient_bytes, require_memory
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.interface import Solver
from gpbo.core.solvers.sparse import Sparse
from gpbo.core.solvers.state_space import carried_by_points, timeline_of
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.inducing import points_for_categories
from gpbo.estimators.fitting.large_tables import sparse_bytes, sparse_on_all_rows, sparse_solver_for
from gpbo.estimators.fitting.long_series import along_time_on_all_rows, along_time_solver_for
from gpbo.estimators.fitting.more_rows import extended, with_settled_sites
from gpbo.estimators.fitting.own_scales import with_own_scales
from gpbo.estimators.fitting.restarts import UNSCREENED_ROWS
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.samples import sample_of_series
from gpbo.estimators.structure.interface import Structure
from kernels import Kernel

MAX_EXACT_ROWS, MAX_SUBSET_ROWS = 3000, 12_000
SPARSE_SAMPLE_ROWS, DEFAULT_INDUCING = 1536, 1024
LONG_SERIES_ROWS, SERIES_SAMPLE_ROWS = 1024, 384
CHOOSING_ROWS, MAX_CHOOSING_ROWS = 768, 1024
CLASS_SAMPLE_ROWS, CLASS_EXACT_ROWS = 2048, 4096  # for two classes


@dataclass(frozen=True)
class Method:
    """The exact posterior on all rows. The other methods override where they depart from it."""

    name: ClassVar[str] = "exact"
    solver: ClassVar[type[Solver]] = Exact
    problem: Problem
    structures: Sequence[Structure]

    @property
    def optimizing_rows(self) -> int:
        """How many rows the hyperparameters are fitted to."""
        most = (
            _afforded(self.problem, CLASS_SAMPLE_ROWS)
            if self.problem.n_latents
            else self._most_rows()
        )
        return min(len(self.problem), most)

    @property
    def choosing_rows(self) -> int:
        """How many the choices are made on. Each takes an optimization, so they may be fewer."""
        size = self.optimizing_rows
        if self.problem.n_latents:
            return min(size, max(UNSCREENED_ROWS, size // 4))
        if all(structure.timeline for structure in self.structures):  # which has few to make
            return min(size, SERIES_SAMPLE_ROWS)
        return size if self.problem.is_plain or size <= MAX_CHOOSING_ROWS else CHOOSING_ROWS

    def choosing_sample(self) -> Problem:
        """Those rows. Of several series, many are at the same times."""
        timeline = self.structures[-1].timeline
        if len(self.problem) <= self.choosing_rows or not timeline or not timeline.series:
            return self.problem.sample(self.choosing_rows)
        # The kernel of several series is slow to compile, so it gets one size of sample.
        size = min(self.choosing_rows, UNSCREENED_ROWS)
        return self.problem.take(sample_of_series(self.problem, timeline, size))

    def with_each_series(self, fit: Fit) -> Fit:
        """With their own scales, if there are several, as far as its rows show them."""
        return with_own_scales(fit)

    def suits(self, fit: Fit) -> bool:
        """Whether its solver can take this fit's kernel."""
        return True

    def on_all_rows(self, fit: Fit) -> Fit:
        """The fit on the whole problem, with this method's solver."""
        is_whole = len(fit.problem) == len(self.problem)
        return fit if is_whole else with_settled_sites(extended(fit, self.problem))

    def solver_for(self, fit: Fit, earlier: Any = None) -> Solver:
        """For a fit on the whole problem as it stands, or to go on from an `earlier` posterior."""
        return Exact()

    @staticmethod
    def note(n_rows: int, n_points: int) -> str:
        """What kind of number its log marginal likelihood is."""
        return "exact"

    def require_memory(self) -> None:
        """Refuse what memory cannot hold, before any work is done."""
        job = f'method="{self.name}" on {len(self.problem):,} rows'
        require_memory(self.bytes_needed(), job, 'Use method="sparse".')

    def bytes_needed(self) -> int:
        """At its peak."""
        whole = factorization_bytes(len(self.problem), max(self.problem.n_latents, 1))
        return max(gradient_bytes(self.optimizing_rows, self._n_leaves()), whole)

    def _most_rows(self) -> int:
        return len(self.problem)

    def _n_leaves(self) -> int:
        kernel = self.problem.settings.kernel
        return len(kernel.leaves()) if isinstance(kernel, Kernel) else 3


class Subset(Method):
    """The same, with hyperparameters from a sample."""

    name = "subset"

    @staticmethod
    def note(n_rows: int, n_points: int) -> str:
        used = f", at hyperparameters fitted to {MAX_EXACT_ROWS:,} of the {n_rows:,} rows"
        return "exact" + used * (n_rows > MAX_EXACT_ROWS)

    def _most_rows(self) -> int:
        return MAX_EXACT_ROWS


class InducingPoints(Method):
    """Titsias' bound."""

    name = "sparse"
    solver = Sparse

    def solver_for(self, fit: Fit, earlier: Any = None) -> Solver:
        return sparse_solver_for(fit, self._n_points(), earlier)

    def on_all_rows(self, fit: Fit) -> Fit:
        return sparse_on_all_rows(fit, self.problem, self._n_points())

    @staticmethod
    def note(n_rows: int, n_points: int) -> str:
        return f"a lower bound, from {n_points:,} inducing points"

    def require_memory(self) -> None:
        job = f"A fit with {self._n_points():,} inducing points"
        require_memory(self.bytes_needed(), job, "Lower n_inducing.")

    def bytes_needed(self) -> int:
        sample = gradient_bytes(self.optimizing_rows, self._n_leaves())
        return max(sample, sparse_bytes(self._n_points(), self.problem.n_latents // 3 + 1))

    def _most_rows(self) -> int:
        return SPARSE_SAMPLE_ROWS

    def _n_points(self) -> int:
        usual = _afforded(self.problem, DEFAULT_INDUCING) + points_for_categories(self.problem)
        return min(len(self.problem), self.problem.settings.n_inducing or usual)


class LongSeries(Method):
    """A state that passes from one block of sorted rows to the next."""

    name = "along time"
    solver = AlongTime

    def solver_for(self, fit: Fit, earlier: Any = None) -> Solver:
        return along_time_solver_for(fit)

    def suits(self, fit: Fit) -> bool:
        if not (timeline := timeline_of(fit.gp.kernel)) and self.problem.settings.method != "auto":
            raise ValueError(
                'method="along time" needs a kernel with a Matern on one input alone, or the '
                "default kernel on a table that runs along time."
            )
        return bool(timeline)

    def with_each_series(self, fit: Fit) -> Fit:
        return with_own_scales(fit) if len(fit.problem) == len(self.problem) else fit  # or later

    def on_all_rows(self, fit: Fit) -> Fit:
        return along_time_on_all_rows(fit, self.problem)

    @staticmethod
    def note(n_rows: int, n_points: int) -> str:
        return f"along time, with {n_points:,} inducing points" if n_points else "exact, along time"

    def require_memory(self) -> None:
        """That depends on the kernel's state, which the sample settles."""

    def _most_rows(self) -> int:
        return SERIES_SAMPLE_ROWS


METHODS = {kind.name: kind for kind in (Method, Subset, InducingPoints, LongSeries)}


def choose_methods(problem: Problem, structures: Sequence[Structure]) -> list[Method]:
    """The user's, or the one for the table's size, after the one along time if that may suit."""
    settings = problem.settings
    if settings.n_inducing:
        methods: list[Method] = [InducingPoints(problem, structures)]
    elif settings.method != "auto":
        methods = [METHODS[settings.method](problem, structures)]
    elif _may_be_long_series(problem, structures):
        of_tables = [structure for structure in structures if not structure.timeline]
        methods = [LongSeries(problem, structures), _by_size(problem, of_tables)]
    else:
        methods = [_by_size(problem, structures)]
    methods[-1].require_memory()
    return methods


def _by_size(problem: Problem, structures: Sequence[Structure]) -> Method:
    n = len(problem)
    exact = (Method if n <= MAX_EXACT_ROWS or problem.n_latents else Subset)(problem, structures)
    most = _afforded(problem, CLASS_EXACT_ROWS) if problem.n_latents else MAX_SUBSET_ROWS
    sparse = InducingPoints(problem, structures)
    fits = exact.bytes_needed() <= max(available_bytes(), sparse.bytes_needed())
    return exact if n <= most and fits else sparse


def _may_be_long_series(problem: Problem, structures: Sequence[Structure]) -> bool:
    """A user's kernel goes along time unasked only where that is exact, and the others are not."""
    kernel, n = problem.settings.kernel, len(problem)
    if not isinstance(kernel, Kernel) or problem.n_latents:
        return n > LONG_SERIES_ROWS and any(structure.timeline for structure in structures)
    timeline = timeline_of(bound := kernel.learnable(problem.columns))
    return n > MAX_EXACT_ROWS and bool(timeline and not carried_by_points(bound, timeline))


def _afforded(problem: Problem, rows: int) -> int:
    """As many as take about the same time with several latent functions."""
    return int(rows / max(problem.n_latents, 1) ** (1 / 3))
