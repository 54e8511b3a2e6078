"""Starting points for Gibbs chains: far apart, and each of them possible."""

import numpy as np

from hierarchy import ops
from hierarchy.backend.latent import Held, Latent
from hierarchy.backend.sweep import Sweep
from hierarchy.data.scope import Scope, Site, Values
from hierarchy.errors import DataError, listing
from hierarchy.laws.supports import Whole
from hierarchy.sampling.space import Space

_TRIES = 60
_INDIVIDUAL_TRIES = 30


@ops.quietly
def starts(sweep: Sweep, chains: int, rng: np.random.Generator) -> Held:
    """A start for each chain, within two spreads of each prior's centre."""
    space = Space(sweep.model, sweep.design, sweep.model.latents)
    linear = {part.entry.name for part in space.parts if space.linear[part.columns].all()}
    each = [_start(sweep, linear, rng) for _ in range(chains)]
    return {name: np.stack([held[name] for held in each]) for name in sweep.latents}


def _start(sweep: Sweep, linear: set[str], rng: np.random.Generator) -> Held:
    for attempt in range(_TRIES):
        reach = 2.0 if attempt < 5 else (0.2, 2.0, 6.0)[attempt % 3]
        held: Held = {}
        for name, own in sweep.latents.items():
            held[name] = _around(own, sweep.natural(held), name in linear, reach, rng)
        # With many individuals, no single try is possible for all of them at once.
        for again in range(_INDIVIDUAL_TRIES):
            values = sweep.natural(held)
            impossible = ~np.isfinite(sweep.likelihood.by_individual(values))
            if not (impossible.any() and sweep.model.theta):
                break
            for own in (sweep.latents[entry.name] for entry in sweep.model.theta):
                name = own.entry.name
                x = _around(own, sweep.natural(held), name in linear, reach, rng)
                held[name][impossible] = _raised(own, x, again)[impossible]
        if not impossible.any() and _has_prior_mass(sweep, values):
            return held
    labels = listing(sweep.design.individuals.labels[impossible]) or "the table"
    raise DataError(
        f"No values of the unknowns were found that make the rows of {labels} possible. Check that "
        "each outcome lies where its distribution allows, and that each argument stays in range."
    )


def _around(
    own: Latent, values: Values, linear: bool, reach: float, rng: np.random.Generator
) -> np.ndarray:
    law = own.law(values)
    if not all(np.all(check) for check in law.conditions()):
        return np.full(own.shape, np.nan)
    if law.proper and not own.has_guess:
        return own.chart.free(law.draw(rng, own.shape))
    centre, spread = law.guess() or (0.0, 1.0)
    # On a log scale, a vague prior's spread reaches values from which no chain returns in time.
    spread = spread if linear else np.minimum(spread, 1.0)
    return centre + spread * rng.uniform(-reach, reach, own.shape)


def _raised(own: Latent, drawn: np.ndarray, failures: int) -> np.ndarray:
    """A count may have to be at least what was seen, which may lie far out in its prior's tail."""
    unbounded = isinstance(own.support, Whole) and np.all(own.support.upper == np.inf)
    return drawn + np.floor(1.5**failures) - 1 if unbounded and failures % 2 else drawn


def _has_prior_mass(sweep: Sweep, values: Values) -> bool:
    terms = [latent.log_density(values) for latent in sweep.latents.values()]
    for term in sweep.model.potentials:
        site = Site.of(sweep.design, sweep.model.level_of([term]))
        terms.append(Scope(sweep.model, site, values)(term).value)
    return all(np.isfinite(term).all() for term in terms)
