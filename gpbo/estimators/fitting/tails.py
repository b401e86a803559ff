"""A surprising row is signal, a real rare event or a recording error, and the evidence decides.

The shape of the noise and the errors follow from the rows' cavities, the sites and the kernel from
those, and the two steps alternate while that matters.
"""

from dataclasses import replace

import numpy as np

from gpbo.core.likelihoods.heavy_tailed import HeavyTailed, tempering, without_tails
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.tails import Tails
from gpbo.estimators.fitting.averaging import FEW_ROWS
from gpbo.estimators.fitting.fit import ROUGH, SUSPICIOUS, Fit
from gpbo.estimators.fitting.noise_shape import MOST_RARE, Shape, ShapeFitter
from gpbo.estimators.fitting.outliers import are_alone, held_out
from gpbo.estimators.problem import MOST_ERRORS

_ROUNDS = 4
_MATERIAL, _MATERIAL_SHARE = 2.0, 3e-3  # in nats, and for each row: less is not worth a refit
# In nats, what each must gain. Tails need to only on a table large enough to show that it has none.
# Rare events need more for each e-fold by which the noise falls short of a row's whole variance.
_ODDS_OF_TAILS, _ODDS_OF_RARE, _ODDS_IF_EXACT = 4.0, 7.0, 8.0
_MORE_THAN_ERRORS, _APART = 1.25, 2.0  # factors on their share, and on the farthest other row
_FEW, _MOST_BY_CHANCE = 4, 2.0  # errors: a count, and a factor on their share
_SECANT_STEPS, _CLOSE = 3, 0.3  # the second in standard errors of the mean
_RARE = "log_rare_share", "rare_mean"
_FAR = 6.0  # median deviations, beyond which rare events are first looked for


def with_tails(fit: Fit) -> Fit:
    """Under the noise, and without the errors, that its own cavities show."""
    for left in reversed(range(_ROUNDS if fit.problem.settings.adapts_noise else 0)):
        fit, is_material = reweighed(fit, fit.cavity)
        if not is_material or not left:
            break
        fit = fit.optimized(ROUGH)
    return fit


def reweighed(fit: Fit, cavity: Moments) -> tuple[Fit, bool]:
    """One step of that under these cavities, and whether the kernel should now be fitted again."""
    if not np.ptp(fit.problem.y):
        return fit, False
    gp, rows = fit.gp, held_out(fit, cavity)
    kept = fit.problem.has_value & np.isfinite(rows.residual)
    seen, unit = without_tails(gp.likelihood), float(np.median(rows.std[kept]))
    fitter = ShapeFitter(rows.take(kept).thinned(), seen, gp.warp, unit, not gp.noise.scale)
    before = Shape.of(gp.likelihood.tails or Tails(), unit)
    may_be_gaussian = kept.sum() > FEW_ROWS or fit.problem.settings.inference != "auto"
    shape = _most_probable(fitter, before, may_be_gaussian)

    errors = _likely_errors(fitter._replace(rows=rows), shape, kept)
    errors = errors[are_alone(fit, errors, rows.residual[errors])]
    if are_too_many(len(errors), len(kept)):
        fitter = fitter._replace(rows=fitter.rows._replace(if_error=fitter.rows.if_error - np.inf))
        shape, errors = _most_probable(fitter, before, may_be_gaussian), errors[:0]
    kept[errors] = False
    gain = fitter.explained(shape).log_likelihood - fitter.explained(before).log_likelihood
    trust = tempering(fitter.rows.noise_share) if (kept >= fit.kept).all() else 1.0
    gain = max(trust * gain, _MATERIAL * len(kept) * (shape.mean / 2 / _CLOSE) ** 2)  # a mean too
    least = _MATERIAL_SHARE * len(kept)
    is_material = bool(gain > max(_MATERIAL, least) or np.sum(kept != fit.kept) > least)
    tails = shape.tails(unit)
    if not (is_material or tails.weight or gp.likelihood.tails or (kept != fit.kept).any()):
        return fit, False

    gp = gp._replace(likelihood=HeavyTailed(seen, tails) if tails.weight else seen)  # type: ignore[arg-type]
    fit = replace(fit, gp=gp, kept=kept)
    if is_material:
        moved = unit * shape.mean
        fit = replace(fit, gp=gp._replace(mean=gp.mean + moved))
        noise = fit.noise * np.exp(2 * trust * shape.log_scale)
        fit = fit.with_noise(max(noise, gp.noise.variance.low))
        cavity = cavity._replace(mean=cavity.mean + moved)
    return fit.with_sites_under(cavity), is_material


def judged(fit: Fit, cavity: Moments, among: Fit) -> Fit:
    """The same under the noise that it has, for rows that are `among` all those of another fit."""
    gp, kept = fit.gp, fit.problem.has_value
    if fit.problem.settings.adapts_noise:
        rows = held_out(fit, cavity, among)
        kept &= np.isfinite(rows.residual)
        seen, unit = without_tails(gp.likelihood), float(np.nanmedian(rows.std))
        shape = Shape.of(gp.likelihood.tails or Tails(), unit)
        errors = _likely_errors(ShapeFitter(rows, seen, gp.warp, unit, False), shape, kept)
        errors = errors[are_alone(among, fit.problem.positions[errors], rows.residual[errors])]
        kept[errors] = False
    return replace(fit, kept=kept).with_sites_under(cavity)


