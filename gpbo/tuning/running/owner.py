"""The sign of life of a running `optimize` call: a lock on an empty file beside the study.

The operating system drops the lock the moment its process dies, and not before. Unlike a
heartbeat, it holds while the process is suspended or keeps the GIL, and a restart need not wait
for it to go stale. Unlike a process id, it is never reused and means the same in any container.
SQLite does the locking, so this works wherever the study's own file does.
"""

import glob
import os
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

# A study in memory has no file to lock, but a copy of it can outlive the run that it names.
_LIVE_IN_MEMORY: set[str] = set()


class Owner:
    """A name for one run of a study, which others can test for life until `close`.

    Create one, and call `remove_dead`, only while holding the study's write lock. Otherwise a
    file that is not locked yet could be taken for a dead run's.
    """

    def __init__(self, study_path: Path | None) -> None:
        self.name = f"{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self._study_path = study_path
        if study_path is None:
            _LIVE_IN_MEMORY.add(self.name)
        else:
            self._lock = sqlite3.connect(self._file(self.name), isolation_level=None)
            self._lock.execute("PRAGMA journal_mode = OFF")
            self._lock.execute("BEGIN EXCLUSIVE")

    def sees_alive(self, name: str) -> bool:
        """Whether the run of that name is still going."""
        if self._study_path is None:
            return name in _LIVE_IN_MEMORY
        return name == self.name or _is_locked(self._file(name))

    def remove_dead(self) -> None:
        """Delete the files that killed runs left behind."""
        if self._study_path is None:
            return
        pattern = f"{glob.escape(self._study_path.name)}-[0-9]*-{'[0-9a-f]' * 12}.lock"
        for file in self._study_path.parent.glob(pattern):
            if not _is_locked(file):
                with suppress(OSError):  # in a shared folder it may be another user's
                    file.unlink()

    def close(self) -> None:
        """End the run."""
        if self._study_path is None:
            _LIVE_IN_MEMORY.discard(self.name)
        else:
            self._lock.close()
            self._file(self.name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return Path(f"{self._study_path}-{name}.lock")


def _is_locked(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.OperationalError:
        return file.exists()
    return False
