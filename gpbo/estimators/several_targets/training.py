"""Fitting several targets, and giving them more rows."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from gp_progress import progress_bar
from gpbo.estimators.columns.table import Table
from gpbo.estimators.fitting.averaging import CHANCE
from gpbo.estimators.reports.folds import seen_by
from gpbo.estimators.settings import Settings
from gpbo.estimators.several_targets.models import Conditional, SeveralTargets, on_own_scales
from gpbo.estimators.several_targets.prediction import FAR, Informed
from gpbo.estimators.state import FittedState
from gpbo.estimators.training import train
from gpbo.estimators.updating import update
from gpbo.tables.fields import Field
from kernels import Kernel, Linear

_SELDOM = 0.1  # a share of the rows
_TRIAL_ROWS = 512
_PRIOR_ROWS = 3  # uncorrelated ones, which each correlation starts from
_NARROWER = 0.05  # in the logarithm of a standard deviation
_LEAST_EIGENVALUE = 1e-3


def train_several(settings: Settings, tables: Sequence[Table]) -> SeveralTargets:
    """The tables share their fields, and their blanks say which rows each lacks."""

    def watched(items: Sequence[Any]) -> Any:
        return progress_bar(items, description="targets", enabled=settings.progress)

    tables = [it._replace(X=seen_by(it.X, np.arange(len(it.y)))) for it in tables]
    marginals = [train(settings, table) for table in watched(tables)]
    X, Y = _side_by_side(tables, marginals)
    state = SeveralTargets(marginals, [None] * len(tables), _correlation(marginals), _gapped(X, Y))
    filled = _filled(marginals, X, Y)
    for k, (table, own) in enumerate(zip(watched(tables), marginals, strict=True)):
        helpers = _helpers(np.isfinite(Y), k)
        given = _given_others(table, filled[own.given_positions], helpers, state.names)
        model = train(_with_more_inputs(settings, own, given.fields), given)
        if model.log_likelihood > own.log_likelihood + CHANCE + len(helpers) / 2:
            measured = np.isfinite(Y[own.given_positions][:, helpers]).mean(axis=0)
            state.conditionals[k] = trial = Conditional(model, helpers, measured, True)
            borrows = bool(len(table.blanks)) and _is_surer(Informed(state, k), X)
            state.conditionals[k] = trial._replace(borrows=borrows)
    return state


def update_several(
    settings: Settings, state: SeveralTargets, tables: Sequence[Table]
) -> SeveralTargets:
    """With more rows of each."""
    marginals = [update(settings, *it) for it in zip(state.marginals, tables, strict=True)]
    if not all(map(_has_same_scale, marginals, state.marginals)):
        purpose = "A target's scale cannot hold these rows, and fitting them all again"
        return train_several(
            settings, [it.table(purpose)._replace(blanks=it.blanks) for it in marginals]
        )
    X, Y = _side_by_side(tables, marginals)
    filled, conditionals = _filled(marginals, X, Y), state.conditionals.copy()
    for k, (table, conditional) in enumerate(zip(tables, conditionals, strict=True)):
        if conditional:
            given = _given_others(
                table, np.delete(filled, table.blanks, 0), conditional.helpers, state.names
            )
            own = _with_more_inputs(settings, marginals[k], given.fields)
            conditionals[k] = conditional._replace(model=update(own, conditional.model, given))
    gapped = np.vstack([state.gapped, _gapped(X, Y)])
    return SeveralTargets(marginals, conditionals, state.correlation, gapped)


def _helpers(is_measured: np.ndarray, k: int) -> np.ndarray:
    """The other targets, but for those that go missing together with this one."""
    others, gaps = np.delete(np.arange(is_measured.shape[1]), k), ~is_measured[:, k]
    if gaps.mean() < _SELDOM:
        return others
    are_there = is_measured[gaps][:, others].mean(axis=0) > _SELDOM
    return others[are_there] if are_there.any() else others


def _is_surer(informed: Informed, X: np.ndarray) -> bool:
    """Than the marginal model, where no target is known."""
    X = X[:: 1 + len(X) // _TRIAL_ROWS]
    rows = np.c_[X, np.full((len(X), len(informed.state.marginals)), np.nan)]
    both = informed.predictive(rows), informed.state.marginals[informed.k].predictive(X)
    helped, alone = (np.log(it.moments()[1] + 1e-300).mean() for it in both)
    return bool(helped < alone - _NARROWER)


def _has_same_scale(one: FittedState, other: FittedState) -> bool:
    return all(map(np.array_equal, *(astuple(it.mode.gp.warp) for it in (one, other))))


def _side_by_side(
    tables: Sequence[Table], marginals: Sequence[FittedState]
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the targets of these models' latest rows, without any recording errors."""
    n = len(tables[0].y) + len(tables[0].blanks)
    X, Y = np.full((n, len(tables[0].fields)), np.nan), np.full((n, len(tables)), np.nan)
    for k, (table, model) in enumerate(zip(tables, marginals, strict=True)):
        positions = np.delete(np.arange(n), table.blanks)
        is_error = np.isin(np.arange(model.n_rows - len(table.y), model.n_rows), model.outliers)
        X[positions], Y[positions, k] = table.X, np.where(is_error, np.nan, table.y)
    return X, Y


