"""How long gpbo and Optuna's GP sampler take to suggest trials. Run it on a quiet machine.

Every measurement has a new process of its own, with each library's default threading.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.tuning.peers import TUNERS, gpbo_space
from benchmarks.tuning.problems import PROBLEMS, Params

RIVALS = ("optuna-gp", "gpbo")
START = 10  # neither tuner spends more trials than this on its space-filling start


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def gaps(tuner: str, name: str, n_trials: int, seed: int) -> list[float]:
    """Run a study, and return the seconds from the end of each trial to the start of the next."""
    problem = replace(PROBLEMS[name], n_trials=n_trials)
    noise = np.random.default_rng(seed)
    entered, left = [], []

    def objective(params: Params) -> float:
        entered.append(time.perf_counter())
        value = problem.function(params) + problem.noise * noise.standard_normal()
        left.append(time.perf_counter())
        return value

    TUNERS[tuner].run(problem, objective, seed)
    return np.subtract(entered[1:], left[:-1]).tolist()


def per_suggestion(tuner: str, name: str, n_trials: int) -> float:
    """Mean seconds for a model-based suggestion, once another study has compiled everything."""
    gaps(tuner, name, n_trials if tuner == "gpbo" else START + 1, seed=999)
    return float(np.mean(gaps(tuner, name, n_trials, seed=1000)[START - 1 :]))


def whole_study(tuner: str, n_trials: int) -> float:
    """Peak megabytes of a study on Hartmann-6. The caller times the process."""
    gaps(tuner, "hartmann6", n_trials, seed=1000)
    return peak_megabytes()


def long_study(n_added: int, n_asked: int) -> list[tuple[int, float, float, float]]:
    """Go on from random results on Levy-10: trials, mean and longest seconds, peak MB."""
    from bo_study import Study

    problem = PROBLEMS["levy10"]
    study = Study(gpbo_space(problem), seed=1000)
    for unit in np.random.default_rng(1000).random((n_added, len(problem.space))):
        params = problem.params_at(unit)
        study.add(params, problem.function(params))
    rows, seconds = [], []
    for count in range(1, n_asked + 1):
        start = time.perf_counter()
        trial = study.ask()
        seconds.append(time.perf_counter() - start)
        study.tell(trial, problem.function(trial.params))
        if count % (n_asked // 4) == 0:
            rows.append((n_added + count, float(np.mean(seconds)), max(seconds), peak_megabytes()))
            seconds.clear()
    return rows


def many_options(n_options: int, n_trials: int) -> tuple[float, float, float]:
    """With five Choices: the longest ask, which compiles; the longest after it; and peak MB."""
    from bo_space import Choice
    from bo_study import Study

    effects = np.random.default_rng(1000).standard_normal((5, n_options))
    study = Study({f"c{k}": Choice(range(n_options)) for k in range(5)}, seed=1000)
    seconds = []
    for _ in range(n_trials):
        start = time.perf_counter()
        trial = study.ask()
        seconds.append(time.perf_counter() - start)
        study.tell(trial, effects[range(5), list(trial.params.values())].sum())
    return max(seconds), max(seconds[int(np.argmax(seconds)) + 1 :], default=0.0), peak_megabytes()


def in_new_process(*call: Any) -> tuple[Any, float]:
    """The result of [function name, *arguments], and the seconds that its process lived."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.tuning.speed", "--call", json.dumps(call)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output), time.perf_counter() - start


def report_suggestions(tuners: tuple[str, ...], budgets: dict[str, int]) -> None:
    print("Milliseconds per suggestion:", ", ".join(tuners), "and their ratio")
    ratios = []
    for name, n_trials in budgets.items():
        times = [in_new_process("per_suggestion", tuner, name, n_trials)[0] for tuner in tuners]
        ratios.append(times[0] / times[-1])
        print(f"  {name:12}", *(f"{1e3 * t:7.1f}" for t in times), f"{ratios[-1]:6.1f}")
    print(f"  geometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.1f}")


def report_whole_study(tuners: tuple[str, ...], n_trials: int, repeats: int) -> None:
    print(f"A study of {n_trials} trials in a new process, median of {repeats}")
    runs = [[in_new_process("whole_study", t, n_trials) for t in tuners] for _ in range(repeats)]
    for tuner, (megabytes, seconds) in zip(tuners, np.median(runs, axis=0), strict=True):
        print(f"  {tuner:12} {seconds:5.2f} s {megabytes:5.0f} MB")


def report_long_study(n_added: int, n_asked: int) -> None:
    print("A long study: trials, mean and longest suggestion since the last row, peak memory")
    for count, mean, longest, megabytes in in_new_process("long_study", n_added, n_asked)[0]:
        print(f"  {count:5} {1e3 * mean:6.0f} ms {1e3 * longest:6.0f} ms {megabytes:5.0f} MB")


def report_options(counts: list[int], n_trials: int) -> None:
    print("Five Choices: options of each, the ask that compiles, the longest after, peak memory")
    for count in counts:
        first, other, megabytes = in_new_process("many_options", count, n_trials)[0]
        print(f"  {count:7} {first:5.2f} s {1e3 * other:6.0f} ms {megabytes:5.0f} MB")


def main() -> None:
    parts = ["suggestions", "whole", "long", "options"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--smoke", action="store_true", help="a tiny run without Optuna GP")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.call:
        name, *arguments = args.call
        print(json.dumps(globals()[name](*arguments)))
    elif args.smoke:
        report_suggestions(("random", "gpbo"), {"branin": 12})
        report_whole_study(("random",), n_trials=5, repeats=1)
        report_long_study(n_added=1, n_asked=4)
        report_options([10], n_trials=2)
    else:
        if "suggestions" in args.parts:
            report_suggestions(RIVALS, {name: PROBLEMS[name].n_trials for name in args.problems})
        if "whole" in args.parts:
            report_whole_study(RIVALS, n_trials=50, repeats=3)
        if "long" in args.parts:
            report_long_study(n_added=980, n_asked=60)
        if "options" in args.parts:
            report_options([100, 1000, 10_000, 100_000], n_trials=50)


if __name__ == "__main__":
    main()
