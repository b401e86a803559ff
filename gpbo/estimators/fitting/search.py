"""Greedy search over sums and products of the base kernels.

After Duvenaud, Lloyd, Grosse, Tenenbaum and Ghahramani (2013). Each round tries small changes to
the best structure so far, starting from its fitted values. The score is the log marginal
likelihood less ½ log n for each parameter in use (the Bayesian information criterion).
"""

import time
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.core.kernel import Kernel, Product, Sum
from gpbo.core.sensitivity import relevance
from gpbo.estimators.fitting.fit import ROUGH, TIGHT, Fit
from gpbo.estimators.fitting.restarts import best_fit
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.interface import AsGiven
from gpbo.estimators.structure.periods import spectral_seasons
from gpbo.estimators.structure.priors import with_priors
from kernels import (
    BaseKernel,
    Constant,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
    Stationary,
)

MAX_SEARCH_ROWS = 1024
_MAX_LEAVES = 6
_TRIAL_STEPS = 40
_TRIAL_TOLERANCE = 2e-4
_CLEAR_GAIN = 10.0  # nats: a change this good is kept at once, to leave budget for the next ones
_LEAST_GAIN = 1.0
_SINGLE_INPUTS = 3
_PERIODS = 2
_SWITCHED_OFF = 30.0  # times the typical length scale


class Trial(NamedTuple):
    """A structure with its fitted values and score."""

    fit: Fit
    log_likelihood: float
    n_parameters: int
    score: float


class Change(NamedTuple):
    """A candidate, and the move that led to it. A move that did not pay goes last next time."""

    move: Hashable
    kernel: Kernel


def search_kernel(default: Fit) -> tuple[Fit, pd.DataFrame]:
    """The best of the default fit and what a search finds, and the ranking of all it tried.

    It runs on a sample small enough to try many structures, and the winner is then refitted.
    """
    sample, settings = default.inliers.sample(MAX_SEARCH_ROWS), default.problem.settings
    trials = [_scored(default.on(sample).optimized(ROUGH))]
    deadline = time.monotonic() + (settings.search_seconds or np.inf)
    budget = settings.search_budget - 1 if len(sample) >= 3 else 0  # fewer show nothing
    if budget and time.monotonic() < deadline:
        trials += (_extended if default.structure.timeline else _greedy)(
            trials[0], budget, deadline
        )
    winner = max(trials, key=lambda trial: trial.score)
    if winner is not trials[0]:
        default = replace(default, structure=winner.fit.structure, gp=winner.fit.gp).optimized(
            TIGHT
        )
    return default, _ranking(trials)


def _extended(best: Trial, budget: int, deadline: float) -> list[Trial]:
    """Along time, terms are only added: one that the past can do without may matter in future."""
    trials, fit, problem = [], best.fit, best.fit.problem
    for addition in fit.structure.additions(problem.X, problem.y, fit.target.variance)[:budget]:
        if time.monotonic() > deadline:
            break
        start = best.fit.with_term(addition)
        start = replace(start, gp=with_priors(start.gp, problem))
        trials.append(_scored(start.optimized(_TRIAL_TOLERANCE)))
        best = max(best, trials[-1], key=lambda trial: trial.score)
    return trials


