"""Reading conditions off trials that declare their parameters as they go, as Optuna's do."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple

MOST_VALUES = 64  # of what a parameter depends on; more would explain anything by chance


class Declared(NamedTuple):
    """A parameter of one trial: its range or options, and its value."""

    definition: Hashable
    value: float


Declarations = Mapping[str, Declared]  # in the order of their use


class Variant(NamedTuple):
    """A parameter under one definition, and the values of its parents for which it applies."""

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
        values: all the values of each parameter whose latest definition has few.
    """
    found, usable = [], set[str]()
    for name in dict.fromkeys(name for trial in trials for name in trial):  # so parents come first
        having = [trial for trial in trials if name in trial]
        earlier = usable.intersection(*(list(t)[: list(t).index(name)] for t in having))
        parents = sorted(earlier, key=lambda parent: (len(values[parent]), parent))
        if branches := _by_branch(name, having, parents):
            found += branches
            continue
        when = _condition(name, trials, parents, values)
        found.append(Variant(name, having[-1][name].definition, when))
        if name in values and all(trial[name].value in values[name] for trial in having):
            usable.add(name)
    return sorted(found, key=lambda variant: variant.name)


def _by_branch(name: str, trials: Sequence[Declarations], parents: list[str]) -> list[Variant]:
    """The latest definition in each branch of a parent, if that tells their history most briefly.

    A definition may differ by branch, or have been edited between two trials. A parent whose
    values seldom recur would explain any edit, so the two accounts are compared by their length.
    """
    definitions = [trial[name].definition for trial in trials]
    if (n_kinds := len(set(definitions))) == 1:
        return []

    def length(parent: str | None) -> tuple[int, bool]:
        latest: dict[float | None, Hashable] = {}
        edits = 0
        for trial, definition in zip(trials, definitions, strict=True):
            branch = None if parent is None else trial[parent].value
            edits += latest.get(branch, definition) != definition
            latest[branch] = definition
        # The histories of this shape: where the edits fall, and each definition that is chosen.
        return math.comb(len(trials) - len(latest), edits) * n_kinds ** (
            len(latest) + edits
        ), edits > 0

    if (parent := min([None, *parents], key=length)) is None:
        return []
    branches: dict[Hashable, list[float]] = {}
    for value, definition in sorted({t[parent].value: t[name].definition for t in trials}.items()):
        branches.setdefault(definition, []).append(value)
    return [Variant(name, d, {parent: seen}) for d, seen in branches.items() if len(branches) > 1]


def _condition(
    name: str,
    trials: Sequence[Declarations],
    parents: list[str],
    values: Mapping[str, Sequence[float]],
) -> dict[str, list[float]] | None:
    """The values of the first parent, or else pair, that decide which trials have the parameter."""
    without = [trial for trial in trials if name not in trial]
    if not without:
        return None
    having = {p: {trial[p].value for trial in trials if name in trial} for p in parents}
    pairs = combinations(parents, 2)
    small = ((p, q) for p, q in pairs if len(values[p]) * len(values[q]) <= MOST_VALUES)
    for group in chain(combinations(parents, 1), small):
        if all(any(p not in t or t[p].value not in having[p] for p in group) for t in without):
            # A value that no trial has had yet may well need the parameter.
            barred = {p: {t[p].value for t in without if p in t} - having[p] for p in group}
            return {p: [value for value in values[p] if value not in barred[p]] for p in group}
    return None
