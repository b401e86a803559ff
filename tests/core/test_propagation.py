"""Expectation propagation through every solver, against simulation."""

import numpy as np
import pytest

from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.process import GP, Rows
from gpbo.core.propagation import propagate, sites_under
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.posterior import moments_at
from gpbo.core.solvers.sparse import Sparse
from gpbo.core.solvers.state_space import Timeline
from gpbo.core.units import plain_columns
from gpbo.core.warp import Warp
from kernels import Matern

X = np.array([[0.0], [0.5], [1.5], [2.0]])


@pytest.mark.parametrize("solver", [Exact(), Sparse(X), AlongTime(Timeline(0), X[:0])], ids=type)
@pytest.mark.parametrize(
    ("y", "top"), [([1, 1, 0, 1], 1), ([0, 1, 2, 1], 9)], ids=["two", "counts"]
)
def test_the_sites_give_the_moments_and_the_probability_of_a_truncated_gaussian(solver, y, top):
    rng, noise = np.random.default_rng(0), 0.01
    latent = rng.multivariate_normal(np.full(4, 0.7), np.exp(-np.abs(X - X.T)), 1_000_000)
    agree = (rng.normal(latent, noise**0.5).round().clip(0, top) == y).all(axis=1)

    kernel = Matern(nu=0.5, variance=1.0, length_scale=1.0).learnable(plain_columns(1))
    gp, rows = GP(Interval(Gaussian(noise), 1), kernel, Warp(limits=(0, top)), 0.7), Rows.of(X, y)
    rows = rows._replace(sites=sites_under(gp, rows, Moments(np.zeros(4), np.ones(4))))
    rows, posterior, log_likelihood = propagate(gp, solver, rows, 1e-6)
    mean, variance = moments_at(posterior, X)
    assert mean == pytest.approx(latent[agree].mean(axis=0), abs=0.02)
    assert np.sqrt(variance) == pytest.approx(latent[agree].std(axis=0), abs=0.03)
    assert log_likelihood == pytest.approx(np.log(agree.mean()), abs=0.05)
    assert solver.condition(gp, rows)[1] == pytest.approx(log_likelihood)
