"""The log posterior and its solvers, against SciPy and scikit-learn."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal, norm
from sklearn.gaussian_process import kernels as peer

from gpbo.core import sparse
from gpbo.core.exact import Exact
from gpbo.core.hyperparameters import Hyperparameter, Normal, flat
from gpbo.core.inference import Landscape, log_posterior, maximize
from gpbo.core.noise import Noise
from gpbo.core.process import GP, Rows
from gpbo.core.units import plain_columns, sized
from gpbo.core.warp import Warp
from kernels import Linear, Matern, Periodic

pytestmark = pytest.mark.usefixtures("float64")

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (100, 2))
Y = np.exp(np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.1 * rng.normal(size=100))
OWN = rng.uniform(0, 0.1, 100)
PEER, NOISE = 2 * peer.Matern([1.5, 2], nu=2.5), 0.05 + OWN
MODEL = GP(
    Noise(sized("noise", 0.05)),
    Matern(variance=2, length_scale=[1.5, 2]).learnable(plain_columns(2)),
    Warp(shifts=(Hyperparameter(0.5), np.inf)),
    Hyperparameter(0.2, -9, 9, unit="location"),
)
EXACT = Exact(Rows.padded(X, Y, OWN))


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def density(covariance):
    z = np.log(Y + 0.5)
    return multivariate_normal(cov=covariance + np.diag(NOISE)).logpdf(z - 0.2) - z.sum()


def inducing(m, chunk=1024):
    return sparse.Sparse.of(X[:m], sparse.chunks_of(X, Y, OWN, chunk))


def height(solver, steps=0.0):
    return Landscape(MODEL, solver)(np.zeros(6) + steps)


def test_the_exact_likelihood_is_the_density_of_y_with_a_noise_for_each_row():
    assert height(EXACT)[0] == pytest.approx(density(PEER(X)), abs=1e-6)
    assert EXACT.condition(MODEL)[1] == pytest.approx(density(PEER(X)), abs=1e-6)


def test_the_bound_is_titsias_formula_and_rises_towards_the_exact_value():
    Q = PEER(X, X[:20]) @ np.linalg.solve(PEER(X[:20]), PEER(X[:20], X))
    few, more, everything = (height(inducing(m))[0] for m in (20, 60, 100))
    assert few == pytest.approx(density(Q) - np.sum(np.diag(PEER(X) - Q) / NOISE) / 2, rel=1e-8)
    assert few < more < everything
    assert everything == pytest.approx(density(PEER(X)), abs=1e-6)


@pytest.mark.parametrize("solver", [lambda: EXACT, lambda: inducing(20)], ids=["exact", "sparse"])
def test_the_gradient_matches_finite_differences(solver):
    rises = [height(solver(), step)[0] - height(solver(), -step)[0] for step in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(height(solver())[1], np.divide(rises, 2e-5), rtol=1e-5)


def test_the_chunk_size_changes_nothing():
    np.testing.assert_allclose(np.r_[height(inducing(20, 7))], np.r_[height(inducing(20))], 1e-8)


@pytest.mark.parametrize("low", [1e-6, 0.3])
def test_the_climb_finds_the_mode_under_a_prior_and_bounds(low):
    def minus_log_posterior(log_noise):
        covariance = PEER(X) + np.exp(log_noise) * np.eye(100)
        return -multivariate_normal(cov=covariance).logpdf(Y) - norm(-1, 0.2).logpdf(log_noise)

    expected = minimize_scalar(minus_log_posterior, bounds=(np.log(low), 1)).x
    noise = Hyperparameter(0.5, low, np.e, Normal(-1.0, 0.2))
    gp = GP(Noise(noise), MODEL.settled().kernel)
    optimum = maximize(gp, Exact(Rows.padded(X, Y)), tolerance=1e-9, max_iter=50)
    assert optimum.converged
    assert np.log(flat(optimum.gp).value) == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
def test_the_step_runs_no_python_that_ctrl_c_could_land_in(platform):
    kernel = (Matern() + Linear() * Periodic()).learnable(plain_columns(2))
    step = jax.jit(jax.grad(log_posterior, allow_int=True))
    traced = step.trace(MODEL._replace(kernel=kernel), EXACT)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "callback" not in text and "outfeed" not in text and "stablehlo.send" not in text
