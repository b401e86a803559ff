"""Checks on what users pass to the textbook functions: values when concrete, and shapes always."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from gpbo.core.compilation import tracing
from kernels import Kernel

SAFE_DISTANCE = "If it takes jnp.sqrt of a squared distance, use kernels.distance instead."
_FORM_OF_BOUNDS = (
    "bounds must be (low, high), two scalars or two vectors such as ([0, 0], [1, 5]), and not "
    "SciPy's pair for each dimension."
)


def is_concrete(array: object) -> bool:
    """Whether the values are known, as they are not under `jit`, `grad` or `vmap`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(array))


def count_non_finite(array: ArrayLike) -> int:
    """How many values are known to be NaN or infinite. It waits until JAX has computed them."""
    return int(np.sum(~np.isfinite(np.asarray(array, float)))) if is_concrete(array) else 0


def require_finite(name: str, array: ArrayLike) -> None:
    """Require numbers only, and count what is not."""
    if count := count_non_finite(array):
        raise ValueError(f"{name} holds {count} NaN or infinite value(s). Drop or fill them first.")


def require_positive(name: str, array: ArrayLike) -> None:
    """Require that every value is finite and above zero."""
    require_finite(name, array)
    if is_concrete(array) and np.any(np.asarray(array) <= 0):
        raise ValueError(f"{name} must be positive; got {np.min(array):g}.")


def require_counts(at_least: int, **counts: Any) -> None:
    """Require whole numbers."""
    for name, n in counts.items():
        if is_concrete(n) and (not isinstance(np.asarray(n)[()], Integral) or n < at_least):
            raise ValueError(f"{name} must be an integer of at least {at_least}, but got {n!r}.")


def as_rows(name: str, points: ArrayLike, columns_of: Array | None = None) -> Array:
    """A finite matrix with a row for each point, as wide as `columns_of`."""
    matrix = jnp.asarray(points, float)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(
            f"{name} must have shape (n, d), a row for each point; got {matrix.shape}. "
            f"For a single input, pass {name}[:, None]."
        )
    if columns_of is not None and matrix.shape[1] != columns_of.shape[1]:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but the training points have "
            f"{columns_of.shape[1]} columns. Points are rows: is it transposed?"
        )
    require_finite(name, points)
    return matrix


def as_vector(name: str, values: ArrayLike, rows_of: Array | None = None) -> Array:
    """A finite (n,) vector, from (n,) or (n, 1), with a value for each row of `rows_of`."""
    vector = jnp.asarray(values, float)
    if not vector.size or vector.shape not in [(vector.size,), (vector.size, 1)]:
        raise ValueError(f"{name} must have shape (n,) or (n, 1), n > 0; got {vector.shape}.")
    if rows_of is not None and len(vector) != len(rows_of):
        transposed = rows_of.shape[1:] == (len(vector),)
        raise ValueError(
            f"{name} has {len(vector)} values for {len(rows_of)} points (shape {rows_of.shape})."
            + (" Points are rows: the inputs look transposed." if transposed else "")
        )
    require_finite(name, values)
    return vector.reshape(-1)


def as_columns(Xs: ArrayLike, Ys: ArrayLike) -> tuple[Array, Array]:
    """Finite Xs (d, n), and Ys (n,) with a value for each column."""
    Xs, Ys = jnp.asarray(Xs, float), jnp.asarray(Ys, float)
    n = Xs.shape[1] if Xs.ndim == 2 else None
    if Ys.shape not in [(n,), (n, 1), (1, n)]:
        hint = " Is Xs transposed?" if n and Xs.shape[:1] == Ys.shape[:1] else ""
        raise ValueError(
            f"Points are columns: Xs must have shape (d, n) and Ys (n,), but they have {Xs.shape} "
            f"and {Ys.shape}.{hint}"
        )
    require_finite("Xs", Xs)
    require_finite("Ys", Ys)
    return Xs, Ys.ravel()


def as_point(name: str, x: ArrayLike, d: int) -> Array | np.ndarray:
    """One finite point of shape (d,): NumPy's if it is concrete, which is quicker to make."""
    x = np.asarray(x, float) if is_concrete(x) else jnp.asarray(x, float)
    if x.size != d or x.shape not in [(), (d,), (d, 1)]:
        raise ValueError(f"{name} must be one point of shape ({d},), but has shape {x.shape}.")
    require_finite(name, x)
    return x.ravel()


def require_hyperparameters(gamma: Any, sigma2_noise: Any) -> None:
    """Require γ > 0 and σ² ≥ 0."""
    require_positive("gamma", gamma)
    if is_concrete(sigma2_noise) and not 0 <= sigma2_noise < np.inf:
        raise ValueError(f"sigma2_noise must be finite and not negative, but got {sigma2_noise}.")


