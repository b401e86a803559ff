"""The versioned form in which a fitted model is saved or pickled: a header, and named arrays.

The header holds plain values: the estimator's settings, the fitted kernels and how each input is
read. A model adds its rows, and is factorized again on loading; a sparse one adds its posterior
over the inducing points instead. Several targets nest the form of each of their models.
Nothing in it names a module of `gpbo`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpbo.core.groups import GroupFactors
from gpbo.core.kernel import BaseKernel, Kernel
from gpbo.core.likelihoods.classes import Classes
from gpbo.core.likelihoods.gaussian import Gaussian, Heteroscedasticity
from gpbo.core.likelihoods.heavy_tailed import HeavyTailed
from gpbo.core.likelihoods.interface import Likelihood
from gpbo.core.likelihoods.interval import Interval
from gpbo.core.likelihoods.ordinal import OrderedClasses
from gpbo.core.linalg import Posterior
from gpbo.core.memory import require_memory
from gpbo.core.process import GP, Rows, Sites
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.interface import Solver
from gpbo.core.solvers.posterior import joined, parts_of
from gpbo.core.solvers.sparse import Sparse
from gpbo.core.solvers.state_space import Timeline
from gpbo.core.tails import Tails
from gpbo.core.units import Column
from gpbo.core.warp import Warp
from gpbo.estimators.columns.imputation import Imputer
from gpbo.estimators.fitting.calibration import Calibration
from gpbo.estimators.several_targets.models import Conditional, SeveralTargets
from gpbo.estimators.state import FittedState, Training
from gpbo.estimators.storage.archive import Arrays, Header
from gpbo.estimators.storage.kernels import (
    bound_kernels,
    kernel_from,
    kernel_to_header,
    with_tuples,
)
from gpbo.estimators.storage.migrations import current_version, migrate
from gpbo.tables.fields import Field

_SCALARS = (
    *("from_frame", "target_name", "target_mean", "method", "log_likelihood", "structure"),
    *("noise", "typical_y_std", "converged", "n_iter", "n_rows"),
)
_ARRAYS = "counts", "order", "outliers", "blanks", "reference_rows", "extent"
_TRAINING = "X", "y", "known_variance", "weights", "gaps", "y_std"
_SITES = "shift", "variance", "inflation", "offset"
_WARP = "anchors", "shifts", "root", "limits"
_SUMMARY = "chol", "alpha", "inducing_chol"


def to_form(
    format: str,
    settings: Mapping[str, Any],
    state: FittedState | SeveralTargets,
    brief: bool = False,
) -> tuple[Header, Arrays]:
    """That of the current version. If `brief`, without rows that the solver has summed up."""
    if isinstance(state, SeveralTargets):
        return _nested_form(format, settings, state, brief)
    gp, posteriors = state.mode.gp, [state.mode, *state.draws]
    tails, warp = gp.likelihood.tails, {name: getattr(gp.warp, name) for name in _WARP}
    header = {name: getattr(state, name) for name in _SCALARS} | state.calibration._asdict()
    header |= {
        "format": format,
        "version": current_version(format),
        "settings": {**settings, "kernel": kernel_to_header(settings["kernel"])},
        "kernels": [kernel_to_header(it.gp.kernel.frozen()) for it in posteriors],
        "fields": [field._asdict() for field in state.fields],
        "columns": [column._asdict() for column in state.columns],
        "classes": state.classes.tolist(),
        "classes_dtype": state.classes.dtype.str,
        "warp": {name: np.asarray(value).tolist() for name, value in warp.items()},
        "step": float(gp.likelihood.step),
        "tails": tails and {name: float(value) for name, value in tails._asdict().items()},
        "search": None if state.search is None else state.search.to_dict("list"),
    }
    if timeline := state.solver.timeline:
        header["timeline"] = timeline._asdict()
    noises: list[Any] = [it.gp.noise for it in posteriors]
    arrays = {name: getattr(state, name) for name in _ARRAYS}
    arrays |= {"mean": gp.mean, "imputer_rows": state.imputer.rows, "support": state.solver.Z}
    arrays["noises"] = [noise.variance for noise in noises]
    if isinstance(gp.likelihood, OrderedClasses):
        arrays["thresholds"] = gp.likelihood.thresholds
    if uneven := gp.noise.heteroscedasticity:
        uneven = uneven._replace(weights=[noise.heteroscedasticity.weights for noise in noises])
        arrays |= {f"heteroscedasticity_{name}": it for name, it in uneven._asdict().items()}
    if scale := gp.noise.scale:
        arrays |= {f"noise_{name}": it for name, it in scale._asdict().items()}
    if not state.solver.keeps_rows:
        parts: list[Any] = [part for it in posteriors for part in parts_of(it)]
        summaries = [(*part.posterior[:2], part.inducing_chol) for part in parts]
        arrays |= zip(_SUMMARY, zip(*summaries, strict=True), strict=True)
    if state.training and (state.solver.keeps_rows or not brief):
        rows, *rest = state.training
        arrays |= zip(_TRAINING, (*rows[:3], rows.weight, *rest), strict=True)
        arrays |= {f"site_{name}": getattr(rows.sites, name) for name in _SITES}
    return header, {name: np.asarray(array) for name, array in arrays.items()}


def from_form(
    header: Header, arrays: Arrays, name: object, own: Sequence[type[BaseKernel]] = ()
) -> tuple[dict[str, Any], Any]:
    """The estimator's settings and its fitted state, from the form of any version so far."""
    if "models" in header:
        return _from_nested_form(header, arrays, name, own)
    migrate(header, arrays, name)
    settings = with_tuples(header["settings"])
    settings["kernel"] = kernel_from(settings["kernel"], own)
    fields = [Field(**with_tuples(field)) for field in header["fields"]]
    columns = [Column(**with_tuples(column)) for column in header["columns"]]
    kernels = bound_kernels(header["kernels"], columns, own)
    gps = [_gp(header, arrays, kernel, index) for index, kernel in enumerate(kernels)]
    solver, training = _solver(header, arrays), _training(arrays) if "X" in arrays else None
    if training and solver.keeps_rows:
        rows = training.rows.take(np.delete(np.arange(header["n_rows"]), arrays["outliers"]))
        needed = solver.bytes_needed(gps[0], rows.X)
        require_memory(needed, f"Loading {name}", "Load it on a larger machine.")
        mode, *draws = (solver.condition(gp, rows)[0] for gp in gps)
    else:
        mode, *draws = (_from_summary(arrays, gp, index) for index, gp in enumerate(gps))
    return settings, FittedState(
        fields=fields,
        columns=columns,
        classes=np.array(header["classes"], header["classes_dtype"]),
        mode=mode,
        draws=draws,
        calibration=Calibration._make(header[name] for name in Calibration._fields),
        solver=solver,
        search=header["search"] and pd.DataFrame(header["search"]),
        imputer=Imputer.of(arrays["imputer_rows"], fields),
        training=training,
        **{name: arrays[name] for name in _ARRAYS},
        **{name: header[name] for name in _SCALARS},
    )


