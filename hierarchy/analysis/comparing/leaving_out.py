"""log p(x_k | the other individuals), with θ_k integrated out."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from hierarchy import ops, parallel
from hierarchy.analysis.comparing.marginals import sampled_marginals
from hierarchy.analysis.finding import doubts_of, method_of
from hierarchy.analysis.posterior_draws import spaced_draws
from hierarchy.data.subsets import withheld
from hierarchy.description.entries import INDIVIDUAL
from hierarchy.errors import listing
from hierarchy.fitting import fit_design
from hierarchy.results.diagnostics import MAX_PARETO_K
from hierarchy.results.fit import Fit

FEWEST_SMOOTHED, MOST_SMOOTHED = 20, 1000
MOST_REFITS = 10
_PAIRS = 30_000_000
_FEWEST_DRAWS = 32


@dataclass(frozen=True, eq=False)
class Predictions:
    """An element for each individual."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    """NaN where no weights were smoothed."""
    error: float = 0.0
    """The numerical standard error of the sum, where θ was integrated out by simulation."""
    refits: int = 0
    doubts: tuple[str, ...] = ()


def needs_folds(fit: Fit) -> bool:
    """Whether reweighting its draws of γ cannot stand in for leaving an individual out."""
    return bool(fit.model.gamma) and (not fit.integrator or fit.method == "empirical")


@ops.quietly
def by_reweighting(fit: Fit, rng: np.random.Generator) -> Predictions:
    """ArviZ's PSIS-LOO on the marginal likelihoods, and a refit where its weights fail."""
    everyone = np.arange(fit.design.size(INDIVIDUAL))
    pareto_k = np.full(len(everyone), np.nan)
    if not fit.model.gamma:
        elpd, variance = _predictive(fit, fit, everyone, rng)
        return Predictions(elpd, pareto_k, float(np.sqrt(variance.sum())))
    elpd, smoothed = np.empty(len(everyone)), everyone
    if len(everyone) > MOST_SMOOTHED:
        elpd, sway = _roughly(fit, everyone)
        smoothed = _swaying(sway)
    elpd[smoothed], pareto_k[smoothed] = _smoothed(fit, smoothed)
    worst = np.argsort(-np.nan_to_num(pareto_k, nan=-np.inf))
    failed = worst[pareto_k[worst] > MAX_PARETO_K]
    doubts: list[str] = []
    for individual in failed[:MOST_REFITS, None]:
        again = refitted(fit, individual, rng)
        elpd[individual], pareto_k[individual] = _predictive(fit, again, individual, rng)[0], np.nan
        doubts += [f"In a refit: {doubt}" for doubt in doubts_of(again)]
    if len(left := failed[MOST_REFITS:]):
        doubts.append(
            f"Pareto k is above {MAX_PARETO_K} for {len(left)} individuals "
            f"({listing(fit.design.individuals.labels[left])}). Pass folds= to refit instead."
        )
    return Predictions(elpd, pareto_k, 0.0, len(failed) - len(left), tuple(doubts[-2:]))


def _swaying(sway: np.ndarray) -> np.ndarray:
    """Who needs smoothing, by the range of each individual's log weights.

    It changes nothing where all the weights lie within a factor of e.
    """
    count = np.clip((sway > 1).sum(), FEWEST_SMOOTHED, MOST_SMOOTHED)
    return np.sort(np.argsort(-sway)[:count])


def _plain(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From log m (draws, individuals): elpd by unsmoothed weights, and the range of their logs."""
    least = logs.min(axis=0)
    sway = np.nan_to_num(logs.max(axis=0) - least, nan=np.inf)
    return least - np.log(np.exp(least - logs).mean(axis=0)), sway


def _roughly(fit: Fit, everyone: np.ndarray) -> np.ndarray:
    """`_plain` on few draws. Among very many individuals, most hardly sway γ."""
    assert fit.integrator
    count = int(np.clip(_PAIRS // len(everyone), _FEWEST_DRAWS, 1000))
    gamma = parallel.some(fit.gamma, spaced_draws(fit, count))
    parts = parallel.slices(len(everyone), count, 2**20)
    return np.hstack([_plain(fit.integrator.pointwise(gamma, everyone[part])) for part in parts])


def _smoothed(fit: Fit, individuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats

    assert fit.integrator
    logs = fit.integrator.pointwise(fit.gamma, individuals)
    total = logs.sum(axis=1).reshape(fit.settings["chains"], -1)
    efficiency = float(np.fmin(array_stats.ess(total, method="mean") / total.size, 1))
    (elpd, sway), pareto_k = _plain(logs), np.full(len(individuals), np.nan)
    # An individual with no rows has the same likelihood at every draw, but for rounding.
    for at in (at for at in _swaying(sway) if sway[at] > 1e-9):
        # ArviZ refuses a tail of under five draws, or a level one, as a discrete γ gives.
        with suppress(ValueError):
            log_weights, k = array_stats.psislw(logs[:, at], r_eff=efficiency)
            elpd[at] = special.logsumexp(log_weights + logs[:, at])
            pareto_k[at] = np.inf if np.isnan(k) else k
    return elpd, pareto_k


@ops.quietly
def by_folds(fit: Fit, folds: np.ndarray, rng: np.random.Generator) -> Predictions:
    """Refits without each fold. `folds` holds each individual's."""
    if not fit.model.gamma:
        return by_reweighting(fit, rng)
    elpd, variance = np.zeros((2, len(folds)))
    doubts: list[str] = []
    for fold in np.unique(folds):
        members = np.flatnonzero(folds == fold)
        again = refitted(fit, members, rng)
        elpd[members], variance[members] = _predictive(fit, again, members, rng)
        doubts += [f"In a refit: {doubt}" for doubt in doubts_of(again)]
    error, refits = float(np.sqrt(variance.sum())), len(np.unique(folds))
    return Predictions(elpd, np.full(len(folds), np.nan), error, refits, tuple(doubts[:1]))


def refitted(fit: Fit, without: np.ndarray, rng: np.random.Generator) -> Fit:
    """The design keeps its shape, so that a compiled model serves every refit."""
    quickest = fit.integrator and fit.method != "empirical"
    return fit_design(
        fit.model,
        withheld(fit.design, without),
        method="auto" if quickest else method_of(fit),
        draws=fit.settings["draws"],
        chains=fit.settings["chains"],
        seed=rng,
        stored_values=0,
    )


def _predictive(
    fit: Fit, trained: Fit, individuals: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The log of m(x_k | γ) averaged over another fit's γ, and the variance of that figure."""
    if not fit.integrator:
        return sampled_marginals(fit, trained.gamma, individuals, rng)
    count = min(parallel.draw_count(trained.gamma), max(_PAIRS // len(individuals), _FEWEST_DRAWS))
    gamma = parallel.some(trained.gamma, spaced_draws(trained, count))
    parts = parallel.slices(len(individuals), count, 2**21)
    sums = [
        special.logsumexp(fit.integrator.pointwise(gamma, individuals[p]), axis=0) for p in parts
    ]
    return np.concatenate(sums) - np.log(count), np.zeros(len(individuals))
