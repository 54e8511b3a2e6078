"""Where each pair's likelihood has its features: its humps, or the edge of a plateau."""

from functools import cached_property

import numpy as np

from hierarchy import parallel
from hierarchy.data.merging import Rows
from hierarchy.data.scope import Values
from hierarchy.families.quadrature.integrand import Integrand
from hierarchy.families.quadrature.peaks import Peaks, climb
from hierarchy.laws import Law
from hierarchy.laws.wrappers import Wrapper

MOST_STARTS = 16
"""Of more rows, this many evenly spaced ones are tried. A hump that matters has many rows."""

_SCAN_POINTS, _SCAN_ROUNDS, _SCANNED_HUMPS = 48, 10, 5
_DEEPEST = 1e5
_PROBES = 1e-3 * np.sinh(np.linspace(-10, 10, 100))[:, None]


def humps(integrand: Integrand) -> Peaks:
    """The likelihood's peaks, with the axes (humps, pairs). The highest is first; some repeat."""
    centre, spread = _possible_start(integrand)
    starts = [(centre, spread), *(_row_peaks(integrand) if integrand.problem.bumpy else ())]
    if integrand.problem.winding:
        starts.append(_scanned(integrand))
    centres, widths = (np.vstack(x) for x in zip(*starts, strict=True))
    pairs = np.broadcast_to(np.arange(len(integrand)), centres.shape)
    found = climb(
        Integrand.log_likelihood, integrand.subset(pairs.ravel()), centres.ravel(), widths.ravel()
    )
    if integrand.problem.winding:
        # A climb may never settle on a lopsided hump. If it stayed near, its start has the width.
        near = np.abs(found.centre - centres.ravel()) < 4 * widths.ravel()
        unsettled = near & np.isinf(found.width) & (widths != spread).ravel()
        # A scan crowds its points at a jump, which is no hump.
        unsettled &= (widths > 1e-9 * spread).ravel()
        found.width[unsettled] = widths.ravel()[unsettled]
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


def _possible_start(integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
    """A climb may step over all valid values, as when a Normal θ is used as a probability."""
    centre, spread = _start(integrand)
    lost = np.flatnonzero(np.isneginf(integrand.log_likelihood(centre)))
    for some in (lost[part] for part in parallel.slices(len(lost), len(_PROBES), 2**14)):
        u = np.vstack([centre[some] + spread[some] * _PROBES, np.full(len(some), 0.5)])
        logs = integrand.subset(some).log_likelihood(u)
        seen, best = np.isfinite(logs).any(axis=0), u[logs.argmax(axis=0), np.arange(len(some))]
        centre[some[seen]], spread[some[seen]] = best[seen], spread[some[seen]] / 1e3
    return centre, spread


def _scanned(integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
    """The centres and widths (starts, pairs) of the highest humps that a scan shows."""
    rows = max(int(integrand.problem.rows[integrand.individuals].mean()), 1)
    parts = parallel.slices(len(integrand), _SCAN_POINTS * rows, 2**18)
    found = np.concatenate([_scan(integrand.subset(part)) for part in parts], axis=-1)
    centres, widths = found[:, ~np.isnan(found[0]).all(axis=1)]
    # The first start of every pair is climbed anyway.
    centre, spread = _start(integrand)
    return np.where(np.isnan(centres), centre, centres), np.where(np.isnan(centres), spread, widths)


def _scan(integrand: Integrand) -> np.ndarray:
    """Points span all magnitudes, and then crowd wherever the likelihood changes."""
    centre, spread = _start(integrand)
    u = centre + spread * np.sinh(np.linspace(-28, 28, _SCAN_POINTS))[:, None]
    logs, shift = integrand.log_likelihood(u), 2 * np.arange(len(integrand))
    levels = (np.arange(_SCAN_POINTS)[:, None] + 0.5) / _SCAN_POINTS + shift
    spread_out = np.zeros(len(integrand), int)
    for _ in range(_SCAN_ROUNDS):
        depth = np.fmin(logs.max(axis=0) - logs, _DEEPEST)
        change = np.log1p(np.abs(np.diff(depth, axis=0, prepend=depth[:1]))) + 1e-9
        ladder = np.cumsum(change, axis=0) / change.sum(axis=0) + shift
        new = np.interp(levels, ladder.T.ravel(), u.T.ravel())
        u, logs = np.vstack([u, new]), np.vstack([logs, integrand.log_likelihood(new)])
        order = np.argsort(u, axis=0)
        u, logs = (np.take_along_axis(x, order, axis=0) for x in (u, logs))
        # While one gap holds much of the change, the scan has yet to reach the data's units.
        spread_out += change.max(axis=0) < 0.25 * change.sum(axis=0)
        if spread_out.min() >= 2:
            break
    left, middle, right = logs[:-2], logs[1:-1], logs[2:]
    hump = (middle > left) & (middle >= right) & (middle > np.minimum(left, right) + 1e-6)
    order = np.argsort(np.where(hump, -middle, np.inf), axis=0)[:_SCANNED_HUMPS]
    found = np.where(hump, [u[1:-1], (u[2:] - u[:-2]) / 4], np.nan)
    return np.take_along_axis(found, order[None], axis=1)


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
