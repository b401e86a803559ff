"""Compiling: quickly, within bounded memory, and anew when a user's function was edited."""

import hashlib
import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from gpbo.core.interrupts import ctrl_c
from gpbo.core.program_cache import cached

# A program holds a few megabytes, and up to 650 of the 65,530 memory mappings that Linux allows a
# process. A search for a kernel needs about 50 at once.
MAX_PROGRAMS = 96
programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()  # least recently used first
_lock = threading.Lock()


class quick_jit:
    """`jax.jit` that keeps only the latest programs, and leaves the user's own caches alone.

    Those that hold none of a user's code, and so none of their data, are also kept on disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._function(*arguments)  # as part of a larger program
        kinds = [(getattr(it, "shape", ()), getattr(it, "dtype", type(it))) for it in leaves]
        signature = structure, jax.enable_x64.value, jax.default_device.value, *kinds
        key: Any = self, signature
        with _lock:
            if program := programs.get(key):
                programs.move_to_end(key)
        if not program:
            with ctrl_c(hold=True):
                program = self._compiled(arguments, signature)
            with _lock:
                programs[key] = program
                if len(programs) > MAX_PROGRAMS:
                    programs.popitem(last=False)
        return program(*arguments)

    def _compiled(self, arguments: tuple[Any, ...], signature: Any) -> Any:
        """On a CPU, most of a small fit's time goes to compiling.

        With fewer of LLVM's passes and XLA's older code generator, which JAX 0.11 removed, that
        takes half as long, and the program runs no slower.
        """
        if jax.default_backend() != "cpu":
            return jax.jit(partial(self._function))
        quick = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
        if jax.__version_info__ < (0, 11):
            quick["xla_cpu_use_fusion_emitters"] = False

        def build() -> Any:
            return _traced(self._function, arguments).lower().compile(quick)

        if (name := _name_if_ours(self._function)) and _is_ours(jax.tree.structure(arguments)):
            return cached(repr((name, signature, quick)), arguments, build)
        return build()


def fingerprint(function: Callable[..., Any], *examples: Any) -> Hashable:
    """A digest of the program that `function` traces to now, with every constant that it reads.

    `jax.jit` knows a function by its identity, and so misses an edit to a global or a closure.
    Compiled code that is kept under this key is reused exactly as long as it is still right.
    """
    text = (traced := _traced(function, examples)).lower().as_text()
    if "callback" in text:  # Python code that the text does not show, and so equal to nothing else
        return object()
    # The text leaves out unused inputs and, under newer JAX, large constants.
    used = dce_jaxpr(traced.jaxpr.jaxpr, [True] * len(traced.jaxpr.out_avals))[1]
    digest = hashlib.sha256(f"{text}{traced.jaxpr.in_avals}{used}".encode())
    for constant in _constants(traced.jaxpr):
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


def _traced(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """As a new function, since JAX keeps a trace and its code for as long as the function lives."""
    return jax.jit(lambda *given: function(*given)).trace(*arguments)


def _name_if_ours(function: Any) -> str | None:
    """One that says all that the function does, which that of a closure or a user's would not."""
    parts = [function.func, *function.args] if isinstance(function, partial) else [function]
    names = [f"{it.__module__}.{it.__qualname__}" for it in parts if inspect.isfunction(it)]
    are_ours = [name.startswith("gpbo.") and "<" not in name for name in names]
    return " ".join(names) if sum(are_ours) == len(parts) else None


def _is_ours(structure: Any) -> bool:
    """Whether no node of a pytree, or of one that it describes, is of a user's class."""
    kind, fields = structure.node_data() or (tuple, ())
    described = (
        [it for it in fields if isinstance(it, type(structure))] if type(fields) is tuple else []
    )
    is_ours = kind.__module__.partition(".")[0] in ("builtins", "gpbo", "kernels")
    return is_ours and all(map(_is_ours, [*structure.children(), *described]))


def _constants(program: Any) -> Iterator[Any]:
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (operand.val for operand in equation.invars if hasattr(operand, "val"))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
