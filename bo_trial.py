"""One evaluation of the objective, and the checks on what is reported about it."""

import copy
import itertools
import json
import math
import numbers
import reprlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import numpy as np

Status = Literal["done", "stopped", "failed", "pending", "cancelled"]
Result = float | dict[str, float]

_MOST_SHOWN = 20  # parameters; a table of descriptors has thousands


@dataclass(frozen=True, repr=False)
class Trial:
    """A snapshot of one trial; `study.trials` has its latest state.

    Attributes:
        number: its place in the study, from 0.
        params: its point, in natural units.
        status: "pending", "done", "stopped" (early, by its learning curve), "failed" (the point is
            to blame, and the model learns from it) or "cancelled" (it is not, and is ignored).
        value: the objective's value if the trial is done and there is one objective, else None.
        outcomes: the numbers by name, if the result, or until then the latest step, was a dict.
        curve: the objective after each step, if it was yielded or reported.
        stop_advised: whether the latest `Study.report` advised stopping it.
        block: the day or the batch that it was run in, if that was given.
        allowed: whether the study's rule, if any, admits the point.
        in_space: False once the space has been narrowed past the point.
        queued: whether it was enqueued, and has not been handed out yet.
        info: any JSON that came with the result.
        error, error_type: why it failed, and the class of the exception if one was raised.
        key: the name under which `Study.add` got it.
        history: its earlier versions, oldest first, kept by `tell`, `correct` and `cancel`.
        started, finished: Unix times.
        seconds, tuner_seconds: the time taken to evaluate the point, and to choose it.
        attempts: how often `optimize` has started it; 0 for a trial run by hand.
        deaths: how often the process that was evaluating it died.
        owner: the call of `optimize` that is running it now.
        in_process: whether the objective runs in the owner's own process.
    """

    number: int
    params: dict[str, Any]
    status: Status = "pending"
    value: float | None = None
    info: Any = None
    error: str | None = None
    error_type: str | None = None
    key: str | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    started: float = field(default_factory=time.time)
    finished: float | None = None
    seconds: float | None = None
    tuner_seconds: float = 0.0
    attempts: int = 0
    deaths: int = 0
    owner: str | None = None
    in_process: bool = False
    outcomes: dict[str, float] = field(default_factory=dict)
    allowed: bool = True
    in_space: bool = True
    queued: bool = False
    curve: list[float] = field(default_factory=list)
    stop_advised: bool = False
    block: str | int | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that an older pickle lacks takes its default."""
        vars(self).update(vars(Trial(0, {})) | state)

    def __repr__(self) -> str:
        result = f"outcomes={self.outcomes}" if self.outcomes else f"value={self.value}"
        if self.is_running or self.is_waiting:
            result = "running" if self.is_running else "waiting"
        steps = f", steps={len(self.curve)}" * bool(self.curve)
        params = brief(self.params)
        return (
            f"Trial(number={self.number}, params={params}, status={self.status!r}, {result}{steps})"
        )

    @property
    def is_running(self) -> bool:
        """Whether a call of `optimize` has started it, and has not given it back."""
        return self.owner is not None

    @property
    def is_finished(self) -> bool:
        """Whether it is done, stopped or failed, and so counts toward `n_trials`."""
        return self.status in ("done", "stopped", "failed")

    @property
    def is_waiting(self) -> bool:
        """Whether `optimize` would start it: it is in the space, and queued or interrupted."""
        is_free = self.status == "pending" and self.owner is None and self.in_space
        return is_free and (self.queued or self.attempts > 0)

    @property
    def is_eligible(self) -> bool:
        """Whether neither the rule nor a narrowing of the space excludes its point."""
        return self.allowed and self.in_space

    def detached(self) -> "Trial":
        """A copy whose dicts the caller may change without changing the study."""
        params = {name: copy.copy(value) for name, value in self.params.items()}
        info, history = copy.deepcopy((self.info, self.history))
        outcomes, curve = dict(self.outcomes), list(self.curve)
        return replace(
            self, params=params, outcomes=outcomes, curve=curve, info=info, history=history
        )

    def now(self) -> float:
        """The Unix time, but never before the trial's start, since a clock may be set back."""
        return max(time.time(), self.started)

    def handed_out(self) -> "Trial":
        """This trial, starting now."""
        return replace(self, queued=False, started=time.time())

    def done(self, value: float | None) -> "Trial":
        """This trial with a result."""
        return replace(self._ended("done"), value=value, error=None, error_type=None)

    def stopped(self) -> "Trial":
        """This trial ended before its last step."""
        return self._ended("stopped")

    def failed(self, error: str, error_type: str | None = None) -> "Trial":
        """This trial failed."""
        return replace(self._ended("failed"), error=error, error_type=error_type)

    def cancelled(self) -> "Trial":
        """This trial cancelled, with any result moved to its history."""
        trial = self.remembered() if self.is_finished else self
        return replace(trial._ended("cancelled"), outcomes={})

    def remembered(self) -> "Trial":
        """This trial with its present version added to its history, ready to be changed."""
        names = ["status", "value", "params", "info"]
        names += ["outcomes"] * bool(self.outcomes) + ["block"] * (self.block is not None)
        version = {name: getattr(self, name) for name in names}
        return replace(self, history=[*self.history, version | {"replaced": time.time()}])

    def _ended(self, status: Status) -> "Trial":
        finished = self.finished or self.now()
        return replace(self, status=status, value=None, owner=None, queued=False, finished=finished)


