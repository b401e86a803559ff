"""The layout of a study's SQLite file: its versions, and how spaces and trials become rows."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from bo_trial import Trial
from gpbo.tuning.goal import Goal
from gpbo.tuning.space.encoding import Params, Space
from gpbo.tuning.space.parameter import KINDS, plain_option

APPLICATION_ID = b"gpbo"  # SQLite keeps these four bytes at offset 68 of the file

# Entry n takes a file from version n to n + 1, and an empty file is version 0. To change the
# format, append an entry: files that were made by the earlier ones exist.
MIGRATIONS = [
    (
        f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}",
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
    ),
    (
        """UPDATE study SET direction = '"' || direction || '"'""",
        "ALTER TABLE study ADD COLUMN limits TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE study ADD COLUMN noise_std TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE study ADD COLUMN has_rule INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN outcomes TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE trials ADD COLUMN allowed INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE trials ADD COLUMN in_space INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE trials ADD COLUMN queued INTEGER NOT NULL DEFAULT 0",
    ),
    (
        "ALTER TABLE study ADD COLUMN outcome_range TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE study ADD COLUMN max_steps INTEGER",
        "ALTER TABLE study ADD COLUMN earlier TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE trials ADD COLUMN curve TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE trials ADD COLUMN stop_advised INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN block TEXT NOT NULL DEFAULT 'null'",
    ),
]

_FIELDS = (
    *("number", "params", "status", "value", "info", "error", "error_type", "key", "history"),
    *("started", "finished", "seconds", "tuner_seconds", "attempts", "deaths", "owner"),
    *("in_process", "outcomes", "allowed", "in_space", "queued"),
    *("curve", "stop_advised", "block"),
)
_JSON_FIELDS = ("params", "info", "history", "outcomes", "curve", "block")
_FLAGS = ("in_process", "allowed", "in_space", "queued", "stop_advised")

Row = tuple[Any, ...]  # a trial's number first, and last its revision, which rises with each write
COLUMNS = ", ".join([*_FIELDS, "revision"])
SETTINGS = "direction, limits, noise_std, seed, has_rule, outcome_range, max_steps, earlier"


class Earlier(NamedTuple):
    """A related study's results in one of our outcomes, each with that outcome's sign."""

    outcome: str
    points: list[Params]
    losses: list[float]


class Settings(NamedTuple):
    """What a study keeps beside its spaces and trials."""

    goal: Goal
    seed: int
    has_rule: bool
    max_steps: int | None = None
    earlier: tuple[Earlier, ...] = ()


def is_study_or_empty(path: Path) -> bool:
    """Judge a file by its header, since even opening a foreign database can rewrite it."""
    with path.open("rb") as file:
        header = file.read(72)
    # Before its first commit, a large study has pages in the file, no header, and a journal.
    is_uncommitted = not any(header) and Path(f"{path}-journal").exists()
    return not header or is_uncommitted or header[68:] == APPLICATION_ID


def version(database: sqlite3.Connection) -> int:
    """The version of a file, which must not be newer than ours."""
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > len(MIGRATIONS):
        raise sqlite3.DataError(
            f"it has format version {found}, and this gpbo reads up to version {len(MIGRATIONS)}. "
            "Upgrade gpbo to open it"
        )
    return found


def migrate(database: sqlite3.Connection) -> None:
    """Bring a database to the latest version, within the caller's transaction."""
    for old in range(version(database), len(MIGRATIONS)):
        for statement in (*MIGRATIONS[old], f"PRAGMA user_version = {old + 1}"):
            database.execute(statement)


@contextmanager
def migrated(database: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """A database to read in the latest version. An older one is migrated in a copy in memory."""
    if version(database) == len(MIGRATIONS):
        yield database
        return
    with closing(sqlite3.connect(":memory:")) as copy:
        database.backup(copy)
        migrate(copy)
        yield copy


def settings_to_row(settings: Settings) -> Row:
    """The values of `SETTINGS`."""
    goal, seed, has_rule, max_steps, earlier = settings
    texts = map(json.dumps, (goal.direction, goal.limits, goal.noise_std, seed))
    return *texts, int(has_rule), json.dumps(goal.outcome_range), max_steps, json.dumps(earlier)


def settings_from_row(row: Row) -> Settings:
    """The inverse of `settings_to_row`."""
    *texts, has_rule, outcome_range, max_steps, earlier = row
    direction, limits, noise_std, seed = map(json.loads, texts)
    goal = Goal(direction, limits, noise_std, json.loads(outcome_range))
    studies = tuple(
        Earlier(outcome, list(map(_revived_point, points)), losses)
        for outcome, points, losses in json.loads(earlier)
    )
    return Settings(goal, seed, bool(has_rule), max_steps, studies)


def space_to_text(space: Space) -> str:
    """A space as JSON: an object of parameters, or for Candidates a list of columns."""
    if space.is_table:
        return json.dumps(list(space.table.items()))
    definitions = {
        name: {"kind": kind} | {f.name: getattr(parameter, f.name) for f in fields(cls)}
        for name, parameter in space.items()
        for kind, cls in KINDS.items()
        if isinstance(parameter, cls)
    }
    return json.dumps(definitions)


def space_from_text(text: str) -> Space:
    """The inverse of `space_to_text`. A field that an older version lacks takes its default."""
    if isinstance(stored := json.loads(text), list):
        return KINDS["Candidates"].of_table(dict(stored))
    parameters = {}
    for name, definition in stored.items():
        cls = KINDS[definition.pop("kind")]
        parameters[name] = cls(**{field: _revived(value) for field, value in definition.items()})
    return Space(parameters)


def trial_to_row(trial: Trial, revision: int) -> Row:
    """The values of `COLUMNS`."""
    values = vars(trial) | {field: json.dumps(getattr(trial, field)) for field in _JSON_FIELDS}
    return *(values[field] for field in _FIELDS), revision


def trial_from_row(row: Row) -> Trial:
    """The inverse of `trial_to_row`."""
    values = dict(zip(_FIELDS, row[:-1], strict=True))
    values |= {field: json.loads(values[field]) for field in _JSON_FIELDS}
    for state in [values, *values["history"]]:
        state["params"] = _revived_point(state["params"])
    values |= {flag: bool(values[flag]) for flag in _FLAGS}
    return Trial(**values)


def _revived_point(params: Params) -> Params:
    return {name: _revived(value) for name, value in params.items()}


def _revived(value: Any) -> Any:
    """JSON has no tuples. A dict holds shares or conditions, and needs none."""
    return value if isinstance(value, dict) else plain_option(value)
