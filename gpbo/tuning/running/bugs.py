"""Tells a bug in the objective from a region of the space where it raises.

The evidence is the streak: the latest finished trials, if they all raised. It goes by trial
number, since in parallel the errors tend to arrive long before the successes.
"""

import math
import traceback
from itertools import takewhile

from bo_trial import Trial
from gpbo.tuning.storage.database import Storage

FEW = 3
SEVERAL = 8
LONG_RUN = 15
SMALL_SPACE = 10  # at most this many points for each finished trial


class BugDetector:
    """Watches the trials of one run."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._has_returned = False
        self._exception: BaseException | None = None

    def observe(self, trial: Trial, exception: BaseException | None) -> None:
        """Take note of a finished trial, and of what it raised."""
        if trial.error_type is None:
            self._has_returned = True
        else:
            self._exception = exception or RuntimeError(trial.error)

    def release_locals(self) -> None:
        """Free what the last traceback holds, such as a model that ran out of GPU memory.

        This waits until another trial starts, so that a debugger can still inspect a bug.
        """
        exception = self._exception
        while exception is not None:
            traceback.clear_frames(exception.__traceback__)
            exception = exception.__context__

    def suspects_bug(self, out_of_trials: bool = False) -> bool:
        """Whether the streak is too long for a region. With no trials to come, less will do."""
        if self._exception is None:
            return False
        streak, earlier = self._split()
        if not streak:
            return False
        if any(trial.error_type == streak[0].error_type for trial in earlier):
            # The objective has got over this error before. In a small space, the points that
            # the model has learned to avoid are in the end the only ones left.
            is_small = self._storage.space.size <= SMALL_SPACE * (len(streak) + len(earlier))
            limit = math.inf if is_small else LONG_RUN
        elif self._has_returned:
            limit = SEVERAL if out_of_trials else LONG_RUN
        elif out_of_trials:
            limit = FEW if earlier else 1
        else:
            limit = SEVERAL
        return len(streak) >= limit

    def has_only_raised(self) -> bool:
        """Whether this run's trials raised, and the study has no other kind of result."""
        return self._exception is not None and not self._split()[1]

    def cancel_streak(self) -> int:
        """Keep the streak from the budget and the model, and return its length."""
        with self._storage.writing():
            streak, _ = self._split()
            for trial in streak:
                self._storage.save(trial.cancelled())
        return len(streak)

    def error(self, streak_length: int) -> BaseException:
        """The objective's own exception, with a note on why it ends the run."""
        assert self._exception is not None
        self._exception.add_note(
            f"The objective raised in {streak_length} trial(s) in a row, which looks like a bug. "
            "They were cancelled, and do not count toward n_trials. Fix it and call again; or, if "
            "such points are meant to fail, catch the error and return float('nan')."
        )
        return self._exception

    def _split(self) -> tuple[list[Trial], list[Trial]]:
        """The streak and the finished trials before it, latest first."""
        finished = [trial for trial in reversed(self._storage.trials) if trial.is_finished]
        streak = list(takewhile(lambda trial: trial.error_type is not None, finished))
        return streak, finished[len(streak) :]
