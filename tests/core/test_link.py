"""From latent values to classes, against quadrature and simulation."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from gpbo.core.link import LOGISTIC

rng = np.random.default_rng(0)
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
def test_the_evidence_is_the_log_probability_and_its_derivatives(n_latents):
    mean, variance, codes = MEAN[:n_latents], VARIANCE[:n_latents], CODES % max(n_latents, 2)
    evidence, step = LOGISTIC.evidence(mean, variance, codes), 1e-3

    def at(moved):
        return np.log(LOGISTIC.probabilities(moved, variance)[codes, np.arange(6)])

    np.testing.assert_allclose(evidence.log_probability, at(mean), atol=1e-4)
    for k, move in enumerate(step * np.eye(n_latents)[..., None]):
        above, below = at(mean + move), at(mean - move)
        np.testing.assert_allclose(evidence.slope[k], (above - below) / (2 * step), atol=1e-3)
        bend = (2 * at(mean) - above - below) / step**2
        np.testing.assert_allclose(evidence.curvature[k], bend, atol=1e-3)


@pytest.mark.parametrize("n_latents", [1, 3])
def test_the_evidence_is_finite_far_on_the_wrong_side(n_latents):
    mean = np.array([[-300.0, 300.0], [0, 0], [0, 0]])[:n_latents]
    evidence = LOGISTIC.evidence(mean, 0 * mean, np.array([1, 0] if n_latents == 1 else [0, 1]))
    assert all(np.isfinite(part).all() for part in evidence)
    assert evidence.slope[0, 0] > 0 > evidence.slope[0, 1]
