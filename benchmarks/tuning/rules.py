"""Switch off each hand-made rule of the tuner in turn, and report the change in log regret.

Each is tried on the development problems that it can affect, against the same seeds with all
rules on. A positive change means that the rule helps.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple
from unittest.mock import patch

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from benchmarks.tuning import situations
from benchmarks.tuning.runs import Record, common_parser, run_all, seeds_of
from gpbo.core.priors import Normal
from gpbo.tuning.search.acquisition import log_ei_acquisition
from gpbo.tuning.search.inner_search import InnerSearch

Case = tuple[Callable[[str, int], float], str]
Change = Callable[[Any], Any]  # from what a name holds to what it holds with the rule off


class Rule(NamedTuple):
    cases: list[Case]
    target: str  # within gpbo.tuning
    change: Change
    is_compiled: bool = False  # into the inner search


def cases(situation: Callable[[str, int], float], *names: str) -> list[Case]:
    return [(situation, name) for name in names]


def becomes(value: Any) -> Change:
    return lambda _: value


def then(change: Change) -> Change:
    """A function's result is changed."""
    return lambda function: lambda *args, **kwargs: change(function(*args, **kwargs))


def held(name: str, value: float) -> Change:
    """One hyperparameter of a function's result is no longer learned."""

    def change(owner: Any) -> Any:
        values = np.full_like(getattr(owner, name).value, value)
        fixed = replace(getattr(owner, name), value=values, low=values, high=values, free=False)
        return replace(owner, **{name: fixed})

    return then(change)


def without_parabolas(kernel: Any) -> Any:
    return replace(kernel, parabolas=())


def with_independent_scales(kernel: Any) -> Any:
    prior = Normal(np.log(kernel.scales.value), 1.0)
    return replace(kernel, scales=replace(kernel.scales, prior=prior))


def without_least_shift(warp: Any) -> Any:
    return replace(warp, shifts=replace(warp.shifts, low=np.full(2, 1e-100)))


def limits_as_given(bounds: Any) -> Any:
    return lambda goal, losses: bounds(goal, losses[:0])


def gaussian_shortfall(z: Any) -> Any:
    return jnp.maximum(norm.pdf(z) + z * norm.cdf(z), 0.0)


# Not Hartmann-6, where the luck of the first basin would drown any small change.
PLAIN = cases(situations.plain, "rosenbrock4", "ackley4", "rastrigin4", "schaffer4", "noisy")
SUMS = cases(situations.plain, "failing")
SPARSE = cases(situations.plain, "sparse30")
MISLED = cases(situations.from_the_wrong_basin, "hartmann6")
LONG = cases(situations.for_100_trials, "rosenbrock4")
PENALTY = cases(situations.with_a_penalty, "failing")
BATCHES = cases(situations.in_batches, "branin", "ackley4", "rosenbrock4")
FAILING = cases(situations.plain, "failing") + cases(
    situations.failing_at_the_edge, "gramacy", "g24"
)
RULED = cases(situations.under_a_rule, "gramacy", "g24")
VIOLATIONS = cases(situations.with_violations, "gramacy", "g24")
FRONTS = cases(situations.with_outcomes, "branin-currin", "dtlz2")

