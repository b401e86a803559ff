"""The layout of a study's SQLite file: how spaces and trials become rows, and come back."""

import json
import sqlite3
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from bo_space import Choice, Integer, Real, Space, plain_option
from bo_trial import Trial

VERSION = 1
APPLICATION_ID = b"gpbo"  # SQLite keeps these four bytes at offset 68 of the file

SCHEMA = (
    f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE study (id TEXT NOT NULL, direction TEXT NOT NULL, seed TEXT NOT NULL)",
    "CREATE TABLE spaces (number INTEGER PRIMARY KEY, parameters TEXT NOT NULL)",
    """CREATE TABLE trials (
        number INTEGER PRIMARY KEY, params TEXT NOT NULL, status TEXT NOT NULL, value REAL,
        info TEXT NOT NULL, error TEXT, error_type TEXT, key TEXT, history TEXT NOT NULL,
        started REAL NOT NULL, finished REAL, seconds REAL, tuner_seconds REAL NOT NULL,
        attempts INTEGER NOT NULL, deaths INTEGER NOT NULL, owner TEXT,
        in_process INTEGER NOT NULL, revision INTEGER NOT NULL
    )""",
    "CREATE INDEX trials_by_revision ON trials (revision)",
)

_COLUMNS = [field.name for field in fields(Trial)]
_JSON_COLUMNS = ("params", "info", "history")
_KINDS = {"Real": Real, "Integer": Integer, "Choice": Choice}

# Each write takes the next revision, so that a reader can fetch only what has changed.
SAVE_TRIAL = f"""
    INSERT OR REPLACE INTO trials ({", ".join(_COLUMNS)}, revision)
    VALUES ({", ".join(f":{column}" for column in _COLUMNS)},
            (SELECT coalesce(max(revision), 0) + 1 FROM trials))"""


def is_study_or_empty(path: Path) -> bool:
    """Judge a file by its header, since even opening a foreign database can rewrite it."""
    with path.open("rb") as file:
        header = file.read(72)
    return not header or header[68:] == APPLICATION_ID


def space_to_text(space: Space) -> str:
    """A space as JSON."""
    return json.dumps({name: {"kind": type(p).__name__, **asdict(p)} for name, p in space.items()})


def space_from_text(text: str) -> Space:
    """The inverse of `space_to_text`."""
    parameters = {}
    for name, definition in json.loads(text).items():
        kind = _KINDS[definition.pop("kind")]
        parameters[name] = kind(**_with_tuples(definition))
    return Space(parameters)


def trial_to_row(trial: Trial) -> dict[str, Any]:
    """The values for `SAVE_TRIAL`."""
    return vars(trial) | {column: json.dumps(getattr(trial, column)) for column in _JSON_COLUMNS}


def trial_from_row(row: sqlite3.Row) -> Trial:
    """The inverse of `trial_to_row`."""
    values = {column: row[column] for column in _COLUMNS}
    values |= {column: json.loads(row[column]) for column in _JSON_COLUMNS}
    for version in [values, *values["history"]]:
        version["params"] = _with_tuples(version["params"])
    values["in_process"] = bool(values["in_process"])
    return Trial(**values)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: plain_option(value) for name, value in values.items()}
