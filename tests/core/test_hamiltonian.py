"""The sampler against quadrature."""

import jax
import numpy as np
import pytest
from scipy.stats import norm

from gpbo.core.hamiltonian import posterior_draws
from gpbo.core.hyperparameters import Hyperparameter, flat
from gpbo.core.inference import maximize
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.priors import Normal
from gpbo.core.process import GP, Rows
from gpbo.core.solvers.exact import Exact
from gpbo.core.units import plain_columns
from kernels import Constant

Y = np.array([0.3, 1.9, 1.2, 0.8, 2.6])


def test_draws_of_a_mean_and_a_variance_follow_their_posterior():
    log_noise, mean = np.meshgrid(np.linspace(-6, 5, 300), np.linspace(-6, 8, 300))
    likelihood = norm(mean, np.exp(log_noise / 2)).pdf(Y[:, None, None]).prod(axis=0)
    weights = (likelihood * norm(0, 1.5).pdf(log_noise) * norm(0, 2).pdf(mean)).ravel()
    grid = np.array([log_noise.ravel(), mean.ravel()])

    gp = GP(
        Gaussian(Hyperparameter(1.0, prior=Normal(0.0, 1.5))),
        Constant(variance=1e-12, fixed=["variance"]).learnable(plain_columns(1)),
        mean=Hyperparameter(0.0, -np.inf, prior=Normal(0.0, 2.0), unit="location"),
    )
    with jax.enable_x64(True):
        rows = Rows.of(np.zeros((5, 1)), Y)
        mode = maximize(gp, Exact(), rows, tolerance=1e-8, max_iter=99).gp
        draws = posterior_draws(mode, Exact(), rows, 1000, np.random.default_rng(0))
    values = np.array([flat(draw).value for draw in draws])
    found = np.array([np.log(values[:, 0]), values[:, 2]])
    assert found.mean(axis=1) == pytest.approx(np.average(grid, 1, weights), abs=0.07)
    assert found.var(axis=1) == pytest.approx(np.cov(grid, aweights=weights).diagonal(), rel=0.25)
