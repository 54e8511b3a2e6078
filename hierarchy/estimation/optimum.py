"""The best γ by a criterion, which may lie in a limit, as τ = 0 does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hierarchy import ops
from hierarchy.errors import listing
from hierarchy.estimation import degenerate
from hierarchy.estimation.climbing import Height, Summit, climb, rounding
from hierarchy.estimation.criteria import Criterion
from hierarchy.estimation.reference import Shape
from hierarchy.estimation.region import Region
from hierarchy.estimation.uncertainty import Uncertainty
from hierarchy.laws.supports import REAL, Interval
from hierarchy.results.estimate import POOLING

_STARTS = 48
_LEVEL = 1e-2
"""A curvature below this, where 1 is usual, may be a plateau's."""
_FURTHER = 4.0
_FURTHEST = 40.0


@dataclass(frozen=True)
class Optimum:
    point: np.ndarray
    beyond: np.ndarray | None
    """If the criterion is best in a limit: a point further that way."""


def _equal(height: float) -> float:
    """Heights closer than this are a tie."""
    return 1e-6 + 100 * rounding(height)


@ops.quietly
def optimum(region: Region, criterion: Criterion, spread: Uncertainty) -> Optimum:
    """Climbs from the best of some draws, and from one far from it, which may find another peak."""
    starts = np.vstack([spread.centre, spread.points[:_STARTS]])
    scores = criterion(region.constrain(starts)[0])
    usable = np.isfinite(scores)
    if not usable.any():
        raise degenerate.impossible(region)
    starts, scores = starts[usable], scores[usable]
    # A user's function may be in any units; a log likelihood varies by about 1 among the draws.
    unit = 1.0 if criterion.logarithmic else float(np.median(scores.max() - scores)) or 1.0
    furthest = np.where(region.unitless, _FURTHEST, np.inf)

    def height(points: np.ndarray) -> np.ndarray:
        # A density that is unbounded at 0 would lead on for ever.
        held = points.clip(spread.centre - furthest, spread.centre + furthest)
        return criterion(region.constrain(held)[0]) / unit

    first = climb(height, starts[scores.argmax()], spread.basis, spread.gauge)
    apart = np.abs(_ranks(starts, spread) - _ranks(first.point[None], spread)).max(axis=1)
    second = climb(height, starts[apart.argmax()], spread.basis, spread.gauge)
    if not criterion.logarithmic:
        first, second = (_polished(height, summit, spread.basis) for summit in (first, second))
    if abs(first.height - second.height) < _equal(first.height):
        differ = np.ptp(_ranks(np.array([first.point, second.point]), spread), axis=0) > 0.1
        if differ.any():
            raise degenerate.undetermined(region, region.names[differ])
    best = second if second.height > first.height + _equal(first.height) else first
    lost = np.abs(best.point - spread.centre) > furthest - 1
    if not best.reached or (lost.any() and not criterion.logarithmic):
        raise degenerate.undetermined(region, region.names[lost | (not best.reached)])
    step = _onward(height, best, spread)
    if not step.any():
        return Optimum(best.point, None)
    # The climb gives up a little short of a limit.
    nearer = height((best.point + step)[None])[0] > best.height - rounding(best.height)
    point = _recentred(height, best.point + nearer * step, best.basis[:, best.curvatures > _LEVEL])
    return Optimum(point, point + step)


def _recentred(height: Height, point: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Long steps along a plateau drift off its crest. This climbs back, across it."""
    size = across.shape[1]
    if not size:
        return point
    axes = np.eye(size)
    summit = climb(lambda z: height(point + z @ across.T), np.zeros(size), axes, axes)
    return point + across @ summit.point


def _ranks(points: np.ndarray, spread: Uncertainty) -> np.ndarray:
    """Each coordinate's place among the draws. All points far along one plateau share a place."""
    return (spread.points < points[:, None, :]).mean(axis=1)


def _polished(height: Height, summit: Summit, basis: np.ndarray) -> Summit:
    """Newton's method stalls at a kink, which a user's function may have."""
    from scipy.optimize import minimize

    size = len(basis)
    found = minimize(
        lambda z: -np.fmax(height((summit.point + basis @ z)[None])[0], -np.inf),
        np.zeros(size),
        method="Nelder-Mead",
        options={"initial_simplex": np.eye(size + 1, size, -1) / 10, "fatol": 1e-9},
    )
    if -found.fun <= summit.height + _equal(summit.height):
        return summit
    return Summit(summit.point + basis @ found.x, -found.fun, basis, np.ones(size), summit.reached)


def _onward(height: Height, summit: Summit, spread: Uncertainty) -> np.ndarray:
    """A long step, away from the draws, that costs no height; or zeros."""
    away = np.linalg.solve(summit.basis, summit.point - spread.centre)
    step = np.zeros(len(away))
    for axis in np.flatnonzero(np.abs(summit.curvatures) < _LEVEL):
        trial = step + _FURTHER * np.sign(away[axis]) * summit.basis[:, axis]
        if height((summit.point + trial)[None])[0] > summit.height - _equal(summit.height):
            step = trial
    return step


def outcomes(shape: Shape, best: Optimum, spread: Uncertainty) -> Iterator[tuple[str, bool]]:
    """A sentence for each way in which the estimate lies on an edge, and whether it is a fault."""
    if best.beyond is None:
        return
    region, both = shape.region, np.array([best.point, best.beyond])
    at, beyond = shape(both)[1]
    moves, sizes = best.beyond - best.point, np.linalg.norm(spread.basis, axis=1)
    moving = np.abs(moves) > 0.2 * np.where(region.space.linear & ~region.unitless, sizes, 1)
    if pooled := bool((beyond < at / 1.2).any()):
        yield (
            f"{POOLING}{region.where}: the individuals differ no more than chance would "
            f"make them, so the estimate of their spread is 0 ({listing(region.names[moving])} at "
            "a limit). Their means are the population's; sd and the intervals still allow for a "
            "spread.",
            False,
        )
    if parted := bool((beyond > 1.2 * at).any()):
        yield (
            f"No pooling{region.where}: the estimate of the individuals' spread is infinite, as "
            "when each has only successes or only failures, so their means are not shrunk at all. "
            'Use method="auto".',
            True,
        )
    values = region.constrain(both[:1])[0]
    for part in region.space.parts:
        support, own = region.support(part, values), moving[part.columns]
        if not own.any():
            continue
        name, names = part.entry.name, listing(region.names[part.columns][own])
        if isinstance(support, Interval):
            free = np.where(moves[part.columns] > 0, 700.0, -700.0).reshape(part.shape)
            edges = np.ravel(support.constrain(free)[0].value)[own]
            edges = np.where(np.abs(edges) < 1e-100, 0, edges)
            # The 0 at which a spread or a rate ends is no restriction.
            edges = edges[((edges != 0) | (part.support is REAL)) & (np.abs(edges) < 1e100)]
            if len(edges):
                asked = np.isclose(edges[0], np.array(region.bounds.get(name, ()), float), atol=0)
                yield _bound(names, name, edges[0], asked.any()), not asked.any()
                continue
        if not (pooled or parted):
            yield (
                f"At a limit: the criterion is best at the very end of the range of {names}.",
                False,
            )


def _bound(names: str, entry: str, edge: float, asked: bool) -> str:
    if asked:
        return f"At a bound: the estimate of {names} is held at {edge:g}."
    return (
        f"At a bound: the estimate of {names} is held at {edge:g}, where its declared distribution "
        f'ends. Widen that, or confirm it with hy.Empirical(bounds={{"{entry}": (..., ...)}}).'
    )
