"""A warped mixture of Gaussians, against SciPy's distributions and a large simulation."""

import numpy as np
import pytest
from scipy.stats import lognorm, norm

from gpbo.core.predictive import Predictive
from gpbo.core.warp import Warp

LOG = Warp(shifts=(0.0, np.inf))
WARPS = [
    Warp(),
    LOG,
    Warp((0, 3), (np.inf, 1.0)),
    Warp((0, 3), (0.1, 0.5)),
    Warp((0, 3), (3.0, 9.0), root=True),
    Warp(shifts=(0.5, np.inf), knee=1.0),
]
MEAN, NOISE = np.array([[0.1, 0.6], [0.5, 0.2]]), np.array([[0.05, 0.1], [0.2, 0.1]])
LATENT = np.array([[[0.1, 0.08], [0.08, 0.2]], [[0.05, -0.02], [-0.02, 0.1]]])
VARIANCE = np.diagonal(LATENT, axis1=1, axis2=2)


@pytest.mark.parametrize("warp", WARPS)
def test_a_warp_inverts_and_knows_its_slope(warp):
    y = np.linspace(0.1, 2.9, 30)
    np.testing.assert_allclose(warp.invert(warp.apply(y)), y)
    rise = warp.apply(y + 1e-6) - warp.apply(y - 1e-6)
    np.testing.assert_allclose(warp.slope(y), rise / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("latent", [False, True])
def test_one_draw_under_a_logarithm_is_log_normal(latent):
    predictive = Predictive(LOG, MEAN[:1], VARIANCE[:1], NOISE[:1], latent)
    shift, variance = (NOISE[0] / 2, VARIANCE[0]) if latent else (0, VARIANCE[0] + NOISE[0])
    law = lognorm(np.sqrt(variance), scale=np.exp(MEAN[0] + shift))
    np.testing.assert_allclose(predictive.moments(), [law.mean(), law.std()])
    np.testing.assert_allclose(predictive.interval(0.9), law.interval(0.9))
    covariance = predictive.covariance(LATENT.__getitem__)
    assert covariance[0, 1] == pytest.approx(law.mean().prod() * np.expm1(LATENT[0, 0, 1]))


@pytest.mark.parametrize("warp", WARPS[:4] + WARPS[5:])
def test_a_mixture_agrees_with_its_simulation(warp):
    rng, predictive = np.random.default_rng(0), Predictive(warp, MEAN, VARIANCE, NOISE)
    parts = zip(MEAN, LATENT, NOISE, strict=True)
    z = np.vstack([rng.multivariate_normal(m, c + np.diag(n), 200_000) for m, c, n in parts])
    ours = predictive.samples(LATENT.__getitem__, 100_000, np.random.RandomState(0)).T
    for y in warp.invert(z), ours:
        np.testing.assert_allclose(predictive.moments(), [y.mean(0), y.std(0)], atol=0.015)
        np.testing.assert_allclose(
            predictive.covariance(LATENT.__getitem__), np.cov(y.T), rtol=0.03, atol=0.01
        )
        quantiles = predictive.quantiles(np.array([0.05, 0.5, 0.8]))
        shares = np.mean(y[:, :, None] < quantiles, axis=0)
        np.testing.assert_allclose(shares, [[0.05, 0.5, 0.8]] * 2, atol=0.005)
    np.testing.assert_allclose(predictive.normal_scores(quantiles[:, 2]), norm.ppf(0.8))


def test_a_value_beyond_the_pole_lies_below_every_interval():
    scores = Predictive(LOG, MEAN, VARIANCE, NOISE).normal_scores(np.array([-1.0, 0.0]))
    assert scores.tolist() == [-np.inf, -np.inf]
