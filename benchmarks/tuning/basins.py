"""How often a tuner finds the global basin of Hartmann-6 within 150 trials.

The other basin ends at −3.2032, so any lower value settles a run, which then stops.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from benchmarks.tuning.peers import TUNERS
from benchmarks.tuning.problems import PROBLEMS, Params
from benchmarks.tuning.runs import Record, common_parser, run_all, seeds_of

N_TRIALS, BELOW_THE_OTHER = 150, -3.21


class Found(BaseException):
    """No tuner takes this for a failed trial."""


def run_once(tuner: str, seed: int, n_trials: int) -> Record:
    problem, values = replace(PROBLEMS["hartmann6"], n_trials=n_trials), []

    def objective(params: Params) -> float:
        values.append(problem.function(params))
        if values[-1] < BELOW_THE_OTHER:
            raise Found
        return values[-1]

    with suppress(Found):
        TUNERS[tuner].run(problem, objective, seed)
    return {"tuner": tuner, "seed": seed, "trials": len(values), "best": min(values)}


def main() -> None:
    parser = common_parser(__doc__, TUNERS)
    parser.set_defaults(tuners=["optuna-gp", "gpbo"])
    args = parser.parse_args()
    jobs = [(tuner, seed, N_TRIALS) for seed in seeds_of(args, 100) for tuner in args.tuners]
    runs = list(run_all(run_once, [("gpbo", 0, 5)] if args.smoke else jobs, args.workers))
    for tuner in dict.fromkeys(run["tuner"] for run in runs):
        own = [run for run in runs if run["tuner"] == tuner]
        needed = np.array([r["trials"] if r["best"] < BELOW_THE_OTHER else np.inf for r in own])
        counts = ", ".join(f"{np.sum(needed <= n)} within {n}" for n in (60, 100, N_TRIALS))
        print(f"{TUNERS[tuner].title}, the global basin in {len(own)} seeds: {counts} trials")


if __name__ == "__main__":
    main()
