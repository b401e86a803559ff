"""One call of the objective, here or in another process. Workers import little but this."""

import copy
import math
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle

from bo_trial import Result, as_result
from gpbo.tuning.curves import Boundary, has_diverged
from gpbo.tuning.goal import Goal

Objective = Callable[[dict[str, Any]], Any]


class PortableObjective:
    """An objective that survives any executor's pickling, even from a notebook cell.

    It is serialized at most once, and only if it leaves the process. A worker unpacks it once,
    and so keeps what it has compiled or loaded from one trial to the next.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective: Objective | None = objective

    @cached_property
    def payload(self) -> bytes:
        """The serialized objective, marked so that a later run does not inherit its state."""
        try:
            return uuid.uuid4().bytes + cloudpickle.dumps(self._objective)
        except Exception as error:
            raise TypeError(
                f"The objective cannot be sent to a worker process: {error}. Open files, "
                "connections and locks inside it, or pass executor=ThreadPoolExecutor()."
            ) from error

    def __getstate__(self) -> dict[str, Any]:
        return {"_objective": None, "payload": self.payload}

    def unpacked(self) -> Objective:
        """The objective itself."""
        return _unpack(self.payload) if self._objective is None else self._objective


@lru_cache(maxsize=1)
def _unpack(payload: bytes) -> Objective:
    return cloudpickle.loads(payload[16:])


class Raised:
    """An exception from the objective, which can travel even if its class does not pickle."""

    def __init__(self, exception: BaseException) -> None:
        self.type_name = type(exception).__name__
        message = "".join(traceback.format_exception_only(exception)).strip()
        self.message = message.encode(errors="backslashreplace").decode()  # storable as UTF-8
        self.exception = exception

    def __getstate__(self) -> dict[str, Any]:
        payload = b""
        with suppress(Exception):
            payload = cloudpickle.dumps(self.exception)
        text = "".join(traceback.format_exception(self.exception))
        return vars(self) | {"exception": payload, "traceback": text}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.type_name, self.message = state["type_name"], state["message"]
        self.exception = RuntimeError(self.message)
        with suppress(Exception):
            self.exception = cloudpickle.loads(state["exception"])
        self.exception.add_note(f"In the worker:\n{state['traceback']}")


@dataclass(frozen=True)
class Evaluation:
    """What came of a call: a result, which is NaN if the objective raised or took too long."""

    result: Result
    seconds: float
    raised: Raised | None = None
    timed_out: bool = False
    curve: list[float] = field(default_factory=list)
    stopped: bool = False

    @property
    def is_finite(self) -> bool:
        """Whether it holds a number worth keeping."""
        values = self.result.values() if isinstance(self.result, dict) else [self.result]
        return any(map(math.isfinite, values))


@dataclass(frozen=True)
class Job:
    """A call waiting to be made.

    Dask names a task by a hash of its contents and reuses the result of an equal one. The token
    makes every job different, so a repeated point is always evaluated afresh.
    """

    objective: PortableObjective
    params: dict[str, Any]
    goal: Goal
    boundary: Boundary | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


def evaluate(job: Job, deadline: float = math.inf) -> Evaluation | None:
    """Call the objective, unless the job was still queued at `deadline`, a Unix time.

    Whatever this raises is not the point's fault, and stops the run.
    """
    if time.time() > deadline:
        return None
    objective = job.objective.unpacked()
    start = time.perf_counter()
    try:
        value = objective(copy.deepcopy(job.params))
    except Exception as exception:
        return Evaluation(math.nan, time.perf_counter() - start, Raised(exception))
    if isinstance(value, Iterator):
        return _follow(value, job, start)
    result = as_result(value)  # this waits for JAX, which returns before it has finished computing
    job.goal.require(result)
    return Evaluation(result, time.perf_counter() - start)


def _follow(steps: Iterator[Any], job: Job, start: float) -> Evaluation:
    """Take a generator's steps until it ends, diverges or crosses the job's boundary."""
    curve: list[float] = []
    result: Result = math.nan
    raised, stopped = None, False
    try:
        while not stopped and not has_diverged(curve):
            try:
                step = next(steps)
            except StopIteration:
                break
            except Exception as exception:
                raised = Raised(exception)
                break
            curve.append(job.goal.of_step(result := as_result(step)))
            stopped = job.boundary is not None and job.boundary.is_crossed(curve)
    finally:
        try:
            getattr(steps, "close", lambda: None)()
        except Exception as exception:
            raised = Raised(exception)
    seconds = time.perf_counter() - start
    if raised:
        return Evaluation(math.nan, seconds, raised, curve=curve)
    if not curve:
        raise ValueError(
            "The objective is a generator, and yielded nothing. Yield after each step."
        )
    if not stopped:
        job.goal.require(result)
    return Evaluation(result, seconds, curve=curve, stopped=stopped)


def prepare(objective: PortableObjective) -> None:
    """Unpack the objective, with all that it imports, ahead of a call that is to be timed."""
    objective.unpacked()
