"""Heavy tails and counts in predictions, against a simulation of their definition."""

import numpy as np
import pytest
from scipy.stats import norm

from gpbo.core.predictive import Predictive
from gpbo.core.tails import Tails
from gpbo.core.warp import Warp

TAILS = Tails(weight=0.4, skew=1.0, latent_weight=0.3, rare_share=0.05, rare_mean=1.5, rare_std=0.4)
MEAN, NOISE = np.array([0.2, 1.9]), np.array([0.05, 0.1])
LATENT = np.array([[0.1, 0.08], [0.08, 0.2]])
ROOT = Warp(shifts=(0.0, np.inf), root=True, limits=(0.0, np.inf))


def simulated(n, rng):
    def scales(nodes, weight, size):
        shares, sizes = norm.pdf(nodes) / norm.pdf(nodes).sum(), np.exp(weight * np.array(nodes))
        return rng.choice(sizes, size, p=shares) / np.sqrt(shares @ sizes**2)

    f = rng.multivariate_normal([0, 0], LATENT, n) * scales([-1, 0.5, 2, 3.5], 0.3, (n, 1))
    usual = scales(np.arange(-1.5, 4), 0.4, (n, 2)) * rng.normal(1.0, 1, (n, 2))
    usual = (usual - usual.mean()) / usual.std() * NOISE**0.5
    rare = rng.normal(1.5, np.sqrt(0.16 + NOISE), (n, 2))
    noise = np.where(rng.random((n, 2)) < 0.05, rare, usual) - 0.05 * 1.5
    return MEAN + f + noise + rng.normal(0, 0.1, (n, 2))


@pytest.mark.parametrize(("warp", "step"), [(Warp(), 0), (ROOT, 0), (ROOT, 1)])
def test_moments_quantiles_and_samples_describe_one_distribution(warp, step):
    moments = MEAN[None], LATENT.diagonal()[None], NOISE[None]
    predictive = Predictive(warp, *moments, tails=TAILS, known=0.01, step=step)
    truth = warp.invert(simulated(400_000, np.random.default_rng(0)))
    ours = predictive.samples(lambda _: LATENT, 400_000, np.random.RandomState(0)).T
    shares = np.array([0.01, 0.3, 0.9, 0.99])
    quantiles = predictive.quantiles(shares)
    for y in truth.round() if step else truth, ours:
        np.testing.assert_allclose(predictive.moments(), [y.mean(0), y.std(0)], rtol=0.02)
        np.testing.assert_allclose(predictive.covariance(lambda _: LATENT), np.cov(y.T), rtol=0.05)
        assert (np.mean(y[..., None] < quantiles, axis=0) < shares + 0.003).all()
        assert (np.mean(y[..., None] <= quantiles, axis=0) > shares - 0.003).all()
    low, high = norm.cdf(predictive.score_range(quantiles[:, 2]))
    assert (low < 0.9 + 1e-6).all() and (high > 0.9 - 1e-6).all()
    assert predictive._replace(latent=True).moments()[0] == pytest.approx(predictive.moments()[0])
