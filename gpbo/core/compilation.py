"""Compiling: quickly, within bounded memory, and anew when a user's function was edited."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from gpbo.core.interrupts import ctrl_c

# A program holds a few megabytes, and up to 650 of the 65,530 memory mappings that Linux allows a
# process. A search for a kernel needs about 50 at once.
MAX_PROGRAMS = 96
programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()  # least recently used first
_lock = threading.Lock()


class quick_jit:
    """`jax.jit` that keeps only the latest programs, and leaves the user's own caches alone.

    On a CPU, most of a small fit's time goes to compiling. With fewer of LLVM's passes and XLA's
    older code generator, which JAX 0.11 removed, that takes half as long, and runs no slower.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._function(*arguments)  # as part of a larger program
        kinds = [
            (getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))) for leaf in leaves
        ]
        key: Any = self, structure, tuple(kinds)
        with _lock:
            if is_new := key not in programs:
                # JAX keeps compiled code for as long as its function lives, so each gets a new one.
                programs[key] = jax.jit(partial(self._function), compiler_options=_options())
            programs.move_to_end(key)
            program = programs[key]
            if len(programs) > MAX_PROGRAMS:
                programs.popitem(last=False)
        with ctrl_c(hold=True) if is_new else nullcontext():
            return program(*arguments)


def _options() -> dict[str, Any]:
    quick = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):
        quick["xla_cpu_use_fusion_emitters"] = False
    return quick if jax.default_backend() == "cpu" else {}


def fingerprint(function: Callable[..., Any], *examples: Any) -> Hashable:
    """A digest of the program that `function` traces to now, with every constant that it reads.

    `jax.jit` knows a function by its identity, and so misses an edit to a global or a closure.
    Compiled code that is kept under this key is reused exactly as long as it is still right.
    """
    # A new lambda, because JAX remembers the trace of any function that it has seen.
    traced = jax.jit(lambda *arguments: function(*arguments), keep_unused=True).trace(*examples)
    program = traced.lower().as_text()
    if "callback" in program:  # Python code that the text does not show: equal to nothing else
        return object()
    digest = hashlib.sha256(program.encode())
    for constant in _constants(traced.jaxpr):  # newer JAX leaves large ones out of the text
        is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.digest()


@contextmanager
def tracing(name: str) -> Iterator[None]:
    """Turn JAX's complaints about a user's function into one sentence each."""
    errors = jax.errors
    try:
        yield
    except errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} branches on a value that JAX differentiates: use jnp.where in place of `if`, "
            "and jnp.maximum or jnp.minimum in place of max or min."
        ) from error
    except (errors.TracerArrayConversionError, errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} calls NumPy, SciPy, math or float() on a value that JAX differentiates: use "
            "jax.numpy and jax.scipy in their place."
        ) from error


def _constants(program: Any) -> Iterator[Any]:
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (operand.val for operand in equation.invars if hasattr(operand, "val"))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
