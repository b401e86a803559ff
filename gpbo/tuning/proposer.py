"""Between the stored trials and the suggester: encode the history, and draft the next trial."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bo_space import Space
from bo_trial import Trial
from gpbo.tuning.console import ctrl_c
from gpbo.tuning.storage.database import Storage

Acquisition = Callable[[Any, Any, Any], Any]
MakeSuggester = Callable[..., Any]  # takes the arguments of the class Suggester, and acts like it


def gp_suggester(space: Space, seed: int, acquisition: Acquisition | None) -> Any:
    """The default suggester. JAX is imported only now, so that reading a study stays quick."""
    from gpbo.tuning.suggester import Suggester

    return Suggester(space, seed, acquisition)


class Draft(NamedTuple):
    """A suggested trial, not stored yet, and the space that it was drawn from."""

    trial: Trial
    space: Space

    def is_current(self, storage: Storage) -> bool:
        """Whether it may be stored.

        The model runs with the file unlocked. A trial that someone stored meanwhile probably has
        the same point, so the draft must then be made again.
        """
        return self.trial.number == storage.next_number and self.space is storage.space


class Proposer:
    """Drafts trials for one study, encoding each stored trial only when it changes."""

    def __init__(self, storage: Storage, make_suggester: Callable[[Space], Any]) -> None:
        self._storage = storage
        self.make_suggester = make_suggester
        self._lock = threading.Lock()
        self._space: Space | None = None
        self._rows: dict[int, tuple[Trial, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Proposer, (self._storage, self.make_suggester)

    def draft(self) -> Draft | None:
        """The next trial, or None if a finite space is used up."""
        storage = self._storage
        with self._lock:
            start = time.perf_counter()
            with storage.reading():
                space, trials, number = storage.space, storage.trials, storage.next_number
            finished = [trial for trial in trials if trial.is_finished]
            pending = [trial for trial in trials if trial.status == "pending"]
            values = np.array([math.nan if t.value is None else t.value for t in finished])
            with ctrl_c(hold=True):
                if space is not self._space:
                    self._suggester, self._rows, self._space = self.make_suggester(space), {}, space
                row = self._suggester.suggest(
                    self._encode(space, finished),
                    values if storage.direction == "minimize" else -values,
                    self._encode(space, pending),
                    number,
                )
            if row is None:
                return None
            seconds = time.perf_counter() - start
            return Draft(Trial(number, space.decode(row), tuner_seconds=seconds), space)

    def _encode(self, space: Space, trials: list[Trial]) -> np.ndarray:
        for trial in trials:
            if trial.number not in self._rows or self._rows[trial.number][0] is not trial:
                self._rows[trial.number] = trial, space.encode(trial.params)
        rows = [self._rows[trial.number][1] for trial in trials]
        return np.array(rows).reshape(len(trials), len(space.free_names))
