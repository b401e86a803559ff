"""The four ways to fit a table, and the choice among them by its size.

exact       hyperparameters and posterior from all rows
subset      hyperparameters from a sample of the rows, and the exact posterior on all of them
sparse      inducing points and Titsias' bound
along time  a state that passes from one block of sorted rows to the next
"""

from collections.abc import Sequence

import numpy as np

from gp_progress import progress_bar
from gpbo.core import sparse
from gpbo.core.conditioned import Conditioned, LatentPosterior
from gpbo.core.exact import JITTER
from gpbo.core.memory import available_bytes, factorization_bytes, gradient_bytes, require_memory
from gpbo.core.noise import Noise
from gpbo.core.process import GP
from gpbo.regression.fit import Fit
from gpbo.regression.inducing import points_for_categories
from gpbo.regression.problem import Problem
from gpbo.regression.settings import Settings

MAX_EXACT_ROWS = 3000
MAX_SUBSET_ROWS = 12_000
SPARSE_START_ROWS = 1536
LONG_SERIES_ROWS, SERIES_START_ROWS = 1024, 512
CHOOSING_ROWS, MAX_CHOOSING_ROWS = 1024, 1536
DEFAULT_INDUCING = 1024

_MORE_POINTS, _MAX_WORK = (2048, 4096), 2e12  # rows times points squared: a minute or two
_REFINEMENT_ROWS_PER_POINT = 8
_REFINEMENT_STEPS = 12
# As shares of the noise variance: what the inducing points may miss at any row, before no more
# are added, and on average, before the hyperparameters have to be adapted to them.
NEGLIGIBLE = 1e-3
TOLERABLE = 0.1


def choose_method(settings: Settings, n: int, n_leaves: int) -> str:
    """Resolve "auto" for a table that is no long series, and refuse what memory cannot hold."""
    method = settings.method
    if method == "auto":
        method = "exact" if n <= MAX_EXACT_ROWS else "subset"
        fits = _exact_bytes(method, n, n_leaves) <= available_bytes()
        if settings.n_inducing or n > MAX_SUBSET_ROWS or (n > SPARSE_START_ROWS and not fits):
            method = "sparse"
    if method == "sparse":
        m = min(n, settings.n_inducing or DEFAULT_INDUCING)
        needed = gradient_bytes(hyperparameter_rows(method, n), n_leaves)
        job = f"A fit with {m:,} inducing points"
        require_memory(max(needed, _sparse_bytes(m, n_leaves)), job, "Lower n_inducing.")
    elif method != "along time":
        job = f'method="{method}" on {n:,} rows'
        require_memory(_exact_bytes(method, n, n_leaves), job, 'Use method="sparse".')
    return method


def hyperparameter_rows(method: str, n: int) -> int:
    """How many rows the exact likelihood is maximized on."""
    most = {"subset": MAX_EXACT_ROWS, "sparse": SPARSE_START_ROWS, "along time": SERIES_START_ROWS}
    return min(n, most.get(method, n))


def starting_rows(method: str, n: int, is_plain: bool) -> int:
    """How many rows a fit makes its choices on. Each takes a climb, so these may be fewer."""
    size = hyperparameter_rows(method, n)
    return size if is_plain or size <= MAX_CHOOSING_ROWS else CHOOSING_ROWS


def condition(
    method: str, problem: Problem, fit: Fit, draws: list[GP]
) -> tuple[LatentPosterior, Sequence[LatentPosterior], float]:
    """The posterior on all rows at the mode and at each draw, and the mode's log likelihood."""
    if method == "sparse":
        return _condition_sparsely(problem, fit, draws)
    solver = problem.solver(fit.target)
    mode, log_likelihood = solver.condition(fit.gp)
    return mode, [solver.condition(draw)[0] for draw in draws], log_likelihood


