"""mean(q), sd(q) and median(q): the moments of an individual's quantity under Q, given γ.

They describe the population that individuals are drawn from, not the individuals in the sample.
Where Q depends on covariates, it is mixed over the group's own individuals' values of them.
"""

from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np
from scipy import special

from hierarchy import ops, parallel
from hierarchy.data.design import Design, distinct
from hierarchy.data.merging import inputs, placeholders
from hierarchy.data.scope import Scope, Site, Values
from hierarchy.description.entries import GROUP, INDIVIDUAL, OBSERVED, Entry
from hierarchy.description.model import Model
from hierarchy.description.nodes import Index, Name, Node
from hierarchy.description.shapes import Shapes
from hierarchy.errors import ModelError
from hierarchy.laws import TABLE, Law
from hierarchy.laws.bounded import BELOW_ONE, Dirichlet
from hierarchy.laws.positive import SMALLEST, Gamma
from hierarchy.laws.real import Normal
from hierarchy.laws.supports import OpenUnit, Positive
from hierarchy.laws.values import Value
from hierarchy.laws.wrappers import invert
from hierarchy.results import beliefs

_NODES, _FINE_NODES = 61, 3001
_MANY_CONTEXTS = 128
_EXACT_VALUES = 20_000_000


@cache
def _normal_scores(dimensions: int, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (nodes, dimensions) and weights for an expectation over standard normal scores."""
    if not dimensions:
        return np.zeros((1, 1)), np.ones(1)
    if dimensions == 1:
        count = _FINE_NODES if fine else _NODES
        return beliefs.scores(count)[:, None], beliefs.score_weights(count)
    from scipy.stats import qmc

    # Mirrored and whitened, these points are exact for the moments of anything linear.
    half = special.ndtri(
        qmc.Sobol(dimensions, rng=0).random(max(256, 2 ** (8 * dimensions).bit_length()))
    )
    scores = np.concatenate([half, -half])
    scores = scores @ np.linalg.inv(np.linalg.cholesky(scores.T @ scores / len(scores))).T
    return scores, np.full(len(scores), 1 / len(scores))


def _has_quantiles(entry: Entry) -> bool:
    return entry.distribution.compile_free and entry.distribution.name != "Categorical"


def _at_scores(law: Law, scores: np.ndarray) -> np.ndarray:
    if isinstance(law, Normal):
        return law.centre + law.scale.value * scores
    if isinstance(law, Dirichlet):
        parts = np.maximum(Gamma(alpha=law.a, beta=1.0).ppf(special.ndtr(scores)), 1e-300)
        return parts / parts.sum(axis=-1, keepdims=True)
    quantiles = law.ppf(special.ndtr(scores))
    # A quantile that rounds onto the edge of the support would have no logarithm or logit.
    if isinstance(law.support, OpenUnit | Positive):
        return np.clip(
            quantiles, SMALLEST, BELOW_ONE if isinstance(law.support, OpenUnit) else None
        )
    return quantiles


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis, interpolating between nodes."""
    if np.all(weights == weights[0]):
        return np.median(values, axis=0)
    order = np.argsort(values, axis=0)
    values, weights = np.take_along_axis(values, order, 0), weights[order]
    middles = np.cumsum(weights, axis=0) - weights / 2
    above = np.clip((middles < 0.5).sum(axis=0, keepdims=True), 1, len(values) - 1)
    (low, high), (x0, x1) = (
        [np.take_along_axis(array, at, 0)[0] for at in (above - 1, above)]
        for array in (middles, values)
    )
    return x0 + (x1 - x0) * np.clip((0.5 - low) / (high - low), 0, 1)


def _divergent(x: np.ndarray, power: int) -> np.ndarray:
    """Each tail's part of a moment of x, if infinite, or else 0. The first axis is the even grid.

    A sum on a grid is always finite. The integral is not if its terms are still growing at the
    grid's end, without the bend toward a peak that those of a log-normal have.
    """
    unit, middle = (len(x) - 1) // 15, len(x) // 2
    scores = np.array([1.0, 5.5, 6.5, 7.5])
    total = np.zeros(x.shape[1:])
    for side in (-1, 1):
        gaps = x[middle + side * (scores * unit).astype(int)] - x[middle]
        near, a, b, c = (power * np.log(np.abs(gaps)).T - scores**2 / 2).T
        grows = (c > b) & (b > a) & (c - 2 * b + a > -0.3) & (c > near)
        total += np.where(grows, np.inf * gaps[-1] ** power, 0)
    return total


class PopulationOf:
    """One quantity of an individual."""

    def __init__(self, model: Model, design: Design, node: Node) -> None:
        self.model, self.design, self.node = model, design, node
        if model.level_of([node]) != INDIVIDUAL:
            valid = [
                e.name for e in model.entries.values() if e.level == INDIVIDUAL and not e.hidden
            ]
            raise ModelError(
                f'mean(), sd() and median() take a quantity of an individual, not "{node}". '
                f"Those are: {', '.join(valid) or 'none'}."
            )
        resolved = model.resolved(node)
        self.direct: Entry | None = None
        """The unknown that the quantity is, if its moments given the others are closed-form."""
        roots = [node]
        self._key: Node | None = None
        """Which element of `direct` the quantity is."""
        if isinstance(resolved, Index) and isinstance(base := model.resolved(resolved.base), Name):
            vector, (key, *_) = model.entries[base.id], resolved.keys
            if vector in model.theta and vector.ndim == 1 and not isinstance(key, Name):
                resolved, self._key = base, key
        if isinstance(resolved, Name) and model.entries.get(resolved.id) in model.theta:
            entry = model.entries[resolved.id]
            dist = entry.marginal or entry.distribution
            if dist.name in TABLE and dist.name != "Categorical":
                self.direct, roots = entry, dist.nodes()
        needed = set(model.unknowns(roots))
        for entry in reversed(model.theta):
            needed |= model.unknowns(entry.nodes) if entry.name in needed else set()
        self.sources = [entry for entry in model.theta if entry.name in needed]
        """The unknowns that are integrated over numerically."""
        self.ndim = len(Shapes(model.entries, model.coords).of(node))
        self.nodes = [*roots, *(n for entry in self.sources for n in entry.nodes)]
        if any(
            len(design.varies(x, INDIVIDUAL)) for x in self._inputs(Site.of(design, OBSERVED), True)
        ):
            raise ModelError(
                f'"{node}" varies within an individual, so it has no population value.'
            )

    def _inputs(self, site: Site, direct_columns: bool = False) -> list[np.ndarray]:
        if direct_columns:
            return inputs(self.model, site, [self.node], skip=self.model.entries)
        return inputs(self.model, site, self.nodes, skip=[entry.name for entry in self.sources])

    @ops.quietly
    def statistic(self, name: str, gamma: Values, group: int) -> np.ndarray:
        """Its mean, sd or median in one group, with the axes (draws, *event)."""
        everyone = Site.of(self.design, INDIVIDUAL)
        members = everyone.subset(np.flatnonzero(self.design.parent(GROUP) == group))
        context, first = distinct(self._inputs(members), len(members))
        shares = np.bincount(context) / len(context)
        draws = parallel.draw_count(gamma)
        width = len(first) * (64 if self.sources or name == "median" else 1)
        if len(first) <= _MANY_CONTEXTS or draws * width <= _EXACT_VALUES:
            return self._over(name, gamma, members.subset(first), shares)
        # Evenly spaced individuals show how the statistic moves with γ. All of them fix its level.
        spaced = first[np.searchsorted(np.cumsum(shares), (np.arange(64) + 0.5) / 64)]
        rough = self._over(name, gamma, members.subset(spaced), np.full(64, 1 / 64))
        anchors = np.linspace(0, draws - 1, np.clip(_EXACT_VALUES // width, 1, 32)).astype(int)
        exact = self._over(name, parallel.some(gamma, anchors), members.subset(first), shares)
        return rough + (exact - rough[anchors]).mean(axis=0)

    def _over(self, name: str, gamma: Values, site: Site, shares: np.ndarray) -> np.ndarray:
        compute: Callable = self._closed_form if self.direct else self._integrated
        width = len(site) * (1, 64, 512)[min(len(self.sources), 2)]
        parts = parallel.slices(parallel.draw_count(gamma), width, 2**18)
        found = np.concatenate(
            parallel.each(
                lambda part: compute(name, parallel.some(gamma, part), site, shares), parts
            )
        )
        if not (self.direct and self._key):
            return found
        labels = self.design.coords[self.direct.dims[0]]
        return Scope(self.model, site, {}).element(Value(found, 1), self._key, labels).value

    def _at_nodes(self, gamma: Values, site: Site, fine: bool) -> tuple[Values, np.ndarray]:
        """The sources, with the axes (nodes, draws, individuals, *event), and their weights."""
        events = [self.design.event_shape(entry) for entry in self.sources]
        drawn = not all(map(_has_quantiles, self.sources))
        scores, weights = _normal_scores(max(sum(map(prod, events)), 2 * drawn), fine)
        local: Values = {}
        for entry, event in zip(self.sources, events, strict=True):
            law = Scope(self.model, site, gamma, local).law(entry)
            these, scores = scores[:, : prod(event)], scores[:, prod(event) :]
            shape = (len(weights), parallel.draw_count(gamma), len(site), *event)
            if not law.proper:
                local[entry.name] = np.full(shape, np.nan)
            elif _has_quantiles(entry):
                local[entry.name] = _at_scores(law, these.reshape(-1, 1, 1, *event))
            else:
                local[entry.name] = law.draw(np.random.default_rng(len(local)), shape)
        return local, weights

    def _closed_form(self, name: str, gamma: Values, site: Site, shares: np.ndarray) -> np.ndarray:
        assert self.direct
        dist, own = self.direct.distribution, {entry.name for entry in self.sources}
        centre = [node for key, node in dist.arguments if key == "mu"]
        central = name == "mean" or (name == "median" and len(site) == 1)
        if central and dist.name == "Normal" and not own & self.model.unknowns(centre):
            # Only the spread is integrated over, and the centre does not depend on it.
            stand_ins = placeholders(self.model, self.design)
            local, weights = {source: stand_ins[source] for source in own}, np.ones(1)
        else:
            local, weights = self._at_nodes(gamma, site, fine=False)
        law = Scope(self.model, site, gamma, local).law(self.direct, self.direct.marginal)
        event = self.design.event_shape(self.direct)
        shape = (len(weights), parallel.draw_count(gamma), len(site), *event)
        if not law.proper:
            return np.full((shape[1], *event), np.nan)

        def mixed(x: np.ndarray) -> np.ndarray:
            both = np.outer(weights, shares)
            return np.einsum("ndc...,nc->d...", np.broadcast_to(x, shape), both)[:, None]

        single = len(site) * len(weights) == 1
        if name == "median" and single:
            return mixed(law.ppf(0.5))[:, 0]
        mean = mixed(law.mean())
        if name == "mean":
            return mean[:, 0]
        squares = law.sd() ** 2 + (0 if single else (law.mean() - mean) ** 2)
        # SciPy gives no sd where there is no mean. The mean square about any centre is infinite.
        sd = np.where(np.isfinite(mean), np.sqrt(mixed(squares)), np.inf)
        if name == "sd":
            if len(weights) == _NODES:
                sd += np.abs(_divergent(np.broadcast_to(squares, shape), 1)).sum(1, keepdims=True)
            return sd[:, 0]

        def cdf(x: np.ndarray) -> np.ndarray:
            return mixed(law.cdf(x))

        if np.isfinite(sd).all() and not law.support.discrete:
            return beliefs.solve(cdf, 0.5, mean, sd, (mean - sd, mean + sd))[:, 0]
        medians = np.broadcast_to(law.ppf(0.5), shape)
        low, high = medians.min(axis=(0, 2))[:, None], medians.max(axis=(0, 2))[:, None]
        return invert(cdf, 0.5, low, high, steps=24)[:, 0]

    def _integrated(
        self, name: str, gamma: Values, site: Site, shares: np.ndarray, fine: bool = False
    ) -> np.ndarray:
        draws = parallel.draw_count(gamma)
        local, weights = self._at_nodes(gamma, site, fine)
        x = Scope(self.model, site, gamma, local)(self.node).value
        x = np.broadcast_to(x, (len(weights), draws, len(site), *x.shape[x.ndim - self.ndim :]))

        def average(values: np.ndarray, w: np.ndarray = weights) -> np.ndarray:
            return np.einsum("dc...,c->d...", np.tensordot(w, values, 1), shares)

        mean = average(x)
        sd = np.sqrt(average((x - mean[:, None]) ** 2))
        if name == "median":
            pooled = np.moveaxis(x, 2, 1).reshape(-1, *mean.shape)
            result = _weighted_median(pooled, np.outer(weights, shares).ravel())
        else:
            result = mean if name == "mean" else sd
            if len(weights) in (_NODES, _FINE_NODES):
                result = result + _divergent(x, 1 if name == "mean" else 2).sum(axis=1)
        if len(weights) == _NODES:
            # Every other node gives the same mean only if the grid resolves the quantity.
            coarse = average(x[::2], weights[::2] / weights[::2].sum())
            unresolved = (np.abs(coarse - mean) > 1e-3 * sd + 1e-12 * np.abs(mean)).reshape(
                draws, -1
            )
            redo = np.flatnonzero(unresolved.any(axis=1))
            for part in parallel.slices(len(redo), _FINE_NODES * len(site), 2**19):
                some = parallel.some(gamma, redo[part])
                result[redo[part]] = self._integrated(name, some, site, shares, fine=True)
        return result
