"""The saved-model format: one NumPy .npz archive, with no pickle and no module path in it.

Its `header` is JSON that holds the format's name and version, the estimator's settings, the
fitted kernel and how each input is read. An exact model adds its rows, and is factorized again
on loading. A sparse one adds its posterior over the inducing points instead.
"""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.exact import exact_predictor
from gpbo.core.kernel_algebra import Combination, Kernel, Product, Sum
from gpbo.core.linalg import Posterior
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.parameters import Column
from gpbo.core.predictor import Predictor
from gpbo.regression.state import FittedState
from gpbo.regression.table import Field
from gpbo.regression.target import Target
from kernels import (
    BaseKernel,
    Constant,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
)

FORMAT = "gpbo model"
VERSION = 1

_BUILT_IN = (Constant, Linear, Matern, Periodic, RationalQuadratic, SquaredExponential)
_SCALARS = (
    "from_frame",
    "target_name",
    "noise",
    "method",
    "log_likelihood",
    "converged",
    "n_iter",
    "n_rows",
)


def save_model(
    path: str | os.PathLike[str], settings: Mapping[str, Any], state: FittedState
) -> None:
    """Write beside `path` and rename, so that a crash leaves any earlier file whole."""
    header = {name: getattr(state, name) for name in _SCALARS} | {
        "format": FORMAT,
        "version": VERSION,
        "settings": settings,
        "kernel": state.predictor.kernel,
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
        "target": state.target._asdict(),
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header, default=_to_json).encode(), np.uint8),
        "reference_rows": state.reference_rows,
        "extent": state.extent,
    }
    if state.method == "sparse":
        _, support, (chol, alpha, _), inducing_chol = state.predictor
        arrays |= {"support": support, "chol": chol, "alpha": alpha, "inducing_chol": inducing_chol}
    else:
        arrays |= {"X": state.X, "y": state.y}

    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def load_model(
    path: str | os.PathLike[str], kernels: Sequence[type[BaseKernel]]
) -> tuple[dict[str, Any], FittedState]:
    """The estimator's settings and its fitted state."""
    header, arrays = _read(path)
    settings = header["settings"]
    if isinstance(settings["kernel"], dict):
        settings["kernel"] = _kernel_from(settings["kernel"], kernels)
    fields = [Field(**_with_tuples(field)) for field in header["fields"]]
    columns = [Column(**_with_tuples(column)) for column in header["columns"]]
    kernel = _kernel_from(header["kernel"], kernels).bind(columns)
    target = Target(**header["target"])

    if header["method"] == "sparse":
        arrays["mask"] = np.ones(len(arrays["alpha"]), bool)
        posterior = Posterior(arrays["chol"], arrays["alpha"], arrays["mask"])
        predictor = Predictor(kernel, arrays["support"], posterior, arrays["inducing_chol"])
    else:
        needed = factorization_bytes(header["n_rows"])
        require_memory(needed, f"Loading {path}", "Load it on a larger machine.")
        z = target.to_model(arrays["y"])
        predictor, _ = exact_predictor(kernel, header["noise"], arrays["X"], z)
    return settings, FittedState(
        fields=fields,
        columns=columns,
        target=target,
        predictor=predictor,
        search=header["search"] and pd.DataFrame(header["search"]),
        reference_rows=arrays["reference_rows"],
        extent=arrays["extent"],
        X=arrays.get("X"),
        y=arrays.get("y"),
        **{name: header[name] for name in _SCALARS},
    )


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError("format")
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError) as error:
            raise ValueError(
                f"{path} is not a saved GPRegressor, or is truncated or damaged ({error})."
            ) from error
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} was saved by a newer gpbo, in format version {header['version']}; this one "
            f"reads up to version {VERSION}. Upgrade gpbo."
        )
    return header, arrays


def _to_json(value: Any) -> Any:
    if isinstance(value, Combination):
        return {"sum" if isinstance(value, Sum) else "product": value.parts}
    if isinstance(value, BaseKernel):
        origin = "built_in" if type(value) in _BUILT_IN else "own"
        return {origin: type(value).__name__, "settings": value.settings()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.random.RandomState):
        return None  # the fit has already consumed it
    raise ValueError(
        f"Cannot save {value!r}: column names and kernel settings must be strings or numbers."
    )


def _kernel_from(saved: Mapping[str, Any], own: Sequence[type[BaseKernel]]) -> Kernel:
    for key, combination in (("sum", Sum), ("product", Product)):
        if key in saved:
            return combination.of(*(_kernel_from(part, own) for part in saved[key]))
    name, classes = (saved["own"], own) if "own" in saved else (saved["built_in"], _BUILT_IN)
    for cls in classes:
        if cls.__name__ == name:
            return cls(**_with_tuples(saved["settings"]))
    raise ValueError(
        f"This model uses a kernel of your own. Pass its class: "
        f"GPRegressor.load(path, kernels=[{name}])."
    )


def _with_tuples(saved: Any) -> Any:
    """JSON turns tuples into lists, which could not be hashed."""
    if isinstance(saved, dict):
        return {key: _with_tuples(value) for key, value in saved.items()}
    return tuple(map(_with_tuples, saved)) if isinstance(saved, list) else saved
