"""From the caller's table to a checked `Design`. The table itself is never changed."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierarchy.data import checks, units
from hierarchy.data import outcomes as observed
from hierarchy.data.cells import as_labels, as_numbers
from hierarchy.data.design import Design, Labels, position_of
from hierarchy.data.scope import Scope, Site
from hierarchy.data.table import Table, as_frame, is_table
from hierarchy.description.entries import GROUP, INDIVIDUAL, OBSERVED, SHARED, Entry
from hierarchy.description.model import Model
from hierarchy.description.own import SequentialLikelihood
from hierarchy.errors import DataError, ModelError, choices, listing

MISSING = ("drop", "timeout", "teach")


def read(
    model: Model,
    data: Any,
    *,
    individual: Hashable | None = None,
    group: Hashable | Sequence[Hashable] | None = None,
    columns: Mapping[str, Any] | None = None,
    success: Any = None,
    nested: bool | Mapping[str, str] = False,
    missing: str | None = None,
    outcomes: bool = True,
    like: Design | None = None,
) -> Design:
    """Without `outcomes`, every row is kept and has none. `like` lends its names and categories."""
    if missing not in (None, *MISSING):
        raise ModelError(f"missing={missing!r} is not known. {choices(missing, MISSING)}")
    sources = _sources(model, individual, group, columns or {}, like)
    if not is_table(data):
        table = Table(_one_individual(model, data, sources))
    else:
        table = Table(as_frame(data))
        if INDIVIDUAL not in sources:
            raise DataError(
                "A table needs individual=, the column that says whose row it is. "
                + choices("subject", table.names, 30)
            )
    if outcomes and INDIVIDUAL in sources:
        table = _without_empty_rows(table, sources[INDIVIDUAL])
    if not len(table):
        raise DataError("The table has no usable rows.")
    reader = _Reader(model, table, sources, like)
    design = reader.design(nested, success, missing, outcomes)
    checks.check_levels(model, design, table.rows)
    checks.check_arguments(model, design, table.rows, every_row=not outcomes)
    if outcomes:
        _fill_gaps(model, design, table, missing)
        checks.check_outcomes(model, design, table.rows)
    return design


def _sources(
    model: Model, individual: Any, group: Any, columns: Mapping[str, Any], like: Design | None
) -> dict[str, Any]:
    names = [*(entry.name for entry in model.outcomes), *model.columns, *model.per]
    for name in columns.keys() - set(names):
        raise DataError(
            f"columns= maps the model's names to the table's, and the model needs no \"{name}\". "
            + choices(name, names)
        )
    sources = {name: name for name in names if name not in (GROUP, INDIVIDUAL)}
    sources |= (dict(like.sources) if like else {}) | dict(columns)
    for level, source in ((INDIVIDUAL, individual), (GROUP, group)):
        if source is not None:
            sources[level] = source
    return {key: list(x) if isinstance(x, tuple | list) else x for key, x in sources.items()}


def _one_individual(model: Model, data: Any, sources: dict[str, Any]) -> pd.DataFrame:
    if isinstance(data, str | bytes) or not hasattr(data, "__len__"):
        raise DataError(
            f"Expected a table or a sequence of outcomes, not {data!r:.80}. To use a file, read it "
            "with pandas first."
        )
    entry = model.outcomes[0]
    if entry.ndim:
        frame = pd.DataFrame(np.atleast_2d(data))
        known = model.coords.get(entry.dims[0], ())
        sources[entry.name] = list(known if len(known) == frame.shape[1] else frame.columns)
        return frame.set_axis(sources[entry.name], axis=1)
    if np.ndim(data) != 1:
        raise DataError("A plain sequence holds one outcome a trial. Otherwise pass a DataFrame.")
    frame = pd.DataFrame({sources[entry.name]: data})
    if isinstance(entry.distribution, SequentialLikelihood):
        frame[sources[entry.distribution.order]] = np.arange(len(frame))
    return frame


def _without_empty_rows(table: Table, individual: Any) -> Table:
    first = individual[0] if isinstance(individual, list) else individual
    empty = pd.isna(table.column(first, "which individual= names").array)
    if not empty.any():
        return table
    return Table(table.frame[~table.frame.isna().all(axis=1).to_numpy()])


class _Reader:
    def __init__(
        self, model: Model, table: Table, sources: dict[str, Any], like: Design | None
    ) -> None:
        self.model, self.table, self.sources, self.like = model, table, sources, like
        self.coords = dict(model.coords) | (dict(like.coords) if like else {})
        self.success: dict[str, Hashable] = dict(like.success) if like else {}

    def cells(self, name: str, source: Any = None) -> pd.Series:
        fixed = name in (GROUP, INDIVIDUAL)
        purpose = f"which {name}= names" if fixed else f'which the model needs for "{name}"'
        source = self.sources.get(name, name) if source is None else source
        if isinstance(source, list):
            raise DataError(f'"{name}" takes one column, not the list {source}.')
        return self.table.column(source, purpose)

    def design(self, nested: Any, success: Any, missing: str | None, outcomes: bool) -> Design:
        model, rows = self.model, len(self.table)
        plain = {level: self._level(level) for level in (GROUP, *model.per, INDIVIDUAL)}
        levels = {SHARED: units.single(rows)} | plain
        parents = units.parents_of(model, nested, self.sources)
        for level in (level for level in plain if level in parents):
            levels[level] = units.within([levels[p] for p in parents[level]], plain[level])
        self._note_success(success)
        values = {e.name: self._outcome(e) for e in model.outcomes} if outcomes else {}
        numbers, labels = {}, {}
        for name, use in model.columns.items():
            needed = self._needed(name, values) if values and missing in (None, "drop") else None
            if use.labels:
                labels[name] = plain.get(name) or as_labels(self.table, self.cells(name), needed)
            if use.numeric:
                numbers[name] = self._covariate(name, values, needed)
        self._settle_coords(labels)
        for entry in () if outcomes else model.outcomes:
            shape = (rows, *(len(self.coords[dim]) for dim in entry.dims))
            values[entry.name] = np.full(shape, np.nan)
        return Design(
            levels,
            numbers,
            labels,
            values,
            self.coords,
            GROUP in self.sources,
            self.sources,
            self.success,
            gaps_teach=missing == "teach",
        )

    def _level(self, level: str) -> Labels:
        if level not in self.sources:
            return units.single(len(self.table))
        source = self.sources[level]
        names = source if isinstance(source, list) else [source]
        return units.factorial({str(n): as_labels(self.table, self.cells(level, n)) for n in names})

    def _note_success(self, success: Any) -> None:
        binary = [e.name for e in self.model.outcomes if observed.takes_success(e)]
        if success is None:
            return
        given = success if isinstance(success, Mapping) else dict.fromkeys(binary, success)
        if not given or not given.keys() <= set(binary):
            raise DataError(
                "success= names the label of a binary outcome that counts as 1. The model's "
                f"binary outcomes are: {listing(binary) or 'none'}."
            )
        self.success |= given

    def _outcome(self, entry: Entry) -> np.ndarray:
        name, table = entry.name, self.table
        if entry.ndim:
            (axis,), source = entry.dims, self.sources[name]
            listed = source if isinstance(source, list) else list(self.coords.get(axis, ()))
            if not listed and self.model.lengths[axis]:
                listed = list(range(self.model.lengths[axis] or 0))
            if len(listed) != (self.model.lengths[axis] or max(len(listed), 2)):
                raise DataError(
                    f'"{name}" takes a column for each of its categories, but got {len(listed)}. '
                    f'List them, as in columns={{"{name}": ["red", "green", "blue"]}}.'
                )
            labels = self.coords.setdefault(axis, tuple(listed))
            self.sources[name] = list(labels) if set(listed) == set(labels) else listed
            return observed.vector(table, [self.cells(name, n) for n in self.sources[name]])
        cells = self.cells(name)
        if cells.isna().all():
            return np.full(len(cells), np.nan)
        if name in self.model.categories:
            axis = self.model.categories[name]
            self._label_axis(axis, observed.category_labels(cells), str(cells.name))
            return observed.categorical(table, cells, self.coords[axis])
        if observed.is_binary(entry) or name in self.success:
            return observed.binary(table, cells, self.success.get(name), self.like is None)
        return as_numbers(table, cells)

    def _needed(self, column: str, values: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The rows in which a covariate is used, unless that is all of them."""
        users = [e for e in self.model.entries.values() if column in self.model.sources(e.nodes)]
        if not users or any(entry.level != OBSERVED for entry in users):
            return None
        present = [
            ~np.isnan(values[e.name].T).reshape(-1, len(self.table))[0] for e in users if e.random
        ]
        return np.logical_or.reduce(present) if present else None

    def _covariate(
        self, name: str, values: Mapping[str, np.ndarray], needed: np.ndarray | None
    ) -> np.ndarray:
        for entry in self.model.outcomes:
            dist = entry.distribution
            totals = dist.name == "Multinomial" and str(dist.parameters["n"]) == name
            if totals and values and not self.table.matches(self.sources[name]):
                return np.nan_to_num(values[entry.name].sum(axis=1))
        cells = self.cells(name)
        advice = f"If they are labels, compare them, as in \"b * ({name} == 'label')\"."
        numbers = as_numbers(self.table, cells, advice)
        if (gaps := np.isnan(numbers)).any():
            if (wrong := gaps if needed is None or gaps.all() else gaps & needed).any():
                raise DataError(
                    f'The covariate "{cells.name}" is missing in {self.table.rows(wrong)}. '
                    "Fill it in, or drop those rows."
                )
            numbers[gaps] = numbers[~gaps][0]
        return numbers

    def _label_axis(self, axis: str, found: Sequence[Hashable], column: str) -> None:
        length = self.model.lengths[axis]
        if axis in self.coords:
            return
        if length is None or len(found) == length:
            self.coords[axis] = tuple(found)
        elif all(isinstance(label, int) and 0 <= label < length for label in found):
            self.coords[axis] = tuple(range(length))
        else:
            raise DataError(
                f'"{column}" has {len(found)} labels ({listing(found)}), but the model\'s vector '
                f"has {length} elements. Name them all with coords= and dims=."
            )

    def _settle_coords(self, labels: Mapping[str, Labels]) -> None:
        for name, column in labels.items():
            use, source = self.model.columns[name], self.sources.get(name, name)
            for label in () if self.like else use.matched:
                position_of(label, column.labels.astype(str), f'"{source}" label')
            for axis in (str(axis.name) for axis in use.indexes if axis.name):
                self._label_axis(axis, column.labels.tolist(), source)
                for label in column.labels:
                    position_of(label, self.coords[axis], f'"{axis}" label (in "{source}")')
        for axis, length in self.model.lengths.items():
            if axis not in self.coords:
                if length is None:
                    raise ModelError(f'Nothing gives the labels of "{axis}". Add them to coords=.')
                self.coords[axis] = tuple(range(length))


