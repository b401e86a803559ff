"""A fitted model's hyperparameters as a table, in the user's units."""

import pandas as pd

from gpbo.core.parameters import Parameter
from gpbo.regression.methods import hyperparameter_rows
from gpbo.regression.state import FittedState


def summarize(state: FittedState, noise_is_fixed: bool) -> pd.DataFrame:
    """A row for each hyperparameter, and a last one for the log marginal likelihood."""
    kernel = state.predictor.kernel
    entries, shares = kernel.parameters(state.columns), kernel.variance_shares()
    squared = f"(log {state.target_name})²" if state.target.log else f"{state.target_name}²"
    rows = {"noise_variance": (state.noise, squared, "fixed" if noise_is_fixed else "")}
    for label, entry in zip(kernel.labels(entries, state.columns), entries, strict=True):
        unit = _unit(state, entry, squared if shares[entry.leaf] else "")
        rows[label] = (entry.value, unit, "fixed" if entry.fixed else "")
    rows["log_marginal_likelihood"] = (state.log_likelihood, "", _likelihood_note(state))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "unit", "note"])


def _unit(state: FittedState, entry: Parameter, variance_unit: str) -> str:
    if entry.unit in ("variance", "number"):
        return variance_unit if entry.unit == "variance" else ""
    shared_by = state.predictor.kernel.leaves()[entry.leaf].bound_to().columns
    fields = [state.fields[k] for k in (shared_by if entry.column is None else [entry.column])]
    names = {"days" if f.is_time else "" if f.categories else str(f.name) for f in fields}
    length = names.pop() if len(names) == 1 else "inputs"
    if entry.unit == "slope" and length:
        return f"{variance_unit or 1} / {length}²"
    return variance_unit if entry.unit == "slope" else length


def _likelihood_note(state: FittedState) -> str:
    if state.method == "sparse":
        note = f"a lower bound, from {len(state.predictor.support):,} inducing points"
    elif (used := hyperparameter_rows(state.method, state.n_rows)) < state.n_rows:
        note = f"exact, at hyperparameters fitted to {used:,} of the {state.n_rows:,} rows"
    else:
        note = "exact"
    return note if state.converged else f"{note}; not converged"
