"""What a design must satisfy before it is fitted."""

from collections.abc import Callable

import numpy as np

from hierarchy import ops
from hierarchy.data.design import Design
from hierarchy.data.merging import observed_rows, placeholders
from hierarchy.data.scope import Scope, Site
from hierarchy.data.sequences import Sequences
from hierarchy.description.entries import GROUP, INDIVIDUAL, OBSERVED, Entry
from hierarchy.description.model import Model
from hierarchy.description.nodes import PerGroup
from hierarchy.description.own import SequentialLikelihood
from hierarchy.errors import DataError, listing
from hierarchy.laws import TABLE
from hierarchy.laws.supports import Interval
from hierarchy.laws.values import Value

type RowNames = Callable[[np.ndarray], str]
"""From positions in the design to the words that point at those rows of the table."""


def _name(design: Design, name: str) -> str:
    source = design.sources.get(name, name)
    return ", ".join(map(str, source)) if isinstance(source, list) else str(source)


def _varying(design: Design, values: np.ndarray, level: str) -> tuple[np.ndarray, np.ndarray]:
    rows = design.varies(values, level)
    return rows, np.unique(design.levels[level].codes[rows])


def check_levels(model: Model, design: Design, point: RowNames) -> None:
    """Every entry uses only what is constant within its own level."""
    if design.grouped and not design.nests(INDIVIDUAL, GROUP):
        rows, units = _varying(design, design.groups.codes, INDIVIDUAL)
        raise DataError(
            f'{len(units)} labels of "{_name(design, INDIVIDUAL)}" appear in more than one '
            f'"{_name(design, GROUP)}" group ({listing(design.individuals.labels[units])}; '
            f"{point(rows)}). If they are different people, pass nested=True. If each person was "
            "measured in both, start from the within_subject template."
        )
    for entry in model.entries.values():
        if entry.level == OBSERVED:
            continue
        for name in sorted(model.sources(entry.nodes) | _by_group(model, entry)):
            if name in model.entries:
                _check_nesting(design, entry, model.entries[name], point)
                continue
            column = design.labels[name].codes if name in design.labels else design.numbers[name]
            rows, units = _varying(design, column, entry.level)
            if len(rows):
                where = "the table"
                if design.has_axis(entry.level):
                    labels = listing(design.levels[entry.level].labels[units])
                    where = f'"{_name(design, entry.level)}" {labels}'
                raise DataError(
                    f'"{entry.name}" has one value for each {entry.level} unit, but uses the '
                    f'column "{_name(design, name)}", which varies within {where} ({point(rows)}). '
                    "Use that column at a finer level, or replace it by its average."
                )


def _by_group(model: Model, entry: Entry) -> set[str]:
    used = (model.entries[name] for name in entry.names if name in model.entries)
    return {other.name for other in used if isinstance(other.definition, PerGroup)}


def _check_nesting(design: Design, entry: Entry, other: Entry, point: RowNames) -> None:
    if design.size(other.level) == 1 or design.nests(entry.level, other.level):
        return
    rows, units = _varying(design, design.levels[other.level].codes, entry.level)
    child, parent = _name(design, entry.level), _name(design, other.level)
    raise DataError(
        f'"{entry.name}" uses "{other.name}", but {len(units)} labels of "{child}" appear in more '
        f'than one "{parent}" ({listing(design.levels[entry.level].labels[units])}; '
        f'{point(rows)}). If the labels restart in each, pass nested={{"{entry.level}": '
        f'"{other.level}"}}. If the two are crossed, add their effects under observed.'
    )


@ops.quietly
def check_arguments(model: Model, design: Design, point: RowNames, every_row: bool) -> None:
    """Arguments that come from the table alone, such as n or a standard error, are valid."""
    for entry in (entry for entry in model.entries.values() if entry.random):
        for dist in entry.distribution.within():
            for key, node in dist.arguments:
                if not (used := model.sources([node])) or model.unknowns([node]):
                    continue
                if every_row and used & design.outcomes.keys():
                    continue
                site = Site.of(design, entry.level)
                value = Scope(model, site, {})(node)
                domain = TABLE[dist.name].domains[key] if dist.name in TABLE else None
                valid = np.isfinite(value.value).reshape(len(site), -1).all(axis=1)
                if domain and (inside := domain.contains(value)) is not None:
                    valid &= inside.reshape(len(site), -1).all(axis=1)
                if entry.level == OBSERVED and not every_row:
                    valid |= ~design.present(entry.name)
                if not valid.all():
                    raise DataError(
                        f'{dist.name}\'s {key} in "{entry.name}" must be '
                        f"{domain.words if domain else 'a finite number'}, but from "
                        f"{listing(repr(_name(design, name)) for name in sorted(used))} it is "
                        f"{listing(value.value[~valid])} in {point(site.units(OBSERVED)[~valid])}. "
                        "Correct or drop those rows."
                    )


@ops.quietly
def check_outcomes(model: Model, design: Design, point: RowNames) -> None:
    stand_ins = placeholders(model, design)
    for entry in model.outcomes:
        dist, name = entry.distribution, _name(design, entry.name)
        rows = observed_rows(model, design, entry)
        if not len(rows.x):
            raise DataError(f'The table has no usable rows: "{name}" is missing in all of them.')
        if isinstance(dist, SequentialLikelihood):
            Sequences(model, design, entry).check(stand_ins)
            continue
        law = rows.law(stand_ins)
        bounds = [n for d in dist.within() for k, n in d.arguments if k in _BOUNDS]
        if model.unknowns(bounds) and (isinstance(law.support, Interval) or law.support.discrete):
            continue
        inside, words = law.support.contains(Value(rows.x, entry.ndim)), law.support.words
        if inside is None:
            continue
        inside = inside.reshape(len(rows.x), -1).all(axis=1)
        if dist.name == "Multinomial" and inside.all():
            inside, words = rows.x.sum(axis=1) == law.given["n"].value, "counts that add up to n"
        if not inside.all():
            advice = "Correct or drop those rows, or choose another distribution."
            if dist.name == "Bernoulli":
                advice = "If it is coded 1/2, say which is a success, as in success=2."
            elif "n" in law.given and np.any(law.given["n"].value < rows.x.T):
                advice = "There cannot be more successes than trials: are two columns swapped?"
            raise DataError(
                f'"{name}" must be {words} for a {dist.name}, but holds '
                f"{listing(f'{x:g}' if x.ndim == 0 else x for x in rows.x[~inside])} in "
                f"{point(rows.site.units(OBSERVED)[~inside])}. {advice}"
            )
    used = np.bincount(design.groups.codes, design.usable(), len(design.groups))
    if not used.all():
        raise DataError(
            f'The "{_name(design, GROUP)}" group {listing(design.groups.labels[used == 0])} has no '
            f"usable rows: every outcome is missing ({point(used[design.groups.codes] == 0)}). "
            "Drop that group."
        )


_BOUNDS = ("lower", "upper", "m", "n")
