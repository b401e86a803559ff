"""A study in Python objects, kept in step with its SQLite file if it has one.

Only committed changes reach the objects, so an error or Ctrl-C cannot put them ahead of the file.
The file is open only during a transaction: there is nothing to close, or for a fork to inherit.
"""

import itertools
import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from bo_trial import Trial
from gpbo.tuning.console import notify
from gpbo.tuning.goal import Goal
from gpbo.tuning.space.encoding import Space
from gpbo.tuning.storage import format as layout
from gpbo.tuning.storage.format import COLUMNS, SETTINGS, Row, Settings

# One lock for all studies, because closing any handle on a file drops every POSIX lock that the
# process holds on it, and two Study objects may share a file.
_THREAD_LOCK = threading.RLock()
_SECONDS_BEFORE_NOTICE = 10
PICKLE_VERSION = 2


class StudyFileError(OSError):
    """A study's file cannot be used. If the study was open, `.study` holds every result."""


class Storage:
    """The stored study. Its attributes are current as of the last transaction.

    Attributes:
        path: the file, or None in memory.
        spaces: every space that the study has had; the last is in force.
        numbered: the trials by number, in order. A file may lack some numbers.
        rescue: makes the `.study` of a StudyFileError.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path: Path | None = None
        if path is not None and os.fspath(path) != ":memory:":
            self.path = Path(path).expanduser().resolve()  # now, as an objective may change folder
        self.name = "the study" if self.path is None else self.path.name
        self.settings = Settings(Goal(), 0, False)
        self.spaces: list[Space] = []
        self.numbered: dict[int, Trial] = {}
        self.rescue: Callable[[], object] | None = None
        self._id: str | None = None
        self._settings_row: Row | None = None
        self._space_texts: list[str] = []
        self._rows: dict[int, Row] = {}
        self._last_row: Row | None = None
        self._new_trials: list[Trial] = []
        self._new_spaces: list[Space] = []
        self._new_settings: Settings | None = None
        self._unsaved: dict[str, Trial] = {}  # results that the file did not take

    def saved(self) -> dict[str, Any]:
        """What a pickle holds: the study as last read, and which state of which file that was."""
        with _THREAD_LOCK:
            return {
                "version": PICKLE_VERSION,
                "path": self.path and str(self.path),
                "settings": layout.settings_to_row(self.settings),
                "spaces": self._space_texts or list(map(layout.space_to_text, self.spaces)),
                "trials": self.numbered,
                "file": (self._id, dict(self._rows), dict(self._unsaved)),
            }

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Storage":
        """The inverse of `saved`."""
        if saved["version"] > PICKLE_VERSION:
            raise ValueError("This study was pickled by a newer gpbo. Upgrade gpbo to open it.")
        storage = cls(saved["path"])
        row = saved["settings"]  # version 1 lacks the last columns, which take their defaults
        row += layout.settings_to_row(storage.settings)[len(row) :]
        storage.settings = layout.settings_from_row(row)
        storage.spaces = list(map(layout.space_from_text, saved["spaces"]))
        storage.numbered = saved["trials"]
        storage._id, storage._rows, storage._unsaved = saved["file"]
        storage._space_texts = saved["spaces"] if storage.path else []
        return storage

    @property
    def space(self) -> Space:
        """The space in force."""
        return self.spaces[-1]

    @property
    def goal(self) -> Goal:
        """The goal in force."""
        return self.settings.goal

    @property
    def trials(self) -> list[Trial]:
        """The trials, in order."""
        return list(self.numbered.values())

    @property
    def next_number(self) -> int:
        """The number of a new trial."""
        return next(reversed(self.numbered), -1) + 1

    def create(self, settings: Settings, spaces: list[Space], trials: Sequence[Trial] = ()) -> bool:
        """Store this study, or else open the one that is there. Return whether it is new."""
        if self.path is None:
            self.settings, self.spaces = settings, spaces
            self.numbered = {trial.number: trial for trial in trials}
            return True
        with _THREAD_LOCK, self._explaining():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with _transaction(self.path, "BEGIN", mode="rwc") as database:
                is_new = not layout.version(database)
            if is_new:
                with _transaction(self.path, "BEGIN EXCLUSIVE") as database:
                    if is_new := not layout.version(database):  # another process may be quicker
                        layout.migrate(database)
                        row = uuid.uuid4().hex, *layout.settings_to_row(settings)
                        database.execute(
                            f"INSERT INTO study (id, {SETTINGS}) VALUES {_marks(row)}", row
                        )
                        self._space_texts, _ = self._push(database, spaces, trials)
                        self.spaces = spaces
        self.refresh()
        return is_new

    def copy(self, path: str | os.PathLike[str] | None) -> "Storage":
        """A new study with all that is known here, unsaved results included, and no run's claim."""
        with _THREAD_LOCK:
            trials = dict(self.numbered)
            for trial in self._unsaved.values():
                if trial.number in trials and trials[trial.number].started != trial.started:
                    trial = replace(trial, number=max(trials) + 1)
                trials[trial.number] = trial
            copy, unclaimed = Storage(path), [replace(t, owner=None) for t in trials.values()]
            if not copy.create(self.settings, self.spaces, unclaimed):
                raise FileExistsError(f"{copy.path} holds a study already. Use another path.")
        return copy

    def refresh(self) -> list[Trial]:
        """Read the file, and return the trials."""
        with self.reading():
            return self.trials

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Read the file, and keep other threads from changing the study meanwhile."""
        with _THREAD_LOCK:
            if self.path is not None:
                with (
                    self._explaining(),
                    _transaction(self.path, "BEGIN") as stored,
                    layout.migrated(stored) as database,
                ):
                    self._pull(database)
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Shut other processes out. What is saved inside is durable on exit: all of it or none.

        The block runs even if the file is unusable, so that the error can hold its results.
        """
        with _THREAD_LOCK, self._explaining():
            self._new_trials, self._new_spaces, self._new_settings = [], [], None
            trials, spaces, has_run = self._new_trials, self._new_spaces, False
            texts, rows = list[str](), list[Row]()
            try:
                if self.path is None:
                    yield
                else:
                    with _transaction(self.path, "BEGIN EXCLUSIVE") as database:
                        layout.migrate(database)
                        self._pull(database)
                        has_run = True
                        yield
                        texts, rows = self._push(database, spaces, trials)
            except (sqlite3.DatabaseError, OSError):
                if self.path is not None and not has_run:
                    yield
                if not spaces:  # or else the trials are only carried over to a new space
                    self._unsaved |= {_describe(t): t for t in trials if t.is_finished}
                raise
            ended = {trial.number for trial in trials if spaces or trial.status != "pending"}
            self._unsaved = {key: t for key, t in self._unsaved.items() if t.number not in ended}
            # New containers, as another thread may be reading the old ones.
            self.numbered = self.numbered | {trial.number: trial for trial in trials}
            self.spaces, self._space_texts = self.spaces + spaces, self._space_texts + texts
            if self._new_settings is not None:
                self.settings, self._settings_row = self._new_settings, None
            for row in rows:
                self._rows[row[0]] = self._last_row = row

    def save(self, trial: Trial) -> Trial:
        """Store a new or changed trial, inside `writing`."""
        self._new_trials.append(trial.detached())
        return trial.detached()

    def save_space(self, space: Space) -> None:
        """Put a new space in force, inside `writing`."""
        self._new_spaces.append(space)

    def save_settings(self, settings: Settings) -> None:
        """Replace the settings, inside `writing`."""
        self._new_settings = settings

    def _push(
        self, database: sqlite3.Connection, spaces: list[Space], trials: Sequence[Trial]
    ) -> tuple[list[str], list[Row]]:
        if self._new_settings is not None:
            row = layout.settings_to_row(self._new_settings)
            database.execute(f"UPDATE study SET ({SETTINGS}) = {_marks(row)}", row)
        for text in (texts := [layout.space_to_text(space) for space in spaces]):
            database.execute("INSERT INTO spaces (parameters) VALUES (?)", (text,))
        first = self._last_row[-1] + 1 if self._last_row else 1
        rows = [layout.trial_to_row(t, revision) for revision, t in enumerate(trials, first)]
        for row in rows:
            verb = "REPLACE" if row[0] in self.numbered else "INSERT"
            database.execute(f"{verb} INTO trials ({COLUMNS}) VALUES {_marks(row)}", row)
        return texts, rows

    def _pull(self, database: sqlite3.Connection) -> None:
        """Take in what others have written, which must continue all that was seen before."""
        settings = database.execute(f"SELECT id, {SETTINGS} FROM study").fetchone()
        if settings is None:
            raise sqlite3.DataError("it is empty. Start it with Study(space, path=...)")
        if self._id not in (None, settings[0]):
            raise sqlite3.DataError("it has been replaced by another study, which Study.load opens")
        (n_spaces,) = database.execute("SELECT count(*) FROM spaces").fetchone()
        select = f"SELECT {COLUMNS} FROM trials ORDER BY"
        last_row = database.execute(f"{select} revision DESC LIMIT 1").fetchone()
        if (settings, n_spaces, last_row) == (self._settings_row, len(self.spaces), self._last_row):
            return
        texts = [
            text for (text,) in database.execute("SELECT parameters FROM spaces ORDER BY number")
        ]
        rows = {row[0]: row for row in database.execute(f"{select} number")}
        changed = {n: layout.trial_from_row(r) for n, r in rows.items() if r != self._rows.get(n)}
        if (
            texts[: len(self.spaces)] != self._space_texts
            or any(n not in rows or rows[n][-1] < row[-1] for n, row in self._rows.items())
            or not all(_continues(new, self.numbered.get(n, new)) for n, new in changed.items())
        ):
            raise sqlite3.DataError("it has been replaced by an older copy, which Study.load opens")
        self._id, self.settings = settings[0], layout.settings_from_row(settings[1:])
        self.spaces = [*self.spaces, *map(layout.space_from_text, texts[len(self.spaces) :])]
        self._settings_row, self._space_texts = settings, texts
        self.numbered = dict(sorted((self.numbered | changed).items()))
        self._rows, self._last_row = rows, last_row

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Give a failure of the file its cause, and the way to keep the results."""
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if self.path is None:
                raise
            message = f"Could not use {self.path}: {_cause(self.path, error)}."
            if self.rescue is None:
                if isinstance(error, FileNotFoundError):
                    raise FileNotFoundError(f"There is no study at {self.path}.") from None
                is_access = isinstance(error, sqlite3.OperationalError | OSError)
                raise (StudyFileError if is_access else ValueError)(message) from error
            unsaved = f" Not saved: {'; '.join(self._unsaved)}." if self._unsaved else ""
            explained = StudyFileError(
                f"{message}{unsaved} This error's .study holds every result, in memory. Keep them "
                "with error.study.save(another_path)."
            )
            vars(explained)["study"] = self.rescue()
            raise explained from error


def address(path: PurePath) -> str:
    """A file's URI. That of `Path.as_uri` makes a Windows share a host, which SQLite refuses."""
    return f"file:///{quote(os.fsencode(path.as_posix().removeprefix('/')))}"


