"""What `bayes_opt` needs beyond the textbook: compilation, padding, and failed evaluations."""

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpbo.core.compilation import fingerprint
from gpbo.core.linalg import padded_size
from gpbo.core.runtime import blas_threads
from gpbo.textbook import checks

Objective = Callable[[np.ndarray], ArrayLike]
Acquisition = Callable[[Any, Any, Any], Array]  # (Ybest, mean, stdev) -> lower is better
KernelFunction = Callable[[Any, Any, Any], Array]  # (Xs (d, m), Zs (d, n), gamma) -> (m, n)
Bounds = tuple[ArrayLike, ArrayLike]
Settings = tuple[float, float, float, int, Bounds]  # gamma, sigma2_noise, gd_alpha, gd_niters, box
LoopResult = tuple[float, np.ndarray, np.ndarray, np.ndarray]  # (y_best, x_best, Ys, Xs)

_FAR = 20  # the factor by which values may differ in size from the prior's standard deviation
_MAX_COMPILED = 32
compiled_searches: dict[Hashable, jax.stages.Compiled] = {}  # least recently used first


def compile_search(
    search: Callable[..., tuple[Array, Array]],
    acquisition: Acquisition,
    kernel: KernelFunction,
    settings: Settings,
    d: int,
    n_starts: int,
    num_iters: int,
) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """Compile `search` for a whole run, and return (Xs, Ys, starts) -> the next point.

    The settings are data and the observations are padded to one size, so the code is reused by
    any later run whose acquisition and kernel trace to the same programs.
    """
    size = padded_size(num_iters, per_doubling=2)
    functions = checks.as_acquisition(acquisition), checks.as_kernel_function(kernel)
    bound, structure = jax.tree.flatten(functions)  # the arguments bound in them, such as κ
    Xs, Ys, mask = np.zeros((d, size)), np.zeros(size), np.ones(size, bool)
    examples = (bound, settings, Xs, Ys, mask, np.zeros((n_starts, d)))

    def probe(bound: list[Array], Xs: Array, scalars: Array) -> tuple[Array, ...]:
        """Use both functions at the search's shapes, derivatives included."""
        acquisition, kernel = jax.tree.unflatten(structure, bound)
        gamma, *beliefs = jnp.unstack(scalars)
        value, acquisition_vjp = jax.vjp(acquisition, *beliefs)
        K_cross, kernel_vjp = jax.vjp(lambda x: kernel(Xs, x, gamma), Xs[:, :1])
        return value, K_cross, kernel(Xs, Xs, gamma), *acquisition_vjp(value), *kernel_vjp(K_cross)

    def run(bound: list[Array], settings: Settings, Xs: Array, *rest: Array) -> tuple[Array, ...]:
        acquisition, kernel = jax.tree.unflatten(structure, bound)
        gamma, sigma2_noise, *_ = settings
        prior_stdev = jnp.sqrt(kernel(Xs, Xs, gamma).max() + sigma2_noise)
        return *search(acquisition, kernel, settings, Xs, *rest), prior_stdev

    key = (search, n_starts, fingerprint(probe, bound, Xs, np.zeros(4)))
    compiled = compiled_searches.pop(key, None) or jax.jit(run).lower(*examples).compile()
    compiled_searches[key] = compiled
    if len(compiled_searches) > _MAX_COMPILED:
        del compiled_searches[next(iter(compiled_searches))]
    has_warned = False

    def next_point(Xs: np.ndarray, Ys: np.ndarray, starts: np.ndarray) -> np.ndarray:
        nonlocal has_warned
        Ys = failures_as_worst(Ys)
        # Pad with a real point, since a user's kernel may be undefined at zero.
        columns = np.minimum(np.arange(size), len(Ys) - 1)
        padded = Xs[:, columns], Ys[columns], np.arange(size) < len(Ys)
        with blas_threads(size):
            value, x, prior_stdev = map(np.asarray, compiled(bound, settings, *padded, starts))
        has_warned = has_warned or _warn_of_scale(Ys, prior_stdev, len(Ys) == num_iters - 1)
        if np.isfinite(value):
            return x
        # An error here would throw away the evaluations already paid for.
        warnings.warn(
            "No descent ended at a finite acquisition, so a random point is evaluated. Raise "
            "sigma2_noise, lower gd_alpha, or look for a NaN in the value or gradient of your own "
            f"acquisition or kernel. {checks.SAFE_DISTANCE}",
            RuntimeWarning,
            stacklevel=3,
        )
        return starts[0]

    return next_point


@contextlib.contextmanager
def kept_on_error(Xs: np.ndarray, Ys: np.ndarray) -> Iterator[None]:
    """Attach the evaluations already paid for to whatever ends the run."""
    try:
        yield
    except BaseException as error:
        vars(error).update(Xs=Xs, Ys=Ys)
        error.add_note(f"The {len(Ys)} evaluations so far are this exception's Xs and Ys.")
        raise


def failures_as_worst(Ys: np.ndarray) -> np.ndarray:
    """Replace non-finite values by the worst finite one.

    Leaving them out would change nothing in the model, which would propose the same point again.
    """
    is_finite = np.isfinite(Ys)
    return np.where(is_finite, Ys, Ys[is_finite].max() if is_finite.any() else 0.0)


def result_of(Xs: np.ndarray, Ys: np.ndarray) -> LoopResult:
    """The lowest finite value and its point (NaN, with a warning, if there is none), Ys and Xs."""
    if not np.isfinite(Ys).any():
        warnings.warn("The objective never returned a finite value.", RuntimeWarning, stacklevel=3)
        return np.nan, np.full(len(Xs), np.nan), Ys, Xs
    best = np.argmin(np.where(np.isfinite(Ys), Ys, np.inf))
    return float(Ys[best]), Xs[:, best].copy(), Ys, Xs


def _warn_of_scale(Ys: np.ndarray, prior_stdev: np.ndarray, is_last_step: bool) -> bool:
    """Warn of large values at once, and of small ones when no larger one can still turn up."""
    largest = np.abs(Ys).max()
    if is_far := largest > _FAR * prior_stdev or (is_last_step and largest < prior_stdev / _FAR):
        warnings.warn(
            f"The objective's values, {Ys.min():.4g} to {Ys.max():.4g}, are far from the "
            f"surrogate's scale of 0 ± {prior_stdev:.2g}, so the search may miss the minimum. "
            "Shift and rescale the objective, or use bo_study.minimize, which does it for you.",
            RuntimeWarning,
            stacklevel=4,
        )
    return bool(is_far)
