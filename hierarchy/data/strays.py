"""Rows that a file or a spreadsheet adds to a table, which would otherwise pass for data."""

import re

import numpy as np
import pandas as pd

from hierarchy.data.labels import plain, texts_of
from hierarchy.data.request import Request
from hierarchy.data.table import Table
from hierarchy.description.entries import INDIVIDUAL
from hierarchy.errors import DataError

_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?")


def check_stray_rows(request: Request, table: Table) -> None:
    cells = table.column(request.columns(INDIVIDUAL)[0])
    column = table.tidied(cells)
    texts = texts_of(column.labels)
    first = request.columns(request.model.outcomes[0].name)[:1]
    if len(texts) < 2 or not first or not table.matches(first[0]):
        return
    last = column.codes[-1]
    for header in np.flatnonzero(texts == str(cells.name).strip()):
        outcome, rows = table.column(first[0]), np.flatnonzero(column.codes == header)
        if plain(outcome.iloc[rows[0]]) == plain(outcome.name):
            raise DataError(
                f'The header is repeated in {table.rows(rows)}, where "{cells.name}" holds its own '
                "name. Drop those rows, or read each file by itself and join them with pd.concat."
            )
    named = last >= 0 and _SUMMARY.fullmatch(plain(texts[last]))
    if (
        named
        and (column.codes == last).sum() == 1
        and not isinstance(cells.dtype, pd.CategoricalDtype)
    ):
        raise DataError(
            f'"{cells.name}" ends with {table.rows(column.codes == last, cells)}, which looks like '
            "a summary of the others. Drop that row. If it is an individual, make the column "
            'categorical with .astype("category").'
        )
