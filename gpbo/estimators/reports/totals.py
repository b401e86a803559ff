"""The total of new measurements over many rows, or over each group of them."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpbo.core.sums import Sums, own_cumulants, shared_cumulants
from gpbo.estimators.state import FittedState
from gpbo.tables.frames import as_frame, as_pandas, index_columns

# Rows whose covariance is held at once: of small groups together, and of one large group.
_PACKED, _SAMPLED = 256, 2048
_SKEWED, _DRAWS = 1.0, 4000


def groups_in(X: Any, by: Any, n_rows: int) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, and their labels. `by` is a column's name, several, or a label a row."""
    if by is None:
        return np.zeros(n_rows, int), pd.Index(["total"])
    frame, by = as_frame(X), as_pandas(by)
    columns = {} if frame is None else index_columns(frame) | dict(frame.items())
    names = by if isinstance(by, list) else [by]
    if names and all(isinstance(name, Hashable) and name in columns for name in names):
        keys = [columns[name].rename(name) for name in names]
    elif np.shape(by)[:1] == (n_rows,):
        keys = (
            [column for _, column in by.items()]
            if isinstance(by, pd.DataFrame)
            else [pd.Series(by)]
        )
    else:
        raise ValueError(
            f"by must name columns of X, {list(columns)}, or give a label for each of its "
            f"{n_rows} rows; got {by if np.size(by) < 5 else f'{len(by)} values'}."
        )
    keys = [key.reset_index(drop=True) for key in keys]
    each = keys[0].groupby(keys if len(keys) > 1 else keys[0], dropna=False, observed=True)
    return each.ngroup().to_numpy(), each.size().index


def totals(
    state: FittedState,
    model: Any,
    rows: np.ndarray,
    y_std: np.ndarray,
    groups: np.ndarray,
    shares: np.ndarray,
) -> dict[str, np.ndarray]:
    """For each group, by a `model` that predicts as the state does, and in linear memory."""
    if not len(rows):
        raise ValueError("X has no rows to add up.")
    sizes, gp = np.bincount(groups), state.mode.gp
    most = _SAMPLED // (2 if state.draws else 1)
    sums = Sums.of(_summed(model, rows, y_std, groups, most))
    edges = sums.quantiles(shares).clip(*np.outer(gp.warp.limits, sizes))
    # Three cumulants cannot describe a few rows with rare events, so such groups are simulated.
    for block in _blocks(groups, (np.abs(sums.skewness) > _SKEWED) & (sizes <= most), most):
        at, covariance = model.joint(rows[block], False, y_std[block])
        codes, starts = np.unique(groups[block], return_index=True)
        samples = np.add.reduceat(at.samples(covariance, _DRAWS, np.random.RandomState(0)), starts)
        edges[:, codes] = np.quantile(samples, shares, axis=1)
    low, high = np.round(edges) if gp.likelihood.step else edges
    return {"mean": sums.mean, "std": sums.std, "low": low, "high": high}


def _summed(
    model: Any, rows: np.ndarray, y_std: np.ndarray, groups: np.ndarray, most: int
) -> np.ndarray:
    """The cumulants of each group. What ties a very large one together shows in a sample of it."""
    sizes = np.bincount(groups)
    own = model.summarized(lambda it: [own_cumulants(it)], rows, False, y_std)[0]
    cumulants, sampled = np.zeros((len(sizes), *own.shape[1:])), np.minimum(sizes, most)
    np.add.at(cumulants, groups, own)
    for block in _blocks(groups, sizes > 1, most):
        codes = groups[block]
        partners = (sizes[codes] - 1) / (sampled[codes] - 1)
        at, covariance = model.joint(rows[block], False, y_std[block])
        shared = shared_cumulants(at, covariance, codes, partners)
        np.add.at(cumulants, codes, shared * (sizes / sampled)[codes, None, None])
    return cumulants


def _blocks(groups: np.ndarray, is_wanted: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Each holds whole groups in order, or `most` rows of one."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_wanted[groups]))
    order, waiting = order[np.argsort(groups[order], kind="stable")], np.empty(0, int)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(groups[order]))):
        if len(waiting) and len(waiting) + len(rows) > _PACKED:
            yield waiting
            waiting = waiting[:0]
        waiting = np.r_[waiting, rows[:most]]
    if len(waiting):
        yield waiting
