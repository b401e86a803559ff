"""A weight as copies of its row, so that every step of a fit sees the rows that it stands for.

Great weights would make too many, so a copy may weigh more than 1, and a part of a row weighs less.
"""

from dataclasses import replace

import numpy as np

from gpbo.estimators.columns.table import Table
from gpbo.estimators.fitting.fit import Fit

_MOST_ROWS, _MOST_EACH = 1024, 3  # whichever allows more


def as_copies(table: Table) -> tuple[Table, np.ndarray]:
    """The table to fit, and where each row's first copy is in it.

    Copies are sorted, so that the fit is the same whether they came as weights or as rows.
    """
    weights, rows = table.weights, np.c_[np.nan_to_num(table.X, nan=np.inf), table.y, table.y_std]
    share = min(max(_MOST_ROWS, _MOST_EACH * len(weights)) / weights.sum(), 1.0)
    counts = np.maximum(np.ceil(share * weights), 1 + (weights > 1)).astype(int)
    order = np.lexsort([-weights, *rows.T])
    is_new = np.r_[True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1)]
    if counts.max() == 1 and is_new.all():
        return table, np.arange(len(weights))
    ends = np.cumsum(counts[order])
    copies, each = table.take(np.repeat(order, counts[order])), np.ones(ends[-1])
    if share < 1:
        each = (copies.weights - 1) / np.repeat(counts[order] - 1, counts[order]).clip(1)
    else:
        each[ends - 1] = (weights - counts + 1)[order]
    starts = ends - counts[order]
    each[starts] = np.minimum(weights[order], 1)
    return copies._replace(weights=each), np.maximum.accumulate(starts * is_new)[np.argsort(order)]


def merged(fit: Fit, table: Table, firsts: np.ndarray) -> Fit:
    """A fit of all the copies, as one of the table's own rows. Equal rows get equal sites."""
    if fit.problem.table is table:
        return fit
    problem = replace(
        fit.problem.take(firsts),
        table=table,
        positions=np.arange(len(firsts)),
        weights=table.weights,
        placeholders=fit.problem.placeholders[firsts],
    )
    return replace(
        fit, problem=problem, kept=fit.kept[firsts], sites=fit.all_rows.sites.take(firsts)
    )
