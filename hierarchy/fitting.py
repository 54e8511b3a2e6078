"""`hy.fit`: reads the table, chooses a method and runs it."""

import numbers
import secrets
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hierarchy.data.design import Design
from hierarchy.data.reading import read
from hierarchy.description.model import Model
from hierarchy.errors import ModelError, choices
from hierarchy.methods.collapsed import Collapsed, NotAdapted
from hierarchy.methods.exact import Exact
from hierarchy.methods.method import Job, Method
from hierarchy.results.fit import Fit

METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (Exact, Collapsed)}

type Seed = int | np.random.Generator | None


def fit(
    model: Model,
    data: Any,
    *,
    individual: Hashable | None = None,
    group: Hashable | Sequence[Hashable] | None = None,
    columns: Mapping[str, Any] | None = None,
    success: Any = None,
    nested: bool | Mapping[str, str] = False,
    missing: str | None = None,
    method: str | Method = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
) -> Fit:
    """Fits a model to a table, or to a plain sequence of one individual's outcomes.

    Args:
        individual: the column that says whose row it is.
        group: the column of groups, or several for a factorial design.
        columns: the table's name for each name in the model, where they differ.
        success: the label of a binary text outcome that counts as 1.
        nested: True if individuals' labels restart in each group; or `{"class": "school"}`.
        missing: what a missing outcome means, in sequential and censored models.
        method: "auto", "exact", "empirical", "collapsed", "gibbs" or "nuts"; or an object such as
            `hy.Nuts(target_accept=0.95)`.
        seed: one seed gives one result. Left out, one is chosen and kept in `.seed`.
    """
    check_model(model)
    design = read(
        model,
        data,
        individual=individual,
        group=group,
        columns=columns,
        success=success,
        nested=nested,
        missing=missing,
    )
    result = fit_design(model, design, method=method, draws=draws, chains=chains, seed=seed)
    result.diagnostics.warn()
    return result


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"The first argument must be a hy.Model, not a {type(model).__name__}.")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise ModelError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def as_seed(seed: Seed) -> int:
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**31))
    return secrets.randbits(31) if seed is None else whole_number(seed, "seed", 0)


def fit_design(
    model: Model,
    design: Design,
    *,
    method: str | Method = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
) -> Fit:
    """`fit` for data that are already read. It leaves any warning to the caller."""
    job = Job(
        model,
        design,
        whole_number(draws, "draws", 10),
        whole_number(chains, "chains"),
        as_seed(seed),
    )
    job.check_size(individuals=False)
    chosen = _automatic(job) if method == "auto" else _requested(method, job)
    return chosen.run(job)


def _requested(method: str | Method, job: Job) -> Method:
    if not isinstance(method, Method):
        if not isinstance(method, str) or method not in METHODS:
            raise ModelError(
                f'There is no method "{method}". {choices(method, ["auto", *METHODS])}'
            )
        method = METHODS[method]()
    if obstacle := method.obstacle(job):
        raise ModelError(f'The method "{method.name}" cannot fit this model: {obstacle}.')
    return method


def _automatic(job: Job) -> Method:
    return Collapsed() if job.model.gamma else Exact()
