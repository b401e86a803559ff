"""What an earlier study of 50 trials is worth: a related one, the same reversed, and shuffled.

The reaction is the arylation at 105 °C in batches of five, after a study at 90 or 120 °C, and is
scored by its best yield. LCBench is one task after the next one, and is scored by its regret.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.tuning import lcbench
from benchmarks.tuning.descriptors import reactions
from benchmarks.tuning.runs import Record, common_parser, print_means, run_all, seeds_of
from bo_space import Choice, Params
from bo_study import Study

KINDS = ("none", "related", "reversed", "shuffled")
PROBLEMS = ("reaction", "lcbench")
MARKS = 5, 10, 15, 20, 30


def campaign(
    space: Any,
    loss: Callable[[Params], float],
    size: int,
    n_trials: int,
    seed: int,
    earlier: Any = None,
) -> Study:
    study = Study(space, seed, earlier=earlier)
    for _ in range(n_trials // size):
        for trial in study.ask_batch(size):
            study.tell(trial, loss(trial.params))
    return study


def problem(name: str, seed: int, is_earlier: bool) -> tuple[Any, Callable[[Params], float], int]:
    """The space, the loss and the size of a batch."""
    if name == "lcbench":
        tasks = lcbench.UNSEEN_TASKS if seed >= 1000 else range(1, 16)
        task, last = tasks[(seed + is_earlier) % len(tasks)], lcbench.EPOCHS[-1:]
        return (
            lcbench.SPACE,
            lambda p: lcbench.regret(task, lcbench.errors(task, [p], last).item()),
            1,
        )
    settings, yields = reactions()
    is_there = settings.pop("temperature") == ((90, 120)[seed % 2] if is_earlier else 105)
    measured = dict(zip(settings[is_there].itertuples(index=False), yields[is_there], strict=True))
    space = {name: Choice(column.unique()) for name, column in settings.items()}
    return space, lambda params: -measured[tuple(params.values())], 5


@cache
def first_study(name: str, seed: int) -> Study:
    return campaign(*problem(name, seed, is_earlier=True), 50, seed + 10**6)


def run_once(name: str, kind: str, seed: int) -> Record:
    earlier = None
    if kind != "none":
        first = first_study(name, seed)
        values = np.array([trial.value for trial in first.trials], float)
        values = np.random.default_rng(seed).permutation(values) if kind == "shuffled" else values
        earlier = Study(first.space)
        for trial, value in zip(first.trials, values, strict=True):
            earlier.add(trial.params, -value if kind == "reversed" else value)
    study = campaign(*problem(name, seed, is_earlier=False), MARKS[-1], seed, earlier)
    best = np.abs(np.minimum.accumulate(study.to_frame()["value"].to_numpy()))
    return {"problem": name, "earlier": kind, "seed": seed} | {
        f"after {n}": best[n - 1] for n in MARKS
    }


if __name__ == "__main__":
    parser = common_parser(__doc__, KINDS)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    args = parser.parse_args()
    seeds = range(1) if args.smoke else seeds_of(args, 20)
    jobs = [(name, kind, seed) for seed in seeds for name in args.problems for kind in args.tuners]
    print_means(run_all(run_once, jobs, args.workers), ["problem", "earlier"])