def brief(params: Mapping[str, Any]) -> str:
    """A point as a dict prints, with only the first of very many parameters."""
    if len(params) <= _MOST_SHOWN:
        return repr(params)
    first = dict(itertools.islice(params.items(), _MOST_SHOWN // 4))
    return f"{repr(first)[:-1]}, ... {len(params) - len(first):,} more}}"


def unwrapped(value: Any) -> Any:
    """The item in an array of one, from NumPy, JAX or PyTorch; anything else as it is."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        # NumPy gives a masked item as 0.0, which could pass for the best result.
        return math.nan if np.ma.is_masked(value) else value.item()
    return value


def as_result(result: Any) -> Result:
    """A result as a float, or as a dict of floats by name. An array of one number will do."""
    if not isinstance(result, Mapping):
        return _as_number(result, "An objective's value")
    if not all(isinstance(name, str) for name in result):
        raise TypeError(f"The names of outcomes must be strings, not {list(result)}.")
    return {name: _as_number(value, f"The outcome {name!r}") for name, value in result.items()}


def _as_number(value: Any, what: str) -> float:
    number = unwrapped(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Real | Decimal):
        raise TypeError(
            f"{what} must be one number, not {reprlib.repr(value)} ({type(value).__name__}). Give "
            "a float, a dict of floats by name, or float('nan') for a point that failed."
        )
    return float(number)


def as_block(block: Any) -> str | int | None:
    """The name of a day or a batch, as it will come back from storage. A date becomes text."""
    if isinstance(block, np.datetime64):
        block = block.astype("datetime64[us]").item()
    if isinstance(block, str | date | float | None) and (block != block or block in (None, "")):
        return None  # a blank cell, which pandas reads as NaN or NaT
    if isinstance(block, str | date):
        return str(block).removesuffix(" 00:00:00")
    if isinstance(block, numbers.Real) and float(block).is_integer():
        return int(unwrapped(block))  # one empty row makes pandas read 7 as 7.0
    raise TypeError(f"block must be a string, a whole number or a date, not {block!r}.")


def as_info(info: Any) -> Any:
    """Extra information as it will come back from storage, with arrays turned into lists."""

    def array_to_list(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise TypeError(f"{reprlib.repr(item)} is a {type(item).__name__}")
        return item.tolist()

    try:
        return json.loads(json.dumps(info, default=array_to_list))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"info must be JSON (dicts, lists, strings, numbers, booleans and None): {error}."
        ) from None
