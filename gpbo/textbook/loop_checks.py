"""Input checks of the textbook loop. Values are checked when concrete, and shapes always."""

from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpbo.core.linalg import Posterior
from gpbo.textbook.checks import is_concrete, require_finite, require_positive


def observations(Xs: ArrayLike, Ys: ArrayLike) -> tuple[Array, Array]:
    """Return finite Xs (d, n) and Ys (n,) as float arrays."""
    Xs, Ys = jnp.asarray(Xs, float), jnp.asarray(Ys, float)
    require_columns(Xs.shape, Ys.shape)
    require_finite("Xs", Xs)
    require_finite("Ys", Ys)
    return Xs, Ys.ravel()


def require_columns(Xs_shape: tuple[int, ...], Ys_shape: tuple[int, ...]) -> None:
    """Require one value in Ys for each column of Xs."""
    n = Xs_shape[1] if len(Xs_shape) == 2 else None
    if Ys_shape not in [(n,), (n, 1), (1, n)]:
        hint = " Is Xs transposed?" if n and Xs_shape[:1] == Ys_shape[:1] else ""
        raise ValueError(
            f"Points are columns: Xs must have shape (d, n) and Ys (n,), but they have {Xs_shape} "
            f"and {Ys_shape}.{hint}"
        )


def point(name: str, x: ArrayLike, d: int) -> Array:
    """Return one point as a (d,) float array."""
    x = jnp.asarray(x, float)
    _require_point(name, x, d)
    return x.ravel()


def random_point(x: ArrayLike, d: int) -> np.ndarray:
    """Return what `random_x` gave as a (d,) NumPy array, which is quicker to make than JAX's."""
    x = np.asarray(x, float)
    _require_point("The result of random_x()", x, d)
    return x.ravel()


def objective_value(value: Any) -> float:
    """Return what the objective gave as a float."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"The objective must return one real number, but returned {value!r}.")
    return np.nan if np.ma.is_masked(value) else float(array.item())


def box(bounds: tuple[ArrayLike, ArrayLike] | None, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (low, high) as (d,) arrays; infinite without bounds."""
    try:
        low, high = (
            np.broadcast_to(np.asarray(side, float), (d,))
            for side in ((-np.inf, np.inf) if bounds is None else bounds)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"bounds must be (low, high), each a scalar or of shape ({d},), but got {bounds!r}."
        ) from error
    require_ordered(low, high)
    return low, high


def require_ordered(low: Any, high: Any) -> None:
    """Require a box that is not empty."""
    if is_concrete((low, high)) and not np.all(np.less_equal(low, high)):
        raise ValueError(f"bounds must be (low, high) with low <= high, but got {low} and {high}.")


def require_finite_descent(value: Array, alpha: Any) -> None:
    """Blame the step size for a descent that ended at no number."""
    if is_concrete(value) and not np.isfinite(value).all():
        raise ValueError(
            f"The descent ended at {value}. Lower alpha={alpha}, pass bounds, or look for a NaN "
            "in the objective or its gradient."
        )


def require_budget(d: int, gd_nruns: int, gd_niters: int, n_warmup: int, num_iters: int) -> None:
    """Require whole numbers that describe a possible run."""
    require_count("d", d, at_least=1)
    require_count("gd_nruns", gd_nruns, at_least=1)
    require_count("gd_niters", gd_niters, at_least=0)
    require_count("n_warmup", n_warmup, at_least=0)
    require_count("num_iters", num_iters, at_least=1)
    if n_warmup > num_iters:
        raise ValueError(f"num_iters={num_iters} includes the warm-up, but n_warmup={n_warmup}.")


def require_count(name: str, value: Any, at_least: int) -> None:
    """Require a whole number."""
    if not is_concrete(value):
        return
    if not isinstance(np.asarray(value)[()], Integral) or value < at_least:
        raise ValueError(f"{name} must be an integer of at least {at_least}, but got {value!r}.")


def require_hyperparameters(gamma: Any, sigma2_noise: Any) -> None:
    """Require γ > 0 and σ² ≥ 0."""
    require_positive("gamma", gamma)
    if is_concrete(sigma2_noise) and not 0 <= sigma2_noise < np.inf:
        raise ValueError(f"sigma2_noise must be finite and not negative, but got {sigma2_noise}.")


def require_factorized(posterior: Posterior) -> None:
    """Require that the Cholesky factorization succeeded."""
    if is_concrete(posterior.alpha) and not np.isfinite(posterior.alpha).all():
        raise ValueError(
            "The kernel matrix plus noise is not positive definite. Points that (nearly) repeat "
            "need a larger sigma2_noise; a kernel of your own must be positive semi-definite."
        )


def _require_point(name: str, x: Array | np.ndarray, d: int) -> None:
    if x.size != d or x.shape not in [(), (d,), (d, 1)]:
        raise ValueError(f"{name} must be one point of shape ({d},), but has shape {x.shape}.")
    require_finite(name, x)
