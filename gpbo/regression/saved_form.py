"""The versioned form in which a fitted model is saved or pickled: a header, and named arrays.

The header holds plain values: the estimator's settings, the fitted kernels and how each input is
read. A model adds its rows, and is factorized again on loading; a sparse one adds its posterior
over the inducing points instead. Nothing in it names a module of `gpbo`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.along_time import AlongTime
from gpbo.core.conditioned import LatentPosterior
from gpbo.core.exact import Exact
from gpbo.core.kernel import BaseKernel, Kernel
from gpbo.core.memory import factorization_bytes, require_memory
from gpbo.core.noise import Noise, Spread
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import float64
from gpbo.core.smoothed import Smoothed
from gpbo.core.state_space import Timeline
from gpbo.core.warp import Warp
from gpbo.regression import saved_parts
from gpbo.regression.saved_file import Arrays, Form, Header
from gpbo.regression.state import FittedState, Training

FORMAT = "gpbo model"
VERSION = 3

_SCALARS = (
    *("from_frame", "target_name", "target_mean", "method", "log_likelihood", "structure"),
    *("noise", "typical_y_std", "converged", "n_iter", "n_rows", "tail_weight", "widening"),
)


def _to_saved_form(settings: Mapping[str, Any], state: FittedState) -> tuple[Header, Arrays]:
    """The form of the current version, with the training rows if the model has them."""
    gp, posteriors = state.mode.gp, [state.mode, *state.draws]
    header, arrays = saved_parts.of(settings, state, [it.gp.kernel for it in posteriors])
    header |= {name: getattr(state, name) for name in _SCALARS} | {
        "format": FORMAT,
        "version": VERSION,
        "warp": {name: np.asarray(value).tolist() for name, value in vars(gp.warp).items()},
        "mean": float(gp.mean),
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    arrays |= {"outliers": state.outliers, "noises": [it.gp.noise.variance for it in posteriors]}
    if gp.noise.spread is not None:
        arrays |= {f"spread_{name}": value for name, value in gp.noise.spread._asdict().items()}
        arrays["spread_weights"] = [it.gp.noise.spread.weights for it in posteriors]  # type: ignore[union-attr]
    if state.method == "sparse":
        arrays |= saved_parts.sparse_arrays(posteriors)
    if isinstance(state.mode, Smoothed):
        header["timeline"], arrays["support"] = (
            state.mode.space.timeline._asdict(),
            state.mode.support,
        )
    arrays |= state.training._asdict() if state.training else {}
    return header, {name: np.asarray(array) for name, array in arrays.items()}


def _from_saved_form(
    header: Header, arrays: Arrays, name: object, kernels: Sequence[type[BaseKernel]] = ()
) -> tuple[dict[str, Any], FittedState]:
    """The estimator's settings and its fitted state, from the form of any version so far."""
    saved_parts.require_known_version(header, VERSION, name)
    for version in range(header["version"], VERSION):
        MIGRATIONS[version](header, arrays)
    settings, fitted, parts = saved_parts.read(header, arrays, kernels)
    training = Training(*(arrays[name] for name in Training._fields)) if "X" in arrays else None
    if header["method"] in ("exact", "subset"):
        needed = factorization_bytes(header["n_rows"])
        require_memory(needed, f"Loading {name}", "Load it on a larger machine.")
    with float64():
        posteriors = [_conditioned(header, arrays, kernel, k) for k, kernel in enumerate(fitted)]
    return settings, FittedState(
        mode=posteriors[0],
        draws=posteriors[1:],
        outliers=arrays["outliers"],
        search=header["search"] and pd.DataFrame(header["search"]),
        training=training,
        **parts,
        **{name: header[name] for name in _SCALARS},
    )


def _conditioned(header: Header, arrays: Arrays, kernel: Kernel, index: int) -> LatentPosterior:
    """The posterior at the mode, which comes first, or at a draw."""
    spread = None
    if "spread_weights" in arrays:
        spread = Spread._make(arrays[f"spread_{name}"] for name in Spread._fields)
        spread = spread._replace(weights=spread.weights[index])
    warp = Warp(**saved_parts.with_tuples(header["warp"]))
    gp = GP(Noise(arrays["noises"][index], spread), kernel, warp, header["mean"]).settled()
    if header["method"] == "sparse":
        return saved_parts.sparse_posterior(arrays, gp, index)
    rows = Training._make(np.delete(arrays[n], arrays["outliers"], 0) for n in Training._fields)
    X, y, own, shift = (
        rows.X,
        rows.y,
        rows.own_variance + rows.stand_in_variance,
        rows.stand_in_shift,
    )
    if header["method"] == "along time":
        timeline = Timeline(**saved_parts.with_tuples(header["timeline"]))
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


REGRESSOR_FORM = Form(FORMAT, _to_saved_form, _from_saved_form)
