"""From a classifier's y to the codes of its classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d

from gpbo.estimators.columns.table import (
    Table,
    read_inputs,
    read_more_inputs,
    rows_of,
    with_gap_labels,
)
from gpbo.estimators.columns.targets import read_weights, target_name_of, warn_if_normalized
from gpbo.tables.frames import as_pandas

MAX_CLASSES = 100


def read_labelled_table(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
) -> Table:
    """The training rows. `classes` may name some that no row has yet."""
    rows, fields, from_frame = read_inputs(estimator, X := as_pandas(X))
    weights, y = read_weights(sample_weight, len(rows)), _as_column(y)
    if not (is_row := weights > 0).all():  # what is no row must shape no field
        rows, fields, _ = read_inputs(estimator, rows_of(X, is_row))
    warn_if_normalized(weights)
    name, classes, codes = _coded(y, is_row, classes)
    rows, fields = with_gap_labels(rows, fields, [codes == k for k in range(len(classes))])
    by_row = rows, codes, np.zeros(len(rows)), weights[is_row]
    table = Table(*by_row, fields, from_frame, name, classes, blanks=np.flatnonzero(~is_row))
    return table._replace(order=_order_of(y, classes))


def read_more_labelled(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, like: Any
) -> Table:
    """Later rows, read as those of a fitted state. The classes are its own and any new ones."""
    rows, fields = read_more_inputs(estimator, X := as_pandas(X), like.fields, like.from_frame)
    if not (is_row := (weights := read_weights(sample_weight, len(rows))) > 0).all():
        rows, fields = read_more_inputs(estimator, rows_of(X, is_row), like.fields, like.from_frame)
    _, classes, codes = _coded(y := _as_column(y), is_row, like.classes)
    order = like.order if len(classes) == len(like.classes) else _order_of(y, classes)
    by_row = rows, codes, np.zeros(len(codes)), weights[is_row]
    table = Table(*by_row, fields, like.from_frame, like.target_name, classes, order)
    return table._replace(blanks=np.flatnonzero(~is_row))


def _order_of(y: Any, classes: np.ndarray) -> np.ndarray:
    """Their codes from lowest to highest, if y gives them all an order."""
    if getattr(getattr(y, "dtype", None), "ordered", False):
        ranks = y.dtype.categories.get_indexer(classes)
        return np.argsort(ranks)[: len(ranks) * (ranks >= 0).all()]
    return np.empty(0, int)


def _coded(y: Any, is_row: np.ndarray, known: Any) -> tuple[str, np.ndarray, np.ndarray]:
    """The target's name, its classes, and each row's place among them."""
    labels, name = _read_labels(y, len(is_row), is_row)
    if labels.dtype.kind == "f" and not labels.map(float.is_integer).all():
        raise ValueError(
            f"Unknown label type: the target {name!r} holds continuous numbers, not classes. "
            "Use GPRegressor."
        )
    values = _as_array(labels, y)
    if known is not None and isinstance(values[0], str) != isinstance(known[0], str):
        raise ValueError(
            f"The target {name!r} has {labels.iloc[0]!r}, but its classes are "
            f"{np.asarray(known).tolist()}. Labels must be all text or all numbers."
        )
    is_known = known is not None and np.isin(values, known).all()
    classes = np.unique(known if is_known else values if known is None else np.r_[known, values])
    if len(classes) < 2:
        raise ValueError(f"The target {name!r} has only one class, {labels.tolist()[0]!r}.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target {name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES}. "
            "Merge the rare ones or, if it is a quantity, use GPRegressor."
        )
    if not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        _refuse_respelled(classes, name)
    return name, classes, classes.searchsorted(values).astype(float)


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


def _read_labels(y: Any, n_rows: int, used: Any = slice(None)) -> tuple[pd.Series, str]:
    if y is None:
        raise ValueError("GPClassifier requires y to be passed, but the target y is None.")
    name = target_name_of(y)
    # As objects, since NumPy would turn a gap or a number among text into text.
    labels = pd.Series(column_or_1d(np.asarray(y, object), warn=True), dtype=object)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but the target {name!r} has {len(labels)} values.")
    labels = labels[used]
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
