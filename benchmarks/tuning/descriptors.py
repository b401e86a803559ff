"""A campaign over the 1,728 reactions of Shields et al. (2021), by names and by descriptors.

Each study has 50 experiments in batches of five. The descriptors are those of a `Choice`, or
columns of a table of `Candidates`. The seconds are those of a study, with any compilation.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import timed
from benchmarks.tuning.runs import Record, common_parser, print_means, run_all, seeds_of
from bo_space import Candidates, Choice, Real
from bo_study import Study

FACTORS = "base", "ligand", "solvent"
FORMS = "names", "choices", "candidates"
MOST_EACH = 400  # descriptors of a factor in a table, which makes about 700 columns


def _read(name: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["GPBO_DATA"], "reactions", f"{name}.csv"), **options)


def reactions() -> tuple[pd.DataFrame, np.ndarray]:
    table = _read("direct_arylation")
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()


def run_once(form: str, seed: int) -> Record:
    settings, yields = reactions()
    described = {factor: _read(f"{factor}_descriptors", index_col=0) for factor in FACTORS}
    for factor, frame in described.items() if form == "candidates" else ():
        some = frame.iloc[:, :: 1 + frame.shape[1] // MOST_EACH].add_prefix(f"{factor} ")
        settings = settings.join(some, factor).drop(columns=factor)
    space: Any = Candidates(settings)
    if form == "choices":
        space = {name: Choice(frame) for name, frame in described.items()}
        space["concentration"] = Choice(np.unique(settings["concentration"]), ordered=True)
        space["temperature"] = Real(90, 120, step=15)
    measured = dict(zip(settings.itertuples(index=False, name=None), yields, strict=True))

    def campaign() -> np.ndarray:
        study = Study(space, seed=seed, direction="maximize")
        for _ in range(10):
            for trial in study.ask_batch(5):
                study.tell(trial, measured[tuple(trial.params.values())])
        return np.maximum.accumulate(study.to_frame()["value"].to_numpy())

    best, seconds = timed(campaign)
    scores = {f"best after {count}": best[count - 1] for count in (20, 30, 50)}
    return {"form": form, "seed": seed} | scores | {"seconds": seconds}


if __name__ == "__main__":
    args = common_parser(__doc__, FORMS).parse_args()
    jobs = [
        (form, seed) for seed in seeds_of(args, 1 if args.smoke else 50) for form in args.tuners
    ]
    print_means(run_all(run_once, jobs, args.workers), ["form"])
