"""The versioned form in which a fitted model is saved or pickled: a header, and named arrays.

The header holds plain values: the estimator's settings, the fitted kernels and how each input is
read. A model adds its rows, and is factorized again on loading; a sparse one adds its posterior
over the inducing points instead. Nothing in it names a module of `gpbo`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpbo.core.along_time import AlongTime
from gpbo.core.conditioned import Conditioned, LatentPosterior
from gpbo.core.exact import Exact
from gpbo.core.kernel import BUILT_IN, BaseKernel, Combination, Kernel, Product, Sum
from gpbo.core.linalg import Posterior
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.noise import Noise, Spread
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import float64
from gpbo.core.smoothed import Smoothed
from gpbo.core.state_space import Timeline
from gpbo.core.units import Column
from gpbo.core.warp import Warp
from gpbo.regression.gaps import Donors
from gpbo.regression.state import FittedState, Training
from gpbo.regression.table import Field

FORMAT = "gpbo model"
VERSION = 3

Header = dict[str, Any]
Arrays = dict[str, Any]

_SCALARS = (
    *("from_frame", "target_name", "target_mean", "method", "log_likelihood", "structure"),
    *("noise", "typical_y_std", "converged", "n_iter", "n_rows", "tail_weight", "widening"),
)


def to_saved_form(settings: Mapping[str, Any], state: FittedState) -> tuple[Header, Arrays]:
    """The form of the current version, with the training rows if the model has them."""
    gp, posteriors = state.mode.gp, [state.mode, *state.draws]
    header = {name: getattr(state, name) for name in _SCALARS} | {
        "format": FORMAT,
        "version": VERSION,
        "settings": {**settings, "kernel": kernel_to_header(settings["kernel"])},
        "kernels": [kernel_to_header(it.gp.kernel.frozen()) for it in posteriors],
        "warp": {name: np.asarray(value).tolist() for name, value in vars(gp.warp).items()},
        "mean": float(gp.mean),
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    arrays = {name: getattr(state, name) for name in ("reference_rows", "extent", "outliers")}
    arrays |= {"donors": state.donors.rows, "noises": [it.gp.noise.variance for it in posteriors]}
    if gp.noise.spread is not None:
        arrays |= {f"spread_{name}": value for name, value in gp.noise.spread._asdict().items()}
        arrays["spread_weights"] = [it.gp.noise.spread.weights for it in posteriors]  # type: ignore[union-attr]
    if state.method == "sparse":
        sparse = [it for it in posteriors if isinstance(it, Conditioned)]
        arrays |= {
            "support": state.mode.support,
            "chol": [it.posterior.chol for it in sparse],
            "alpha": [it.posterior.alpha for it in sparse],
            "inducing_chol": [it.inducing_chol for it in sparse],
        }
    if isinstance(state.mode, Smoothed):
        header["timeline"], arrays["support"] = (
            state.mode.space.timeline._asdict(),
            state.mode.support,
        )
    arrays |= state.training._asdict() if state.training else {}
    return header, {name: np.asarray(array) for name, array in arrays.items()}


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
    settings = _with_tuples(header["settings"])
    settings["kernel"] = _kernel_from(settings["kernel"], kernels)
    fields = [Field(**_with_tuples(field)) for field in header["fields"]]
    columns = [Column(**_with_tuples(column)) for column in header["columns"]]
    training = Training(*(arrays[name] for name in Training._fields)) if "X" in arrays else None
    if header["method"] in ("exact", "subset"):
        needed = factorization_bytes(header["n_rows"])
        require_memory(needed, f"Loading {name}", "Load it on a larger machine.")
    with float64():
        fitted = [_kernel_from(saved, kernels) for saved in header["kernels"]]
        revisions = [leaf.revision for leaf in fitted[0].as_written(columns).leaves()]
        posteriors = []
        for index, kernel in enumerate(fitted):
            leaves = zip(kernel.learnable(columns).leaves(), revisions, strict=True)
            kernel = kernel.with_leaves(leaf.changed(revision=it) for leaf, it in leaves)
            posteriors.append(_conditioned(header, arrays, kernel, index))
    return settings, FittedState(
        fields=fields,
        columns=columns,
        mode=posteriors[0],
        draws=posteriors[1:],
        outliers=arrays["outliers"],
        search=header["search"] and pd.DataFrame(header["search"]),
        reference_rows=arrays["reference_rows"],
        donors=Donors.of(arrays["donors"], fields),
        extent=arrays["extent"],
        training=training,
        **{name: header[name] for name in _SCALARS},
    )


def _conditioned(header: Header, arrays: Arrays, kernel: Kernel, index: int) -> LatentPosterior:
    """The posterior at the mode, which comes first, or at a draw."""
    spread = None
    if "spread_weights" in arrays:
        spread = Spread._make(arrays[f"spread_{name}"] for name in Spread._fields)
        spread = spread._replace(weights=spread.weights[index])
    warp = Warp(**_with_tuples(header["warp"]))
    gp = GP(Noise(arrays["noises"][index], spread), kernel, warp, header["mean"]).settled()
    if header["method"] == "sparse":
        chol, alpha, inducing_chol = (arrays[n][index] for n in ("chol", "alpha", "inducing_chol"))
        mask: Any = np.ones(len(alpha), bool)
        return Conditioned(
            gp, *jax.device_put((arrays["support"], Posterior(chol, alpha, mask), inducing_chol))
        )
    rows = Training._make(np.delete(arrays[n], arrays["outliers"], 0) for n in Training._fields)
    X, y, own, shift = (
        rows.X,
        rows.y,
        rows.own_variance + rows.stand_in_variance,
        rows.stand_in_shift,
    )
    if header["method"] == "along time":
        timeline = Timeline(**_with_tuples(header["timeline"]))
        return AlongTime.of(X, y, own, timeline, arrays["support"], shift).condition(gp)[0]
    return Exact(Rows.padded(X, y, own, own_shift=shift)).condition(gp)[0]


def _from_version_1(header: Header, arrays: Arrays) -> None:
    """One set of hyperparameters, even noise, complete rows, and a plain or a log scale."""
    log, mean = header["target"]["log"], header["target"]["offset"]
    y = arrays.get("y", np.exp(mean + header["target"]["variance"] / 2) if log else mean)
    header.update(
        kernels=[header["kernel"]],
        warp={"shifts": (0.0, np.inf), "limits": (0.0, np.inf)} if log else {},
        mean=mean,
        target_mean=float(np.mean(y)),
        structure=np.inf,
        typical_y_std=0.0,
    )
    arrays.update(
        noises=[header["noise"]], donors=arrays["reference_rows"], outliers=np.empty(0, int)
    )
    if "X" in arrays:
        arrays.update(gaps=np.isnan(arrays["X"]), y_std=0 * y, own_variance=0 * y)
    if header["method"] == "sparse":
        arrays.update({name: arrays[name][None] for name in ("chol", "alpha", "inducing_chol")})


def _from_version_2(header: Header, arrays: Arrays) -> None:
    """Gaussian tails, values on a limit taken as they are, and zoned dates on the UTC clock."""
    if "y" in arrays:
        arrays["stand_in_shift"] = arrays["stand_in_variance"] = np.zeros(len(arrays["y"]))
    header.update(tail_weight=0.0, widening=1.0)
    header["fields"] = [field | {"zone": "UTC"} for field in header["fields"]]


# Each changes the form of its version, in place, into that of the next.
MIGRATIONS: dict[int, Callable[[Header, Arrays], None]] = {1: _from_version_1, 2: _from_version_2}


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
