"""Turns the declared levels into checked entries. Every mistake in a description is found here."""

import keyword
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierarchy import ops
from hierarchy.description import correlated
from hierarchy.description.distributions import Distribution
from hierarchy.description.entries import GROUP, INDIVIDUAL, OBSERVED, SHARED, Axis, Entry
from hierarchy.description.functions import CALLABLE, stacked
from hierarchy.description.nodes import Call, Name, Node, Number, PerGroup, Vector
from hierarchy.description.own import SequentialLikelihood
from hierarchy.description.parser import as_node
from hierarchy.description.shapes import Shapes
from hierarchy.errors import ModelError, choices
from hierarchy.laws import TABLE
from hierarchy.laws.values import Value

RESERVED = (GROUP, INDIVIDUAL, "chain", "draw")

type Declared = dict[str, dict[str | tuple[str, ...], Distribution | Node]]
"""Each level's entries as the user wrote them, coarsest level first."""


def check_name(name: Any, what: str = "An entry") -> None:
    plain = isinstance(name, str) and name.isidentifier() and not name.startswith("_")
    # Python's parser normalises names, so a name such as µ (micro) would never be found again.
    if not plain or name != unicodedata.normalize("NFKC", name):
        raise ModelError(f"{what} needs a plain name of letters, digits and _, not {name!r}.")
    if name in RESERVED or keyword.iskeyword(name):
        raise ModelError(
            f'{what} cannot be named "{name}": {", ".join(RESERVED)} and Python\'s keywords are '
            "reserved. Choose another name."
        )


def read_level(level: str, entries: Any) -> dict[str | tuple[str, ...], Distribution | Node]:
    if not isinstance(entries, Mapping):
        raise ModelError(f'The level "{level}" must be a dict of entries, not {entries!r:.80}.')
    read: dict[str | tuple[str, ...], Distribution | Node] = {}
    for key, thing in entries.items():
        for name in key if isinstance(key, tuple) else [key]:
            check_name(name)
        if isinstance(key, tuple) and getattr(thing, "name", None) != "Correlated":
            raise ModelError(f"Several names, {key}, go only with hy.Correlated.")
        try:
            read[key] = (
                thing
                if isinstance(thing, Distribution)
                else as_node(thing, per_group=level == GROUP)
            )
        except ModelError as error:
            raise ModelError(f'In "{key}": {error}') from None
    return read


@dataclass(frozen=True)
class _Line:
    name: str
    level: str
    definition: Distribution | Node
    marginal: Distribution | None = None
    dims: str | None = None


def _lines(declared: Declared) -> Iterator[_Line]:
    grouped = {name for name in declared[GROUP] if isinstance(name, str)}
    for level, entries in declared.items():
        for key, thing in entries.items():
            if not (isinstance(thing, Distribution) and thing.name == "Correlated"):
                yield _Line(str(key), level, thing)
                continue
            if level in (SHARED, OBSERVED):
                raise ModelError(f'"{key}": hy.Correlated describes effects that vary over units.')
            names = (
                key if isinstance(key, tuple) else [f"_{key}_{i}" for i in range(len(thing.parts))]
            )
            expansion = correlated.expand(names, thing)
            # The correlations live where the spreads do.
            spreads = [node for p in thing.parts for k, node in p.arguments if k != "mu"]
            by_group = any(name in grouped for node in spreads for name in node.names())
            for name, definition in expansion.above.items():
                yield _Line(name, GROUP if by_group and level != GROUP else SHARED, definition)
            marginals = dict(zip(names, thing.parts, strict=True))
            for name, definition in expansion.here.items():
                yield _Line(name, level, definition, marginals.get(name))
            if isinstance(key, str):
                yield _Line(key, level, Vector(tuple(map(Name, names))), dims=thing.dims)


def assemble(
    declared: Declared,
    coords: Mapping[str, Sequence[Hashable]],
    known: Mapping[str, Node],
    potentials: Sequence[Node],
) -> tuple[dict[str, Entry], Shapes]:
    order = list(declared)
    lines = sorted(_lines(declared), key=lambda line: order.index(line.level))
    names = [line.name for line in lines]
    for name in known.keys() - set(names):
        raise ModelError(f'The model has no entry "{name}". {choices(name, _shown(names))}')
    entries: dict[str, Entry] = {}
    shapes = Shapes(entries, coords)
    for line in lines:
        if line.name in entries:
            raise ModelError(f'"{line.name}" is declared twice. Each entry needs its own name.')
        try:
            entries[line.name] = _entry(line, known.get(line.name), names, shapes)
            _check_constants(entries[line.name], entries)
        except ModelError as error:
            raise ModelError(f'In "{line.name}": {error}') from None
    for potential in potentials:
        shapes.of(potential)
        for name in potential.names():
            if name not in entries or entries[name].level == OBSERVED:
                valid = [e.name for e in entries.values() if e.level != OBSERVED]
                raise ModelError(
                    f'The potential "{potential}" uses "{name}", which is no parameter. '
                    + choices(name, _shown(valid))
                )
    for name in entries.keys() & {*shapes.lengths, *order[2:-2]}:
        if entries[name].level != OBSERVED:
            raise ModelError(f'"{name}" names both an entry and a set of labels. Rename one.')
    if not any(e.random and e.level == OBSERVED for e in entries.values()):
        raise ModelError('A model needs an outcome, such as observed={"x": hy.Bernoulli("theta")}.')
    return entries, shapes


