"""Results that are added under a key: which trial a key names, and what a repeat changes."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from bo_trial import Result, Trial
from gpbo.tuning.console import notify
from gpbo.tuning.goal import Goal
from gpbo.tuning.space.cells import folded
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.space.parameter import is_number


def respelled(known: Mapping[str, Trial], keys: Sequence[str]) -> dict[str, Trial]:
    """The trials that these keys of a table name in another spelling.

    A reader makes 1 of "001" while the column is all numbers, and leaves it once it is not.
    """
    given = set(keys)
    others = {_meaning(key): trial for key, trial in known.items() if key not in given}
    new = [key for key in keys if key not in known]
    return {key: others.pop(_meaning(key)) for key in new if _meaning(key) in others}


def changed_settings(known: Trial, params: Params, space: Space) -> str:
    """How the settings differ from the trial's, in words; nothing if it ever had them."""
    given = dict(params)
    for version in known.remembered().history:
        changes = [
            f"{name}={value!r}, not {given[name]!r}"
            for name, value in version["params"].items()
            if name in given and not _is_same_setting(value, given[name], name, space)
        ]
        if not changes:
            break
    return "; ".join(changes)


def completed(known: Trial, result: Result, goal: Goal) -> Trial:
    """The trial with its blanks filled from a repeat. No recorded number is ever replaced."""
    versions, given = known.remembered().history, _measured(result, goal)
    is_done = given.keys() >= set(goal.names)
    recorded = [_measured(it.get("outcomes") or it["value"], goal) for it in versions]
    if any(
        _is_within(given, measured) and (is_done or version["status"] == "failed")
        for version, measured in zip(versions, recorded, strict=True)
    ):
        return known
    is_set_aside = known.status == "cancelled" and (
        not is_done or any(version["status"] == "done" for version in versions)
    )
    if is_set_aside or not all(_is_within(measured, given) for measured in recorded):
        notify(f"Key {known.key!r} is trial {known.number}; correct() changes its value.")
        return known
    notify(f"Key {known.key!r} is trial {known.number}, whose missing result is now {result}.")
    return replace(goal.amended(known, result), history=versions)


def _meaning(key: str) -> object:
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", key):
        return Decimal(key)
    with suppress(ValueError):
        return datetime.fromisoformat(key)
    return key


def _measured(result: Result | None, goal: Goal) -> dict[str, float]:
    outcomes = result if isinstance(result, dict) else {goal.names[0]: result}
    return {name: it for name, it in outcomes.items() if it is not None and math.isfinite(it)}


def _is_within(part: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    return all(name in whole and _agree(value, whole[name]) for name, value in part.items())


def _is_same_setting(recorded: Any, given: Any, name: str, space: Space) -> bool:
    with suppress(KeyError, TypeError, ValueError):
        recorded, given = (space[name].plain(it, name) for it in (recorded, given))
        if not space[name].beyond(recorded):
            return _agree(recorded, given)
    # The space has dropped this option since, and so no longer mends a table's spelling of it.
    return _agree(recorded, given) or folded(recorded) == folded(given)


def _agree(one: Any, other: Any) -> bool:
    """Whether they are equal but for the last digits, which a spreadsheet drops."""
    if is_number(one) and is_number(other):
        return math.isclose(one, other, rel_tol=1e-12 * (float in (type(one), type(other))))
    if isinstance(one, dict) and isinstance(other, dict):
        return _is_within(one, other)
    return bool(one == other)
