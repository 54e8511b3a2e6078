"""Where each pair's likelihood has its features: its humps, or the edge of a plateau."""

from functools import cached_property

import numpy as np

from hierarchy.data.merging import Rows
from hierarchy.data.scope import Values
from hierarchy.families.quadrature.integrand import Integrand
from hierarchy.families.quadrature.peaks import Peaks, climb
from hierarchy.laws import Law
from hierarchy.laws.wrappers import Wrapper

MOST_STARTS = 16
"""Of more rows, this many evenly spaced ones are tried. A hump that matters has many rows."""


def humps(integrand: Integrand) -> Peaks:
    """The likelihood's peaks, with the axes (humps, pairs). The highest is first; some repeat."""
    centre, spread = _start(integrand)
    starts = [(centre, spread), *(_row_peaks(integrand) if integrand.problem.bumpy else ())]
    centres, widths = (np.vstack(x) for x in zip(*starts, strict=True))
    pairs = np.broadcast_to(np.arange(len(integrand)), centres.shape)
    found = climb(
        Integrand.log_likelihood, integrand.subset(pairs.ravel()), centres.ravel(), widths.ravel()
    )
    order = np.argsort(-found.height.reshape(pairs.shape), axis=0, kind="stable")
    return found[order * len(integrand) + pairs]


def edges(integrand: Integrand, peaks: Peaks) -> Peaks:
    """These peaks, and for a likelihood that levels off, the place where it falls to a half."""
    top = np.zeros(len(integrand.problem.everyone))
    top[integrand.individuals] = peaks.height[0]

    def halfway(some: Integrand, u: np.ndarray) -> np.ndarray:
        fall = np.minimum(some.log_likelihood(u) - top[some.individuals], 0)
        return fall + np.log(-np.expm1(fall))

    found = peaks[np.arange(len(integrand))]
    level = np.flatnonzero(np.isinf(peaks.width[0]))
    edge = climb(halfway, integrand.subset(level), *_start(integrand.subset(level)))
    # The far side of an edge is steeper than a peak of its width.
    found.centre[0, level], found.width[0, level] = edge.centre, edge.width / 2
    return found


def _start(integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
    centre, spread = integrand.guess()
    # A start as narrow as Q would take long to reach the data.
    spread = np.clip(np.nan_to_num(spread, nan=1.0), 1e-3 * np.abs(centre) + 1e-9, 1e12)
    return np.nan_to_num(centre), spread


def _row_peaks(integrand: Integrand) -> list[tuple[np.ndarray, np.ndarray]]:
    """The centres and widths (starts, pairs) of single rows, under each part of their law."""
    problem, found = integrand.problem, []
    for block, counts, firsts in zip(problem.blocks, problem.counts, problem.starts, strict=True):
        if not (count := min(int(counts.max()), MOST_STARTS)):
            continue
        whole = integrand.subset(np.tile(np.arange(len(integrand)), count))
        shares = np.repeat((np.arange(count) + 0.5) / count, len(integrand))
        places = firsts[whole.individuals] + (shares * counts[whole.individuals]).astype(int)
        rows = block.subset(np.minimum(places, len(block.x) - 1))
        start = _start(whole)
        for part in range(len(_OneRow(whole, rows, 0).laws(start[0]))):
            peaks = climb(_OneRow.log_likelihood, _OneRow(whole, rows, part), *start)
            peaked = np.isfinite(peaks.width)
            if peaked.any():
                centre, width = np.where(peaked, (peaks.centre, peaks.width), start)
                found.append((centre.reshape(count, -1), width.reshape(count, -1)))
    return found


class _OneRow:
    """One row for each pair, under one part of its law."""

    def __init__(self, whole: Integrand, rows: Rows, part: int) -> None:
        self.whole, self.rows, self.part = whole, rows, part

    def subset(self, pairs: np.ndarray) -> "_OneRow":
        return _OneRow(self.whole.subset(pairs), self.rows.subset(pairs), self.part)

    @cached_property
    def _gamma(self) -> Values:
        whole, problem = self.whole, self.whole.problem
        return problem.laid_out(whole.gamma, problem.outcome_unknowns, whole.draws, self.rows.site)

    def laws(self, u: np.ndarray) -> list[Law]:
        theta = {self.whole.problem.theta.name: self.whole.value(u)}
        return _leaves(self.rows.law({}, self._gamma | theta))

    def log_likelihood(self, u: np.ndarray) -> np.ndarray:
        return np.fmax(self.laws(u)[self.part].logp(self.rows.x), np.full(u.shape, -np.inf))


def _leaves(law: Law) -> list[Law]:
    if isinstance(law, Wrapper):
        return [leaf for part in law.parts for leaf in _leaves(part)]
    return [law]