def _fill_gaps(model: Model, design: Design, table: Table, missing: str | None) -> None:
    """In sequential and censored models a gap may carry information, so the user must say."""
    special = {"Censored": "timeout", "Sequential": "teach"}
    offered = {special.get(entry.distribution.name) for entry in model.outcomes}
    if missing not in (None, "drop", *offered):
        raise ModelError(f'missing="{missing}" does not apply to this model. Use "drop".')
    for entry in model.outcomes:
        dist, gaps = entry.distribution, ~design.present(entry.name)
        if dist.name not in special or not gaps.any():
            continue
        if missing is None:
            meaning = {
                "Censored": 'If the deadline passed, pass missing="timeout".',
                "Sequential": 'If those trials still change the state, pass missing="teach".',
            }
            raise DataError(
                f'"{design.sources[entry.name]}" is missing in {table.rows(gaps)}. '
                f'{meaning[dist.name]} To leave them out, pass missing="drop".'
            )
        if missing == "timeout" and dist.name == "Censored":
            upper = dist.parameters.get("upper")
            if upper is None or model.unknowns([upper]):
                raise ModelError('missing="timeout" needs a known upper= in hy.Censored.')
            deadline = Scope(model, Site.of(design, OBSERVED), {})(upper).value
            np.copyto(design.outcomes[entry.name], deadline, where=gaps)
