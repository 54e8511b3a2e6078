"""NUTS on all the unknowns, with the tending done for the user."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hierarchy import ops, parallel
from hierarchy.description.entries import GROUP, SHARED
from hierarchy.errors import ModelError, choices
from hierarchy.methods.method import Job, Method
from hierarchy.results.diagnostics import MIN_ESS, Diagnostics, judge
from hierarchy.results.fit import Fit
from hierarchy.sampling import propriety
from hierarchy.sampling.pilot import Pilot
from hierarchy.sampling.space import Space
from hierarchy.sampling.standardised import Standardised

SAMPLERS = ("nutpie", "pymc", "numpyro", "blackjax")

WORK_BUDGET = 3e10
"""No further run starts if leapfrog steps × rows would pass this: about five minutes on two cores."""


@dataclass(frozen=True)
class _Attempt:
    tune: int
    target_accept: float
    thinning: int = 1
    low_rank: bool = False
    non_centred: bool = False


@dataclass(frozen=True)
class _Run:
    values: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    verdict: Diagnostics

    @property
    def badness(self) -> tuple[bool, float]:
        figures = self.verdict.figures
        ess = min(figures["ess_bulk"], figures["ess_tail"])
        return not self.verdict.ok, figures["divergences"] + 5 * MIN_ESS / max(ess, 1)


@dataclass(frozen=True)
class Nuts(Method):
    """The No-U-Turn sampler.

    Attributes:
        sampler: "nutpie", or another of PyMC's back ends: "pymc", "numpyro" or "blackjax".
        target_accept: the first run's target acceptance rate.
        tune: the first run's number of tuning steps.
        runs: at most this many runs are made, each more careful, until the checks pass.
    """

    name = "nuts"
    sampler: str = "nutpie"
    target_accept: float = 0.8
    tune: int = 150
    runs: int = 4

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise ModelError(
                f'There is no sampler "{self.sampler}". {choices(self.sampler, SAMPLERS)}'
            )
        if not (0 < self.target_accept < 1 and self.tune >= 20 and self.runs >= 1):
            raise ModelError("Nuts needs target_accept between 0 and 1, tune ≥ 20 and runs ≥ 1.")

    def obstacle(self, job: Job) -> str | None:
        parts = Space(job.model, job.design, job.model.latents).parts
        if discrete := [part.entry.name for part in parts if part.support.discrete]:
            return f'{", ".join(discrete)} is discrete, and so has no gradient. Use "gibbs"'
        return None if parts else 'nothing in it is unknown. Use "exact"'

    def run(self, job: Job) -> Fit:
        job.check_size(individuals=True)
        job.check_proper()
        posterior = Standardised(job.model, job.design)
        if posterior.applies:
            pilot = Pilot(posterior, job.rng())
            pilot.run()
            if not job.model.proper and not job.probed:
                _probe(posterior, pilot)
        # nutpie adapts far sooner than the others, and a standardised posterior needs little of it.
        quick = posterior.applies and self.sampler == "nutpie"
        attempt: _Attempt | None = _Attempt(
            self.tune if quick else max(self.tune, 1000), self.target_accept
        )
        tried: list[tuple[_Run, _Attempt]] = []
        while attempt and len(tried) < self.runs:
            tried.append((self._sample(job, posterior, attempt, len(tried)), attempt))
            attempt = _more_careful(job, posterior, *tried[-1], len(tried))
        run, used = min(tried, key=lambda pair: pair[0].badness)
        verdict = run.verdict
        if len(tried) > 1:
            verdict = verdict.noting(
                f"NUTS ran {len(tried)} times. The run that is kept has a target acceptance of "
                f"{used.target_accept:g} and keeps one draw in {used.thinning}."
            )
        if not job.model.proper:
            verdict = verdict.noting(propriety.NOT_PROVED)
        return self.result(job, run.values, verdict, sample_stats=run.stats, used=vars(used))

    @ops.quietly
    def _sample(self, job: Job, posterior: Standardised, attempt: _Attempt, number: int) -> _Run:
        from hierarchy.backend import nuts

        options: dict[str, Any] = {
            "chains": job.chains,
            "draws": job.draws * attempt.thinning,
            "tune": attempt.tune,
            "seed": int(job.rng(2 + number).integers(2**31)),
            "target_accept": attempt.target_accept,
            "low_rank": attempt.low_rank,
            "sampler": self.sampler,
        }
        kept = slice(None, None, attempt.thinning)
        if posterior.applies:
            if attempt.non_centred:
                posterior.loosen()
            z, stats = nuts.standardised(posterior, **options)
            values = posterior.values_at(z[:, kept].reshape(job.chains * job.draws, -1))
        else:
            values, stats = nuts.as_built(job.model, job.design, **options)
            values = {name: x[kept] for name, x in values.items()}
        divergences = int(stats["diverging"].sum())
        # A divergence between two kept draws still shows in what is kept.
        diverged = stats["diverging"].reshape(job.chains, job.draws, -1).any(axis=2)
        stats = {name: x[:, kept] for name, x in stats.items()} | {"diverging": diverged}
        by_chain = {name: x.reshape(job.chains, job.draws, -1) for name, x in values.items()}
        top = {n: x for n, x in by_chain.items() if job.model.entries[n].level in (SHARED, GROUP)}
        rest = {name: x for name, x in by_chain.items() if name not in top}
        return _Run(values, stats, judge(top, rest, divergences=divergences))


def _more_careful(
    job: Job, posterior: Standardised, run: _Run, last: _Attempt, count: int
) -> _Attempt | None:
    """What an expert would try next, or None if the run passed or the budget is spent."""
    figures = run.verdict.figures
    total, ess = job.chains * job.draws, min(figures["ess_bulk"], figures["ess_tail"])
    diverged = figures["divergences"] > 0
    if run.verdict.ok or (total < 2 * MIN_ESS and not diverged):
        return None
    slow = total >= 2 * MIN_ESS and (ess < 2 * MIN_ESS or not diverged)
    longer = int(np.clip(np.ceil(3 * MIN_ESS / max(ess, 1)), 2, 4)) if slow else 1
    rejections = (1 - last.target_accept) * (0.25 if diverged else 1)
    attempt = _Attempt(
        tune=max(last.tune, 400 * min(count, 2)),
        target_accept=round(max(1 - max(rejections, 0.002), last.target_accept), 4),
        thinning=min(last.thinning * longer, 16),
        low_rank=last.low_rank or (ess < total / 20 and not diverged),
        non_centred=last.non_centred or (diverged and count >= 2),
    )
    steps = run.stats["n_steps"].mean() * (2 if diverged else 1)
    length = job.chains * (attempt.tune + job.draws * attempt.thinning)
    affordable = steps * length * (posterior.likelihood.rows + posterior.space.size) <= WORK_BUDGET
    return attempt if affordable and job.size(True) * attempt.thinning <= 2.5e8 else None


@ops.quietly
def _probe(posterior: Standardised, pilot: Pilot) -> None:
    """The search for an improper posterior, on the guide's approximation to the density of γ."""
    model, design = posterior.model, posterior.design
    top = [entry for entry in model.latents if entry.level in (SHARED, GROUP)]
    space = Space(model, design, top)

    def log_density(points: np.ndarray) -> np.ndarray:
        def job(some: slice) -> np.ndarray:
            fixed = {
                p.entry.name: points[some, p.columns].reshape(-1, *p.shape) for p in space.parts
            }
            values, _, terms = posterior.walk(pilot.still, fixed)
            terms += posterior.data_terms(values)
            return sum((term.sum(axis=-1) for _, term in terms), np.zeros(some.stop - some.start))

        return np.concatenate(
            parallel.each(job, parallel.slices(len(points), posterior.likelihood.width))
        )

    if top:
        propriety.probe(
            space, log_density, np.concatenate([pilot.free[e.name].ravel() for e in top])
        )