def _condition_sparsely(
    problem: Problem, fit: Fit, draws: list[GP]
) -> tuple[Conditioned, list[Conditioned], float]:
    """Choose inducing points, adapt the hyperparameters to them, and pass once over all rows."""
    settings = problem.settings
    fit = fit.with_noise(max(fit.noise, JITTER * fit.target.variance))  # the bound divides by it
    asked, negligible = settings.n_inducing, NEGLIGIBLE * fit.noise
    size = min(len(problem.y), _REFINEMENT_ROWS_PER_POINT * max(asked or 0, DEFAULT_INDUCING))
    sample = problem.rows(problem.rng.choice(len(problem.y), size, replace=False))
    for limit in [asked] if asked else _point_counts(problem, len(fit.kernel.leaves())):
        Z = problem.inducing_points(fit.kernel, limit, 0.0 if asked else negligible)
        if (missed := missed_variance(sample, fit, Z)) < TOLERABLE:
            break
    # Where the bound is tight, the exact optimum is its own too.
    adapted = fit if missed < TOLERABLE else _adapted(sample, fit, Z, missed)
    chunks = problem.chunks(fit.target)

    def summed(gp: GP) -> sparse.Sums:
        bar = progress_bar(chunks, description="rows", enabled=settings.progress)
        return sparse.accumulate(gp.settled(), Z, bar)

    sums = summed(adapted.gp)
    if adapted is not fit or not draws:  # the draws are of the exact likelihood
        draws, fit = [], adapted
        if not problem.y_std.any():  # known error bars must not be scaled
            fit = adapted.with_noise(_noise_of_all_rows(problem, adapted, sums))
            sums = sums.with_noise_times(fit.noise / adapted.noise)
    mode, bound = sparse.condition_on_sums(fit.gp.settled(), Z, sums)
    return mode, [sparse.condition_on_sums(gp.settled(), Z, summed(gp))[0] for gp in draws], bound


def _point_counts(problem: Problem, n_leaves: int) -> list[int]:
    """Ever more, as far as time and memory allow."""
    first = DEFAULT_INDUCING + points_for_categories(problem.columns)
    job = f"A fit with {first:,} inducing points"
    require_memory(_sparse_bytes(min(first, len(problem.y)), 1), job, "Lower n_inducing.")
    more = [
        m
        for m in _MORE_POINTS
        if m > 1.5 * first and len(problem.y) * m**2 <= _MAX_WORK
        if _sparse_bytes(m, n_leaves) <= available_bytes()
    ]
    return [first, *more]


def _sparse_bytes(m: int, n_leaves: int) -> int:
    return 3 * gradient_bytes(m, n_leaves)


def _noise_of_all_rows(problem: Problem, fit: Fit, sums: sparse.Sums) -> float:
    """The sums give the bound at any noise, with no further pass."""
    variance = fit.gp.noise.variance
    alone = fit._replace(gp=fit.gp.settled()._replace(noise=Noise(variance)))
    return alone.climbed(problem, solver=sparse.Summed(sums, fit.noise)).noise


def _exact_bytes(method: str, n: int, n_leaves: int) -> int:
    return max(gradient_bytes(hyperparameter_rows(method, n), n_leaves), factorization_bytes(n))


def missed_variance(sample: Problem, fit: Fit, Z: np.ndarray) -> float:
    """The variance that the points leave at a typical row, as a share of its noise."""
    chunks = sample.chunks(fit.target)
    return float(sparse.accumulate(fit.gp.settled(), Z, chunks).missed) / len(sample.y)


def _adapted(sample: Problem, fit: Fit, Z: np.ndarray, missed: float) -> Fit:
    """Climb the bound on a sample."""
    if not sample.settings.fixed_noise:
        fit = fit.with_noise(fit.noise * (1 + missed))  # the bound counts what it misses as noise
    chunks = sample.chunks(fit.target)
    return fit.climbed(sample, 1e-3, _REFINEMENT_STEPS, solver=sparse.Sparse.of(Z, chunks))
