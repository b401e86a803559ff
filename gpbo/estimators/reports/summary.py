"""A fitted model's hyperparameters as a table, in the user's units."""

import numpy as np
import pandas as pd

from gpbo.core.kernel import Entry
from gpbo.core.units import NEVER_LEARNED
from gpbo.estimators.fitting.methods import METHODS
from gpbo.estimators.state import FittedState

_NAMED_ROWS = 5


def summarize(state: FittedState, noise_is_fixed: bool) -> pd.DataFrame:
    """A row for each hyperparameter and each limit of the target, and one for the likelihood."""
    gp, name = state.mode.gp, state.target_name
    squared = f"({state.transform} {name})²" if state.transform else f"{name}²"
    rows = {"noise_variance": (state.noise, squared, _noise_note(state, noise_is_fixed))}
    shares = gp.kernel.variance_shares()
    for entry in gp.kernel.frozen().entries(state.columns):
        # Where a straightened kernel centres its inputs is no finding of the fit.
        if entry.unit not in NEVER_LEARNED or gp.kernel.leaves()[entry.leaf].straighten is None:
            unit = _unit(state, entry, squared if shares[entry.leaf] else "")
            rows[entry.label] = (entry.value, unit, "" if entry.free else "fixed")
    for label, limit in zip(("floor", "ceiling"), gp.warp.limits, strict=True):
        if np.isfinite(limit):
            rows[f"target_{label}"] = (float(limit), name, "no prediction passes it")
    if gp.likelihood.step:
        rows["target_step"] = (1.0, name, "counts: quantiles and samples are whole")
    if tails := gp.likelihood.tails:
        note = "0 would be Gaussian, and 0.3 is about a t with 8 degrees of freedom"
        rows["tail_weight"] = (float(tails.weight), "", note)
        rows["tail_skew"] = (float(tails.skew), "", "positive if the longer tail is the upper one")
        if tails.rare_share:
            scale = squared.removesuffix("²").strip("()")
            rows["rare_event_share"] = (float(tails.rare_share), "", "of the rows")
            rows["rare_event_mean"] = (float(tails.rare_mean), scale, "its jump from the others")
            rows["rare_event_std"] = (float(tails.rare_std), scale, "")
    rows["log_marginal_likelihood"] = (state.log_likelihood, "", _likelihood_note(state))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "unit", "note"])


def describe_outliers(state: FittedState, y: np.ndarray) -> str:
    """Which of its latest rows, whose values these are, were left out. Empty if none was."""
    start = state.n_rows - len(y)
    if not len(rows := state.outliers[state.outliers >= start] - start):
        return ""
    named = ", ".join(
        f"{y[row]:g} in row {state.given_positions[start + row]}" for row in rows[:_NAMED_ROWS]
    )
    means = (
        f"The mean is {np.delete(y, rows).mean():.4g} without them, and {y.mean():.4g} with them. "
        if not start
        else ""
    )
    return (
        f"{len(rows):,} value(s) of {state.target_name!r} look like recording errors, and were "
        f"left out: {named}{', ...' * (len(rows) > _NAMED_ROWS)}. {means}outliers_ "
        'lists the rows, counted from 0, and noise="constant" keeps them.'
    )


def _noise_note(state: FittedState, is_fixed: bool) -> str:
    notes = ["fixed"] * bool(is_fixed) + ["beyond y_std"] * (state.typical_y_std > 0)
    noise = state.mode.gp.noise
    notes += ["of the median row; each series has its own"] * bool(noise.scale)
    if (uneven := noise.heteroscedasticity) is not None and uneven.weights.any():
        used = [np.flatnonzero(row) for row in uneven.directions[uneven.weights != 0]]
        names = [str(state.fields[k[0]].name) if len(k) == 1 else "the prediction" for k in used]
        variances = noise.at(state.reference_rows)
        along = " and ".join(dict.fromkeys(names))
        notes.append(f"from {variances.min():.3g} to {variances.max():.3g}, along {along}")
    if len(state.outliers):
        notes.append(f"without {len(state.outliers)} outlier(s)")
    return "; ".join(notes)


def _unit(state: FittedState, entry: Entry, variance_unit: str) -> str:
    if entry.unit in ("variance", "share", "number"):
        return "" if entry.unit == "number" else variance_unit
    fields = [state.fields[k] for k in entry.columns]
    names = {"days" if f.is_time else "" if f.categories else str(f.name) for f in fields}
    length = names.pop() if len(names) == 1 else "inputs"
    if entry.unit == "slope" and length:
        return f"{variance_unit or 1} / {length}²"
    return variance_unit if entry.unit == "slope" else length


def _likelihood_note(state: FittedState) -> str:
    note = METHODS[state.method].note(state.n_rows, len(state.solver.Z))
    return note if state.converged else f"{note}; not converged"