def _greedy(start: Trial, budget: int, deadline: float) -> list[Trial]:
    """From a Matérn, since the default's terms share their numbers and cannot change alone."""
    default, problem, cycles = start.fit, start.fit.problem, _cycles(start.fit)
    first = best_fit(problem, [AsGiven(Matern())], [default.target], ROUGH)
    best = _try(first.kernel, default.with_noise(first.noise), -np.inf)
    tried = {_identity(first.kernel): best}
    openings, in_vain = _openings(cycles), set[Hashable]()
    with progress_bar(
        total=budget, description="kernel search", enabled=problem.settings.progress
    ) as bar:
        while True:
            leader = best
            changes = sorted(_changes(leader.fit, cycles), key=lambda c: c.move in in_vain)
            for move, kernel in [*openings, *changes]:
                if len(tried) >= budget or time.monotonic() > deadline:
                    break
                if _identity(kernel) in tried or len(kernel.leaves()) > _MAX_LEAVES:
                    continue
                trial = tried[_identity(kernel)] = _try(kernel, leader.fit, best.score)
                bar.update()
                if trial.score < leader.score + _LEAST_GAIN:
                    in_vain.add(move)
                best = max(best, trial, key=lambda trial: trial.score)
                opened = all(_identity(opening.kernel) in tried for opening in openings)
                if opened and best.score > leader.score + _CLEAR_GAIN:
                    break
            if best.score <= leader.score + _LEAST_GAIN:
                break
    return list(tried.values())


def structure_name(kernel: Kernel) -> str:
    """The kernel's repr without its fitted values, apart from periods."""
    return repr(kernel.with_leaves(_blank(leaf, keep="period") for leaf in kernel.leaves()))


def _openings(cycles: list[Periodic]) -> list[Change]:
    """Structures at least as simple as the default. A constant alone means no structure."""
    periodic = [kernel for cycle in cycles[:1] for kernel in (cycle, Linear() + cycle)]
    return [Change(None, k) for k in (Constant(), Linear(), *periodic, SquaredExponential())]


def _changes(fit: Fit, cycles: list[Periodic]) -> Iterator[Change]:
    """Neighbours of a structure: those that add a term first, as they pay most often."""
    kernel, terms, leaves = fit.kernel, fit.kernel.terms(), fit.kernel.leaves()
    if all(isinstance(leaf, Constant) for leaf in leaves):
        return
    unused = [cycle for cycle in cycles if not any(_same_cycle(cycle, leaf) for leaf in leaves)]
    singles = _single_inputs(fit)
    for addition in [*unused, *singles, SquaredExponential(), Matern(nu=0.5), Linear()]:
        yield Change(("add", addition), kernel + addition)
    for index in range(len(terms)) if len(terms) > 1 else []:
        shorter = Sum.of(*terms[:index], *terms[index + 1 :])
        yield Change(("remove", _identity(terms[index])), shorter)
    for index, term in enumerate(terms):
        for factor in _factors(fit.problem, term, cycles, singles):
            longer = Sum.of(*terms[:index], term * factor, *terms[index + 1 :])
            yield Change(("multiply", _identity(term), factor), longer)
    for leaf in leaves:
        for other in _other_shapes(leaf) if isinstance(leaf, Stationary) else []:
            swapped = kernel.with_leaves(other if k is leaf else k for k in leaves)
            yield Change(("swap", _identity(leaf), _identity(other)), swapped)


def _factors(
    problem: Problem, term: Kernel, cycles: list[Periodic], singles: list[Kernel]
) -> Iterator[Kernel]:
    """What may multiply a term: a slow drift, a cycle, or an amplitude that changes linearly."""
    kinds = {type(leaf) for leaf in term.leaves()}
    if not any(isinstance(leaf, Stationary) for leaf in term.leaves()):
        yield SquaredExponential()
    elif len(term.leaves()) == 1 and term.leaves()[0].inputs:
        yield from (one for one in singles if one.leaves()[0].inputs != term.leaves()[0].inputs)
    if Periodic not in kinds:
        yield from cycles[:1]
    if len(problem.columns) == 1 and kinds & {Periodic, Linear}:
        yield Constant() + Linear()


def _other_shapes(leaf: Stationary) -> Iterator[Kernel]:
    kept = {"variance": leaf.variance, "length_scale": leaf.length_scale, "inputs": leaf.inputs}
    yield SquaredExponential(**kept)
    yield from (Matern(nu=nu, **kept) for nu in (1.5, 0.5, 2.5))
    yield RationalQuadratic(**kept)


