"""A campaign over the 1,728 reactions of Shields et al. (2021), by names and by descriptors.

Each study has 50 experiments in batches of five. The time is the mean for a study, compilation
included, and then that of `plot_importance`.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, timed

MOST_EACH = 400  # descriptors of a factor, which makes about 600 columns


def reactions(described: bool) -> tuple[pd.DataFrame, np.ndarray]:
    folder = Path(os.environ["GPBO_DATA"], "reactions")
    table = pd.read_csv(folder / "direct_arylation.csv")
    settings = table.iloc[:, :-1]
    for factor in ("base", "ligand", "solvent") * described:
        descriptors = pd.read_csv(folder / f"{factor}_descriptors.csv", index_col=0)
        descriptors = descriptors.iloc[:, :: 1 + descriptors.shape[1] // MOST_EACH]
        settings = settings.join(descriptors.add_prefix(f"{factor} "), factor).drop(columns=factor)
    return settings, table.iloc[:, -1].to_numpy()


def campaigns(described: bool, seeds: int) -> dict[str, float]:
    from bo_plots import plot_importance
    from bo_space import Candidates
    from bo_study import Study

    settings, yields = reactions(described)
    measured = dict(zip(settings.itertuples(index=False, name=None), yields, strict=True))

    def campaign(seed: int) -> Study:
        study = Study(Candidates(settings), seed=seed, direction="maximize")
        for _ in range(10):
            for trial in study.ask_batch(5):
                study.tell(trial, measured[tuple(trial.params.values())])
        return study

    studies, seconds = timed(lambda: [campaign(1000 + seed) for seed in range(seeds)])
    values = np.array([[trial.value for trial in study.trials] for study in studies])
    best = np.maximum.accumulate(values, axis=1)
    return {
        "columns": settings.shape[1],
        **{f"best after {count}": best[:, count - 1].mean() for count in (20, 30, 50)},
        "seconds": seconds / seeds,
        "plot_importance": timed(lambda: plot_importance(studies[0]))[1],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    lines = {
        name: in_new_process(campaigns, name == "descriptors", seeds)
        for name in ("names", "descriptors")
    }
    print(pd.DataFrame(lines).T.round(2).to_string())