def _filled(marginals: Sequence[FittedState], X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """On their own scales, with each gap's prediction."""
    filled = on_own_scales(marginals, Y)
    for model, values in zip(marginals, filled.T, strict=True):
        if (gaps := np.isnan(values)).any():
            values[gaps] = model.summarized(
                lambda it: [it.mean.mean(axis=0)], X[gaps], True, np.zeros(gaps.sum())
            )[0]
    return filled


def _gapped(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Those rows that their inputs tell from all others."""
    is_unique = ~pd.DataFrame(X).duplicated(keep=False).to_numpy()
    return np.c_[X, Y][np.isnan(Y).any(axis=1) & np.isfinite(Y).any(axis=1) & is_unique]


def _given_others(table: Table, Y: np.ndarray, helpers: np.ndarray, names: Sequence[str]) -> Table:
    fields = [Field(f"target {names[k]}") for k in helpers]
    return table._replace(
        X=np.c_[table.X, Y[:, helpers]], fields=table.fields + fields, n_helpers=len(helpers)
    )


def _with_more_inputs(
    settings: Settings, marginal: FittedState, fields: Sequence[Field]
) -> Settings:
    """A user's kernel keeps to its own inputs, and the other targets add a plane."""
    if not isinstance(kernel := settings.kernel, Kernel):
        return settings._replace(kernel=None)
    names = [field.name for field in fields]
    leaves = (
        leaf.changed(inputs=tuple(names[k] for k in leaf.bound(marginal.columns).bound_columns))
        for leaf in kernel.leaves()
    )
    return settings._replace(
        kernel=kernel.with_leaves(leaves) + Linear(inputs=names[len(marginal.fields) :])
    )


def _correlation(marginals: Sequence[FittedState]) -> np.ndarray:
    """Over the rows that each pair shares, and made positive definite."""
    each = [
        pd.Series(it.leave_one_out().normal_scores(it.table("").y), it.given_positions).drop(
            it.given_positions[it.outliers]
        )
        for it in marginals
    ]
    scores = pd.concat(each, axis=1).clip(-FAR, FAR)
    shared = (has := scores.notna().to_numpy(float)).T @ has
    correlation = scores.corr().fillna(0).to_numpy() * shared / (shared + _PRIOR_ROWS)
    np.fill_diagonal(correlation, 1.0)
    values, vectors = np.linalg.eigh(correlation)
    correlation = vectors * np.maximum(values, _LEAST_EIGENVALUE) @ vectors.T
    return correlation / np.sqrt(np.outer(*[correlation.diagonal()] * 2))
