"""What a run shows as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bo_trial import Trial
from gp_progress import progress_bar
from gpbo.tuning.console import notify
from gpbo.tuning.reports import results
from gpbo.tuning.running.claims import DEATH_TYPE, as_they_stand
from gpbo.tuning.storage.database import Storage


@contextmanager
def progress_report(
    storage: Storage, n_trials: int | None, enabled: bool
) -> Iterator[Callable[[Trial], None]]:
    """Say what is resumed, and yield a function that shows each finished trial on a bar."""
    finished = sum(trial.is_finished for trial in storage.refresh())
    if not all(trial.queued for trial in storage.trials) and (enabled or storage.path is not None):
        left = "" if n_trials is None else f"; {max(n_trials - finished, 0)} left to run"
        summary = results.summary(as_they_stand(storage), storage.goal)
        notify(f"Resuming {storage.name}: {summary}{left}.")
    errors_shown: set[str | None] = {None, DEATH_TYPE}

    def show(trial: Trial) -> None:
        if trial.error_type not in errors_shown:
            errors_shown.add(trial.error_type)
            notify(f"Trial {trial.number} failed with {trial.error}")
        trials = storage.trials
        share = f"tuner {results.tuner_share(trials):.0%}"
        bar.set_postfix_str(", ".join([*results.standing(trials, storage.goal), share]), False)
        bar.update(sum(other.is_finished for other in trials) - bar.n)

    with progress_bar(total=n_trials, description="Tuning", enabled=enabled) as bar:
        bar.n = bar.last_print_n = bar.initial = finished
        yield show if enabled else lambda trial: None
