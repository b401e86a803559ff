"""Between the stored trials and the model: encode the history, and draft the next trial.

The model, and JAX with it, is imported on first use, so that reading a study stays quick.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bo_space import Space
from bo_trial import Trial
from gpbo.tuning.storage.database import Storage

if TYPE_CHECKING:
    from gpbo.tuning.suggester import Suggester

Acquisition = Callable[[Any, Any, Any], Any]


class Draft(NamedTuple):
    """A suggested trial, not stored yet, and the space that it was drawn from."""

    trial: Trial
    space: Space

    def is_current(self, storage: Storage) -> bool:
        """Whether it may be stored.

        The model runs with the file unlocked. A trial that someone stored meanwhile probably has
        the same point, so the draft must then be made again.
        """
        return self.trial.number == len(storage.trials) and self.space is storage.space


class Proposer:
    """Drafts trials for one study, encoding each stored trial only when it changes."""

    def __init__(self, storage: Storage, seed: int, acquisition: Acquisition | None) -> None:
        self._storage = storage
        self._seed = seed
        self._acquisition = acquisition
        self._lock = threading.Lock()
        self._space: Space | None = None
        self._suggester: Suggester
        self._rows: dict[int, tuple[Trial, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Proposer, (self._storage, self._seed, self._acquisition)

    def draft(self) -> Draft | None:
        """The next trial, or None if a finite space is used up."""
        with self._lock:
            start = time.perf_counter()
            with self._storage.reading():
                space, trials = self._storage.space, self._storage.trials
            if space is not self._space:
                self._suggester, self._rows, self._space = self._new_suggester(space), {}, space
            finished = [trial for trial in trials if trial.is_finished]
            pending = [trial for trial in trials if trial.status == "pending"]
            values = np.array([math.nan if t.value is None else t.value for t in finished])
            row = self._suggester.suggest(
                self._encode(space, finished),
                values if self._storage.direction == "minimize" else -values,
                self._encode(space, pending),
                len(trials),
            )
            if row is None:
                return None
            seconds = time.perf_counter() - start
            return Draft(Trial(len(trials), space.decode(row), tuner_seconds=seconds), space)

    def _new_suggester(self, space: Space) -> "Suggester":
        from gpbo.tuning.suggester import Suggester

        return Suggester(space, self._seed, self._acquisition)

    def _encode(self, space: Space, trials: list[Trial]) -> np.ndarray:
        rows = []
        for trial in trials:
            encoded, row = self._rows.get(trial.number, (None, None))
            if encoded is not trial:
                row = space.encode(trial.params)
                self._rows[trial.number] = trial, row
            rows.append(row)
        return np.array(rows).reshape(len(trials), len(space.free_names))
