"""What a run shows while it goes: what it resumed, a bar with the best value, and new errors."""

from bo_trial import Trial
from gp_progress import progress_bar
from gpbo.tuning import results
from gpbo.tuning.notices import notify
from gpbo.tuning.storage.database import Storage


class Progress:
    """A context manager around one run's progress bar."""

    def __init__(self, storage: Storage, n_trials: int | None, enabled: bool) -> None:
        self._storage = storage
        self._enabled = enabled
        self._errors_shown: set[str] = set()
        trials = storage.refresh()
        finished = sum(trial.is_finished for trial in trials)
        if trials and (enabled or storage.path is not None):
            left = "" if n_trials is None else f"; {max(n_trials - finished, 0)} left to run"
            notify(f"Resuming {storage.name}: {results.summary(trials, storage.direction)}{left}.")
        self._bar = progress_bar(total=n_trials, description="Tuning", enabled=enabled)
        self._bar.n = self._bar.last_print_n = self._bar.initial = finished

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def update(self, trial: Trial) -> None:
        """Show that a trial has finished. Each kind of exception is reported once."""
        if not self._enabled:
            return
        if trial.error_type and not trial.deaths and trial.error_type not in self._errors_shown:
            self._errors_shown.add(trial.error_type)
            notify(f"Trial {trial.number} failed with {trial.error}")
        trials = self._storage.trials
        if done := [other for other in trials if other.status == "done"]:
            best = results.best(done, self._storage.direction).value
            share = results.tuner_share(trials)
            self._bar.set_postfix_str(f"best {best:.6g}, tuner {share:.0%}", refresh=False)
        self._bar.update(sum(other.is_finished for other in trials) - self._bar.n)
