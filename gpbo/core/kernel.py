"""Kernel expressions: base kernels, their sums and products, and their vector of parameters.

A kernel is an immutable pytree whose leaves hold the parameters, in the units of the data. Users
write one with as many values as they know. `learnable` ties it to a table's columns and makes
every parameter a `Hyperparameter`; `frozen` gives a fitted one back as plain, comparable numbers.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpbo.core.compilation import fingerprint, tracing
from gpbo.core.distance import mixed_squared_distance, take_columns
from gpbo.core.hyperparameters import Unit, flat, resolved, with_values
from gpbo.core.units import (
    NEVER_LEARNED,
    PER_INPUT_UNITS,
    Column,
    checked_value,
    parameter,
    plain_columns,
    position_of,
    sized,
    table,
    typical_value,
)

# None until bound, then a number or a tuple with one for each input; an array in `covariance`.
Value = Any

BUILT_IN: dict[str, type["BaseKernel"]] = {}


class Entry(NamedTuple):
    """One number of a kernel, such as `Matern.length_scale[dose]`, and the inputs it is for."""

    label: str
    leaf: int
    unit: Unit
    columns: tuple[int, ...]
    value: float
    free: bool


class Decay(NamedTuple):
    """variance · e^−r Σⱼ coefficientsⱼ rʲ / j! at r = rate · |x − z| / ℓ, which is Markov in x."""

    variance: Any
    length_scale: Any
    rate: float
    coefficients: tuple[float, ...]


class Kernel:
    """A covariance function. Combine with `+` and `*`; subclass `BaseKernel` for a new one."""

    def matrix(self, X1: Array, X2: Array) -> Array:
        """The (n1, n2) covariance of a bound kernel."""
        raise NotImplementedError

    def diagonal(self, X: Array) -> Array:
        """The (n,) prior variance of a bound kernel."""
        raise NotImplementedError

    def leaves(self) -> list["BaseKernel"]:
        """The base kernels, from left to right."""
        raise NotImplementedError

    def with_leaves(self, leaves: Iterator["Kernel"]) -> "Kernel":
        """The same expression around other leaves."""
        return next(leaves)

    def expanded(self) -> "Kernel":
        """The same covariance in base kernels alone, for a kernel that ties their numbers."""
        return self

    def terms(self) -> list["Kernel"]:
        """The kernels whose sum this is."""
        return [self]

    def variance_shares(self) -> list[float | None]:
        """Each leaf's starting share of the target's variance; None for a unitless factor."""
        return [1.0]

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def learnable(self, columns: Sequence[Column], variance: float = 1.0) -> "Kernel":
        """The kernel bound to these inputs, ready to be fitted to a target of this variance."""
        return self.with_leaves(
            leaf.with_hyperparameters(columns, share * variance if share else 1.0)
            for leaf, share in zip(self.leaves(), self.variance_shares(), strict=True)
        )

    def frozen(self) -> "Kernel":
        """A bound kernel with Python numbers for values, so that it compares, hashes and prints."""
        return jax.tree.map(lambda value: as_tuples(np.asarray(value).tolist()), resolved(self))

    def as_written(self, columns: Sequence[Column]) -> "Kernel":
        """The kernel, marked so that compiled code is reused until a user's code is edited."""
        return self.with_leaves(
            leaf if leaf.is_built_in() else leaf.changed(revision=_revision(leaf, columns))
            for leaf in self.leaves()
        )

    def entries(self, columns: Sequence[Column]) -> list[Entry]:
        """Every number of the kernel, in the order of its vector, under a label of its own."""
        leaves, entries = self.learnable(columns).leaves(), []
        kinds = [type(leaf).__name__ for leaf in leaves]
        for index, (leaf, kind) in enumerate(zip(leaves, kinds, strict=True)):
            owner = kind + (str(kinds[: index + 1].count(kind)) if kinds.count(kind) > 1 else "")
            for name, unit in leaf.units().items():
                h, label = getattr(leaf, name), f"{owner}.{name}"
                places = [(label, leaf.bound_columns)]
                if h.value.ndim:
                    places = [(f"{label}[{columns[k].name}]", (k,)) for k in leaf.bound_columns]
                for (label, inputs), value in zip(places, h.value.ravel().tolist(), strict=True):
                    entries.append(Entry(label, index, unit, inputs, value, h.free))
        return entries

    def hyperparam_names(self, d: int) -> list[str]:
        """What each entry of the `cov_func` vector is, for d inputs."""
        return ["noise_variance"] + [e.label for e in self.entries(plain_columns(d)) if e.free]

    def initial_hyperparams(self, d: int) -> np.ndarray:
        """A starting `cov_func` vector for d standardized inputs and a standardized target."""
        return np.array([0.1] + [e.value for e in self.entries(plain_columns(d)) if e.free])

    def __call__(self, X1: ArrayLike, X2: ArrayLike, hyperparams: ArrayLike) -> Array:
        """The kernel as a `cov_func` of gp.py: the vector is the noise, then the free values."""
        X1, X2, hyperparams = (jnp.asarray(array, float) for array in (X1, X2, hyperparams))
        if X1.ndim != 2 or X1.shape[1:] != X2.shape[1:]:
            raise ValueError(
                f"X1 and X2 must be (n1, d) and (n2, d); got {X1.shape} and {X2.shape}."
            )
        kernel = self.learnable(plain_columns(X1.shape[1]))
        numbers = flat(kernel)
        if hyperparams.shape != (1 + numbers.free.sum(),):
            raise ValueError(
                f"{self!r} takes {1 + numbers.free.sum()} hyperparameters, "
                f"{self.hyperparam_names(X1.shape[1])}; got shape {hyperparams.shape}."
            )
        values = jnp.asarray(numbers.value).at[numbers.free].set(hyperparams[1:])
        return resolved(with_values(kernel, values)).matrix(X1, X2)


