"""One column of a table, as labels or as numbers."""

import numpy as np
import pandas as pd

from hierarchy.data.design import Labels
from hierarchy.data.table import Table
from hierarchy.errors import DataError, listing


def tidied(cells: pd.Series) -> Labels:
    """Sorted labels without stray spaces. The code of a missing or blank cell is −1."""
    codes, found = pd.factorize(cells.array)
    if isinstance(found, pd.Categorical):
        found = found.categories[found.codes]
    labels = _plain_type(pd.Index(found, tupleize_cols=False))
    if labels.dtype == "str":
        labels = labels.str.strip()
        labels = labels.where(labels != "")
    elif labels.is_monotonic_increasing and not labels.hasnans:
        return Labels(codes, labels)
    places, labels = pd.factorize(labels, sort=True)
    if labels.dtype == "str" and labels[:1].str.isdecimal().all() and labels.str.isdecimal().all():
        # Numbers that were saved as text keep the order of numbers.
        order = np.argsort(labels.str.len(), kind="stable")
        places, labels = np.append(np.argsort(order), -1)[places], labels[order]
    return Labels(np.append(places, -1)[codes], labels)


def _plain_type(labels: pd.Index) -> pd.Index:
    if not isinstance(labels.dtype, np.dtype) and labels.dtype != "str":
        labels = pd.Index(labels.tolist(), tupleize_cols=False)
    if labels.dtype == object:
        labels = labels.infer_objects()
    if labels.dtype == object:
        whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in labels)
        return pd.Index([str(x) for x in whole], dtype="str")
    if labels.dtype.kind == "f" and ((labels == np.round(labels)) & (abs(labels) <= 2**53)).all():
        return labels.astype(np.int64)
    return labels


def as_labels(table: Table, cells: pd.Series, needed: np.ndarray | None = None) -> Labels:
    """Rows that are not `needed` may have no label, and then get the first."""
    column = tidied(cells)
    labels, gaps = column.labels, column.codes < 0
    if gaps.any():
        if (wrong := gaps if needed is None or gaps.all() else gaps & needed).any():
            raise DataError(
                f'"{cells.name}" has no label in {table.rows(wrong)}. Fill them in or drop those '
                "rows. If a label is NA or None, read the file with keep_default_na=False."
            )
        column = Labels(np.maximum(column.codes, 0), labels)
    if labels.dtype == "str" and not isinstance(cells.dtype, pd.CategoricalDtype):
        folded = labels.str.lower()
        if not folded.is_unique:
            alike = folded.duplicated(keep=False)
            raise DataError(
                f'"{cells.name}" has labels that differ only in case: '
                f"{listing(map(repr, sorted(labels[alike], key=str.lower)), 6)}, in "
                f"{table.rows(np.sort(column.first[alike]))}. If they are the same, spell them "
                'alike. If they differ, make the column categorical with .astype("category").'
            )
    return column


def parsed(labels: pd.Index) -> np.ndarray:
    """Labels as numbers, or NaN where they are none."""
    if labels.dtype.kind in "biuf":
        return labels.to_numpy(float)
    text = labels.astype(str).str.lower().str.replace("−", "-")
    text = text.where(text != "true", "1").where(text != "false", "0")
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def as_numbers(table: Table, cells: pd.Series, advice: str = "") -> np.ndarray:
    """A new array of floats, NaN where the cell is empty."""
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(float, copy=True, na_value=np.nan)
    else:
        column = tidied(cells)
        each = parsed(column.labels)
        if np.isnan(each).any():
            wrong = np.append(np.isnan(each), False)[column.codes]
            if column.labels.astype(str).str.fullmatch(r"[-+]?[\d.]*,\d+").any():
                advice = (
                    'If those are decimal commas, pass decimal="," to pandas; if they mark '
                    'thousands, pass thousands=",".'
                )
            raise DataError(
                f'"{cells.name}" must hold numbers, but has text in {table.rows(wrong, cells)}. '
                + (advice or "Correct them, or name marks for a gap with pandas' na_values=.")
            )
        values = np.append(each, np.nan)[column.codes]
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f'"{cells.name}" is infinite in {table.rows(infinite)}. Correct or drop those rows.'
        )
    return values
