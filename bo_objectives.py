"""The two objectives of the Bayesian optimization study: a synthetic curve, and MNIST."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpbo.textbook.checks import require_counts, require_finite
from gpbo.textbook.mnist import MNIST
from gpbo.textbook.mnist import (
    load_MNIST_dataset_with_validation_split as load_MNIST_dataset_with_validation_split,
)

CHANCE_ERROR = 0.9  # of guessing among ten digits


def test_objective(x: ArrayLike) -> Array:
    """cos(8x) − 0.3 + (x − 0.5)², for a scalar or a point of shape (1,)."""
    x = jnp.squeeze(jnp.asarray(x, float))
    return jnp.cos(8 * x) - 0.3 + (x - 0.5) ** 2


test_objective.__test__ = False  # type: ignore[attr-defined]  # it only has a name like a test's


def sgd_mss_with_momentum(
    Xs: ArrayLike,
    Ys: ArrayLike,
    gamma: float,
    W0: ArrayLike,
    alpha: float,
    beta: float,
    B: int,
    num_epochs: int,
) -> Array:
    """Train multinomial logistic regression by minibatch SGD with momentum; return the weights.

    Xs is (d, n), Ys is (c, n) and W0 is (c, d). `gamma` is the L2 penalty, `alpha` the step size
    and `beta` the momentum. Minibatches of B examples are taken in order, a last smaller one
    included. The arithmetic is float32, and only a new B or a new shape compiles again.
    """
    X, Y, W0 = _as_rows(Xs), _as_rows(Ys), jnp.asarray(W0, jnp.float32)
    _check_training(X, Y, B, num_epochs)
    if W0.shape != (Y.shape[1], X.shape[1]):
        raise ValueError(f"W0 must have shape {(Y.shape[1], X.shape[1])}, but has {W0.shape}.")
    W = _train(X, Y, W0, jnp.array([gamma, alpha, beta], jnp.float32), B, num_epochs)
    if not jnp.isfinite(W).all():  # divergence, unless the data are to blame
        require_finite("Xs", X)
        require_finite("Ys", Y)
    return W


def classification_error(Xs: ArrayLike, Ys: ArrayLike, W: ArrayLike) -> float:
    """The share of the columns of Xs that W labels wrongly; 1 if W is not finite."""
    return _error(_as_rows(Xs), _as_rows(Ys), W)


def mnist_hyperparameters(x: ArrayLike) -> tuple[float, float, float]:
    """Map a point of [0, 1]³ to (gamma, alpha, beta) = (10^(−8x₁), 0.5x₂, x₃)."""
    x = np.asarray(x, dtype=float)
    if x.size != 3:
        raise ValueError(f"x must have shape (3,), but has {x.shape}.")
    x1, x2, x3 = x.ravel()
    with np.errstate(over="ignore"):  # far outside the box; training then diverges
        return float(10 ** (-8 * x1)), float(0.5 * x2), float(x3)


def mnist_validation_error(
    mnist_dataset: MNIST, num_epochs: int, B: int
) -> Callable[[float, float, float], float]:
    """Return (gamma, alpha, beta) -> the validation error after training from W = 0."""
    X, Y, X_valid, Y_valid = (_as_rows(array) for array in mnist_dataset[:4])
    _check_training(X, Y, B, num_epochs)
    for name, array in zip(MNIST._fields, mnist_dataset[:4], strict=False):
        require_finite(name, array)
    W0 = jnp.zeros((Y.shape[1], X.shape[1]), jnp.float32)

    def validation_error(gamma: float, alpha: float, beta: float) -> float:
        W = _train(X, Y, W0, jnp.array([gamma, alpha, beta], jnp.float32), B, num_epochs)
        return _error(X_valid, Y_valid, W)

    return validation_error


def mnist_sgd_mss_with_momentum(
    mnist_dataset: MNIST, num_epochs: int, B: int
) -> Callable[[ArrayLike], float]:
    """Return an objective over [0, 1]³: validation error − 0.9, or 0.1 if training diverges.

    The shift puts guessing at zero, which is the Gaussian process's prior mean.
    """
    validation_error = mnist_validation_error(mnist_dataset, num_epochs, B)
    return lambda x: round(validation_error(*mnist_hyperparameters(x)) - CHANCE_ERROR, 12)


@partial(jax.jit, static_argnames="B")
def _train(X: Array, Y: Array, W0: Array, hyperparams: Array, B: int, num_epochs: int) -> Array:
    """Examples are rows here, so that a minibatch is one block of memory."""
    gamma, alpha, beta = hyperparams
    n_full, n_left = divmod(len(X), B)

    def step(state: tuple[Array, Array], start: ArrayLike, size: int) -> tuple[Array, Array]:
        W, V = state
        X_batch, Y_batch = (lax.dynamic_slice_in_dim(array, start, size) for array in (X, Y))
        residuals = jax.nn.softmax(W @ X_batch.T, axis=0) - Y_batch.T
        gradient = residuals @ X_batch / size + gamma * W
        V = beta * V - alpha * gradient
        return W + V, V

    def epoch(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        if n_full:
            state = lax.fori_loop(0, n_full, lambda i, state: step(state, i * B, B), state)
        return step(state, n_full * B, n_left) if n_left else state

    W, _ = lax.fori_loop(0, num_epochs, epoch, (W0, jnp.zeros_like(W0)))
    return W


def _error(X: Array, Y: Array, W: ArrayLike) -> float:
    W = jnp.asarray(W, jnp.float32)
    if not np.isfinite(W).all():
        return 1.0
    return float(np.mean(np.argmax(np.asarray(X @ W.T), axis=1) != np.argmax(np.asarray(Y), 1)))


def _as_rows(columns: ArrayLike) -> Array:
    return jax.device_put(np.asarray(columns, np.float32).T)


def _check_training(X: Array, Y: Array, B: int, num_epochs: int) -> None:
    if X.ndim != 2 or Y.ndim != 2 or len(X) != len(Y) or not len(X):
        raise ValueError(
            f"Examples are columns: Xs must be (d, n) and Ys (c, n), but they are {X.shape[::-1]} "
            f"and {Y.shape[::-1]}. Is one transposed?"
        )
    require_counts(1, B=B)
    require_counts(0, num_epochs=num_epochs)
