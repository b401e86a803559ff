"""Time an exact GP on air quality beside scikit-learn, GPyTorch and tinygp, where installed.

Each library is measured in a process of its own. The likelihood step is always measured again;
the peers' whole fits, which take minutes, are cached by version unless --fresh is given.
"""

import argparse
import importlib.metadata
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from benchmarks.measuring import in_new_process, median_seconds, peak_gib, timed
from benchmarks.tables.fitting_peers import LIBRARIES, first_guess
from gp_data import DEFAULT_INPUTS, load_air_quality, simulate_air_quality, standardized_split

CACHE = Path(__file__).parents[2] / "build" / "bench-cache"
PREDICTED_POINTS = 4000


def table(n: int, smoke: bool) -> tuple[np.ndarray, np.ndarray]:
    """n standardized rows. NMHC is missing from most, so larger tables use NO2 in its place."""
    inputs = [name if n <= 660 or name != "NMHC" else "NO2" for name in DEFAULT_INPUTS]
    X, y = simulate_air_quality() if smoke else load_air_quality(inputs=inputs)
    split = standardized_split(X, y, n_train=n)
    return split.X_train, split.y_train


def measure_step(name: str, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The value followed by the gradient, and the seconds for both."""
    library, u = LIBRARIES[name](X, y), first_guess(X.shape[1])
    seconds = median_seconds(lambda: library.value_and_gradient(u), max(7, 15_000 // len(y)))
    return np.r_[library.value_and_gradient(u)], seconds


def measure_fit(name: str, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """A first fit, a second one if the library compiles, and predictions with their spread."""
    library = LIBRARIES[name](X, y)
    optimum, first = timed(library.fit)
    peak = peak_gib()
    again = timed(library.fit)[1] if name.startswith(("gpbo", "tinygp")) else first
    points = np.random.default_rng(0).normal(size=(PREDICTED_POINTS, X.shape[1]))
    return {
        "optimum": float(optimum),
        "fit s": again,
        "first fit s": first,
        "peak GiB": peak,
        "predictions/s": len(points) / median_seconds(lambda: library.predict(points), 3),
    }


def cached_fit(name: str, X: np.ndarray, y: np.ndarray, fresh: bool) -> dict[str, float]:
    """`measure_fit`, which for a peer is kept under its version."""
    if name.startswith("gpbo"):
        return in_new_process(measure_fit, name, X, y)
    file = CACHE / f"{name}-{importlib.metadata.version(name)}" / f"fit-{len(y)}.json"
    if fresh or not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(in_new_process(measure_fit, name, X, y)))
    return json.loads(file.read_text())


def lapack_seconds(n: int) -> float:
    """The floor: one factorization and one inverse."""
    matrix = np.asfortranarray(np.eye(n) + 0.5)
    return median_seconds(lambda: lapack.dpotri(lapack.dpotrf(matrix)[0], overwrite_c=True), 7)


def compare(names: list[str], X: np.ndarray, y: np.ndarray, options: argparse.Namespace) -> None:
    """Print one table, and our ratios to the peers."""
    steps = {name: in_new_process(measure_step, name, X, y) for name in names}
    for name, (result, _) in steps.items():
        np.testing.assert_allclose(result, steps["gpbo"][0], rtol=1e-5, err_msg=name)
    results = pd.DataFrame({"step ms": {name: 1e3 * step[1] for name, step in steps.items()}})
    if not options.steps_only:
        fits = {name: cached_fit(name, X, y, options.fresh) for name in names}
        results = results.join(pd.DataFrame(fits).T)
    print(f"\nn = {len(y)}; LAPACK alone takes {1e3 * lapack_seconds(len(y)):.1f} ms a step")
    print(results.round(2).to_string())
    ours, peers = results.loc["gpbo"], results.drop(["gpbo", "gpbo default"])
    print(f"step: {peers.loc['scikit-learn', 'step ms'] / ours['step ms']:.1f}x scikit-learn")
    for column in [] if options.steps_only else ["fit s", "first fit s"]:
        ratio, default = peers[column].min() / results.loc[["gpbo", "gpbo default"], column]
        print(f"{column[:-2]}: {ratio:.1f}x the fastest peer; by default {default:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[660, 2000])
    parser.add_argument("--steps-only", action="store_true", help="skip the whole fits")
    parser.add_argument("--fresh", action="store_true", help="ignore the cached fits")
    parser.add_argument("--smoke", action="store_true", help="60 simulated rows, one peer")
    options = parser.parse_args()
    installed = {package.name for package in importlib.metadata.distributions()}
    peers = ["scikit-learn"] if options.smoke else [n for n in LIBRARIES if n in installed]
    for n in [60] if options.smoke else options.sizes:
        compare(
            list(dict.fromkeys(["gpbo", "gpbo default", *peers])), *table(n, options.smoke), options
        )


if __name__ == "__main__":
    main()
