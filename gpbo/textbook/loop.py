"""What `bayes_opt` needs beyond the textbook: compilation, padding, and failed evaluations."""

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from gpbo.core.linalg import padded_size

Acquisition = Callable[[Any, Any, Any], Array]  # (Ybest, mean, stdev) -> lower is better
Kernel = Callable[[Any, Any, Any], Array]  # (Xs (d, m), Zs (d, n), gamma) -> (m, n)
Bounds = tuple[ArrayLike, ArrayLike]

_MAX_COMPILED = 32
compiled_searches: dict[Hashable, jax.stages.Compiled] = {}  # least recently used first


def compile_search(
    search: Callable[..., tuple[Array, Array]],
    acquisition: Acquisition,
    kernel: Kernel,
    settings: tuple[Any, ...],
    d: int,
    n_starts: int,
    num_iters: int,
) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """Compile `search` for a whole run, and return (Xs, Ys, starts) -> the next point.

    `jax.jit` knows a function by its identity, so it would miss a change to a global or a
    closure that the function reads. We know the acquisition and the kernel by the programs they
    trace to now. The settings are data, and the observations are padded to one size.
    """
    size = padded_size(num_iters, per_doubling=2)
    # The arguments bound in a Partial, such as κ, are data too.
    bound, structure = jax.tree.flatten([_as_partial(acquisition), _as_partial(kernel)])
    Xs, Ys, mask = np.zeros((d, size)), np.zeros(size), np.ones(size, bool)
    examples = (bound, settings, Xs, Ys, mask, np.zeros((n_starts, d)))

    def probe(bound: list[Array], Xs: Array, x: Array, scalars: Array) -> tuple[Array, ...]:
        acquisition, kernel = jax.tree.unflatten(structure, bound)
        try:
            return _probe(acquisition, kernel, Xs, x, scalars)
        except TypeError as error:
            error.add_note(
                "acquisition(Ybest, mean, stdev) and kernel(Xs, Zs, gamma) are differentiated: "
                "write them with jax.numpy and jax.scipy. For LCB, pass lcb_acquisition(kappa)."
            )
            raise

    def run(bound: list[Array], *arguments: Any) -> tuple[Array, Array]:
        return search(*jax.tree.unflatten(structure, bound), *arguments)

    key = (search, n_starts, _fingerprint(probe, bound, Xs, Xs[:, :1], np.zeros(4)))
    compiled = compiled_searches.pop(key, None) or jax.jit(run).lower(*examples).compile()
    compiled_searches[key] = compiled
    if len(compiled_searches) > _MAX_COMPILED:
        del compiled_searches[next(iter(compiled_searches))]

    def next_point(Xs: np.ndarray, Ys: np.ndarray, starts: np.ndarray) -> np.ndarray:
        # Pad with a real point, since a user's kernel may be undefined at zero.
        columns = np.minimum(np.arange(size), len(Ys) - 1)
        padded = Xs[:, columns], failures_as_worst(Ys)[columns], np.arange(size) < len(Ys)
        value, x = map(np.asarray, compiled(bound, settings, *padded, starts))
        if np.isfinite(value):
            return x
        # An error here would throw away the evaluations already paid for.
        warnings.warn(
            "No descent ended at a finite acquisition, so a random point is evaluated. Raise "
            "sigma2_noise, lower gd_alpha, or look for a NaN in your own acquisition, kernel or "
            "their gradients.",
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


def best_evaluation(Xs: np.ndarray, Ys: np.ndarray) -> tuple[float, np.ndarray]:
    """The lowest finite value and its point; NaN for both, with a warning, if there is none."""
    if not np.isfinite(Ys).any():
        warnings.warn("The objective never returned a finite value.", RuntimeWarning, stacklevel=3)
        return np.nan, np.full(len(Xs), np.nan)
    best = np.argmin(np.where(np.isfinite(Ys), Ys, np.inf))
    return float(Ys[best]), Xs[:, best].copy()


def _as_partial(function: Callable[..., Array]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def _probe(
    acquisition: Acquisition, kernel: Kernel, Xs: Array, x: Array, scalars: Array
) -> tuple[Array, ...]:
    """Use both functions at the search's shapes, derivatives included, and check their results."""
    gamma, Ybest, mean, stdev = jnp.unstack(scalars)
    value, acquisition_vjp = jax.vjp(acquisition, Ybest, mean, stdev)
    K_cross, kernel_vjp = jax.vjp(lambda x: kernel(Xs, x, gamma), x)
    if jnp.shape(value) != ():
        raise ValueError(f"acquisition must return a scalar, but gave shape {jnp.shape(value)}.")
    if jnp.shape(K_cross) != (Xs.shape[1], 1):
        raise ValueError(
            "Points are columns: kernel must return (m, n) for Xs (d, m) and Zs (d, n), but gave "
            f"{jnp.shape(K_cross)} for {Xs.shape} and {x.shape}."
        )
    return value, K_cross, kernel(Xs, Xs, gamma), *acquisition_vjp(value), *kernel_vjp(K_cross)


def _fingerprint(function: Callable[..., Any], *examples: Any) -> Hashable:
    """A digest of the program that `function` traces to, with every constant it reads."""
    program = jax.jit(function, keep_unused=True).lower(*examples).as_text()
    if "callback" in program:  # Python code that the text does not show: equal to nothing else
        return object()
    return hashlib.sha256(program.encode()).digest()
