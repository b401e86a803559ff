import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.stats import multivariate_normal

from gpbo.core import linalg

rng = np.random.default_rng(0)
ROOT = rng.normal(size=(12, 12))
K = ROOT @ ROOT.T
Y = rng.normal(size=12)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def density(root, y, noise):
    return linalg.gaussian_log_density(root @ root.T, y, noise)


def test_density_matches_scipy_with_a_noise_for_each_row():
    noise = np.linspace(0.1, 1, 12)
    expected = multivariate_normal(cov=K + np.diag(noise)).logpdf(Y)
    assert density(jnp.asarray(ROOT), Y, noise) == pytest.approx(expected, rel=1e-12)
    value, _ = jax.value_and_grad(density)(ROOT, Y, noise)
    assert value == pytest.approx(expected, rel=1e-12)
    posterior = linalg.condition(jnp.asarray(K), Y, noise)
    assert linalg.log_density_of(posterior, Y) == pytest.approx(expected, rel=1e-12)


def test_derivative_rules_match_finite_differences_to_second_order():
    check_grads(jax.jit(density), (ROOT, Y, 0.5), order=2)


def test_padding_changes_neither_value_nor_gradient():
    def padded(root, noise):
        junk = jnp.full((16, 16), 7.0).at[:12, :12].set(root @ root.T)
        return linalg.gaussian_log_density(junk, np.r_[Y, 1:5], noise, np.arange(16) < 12)

    value, gradient = jax.jit(jax.value_and_grad(padded))(ROOT, 0.3)
    expected, expected_gradient = jax.jit(jax.value_and_grad(density))(ROOT, Y, 0.3)
    assert value == pytest.approx(expected)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-10)


def test_an_indefinite_matrix_gives_nan():
    value, slope = jax.value_and_grad(linalg.gaussian_log_density, 2)(jnp.asarray(-K), Y, 0.1)
    assert np.isnan(value) and np.isnan(slope)


@pytest.mark.parametrize("n", [12, 300, 701])
def test_the_gradient_is_right_in_every_block_of_the_inverse(n):
    root, y = rng.normal(size=(n, 8)), rng.normal(size=n)
    inverse = np.linalg.inv(root @ root.T + np.eye(n))
    expected = (np.outer(inverse @ y, inverse @ y) - inverse) @ root
    np.testing.assert_allclose(jax.jit(jax.grad(density))(root, y, 1.0), expected, atol=1e-9)


def test_a_batch_of_gradients_makes_no_batched_lapack_call_which_could_deadlock():
    batched = jax.jit(jax.vmap(jax.grad(density), (None, None, 0)))
    found = batched(ROOT, Y, np.array([0.5, 1.0, 2.0]))
    np.testing.assert_allclose(found[2], jax.grad(density)(ROOT, Y, 2.0))
    lines = batched.trace(ROOT, Y, np.ones(3)).lower(lowering_platforms=("cpu",)).as_text()
    calls = [line for line in lines.splitlines() if "@lapack" in line]
    assert calls and not any("tensor<3x" in call for call in calls)


def test_the_ladder_has_few_rungs_and_wastes_little():
    sizes = {n: linalg.padded_size(n, per_doubling=16) for n in range(1, 5000)}
    assert all(n <= size <= max(32, n + 15, 1.0625 * n) for n, size in sizes.items())
    assert len({linalg.padded_size(n) for n in sizes}) == 9
