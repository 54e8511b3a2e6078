"""The caller's table: finding its columns by name, and pointing at its rows in messages."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hierarchy.errors import DataError, choices, listing


def is_table(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping) or hasattr(data, "columns")


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    return data.to_pandas() if hasattr(data, "to_pandas") else pd.DataFrame(data)


def _plain(name: Hashable) -> str:
    return str(name).strip().casefold()


class Table:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.names = list(frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def matches(self, name: Hashable) -> list[Hashable]:
        exact = [other for other in self.names if other == name]
        return exact or [other for other in self.names if _plain(other) == _plain(name)]

    def column(self, name: Hashable, purpose: str) -> pd.Series:
        found = self.matches(name)
        if len(found) == 1:
            return self.frame[found[0]]
        if found:
            raise DataError(
                f'The table has {len(found)} columns that could be "{name}": '
                f"{listing(map(repr, found))}. Rename or drop all but one."
            )
        raise DataError(f'The table has no column "{name}", {purpose}. {self._advice(name)}')

    def _advice(self, name: Hashable) -> str:
        for mark, words in ((";", ";"), ("\t", "\\t"), (",", ","), ("|", "|")):
            if any(_plain(name) in map(_plain, str(n).split(mark)) for n in self.names):
                return f'It was read with the wrong separator: pass sep="{words}" to pandas.'
        top = self.frame.head(10).reset_index().astype(str).to_numpy()
        if any(_plain(cell) == _plain(name) for cell in top.ravel()):
            return (
                "That name is in one of the first rows, so a title row was read as the header: "
                "pass skiprows= or header= to pandas."
            )
        return f"{choices(name, self.names, 30)} Map other names with columns=."

    def rows(self, which: np.ndarray, cells: pd.Series | None = None) -> str:
        """The first few of these rows, by the table's own index, with what they hold."""
        first = (np.flatnonzero(which) if which.dtype == bool else which)[:6]
        names = self.frame.index[first] if self.frame.index.is_unique else first
        if cells is None:
            return f"rows {listing(names)}"
        held = cells.iloc[first].tolist()
        return "rows " + listing(f"{n} ({x!r:.40})" for n, x in zip(names, held, strict=True))