def _likely_errors(fitter: ShapeFitter, shape: Shape, kept: np.ndarray) -> np.ndarray:
    rows = fitter.rows
    far = np.flatnonzero(kept & (np.abs(rows.residual) > SUSPICIOUS * rows.std))
    return far[fitter._replace(rows=rows.take(far)).explained(shape).is_error > 0.5]


def are_too_many(n_errors: int, n_rows: int) -> bool:
    """To be errors, and so real."""
    return n_errors > max(_FEW, _MOST_BY_CHANCE * MOST_ERRORS * n_rows)


def _most_probable(fitter: ShapeFitter, before: Shape, may_be_gaussian: bool) -> Shape:
    """Gaussian, heavy-tailed, or that with rare events."""
    rows, usual = fitter.rows, Shape() if before.log_weight == -np.inf else before
    shapes = {fitter.best(usual._replace(log_rare_share=-np.inf)): 0.0}
    if may_be_gaussian:
        shapes[fitter.best(Shape.of(Tails(), fitter.unit), "skew")] = -_ODDS_OF_TAILS
    start = before if before.log_rare_share > -np.inf else _with_far_rows_as_rare(fitter)
    if start and fitter.has_one_unit and _are_real(fitter, rare := fitter.best(start)):
        shapes[rare] = _ODDS_OF_RARE - _ODDS_IF_EXACT * np.log(rows.noise_share)
    best = max(shapes, key=lambda it: fitter.explained(it).log_likelihood - shapes[it])
    return _centred(fitter, _with_own_events(fitter, best))


def _are_real(fitter: ShapeFitter, shape: Shape) -> bool:
    """Whether its rare events are more than errors come to, or continue the tail of the others."""
    rows, shares = fitter.rows, fitter.shares(shape) / fitter.rows.weight
    sizes, is_rare = np.abs(rows.residual / rows.std), shares[-1] > 0.5
    if rows.weight[is_rare].sum() > _MORE_THAN_ERRORS * MOST_ERRORS * rows.weight.sum():
        return True
    farthest = sizes[shares[:-1].sum(axis=0) > 0.5].max(initial=0)
    return bool(sizes[is_rare].min(initial=np.inf) < _APART * farthest)


def _with_far_rows_as_rare(fitter: ShapeFitter) -> Shape | None:
    rows = fitter.rows
    errors = rows.residual / rows.std
    deviations = np.abs(errors - np.median(errors))
    typical = np.median(deviations) or 1.0
    if (far := deviations > _FAR * typical).sum() < 3:
        return None
    location = np.median(rows.residual) / fitter.unit
    jumps = rows.residual[far] / fitter.unit - location
    return Shape(
        location,
        min(np.log(1.5 * typical), 0.0),
        log_rare_share=np.log(rows.weight[far].sum() / rows.weight.sum()),
        rare_mean=np.arcsinh(np.median(jumps)),
        log_rare_std=np.log(1 + np.median(np.abs(jumps - np.median(jumps)))),
    )


def _with_own_events(fitter: ShapeFitter, shape: Shape) -> Shape:
    """With exactly their share and their mean, which matter far more to a total than to the fit."""
    if shape.log_rare_share == -np.inf:
        return shape
    shares = fitter.shares(shape)
    jump = np.average(fitter.rows.residual, weights=shares[-1]) / fitter.unit - shape.location
    share = min(shares[-1].sum() / shares.sum(), MOST_RARE)
    return shape._replace(log_rare_share=np.log(share), rare_mean=np.arcsinh(jump))


def _centred(fitter: ShapeFitter, shape: Shape) -> Shape:
    """Skewed until it has the mean of the errors themselves, which a wrong shape would miss."""
    rows, is_measured = fitter.rows, ~fitter.seen.needs_sites(fitter.rows.y, fitter.warp)
    is_plain = fitter.warp.is_straight and fitter.has_one_unit and is_measured.all()
    if shape.log_weight == -np.inf or not is_plain:
        return shape
    shares = fitter.shares(shape)
    weights = shares[: -1 if shape.log_rare_share > -np.inf else None].sum(axis=0) / rows.std
    mean, tried = weights @ rows.residual / weights.sum() / fitter.unit, [shape]
    while len(tried) <= _SECANT_STEPS:
        *earlier, last = tried
        if abs(missing := mean - last.location) < _CLOSE / np.sqrt(rows.weight.sum()):
            break
        step = np.sign(missing) / 2
        if (
            earlier
            and (slope := (last.location - earlier[-1].location) / (last.skew - earlier[-1].skew))
            > 0
        ):
            step = np.clip(missing / slope, -1, 1)
        tried.append(fitter.best(last._replace(skew=last.skew + step), "skew", *_RARE))
    return min(tried, key=lambda it: abs(mean - it.location))
