"""What the saved forms of a regressor and of a classifier both hold: settings, inputs, kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gpbo.core.conditioned import Conditioned
from gpbo.core.kernel import BUILT_IN, BaseKernel, Combination, Kernel, Product, Sum
from gpbo.core.linalg import Posterior
from gpbo.core.process import GP
from gpbo.core.runtime import float64
from gpbo.core.units import Column
from gpbo.regression.gaps import Donors
from gpbo.regression.saved_file import Arrays, Header
from gpbo.tables.fields import Field


def of(settings: Mapping[str, Any], state: Any, kernels: Sequence[Kernel]) -> tuple[Header, Arrays]:
    """`kernels` are the mode's, and then each draw's."""
    header = {
        "settings": {**settings, "kernel": kernel_to_header(settings["kernel"])},
        "kernels": [kernel_to_header(kernel.frozen()) for kernel in kernels],
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
    }
    arrays = {name: getattr(state, name) for name in ("reference_rows", "extent")}
    return header, arrays | {"donors": state.donors.rows}


def read(
    header: Header, arrays: Arrays, own: Sequence[type[BaseKernel]]
) -> tuple[dict[str, Any], list[Kernel], dict[str, Any]]:
    """The estimator's settings, the bound kernels, and the state's fields that describe inputs."""
    settings = with_tuples(header["settings"])
    settings["kernel"] = _kernel_from(settings["kernel"], own)
    fields = [Field(**with_tuples(field)) for field in header["fields"]]
    columns = [Column(**with_tuples(column)) for column in header["columns"]]
    with float64():
        fitted, kernels = [_kernel_from(saved, own) for saved in header["kernels"]], []
        revisions = [leaf.revision for leaf in fitted[0].as_written(columns).leaves()]
        for kernel in fitted:
            leaves = zip(kernel.learnable(columns).leaves(), revisions, strict=True)
            kernels.append(kernel.with_leaves(leaf.changed(revision=it) for leaf, it in leaves))
    parts = {"fields": fields, "columns": columns, "donors": Donors.of(arrays["donors"], fields)}
    return settings, kernels, parts | {name: arrays[name] for name in ("reference_rows", "extent")}


def require_known_version(header: Header, version: int, name: object) -> None:
    """Refuse the form of a later release."""
    if header["version"] > version:
        raise ValueError(
            f"{name} was saved by a newer gpbo, in format version {header['version']}; this one "
            f"reads up to version {version}. Upgrade gpbo."
        )


def sparse_arrays(posteriors: Sequence[Any]) -> Arrays:
    """Of posteriors over the same inducing points."""
    return {
        "support": posteriors[0].support,
        "chol": [it.posterior.chol for it in posteriors],
        "alpha": [it.posterior.alpha for it in posteriors],
        "inducing_chol": [it.inducing_chol for it in posteriors],
    }


def sparse_posterior(arrays: Arrays, gp: GP, index: int) -> Conditioned:
    """One of those again."""
    chol, alpha, inducing_chol = (arrays[n][index] for n in ("chol", "alpha", "inducing_chol"))
    mask: Any = np.ones(len(alpha), bool)
    return Conditioned(
        gp, *jax.device_put((arrays["support"], Posterior(chol, alpha, mask), inducing_chol))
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
            f"This model uses a kernel of your own. Pass its class: load(path, kernels=[{cls}])."
        )
    return cls(**with_tuples(saved["settings"]))


def with_tuples(saved: Any) -> Any:
    """JSON turns tuples into lists, which could not be hashed."""
    if isinstance(saved, dict):
        return {key: with_tuples(value) for key, value in saved.items()}
    return tuple(map(with_tuples, saved)) if isinstance(saved, list) else saved
