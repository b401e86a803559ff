import numpy as np
import pytest
from scipy.stats import johnsonsu, norm

from gpbo.core.predictive import Predictive
from gpbo.core.tails import weight_of
from gpbo.core.warp import Warp

# scipy's S_U with the same shape, of mean 3 and deviation 2.
REFERENCE = johnsonsu(0, 1 / 0.6, 3, 2.0 / johnsonsu(0, 1 / 0.6).std())
PREDICTIVE = Predictive(
    Warp(), *np.array([3.0, 3, 1])[:, None, None] * np.ones((1, 2)), tail_weight=0.6
)


def test_a_stretched_prediction_is_johnsons_distribution():
    shares, y = np.array([0.001, 0.3, 0.975]), np.array([-4.0, 5])
    np.testing.assert_allclose(PREDICTIVE.quantiles(shares)[0], REFERENCE.ppf(shares))
    np.testing.assert_allclose(PREDICTIVE.moments(), [[3, 3], [2.0, 2.0]])
    np.testing.assert_allclose(norm.cdf(PREDICTIVE.normal_scores(y)), REFERENCE.cdf(y))


def test_samples_and_the_covariance_describe_it_too():
    def latent_covariance(_):
        return np.array([[3, 2.5], [2.5, 3]])

    samples = PREDICTIVE.samples(latent_covariance, 200_000, np.random.RandomState(0))
    np.testing.assert_allclose(np.cov(samples), PREDICTIVE.covariance(latent_covariance), rtol=0.02)
    assert np.quantile(samples[0], 0.995) == pytest.approx(REFERENCE.ppf(0.995), rel=0.02)


@pytest.mark.parametrize(("weight", "tolerance"), [(0.01, 0.15), (0.7, 0.07)])
def test_the_weight_is_learned_from_errors(weight, tolerance):
    errors = johnsonsu(0, 1 / weight).rvs(2000, random_state=0)
    assert weight_of(errors / errors.std()) == pytest.approx(weight, abs=tolerance)
