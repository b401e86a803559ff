"""Among many series, how large each term and the noise are in each: partial pooling.

Every factor has a heavy-tailed prior around the series' size. A long series thus gets the model
that it would get alone, and a short one that of its peers. The series are fitted in batches, each
of which is enough to show what they share. The first also settles the common hyperparameters, and
the others are then independent, so that joblib can spread them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from gpbo.core.groups import factors_at
from gpbo.core.hyperparameters import Hyperparameter, flat, is_hyperparameter, resolved, with_values
from gpbo.core.inference import maximize
from gpbo.core.kernel import Product, Sum
from gpbo.core.priors import StudentT
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import float64
from gpbo.core.solvers.interface import Solver
from gpbo.core.units import sized
from gpbo.estimators.fitting.fit import Fit
from kernels import Kernel, Same, Scale

_BATCH_ROWS, _LATEST_ROWS = 6144, 512  # the second of each series
_YOUNG_ROWS = 30  # too few for a size that lasts
_UNLIKE = 0.6  # the prior's scale, for a factor's logarithm
_REVIVED = 0.3  # of a term's typical variance
_TOLERANCE, _MAX_ITER = 2e-4, 40


def with_own_scales(fit: Fit) -> Fit:
    """A fit of one series, or of a table, stays as it is."""
    if not (scale := fit.gp.noise.scale) or not (timeline := fit.structure.timeline):
        return fit
    rows, count = fit.rows, len(scale.groups)
    series = factors_at(rows.X @ scale.selector, scale.groups, np.arange(count + 1))
    ages = pd.Series(rows.X[:, timeline.time]).groupby(series).rank("first", ascending=False)
    is_late = ages.to_numpy() <= max(_LATEST_ROWS, _BATCH_ROWS // count)
    # Dealt out like cards, so that the first batch is typical and all are about as large.
    turns = np.argsort(np.argsort(np.bincount(series[is_late], minlength=count), kind="stable"))
    batches = np.r_[turns % min(-(-is_late.sum() // _BATCH_ROWS), count), -1]

    def task(gp: GP, batch: int) -> tuple[GP, Solver, Rows]:
        free = batches == batch
        gp = _with_factors(gp, lambda it, lift: replace(it, value=it.value * lift**free, free=free))
        return gp, fit.solver, rows.take(is_late & free[series])

    gp = _optimized(*task(_with_factors(fit.gp, lambda it, _: _learnable(it)), 0))
    held = jax.tree.map(_held, gp, is_leaf=is_hyperparameter)
    tasks = (delayed(_optimized)(*task(held, it)) for it in range(1, batches.max() + 1))
    values = flat(gp).value
    for other in map(flat, Parallel(fit.problem.settings.n_jobs, return_as="generator")(tasks)):
        values[other.free] = other.value[other.free]
        fit.problem.report_progress()
    return replace(fit, gp=_with_factors(with_values(gp, values), lambda it, _: resolved(it)))


def with_new_series(fit: Fit, is_new: np.ndarray) -> Fit:
    """A series that has only begun with these rows gets the usual factors, times its size."""
    if not (scale := fit.gp.noise.scale) or not fit.structure.timeline:
        return fit
    codes = np.r_[np.arange(len(scale.groups)), -1]
    series = factors_at(fit.problem.X @ scale.selector, scale.groups, codes)
    lengths = np.bincount(series[~is_new] + 1, minlength=len(codes))[1:]
    is_young = lengths < min(_YOUNG_ROWS, np.median(lengths) / 2)
    codes[:-1][is_young & np.isin(codes[:-1], series[is_new])] = -1
    if (codes[series] >= 0).all():
        return fit
    sizes = fit.structure.on_scale(fit.target).noise_scale
    assert sizes
    places, own = factors_at(sizes.groups, scale.groups, codes), sizes.factors[:-1]
    ratios = np.where(places < 0, own / np.sqrt(np.mean(own[places >= 0] ** 2)), 1.0)

    def grown(factors: np.ndarray) -> dict[str, Any]:
        return {"groups": sizes.groups, "factors": np.r_[factors[places] * ratios, factors[-1]]}

    leaves = fit.gp.kernel.leaves()
    leaves = [it.changed(**grown(it.factors)) if isinstance(it, Scale) else it for it in leaves]
    gp = fit.gp._replace(kernel=fit.gp.kernel.with_leaves(iter(leaves)))
    structure = replace(fit.structure, scale=next(it for it in leaves if isinstance(it, Scale)))  # type: ignore[type-var]
    return replace(
        fit, structure=structure, gp=gp.with_noise(scale=scale._replace(**grown(scale.factors)))
    )


def _optimized(gp: GP, solver: Solver, rows: Rows) -> GP:
    with float64():
        return maximize(gp, solver, rows, tolerance=_TOLERANCE, max_iter=_MAX_ITER).gp


def _with_factors(gp: GP, change: Callable[[Any, float], Any]) -> GP:
    """Those of the noise and of the series' own terms. Free loadings on shared ones overfit.

    The change also gets the factor that would revive a term which most series do without: where it
    is switched off its gradient vanishes, and the one series that needs it would never find it.
    """

    def changed(term: Kernel) -> Kernel:
        match getattr(term, "parts", ()):
            case *rest, Same() as same, Scale() as scale if same.inputs == scale.inputs:
                variance = vars(rest[0].leaves()[0])["variance"]
                lift = np.sqrt(max(_REVIVED * variance.typical / variance.value, 1.0))
                return Product.of(*rest, same, scale.changed(factors=change(scale.factors, lift)))
        return term

    assert gp.noise.scale
    noise = gp.noise.scale._replace(factors=change(gp.noise.scale.factors, 1.0))
    return gp._replace(kernel=Sum.of(*map(changed, gp.kernel.terms()))).with_noise(scale=noise)


def _learnable(factors: Any) -> Hyperparameter:
    return sized("number", np.array(factors), prior=StudentT(np.log(factors), _UNLIKE))


def _held(node: Any) -> Any:
    return replace(node, free=np.zeros_like(node.free)) if is_hyperparameter(node) else node
