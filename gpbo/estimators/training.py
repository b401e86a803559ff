"""The whole fit of a regressor or a classifier, in order."""

from functools import partial

from gp_progress import progress_bar
from gpbo.estimators.columns.table import Table
from gpbo.estimators.fitting import averaging, refinement
from gpbo.estimators.fitting.calibration import calibrate
from gpbo.estimators.fitting.censoring import with_censoring, with_limits
from gpbo.estimators.fitting.first_fit import first_fit
from gpbo.estimators.fitting.fit import LOOSE, ROUGH, TIGHT, Fit
from gpbo.estimators.fitting.methods import Method, choose_methods
from gpbo.estimators.fitting.more_rows import optimized_on_more_rows
from gpbo.estimators.fitting.outliers import without_outliers
from gpbo.estimators.fitting.search import search_kernel
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.detection import forecast_kernels
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.estimators.structure.default_kernel import DefaultKernel
from gpbo.estimators.structure.interface import AsGiven, Structure
from gpbo.estimators.structure.target import stated_limits
from kernels import Kernel


def train(settings: Settings, table: Table) -> FittedState:
    """The caller turns on 64-bit mode."""
    stated_limits(table.y, settings.target_range)
    with progress_bar(description="optimizations", enabled=settings.progress) as bar:
        return _fitted(Problem.of(table, settings, bar.update))  # columns: impute the gaps


def _fitted(problem: Problem) -> FittedState:
    """A step that the settings or the rows do not call for leaves the fit as it is."""
    # structure, series: list the kernels that may suit.
    settings = problem.settings
    methods = choose_methods(problem, _structures(problem))

    # fitting, on a sample: the kernel, the target's scale and the outliers.
    method, fit = _first_that_suits(methods)
    chosen_on = method.choosing_rows

    # Then what that fit leaves unexplained, which may clear a suspect.
    is_pinned_down = averaging.is_pinned_down(fit)
    steps = [refinement.with_change_points, refinement.with_heteroscedastic_noise]
    if is_pinned_down and isinstance(fit.structure, DefaultKernel) and not problem.n_latents:
        steps.append(refinement.with_second_joint_term)
    for refine in steps:
        if (refined := refine(fit)) is not fit:
            fit = without_outliers(refined.optimized(ROUGH))
    if isinstance(settings.kernel, Kernel) and not problem.is_plain:  # its user reads its values
        fit = fit.optimized(TIGHT if len(fit.problem) <= averaging.FEW_ROWS else LOOSE)
    ranking = None
    if settings.kernel == "auto":
        fit, ranking = search_kernel(fit)
        method = next(method for method in methods if method.suits(fit))
    fit = with_censoring(with_limits(fit))

    # The hyperparameters for good: from more rows, or averaged over what these leave open.
    if method.optimizing_rows > chosen_on:
        fit = optimized_on_more_rows(fit, problem.sample(method.optimizing_rows))
    calibration = calibrate(fit)
    if not is_pinned_down and chosen_on == len(problem):
        fit = averaging.with_draws(fit)
    evidence = averaging.evidence_of_structure(fit)

    return FittedState.of(method.on_all_rows(fit), method.name, calibration, evidence, ranking)


def _first_that_suits(methods: list[Method]) -> tuple[Method, Fit]:
    """Only a fit can tell whether a table is a long series. The last method suits any."""
    for method in methods:
        sample = method.problem.sample(method.choosing_rows).without_copies()
        afresh = partial(first_fit, sample, method.structures)
        if method.suits(fit := without_outliers(afresh(), afresh)):
            break
    return method, fit


def _structures(problem: Problem) -> list[Structure]:
    if isinstance(problem.settings.kernel, Kernel):
        return [AsGiven(problem.settings.kernel)]
    forecasts = [] if problem.n_latents else forecast_kernels(problem)
    if forecasts and forecasts[0].periods_are_known and forecasts[0].others is None:
        return [*forecasts]  # where there is nothing but dates and series, they are not incidental
    inputs = range(len(problem.columns))
    return [*DefaultKernel.candidates(problem.X, problem.columns, inputs), *forecasts]
