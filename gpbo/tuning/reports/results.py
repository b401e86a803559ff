"""What a list of trials adds up to, as measured: the best, the trade-offs, and a summary."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

import numpy as np

from bo_trial import Status, Trial, brief
from gpbo.tuning.goal import Goal, is_unbeaten
from gpbo.tuning.space.encoding import Params


@dataclass(frozen=True, repr=False)
class Recommendation:
    """The point with the best posterior mean: a tried one, unless some values are fixed.

    Attributes:
        params, number: the point, and its first trial if it has had one.
        mean, std, low, high: the objective there without its noise, and an interval for it.
        noise_std: the scatter of one measurement there.
        probability_best: that no other tried point within the limits is truly better.
        probability_within_limits: that its noise-free outcomes are; 1 without limits.
    """

    params: Params
    mean: float
    std: float
    low: float
    high: float
    number: int | None
    noise_std: float
    probability_best: float
    probability_within_limits: float

    def __repr__(self) -> str:
        shown = vars(self) | {"params": brief(self.params)}
        return f"Recommendation({', '.join(f'{name}={it}' for name, it in shown.items())})"


def require_done(trials: list[Trial]) -> list[Trial]:
    """The done trials, of which there must be one."""
    if done := [trial for trial in trials if trial.status == "done"]:
        return done
    errors = [trial.error for trial in trials if trial.error]
    advice = f"The last failure: {errors[-1]}" if errors else "Run optimize, tell or add first."
    raise ValueError(f"No trial is done yet. {advice}")


def require_one_objective(goal: Goal) -> None:
    """Refuse a question that several objectives leave without an answer."""
    if goal.has_several:
        raise ValueError(
            f"With the objectives {list(goal.objectives)}, no one trial is the best. pareto() "
            "lists those that no other beats."
        )


def require_eligible(trials: list[Trial]) -> list[Trial]:
    """The done trials that neither the rule nor a narrowing excludes; there must be one."""
    if eligible := [trial for trial in require_done(trials) if trial.is_eligible]:
        return eligible
    raise ValueError("The rule, or a narrowing of the space, excludes every result so far.")


def contenders(trials: list[Trial], goal: Goal) -> list[Trial]:
    """The trials that may be the best: done, not excluded, and within the limits."""
    done = [trial for trial in trials if trial.status == "done" and trial.is_eligible]
    return [trial for trial, excess in zip(done, goal.excess(done), strict=True) if not excess]


def best(trials: list[Trial], goal: Goal) -> Trial:
    """The first of the contenders to reach the best value."""
    require_one_objective(goal)
    if within := contenders(trials, goal):
        return within[goal.scores(goal.losses(within))[:, 0].argmin()]
    eligible = require_eligible(trials)
    closest = eligible[goal.excess(eligible).argmin()]
    raise ValueError(f"No trial is within the limits {goal.limits}. {as_closest(closest, goal)}")


def as_closest(trial: Trial, goal: Goal) -> str:
    """A sentence on the trial that misses the limits by least."""
    measured = {name: goal.measured(trial, name) for name in goal.limits}
    return f"The closest is trial {trial.number}, with {measured} at {brief(trial.params)}."


def pareto(trials: list[Trial], goal: Goal) -> list[Trial]:
    """The contenders that no other beats, best in the first objective first."""
    within = contenders(trials, goal)
    scores = goal.scores(goal.losses(within))
    unbeaten = is_unbeaten(scores)
    return [within[k] for k in np.argsort(scores[:, 0], kind="stable") if unbeaten[k]]


def standing(trials: list[Trial], goal: Goal) -> list[str]:
    """A phrase such as "best 0.25", once there is something to say."""
    if front := pareto(trials, goal):
        return [f"{len(front)} unbeaten" if goal.has_several else f"best {front[0].value:.6g}"]
    has_results = any(trial.status == "done" and trial.is_eligible for trial in trials)
    return ["none within the limits"] if has_results else []


def aims(goal: Goal) -> str:
    """A phrase such as "hit 120 in nm and minimize cost"."""
    phrases = []
    for name, aim in goal.objectives.items():
        verb, joint = (f"hit {aim:g}", " in ") if name in goal.targets else (aim, " ")
        phrases.append(verb if name == "value" else verb + joint + name)
    return " and ".join(phrases)


def summary(trials: list[Trial], goal: Goal) -> str:
    """A phrase such as "12 done, 1 failed, best 0.25"."""
    counts = Counter(trial.status for trial in trials)
    running = sum(trial.is_running for trial in trials)
    notes = {"pending": f" ({running} running)"} if running else {}
    phrases = [f"{counts[it]} {it}{notes.get(it, '')}" for it in get_args(Status) if counts[it]]
    return ", ".join(phrases + standing(trials, goal)) or "no trials"


def tuner_share(trials: list[Trial]) -> float:
    """The time spent choosing points, over that spent choosing and evaluating them."""
    choosing = sum(trial.tuner_seconds for trial in trials)
    evaluating = sum(trial.seconds or 0.0 for trial in trials)
    return choosing / (choosing + evaluating) if choosing else 0.0
