"""The leaves of a kernel expression: the two classes that a new kernel is written against."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.distance import squared_distance
from gpbo.core.kernel_algebra import Kernel
from gpbo.core.parameters import (
    PER_INPUT_UNITS,
    Column,
    Parameter,
    Unit,
    checked_value,
    parameter,
    position_of,
    typical_value,
)

# None until bound, then a number or a tuple with one for each input; an array in `covariance`.
Value = Any


class Binding(NamedTuple):
    """The positions of a kernel's inputs in the table, and the number of categories in each."""

    columns: tuple[int, ...]
    n_levels: tuple[int, ...]
    revision: object


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenFields:
    """Makes every subclass an immutable dataclass, so that a new kernel needs no boilerplate."""

    def __init_subclass__(cls) -> None:
        declared = [name for name, v in vars(cls).items() if isinstance(v, dataclasses.Field)]
        cls.__annotations__ = dict.fromkeys(declared, Value) | cls.__annotations__
        dataclass(frozen=True, kw_only=True, repr=False)(cls)


class BaseKernel(_FrozenFields, Kernel):
    """Declare fields with `parameter`, and write `covariance` with jax.numpy.

    inputs: the names or positions of the inputs that it acts on; by default all.
    fixed:  the names of parameters to hold at their given values.
    shared: learn one length scale (or period, or slope) for all inputs, not one for each.
            Giving a single number as the starting value does the same.
    """

    takes_categories: ClassVar[bool] = True

    inputs: Sequence[Hashable] | None = None
    fixed: Sequence[str] = ()
    shared: bool = False
    binding: Binding | None = None

    def covariance(self, X1: Array, X2: Array) -> Array:
        """The (n1, n2) covariance between rows of the chosen inputs, with categories one-hot."""
        raise NotImplementedError(f"{type(self).__name__} must define covariance(X1, X2).")

    def __post_init__(self) -> None:
        kind, units = type(self).__name__, self.units()
        object.__setattr__(self, "fixed", _as_tuple(self.fixed))
        if self.inputs is not None:
            inputs = _as_tuple(self.inputs)
            if not inputs or len(set(inputs)) < len(inputs):
                raise ValueError(f"{kind}: inputs must be distinct and not empty; got {inputs}.")
            object.__setattr__(self, "inputs", inputs)
        for name, unit in units.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_value(f"{kind}.{name}", unit, value))
        for name in self.fixed:
            if name not in units:
                raise ValueError(f"{kind} has no parameter {name!r} to fix; it has {list(units)}.")
            if getattr(self, name) is None:
                raise ValueError(f"To hold {kind}.{name} fixed, give its value: {name}=...")

    @classmethod
    def units(cls) -> dict[str, Unit]:
        """The unit of each parameter, in the order of the kernel's vector."""
        return {f.name: f.metadata["unit"] for f in dataclasses.fields(cls) if "unit" in f.metadata}

    def settings(self) -> dict[str, Any]:
        """The keyword arguments that would build this kernel again."""
        own_first = sorted(
            dataclasses.fields(self), key=lambda f: f.name in ("inputs", "fixed", "shared")
        )
        return {
            f.name: getattr(self, f.name)
            for f in own_first
            if f.name != "binding" and getattr(self, f.name) != f.default
        }

    def changed(self, **changes: Any) -> Self:
        """A copy with other fields, unchecked since they may be traced."""
        duplicate = copy.copy(self)
        vars(duplicate).update(changes)
        return duplicate

    def positions(self, columns: Sequence[Column]) -> tuple[int, ...]:
        """Where this kernel's inputs are in the table."""
        usable = [k for k, c in enumerate(columns) if self.takes_categories or not c.n_levels]
        names = [column.name for column in columns]
        chosen = usable if self.inputs is None else [position_of(key, names) for key in self.inputs]
        if not chosen or set(chosen) - set(usable):
            categorical = [column.name for column in columns if column.n_levels]
            raise ValueError(f"{self!r} needs numeric inputs, but {categorical} hold categories.")
        return tuple(chosen)

    def own_parameters(
        self, leaf: int, columns: Sequence[Column], variance: float
    ) -> list[Parameter]:
        """This kernel's numbers, as leaf number `leaf` with `variance` to explain."""
        positions = self.positions(columns)
        entries = []
        for field in dataclasses.fields(self):
            if "unit" not in field.metadata:
                continue
            name, unit, given = field.name, field.metadata["unit"], getattr(self, field.name)
            if isinstance(given, tuple) and len(given) != len(positions):
                raise ValueError(
                    f"{type(self).__name__}.{name} has {len(given)} values for the "
                    f"{len(positions)} inputs {[columns[k].name for k in positions]}."
                )
            for index, column in enumerate(positions if self._per_input(name) else [None]):
                inputs = [columns[k] for k in (positions if column is None else [column])]
                typical = typical_value(unit, inputs, len(positions), variance)
                typical *= field.metadata["typical"]
                value = typical if given is None else float(np.ravel(given)[index])
                fixed = name in self.fixed or unit == "location"
                entries.append(
                    Parameter(leaf, name, unit, column, value, typical, given is not None, fixed)
                )
        return entries

    def bound(self, columns: Sequence[Column], entries: Sequence[Parameter]) -> Self:
        """A copy that is tied to these columns and holds the values of these entries."""
        positions = self.positions(columns)
        # A user's kernel may read a global that has changed, so its compiled code is not reused.
        revision = None if type(self).__module__ == "kernels" else object()
        binding = Binding(positions, tuple(columns[k].n_levels for k in positions), revision)
        values = {name: tuple(e.value for e in entries if e.name == name) for name in self.units()}
        shaped = {name: v if self._per_input(name) else v[0] for name, v in values.items()}
        return self.changed(binding=binding, **shaped)

    def bound_to(self) -> Binding:
        """The inputs that `bind` tied this kernel to."""
        if self.binding is None:
            raise ValueError(f"{self!r} has no values yet: call it as kernel(X1, X2, hyperparams).")
        return self.binding

    def leaves(self) -> list["BaseKernel"]:
        return [self]

    def matrix(self, X1: Array, X2: Array) -> Array:
        # A categorical input widens to one-hot columns, which share its values and centre on zero.
        widths = np.add(self.bound_to().n_levels, 1)
        values = {}
        for name, unit in self.units().items():
            value = jnp.asarray(getattr(self, name))
            values[name] = jnp.repeat(value, widths) if value.ndim and max(widths) > 1 else value
            if unit == "location":
                values[name] *= np.repeat(widths == 1, widths)
        K = self.changed(**values).covariance(self._one_hot(X1), self._one_hot(X2))
        if K.shape != (len(X1), len(X2)):
            raise ValueError(
                f"{type(self).__name__}.covariance returned shape {K.shape} for "
                f"{len(X1)} and {len(X2)} rows."
            )
        return K

    def diagonal(self, X: Array) -> Array:
        return jax.vmap(lambda x: self.matrix(x[None], x[None])[0, 0])(X)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={_brief(v)}" for name, v in self.settings().items())
        return f"{type(self).__name__}({arguments})"

    def _per_input(self, name: str) -> bool:
        unit, value = self.units()[name], getattr(self, name)
        if value is None:
            return unit == "location" or (unit in PER_INPUT_UNITS and not self.shared)
        return isinstance(value, tuple)

    def _one_hot(self, X: Array) -> Array:
        """The chosen inputs, with a column for each category and one more for any new one."""
        columns, n_levels, _ = self.bound_to()
        if not any(n_levels):
            return _take(X, columns)
        return jnp.hstack(
            [
                (jnp.minimum(X[:, [k]], n) == jnp.arange(n + 1)).astype(X.dtype) if n else X[:, [k]]
                for k, n in zip(columns, n_levels, strict=True)
            ]
        )


