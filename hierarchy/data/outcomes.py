"""The observed columns, as floats: a success is 1, and a category is its position."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierarchy.data.cells import as_numbers, parsed, tidied
from hierarchy.data.table import Table
from hierarchy.description.entries import Entry
from hierarchy.description.own import OwnLikelihood
from hierarchy.errors import DataError, choices, listing


def _key(label: Any) -> str:
    whole = isinstance(label, float) and label.is_integer()
    return str(int(label) if whole else label).strip().casefold()


def is_binary(entry: Entry) -> bool:
    return all(d.name == "Bernoulli" for d in entry.distribution.within() if not d.parts)


def takes_success(entry: Entry) -> bool:
    return is_binary(entry) or isinstance(entry.distribution, OwnLikelihood)


def binary(table: Table, cells: pd.Series, success: Any, must_occur: bool) -> np.ndarray:
    if success is None and cells.dtype.kind in "biuf":
        return as_numbers(table, cells)
    column = tidied(cells)
    keys = pd.Index([_key(label) for label in column.labels], dtype=object)
    shown = listing(map(repr, column.labels[~keys.duplicated()].tolist()))
    if success is None and not np.isnan(parsed(column.labels)).any():
        return as_numbers(table, cells)
    if keys.nunique() > 2:
        counts = pd.Series(np.bincount(column.codes + 1)[1:]).groupby(keys).sum()
        rare = np.append(keys.isin(counts.nsmallest(len(counts) - 2).index), False)
        raise DataError(
            f'"{cells.name}" is a binary outcome, but has {len(counts)} labels ({shown}); see '
            f"{table.rows(rare[column.codes], cells)}. Recode the others, or set them to NaN."
        )
    if success is None:
        raise DataError(
            f'"{cells.name}" holds the labels {shown}, as in {table.rows(column.first, cells)}. '
            f"Say which counts as 1, as in success={column.labels[-1]!r}."
        )
    hit = (keys == _key(success)) | (parsed(column.labels) == parsed(pd.Index([success]))[0])
    if not hit.any() and (must_occur or keys.nunique() == 2):
        raise DataError(
            f'success={success!r} never occurs in "{cells.name}", which holds {shown}. '
            "If nobody succeeded, recode the column as 0."
        )
    return np.append(hit, np.nan)[column.codes]


def category_labels(cells: pd.Series) -> tuple[Hashable, ...]:
    """The categories that occur, where spellings that differ only in case are one."""
    labels = tidied(cells).labels.tolist()
    if isinstance(cells.dtype, pd.CategoricalDtype) or not isinstance(labels[0], str):
        return tuple(labels)
    spellings = {_key(label): label for label in labels}
    numeric = all(key.isdecimal() for key in spellings)
    return tuple(spellings[key] for key in (spellings if numeric else sorted(spellings)))


def categorical(table: Table, cells: pd.Series, labels: Sequence[Hashable]) -> np.ndarray:
    column = tidied(cells)
    loose = {_key(label): at for at, label in enumerate(labels)}
    exact = {str(label): at for at, label in enumerate(labels)}
    places = np.array([exact.get(str(x), loose.get(_key(x), -1)) for x in column.labels], float)
    if (unknown := places < 0).any():
        wrong = np.append(unknown, False)[column.codes]
        raise DataError(
            f'"{cells.name}" has labels that are not among the model\'s categories, in '
            f"{table.rows(wrong, cells)}. {choices(column.labels[unknown][0], labels)} "
            "List the categories in the model's coords=."
        )
    return np.append(places, np.nan)[column.codes]


def vector(table: Table, columns: Sequence[pd.Series]) -> np.ndarray:
    values = np.column_stack([as_numbers(table, cells) for cells in columns])
    gaps = np.isnan(values)
    if (partial := gaps.any(axis=1) & ~gaps.all(axis=1)).any():
        raise DataError(
            f"Some but not all of {listing(repr(cells.name) for cells in columns)} are missing in "
            f"{table.rows(partial)}. If an empty cell means 0, use .fillna(0); else drop the rows."
        )
    return values
