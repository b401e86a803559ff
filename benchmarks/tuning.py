"""Final regret of gpbo and its peers on ten problems: prints a table and draws the curves.

Each finished run is cached, so an interrupted benchmark resumes and a rerun repeats only gpbo's
runs, and those only if its source has changed. Timings are the job of tuning_speed.py.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from tuning_peers import TUNERS
from tuning_problems import PROBLEMS, Params, Problem

ROOT = Path(__file__).resolve().parent.parent
FIRST_SEED = 1000  # defaults are tuned on lower seeds only
REGRET_FLOOR = 1e-3
SUGGESTING_SOURCE = ("bo_space.py", "kernels.py", "gpbo/core/*.py", "gpbo/tuning/**/*.py")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Curves = dict[str, dict[str, np.ndarray]]  # problem -> tuner -> regret, (seeds, trials)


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


def run_and_store(tuner: str, name: str, n_trials: int, seed: int, path: Path) -> None:
    if path.exists():
        return
    record = run_once(tuner, replace(PROBLEMS[name], n_trials=n_trials), seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record))
    partial.replace(path)


def collect(
    tuners: list[str], problems: dict[str, Problem], n_seeds: int, cache: Path, workers: int
) -> Curves:
    """Run whatever the cache lacks, seed by seed, and return every regret curve."""
    folders = {tuner: cache / f"{tuner}-{tuner_version(tuner)}" for tuner in tuners}
    paths = {
        (tuner, name, seed): folders[tuner] / f"{name}-{seed}.json"
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds)
        for name in problems
        for tuner in tuners
        if seed < FIRST_SEED + TUNERS[tuner].n_seeds
    }
    os.environ.update(ONE_THREAD)  # the workers inherit it
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(run_and_store, tuner, name, problems[name].n_trials, seed, path)
            for (tuner, name, seed), path in paths.items()
        ]
        for run in runs:
            run.result()
    curves: dict[str, dict[str, list]] = {name: {t: [] for t in tuners} for name in problems}
    for (tuner, name, _), path in paths.items():
        curves[name][tuner].append(regret_curve(problems[name], json.loads(path.read_text())))
    return {name: {t: np.array(runs) for t, runs in row.items()} for name, row in curves.items()}


def geometric_mean(values: np.ndarray) -> np.ndarray:
    return np.exp(np.log(values).mean(axis=0))


def print_table(curves: Curves, tuners: list[str]) -> None:
    """A Markdown table of scores, with each tuner's overall ratio to the last one."""
    scores = np.array([[geometric_mean(row[t][:, -1]) for t in tuners] for row in curves.values()])
    overall = geometric_mean(scores)
    rows = [
        (f"{PROBLEMS[name].title}, {curves[name][tuners[0]].shape[1]}", row)
        for name, row in zip(curves, scores, strict=True)
    ]
    rows += [("geometric mean", overall), (f"ratio to {tuners[-1]}", overall / overall[-1])]
    print("| problem, trials |", " | ".join(TUNERS[t].title for t in tuners), "|")
    print("|---" * (len(tuners) + 1) + "|")
    for label, row in rows:
        print(f"| {label} |", " | ".join(f"{score:.3g}" for score in row), "|")


def plot_curves(curves: Curves, path: Path) -> None:
    """One panel a problem: the geometric mean over seeds, with a band of one standard error."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 6.5), layout="constrained")
    for axes, (name, row) in zip(figure.subplots(2, 5).flat, curves.items(), strict=False):
        for tuner, regrets in row.items():
            trials = np.arange(1, regrets.shape[1] + 1)
            middle = geometric_mean(regrets)
            error = np.exp(np.log(regrets).std(axis=0) / np.sqrt(len(regrets)))
            colour = "black" if tuner == "gpbo" else f"C{list(TUNERS).index(tuner)}"
            axes.plot(trials, middle, color=colour, label=TUNERS[tuner].title)
            axes.fill_between(trials, middle / error, middle * error, color=colour, alpha=0.15)
        axes.set(title=PROBLEMS[name].title, xlabel="trials", ylabel="regret", yscale="log")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuners", nargs="+", choices=TUNERS, default=list(TUNERS))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--figure", type=Path, default=ROOT / "build/regret.png")
    parser.add_argument("--smoke", action="store_true", help="a tiny run that keeps nothing")
    args = parser.parse_args()
    if args.smoke:
        tuners = ["random", "gpbo"]
        problems = {name: replace(PROBLEMS[name], n_trials=12) for name in ("branin", "noisy")}
        with tempfile.TemporaryDirectory() as folder:
            curves = collect(tuners, problems, 1, Path(folder), workers=1)
            plot_curves(curves, Path(folder) / "regret.png")
    else:
        tuners = args.tuners
        n_seeds = max(TUNERS[tuner].n_seeds for tuner in tuners)
        curves = collect(tuners, PROBLEMS, n_seeds, ROOT / "build/bench-cache", args.workers)
        plot_curves(curves, args.figure)
    print_table(curves, tuners)


if __name__ == "__main__":
    main()
