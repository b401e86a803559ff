"""A fitted model's hyperparameters as a table, in the user's units."""

import pandas as pd

from gpbo.core.kernel import Entry
from gpbo.regression.methods import hyperparameter_rows
from gpbo.regression.state import FittedState


def summarize(state: FittedState, noise_is_fixed: bool) -> pd.DataFrame:
    """A row for each hyperparameter, and a last one for the log marginal likelihood."""
    gp = state.mode.gp
    squared = f"(log {state.target_name})²" if state.transform else f"{state.target_name}²"
    rows = {"noise_variance": (float(gp.noise.variance), squared, "fixed" * bool(noise_is_fixed))}
    shares = gp.kernel.variance_shares()
    for entry in gp.kernel.frozen().entries(state.columns):
        unit = _unit(state, entry, squared if shares[entry.leaf] else "")
        rows[entry.label] = (entry.value, unit, "" if entry.free else "fixed")
    rows["log_marginal_likelihood"] = (state.log_likelihood, "", _likelihood_note(state))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "unit", "note"])


def _unit(state: FittedState, entry: Entry, variance_unit: str) -> str:
    if entry.unit in ("variance", "number"):
        return variance_unit if entry.unit == "variance" else ""
    fields = [state.fields[k] for k in entry.columns]
    names = {"days" if f.is_time else "" if f.categories else str(f.name) for f in fields}
    length = names.pop() if len(names) == 1 else "inputs"
    if entry.unit == "slope" and length:
        return f"{variance_unit or 1} / {length}²"
    return variance_unit if entry.unit == "slope" else length


def _likelihood_note(state: FittedState) -> str:
    if state.method == "sparse":
        note = f"a lower bound, from {len(state.mode.support):,} inducing points"
    elif (used := hyperparameter_rows(state.method, state.n_rows)) < state.n_rows:
        note = f"exact, at hyperparameters fitted to {used:,} of the {state.n_rows:,} rows"
    else:
        note = "exact"
    return note if state.converged else f"{note}; not converged"
