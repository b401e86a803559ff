"""The best of several kernels, scales of the target and starting values, at little cost.

Every start is first optimized on a small sample of the rows. The most promising are then optimized
on all rows, and a later one is dropped as soon as it cannot catch up.
"""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from scipy.special import ndtri

from gpbo.estimators.fitting.fit import ROUGH, Fit
from gpbo.estimators.fitting.starts import starting_values
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.interface import Structure
from gpbo.estimators.structure.target import Target

SCREENING_ROWS, UNSCREENED_ROWS = 192, 336
_LEVEL = 0.1  # nats, gained by the last two steps: enough to rank the starts
_RIVALS_GAIN = 2.0  # the most that a rival can hope for on all rows, over what the leader gained
_CLOSE = 15.0  # nats, within which a scale is also judged by its held-out errors
_ROOT_ODDS = 4.0  # nats in favour of the square root, for each further series
_MOST_ROOT_ODDS = 80.0  # so that a sample's evidence can still overrule them
_SHARES = np.array([[0.025, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.975]]).T
_LARGE_TABLE = 1500  # rows; above, larger samples are a cheaper safeguard than a second rival


def best_fit(
    problem: Problem, structures: Sequence[Structure], targets: Sequence[Target], tolerance: float
) -> Fit:
    """The best of each kind of structure gets the restarts."""
    n, n_restarts = len(problem), problem.settings.n_restarts

    def starts(fit: Fit, n_restarts: int) -> list[Fit]:
        y = problem.y == problem.counts.argmax() if problem.is_nominal else problem.y
        z = fit.target.to_model(y.astype(float))
        values = starting_values(fit.numbers, problem.X, z, n_restarts, problem.rng)
        return list(map(fit.with_values, values))

    priors = [Fit.start(problem, it, target) for target in targets for it in structures]
    finalists = [starts(prior, 0)[0] for prior in priors]
    if n == 1:
        return finalists[0].optimized(tolerance)
    if len(finalists) > 1 or n_restarts:
        finalists = _screened(finalists)
        rising = sorted(zip(finalists, priors, strict=True), key=lambda it: it[0].log_posterior)
        for leader in {type(prior.structure): prior for _, prior in rising}.values():
            for restart in starts(leader, n_restarts)[1:]:
                finalists += _screened([restart])
        finalists = _ranked(finalists)

    best = finalists[0].optimized(tolerance)
    reach = _RIVALS_GAIN * (best.log_posterior - finalists[0].log_posterior)
    for rival in _rivals(finalists, limit=1 if n * max(problem.n_latents, 1) > _LARGE_TABLE else 2):
        if problem.is_plain or rival.log_posterior + reach > best.log_posterior:
            finalists.append(rival.optimized(tolerance, to_beat=best.log_posterior))
            best = _ranked([best, finalists[-1]])[0]
    best.require_finite(best.log_posterior)
    chosen = _on_best_scale([best, *_ranked(finalists)])
    return best if chosen is best else chosen.optimized(tolerance)


def log_posterior_with_scale(fit: Fit) -> float:
    """Among several series the square root is favoured: it lies between the other scales.

    The more of them share a scale, the likelier it is that another one suits some of them badly.
    """
    if not (sizes := fit.structure.noise_scale) or not fit.gp.warp.root:
        return fit.log_posterior
    return fit.log_posterior + min(_ROOT_ODDS * (len(sizes.groups) - 1), _MOST_ROOT_ODDS)


def _on_best_scale(ranked: Sequence[Fit]) -> Fit:
    """The odds are between scales: they must not turn a table into a series."""
    is_series, n = ranked[0].structure.timeline, len(ranked[0].problem)
    worth = log_posterior_with_scale if is_series else attrgetter("log_posterior")
    scales = {id(it.target): it for it in ranked[::-1]}.values()
    least = max(map(worth, scales)) - _CLOSE
    if len(close := [it for it in scales if worth(it) > least]) == 1:
        return close[0]
    return max(close, key=lambda it: worth(it) - n / 2 * np.log(_held_out_loss(it)))


def _held_out_loss(fit: Fit) -> float:
    """The pinball loss, in the target's units.

    The posterior weighs a miss by its size on each scale, so it hardly sees a log's overshoot.
    """
    mean, std, _ = fit.errors()
    above = fit.problem.y - fit.gp.warp.invert(mean + std * ndtri(_SHARES))
    return np.maximum(_SHARES * above, (_SHARES - 1) * above).mean() + 1e-300


def _screened(starts: list[Fit]) -> list[Fit]:
    """Optimize on a sample, then judge each end on the rows that all starts share."""
    problem = starts[0].problem
    if len(problem) <= UNSCREENED_ROWS:
        return [start.optimized(max(_LEVEL / len(problem), ROUGH)) for start in starts]
    size = len(problem) // 4 if len(problem) > _LARGE_TABLE else SCREENING_ROWS
    sample = problem.sample(size)
    ends = [start.on(sample).optimized(max(_LEVEL / len(sample), ROUGH)) for start in starts]
    return [end.on(problem).revived().optimized(ROUGH, max_iter=0) for end in ends]


def _ranked(fits: Sequence[Fit]) -> list[Fit]:
    return sorted(fits, key=lambda fit: -fit.log_posterior)


def _rivals(ranked: Sequence[Fit], limit: int) -> list[Fit]:
    """The best fit after the first that stands somewhere else, and the best on another scale."""
    leader, others = ranked[0], ranked[1:]
    elsewhere = [fit for fit in others if fit.target is leader.target and _apart(fit, leader)]
    return elsewhere[: limit - 1] + [fit for fit in others if fit.target is not leader.target][:1]


def _apart(a: Fit, b: Fit) -> bool:
    if type(a.structure) is not type(b.structure):
        return True
    compared = a.numbers.free & ~a.numbers.of_unit("location")
    gap = np.abs(np.log(a.numbers.value[compared] / b.numbers.value[compared]))
    return bool(np.any(gap > np.where(a.numbers.of_unit("period")[compared], 0.01, 1.0)))
