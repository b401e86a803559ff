"""The whole fit of a regressor or a classifier, in order."""

from dataclasses import replace
from functools import partial

import numpy as np

from gp_progress import progress_bar
from gpbo.estimators.columns.placeholders import outages
from gpbo.estimators.columns.table import Table
from gpbo.estimators.fitting import averaging, refinement
from gpbo.estimators.fitting.calibration import calibrate, calibrate_classes
from gpbo.estimators.fitting.censoring import with_intervals, with_limits
from gpbo.estimators.fitting.copies import as_copies, merged
from gpbo.estimators.fitting.fit import LOOSE, ROUGH, TIGHT, Fit
from gpbo.estimators.fitting.methods import Method, choose_methods
from gpbo.estimators.fitting.more_rows import optimized_on_more_rows
from gpbo.estimators.fitting.robust_start import robust_first_fit
from gpbo.estimators.fitting.search import search_kernel
from gpbo.estimators.fitting.tails import with_tails
from gpbo.estimators.fitting.thresholds import with_thresholds
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.detection import forecast_kernels
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState
from gpbo.estimators.structure.default_kernel import DefaultKernel
from gpbo.estimators.structure.identifiers import possible_identifiers
from gpbo.estimators.structure.interface import AsGiven, Structure
from gpbo.estimators.structure.target import stated_limits
from kernels import Kernel

_ODDS_OF_ORDER = 2.0  # nats in favour of an order that the user declared


def train(settings: Settings, table: Table) -> FittedState:
    """Ordered classes are fitted both in their order and not. The caller turns on 64-bit mode."""
    stated_limits(table.y, settings.target_range)
    copies, firsts = as_copies(table)
    with progress_bar(description="optimizations", enabled=settings.progress) as bar:
        problem = Problem.of(copies, settings, bar.update)  # columns: impute gaps
        state = _fitted(problem, table, firsts)
        if len(table.order) < 3:
            return state
        ordinal = _fitted(replace(problem, is_ordinal=True), table, firsts)
        return ordinal if ordinal.log_likelihood + _ODDS_OF_ORDER > state.log_likelihood else state


def _fitted(problem: Problem, table: Table, firsts: np.ndarray) -> FittedState:
    """A step that the settings or the rows do not call for leaves the fit as it is."""
    # structure, series: list the kernels that may suit.
    settings, structures = problem.settings, _structures(problem)
    if settings.adapts_noise and (timeline := structures[-1].timeline):
        dead = outages(problem.X, problem.y, timeline)
        problem = replace(problem, placeholders=problem.placeholders | dead)
    methods = choose_methods(problem, structures)

    # fitting, on a sample: the kernel and the target's scale, then what those leave unexplained.
    method, fit = _first_that_suits(methods)
    chosen_on, is_pinned_down = method.choosing_rows, averaging.is_pinned_down(fit)
    fit = with_limits(refinement.with_sceptical_prior(fit))
    for refine in refinement.with_change_points, refinement.with_heteroscedastic_noise:
        if (refined := refine(fit)) is not fit:
            fit = refined.optimized(ROUGH)
    if is_pinned_down and isinstance(fit.structure, DefaultKernel) and not problem.n_latents:
        fit = refinement.with_second_joint_term(fit)
    ranking = None
    if settings.kernel == "auto":
        fit, ranking = search_kernel(fit)
        method = next(method for method in methods if method.suits(fit))

    # The likelihood: counts and censoring, then tails, rare events and recording errors.
    fit = with_intervals(fit)
    if method.optimizing_rows > chosen_on:
        fit = optimized_on_more_rows(fit, problem.sample(method.optimizing_rows))
    fit = method.with_each_series(fit)
    fit = _polished(with_thresholds(fit))
    if (tailed := with_tails(fit)) is not fit:
        fit = _polished(tailed)

    # The average over what the rows leave open, and the posterior on all of them.
    if not is_pinned_down and chosen_on == len(problem):
        fit = averaging.with_draws(fit)
    whole = merged(method.on_all_rows(fit), table, firsts)
    evidence = averaging.evidence_of_structure(fit if fit.is_representative else whole)
    calibration = calibrate_classes(fit) if problem.n_latents else calibrate(whole)
    return FittedState.of(whole, method.name, calibration, evidence, ranking)


def _polished(fit: Fit) -> Fit:
    """A user reads the values of their own kernel, so those must not depend on the path."""
    if not isinstance(fit.problem.settings.kernel, Kernel) or fit.problem.is_plain:
        return fit
    return fit.optimized(TIGHT if len(fit.problem) <= averaging.FEW_ROWS else LOOSE)


def _first_that_suits(methods: list[Method]) -> tuple[Method, Fit]:
    """Only a fit can tell whether a table is a long series. The last method suits any."""
    for method in methods:
        sample = method.choosing_sample().without_copies()
        if method.suits(fit := robust_first_fit(sample, method.structures)):
            break
    return method, fit


def _structures(problem: Problem) -> list[Structure]:
    if isinstance(problem.settings.kernel, Kernel):
        return [AsGiven(problem.settings.kernel)]
    forecasts = [] if problem.n_latents else forecast_kernels(problem)
    is_dated = forecasts and problem.table.fields[forecasts[0].timeline.time].is_date
    if is_dated and forecasts[0].others is None:
        return [*forecasts]  # where there is nothing but dates and series, they are not incidental
    read = partial(
        DefaultKernel.candidates, problem.X, problem.columns, range(len(problem.columns))
    )
    identifiers = possible_identifiers(problem.X, problem.y, problem.table.fields)
    return [*read(), *(read(identifiers) if identifiers else []), *forecasts]
