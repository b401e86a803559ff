"""A smooth function of six inputs plus noise, on up to a million rows.

With --peers, GPyTorch's SGPR and SVGP fit the first size too: a Matérn 5/2 with a scale for each
input, 512 inducing points, float64, and Adam, on all rows or on batches of 1,024, for
--peer-seconds each.
"""

import argparse
import time
from typing import Any

import numpy as np

from benchmarks.measuring import gaussian_scores, in_new_process, model_scores, peak_gib, timed

NOISE = 0.1
TEST_ROWS = 20_000
PEER_INDUCING = 512


def table(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Uniform inputs that all matter, alone and in pairs."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (6, n))
    smooth = np.sin(3 * x[0] * x[1]) + np.cos(2 * x[2] + x[3]) + x[4] ** 2 + 0.5 * x[5] * x[0]
    return x.T, smooth + NOISE * rng.normal(size=n)


def run_gpbo(n: int) -> dict[str, float]:
    """The default fit, compilation included."""
    from gp_model import GPRegressor

    X, y = table(n, seed=0)
    model, seconds = timed(lambda: GPRegressor().fit(X, y))
    scores = model_scores(model, *table(TEST_ROWS, seed=1))
    return scores | {"s": seconds, "peak GiB": peak_gib(), "inducing": model.n_inducing_ or 0}


def run_gpytorch(n: int, variational: bool, budget: float) -> dict[str, float]:
    """SVGP on minibatches if `variational`, else SGPR."""
    import gpytorch
    import torch

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    X, y = map(torch.tensor, table(n, seed=0))
    Z, noise = X[:PEER_INDUCING].clone(), gpytorch.likelihoods.GaussianLikelihood()
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5, ard_num_dims=6))

    class Prior:
        def forward(self: Any, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    class SGPR(Prior, gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(X, y, noise)
            self.kernel = gpytorch.kernels.InducingPointKernel(kernel, Z, noise)

    class SVGP(Prior, gpytorch.models.ApproximateGP):
        def __init__(self) -> None:
            belief = gpytorch.variational.CholeskyVariationalDistribution(len(Z))
            super().__init__(gpytorch.variational.VariationalStrategy(self, Z, belief))
            self.kernel = kernel

    model = SVGP() if variational else SGPR()
    model.level = gpytorch.means.ConstantMean()
    if variational:
        objective, rate = gpytorch.mlls.VariationalELBO(noise, model, n), 0.01
        batches = list(torch.randperm(n).split(1024))
    else:
        objective, rate = gpytorch.mlls.ExactMarginalLogLikelihood(noise, model), 0.1
        batches = [slice(None)]

    def train() -> int:
        optimizer, steps = torch.optim.Adam(objective.parameters(), lr=rate), 0
        deadline = time.monotonic() + budget
        while time.monotonic() < deadline:
            batch = batches[steps % len(batches)]
            optimizer.zero_grad()
            (-objective(model(X[batch]), y[batch])).backward()
            optimizer.step()
            steps += 1
        return steps

    steps, seconds = timed(train)
    peak, (X_test, y_test) = peak_gib(), table(TEST_ROWS, seed=1)
    with torch.no_grad():
        parts = [noise.eval()(model.eval()(x)) for x in torch.tensor(X_test).split(2000)]
        mean, std = torch.cat([p.mean for p in parts]), torch.cat([p.stddev for p in parts])
    scores = gaussian_scores(y_test, mean.numpy(), std.numpy())
    return scores | {"s": seconds, "peak GiB": peak, "inducing": PEER_INDUCING, "steps": steps}


def report(title: str, scores: dict[str, float]) -> None:
    """Print one model's line."""
    print(f"{title}: " + ", ".join(f"{key} {v:.4g}" for key, v in scores.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--peer-seconds", type=float, default=90)
    options = parser.parse_args()
    print(f"The noise's standard deviation is {NOISE}.")
    for n in options.sizes:
        report(f"gpbo, {n:,}", in_new_process(run_gpbo, n))
    n, budget = options.sizes[0], options.peer_seconds
    for name in ["SVGP", "SGPR"] if options.peers else []:
        report(f"{name}, {n:,}", in_new_process(run_gpytorch, n, name == "SVGP", budget))


if __name__ == "__main__":
    main()
