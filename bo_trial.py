"""One evaluation of the objective, and the checks on what is reported about it."""

import copy
import json
import math
import numbers
import reprlib
import time
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np

Status = Literal["done", "failed", "pending", "cancelled"]


@dataclass(frozen=True)
class Trial:
    """A snapshot of one trial; `study.trials` has its latest state.

    Attributes:
        number: its place in the study, from 0.
        params: its point, in natural units.
        status: "pending", "done", "failed" (the point is to blame, and the model learns from it)
            or "cancelled" (it is not, and the model ignores it).
        value: the objective's value if the trial is done, else None.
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
    info: Any = field(default=None, repr=False)
    error: str | None = field(default=None, repr=False)
    error_type: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    started: float = field(default_factory=time.time, repr=False)
    finished: float | None = field(default=None, repr=False)
    seconds: float | None = field(default=None, repr=False)
    tuner_seconds: float = field(default=0.0, repr=False)
    attempts: int = field(default=0, repr=False)
    deaths: int = field(default=0, repr=False)
    owner: str | None = field(default=None, repr=False)
    in_process: bool = field(default=False, repr=False)

    @property
    def is_finished(self) -> bool:
        """Whether it is done or failed, and so counts toward `n_trials`."""
        return self.status in ("done", "failed")

    def detached(self) -> "Trial":
        """A copy whose dicts the caller may change without changing the study."""
        info, history = copy.deepcopy((self.info, self.history))
        return replace(self, params=dict(self.params), info=info, history=history)

    def with_result(
        self, value: float, error: str | None = None, error_type: str | None = None
    ) -> "Trial":
        """This trial done or, if the value is not finite, failed."""
        ended = replace(self, owner=None, finished=self.finished or time.time())
        if math.isfinite(value):
            return replace(ended, status="done", value=value, error=None, error_type=None)
        error = error or f"The value was {value}."
        return replace(ended, status="failed", value=None, error=error, error_type=error_type)

    def cancelled(self) -> "Trial":
        """This trial cancelled, with any result moved to its history."""
        trial = self.remembered() if self.is_finished else self
        return replace(trial, status="cancelled", value=None, owner=None)

    def remembered(self) -> "Trial":
        """This trial with its present version added to its history, ready to be changed."""
        version = {name: getattr(self, name) for name in ("status", "value", "params", "info")}
        return replace(self, history=[*self.history, version | {"replaced": time.time()}])


def unwrapped(value: Any) -> Any:
    """The item in an array of one, from NumPy, JAX or PyTorch; anything else as it is."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        # NumPy gives a masked item as 0.0, which could pass for the best result.
        return math.nan if np.ma.is_masked(value) else value.item()
    return value


def as_value(value: Any) -> float:
    """A result as a float. An array of one number will do."""
    number = unwrapped(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Real | Decimal):
        raise TypeError(
            f"An objective's value must be one number, not {reprlib.repr(value)} "
            f"({type(value).__name__}). Give a float, or float('nan') for a point that failed."
        )
    return float(number)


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
