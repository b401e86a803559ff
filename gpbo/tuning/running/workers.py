"""Where trials run: in this process, in local worker processes, or on the user's executor."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import ProcessPoolExecutor
from typing import Any

from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.running.evaluation import Evaluation, Job, evaluate, prepare

POOL_SETTINGS = ("max_workers", "mp_context", "initializer", "initargs", "max_tasks_per_child")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "PJRT_NPROC",  # JAX on the CPU
)


class Workers:
    """Runs jobs. This base class runs each at once, in the calling thread.

    Attributes:
        count: how many jobs to keep in flight.
        in_process: whether a job that crashes takes this process with it.
        isolated: whether a job that crashes leaves the other jobs unharmed.
        can_withdraw: whether cancelling a future succeeds only if its job has not started.
        trial_timeout: the seconds that a job may take.
        overdue: what came of the jobs that were ended for taking longer.
    """

    count = 1
    in_process = True
    isolated = True
    can_withdraw = False
    trial_timeout = math.inf
    overdue: Mapping[Future[Evaluation | None], Evaluation] = {}

    def submit(self, job: Job, seconds_left: float) -> Future[Evaluation | None]:
        """Start a job. If it has to queue for longer than `seconds_left`, its result is None."""
        future: Future[Evaluation | None] = Future()
        future.set_result(evaluate(job))
        return future

    def end_overdue(self) -> None:
        """End each job that has run for longer than `trial_timeout`."""

    def close(self) -> None:
        """Abandon unfinished jobs, and stop any process that this object started."""


def choose_workers(
    n_parallel: int | None, executor: Executor | None, trial_timeout: float | None
) -> Workers:
    """The workers that these arguments of `optimize` ask for. Nothing is started yet."""
    if executor is None:
        if (n_parallel or 1) == 1 and trial_timeout is None:
            return Workers()
        return LocalProcesses(n_parallel or 1, trial_timeout or math.inf)
    if trial_timeout is not None:
        raise ValueError(
            "An executor cannot end a trial that is running, so trial_timeout needs local workers. "
            "Leave out executor=, or limit the time inside the objective and return float('nan')."
        )
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    if n_parallel is None:
        raise ValueError("executor= requires n_parallel, the number of trials to keep in flight.")
    # No public attribute tells how a pool starts processes; these are Python's and loky's.
    context: Any = getattr(executor, "_mp_context", None) or getattr(executor, "_context", None)
    if hasattr(context, "get_start_method") and context.get_start_method() == "fork":
        raise ValueError(
            "This pool forks its workers, which hangs once JAX has run. Leave out executor=, or "
            "use ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    return UsersExecutor(executor, n_parallel)


def is_lost_worker(error: BaseException | None) -> bool:
    """Whether a future's exception means that its worker died, or that the objective exited."""
    dask = sys.modules.get("distributed")
    return isinstance(error, BrokenExecutor | SystemExit) or (
        dask is not None and isinstance(error, dask.KilledWorker)
    )


class LocalProcesses(Workers):
    """Local loky workers, each in a pool of its own.

    One death breaks a whole pool without saying whose it was. With one worker to a pool, it
    names the trial to blame and disturbs no other.
    """

    in_process = False

    def __init__(self, count: int, trial_timeout: float) -> None:
        self.count = count
        self.trial_timeout = trial_timeout
        self.overdue: dict[Future[Evaluation | None], Evaluation] = {}
        self._latest: dict[Any, Future[Evaluation | None]] = {}  # each pool's last job
        self._began: dict[Any, float] = {}  # when that job began, once its worker was ready

    def submit(self, job: Job, seconds_left: float) -> Future[Evaluation | None]:
        _ = job.objective.payload  # fail here, clearly, if the objective cannot be sent
        idle = (pool for pool, future in self._latest.items() if future.done())
        with ctrl_c(hold=True):  # a pool that is half started cannot be shut down
            pool = next(idle, None) or self._start_pool()
            self._began.pop(pool, None)
            try:
                if self.trial_timeout < math.inf:
                    ready = pool.submit(prepare, job.objective)
                    ready.add_done_callback(lambda _: self._began.update({pool: time.monotonic()}))
                future = self._latest[pool] = pool.submit(evaluate, job)
            except BrokenExecutor:
                self._latest.pop(pool, None)
                pool.shutdown()
                return self.submit(job, seconds_left)
        return future

    def end_overdue(self) -> None:
        for pool, future in list(self._latest.items()):
            seconds = time.monotonic() - self._began.get(pool, math.inf)
            if seconds > self.trial_timeout and not future.done():
                with ctrl_c(hold=True):
                    pool.shutdown(kill_workers=True)  # and every program that the worker started
                    del self._latest[pool], self._began[pool]
                    self.overdue[future] = Evaluation(math.nan, seconds, timed_out=True)

    def close(self) -> None:
        for pool, future in self._latest.items():
            pool.shutdown(kill_workers=not future.done())

    def _start_pool(self) -> Any:
        from joblib.externals import loky

        threads = str(max(1, loky.cpu_count() // self.count))
        defaults = dict.fromkeys(THREAD_VARIABLES, threads)
        defaults["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first worker fills the GPU
        return loky.ProcessPoolExecutor(
            max_workers=1,
            env={name: os.environ.get(name, value) for name, value in defaults.items()},
            initializer=_follow_parent,
            initargs=(os.getpid(),),
        )


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit if it is killed, since a restart reruns the trial."""

    def exit_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    # A handler, since the programs that an objective launches would inherit SIG_IGN.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":  # elsewhere a parent's id outlives it
        threading.Thread(target=exit_when_orphaned, daemon=True).start()


class UsersExecutor(Workers):
    """An executor that belongs to the caller, and is never shut down here."""

    isolated = False

    def __init__(self, executor: Executor, count: int) -> None:
        self.count = count
        self.in_process = isinstance(executor, ThreadPoolExecutor)
        # Dask's futures report success in cancelling a job that is running.
        self.can_withdraw = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
        self._original = self._executor = executor
        self._futures: list[Future[Evaluation | None]] = []

    def submit(self, job: Job, seconds_left: float) -> Future[Evaluation | None]:
        deadline = time.time() + seconds_left
        try:
            future = self._executor.submit(evaluate, job, deadline)
        except BrokenExecutor as error:
            if not isinstance(self._executor, ProcessPoolExecutor):
                error.add_note("Every result is kept. Call again with a new executor to go on.")
                raise
            # Python's pool is unusable after one death, so the run goes on in a copy of it.
            settings = {name: getattr(self._executor, f"_{name}") for name in POOL_SETTINGS}
            self._executor = ProcessPoolExecutor(**settings)
            return self.submit(job, seconds_left)
        self._futures = [*(other for other in self._futures if not other.done()), future]
        return future

    def close(self) -> None:
        for future in self._futures:
            future.cancel()
        if self._executor is not self._original:
            self._executor.shutdown(wait=all(future.done() for future in self._futures))
