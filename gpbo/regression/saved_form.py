"""The versioned form in which a fitted model is saved or pickled: a header, and named arrays.

The header holds plain values: the estimator's settings, the fitted kernel and how each input is
read. An exact model adds its rows, and is factorized again on loading. A sparse one adds its
posterior over the inducing points instead. Nothing in it names a module of `gpbo`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.conditioned import Conditioned
from gpbo.core.exact import Exact
from gpbo.core.kernel import BUILT_IN, BaseKernel, Combination, Kernel, Product, Sum
from gpbo.core.linalg import Posterior
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.process import GP, Noise, Rows
from gpbo.core.runtime import float64
from gpbo.core.units import Column
from gpbo.core.warp import Warp
from gpbo.regression.state import FittedState
from gpbo.regression.table import Field
from gpbo.regression.target import LOG

FORMAT = "gpbo model"
VERSION = 1

Header = dict[str, Any]
Arrays = dict[str, Any]

# Each changes the form of its version, in place, into that of the next.
MIGRATIONS: dict[int, Callable[[Header, Arrays], None]] = {}

_SCALARS = (
    "from_frame",
    "target_name",
    "method",
    "log_likelihood",
    "converged",
    "n_iter",
    "n_rows",
)


def to_saved_form(settings: Mapping[str, Any], state: FittedState) -> tuple[Header, Arrays]:
    """The form of the current version, with the training rows if the model has them."""
    gp = state.mode.gp
    header = {name: getattr(state, name) for name in _SCALARS} | {
        "format": FORMAT,
        "version": VERSION,
        "settings": {**settings, "kernel": kernel_to_header(settings["kernel"])},
        "kernel": kernel_to_header(gp.kernel.frozen()),
        "noise": float(gp.noise.variance),
        "target": {"log": state.transform == "log", "offset": float(gp.mean)},
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    arrays = {name: getattr(state, name) for name in ("reference_rows", "extent", "X", "y")}
    if state.method == "sparse":
        _, support, (chol, alpha, _), inducing_chol = state.mode
        arrays |= {"support": support, "chol": chol, "alpha": alpha, "inducing_chol": inducing_chol}
    return header, {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def from_saved_form(
    header: Header, arrays: Arrays, name: object, kernels: Sequence[type[BaseKernel]] = ()
) -> tuple[dict[str, Any], FittedState]:
    """The estimator's settings and its fitted state, from the form of any version so far."""
    if header["version"] > VERSION:
        raise ValueError(
            f"{name} was saved by a newer gpbo, in format version {header['version']}; this one "
            f"reads up to version {VERSION}. Upgrade gpbo."
        )
    for version in range(header["version"], VERSION):
        MIGRATIONS[version](header, arrays)
    settings = header["settings"] | {"kernel": _kernel_from(header["settings"]["kernel"], kernels)}
    columns = [Column(**_with_tuples(column)) for column in header["columns"]]
    with float64():
        kernel = _kernel_from(header["kernel"], kernels).as_written(columns).learnable(columns)
        warp = LOG if header["target"]["log"] else Warp()
        gp = GP(Noise(header["noise"]), kernel, warp, header["target"]["offset"]).settled()
        if header["method"] == "sparse":
            mask: Any = np.ones(len(arrays["alpha"]), bool)
            posterior = Posterior(arrays["chol"], arrays["alpha"], mask)
            mode = Conditioned(gp, arrays["support"], posterior, arrays["inducing_chol"])
        else:
            needed = factorization_bytes(header["n_rows"])
            require_memory(needed, f"Loading {name}", "Load it on a larger machine.")
            mode, _ = Exact(Rows.padded(arrays["X"], arrays["y"])).condition(gp)
    return settings, FittedState(
        fields=[Field(**_with_tuples(field)) for field in header["fields"]],
        columns=columns,
        mode=mode,
        search=header["search"] and pd.DataFrame(header["search"]),
        reference_rows=arrays["reference_rows"],
        extent=arrays["extent"],
        X=arrays.get("X"),
        y=arrays.get("y"),
        **{name: header[name] for name in _SCALARS},
    )


def kernel_to_header(kernel: Any) -> Any:
    """A kernel as dicts. A user's class stays a class, which a file then holds by its name."""
    if isinstance(kernel, Combination):
        parts = [kernel_to_header(part) for part in kernel.parts]
        return {"sum" if isinstance(kernel, Sum) else "product": parts}
    if not isinstance(kernel, BaseKernel):
        return kernel
    origin = {"built_in": type(kernel).__name__} if kernel.is_built_in() else {"own": type(kernel)}
    return origin | {"settings": kernel.settings()}


def _kernel_from(saved: Any, own: Sequence[type[BaseKernel]]) -> Kernel:
    if not isinstance(saved, dict):
        return saved
    for key, combination in (("sum", Sum), ("product", Product)):
        if key in saved:
            return combination.of(*(_kernel_from(part, own) for part in saved[key]))
    cls = saved["own"] if "own" in saved else BUILT_IN[saved["built_in"]]
    cls = next((given for given in own if given.__name__ == cls), cls)
    if isinstance(cls, str):
        raise ValueError(
            f"This model uses a kernel of your own. Pass its class: "
            f"GPRegressor.load(path, kernels=[{cls}])."
        )
    return cls(**_with_tuples(saved["settings"]))


def _with_tuples(saved: Any) -> Any:
    """JSON turns tuples into lists, which could not be hashed."""
    if isinstance(saved, dict):
        return {key: _with_tuples(value) for key, value in saved.items()}
    return tuple(map(_with_tuples, saved)) if isinstance(saved, list) else saved
