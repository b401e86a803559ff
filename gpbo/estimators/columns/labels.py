"""From a classifier's y to the codes of its classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d

from gpbo.estimators.columns.table import Table, read_inputs, target_name_of, with_gap_labels
from gpbo.tables.frames import as_pandas

MAX_CLASSES = 100


def read_labelled_table(estimator: BaseEstimator, X: Any, y: Any) -> Table:
    """The training rows."""
    X, fields, from_frame = read_inputs(estimator, X)
    y = _as_column(y)
    labels, name = _read_labels(y, len(X))
    if labels.dtype.kind == "f" and not labels.map(float.is_integer).all():
        raise ValueError(
            f"Unknown label type: the target {name!r} holds continuous numbers, not classes. "
            "Use GPRegressor."
        )
    classes, codes = np.unique(_as_array(labels, y), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"The target {name!r} has only one class, {labels.tolist()[0]!r}.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target {name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES}. "
            "Merge the rare ones or, if it is a quantity, use GPRegressor."
        )
    if not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        _refuse_respelled(classes, name)
    X, fields = with_gap_labels(X, fields, [codes == k for k in range(len(classes))])
    table = Table(X, codes.astype(float), np.zeros(len(X)), fields, from_frame, name, classes)
    if getattr(getattr(y, "dtype", None), "ordered", False):
        ranks = pd.Categorical(y).codes[np.unique(codes, return_index=True)[1]]
        return table._replace(order=np.argsort(ranks))
    return table


def read_known_labels(y: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """The codes of held-out labels."""
    labels, name = _read_labels(_as_column(y), n_rows)
    codes = pd.Index(classes.tolist(), object).get_indexer(labels.astype(object))
    if (codes < 0).any():
        raise ValueError(
            f"The target {name!r} has {labels[codes < 0].unique().tolist()[:5]}, which the "
            f"training rows did not; their classes are {classes.tolist()}."
        )
    return codes


def _as_column(y: Any) -> Any:
    y = as_pandas(y)
    y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
    if isinstance(getattr(getattr(y, "dtype", None), "categories", None), pd.IntervalIndex):
        return pd.Series(y).cat.rename_categories(str)  # as pandas.cut makes them
    return y


def _read_labels(y: Any, n_rows: int) -> tuple[pd.Series, str]:
    if y is None:
        raise ValueError("GPClassifier requires y to be passed, but the target y is None.")
    name = target_name_of(y)
    # As objects, since NumPy would turn a gap or a number among text into text.
    labels = pd.Series(column_or_1d(np.asarray(y, object), warn=True), dtype=object)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but the target {name!r} has {len(labels)} values.")
    blanks = sum(isinstance(label, str) and not label.strip() for label in labels)
    if count := labels.isna().sum() + blanks:
        raise ValueError(f"The target {name!r} has {count} missing (NaN) labels. Drop those rows.")
    content = pd.api.types.infer_dtype(labels)
    if content not in ("string", "boolean", "integer", "floating", "mixed-integer-float"):
        raise ValueError(
            f"Unknown label type: the target {name!r} holds {content} values. Labels must be all "
            "text, all whole numbers or all booleans: convert them with .astype(str)."
        )
    return labels if content == "string" else labels.infer_objects(), name


def _as_array(labels: pd.Series, given: Any) -> np.ndarray:
    """In the dtype given, where NumPy has that."""
    is_plain = isinstance(getattr(given, "dtype", None), np.dtype) and given.dtype.kind in "biufU"
    return labels.to_numpy(given.dtype if is_plain else None)


def _refuse_respelled(classes: np.ndarray, name: str) -> None:
    texts = pd.Series(classes.tolist(), dtype=object).map(str)
    if (alike := texts[texts.str.strip().str.casefold().duplicated(keep=False)]).size:
        raise ValueError(
            f"The target {name!r} has labels that differ only in case or spaces: "
            f"{alike.tolist()[:6]}. Merge them with .str.strip().str.lower(), or use "
            '.astype("category") if they really differ.'
        )
