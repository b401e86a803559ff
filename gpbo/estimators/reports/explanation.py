"""A fitted kernel in plain words."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpbo.core import calendar
from gpbo.core.sensitivity import relevance
from gpbo.core.solvers.posterior import LatentPosterior
from gpbo.core.solvers.state_space import timeline_of
from gpbo.tables.fields import Field, written
from kernels import (
    BaseKernel,
    Calendar,
    Constant,
    Cycle,
    Linear,
    Matern,
    Periodic,
    Same,
    Scale,
    Stationary,
    Step,
)

_DAYS_IN = {
    "year": 365.25,
    "day": 1.0,
    "hour": 1 / 24,
    "minute": 1 / 1440,
    "second": 1 / 86_400,
}
_TIME_WORDS = (*_DAYS_IN, "month", "week")
WORTH_NAMING = 0.05  # of a term's relevance
_MONOTONE = 0.9  # correlation with the input
_SURE = 2.0  # the least variance of a term's mean, over that of what is unknown of it
_FINEST = 2e-5  # of the variance: even without noise, a reader cares for nothing finer
_STEADY = 0.05  # the most of a cycle's variance that may drift within the data


class Phrase(NamedTuple):
    """What one additive term of a kernel stands for."""

    role: Literal["cycle", "trend", "variation", "nothing"]
    text: str
    period: float = 0.0  # with which it repeats, if it matters


def describe_terms(
    model: LatentPosterior, fields: Sequence[Field], rows: np.ndarray
) -> list[Phrase]:
    """A phrase for each additive term, judged by its posterior mean on these rows."""
    signal = model.mean(rows).var()
    noise = max(np.median(model.gp.noise.at(rows)), _FINEST * signal)
    negligible = np.clip(0.02 * signal, 1e-3 * noise, 0.2 * noise)
    parts = [model.of_term(term) for term in model.gp.kernel.terms()]
    slow = [part for part in parts if not _cycles(part.gp.kernel.leaves())]
    # Along time, a trend is what the forecast does, whichever terms do it.
    onward = slow if timeline_of(model.gp.kernel) else None
    return [_describe(part, onward or [part], fields, rows, negligible) for part in parts]


def sentence(phrases: Sequence[Phrase]) -> str:
    """Such as "a cycle of 1.00 years on a rising trend, with rough variation over 2 months"."""
    cycles, trends, variations = (
        _listed(list(dict.fromkeys(phrase.text for phrase in phrases if phrase.role == role)))
        for role in ("cycle", "trend", "variation")
    )
    main = " on ".join(filter(None, [cycles, trends]))
    return ", with ".join(filter(None, [main, variations])) or "no structure beyond noise"


def _describe(
    part: LatentPosterior,
    onward: Sequence[LatentPosterior],
    fields: Sequence[Field],
    rows: np.ndarray,
    negligible: float,
) -> Phrase:
    leaves = part.gp.kernel.leaves()
    leaves = [leaf for leaf in leaves if not isinstance(leaf, Scale)] or leaves
    if isinstance(leaves[0], Step):
        return _jump(part, leaves[0], fields, rows, negligible)
    if isinstance(leaves[0], Calendar):
        return _special_days(part, leaves[0], fields, rows)
    effect = part.mean(rows)
    if len(onward) > 1 and len(leaves) == 1 and _is_rough(leaves):  # it takes a part of any trend
        times = rows[:, leaves[0].bound_columns[0]]
        effect = effect - np.polynomial.Polynomial.fit(times, effect, int(np.ptp(times) > 0))(times)
    is_straight = len(leaves) == 1 and isinstance(leaves[0], Linear)
    if isinstance(leaves[0], Cycle) or (is_straight and len(leaves[0].bound_columns) == 1):
        # A wandering level always leaves these a little, which they may not claim.
        negligible = max(negligible, _SURE * part.mean_and_variance(rows)[1].mean())
    groups = [k for leaf in leaves if isinstance(leaf, Same) for k in leaf.bound_columns]
    each = f" for each {_listed([str(fields[k].name) for k in groups])}" * bool(groups)
    if all(isinstance(leaf, Constant) for leaf in leaves):
        return Phrase("nothing", "a constant")
    kind = _kind_of_term(leaves, fields) + each
    if isinstance(leaves[0], Constant) and tuple(groups) == leaves[0].bound_columns:
        kind = "shocks that all series share"
    if effect.var() <= negligible:
        return Phrase("nothing", f"{kind}, negligible")
    period = min((min(_by_input(it, "period").values()) for it in _cycles(leaves)[:1]), default=0.0)
    if groups:
        return Phrase("variation", kind, period)
    if period:
        return Phrase("cycle", _cycle(leaves, fields, np.ptp(rows, axis=0)), period)
    inputs = sorted({k for leaf in leaves for k in leaf.bound_columns})
    if len(inputs) > 1:
        shares = relevance(part.mean, rows)
        inputs = [k for k in np.argsort(-shares) if shares[k] >= min(WORTH_NAMING, shares.max())]

    rough = _is_rough(leaves)
    texture = "linear" if is_straight else "rough" if rough else "smooth"
    names = _listed([str(fields[k].name) for k in inputs])
    if len(inputs) > 1:
        return Phrase("variation", f"a {texture} function of {names}")
    field, x = fields[inputs[0]], rows[:, inputs[0]]
    if field.categories or len(np.unique(x)) <= 2:
        return Phrase("variation", f"an effect of {names}")
    where = f" in {names}" if len(fields) > 1 else ""
    correlation = np.corrcoef(x, effect)[0, 1]
    if abs(correlation) > _MONOTONE and not rough:
        if _goes_on(onward, rows, inputs[0], correlation):
            return Phrase("trend", f"a {'rising' if correlation > 0 else 'falling'} trend{where}")
        return Phrase("trend", f"a {'rise' if correlation > 0 else 'fall'}{where} that turns")
    scales = [_by_input(k, "length_scale") for k in leaves if isinstance(k, Stationary)]
    shortest = min((scale.get(inputs[0], np.inf) for scale in scales), default=np.inf)
    if shortest > np.ptp(x) / 10 and rough:
        return Phrase("variation", f"a wandering level{where}")
    if shortest > np.ptp(x) / 2:
        return Phrase("trend", f"a curved trend{where}")
    return Phrase("variation", f"{texture} variation over {_amount(shortest, field, fields)}")


def _goes_on(parts: Sequence[LatentPosterior], rows: np.ndarray, k: int, direction: float) -> bool:
    """Whether a rise or a fall lasts just beyond the data, where a reader would expect it to."""
    ends = np.tile(rows[rows[:, k].argmax()], (2, 1))
    ends[1, k] += np.ptp(rows[:, k]) / 10
    return bool(sum(np.diff(part.mean(ends))[0] for part in parts) * direction >= 0)


def _cycles(leaves: Sequence[BaseKernel]) -> list[BaseKernel]:
    return [leaf for leaf in leaves if isinstance(leaf, Periodic | Cycle)]


def _is_rough(leaves: Sequence[BaseKernel]) -> bool:
    return any(isinstance(leaf, Matern) and leaf.nu == 0.5 for leaf in leaves)


def _kind_of_term(leaves: Sequence[BaseKernel], fields: Sequence[Field]) -> str:
    """What the term could be, without what the data made of it."""
    if _cycles(leaves):
        return f"a cycle of {_periods(leaves, fields)}"
    if all(isinstance(leaf, Constant | Same) for leaf in leaves):
        return "an offset"
    if isinstance(leaves[0], Linear):
        return "a trend"
    return "rough variation" if _is_rough(leaves) else "smooth variation"


def _jump(
    part: LatentPosterior, step: Step, fields: Sequence[Field], rows: np.ndarray, negligible: float
) -> Phrase:
    """Judged beyond the step, where there may be too few rows for a sample to hold any."""
    beyond, places = rows.copy(), _by_input(step, "at")
    beyond[:, list(places)] = np.nextafter(list(places.values()), np.inf)
    sizes = part.mean(beyond)
    size, at = (
        sizes[np.abs(sizes).argmax()],
        _listed([written(fields[k], x) for k, x in places.items()]),
    )
    if size**2 <= max(np.median(part.gp.noise.at(rows)), negligible):
        return Phrase("nothing", f"a jump at {at}, negligible")
    return Phrase("variation", f"a {'jump' if size > 0 else 'drop'} at {at}")


def _special_days(
    part: LatentPosterior, leaf: Calendar, fields: Sequence[Field], rows: np.ndarray
) -> Phrase:
    """Those whose effect is sure at their latest date, since a sample of rows may hold none."""
    [k], rules = leaf.bound_columns, np.asarray(leaf.days)
    names = np.array(calendar.names_of(rules))
    rules, latest = rules[: len(names)], rows[rows[:, k].argmax()]
    dates = calendar.occurrences(rules, calendar.turn_of(latest[k], rules) - np.c_[:7])
    on_them = np.tile(latest, (len(names), 1))
    on_them[:, k] = dates.max(axis=0)
    mean, variance = part.mean_and_variance(on_them)
    groups = [it for it in part.gp.kernel.leaves() if isinstance(it, Same)]
    each = [str(fields[j].name) for same in groups for j in same.bound_columns]
    if not (sure := names[mean**2 > _SURE * variance].tolist()):
        return Phrase(
            "nothing", f"special days{f' for each {_listed(each)}' * bool(each)}, negligible"
        )
    days = _listed(calendar.in_brief(sure, leaf.per))
    text = f"special days for each {_listed(each)}" if each else f"an effect of {days}"
    return Phrase("variation", text, _DAYS_IN["year"] * (leaf.per != "day"))


def _cycle(leaves: Sequence[BaseKernel], fields: Sequence[Field], spans: np.ndarray) -> str:
    factors = [leaf for leaf in leaves if not isinstance(leaf, Periodic | Cycle | Constant)]
    steady = not factors
    if len(factors) == 1 and isinstance(drift := factors[0], Stationary):
        lost = max(min(spans[k] / it, 1) for k, it in _by_input(drift, "length_scale").items())
        held = sum(leaf.variance for leaf in leaves if isinstance(leaf, Constant))
        steady = lost * drift.variance < _STEADY * (drift.variance + held)
    return f"a {'' if steady else 'changing '}cycle of {_periods(leaves, fields)}"


def _periods(leaves: Sequence[BaseKernel], fields: Sequence[Field]) -> str:
    if isinstance(leaves[0], Cycle):  # any other is a shorter one within it
        leaves = leaves[:1]
    return _listed(
        [
            _amount(period, fields[k], fields)
            for leaf in _cycles(leaves)
            for k, period in _by_input(leaf, "period").items()
        ]
    )


def _by_input(leaf: BaseKernel, name: str) -> dict[int, float]:
    columns = leaf.bound_columns
    return dict(zip(columns, np.broadcast_to(getattr(leaf, name), len(columns)), strict=True))


def _amount(value: float, field: Field, fields: Sequence[Field]) -> str:
    """A distance along an input, in a unit of time where the input's kind or name gives one."""
    where = f" in {field.name}" if len(fields) > 1 else ""
    if field.is_time:
        unit = next((unit for unit, days in _DAYS_IN.items() if value >= 0.95 * days), "second")
        return f"{_three_digits(value / _DAYS_IN[unit])} {unit}s{where}"
    if (word := str(field.name).lower().removesuffix("s")) in _TIME_WORDS:
        return f"{_three_digits(value)} {word}s"
    return f"{_three_digits(value)} in {field.name}"


def _three_digits(value: float) -> str:
    return f"{value:.2f}" if 0.95 <= value < 10 else f"{value:.3g}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
