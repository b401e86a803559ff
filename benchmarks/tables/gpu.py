"""Time the likelihood and its gradient on a GPU, in float64, beside GPyTorch's Cholesky path."""

import argparse

import numpy as np

from benchmarks.measuring import in_new_process, median_seconds
from benchmarks.tables.fitting_peers import Gpbo, GPyTorch, first_guess
from gp_data import simulate_air_quality, standardized_split


def measure(name: str, n: int, device: str) -> tuple[float, float]:
    """The log marginal likelihood of n simulated rows, and the seconds for it and its gradient."""
    X, y, _, _ = standardized_split(*simulate_air_quality(n + 1), n_train=n)
    if name == "gpbo":
        import jax

        jax.config.update("jax_platforms", device)  # an error, not a fallback, without one
    library = Gpbo(X, y) if name == "gpbo" else GPyTorch(X, y, device)
    u = first_guess(X.shape[1])
    return library.value_and_gradient(u)[0], median_seconds(
        lambda: library.value_and_gradient(u), 5
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 9000, 20_000])
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    options = parser.parse_args()
    for n in options.sizes:
        value, ours = in_new_process(measure, "gpbo", n, options.device)
        peer_value, peer = in_new_process(measure, "gpytorch", n, options.device)
        np.testing.assert_allclose(value, peer_value, rtol=1e-6)
        print(f"n = {n}: {1e3 * ours:.1f} ms, GPyTorch {1e3 * peer:.1f} ms: {peer / ours:.1f}x")


if __name__ == "__main__":
    main()
