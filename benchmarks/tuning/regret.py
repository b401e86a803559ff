"""Final regret of gpbo and its peers on a set of problems: prints a table and draws the curves.

Each finished run is cached, so an interrupted benchmark resumes and a rerun repeats only gpbo's
runs, and those only if its source has changed. Timings are the job of speed.py.
"""

import hashlib
import json
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.tuning.held_out_problems import HELD_OUT, held_out_problem
from benchmarks.tuning.peers import TUNERS
from benchmarks.tuning.problems import PROBLEMS, Params, Problem
from benchmarks.tuning.rugged_problems import RUGGED, rugged_problem
from benchmarks.tuning.runs import ROOT, Record, common_parser, geometric_mean, run_all, seeds_of

REGRET_FLOOR = 1e-3
SUGGESTING_SOURCE = ("bo_space.py", "kernels.py", "gpbo/core/**/*.py", "gpbo/tuning/**/*.py")
SETS = {"standard": list(PROBLEMS), "rugged": list(RUGGED), "held-out": list(HELD_OUT)}

Curves = dict[str, dict[str, np.ndarray]]  # problem -> tuner -> regret, (seeds, trials)


def problem_of(name: str, seed: int = 0, n_trials: int | None = None) -> Problem:
    seeded = rugged_problem if name in RUGGED else held_out_problem
    problem = PROBLEMS[name] if name in PROBLEMS else seeded(name, seed)
    return replace(problem, n_trials=n_trials or problem.n_trials)


def run_once(tuner: str, problem: Problem, seed: int) -> dict[str, list[float]]:
    """The noise-free value of each trial, and the value that the tuner saw."""
    noise = np.random.default_rng([seed, 1])
    record: dict[str, list[float]] = {"true": [], "seen": []}

    def objective(params: Params) -> float:
        record["true"].append(problem.function(params))
        record["seen"].append(record["true"][-1] + problem.noise * noise.standard_normal())
        return record["seen"][-1]

    TUNERS[tuner].run(problem, objective, seed)
    return record


def regret_curve(problem: Problem, record: dict[str, list[float]]) -> np.ndarray:
    """After each trial, the true regret of the point with the best value seen so far."""
    seen = np.nan_to_num(record["seen"], nan=np.inf)
    best = [seen[: n + 1].argmin() for n in range(problem.n_trials)]
    return np.maximum(problem.regret(np.array(record["true"])[best]), REGRET_FLOOR)


def tuner_version(tuner: str) -> str:
    """A peer's release, or a digest of the source that decides gpbo's suggestions."""
    if tuner != "gpbo":
        return version(TUNERS[tuner].package)
    files = sorted(file for pattern in SUGGESTING_SOURCE for file in ROOT.glob(pattern))
    source = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(source).hexdigest()[:12]


def run_and_store(tuner: str, name: str, seed: int, n_trials: int | None, path: Path) -> Record:
    problem = problem_of(name, seed, n_trials)
    record = run_once(tuner, problem, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record))
    partial.replace(path)
    regret = regret_curve(problem, record)[-1]
    return {"tuner": tuner, "problem": name, "seed": seed, "regret": regret}


def collect(
    seeds: dict[str, range], names: list[str], n_trials: int | None, cache: Path, workers: int
) -> Curves:
    """Run what the cache lacks of each tuner's seeds, seed by seed, and return the curves."""
    folders = {tuner: cache / f"{tuner}-{tuner_version(tuner)}" for tuner in seeds}
    paths = {
        (tuner, name, seed): folders[tuner] / f"{name}-{seed}.json"
        for seed in max(seeds.values(), key=len)
        for name in names
        for tuner in seeds
        if seed in seeds[tuner]
    }
    jobs = [(*key, n_trials, path) for key, path in paths.items() if not path.exists()]
    list(run_all(run_and_store, jobs, workers))
    curves: dict[str, dict[str, list]] = {name: {t: [] for t in seeds} for name in names}
    for (tuner, name, seed), path in paths.items():
        problem = problem_of(name, seed, n_trials)
        curves[name][tuner].append(regret_curve(problem, json.loads(path.read_text())))
    return {name: {t: np.array(runs) for t, runs in row.items()} for name, row in curves.items()}


def print_table(curves: Curves, tuners: list[str]) -> None:
    """A Markdown table of scores, with each tuner's overall ratio to the last one."""
    scores = np.array([[geometric_mean(row[t][:, -1]) for t in tuners] for row in curves.values()])
    overall = geometric_mean(scores)
    rows = [
        (f"{problem_of(name).title}, {curves[name][tuners[0]].shape[1]}", row)
        for name, row in zip(curves, scores, strict=True)
    ]
    rows += [("geometric mean", overall), (f"ratio to {tuners[-1]}", overall / overall[-1])]
    rows += [("seeds", np.array([len(next(iter(curves.values()))[t]) for t in tuners]))]
    print("| problem, trials |", " | ".join(TUNERS[t].title for t in tuners), "|")
    print("|---" * (len(tuners) + 1) + "|")
    for label, row in rows:
        print(f"| {label} |", " | ".join(f"{score:.3g}" for score in row), "|")


def plot_curves(curves: Curves, path: Path) -> None:
    """One panel a problem: the geometric mean over seeds, with a band of one standard error."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 6.5), layout="constrained")
    panels = figure.subplots(2, (len(curves) + 1) // 2).flat
    for axes, (name, row) in zip(panels, curves.items(), strict=False):
        for tuner, regrets in row.items():
            trials = np.arange(1, regrets.shape[1] + 1)
            middle = geometric_mean(regrets)
            error = np.exp(np.log(regrets).std(axis=0) / np.sqrt(len(regrets)))
            colour = "black" if tuner == "gpbo" else f"C{list(TUNERS).index(tuner)}"
            axes.plot(trials, middle, color=colour, label=TUNERS[tuner].title)
            axes.fill_between(trials, middle / error, middle * error, color=colour, alpha=0.15)
        axes.set(title=problem_of(name).title, xlabel="trials", ylabel="regret", yscale="log")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = common_parser(__doc__, TUNERS)
    parser.add_argument("--set", choices=SETS, default="standard")
    parser.add_argument("--problems", nargs="+", choices=[*PROBLEMS, *RUGGED], help="not a set")
    parser.add_argument("--peer-seeds", type=int, help="at most so many for Optuna GP and BoTorch")
    args = parser.parse_args()
    if args.smoke:
        seeds = dict.fromkeys(["random", "gpbo"], range(1))
        with tempfile.TemporaryDirectory() as folder:
            curves = collect(seeds, ["branin", "noisy", "steps5"], 9, Path(folder), workers=1)
            plot_curves(curves, Path(folder) / "regret.png")
    else:
        seeds = {tuner: seeds_of(args, TUNERS[tuner].n_seeds) for tuner in args.tuners}
        seeds |= {t: seeds[t][: args.peer_seeds] for t in ("optuna-gp", "botorch") if t in seeds}
        names = args.problems or SETS[args.set]
        curves = collect(seeds, names, None, ROOT / "build/bench-cache", args.workers)
        plot_curves(curves, ROOT / f"build/regret-{args.set}.png")
    print_table(curves, list(seeds))


if __name__ == "__main__":
    main()
