"""What a file or a spreadsheet adds to a table, and would otherwise pass for data."""

import re

import numpy as np
import pandas as pd

from hierarchy.data.labels import plain, texts_of
from hierarchy.data.request import Request
from hierarchy.data.table import Table
from hierarchy.description.entries import INDIVIDUAL
from hierarchy.errors import DataError

_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?")


SHIFTED = (
    "The table has an unnamed index and an empty last column. If the file's rows end with a "
    "separator and its header does not, every column is one place off: pass index_col=False to "
    "pandas. Otherwise drop the empty column."
)


def may_be_shifted(frame: pd.DataFrame) -> bool:
    """pandas makes the first column the index if the rows have one field more than the header."""
    if isinstance(frame.index, pd.RangeIndex) or any(frame.index.names) or not frame.size:
        return False
    return bool(frame.iloc[:, -1].isna().all())


def check_not_shifted(frame: pd.DataFrame) -> None:
    """Numbers that repeat are an ordinary index. Unnamed text that repeats was a column."""
    text = isinstance(frame.index.dtype, pd.StringDtype)
    if text and may_be_shifted(frame) and 1 < frame.index.nunique() < len(frame):
        raise DataError(SHIFTED)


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
