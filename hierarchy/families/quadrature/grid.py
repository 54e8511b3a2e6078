"""One even grid for many draws of γ and many individuals with the same Q.

Where the likelihood is free of γ, the marginals of all pairs are the matrix product of the
likelihoods and Q on the grid. A pair is accepted only if the grid resolves both, the rule agrees
with itself on every other node, and what lies beyond the grid is negligible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierarchy import parallel
from hierarchy.data.scope import Values
from hierarchy.families.quadrature.adaptive import TOLERANCE
from hierarchy.families.quadrature.integrand import Integrand, Problem
from hierarchy.families.quadrature.peaks import Peaks

_STEPS_PER_WIDTH = 1.25
_BEYOND = 1e-7
_FINER = 8
PAIRS_AT_ONCE = 2**17
_BINS = 2048
_REJECTION_ROUNDS = 12


@dataclass(frozen=True)
class Grid:
    prior: Integrand
    """One individual, at each draw."""
    data: Integrand
    """Each individual, at one draw."""
    peaks: Peaks
    u: np.ndarray

    @classmethod
    def covering(
        cls, problem: Problem, gamma: Values, individuals: np.ndarray, peaks: Peaks
    ) -> "Grid | None":
        """A grid that suits most of these pairs, or None if it would cost more than it saves."""
        draws, count = parallel.draw_count(gamma), len(individuals)
        most = min(4096, 100 * count, 25 * draws)
        prior = Integrand(problem, gamma, np.arange(draws), np.full(draws, individuals[0]))
        centre, spread = prior.guess()
        usable, peaked = np.isfinite(centre) & (spread > 0), np.isfinite(peaks.width)
        if draws * count < 2000 or not usable.any() or not peaked.any():
            return None
        centre, spread, typical = centre[usable], spread[usable], np.median(spread[usable])
        margin = 12 * peaks.width[peaked] + (0 if peaked.all() else 8 * typical)
        low = max(np.quantile(centre - 8 * spread, 0.005), (peaks.centre[peaked] - margin).min())
        high = min(np.quantile(centre + 8 * spread, 0.995), (peaks.centre[peaked] + margin).max())
        narrow = np.quantile(peaks.width[peaked], 0.01, method="lower")
        nodes = (
            (high - low) * _STEPS_PER_WIDTH * np.hypot(1 / narrow, 1 / np.quantile(spread, 0.002))
        )
        if not (high > low and (high - low) * _STEPS_PER_WIDTH / narrow < most):
            return None
        # Very narrow draws of Q would make the grid dear for all the others.
        nodes = min(nodes, most, max(512, 2 * (high - low) / narrow))
        data = Integrand(problem, gamma, np.zeros(count, int), individuals)
        return cls(prior, data, peaks, np.linspace(low, high, 2 * int(max(nodes * 0.6, 16))))

    @property
    def step(self) -> float:
        return float(self.u[1] - self.u[0])

    @cached_property
    def _likelihoods(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each likelihood over its peak, that peak's log, and a bound beyond the grid."""
        logs = self._log_likelihoods(self.u)
        top = logs.max(axis=1)
        inside = (self.peaks.centre > self.u[0]) & (self.peaks.centre < self.u[-1])
        beyond = np.maximum(logs[:, 0], logs[:, -1])
        beyond = np.where(inside & np.isfinite(self.peaks.width), beyond, self.peaks.height + 1)
        resolved = self.peaks.width >= _STEPS_PER_WIDTH * self.step
        return _scaled(logs - top[:, None]), top, np.where(resolved, np.exp(beyond - top), np.nan)

    def _log_likelihoods(self, u: np.ndarray, which: slice = slice(None)) -> np.ndarray:
        data = self.data.subset(which)
        width = len(u) * int(max(data.problem.rows[data.individuals].mean(), 1))
        parts = parallel.slices(len(data), width, 2**18)
        return np.concatenate([data.subset(part).log_likelihood(u[:, None]).T for part in parts])

    def log_marginals(self, draws: slice) -> np.ndarray:
        """(individuals, draws), and NaN for each pair that the grid cannot vouch for."""
        likelihoods, top, beyond = self._likelihoods
        prior = self.prior.subset(draws)
        logs = np.broadcast_to(prior.log_prior(self.u[:, None]), (len(self.u), len(prior)))
        mass = _scaled(logs + np.log(self.step))
        outside = np.abs(1 - mass.sum(axis=0)) + 1e-14
        outside[~(prior.guess()[1] >= _STEPS_PER_WIDTH * self.step)] = np.nan
        even, odd = (np.ascontiguousarray(likelihoods[:, at::2]) @ mass[at::2] for at in (0, 1))
        total = even + odd
        even -= odd
        error = np.abs(even, out=even)
        error += np.outer(beyond * (TOLERANCE / _BEYOND), outside) + 1e-100
        doubtful = ~(error <= TOLERANCE * total)
        total = np.log(total, out=total)
        total += top[:, None]
        total[doubtful] = np.nan
        return total

    def draw(self, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """u for the wanted pairs (individuals, draws), by rejection; NaN for any still rejected.

        Each individual's proposal is its likelihood times the greatest Q over all draws, held
        constant across cells that are under a tenth of a standard deviation wide.
        """
        used = np.flatnonzero(wanted.any(axis=0))
        u = np.full(wanted.shape, np.nan)
        if not len(used):
            return u
        prior, step = self.prior.subset(used), self.step / _FINER
        parts = parallel.slices(len(used), len(self.u))
        ceiling = np.max([prior.subset(p).log_prior(self.u[:, None]).max(axis=1) for p in parts], 0)
        edges = self.u[0] + step * np.arange((len(self.u) - 1) * _FINER + 1)
        ceiling = np.interp(edges, self.u, np.maximum(ceiling, -1e6))
        # Between nodes, log Q can rise above its chord by about an eighth of its curvature.
        ceiling = (
            np.maximum(ceiling[1:], ceiling[:-1]) + (self.step / prior.guess()[1].min()) ** 2 / 4
        )

        def job(part: slice, generator: np.random.Generator) -> None:
            logs = self._log_likelihoods(edges[1:] - step / 2, part) + ceiling
            cumulative = np.cumsum(_scaled(logs - logs.max(axis=1, keepdims=True)), axis=1)
            cumulative = np.nan_to_num(cumulative / cumulative[:, -1:])
            search = _searcher((cumulative + np.arange(len(logs))[:, None]).ravel(), len(logs))

            def tried(individual: np.ndarray, prior: Integrand) -> np.ndarray:
                shape = np.broadcast_shapes(individual.shape, (len(prior),))
                rung, proposed, chance = generator.random((3, *shape))
                cell = search(np.add(rung, individual, out=rung))
                cell -= individual * len(ceiling)
                proposed += cell
                proposed *= step
                proposed += edges[0]
                bar = np.log(chance, out=chance) + ceiling.take(cell, mode="clip")
                return np.where(bar < prior.log_prior(proposed), proposed, np.nan)

            # The first round takes every pair at once, which needs no gathering of γ.
            found = np.where(wanted[part], tried(np.arange(len(logs))[:, None], self.prior), np.inf)
            left = np.flatnonzero(np.isnan(found))
            for _ in range(_REJECTION_ROUNDS):
                if len(left) < 3:
                    break
                individual, draw = np.divmod(left, found.shape[1])
                again = tried(individual, self.prior.subset(draw))
                found.put(left, again)
                left = left[np.isnan(again)]
            np.copyto(u[part], found, where=wanted[part])

        parts = parallel.slices(len(wanted), wanted.shape[1], PAIRS_AT_ONCE)
        parallel.each_seeded(job, parts, rng)
        return u


def _searcher(ladder: np.ndarray, top: int) -> Callable[[np.ndarray], np.ndarray]:
    """`np.searchsorted` for values below `top`, through a table that settles most at a glance."""
    table = np.cumsum(np.bincount((ladder * _BINS).astype(np.intp) + 1, minlength=top * _BINS + 2))
    table = np.where(np.diff(table) > 0, -1, table[:-1])

    def search(values: np.ndarray) -> np.ndarray:
        bins = (values * _BINS).astype(np.intp)
        places = table.take(bins)
        unsure = np.flatnonzero(places < 0)
        places.put(unsure, np.searchsorted(ladder, values.take(unsure)))
        return places

    return search


def _scaled(logs: np.ndarray) -> np.ndarray:
    """exp, kept clear of the subnormal numbers that slow a matrix product a hundredfold."""
    return np.exp(np.maximum(logs, -300.0))
