"""Compiling a user's function: noticing that it was edited, and saying why JAX cannot trace it."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np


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
