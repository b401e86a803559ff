"""Checks on the plain arguments of a study's calls."""

import numbers


def check_run(
    objective: object,
    n_trials: object,
    n_parallel: object,
    timeout: object,
    trial_timeout: object,
    callback: object,
) -> None:
    """Raise unless these arguments of `optimize` make a run that ends."""
    if not callable(objective):
        raise TypeError(f"objective must be a function of a dict of parameters, not {objective!r}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (study, trial), not {callback!r}.")
    if n_trials is not None:
        whole_number("n_trials", n_trials, least=0)
    if n_parallel is not None:
        whole_number("n_parallel", n_parallel, least=1)
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
        raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
    if trial_timeout is not None and not (
        isinstance(trial_timeout, numbers.Real) and float(trial_timeout) > 0
    ):
        raise ValueError(
            f"trial_timeout must be a positive number of seconds, not {trial_timeout!r}."
        )
    if n_trials is None and timeout is None and callback is None:
        raise ValueError("Nothing would end this run. Pass n_trials, a timeout or a callback.")


def whole_number(name: str, value: object, least: int) -> int:
    """The value as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)