WARP, KERNEL = "model.prior.learnable_warp", "model.prior.prior_kernel"
RULES = {
    "warp": Rule(PLAIN, WARP, held("shifts", 5.0)),
    "least shift of the warp": Rule(PLAIN, WARP, then(without_least_shift)),
    "cap beyond a cliff": Rule(PENALTY, "model.values.CLIFF", becomes(math.inf)),
    "parabolas": Rule(PLAIN + SUMS, KERNEL, then(without_parabolas)),
    "additive curves": Rule(PLAIN + SUMS, KERNEL, held("curves", 1e-12)),
    "broad squared exponential": Rule(PLAIN, KERNEL, held("broad", 1e-12)),
    "finer Matérn": Rule(PLAIN, KERNEL, held("fineness", 1.0)),
    "ARD prior": Rule(SPARSE, KERNEL, then(with_independent_scales)),
    "cold restarts": Rule(PLAIN, "model.surrogate.COLD_EVERY", becomes(math.inf)),
    "candidates near the best": Rule(
        PLAIN, "search.inner_search._nudged", becomes(lambda rows, _, rng: rng.random(rows.shape))
    ),
    "candidates that redraw a parameter": Rule(
        PLAIN + SUMS,
        "search.inner_search._jumped",
        becomes(lambda space, good, anywhere, rng: anywhere[::-1]),
    ),
    "gradient descent": Rule(PLAIN, "search.inner_search.DESCENT_STEPS", becomes(1), True),
    "moves along a rule's edge": Rule(RULED, "search.inner_search.EDGE_ROUNDS", becomes(0)),
    "start near the best": Rule(PLAIN, "search.start.nearer_the_best", then(lambda rows: rows[:0])),
    "farthest point at the start": Rule(RULED, "search.suggester.DRAWS", becomes(1)),
    "leaving a spent basin": Rule(MISLED, "search.basins.SPENT", becomes(1e-300)),
    "returning to the best basin": Rule(LONG, "search.basins.RETURN_EVERY", becomes(10**9)),
    "kriging believer": Rule(
        BATCHES + FAILING,
        "model.surrogate.Surrogate.with_fantasies",
        becomes(lambda self, *_: self.conditioned),
    ),
    "no fantasy beats the best": Rule(
        BATCHES, "search.modeller._hold_back", becomes(lambda *_: None)
    ),
    "distance from pending trials": Rule(BATCHES, "search.suggester.APART", becomes(0.0)),
    "caution after failures": Rule(FAILING, "search.modeller.CAUTION", becomes(1.0)),
    "curiosity among failures": Rule(
        FAILING, "search.acquisition.CURIOSITY", becomes(1e-290), True
    ),
    "limit moved off a tie": Rule(VIOLATIONS, "goal.Goal.bounds", limits_as_given),
    "Student's t for a front": Rule(
        FRONTS, "search.hypervolume._shortfall", becomes(gaussian_shortfall), True
    ),
    "margin beyond a front": Rule(FRONTS, "search.hypervolume.MARGIN", becomes(0.1)),
    "doubt beyond a tied best": Rule(FRONTS, "search.modeller._ties", then(np.ones_like)),
}


@contextmanager
def switched_off(rule: Rule) -> Iterator[None]:
    with ExitStack() as stack:
        target = f"gpbo.tuning.{rule.target}"
        stack.enter_context(patch(target, rule.change(resolve_name(target))))
        if rule.is_compiled:
            # Under its own name, the program with the rule on would be read from the disk cache.
            search = InnerSearch(lambda *moments: log_ei_acquisition(*moments))
            stack.enter_context(patch("gpbo.tuning.search.suggester._DEFAULT_SEARCH", search))
        yield


@cache
def baseline(case: Case, seed: int) -> float:
    return case[0](case[1], seed)


def measure(title: str, seeds: range, most_cases: int | None = None) -> Record:
    """The mean change in log regret over problems and seeds, and its standard error."""
    runs = [(case, seed) for case in RULES[title].cases[:most_cases] for seed in seeds]
    on = [baseline(*run) for run in runs]
    with switched_off(RULES[title]):
        off = [situation(name, seed) for (situation, name), seed in runs]
    changes = np.log(off) - np.log(on)
    error = changes.std(ddof=1) / np.sqrt(len(runs))
    record = {"rule": title, "change": changes.mean(), "error": error, "studies": len(runs)}
    return record | {"by problem": changes.reshape(-1, len(seeds)).mean(axis=1).round(2).tolist()}


def main() -> None:
    parser = common_parser(__doc__, ["gpbo"])
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.set_defaults(first_seed=0)
    args = parser.parse_args()
    jobs = [(title, seeds_of(args, 5), None) for title in args.rules]
    smoke = [("limit moved off a tie", range(2), 1)]
    records = list(run_all(measure, smoke if args.smoke else jobs, args.workers))
    print("| rule switched off | change in log regret | studies |\n|---|---|---|")
    for it in sorted(records, key=lambda record: -record["change"]):
        print(f"| {it['rule']} | {it['change']:+.2f} ± {it['error']:.2f} | {it['studies']} |")


if __name__ == "__main__":
    main()
