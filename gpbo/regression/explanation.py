"""A fitted model for its reader: which inputs matter, and its kernel in plain words."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpbo.core.conditioned import Conditioned
from gpbo.core.sensitivity import total_effects
from gpbo.regression.table import Field
from kernels import Constant, Kernel, Linear, Matern, Periodic, Stationary

_DAYS_IN = {
    "year": 365.25,
    "day": 1.0,
    "hour": 1 / 24,
    "minute": 1 / 1440,
    "second": 1 / 86_400,
}
_TIME_WORDS = (*_DAYS_IN, "month", "week")
_WORTH_NAMING = 0.05  # of a term's relevance
_MAX_PREDICTIONS = 32_768
_MAX_ROUNDS = 4
_MONOTONE = 0.9  # correlation with the input


class Phrase(NamedTuple):
    """What one additive term of a kernel stands for."""

    role: Literal["cycle", "trend", "variation", "nothing"]
    text: str


def relevance(predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Each input's share of the squared change in the mean when its values alone are shuffled."""
    d = rows.shape[1]
    rows = rows[: max(_MAX_PREDICTIONS // d, 32)]
    rounds = int(np.clip(_MAX_PREDICTIONS // rows.size, 1, _MAX_ROUNDS))
    rng = np.random.default_rng(0)
    partners = np.vstack([rng.permutation(rows) for _ in range(rounds)])
    shares = total_effects(predict, np.tile(rows, (rounds, 1)), partners)
    return shares if shares.any() else np.full(d, 1 / d)


def describe_terms(model: Conditioned, fields: Sequence[Field], rows: np.ndarray) -> list[Phrase]:
    """A phrase for each additive term, judged by its posterior mean on these rows."""
    noise = model.gp.noise.variance
    negligible = np.clip(0.02 * model.mean(rows).var(), 1e-3 * noise, 0.2 * noise)
    parts = map(model.of_term, model.gp.kernel.terms())
    return [_describe(part, fields, rows, negligible) for part in parts]


def sentence(phrases: Sequence[Phrase]) -> str:
    """Such as "a cycle of 1.00 years on a rising trend, with rough variation over 2 months"."""
    cycles, trends, variations = (
        _listed(list(dict.fromkeys(phrase.text for phrase in phrases if phrase.role == role)))
        for role in ("cycle", "trend", "variation")
    )
    main = " on ".join(filter(None, [cycles, trends]))
    return ", with ".join(filter(None, [main, variations])) or "no structure beyond noise"


def _describe(
    part: Conditioned, fields: Sequence[Field], rows: np.ndarray, negligible: float
) -> Phrase:
    term = part.gp.kernel
    leaves, effect = term.leaves(), part.mean(rows)
    if all(isinstance(leaf, Constant) for leaf in leaves):
        return Phrase("nothing", "a constant")
    if effect.var() <= negligible:
        return Phrase("nothing", "a negligible term")
    shares = relevance(part.mean, rows)
    inputs = [k for k in np.argsort(-shares) if shares[k] >= min(_WORTH_NAMING, shares.max())]
    if any(isinstance(leaf, Periodic) for leaf in leaves):
        return Phrase("cycle", _cycle(term, fields))

    straight = len(leaves) == 1 and isinstance(term, Linear)
    rough = any(isinstance(leaf, Matern) and leaf.nu == 0.5 for leaf in leaves)
    texture = "linear" if straight else "rough" if rough else "smooth"
    names = _listed([str(fields[k].name) for k in inputs])
    if len(inputs) > 1:
        return Phrase("variation", f"a {texture} function of {names}")
    field, x = fields[inputs[0]], rows[:, inputs[0]]
    if field.categories:
        return Phrase("variation", f"an effect of {names}")
    where = f" in {names}" if len(fields) > 1 else ""
    correlation = np.corrcoef(x, effect)[0, 1]
    if abs(correlation) > _MONOTONE:
        return Phrase("trend", f"a {'rising' if correlation > 0 else 'falling'} trend{where}")
    scales = [_by_input(k, "length_scale") for k in leaves if isinstance(k, Stationary)]
    shortest = min((scale.get(inputs[0], np.inf) for scale in scales), default=np.inf)
    if shortest > np.ptp(x) / 2 and rough:
        return Phrase("variation", f"an irregular drift{where}")
    if shortest > np.ptp(x) / 2:
        return Phrase("trend", f"a curved trend{where}")
    return Phrase("variation", f"{texture} variation over {_amount(shortest, field, fields)}")


def _cycle(term: Kernel, fields: Sequence[Field]) -> str:
    periods = [
        _amount(period, fields[k], fields)
        for leaf in term.leaves()
        if isinstance(leaf, Periodic)
        for k, period in _by_input(leaf, "period").items()
    ]
    steady = all(isinstance(leaf, Periodic | Constant) for leaf in term.leaves())
    return f"a {'' if steady else 'changing '}cycle of {_listed(periods)}"


def _by_input(leaf: Stationary | Periodic, name: str) -> dict[int, float]:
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
