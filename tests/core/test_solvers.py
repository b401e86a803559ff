"""The log posterior and its solvers, against SciPy and scikit-learn."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal, norm
from sklearn.gaussian_process import kernels as peer

from gpbo.core.hyperparameters import Hyperparameter, flat
from gpbo.core.inference import maximize
from gpbo.core.likelihoods.gaussian import Gaussian
from gpbo.core.objective import Objective, log_posterior
from gpbo.core.priors import Normal
from gpbo.core.process import GP, Rows
from gpbo.core.solvers import sparse
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.state_space import Timeline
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
    Gaussian(sized("noise", 0.05)),
    Matern(variance=2, length_scale=[1.5, 2]).learnable(plain_columns(2)),
    Warp(shifts=(Hyperparameter(0.5), np.inf)),
    Hyperparameter(0.2, -9, 9, unit="location"),
)
EXACT, ROWS = Exact(), Rows.of(X, Y, OWN)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def density(covariance):
    z = np.log(Y + 0.5)
    return multivariate_normal(cov=covariance + np.diag(NOISE)).logpdf(z - 0.2) - z.sum()


def inducing(m):
    return sparse.Sparse(X[:m])


def objective(solver, steps=0.0):
    return Objective(MODEL, solver, ROWS)(np.zeros(6) + steps)


def test_the_exact_likelihood_is_the_density_of_y_with_a_noise_for_each_row():
    assert objective(EXACT)[0] == pytest.approx(density(PEER(X)), abs=1e-6)
    assert EXACT.condition(MODEL, ROWS)[1] == pytest.approx(density(PEER(X)), abs=1e-6)


def test_the_bound_is_titsias_formula_and_rises_towards_the_exact_value():
    Q = PEER(X, X[:20]) @ np.linalg.solve(PEER(X[:20]), PEER(X[:20], X))
    few, more, everything = (objective(inducing(m))[0] for m in (20, 60, 100))
    assert few == pytest.approx(density(Q) - np.sum(np.diag(PEER(X) - Q) / NOISE) / 2, rel=1e-8)
    assert few < more < everything
    assert everything == pytest.approx(density(PEER(X)), abs=1e-6)


@pytest.mark.parametrize("solver", [lambda: EXACT, lambda: inducing(20)], ids=["exact", "sparse"])
def test_the_gradient_matches_finite_differences(solver):
    rises = [
        objective(solver(), step)[0] - objective(solver(), -step)[0] for step in 1e-5 * np.eye(6)
    ]
    np.testing.assert_allclose(objective(solver())[1], np.divide(rises, 2e-5), rtol=1e-5)


def test_the_chunk_size_changes_nothing(monkeypatch):
    whole = np.r_[objective(inducing(20))]
    monkeypatch.setattr(sparse, "CHUNK_ROWS", 7)
    np.testing.assert_allclose(np.r_[objective(inducing(20))], whole, 1e-8)
    assert inducing(20).condition(MODEL, ROWS)[1] == pytest.approx(whole[0])


def test_fitc_has_the_exact_diagonal_and_no_penalty():
    Q = PEER(X, X[:20]) @ np.linalg.solve(PEER(X[:20]), PEER(X[:20], X))
    expected = density(Q + np.diag(np.diag(PEER(X) - Q)))
    assert sparse.Sparse(X[:20], fitc=True).condition(MODEL, ROWS)[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    "solver", [EXACT, inducing(100), sparse.Sparse(X, fitc=True), AlongTime(Timeline(0), X)]
)
def test_every_solver_leaves_one_out_as_a_refit_without_that_row_does(solver):
    K, z = PEER(X), np.log(Y + 0.5) - 0.2
    mean, variance = solver.leave_one_out(solver.condition(MODEL, ROWS)[0], ROWS)
    for k in 0, 41, 99:
        rest = np.arange(100) != k
        gain = np.linalg.solve((K + np.diag(NOISE))[rest][:, rest], K[rest, k])
        expected = 0.2 + gain @ z[rest], K[k, k] - gain @ K[rest, k]
        assert (mean[k], variance[k]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("low", [1e-6, 0.3])
def test_the_optimizer_finds_the_mode_under_a_prior_and_bounds(low):
    def minus_log_posterior(log_noise):
        covariance = PEER(X) + np.exp(log_noise) * np.eye(100)
        return -multivariate_normal(cov=covariance).logpdf(Y) - norm(-1, 0.2).logpdf(log_noise)

    expected = minimize_scalar(minus_log_posterior, bounds=(np.log(low), 1)).x
    noise = Hyperparameter(0.5, low, np.e, Normal(-1.0, 0.2))
    gp = GP(Gaussian(noise), MODEL.settled().kernel)
    optimum = maximize(gp, EXACT, Rows.of(X, Y), tolerance=1e-9, max_iter=50)
    assert optimum.converged
    assert np.log(flat(optimum.gp).value) == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
def test_the_step_runs_no_python_that_ctrl_c_could_land_in(platform):
    kernel = (Matern() + Linear() * Periodic()).learnable(plain_columns(2))
    step = jax.jit(jax.grad(log_posterior, allow_int=True))
    traced = step.trace(MODEL._replace(kernel=kernel), EXACT, EXACT.laid_out(ROWS))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "callback" not in text and "outfeed" not in text and "stablehlo.send" not in text
