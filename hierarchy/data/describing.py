"""The design as it was understood, in words."""

import numpy as np
import pandas as pd

from hierarchy.data.design import Design
from hierarchy.description.entries import GROUP, INDIVIDUAL
from hierarchy.description.model import Model
from hierarchy.errors import listing


def missing_counts(design: Design, model: Model) -> pd.DataFrame:
    """A row for each individual and outcome that has gaps, with their number."""
    parts = []
    for entry in model.outcomes:
        gaps = ~design.present(entry.name) * (1 if design.weights is None else design.weights)
        counts = np.bincount(design.individuals.codes, gaps).astype(int)
        (who,) = np.nonzero(counts)
        groups = {GROUP: design.groups.labels[design.parent(GROUP)[who]]} if design.grouped else {}
        rest = {INDIVIDUAL: design.individuals.labels[who], "outcome": entry.name}
        parts.append(pd.DataFrame(groups | rest | {"missing": counts[who]}))
    return pd.concat(parts, ignore_index=True)


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def describe(design: Design, model: Model) -> str:
    rows = np.bincount(design.individuals.codes, design.usable())
    spread = f"{rows.min():,.0f}" + (f" to {rows.max():,.0f}" if np.ptp(rows) else "")
    lines = [f"{_counted(len(rows), 'individual')}, {_counted(rows.sum(), 'row')} ({spread} each)."]
    if design.grouped:
        sizes = zip(design.groups.labels, np.bincount(design.parent(GROUP)), strict=True)
        each = listing((f"{label} ({_counted(n, 'individual')})" for label, n in sizes), 12)
        lines.append(f"{_counted(len(design.groups), 'group')}: {each}.")
    lines += [f"{_counted(design.size(level), 'label')} of {level}." for level in model.per]
    for name, label in design.success.items():
        lines.append(f'In "{design.sources[name]}", {label!r} counts as a success.')
    for name, axis in model.categories.items():
        lines.append(f"The categories of {name}: {listing(design.coords[axis], 12)}.")
    for name, gaps in missing_counts(design, model).groupby("outcome"):
        by = [key for key in (GROUP, INDIVIDUAL) if key in gaps]
        totals = (gaps.groupby(key)["missing"].sum().nlargest(6).items() for key in by)
        where = "; ".join(
            f"by {key}: {listing(f'{label} ({n})' for label, n in counts)}"
            for key, counts in zip(by, totals, strict=True)
        )
        lines.append(
            f"Left out: {_counted(gaps['missing'].sum(), 'missing value')} of {name} ({where})."
        )
    return "\n".join(lines)