def as_box(bounds: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """(low, high), each of a point's shape; infinite without bounds."""
    sides = (-np.inf, np.inf) if bounds is None else bounds
    xp = np if is_concrete(sides) else jnp
    problem = f"{_FORM_OF_BOUNDS} Got {bounds!r} for points of shape {shape}."
    # In two dimensions SciPy's pairs can also be read as a box, so only their types tell.
    if isinstance(sides, list) and all(isinstance(side, tuple) for side in sides):
        raise ValueError(problem)
    try:
        low, high = (xp.broadcast_to(xp.asarray(side, float), shape) for side in sides)
    except (TypeError, ValueError) as error:
        raise ValueError(problem) from error
    if xp is np and not np.all(low <= high):
        raise ValueError(f"{problem} They need low <= high, with np.inf for an open side.")
    return low, high


def inside(name: str, x: Any, low: Any, high: Any) -> Any:
    """The point, which only rounding may have put outside the box."""
    if not is_concrete((x, low, high)):
        return jnp.clip(x, low, high)
    clipped = np.clip(np.asarray(x), low, high)
    if np.any(np.abs(clipped - x) > np.finfo(np.float32).eps * np.abs(clipped)):
        raise ValueError(
            f"{name} is {x}, outside the box from low={low} to high={high}. {_FORM_OF_BOUNDS} "
            "If that box is the one you meant, start inside it, with np.clip if need be."
        )
    return clipped


def as_cov_func(cov_func: Callable[..., Array]) -> Partial:
    """The function, checked whenever it is called."""
    _require_signature("cov_func", cov_func, "X1, X2, hyperparams", "Matern()")
    rule = "a matrix (n1, n2). Points are rows"
    return _checked("cov_func", cov_func, rule, lambda X1, X2, _: (len(X1), len(X2)))


def as_kernel_function(kernel: Callable[..., Array]) -> Partial:
    """The function, checked whenever it is called."""
    if issubclass(kernel if isinstance(kernel, type) else type(kernel), Kernel):
        raise TypeError(
            "kernel must be a function of (Xs, Zs, gamma), such as rbf_kernel_matrix: kernel "
            "objects are for GPRegressor and for the cov_func of gp."
        )
    _require_signature("kernel", kernel, "Xs, Zs, gamma", "rbf_kernel_matrix")
    rule = "(m, n) for Xs (d, m) and Zs (d, n). Points are columns"
    return _checked("kernel", kernel, rule, lambda Xs, Zs, _: (Xs.shape[1], Zs.shape[1]))


def as_acquisition(acquisition: Callable[..., Array]) -> Partial:
    """The function, checked whenever it is called."""
    example = "ei_acquisition or lcb_acquisition(2.0)"
    _require_signature("acquisition", acquisition, "Ybest, mean, stdev", example)
    return _checked("acquisition", acquisition, "a scalar", lambda *_: ())


def _require_signature(name: str, function: Any, parameters: str, example: str) -> None:
    try:
        with suppress(ValueError):  # a compiled function may have no signature
            inspect.signature(function, follow_wrapped=False).bind(*parameters.split())
    except TypeError:
        raise TypeError(
            f"{name} must be a function of ({parameters}), such as {example}, but "
            f"{getattr(function, '__name__', repr(function))} cannot be called with those."
        ) from None


def _checked(name: str, function: Callable, rule: str, shape_for: Callable[..., tuple]) -> Partial:
    """A pytree whose leaves are the arguments that a `Partial` has bound, such as κ."""

    def call(function: Partial, *arguments: Array) -> Array:
        with tracing(name):
            try:
                result = function(*arguments)
            except ValueError as error:
                # NumPy hides JAX's complaint when a traced value is stored in one of its arrays.
                if isinstance(error.__cause__, jax.errors.ConcretizationTypeError):
                    raise error.__cause__ from None
                raise
        if (shape := jnp.shape(result)) != (expected := shape_for(*arguments)):
            raise ValueError(f"{name} gave shape {shape}, not {expected}: it must return {rule}.")
        return result

    return Partial(call, function if isinstance(function, Partial) else Partial(function))


def objective_value(value: Any) -> float:
    """What the objective gave, as a float."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"The objective must return one real number, but returned {value!r}.")
    return np.nan if np.ma.is_masked(value) else float(array.item())


def require_factorized(result: Array, noise: str, function: Callable, *arguments: Any) -> None:
    """Explain the NaN in a result that stands on the Cholesky factor of `function(*arguments)`."""
    if not count_non_finite(result):
        return
    if count_non_finite(function(*arguments)):
        raise ValueError(f"The covariance function returns NaN or infinity here. {SAFE_DISTANCE}")
    raise ValueError(
        "The covariance matrix plus noise is not positive definite. Points that (nearly) repeat "
        f"need a larger {noise}; a kernel of your own must be positive semi-definite."
    )


def require_slope(name: str, gradient: Array) -> None:
    """Require a gradient to start along, since without one no step size can help."""
    if count_non_finite(gradient):
        raise ValueError(f"The gradient of {name} is NaN or infinite at the start. {SAFE_DISTANCE}")


def require_ascent(start: Array, end: Array, step_size: float) -> None:
    """Blame the step size for an ascent that diverged or lost ground beyond rounding."""
    if is_concrete(end) and not end >= start - 1e-9 * (1 + abs(start)):
        raise ValueError(
            f"step_size={step_size:g} is too large: the log marginal likelihood went from "
            f"{start:.6g} to {end:.6g}. Try step_size={step_size / 10:g}."
        )


def require_descent(end: Array, alpha: Any, gradient: Callable[[Array], Array], x0: Array) -> None:
    """Explain a descent that ended at no number."""
    if count_non_finite(end):
        require_slope("the objective", gradient(x0))
        raise ValueError(
            f"The descent ended at {end}. Lower alpha={alpha}, pass bounds, or look for a NaN "
            "in the objective or its gradient."
        )
