"""Reading conditions off trials that declare their parameters as they go, as Optuna's do."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

MOST_VALUES = 64  # of a parameter that others depend on; more would explain anything by chance


class Declared(NamedTuple):
    """A parameter of one trial: its range or options, and its value."""

    definition: Hashable
    value: float


Declarations = Mapping[str, Declared]  # in the order of their use


class Variant(NamedTuple):
    """A parameter under one definition, and the values of a parent for which it applies."""

    name: str
    definition: Any
    when: dict[str, list[float]] | None


def variants(
    trials: Sequence[Declarations], values: Mapping[str, Sequence[float]]
) -> list[Variant]:
    """Every parameter of the trials, which are in order of time.

    A parameter has its latest definition, unless a parent decides between several.

    Args:
        trials: what each declared.
        values: all the values of each parameter that has few.
    """
    found = []
    for name in sorted({name for trial in trials for name in trial}):
        had = [trial[name].definition if name in trial else None for trial in trials]
        definitions = [definition for definition in had if definition is not None]
        if len(set(definitions)) > 1 and (parent := _parent(name, trials, had, values)):
            for definition in dict.fromkeys(definitions):
                pairs = zip(trials, had, strict=True)
                seen = {trial[parent].value for trial, own in pairs if own == definition}
                found.append(Variant(name, definition, {parent: sorted(seen)}))
            continue
        when = None
        if None in had and (parent := _parent(name, trials, [own is None for own in had], values)):
            # A value that no trial has had yet may well need the parameter.
            without = {t[parent].value for t in trials if parent in t and name not in t}
            when = {parent: [value for value in values[parent] if value not in without]}
        found.append(Variant(name, definitions[-1], when))
    return found


def _parent(
    name: str,
    trials: Sequence[Declarations],
    states: Sequence[Hashable],
    values: Mapping[str, Sequence[float]],
) -> str | None:
    """The earlier parameter with the fewest values that decides the state of this one."""
    earlier = [set(list(trial)[: list(trial).index(name)]) for trial in trials if name in trial]
    candidates = set.intersection(*earlier) & values.keys()
    for parent in sorted(candidates, key=lambda parent: (len(values[parent]), parent)):
        settings = [trial[parent].value if parent in trial else None for trial in trials]
        is_decided = len(set(zip(settings, states, strict=True))) == len(set(settings))
        if is_decided and set(settings) <= {None, *values[parent]}:
            return parent
    return None