@dataclass(frozen=True, repr=False)
class Combination(Kernel):
    """Two or more kernels under one operator."""

    combine: ClassVar[Callable[[Any, Any], Any]]

    parts: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Kernel:
        """The combination without nesting, so that (a + b) + c equals a + (b + c)."""
        parts = [part for k in kernels for part in (k.parts if isinstance(k, cls) else [k])]
        return cls(tuple(parts)) if len(parts) > 1 else parts[0]

    def matrix(self, X1: Array, X2: Array) -> Array:
        return functools.reduce(type(self).combine, (part.matrix(X1, X2) for part in self.parts))

    def diagonal(self, X: Array) -> Array:
        return functools.reduce(type(self).combine, (part.diagonal(X) for part in self.parts))

    def leaves(self) -> list["BaseKernel"]:
        return [leaf for part in self.parts for leaf in part.leaves()]

    def with_leaves(self, leaves: Iterator[Kernel]) -> Kernel:
        return self.of(*[part.with_leaves(leaves) for part in self.parts])

    def expanded(self) -> Kernel:
        return self.of(*[part.expanded() for part in self.parts])

    def __reduce__(self) -> tuple[Any, ...]:
        # As `a + b`, so that a pickle names the leaves' classes alone and outlives a move.
        return functools.reduce, (type(self).combine, self.parts)


@jax.tree_util.register_dataclass
class Sum(Combination):
    """The covariance of a sum of independent functions."""

    combine = operator.add

    def terms(self) -> list[Kernel]:
        return list(self.parts)

    def variance_shares(self) -> list[float | None]:
        shares = [share for part in self.parts for share in part.variance_shares()]
        return [share and share / len(self.parts) for share in shares]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@jax.tree_util.register_dataclass
class Product(Combination):
    """Two points are alike where every factor says so. The first that can carries the unit."""

    combine = operator.mul

    def variance_shares(self) -> list[float | None]:
        shares: list[float | None] = []
        for part in self.parts:
            shares += [None] * len(part.leaves()) if any(shares) else part.variance_shares()
        return shares

    def __repr__(self) -> str:
        return " * ".join(f"({p!r})" if isinstance(p, Sum) else repr(p) for p in self.parts)


