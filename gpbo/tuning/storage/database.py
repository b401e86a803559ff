"""A study's SQLite database, in a file or in memory, with a mirror of it in Python objects.

Only committed rows reach the mirror, so an error or Ctrl-C cannot put the two out of step. A file
is open only during a transaction: there is nothing to close, and nothing for a fork to inherit.
"""

import itertools
import os
import sqlite3
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from bo_space import Space
from bo_trial import Trial
from gpbo.tuning.notices import notify
from gpbo.tuning.storage import format as bo_format

# One lock for all studies, because closing any handle on a file drops every POSIX lock that the
# process holds on it, and two Study objects may share a file.
_THREAD_LOCK = threading.RLock()
_SECONDS_BEFORE_NOTICE = 10


class Storage:
    """The stored study. Its attributes are current as of the last transaction's start.

    Attributes:
        path: the file, or None in memory.
        spaces: every space that the study has had; the last is in force.
        trials: by number.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        # Resolved now, since the objective may change the working directory.
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.name = "the study" if self.path is None else self.path.name
        self.spaces: list[Space] = []
        self.trials: list[Trial] = []
        self.direction = ""
        self.seed = 0
        self._id: str | None = None
        self._revision = 0
        self._memory = self._memory_database() if path is None else None
        self._writer: sqlite3.Connection | None = None

    @property
    def space(self) -> Space:
        """The space in force."""
        return self.spaces[-1]

    def create_or_open(self, space: Space, direction: str, seed: int) -> None:
        """Start a study with these settings, unless one is stored already."""
        if self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._refuse_other_files(self.path)
        with self._transaction("BEGIN", create=True) as database:
            is_new = not _has_tables(database)
        if is_new:
            with self._transaction("BEGIN EXCLUSIVE") as database:
                if not _has_tables(database):  # another process may have been quicker
                    for statement in bo_format.SCHEMA:
                        database.execute(statement)
                    settings = (uuid.uuid4().hex, direction, str(seed))
                    database.execute("INSERT INTO study VALUES (?, ?, ?)", settings)
                    _insert_space(database, space)
        self.open()

    def open(self) -> None:
        """Read a stored study."""
        if self.path is not None:
            self._refuse_other_files(self.path)
        with self._transaction("BEGIN") as database:
            if not _has_tables(database):
                raise ValueError(f"{self.path} is empty. Start it with Study(space, path=...).")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version != bo_format.VERSION:
                raise ValueError(
                    f"{self.path} has format version {version}, and this gpbo reads version "
                    f"{bo_format.VERSION}. Upgrade gpbo to open it."
                )
            self._id, self.direction, seed = database.execute("SELECT * FROM study").fetchone()
            self.seed = int(seed)
            self._pull(database)

    def refresh(self) -> list[Trial]:
        """Bring the mirror up to date, and return its trials."""
        with self.reading():
            return self.trials

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Bring the mirror up to date, and keep other threads from changing it meanwhile."""
        with self._transaction("BEGIN") as database:
            self._pull(database)
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Shut other processes out. What is saved inside is durable on exit: all of it or none."""
        with self._transaction("BEGIN EXCLUSIVE") as database:
            self._pull(database)
            self._writer = database
            try:
                yield
            finally:
                self._writer = None

    def save(self, trial: Trial) -> Trial:
        """Insert or replace a trial, inside `writing`."""
        assert self._writer is not None
        self._writer.execute(bo_format.SAVE_TRIAL, bo_format.trial_to_row(trial))
        return trial

    def save_space(self, space: Space) -> None:
        """Put a new space in force, inside `writing`."""
        assert self._writer is not None
        _insert_space(self._writer, space)

    def _pull(self, database: sqlite3.Connection) -> None:
        if not _has_tables(database) or self._id != _study_id(database):
            raise RuntimeError(f"{self.path} has been replaced. Open it again with Study.load.")
        new_spaces = database.execute(
            "SELECT parameters FROM spaces WHERE number > ? ORDER BY number", (len(self.spaces),)
        )
        self.spaces += [bo_format.space_from_text(text) for (text,) in new_spaces]
        changed = database.execute("SELECT * FROM trials WHERE revision > ?", (self._revision,))
        if rows := sorted(changed, key=lambda row: row["number"]):
            trials = list(self.trials)  # a new list, as another thread may be reading the old one
            for trial in map(bo_format.trial_from_row, rows):
                trials[trial.number : trial.number + 1] = [trial]  # replaces or appends
            self.trials = trials
            self._revision = max(row["revision"] for row in rows)

    @contextmanager
    def _transaction(self, begin: str, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with (
                _THREAD_LOCK,
                nullcontext(self._memory) if self._memory else self._connect(create) as database,
                database,  # commits, or rolls back on an exception
            ):
                self._begin_when_free(database, begin)
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise ValueError(f"{self.path} is damaged ({error}). Restore a copy.") from error
            raise OSError(f"Could not use {self.path or self.name}: {error}.") from error

    def _connect(self, create: bool) -> closing[sqlite3.Connection]:
        assert self.path is not None
        if not create and not self.path.exists():
            raise FileNotFoundError(f"There is no study at {self.path}.")
        address = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
        database = sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)
        database.row_factory = sqlite3.Row
        return closing(database)

    def _begin_when_free(self, database: sqlite3.Connection, begin: str) -> None:
        """Wait for the file without limit, as giving up would lose a result; Ctrl-C still works."""
        for seconds_waited in itertools.count(1):
            try:
                database.rollback()
                database.execute("PRAGMA synchronous = EXTRA")  # a commit survives a power cut
                database.execute(begin)
                database.execute("PRAGMA schema_version")  # a plain BEGIN locks at its first read
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
            if seconds_waited == _SECONDS_BEFORE_NOTICE:
                notify(f"Waiting for another program to unlock {self.name}.")

    @staticmethod
    def _refuse_other_files(path: Path) -> None:
        with _THREAD_LOCK:
            if path.is_dir() or (path.exists() and not bo_format.is_study_or_empty(path)):
                raise ValueError(f"{path} is not a study, and was left alone. Use another path.")

    def _memory_database(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        database.row_factory = sqlite3.Row
        weakref.finalize(self, database.close)
        return database

    # A study can be copied, or returned from a worker process, though a connection cannot.
    def __getstate__(self) -> dict[str, Any]:
        with _THREAD_LOCK:
            return vars(self) | {"_memory": self._memory and self._memory.serialize()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.path is None:
            self._memory = self._memory_database()
            self._memory.deserialize(state["_memory"])


def _has_tables(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master").fetchone() is not None


def _study_id(database: sqlite3.Connection) -> str:
    return database.execute("SELECT id FROM study").fetchone()["id"]


def _insert_space(database: sqlite3.Connection, space: Space) -> None:
    text = bo_format.space_to_text(space)
    database.execute("INSERT INTO spaces (parameters) VALUES (?)", (text,))
