"""Each likelihood by itself, against quadrature and simulation."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm

from gpbo.core.likelihoods import heavy_tailed
from gpbo.core.likelihoods.classes import Classes
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.likelihoods.heavy_tailed import HeavyTailed, gaussian_noise_for
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.likelihoods.ordinal import OrderedClasses
from gpbo.core.tails import Tails
from gpbo.core.warp import Warp

LOGISTIC, rng = Classes(), np.random.default_rng(0)
MEAN, VARIANCE = rng.normal(0, 3, (4, 6)), rng.uniform(0, 3, (4, 6)) ** 2
CODES = np.array([0, 1, 2, 3, 1, 0])


def test_two_classes_follow_the_logistic_function():
    nodes, weights = hermegauss(100)
    values = MEAN[0, :, None] + np.sqrt(VARIANCE[0, :, None]) * nodes
    expected = expit(values) @ weights / weights.sum()
    found = LOGISTIC.probabilities(MEAN[:1], VARIANCE[:1])
    np.testing.assert_allclose(found, [1 - expected, expected], atol=1e-4)


def test_more_classes_are_as_often_highest_as_in_a_simulation():
    draws = np.random.default_rng(1)
    noise = draws.choice(LOGISTIC.variances / 2, (200_000, 1, 1), p=LOGISTIC.weights)
    highest = draws.normal(MEAN, np.sqrt(VARIANCE + noise)).argmax(axis=1)
    expected = [np.mean(highest == k, axis=0) for k in range(4)]
    np.testing.assert_allclose(LOGISTIC.probabilities(MEAN, VARIANCE), expected, atol=4e-3)


def test_two_latents_are_one_latent_for_their_difference():
    two = LOGISTIC.probabilities(MEAN[:2], VARIANCE[:2])
    one = LOGISTIC.probabilities(np.diff(MEAN[:2], axis=0), VARIANCE[:2].sum(0, keepdims=True))
    np.testing.assert_allclose(two, one, atol=1e-4)


@pytest.mark.parametrize("n_latents", [1, 4])
def test_classes_give_their_log_probability_and_its_derivatives(n_latents):
    mean, variance, codes = MEAN[:n_latents], VARIANCE[:n_latents], CODES % max(n_latents, 2)
    tilted, step = LOGISTIC.tilted(codes, Warp(), Moments(mean, variance)), 1e-3

    def at(moved):
        return np.log(LOGISTIC.probabilities(moved, variance)[codes, np.arange(6)])

    np.testing.assert_allclose(tilted.log_normalizer, at(mean), atol=1e-4)
    for k, move in enumerate(step * np.eye(n_latents)[..., None]):
        above, below = at(mean + move), at(mean - move)
        np.testing.assert_allclose(tilted.slope[k], (above - below) / (2 * step), atol=1e-3)
        bend = (2 * at(mean) - above - below) / step**2
        np.testing.assert_allclose(tilted.curvature[k], bend, atol=1e-3)


@pytest.mark.parametrize("n_latents", [1, 3])
def test_classes_stay_finite_far_on_the_wrong_side(n_latents):
    mean = np.array([[-300.0, 300.0], [0, 0], [0, 0]])[:n_latents]
    tilted = LOGISTIC.tilted(
        np.array([1, 0] if n_latents == 1 else [0, 1]), Warp(), (mean, 0 * mean)
    )
    assert all(np.isfinite(part).all() for part in tilted)
    assert tilted.slope[0, 0] > 0 > tilted.slope[0, 1]


NOISE, LOG = Gaussian(0.3), Warp(shifts=(1.0, np.inf), limits=(0.0, 9.0))


def between(low, high):
    return lambda f: norm.cdf(high, f, 0.3**0.5) - norm.cdf(low, f, 0.3**0.5)


@pytest.mark.parametrize("mean", [-1.0, 1.2, 4.0])
@pytest.mark.parametrize(
    ("likelihood", "y", "given_latent"),
    [
        (NOISE, 2.0, lambda f: norm.pdf(np.log(3), f, 0.3**0.5) / 3),
        (Interval(NOISE), 0.0, between(-np.inf, 0)),
        (Interval(NOISE), 9.0, between(np.log(10), np.inf)),
        (Interval(NOISE, step=1), 0.0, between(-np.inf, np.log(1.5))),
        (Interval(NOISE, step=1), 4.0, between(np.log(4.5), np.log(5.5))),
        (Interval(NOISE, step=1), 9.0, between(np.log(9.5), np.inf)),
    ],
    ids=["measured", "floor", "ceiling", "count of 0", "count of 4", "highest class"],
)
def test_the_tilted_moments_are_those_of_quadrature(likelihood, y, given_latent, mean):
    total, first, second = (
        quad(lambda f, k=k: f**k * given_latent(f) * norm.pdf(f, mean, 0.8), -9, 12)[0]
        for k in range(3)
    )
    noisy = Moments(np.array([mean]), np.array([0.64 + 0.3]))
    log_normalizer, slope, curvature = np.ravel(likelihood.tilted(np.array([y]), LOG, noisy))
    assert log_normalizer == pytest.approx(np.log(total), abs=1e-6)
    assert mean + 0.64 * slope == pytest.approx(first / total, abs=1e-5)
    assert 0.64 - 0.64**2 * curvature == pytest.approx(
        second / total - (first / total) ** 2, abs=1e-5
    )


def test_a_censored_value_far_from_its_cavity_is_as_good_as_measured_or_says_nothing():
    y, warp = np.zeros(2), Warp(limits=(0.0, np.inf))
    tilted = Interval(NOISE).tilted(y, warp, Moments(np.array([1e5, -1e5]), np.ones(2)))
    assert tilted.log_normalizer == pytest.approx([norm.logcdf(-1e5), 0], rel=1e-12, abs=1e-12)
    assert np.r_[tilted.slope, tilted.curvature] == pytest.approx([-1e5, 0, 1, 0], abs=1e-4)


def test_only_values_that_are_not_measured_exactly_need_sites():
    y = np.array([0.0, 4.0, 9.0])
    masks = [it.needs_sites(y, LOG).tolist() for it in (NOISE, Interval(NOISE), Interval(NOISE, 1))]
    assert masks == [[False] * 3, [True, False, True], [True] * 3]


@pytest.mark.parametrize("mean", [-1.0, 1.2, 4.0])
def test_a_heavy_tailed_row_has_the_probability_and_the_pull_of_quadrature(mean, monkeypatch):
    tails = Tails(weight=0.5, skew=1.0, rare_share=0.05, rare_mean=-3.0, rare_std=1.0)
    components = tails.of_noise()
    shift, variance = (it[:, 0] for it in components.moments(0.3))

    def weighted(f, k):
        density = components.probability @ norm.pdf(2.0, f + shift, np.sqrt(variance))
        return f**k * density * norm.pdf(f, mean, 0.8)

    total, first = (quad(weighted, -9, 12, (k,), limit=200)[0] for k in range(2))
    y, cavity, noise = np.array([2.0]), Moments(*np.array([[mean], [0.64]])), np.array([0.3])
    monkeypatch.setattr(heavy_tailed, "tempering", lambda _: 1.0)
    site = gaussian_noise_for(HeavyTailed(NOISE, tails), y, Warp(), cavity, noise, 0 * noise)
    moved, spread = site.moments(noise)
    assert site.log_scale == pytest.approx(np.log(total), abs=1e-6)
    assert mean + 0.64 * (2 + moved - mean) / (0.64 + spread) == pytest.approx(first / total)


def test_ordered_classes_follow_the_cumulative_logit_model():
    ordered = OrderedClasses(ranks=np.array([2, 0, 3, 1]), thresholds=np.array([-1.0, 0.5, 3]))
    (nodes, weights), mean, variance = hermegauss(100), MEAN[:1], VARIANCE[:1]

    def at(moved):
        values = moved[0, :, None] + np.sqrt(variance[0, :, None]) * nodes
        below = expit(np.r_[-np.inf, ordered.thresholds, np.inf][:, None, None] - values)
        return np.diff(below @ weights / weights.sum(), axis=0)[ordered.ranks]

    np.testing.assert_allclose(ordered.probabilities(mean, variance), at(mean), atol=2e-4)
    tilted = ordered.tilted(CODES, Warp(), Moments(mean, variance))
    below, here, above = (at(mean + step)[CODES, np.arange(6)] for step in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(np.exp(tilted.log_normalizer), here, atol=2e-4)
    np.testing.assert_allclose(tilted.slope[0] * here, (above - below) / 2e-3, atol=5e-4)
