"""Finds the guide of a `Standardised` posterior from the data, in NumPy.

Blocks are visited from the last to the first. Each takes a Newton step, with derivatives by finite
differences, on the log density of everything below it. Units of a level are independent given the
rest, so all of them move at once. Later blocks follow at z = ±1, which makes the objective a
variational bound on the marginal posterior: unlike the joint mode, it does not collapse to τ = 0.
"""

from itertools import combinations, product

import numpy as np

from hierarchy import ops, parallel
from hierarchy.data.likelihood import sum_within
from hierarchy.data.scope import Values
from hierarchy.description.entries import GROUP, INDIVIDUAL, SHARED
from hierarchy.errors import DataError, listing
from hierarchy.sampling import propriety
from hierarchy.sampling.space import Part, Space
from hierarchy.sampling.standardised import Block, Standardised, width_of

MAX_SWEEPS = 40
_FULL_HESSIAN = 40
_MULTIPLES = np.array([0, 1 / 4096, 1 / 256, 1 / 32, 1 / 8, 1 / 2, 1, 2, 6])


class Pilot:
    def __init__(self, posterior: Standardised, rng: np.random.Generator) -> None:
        self.posterior, self.rng, space = posterior, rng, posterior.space
        centre, spread = space.guess()
        spread = np.where(space.linear, np.nan_to_num(spread, nan=1.0), np.fmin(spread, 1.0))
        self.free: Values = {}
        self.steps: Values = {}
        self.linear: Values = {}
        for part in space.parts:
            for into, source in (
                (self.free, centre),
                (self.steps, spread / 2),
                (self.linear, space.linear),
            ):
                into[part.entry.name] = source[part.columns].reshape(part.shape)
        signs = rng.choice([-1.0, 1.0], space.size)
        self.shaken = posterior.scores(np.stack([signs, -signs])[:, None])
        self.still = posterior.scores(np.zeros(space.size))

    @ops.quietly
    def run(self) -> None:
        blocks = self.posterior.blocks
        for _ in range(MAX_SWEEPS):
            unsettled = [self._visit(position) for position in reversed(range(len(blocks)))]
            _, free, _ = self.posterior.walk(self.still)
            for name, u in free.items():
                self.free[name] = np.where(np.isfinite(u), u, self.free[name])
            if not any(unsettled):
                break
        self._check_possible()

    @ops.quietly
    def check_proper(self) -> None:
        """Looks for an improper posterior, on the guide's approximation to the density of γ."""
        posterior = self.posterior
        top = [entry for entry in posterior.model.latents if entry.level in (SHARED, GROUP)]
        space = Space(posterior.model, posterior.design, top)

        def height(points: np.ndarray) -> np.ndarray:
            fixed = {p.entry.name: points[:, p.columns].reshape(-1, *p.shape) for p in space.parts}
            values, _, terms = posterior.walk(self.still, fixed)
            terms += posterior.data_terms(values)
            return sum((term.sum(axis=-1) for _, term in terms), np.zeros(len(points)))

        def log_density(points: np.ndarray) -> np.ndarray:
            parts = parallel.slices(len(points), posterior.likelihood.width)
            return np.concatenate(parallel.each(height, [points[part] for part in parts]))

        if top:
            centre = np.concatenate([self.free[entry.name].ravel() for entry in top])
            propriety.probe(space, log_density, centre)

    def _check_possible(self) -> None:
        posterior = self.posterior
        if np.isfinite(posterior.log_density(np.zeros(posterior.space.size))):
            return
        each = posterior.likelihood.by_individual(posterior.walk(self.still)[0])
        labels = posterior.design.levels[INDIVIDUAL].labels[~np.isfinite(each)]
        raise DataError(
            f"No values of the unknowns were found that make the rows of {listing(labels) or 'the table'} "
            "possible. Check that each outcome lies where its distribution allows, and that each "
            "argument stays in range: a probability from 0 to 1, a spread above 0."
        )

    @staticmethod
    def _flat(parts: list[Part], source: Values) -> np.ndarray:
        return np.concatenate([source[p.entry.name].reshape(p.shape[0], -1) for p in parts], axis=1)

    def _objective(
        self, position: int, points: np.ndarray, nudges: np.ndarray | None, scores: list
    ) -> np.ndarray:
        """For each point and unit, the log density below the block and the block's own prior.

        `nudges` (points, the leaders' coordinates) moves the leaders, in their own steps.
        """
        posterior, block = self.posterior, self.posterior.blocks[position]
        earlier = self._before(block)

        def job(some: slice) -> np.ndarray:
            fixed, start = earlier | block.split(points[some]), 0
            for leader in block.leaders if nudges is not None else ():
                name, stop = leader.entry.name, start + width_of(leader)
                moves = nudges[some, start:stop].reshape(-1, 1, *leader.shape[1:])  # type: ignore[index]
                fixed[name], start = self.free[name] + self.steps[name] * moves, stop
            values, _, ((_, own), *terms) = posterior.walk(scores, fixed, first=position)
            below = np.zeros(own.shape[-2:])
            for site, term in terms + posterior.data_terms(values):
                if site.level is None or posterior.design.nests(site.level, block.level):
                    summed = sum_within(term, site, block.level)
                    below = below + (summed.mean(axis=0) if summed.ndim == 3 else summed)
            return np.stack([below, own])

        width = posterior.likelihood.width + posterior.space.size
        return np.concatenate(parallel.each(job, parallel.slices(len(points), width)), axis=1)

    def _visit(self, position: int) -> bool:
        """Moves a block and renews its guide. Returns whether it was still far from settled."""
        block = self.posterior.blocks[position]
        u, h = self._flat(block.parts, self.free), self._flat(block.parts, self.steps)
        linear = self._flat(block.parts, self.linear)
        stencil = _Stencil(block.width, sum(map(width_of, block.leaders)))
        offsets, nudges = stencil.points[:, None, : block.width], stencil.points[:, block.width :]
        for scores in (self.shaken, self.still):
            below, own = self._objective(position, u + h * offsets, nudges, scores)
            if np.isfinite(below[0]).all():
                break
        sound = np.isfinite(below + own).all(axis=0)
        gradient, curvature, coupling = stencil.derivatives(np.where(sound, below + own, 0))
        sizes, axes = np.linalg.eigh(curvature)
        sizes = np.maximum(
            np.abs(sizes), 1e-3 * np.minimum(np.abs(sizes).max(1, keepdims=True), 1) + 1e-9
        )
        inverse = (axes / sizes[:, None, :]) @ axes.swapaxes(1, 2)
        move = h * (inverse @ gradient[..., None])[..., 0]
        move = np.where(linear, move, np.clip(move, -2, 2))
        candidates = u + _MULTIPLES[:, None, None] * move
        if not sound.all():
            # Beside an impossible region there are no derivatives, so search at random.
            reach = 4.0 ** self.rng.integers(-2, 4, (40, *u.shape)) * np.where(linear, h, 0.25)
            wandering = u + ~sound[:, None] * reach * self.rng.standard_normal(reach.shape)
            candidates = np.concatenate([candidates, wandering])
        heights = np.fmax(self._objective(position, candidates, None, scores).sum(axis=0), -np.inf)
        best = candidates[heights.argmax(axis=0), np.arange(len(u))]

        if block.follows:
            self._guide_follower(block, u, h, stencil.derivatives(np.where(sound, below, 0)), best)
        else:
            block.factor = h[..., None] * axes / np.sqrt(np.maximum(sizes, 1e-2))[:, None, :]
            self._lead(block, best, h[..., None] * (inverse @ coupling))
        diagonal = np.diagonal(curvature, axis1=1, axis2=2)
        change = np.clip(np.nan_to_num(0.7 / np.sqrt(diagonal), nan=3.0), 0.01, 10)
        change = np.where(
            sound[:, None], change, np.where(np.isfinite(heights[0])[:, None], 0.3, 1)
        )
        steps = np.where(linear, h * change, np.minimum(h * change, 1.0))
        self.free |= block.split(best)
        self.steps |= block.split(np.maximum(steps, 1e-12 * np.abs(best)))
        gains = np.nan_to_num(heights.max(axis=0) - heights[0], nan=np.inf)
        resized = np.abs(np.log(steps / h)) > 1.2
        return bool(gains.mean() > 0.1 * block.width or gains.max() > 2 or resized.mean() > 0.05)

    def _guide_follower(
        self, block: Block, u: np.ndarray, h: np.ndarray, derivatives: tuple, best: np.ndarray
    ) -> None:
        gradient, curvature, coupling = derivatives
        # Where the data give a slope but no curvature, this keeps their estimate within reach.
        precision = np.maximum(
            np.diagonal(curvature, axis1=1, axis2=2), np.minimum(np.abs(gradient) / 8, 0.1)
        )
        block.precision = precision / h**2
        self._lead(block, block.precision * u + gradient / h, coupling / h[..., None])
        values, free, _ = self.posterior.walk(self.still, self._before(block))
        (part,) = block.parts
        placed = free[part.entry.name].reshape(u.shape)
        # Far from the peak a parabola misleads. There the guide is moved to the best point found.
        astray = np.abs(placed - best) > 3 * h
        if astray.any():
            spread = self.posterior.prior_spread(block, values)
            block.centre += np.where(astray, (best - placed) * (block.precision + spread**-2), 0)

    def _before(self, block: Block) -> Values:
        blocks = self.posterior.blocks
        position = next(at for at, other in enumerate(blocks) if other is block)
        return {p.entry.name: self.free[p.entry.name] for b in blocks[:position] for p in b.parts}

    def _lead(self, block: Block, centre: np.ndarray, slopes: np.ndarray) -> None:
        """Sets the centre at the leaders' present values, and its slopes, given per leader's step."""
        block.centre, block.slopes, start = centre.copy(), [], 0
        for leader in block.leaders:
            units, stop = block.site.units(leader.entry.level), start + width_of(leader)
            steps, at = (
                self._flat([leader], source)[units, None, :] for source in (self.steps, self.free)
            )
            block.slopes.append(slopes[..., start:stop] / steps)
            block.centre -= (block.slopes[-1] * at).sum(axis=-1)
            start = stop


class _Stencil:
    """Points, in steps, for the derivatives along a block's coordinates and across its leaders'."""

    def __init__(self, width: int, leaders: int) -> None:
        self.width, self.size = width, width + leaders
        within = combinations(range(width), 2) if width <= _FULL_HESSIAN else ()
        across = product(range(width), range(width, self.size)) if width * leaders <= 800 else ()
        self.pairs = np.array([*within, *across], int).reshape(-1, 2)
        axes = np.eye(self.size)
        forward = np.concatenate([axes, axes[self.pairs].sum(axis=1)])
        self.points = np.concatenate([np.zeros((1, self.size)), forward, -forward])

    def derivatives(self, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each unit: the gradient, minus the Hessian, and the cross derivatives with leaders."""
        forward, backward = np.split(heights[1:] - heights[0], 2)
        bend, width = forward + backward, self.width
        second = np.zeros((heights.shape[1], width, self.size))
        first, other = self.pairs.T
        second[:, first, other] = ((bend[self.size :] - bend[first] - bend[other]) / 2).T
        own = second[..., :width]
        own = own + own.swapaxes(1, 2) + bend[:width].T[..., None] * np.eye(width)
        return ((forward - backward)[:width] / 2).T, -own, second[..., width:]