def _shown(names: Sequence[str]) -> list[str]:
    return [name for name in names if not name.startswith("_")]


def _entry(line: _Line, known: Node | None, names: list[str], shapes: Shapes) -> Entry:
    draft = Entry(line.name, line.level, line.definition)
    for name in (name for node in draft.nodes for name in node.names()):
        own_outcome = name == line.name and isinstance(line.definition, SequentialLikelihood)
        if name in names and name not in shapes.entries and not own_outcome:
            raise ModelError(
                f'it uses "{name}", which is not declared before it. An entry may use columns and '
                f"earlier entries. Those are: {', '.join(_shown(list(shapes.entries))) or 'none'}."
            )
    if draft.random and line.level != OBSERVED and draft.distribution.name == "Censored":
        raise ModelError("hy.Censored describes how data were recorded. Use hy.Truncated here.")
    if draft.random and line.level == OBSERVED and not draft.distribution.proper:
        raise ModelError("an outcome needs a proper distribution.")
    # A known entry keeps the axes of what it replaces, but not the columns that that needed.
    walker = shapes if known is None else Shapes(shapes.entries, shapes.coords)
    if line.dims:
        axes = shapes.merged([shapes.of(draft.nodes[0]), (Axis(line.dims, None),)])
    else:
        axes = walker.of_entry(line.name, line.level, line.definition)
    if known is None:
        return Entry(
            line.name, line.level, line.definition, shapes.named(line.name, axes), line.marginal
        )
    if line.level == OBSERVED or line.marginal or _is_correlation(draft):
        raise ModelError("outcomes, correlated effects and their correlations cannot be given.")
    if isinstance(known, PerGroup) and line.level != GROUP:
        raise ModelError("a dict gives a value per group, so it needs a group-level entry.")
    if known.names():
        raise ModelError(f'a given value is a number, a list or a dict, not "{known}".')
    if shapes.of(known) and not axes:
        raise ModelError(
            f"it is one number, but was given the vector {known}. For a value per group, "
            "pass a dict."
        )
    return Entry(
        line.name,
        line.level,
        known,
        shapes.named(line.name, shapes.merged([axes, shapes.of(known)])),
    )


def _is_correlation(entry: Entry) -> bool:
    return any(name.startswith("_partial") for name in entry.names)


@ops.quietly
def _fold(node: Node, entries: Mapping[str, Entry], seen: dict[str, Value | None]) -> Value | None:
    """The value of a constant expression, else None."""
    match node:
        case Number(value):
            return Value(np.float64(value))
        case Name(name) if name in entries and not entries[name].random:
            if name not in seen:
                seen[name] = _fold(entries[name].nodes[0], entries, seen)
            return seen[name]
        case Call() | Vector():
            parts = [_fold(child, entries, seen) for child in node.children()]
            if all(parts):
                return (CALLABLE[node.function].apply if isinstance(node, Call) else stacked)(
                    *parts
                )
    return None


def _check_constants(entry: Entry, entries: Mapping[str, Entry]) -> None:
    if not entry.random:
        value = _fold(entry.nodes[0], entries, {})
        if value and not np.all(np.isfinite(value.value)):
            raise ModelError(f'"{entry.definition}" is not a finite number.')
        return
    for dist in (each for each in entry.distribution.within() if each.name in TABLE):
        values = {key: _fold(node, entries, {}) for key, node in dist.arguments}
        for key, value in values.items():
            domain = TABLE[dist.name].domains[key]
            if value is None or domain.fewer > value.ndim:
                continue
            inside = domain.contains(value)
            if not np.all(np.isfinite(value.value)) or not (inside is None or np.all(inside)):
                raise ModelError(f"{dist.name}'s {key} must be {domain.words}, not {value.value}.")
        if all(values.values()) and not TABLE[dist.name].vectors:
            if not all(np.all(check) for check in TABLE[dist.name](**values).conditions()):
                raise ModelError(f"the arguments of {dist} are not valid together.")
