"""What the tuning benchmarks share: their options, and running many studies side by side."""

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FIRST_SEED = 1000  # defaults are tuned on lower seeds only
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PJRT_NPROC": "1"}

Record = dict[str, Any]


def common_parser(description: str | None, tuners: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tuners", nargs="+", choices=tuners, default=list(tuners))
    parser.add_argument("--seeds", type=int, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--smoke", action="store_true", help="a tiny run that keeps nothing")
    return parser


def seeds_of(args: argparse.Namespace, default: int) -> range:
    return range(args.first_seed, args.first_seed + (args.seeds or default))


def run_all(
    function: Callable[..., Record], jobs: Iterable[tuple[Any, ...]], workers: int
) -> Iterator[Record]:
    """Each job's record as it ends, which is also logged. Every worker has one thread."""
    os.environ.update(ONE_THREAD)  # the workers inherit it
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        for run in as_completed([pool.submit(function, *job) for job in jobs]):
            print(json.dumps(run.result()), file=sys.stderr, flush=True)
            yield run.result()
    finally:
        pool.shutdown(cancel_futures=True)


def geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))


def print_means(records: Iterable[Record], by: list[str]) -> None:
    """The mean of each measure over the runs of each group, with its standard error."""
    import pandas as pd

    table = pd.DataFrame(records)
    groups = table.drop(columns=["seed", "task"], errors="ignore").groupby(by)
    means, errors = groups.mean().map("{:.4g}".format), groups.sem().map(" ± {:.2g}".format)
    print((means + errors).replace("nan ± nan", "").assign(runs=groups.size()).to_string())