@contextmanager
def _transaction(path: Path, begin: str, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Waits for the file without limit, as giving up would lose a result; Ctrl-C still works."""
    if path.is_dir() or ((mode == "rw" or path.exists()) and not layout.is_study_or_empty(path)):
        raise sqlite3.DataError("it is not a study, and was left alone. Use another path")
    uri = f"{address(path)}?mode={mode}"
    with closing(sqlite3.connect(uri, uri=True, timeout=1, isolation_level=None)) as database:
        for seconds_waited in itertools.count(1):
            try:
                database.rollback()
                database.execute("PRAGMA synchronous = EXTRA")  # a commit survives a power cut
                database.execute(begin)
                database.execute("PRAGMA schema_version")  # a plain BEGIN locks at its first read
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
            if seconds_waited == _SECONDS_BEFORE_NOTICE:
                notify(f"Waiting for another program to unlock {path.name}.")
        with database:  # commits, or rolls back on an exception
            yield database


def _marks(row: Row) -> str:
    return f"({', '.join('?' * len(row))})"


def _continues(new: Trial, old: Trial) -> bool:
    """Whether `new` is a later state of `old`, by the times that each event leaves on a trial."""

    def times(trial: Trial) -> set[float | None]:
        return {None, trial.finished, *(version["replaced"] for version in trial.history)}

    was_started = new.attempts > old.attempts or (old.queued and not new.queued)
    return (new.started == old.started or was_started) and times(old) <= times(new)


def _cause(path: Path, error: Exception) -> str:
    name = getattr(error, "sqlite_errorname", "")
    folder = next(filter(os.path.exists, path.parents), path.parent)
    if isinstance(error, FileNotFoundError) or name == "SQLITE_READONLY_DBMOVED":
        return "it has been deleted or moved"
    if isinstance(error, sqlite3.DataError):
        return str(error)
    if name in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
        return f"it is damaged ({error}). Restore a copy"
    if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
        return f"the disk or a quota is full, or the disk is failing ({error}). Free some space"
    for kind, place in ("folder", folder), ("file", path):
        if os.path.exists(place) and not os.access(place, os.W_OK):
            return f"the {kind} {place} is read-only. Make it writable, or use another path"
    return str(error)


def _describe(trial: Trial) -> str:
    without_value = {"failed": "a failure", "stopped": "the first steps"}
    result = without_value.get(trial.status, f"the value {trial.outcomes or trial.value}")
    return f"{result} of trial {trial.number}, at {trial.params}"