def _nested_form(
    format: str, settings: Mapping[str, Any], state: SeveralTargets, brief: bool
) -> tuple[Header, Arrays]:
    header: Header = {"format": format, "version": current_version(format), "models": {}}
    header["borrows"] = [bool(it and it.borrows) for it in state.conditionals]
    arrays = {"correlation": state.correlation, "gapped": state.gapped}
    models = {f"{k}": it for k, it in enumerate(state.marginals)}
    for k, conditional in enumerate(state.conditionals):
        if conditional:
            models[f"{k} given"], arrays[f"{k} helpers"], arrays[f"{k} measured"], _ = conditional
    for key, model in models.items():
        header["models"][key], own = to_form(format, settings, model, brief)
        arrays |= {f"{key}.{name}": array for name, array in own.items()}
    return header, arrays


def _from_nested_form(
    header: Header, arrays: Arrays, name: object, own: Sequence[type[BaseKernel]]
) -> tuple[dict[str, Any], SeveralTargets]:
    models = {}
    for key, part in header["models"].items():
        inside = {it.partition(".")[2]: arrays[it] for it in arrays if it.startswith(f"{key}.")}
        settings, models[key] = from_form(part, inside, name, own)
    conditionals = [
        Conditional(models[f"{k} given"], arrays[f"{k} helpers"], arrays[f"{k} measured"], borrows)
        if f"{k} given" in models
        else None
        for k, borrows in enumerate(header["borrows"])
    ]
    marginals = [models[f"{k}"] for k in range(len(conditionals))]
    return settings, SeveralTargets(
        marginals, conditionals, arrays["correlation"], arrays["gapped"]
    )


def _gp(header: Header, arrays: Arrays, kernel: Kernel, index: int) -> GP:
    """At the mode, which comes first, or at a draw."""
    uneven, warp = None, Warp(**with_tuples(header["warp"]))
    if "heteroscedasticity_weights" in arrays:
        names = Heteroscedasticity._fields
        uneven = Heteroscedasticity._make(arrays[f"heteroscedasticity_{name}"] for name in names)
        uneven = uneven._replace(weights=uneven.weights[index])
    noise = Gaussian(arrays["noises"][index], uneven)
    if "noise_factors" in arrays:
        scale = GroupFactors._make(arrays[f"noise_{name}"] for name in GroupFactors._fields)
        noise = noise._replace(scale=scale)
    return GP(_likelihood(header, arrays, noise, warp), kernel, warp, arrays["mean"]).settled()


def _likelihood(header: Header, arrays: Arrays, noise: Gaussian, warp: Warp) -> Likelihood:
    if "thresholds" in arrays:
        return OrderedClasses(arrays["order"].argsort(), arrays["thresholds"])
    if header["classes"]:
        return Classes()
    seen = Interval(noise, header["step"]) if np.isfinite(warp.limits).any() else noise
    return HeavyTailed(seen, Tails(**header["tails"])) if header["tails"] else seen


def _solver(header: Header, arrays: Arrays) -> Solver:
    if "timeline" in header:
        return AlongTime(Timeline(**with_tuples(header["timeline"])), arrays["support"])
    is_sparse = "inducing_chol" in arrays
    return Sparse(arrays["support"], fitc=bool(header["classes"])) if is_sparse else Exact()


def _training(arrays: Arrays) -> Training:
    X, y, known, weights, gaps, y_std = (arrays[name] for name in _TRAINING)
    sites = Sites.none(len(y))._replace(**{name: arrays[f"site_{name}"] for name in _SITES})
    return Training(Rows.of(X, y, known, sites, weights), gaps, y_std)


def _from_summary(arrays: Arrays, gp: GP, index: int) -> Any:
    parts, mask = [], np.ones(len(arrays["support"]), bool)
    for k in range(index * gp.mean.size, (index + 1) * gp.mean.size):
        chol, alpha, inducing_chol = (arrays[name][k] for name in _SUMMARY)
        summary = arrays["support"], Posterior(chol, alpha, mask), inducing_chol  # type: ignore[arg-type]
        parts.append(Conditioned(gp, *jax.device_put(summary)))
    return joined(gp, parts)
