import numpy as np
import pytest

from gpbo.core.link import Link
from gpbo.core.noise import Noise
from gpbo.core.process import GP
from gpbo.core.propagation import ExactSites, Sites, propagate
from gpbo.core.runtime import float64
from gpbo.core.units import plain_columns
from kernels import SquaredExponential


def test_the_sites_give_the_moments_and_the_probability_of_a_truncated_gaussian():
    x, codes, noise = np.array([[0.0], [0.5], [1.5], [2.0]]), np.array([1, 1, 0, 1]), 0.01
    rng = np.random.default_rng(0)
    latent = rng.multivariate_normal(np.full(4, 0.2), np.exp(-0.5 * (x - x.T) ** 2), 1_000_000)
    agree = ((rng.normal(latent, noise**0.5) > 0) == codes).all(axis=1)

    kernel = SquaredExponential(variance=1.0, length_scale=1.0).learnable(plain_columns(1))
    gp, link = GP(Noise(0.0), kernel, mean=np.array([0.2])), Link(np.array([noise]), np.ones(1))
    start = Sites(np.zeros((1, 4)), np.ones((1, 4)))
    with float64():
        held_out = ExactSites.of(x, start).held_out(gp)
        result = propagate(held_out, lambda it: link.evidence(*it, codes), start, 1e-6, 100)
        mean, variance = ExactSites.of(x, result.sites).condition(gp)[0].mean_and_variance(x)
    assert 0.2 + mean == pytest.approx(latent[agree].mean(axis=0), abs=0.02)
    assert np.sqrt(variance) == pytest.approx(latent[agree].std(axis=0), abs=0.03)
    assert result.log_likelihood == pytest.approx(np.log(agree.mean()), abs=0.05)
