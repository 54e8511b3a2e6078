"""The trapezoid rule on nodes that crowd around an integrand's peaks and thin out geometrically.

The nodes are evenly spaced in t = asinh((u − c₁)/s₁) + asinh((u − c₂)/s₂). Two centres allow for
two humps, as when heavy-tailed Q and the data disagree; usually they coincide. On a smooth
integrand the error squares each time the step halves, so agreement with the rule on every other
node bounds it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from hierarchy import parallel
from hierarchy.families.quadrature.integrand import Integrand
from hierarchy.families.quadrature.peaks import Peaks, climb
from hierarchy.laws.supports import REAL

TOLERANCE = 1e-4
"""The relative difference allowed between the rule and the rule on every other node."""

TAIL = 1e-8
FIRST_NODES, MOST_NODES = 33, 8193
_NARROWEST = 1e-12


@dataclass(frozen=True)
class Rule:
    """The map from t to u for each pair, and the range of t."""

    centre: np.ndarray
    scale: np.ndarray
    other_centre: np.ndarray
    other_scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    point: np.ndarray
    """Where Q is too narrow for floating point, and so acts as a point mass."""

    def __getitem__(self, which: np.ndarray | slice) -> "Rule":
        return Rule(*(getattr(self, field.name)[which] for field in fields(self)))

    def t(self, u: np.ndarray) -> np.ndarray:
        first = np.arcsinh((u - self.centre) / self.scale)
        return first + np.arcsinh((u - self.other_centre) / self.other_scale)

    def u(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `t`, which has a closed form, and du/dt."""
        if np.array_equal(self.centre, self.other_centre):
            grown = np.exp(t / 2)
            shrunk = 1 / grown
            return self.centre + self.scale / 2 * (grown - shrunk), self.scale / 4 * (
                grown + shrunk
            )
        up, down = (self.scale + self.other_scale * np.exp(sign * t) for sign in (1, -1))
        apart = (self.other_centre - self.centre) / (np.sqrt(up) * np.sqrt(down))
        first = np.log(up / down) / 2 + np.arcsinh(apart)
        density = 1 / (self.scale * np.cosh(first)) + 1 / (self.other_scale * np.cosh(t - first))
        return self.centre + self.scale * np.sinh(first), 1 / density


@dataclass(frozen=True)
class Table:
    """Integrands at their nodes: (nodes, pairs)."""

    rule: Rule
    u: np.ndarray
    weights: np.ndarray
    """They sum to 1 for each pair."""
    log_integral: np.ndarray

    def __getitem__(self, pairs: np.ndarray) -> "Table":
        return Table(
            self.rule[pairs], self.u[:, pairs], self.weights[:, pairs], self.log_integral[pairs]
        )

    @property
    def step(self) -> np.ndarray:
        return (self.rule.high - self.rule.low) / (len(self.u) - 1)


def likelihood_peaks(integrand: Integrand) -> Peaks:
    centre, spread = integrand.guess()
    # A start as narrow as Q would take long to reach the data.
    spread = np.clip(np.nan_to_num(spread, nan=1.0), 1e-3 * np.abs(centre) + 1e-9, 1e12)
    return climb(Integrand.log_likelihood, integrand, np.nan_to_num(centre), spread)


def first_rule(integrand: Integrand, data: Peaks) -> Rule:
    """Nodes around the integrand's peak, and around Q's or the data's if that is a second hump."""
    centre, spread = integrand.guess()
    valid = np.isfinite(centre) & (spread >= 0)
    centre, spread = np.where(valid, centre, 0), np.where(valid, spread, 0)
    magnitude = np.abs(centre) + (integrand.prior.support is not REAL)
    point = spread <= _NARROWEST * magnitude + 1e-140
    pull = 1 / (1 + (data.width / spread) ** 2)
    start = centre + np.where(pull > 0, pull * (data.centre - centre), 0)
    width = np.where(point, 1.0, spread / np.sqrt(1 + (spread / data.width) ** 2))
    peak, scale = np.where(point, centre, start), width.copy()
    climbed = climb(Integrand.log_density, integrand.subset(~point), start[~point], width[~point])
    peak[~point] = climbed.centre
    scale[~point] = np.where(np.isfinite(climbed.width), climbed.width, width[~point])

    other, other_scale = peak.copy(), scale.copy()
    bar = np.full(len(peak), np.inf)
    bar[~point] = climbed.height + np.log(scale[~point]) - 25
    for place, size in ((centre, spread), (data.centre, data.width)):
        apart = np.flatnonzero((np.abs(place - peak) > 4 * np.maximum(scale, size)) & ~point)
        if len(apart):
            mass = integrand.subset(apart).log_density(place[apart]) + np.log(size[apart])
            apart, mass = apart[mass > bar[apart]], mass[mass > bar[apart]]
            other[apart], other_scale[apart], bar[apart] = place[apart], size[apart], mass
    rule = Rule(
        peak, 2 * scale, other, 2 * other_scale, np.zeros(len(peak)), np.zeros(len(peak)), point
    )
    rule.low[:] = rule.t(np.minimum(peak - 12 * scale, other - 12 * other_scale))
    rule.high[:] = rule.t(np.maximum(peak + 12 * scale, other + 12 * other_scale))
    return rule


def tabulate(integrand: Integrand, rule: Rule, nodes: int) -> Table:
    t = rule.low + (rule.high - rule.low) * np.linspace(0, 1, nodes)[:, None]
    u, stretch = rule.u(t)
    logs = integrand.log_density(u)
    top = logs.max(axis=0)
    weights = np.exp(logs - np.where(np.isfinite(top), top, 0)) * stretch
    total = weights.sum(axis=0)
    log_integral = top + np.log(total * (rule.high - rule.low) / (nodes - 1))
    weights /= total
    if rule.point.any():
        at = rule.point
        single = integrand.subset(at)
        u[:, at], weights[:, at] = rule.centre[at], 1 / nodes
        valid = single.prior.guarded(0.0)
        log_integral[at] = single.log_likelihood(rule.centre[at]) + valid
    return Table(rule, u, weights, np.fmax(log_integral, -np.inf))


def integrate(integrand: Integrand, data: Peaks) -> Iterator[tuple[np.ndarray, Table]]:
    """Tables that together cover every pair, each with the positions of its pairs."""
    rule, pairs = first_rule(integrand, data), np.arange(len(integrand))
    rows = max(integrand.problem.rows[integrand.individuals].mean(), 1)
    nodes = FIRST_NODES
    while len(pairs):
        again = []
        for part in parallel.slices(len(pairs), int(nodes * rows), 2**18):
            these = pairs[part]
            whole = len(these) == len(integrand)
            table = tabulate(integrand if whole else integrand.subset(these), rule[these], nodes)
            short = table.weights[[0, -1]] > TAIL * table.step
            # Rounding in u, and in a log density of great size, sets a floor on the error.
            noise = 1e-15 * (
                np.abs(table.rule.centre) / table.rule.scale + np.abs(table.log_integral)
            )
            coarse = np.abs(2 * table.weights[::2].sum(axis=0) - 1) > TOLERANCE + 10 * noise
            failed = (short.any(axis=0) | coarse) & ~table.rule.point & (nodes < MOST_NODES)
            failed &= noise < 1e-2
            reach = 3 * np.log2((nodes - 1) / (FIRST_NODES - 1) * 2)
            rule.low[these] -= reach * (short[0] & failed)
            rule.high[these] += reach * (short[1] & failed)
            again.append(these[failed])
            yield (these[~failed], table[~failed]) if failed.any() else (these, table)
        pairs, nodes = np.concatenate(again), 2 * nodes - 1