class Stationary(BaseKernel):
    """variance · correlation(r²): write `correlation`, which is 1 at zero.

    Two different categories are 1 apart, before the division by their input's length scale.
    """

    variance: Value = parameter("variance")
    length_scale: Value = parameter("length")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "covariance" in vars(cls):
            raise TypeError(f"{cls.__name__} defines covariance, so it must subclass BaseKernel.")

    def correlation(self, squared_distance: Array) -> Array:
        """The correlation of two points at this squared distance, in length scales."""
        raise NotImplementedError(f"{type(self).__name__} must define correlation(r²).")

    def matrix(self, X1: Array, X2: Array) -> Array:
        columns, n_levels, _ = self.bound_to()
        scales = jnp.broadcast_to(jnp.asarray(self.length_scale), len(columns))
        numeric = np.equal(n_levels, 0)
        kept = np.compress(numeric, columns).tolist()
        total = squared_distance(_take(X1, kept), _take(X2, kept), scales[numeric])
        for index in np.flatnonzero(n_levels):
            k = columns[index]
            total += (X1[:, k, None] != X2[None, :, k]) / scales[index] ** 2
        return self.variance * self.correlation(total)

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), self.variance * self.correlation(jnp.zeros((1, 1)))[0, 0])


def _take(X: Array, columns: Sequence[int]) -> Array:
    return X if list(columns) == list(range(X.shape[1])) else X[:, np.array(columns, int)]


def _as_tuple(names: Any) -> tuple[Any, ...]:
    listed = [names] if isinstance(names, str | int) else names
    return tuple(name.item() if isinstance(name, np.generic) else name for name in listed)


def _brief(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)