def _single_inputs(fit: Fit) -> list[Kernel]:
    """A kernel on each of the most relevant inputs alone."""
    if len((problem := fit.problem).columns) == 1:
        return []
    order = np.argsort(-relevance(fit.conditioned[0].mean, problem.X[:256]))[:_SINGLE_INPUTS]
    return [Matern(inputs=[problem.columns[k].name]) for k in order]


def _cycles(fit: Fit) -> list[Periodic]:
    """A periodic kernel for each of the strongest peaks in any input's spectrum."""
    problem, z = fit.problem, fit.target.to_model(fit.problem.y)
    found = [
        (rank, season.period, column.name)
        for k, column in enumerate(problem.columns)
        if not column.n_levels
        for rank, season in enumerate(spectral_seasons(problem.X, z, k))
    ]
    alone = len(problem.columns) == 1
    return [
        Periodic(period=period, inputs=None if alone else [name])
        for _, period, name in sorted(found, key=lambda it: it[0])[:_PERIODS]
    ]


def _same_cycle(cycle: Periodic, leaf: BaseKernel) -> bool:
    same_input = isinstance(leaf, Periodic) and leaf.inputs == cycle.inputs
    return same_input and abs(np.log(leaf.settings()["period"] / cycle.period)) < 0.02


def _try(kernel: Kernel, parent: Fit, score_to_beat: float) -> Trial:
    """Fit a structure from its parent's values, to the end only if it takes the lead."""
    fit, settings = parent.with_kernel(kernel), parent.problem.settings
    if not any(leaf.bound_columns for leaf in kernel.leaves()):  # nothing of the parent is left
        noise = settings.noise_variance or fit.gp.noise.variance.typical
        fit = fit if settings.fixed_noise else fit.with_noise(noise)
    trial = _scored(fit.revived().optimized(_TRIAL_TOLERANCE, _TRIAL_STEPS))
    if trial.score > score_to_beat - _LEAST_GAIN:
        return _scored(trial.fit.optimized(TIGHT))
    return trial


def _scored(fit: Fit) -> Trial:
    numbers = fit.numbers
    lengths_on = numbers.of_unit("length") & (numbers.value < _SWITCHED_OFF * numbers.typical)
    count = np.sum(numbers.free & ~numbers.of_unit("length")) + lengths_on.sum()
    count += numbers.of_unit("period").sum()  # picked from many, so a period counts twice
    count -= sum(_spare_variances(term) for term in fit.kernel.terms())
    log_likelihood = fit.log_likelihood
    score = log_likelihood - 0.5 * count * np.log(len(fit.problem))
    return Trial(fit, log_likelihood, int(count), float(score))


def _spare_variances(term: Kernel) -> int:
    """A product needs only one of its factors' variances, and a lone constant repeats the mean."""
    if isinstance(term, Product):
        return len(term.parts) - 1
    return 1 if isinstance(term, Constant) else 0


def _blank(leaf: BaseKernel, keep: str = "") -> BaseKernel:
    return leaf.changed(
        bound_columns=(), straighten=None, **{name: None for name in leaf.units() if name != keep}
    )


def _identity(kernel: Kernel) -> Hashable:
    """Equal for structures that differ only in their order or their fitted values."""

    def leaf_identity(leaf: BaseKernel) -> str:
        period = round(10 * np.log(leaf.period)) if isinstance(leaf, Periodic) else ""
        return f"{_blank(leaf)!r}{period}"

    return tuple(sorted(tuple(sorted(map(leaf_identity, t.leaves()))) for t in kernel.terms()))


def _ranking(trials: list[Trial]) -> pd.DataFrame:
    ranked = sorted(trials, key=lambda trial: -trial.score)
    return pd.DataFrame(
        {
            "kernel": [structure_name(trial.fit.kernel) for trial in ranked],
            "score": [trial.score for trial in ranked],
            "log_marginal_likelihood": [trial.log_likelihood for trial in ranked],
            "n_parameters": [trial.n_parameters for trial in ranked],
        }
    )