def _flatten(leaf: Any) -> tuple[list[Any], Hashable]:
    """Parameters are data, so that new values cost no compilation; all else is structure."""
    data, structure = _field_names(leaf.__class__)
    values = [getattr(leaf, name) for name in data]
    values = [np.array(value) if isinstance(value, tuple) else value for value in values]
    inputs = _Inputs(None if leaf.bound_columns else leaf.inputs, leaf.inputs)
    return values, (inputs, *[getattr(leaf, name) for name in structure])


@dataclass(frozen=True)
class _Inputs:
    """A bound kernel knows its inputs by position, so other names cost no compilation."""

    unbound: Any
    given: Any = dataclasses.field(compare=False, repr=False)


def _unflatten(cls: Any, structure: Any, values: Any) -> "BaseKernel":
    leaf, (inputs, *others) = object.__new__(cls), structure
    vars(leaf).update(zip(sum(_field_names(cls), ()), (*values, *others), strict=True))
    vars(leaf)["inputs"] = inputs.given
    return leaf


@functools.lru_cache(maxsize=256)
def _field_names(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    data = *cls.units(), *(it.name for it in dataclasses.fields(cls) if "is_data" in it.metadata)
    return data, tuple(
        it.name for it in dataclasses.fields(cls) if it.name not in (*data, "inputs")
    )


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenPytree:
    """Makes every subclass an immutable dataclass and a pytree, with no boilerplate."""

    def __init_subclass__(cls: Any, built_in: bool = False) -> None:
        declared = [name for name, v in vars(cls).items() if isinstance(v, dataclasses.Field)]
        cls.__annotations__ = dict.fromkeys(declared, Value) | cls.__annotations__
        dataclass(frozen=True, kw_only=True, repr=False)(cls)
        jax.tree_util.register_pytree_node(cls, _flatten, functools.partial(_unflatten, cls))
        if built_in:
            BUILT_IN[cls.__name__] = cls


class BaseKernel(_FrozenPytree, Kernel):
    """Declare fields with `parameter`, and write `covariance` with jax.numpy.

    inputs: the names or positions of the inputs that it acts on; by default all.
    fixed:  the names of parameters to hold at their given values.
    shared: learn one length scale (or period, or slope) for all inputs, not one for each.
            Giving a single number as the starting value does the same.
    straighten: an (origin, width) for each input, which is then read as
            origin + width · asinh((x − origin) / width). A width of 0 leaves it as it is.
    categorical: the positions in the table of inputs whose numbers only name things, as an
            identifier's do. `Additive` and stationary kernels take it.
    """

    takes_categories: ClassVar[bool] = True
    is_indicator: ClassVar[bool] = False  # 1 between rows that agree in its inputs, else 0

    inputs: Sequence[Hashable] | None = None
    fixed: Sequence[str] = ()
    shared: bool = False
    straighten: Any = table()
    categorical: Sequence[int] = ()
    # Where a bound kernel's inputs are in the table, and the number of categories in each.
    bound_columns: tuple[int, ...] = dataclasses.field(default=(), init=False)
    bound_levels: tuple[int, ...] = dataclasses.field(default=(), init=False, compare=False)
    revision: Hashable = dataclasses.field(default=None, init=False, compare=False)

    def covariance(self, X1: Array, X2: Array) -> Array:
        """The (n1, n2) covariance between rows of the chosen inputs, with categories one-hot."""
        raise NotImplementedError(f"{type(self).__name__} must define covariance(X1, X2).")

    def __post_init__(self) -> None:
        kind, units = type(self).__name__, self.units()
        object.__setattr__(self, "fixed", _as_names(self.fixed))
        object.__setattr__(self, "categorical", _as_names(self.categorical))
        if self.categorical and type(self).matrix is BaseKernel.matrix:
            raise ValueError(f'{kind} takes no categorical=. Use .astype("category") instead.')
        if self.inputs is not None:
            inputs = _as_names(self.inputs)
            if not inputs or len(set(inputs)) < len(inputs):
                raise ValueError(f"{kind}: inputs must be distinct and not empty; got {inputs}.")
            object.__setattr__(self, "inputs", inputs)
        if self.straighten is not None:
            pairs = np.array(self.straighten, float)
            if pairs.shape[1:] != (2,) or not np.isfinite(pairs).all() or (pairs[:, 1] < 0).any():
                raise ValueError(f"{kind}: straighten takes an (origin, width ≥ 0) for each input.")
            object.__setattr__(self, "straighten", as_tuples(pairs.tolist()))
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

    @classmethod
    def is_built_in(cls) -> bool:
        """Whether the class ships with gpbo, and so is not edited between fits."""
        return BUILT_IN.get(cls.__name__) is cls

    def settings(self) -> dict[str, Any]:
        """The keyword arguments that would build this kernel again."""
        own_first = sorted(
            dataclasses.fields(self),
            key=lambda f: f.name in ("inputs", "fixed", "shared", "straighten", "categorical"),
        )
        return {
            f.name: getattr(self, f.name)
            for f in own_first
            if f.init and getattr(self, f.name) != f.default
        }

    def changed(self, **changes: Any) -> Self:
        """A copy with other fields, unchecked since they may be traced."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), **changes)
        return duplicate

    def bound(self, columns: Sequence[Column]) -> Self:
        """A copy that knows where its inputs are in the table."""
        usable = [k for k, c in enumerate(columns) if self.takes_categories or not c.n_levels]
        names = [column.name for column in columns]
        chosen = usable if self.inputs is None else [position_of(key, names) for key in self.inputs]
        if not chosen or set(chosen) - set(usable):
            categorical = [column.name for column in columns if column.n_levels]
            raise ValueError(f"{self!r} needs numeric inputs, but {categorical} hold categories.")
        if self.straighten is not None and len(self.straighten) != len(chosen):
            raise ValueError(
                f"{self!r} has {len(chosen)} inputs, so straighten needs as many pairs."
            )
        levels = tuple(columns[k].n_levels or int(k in self.categorical) for k in chosen)
        return self.changed(bound_columns=tuple(chosen), bound_levels=levels)

    def with_hyperparameters(self, columns: Sequence[Column], variance: float) -> Self:
        """A bound copy whose parameters are sized for these inputs and `variance` to explain."""
        bound, changes = self.bound(columns), {}
        inputs = [columns[k] for k in bound.bound_columns]
        for field in dataclasses.fields(self):
            if "unit" not in field.metadata:
                continue
            name, unit, given = field.name, field.metadata["unit"], getattr(self, field.name)
            if isinstance(given, tuple) and len(given) != len(inputs):
                raise ValueError(
                    f"{type(self).__name__}.{name} has {len(given)} values for the "
                    f"{len(inputs)} inputs {[column.name for column in inputs]}."
                )
            each = self._per_input(name)
            changes[name] = sized(
                unit,
                field.metadata["typical"] * typical_value(unit, inputs, variance, not each),
                given,
                free=name not in self.fixed and unit not in NEVER_LEARNED,
                column=np.array(bound.bound_columns) if each else bound.bound_columns[0],
            )
        return bound.changed(**changes)

    def leaves(self) -> list["BaseKernel"]:
        return [self]

    def chosen_inputs(self, X: Array) -> Array:
        """The columns of X that a bound kernel acts on."""
        if not self.bound_columns:
            raise ValueError(f"{self!r} has no values yet: call it as kernel(X1, X2, hyperparams).")
        X = take_columns(X, self.bound_columns)
        if self.straighten is None:
            return X
        origin, width = jnp.asarray(self.straighten).T
        bent = origin + width * jnp.arcsinh((X - origin) / jnp.where(width > 0, width, 1.0))
        return jnp.where(width > 0, bent, X)

    def matrix(self, X1: Array, X2: Array) -> Array:
        A, B = self._one_hot(self.chosen_inputs(X1)), self._one_hot(self.chosen_inputs(X2))
        # A categorical input widens to one-hot columns, which share its values and centre on zero.
        widths = np.add(self.bound_levels, 1)
        values = {}
        for name, unit in self.units().items():
            value = jnp.asarray(getattr(self, name))
            value = jax.lax.stop_gradient(value) if name in self.fixed else value  # saves its cost
            values[name] = jnp.repeat(value, widths) if value.ndim and max(widths) > 1 else value
            if unit == "location":
                values[name] *= np.repeat(widths == 1, widths)
        K = self.changed(**values).covariance(A, B)
        if K.shape != (len(X1), len(X2)):
            raise ValueError(
                f"{type(self).__name__}.covariance returned shape {K.shape} for "
                f"{len(X1)} and {len(X2)} rows."
            )
        return K

    def diagonal(self, X: Array) -> Array:
        return jax.vmap(lambda x: self.matrix(x[None], x[None])[0, 0])(X)

    def n_features(self) -> int:
        """How many `features` a bound kernel has; 0 if no finite number of them gives it."""
        return 0

    def features(self, X: Array) -> Array:
        """The (n, n_features) matrix Φ for which the covariance is Φ Φᵀ."""
        raise NotImplementedError

    def decay(self) -> Decay | None:
        """A bound kernel as a `Decay` along its only input, if it is one."""
        return None

    def __repr__(self) -> str:
        settings = self.settings()
        if not np.any(settings.get("straighten", 0)):
            settings.pop("straighten", None)
        arguments = ", ".join(f"{name}={_brief(value)}" for name, value in settings.items())
        return f"{type(self).__name__}({arguments})"

    def _per_input(self, name: str) -> bool:
        unit, value = self.units()[name], getattr(self, name)
        if value is None:
            return unit in NEVER_LEARNED or (unit in PER_INPUT_UNITS and not self.shared)
        return isinstance(value, tuple)

    def _one_hot(self, X: Array) -> Array:
        """A column for each category, and one more for any new one."""
        if not any(self.bound_levels):
            return X
        return jnp.hstack(
            [
                (jnp.minimum(X[:, [k]], n) == jnp.arange(n + 1)).astype(X.dtype) if n else X[:, [k]]
                for k, n in enumerate(self.bound_levels)
            ]
        )


class Stationary(BaseKernel):
    """variance · correlation(r²): write `correlation`, which is 1 at zero.

    Two different categories are 1 apart, before the division by their input's length scale.
    """

    variance: Value = parameter("variance")
    length_scale: Value = parameter("length")

    def __init_subclass__(cls, built_in: bool = False) -> None:
        super().__init_subclass__(built_in)
        if "covariance" in vars(cls):
            raise TypeError(f"{cls.__name__} defines covariance, so it must subclass BaseKernel.")

    def correlation(self, squared_distance: Array) -> Array:
        """The correlation of two points at this squared distance, in length scales."""
        raise NotImplementedError(f"{type(self).__name__} must define correlation(r²).")

    def matrix(self, X1: Array, X2: Array) -> Array:
        A, B = self.chosen_inputs(X1), self.chosen_inputs(X2)
        squares = mixed_squared_distance(A, B, self.length_scale, self.bound_levels)
        return self.variance * self.correlation(squares)

    def diagonal(self, X: Array) -> Array:
        return jnp.full(len(X), self.variance * self.correlation(jnp.zeros((1, 1)))[0, 0])


def _revision(leaf: BaseKernel, columns: Sequence[Column]) -> Hashable:
    def probe(kernel: Kernel, X: Array) -> Any:
        values, pull_back = jax.vjp(lambda k: (k.matrix(X, X[1:]), k.diagonal(X)), kernel)
        return values, pull_back(values)

    bound = resolved(leaf.changed(revision=None).learnable(columns))
    with tracing(f"The kernel {type(leaf).__name__}"):
        return fingerprint(probe, bound, np.ones((3, len(columns))))


def _as_names(names: Any) -> tuple[Any, ...]:
    listed = [names] if isinstance(names, str | int) else names
    return tuple(name.item() if isinstance(name, np.generic) else name for name in listed)


def as_tuples(value: Any) -> Any:
    """Nested lists, so that they can be hashed."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _brief(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)
