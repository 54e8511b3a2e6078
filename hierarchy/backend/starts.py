"""Starting points for Gibbs chains: far apart, and each of them possible."""

import numpy as np

from hierarchy import ops
from hierarchy.backend.sweep import Sweep
from hierarchy.data.scope import Scope, Site, Values
from hierarchy.description.entries import INDIVIDUAL
from hierarchy.errors import DataError, listing
from hierarchy.sampling.space import Part, Space

_TRIES = 60
_INDIVIDUAL_TRIES = 30


@ops.quietly
def start(sweep: Sweep, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A value for each of the sweep's variables, within two spreads of its prior's centre."""
    space = Space(sweep.model, sweep.design, sweep.model.latents)
    for attempt in range(_TRIES):
        reach = 2.0 if attempt < 5 else (0.2, 2.0, 6.0)[attempt % 3]
        held: dict[str, np.ndarray] = {}
        for part in space.parts:
            held[part.entry.name] = _around(sweep, space, part, held, reach, rng)
        # With many individuals, no single try is possible for all of them at once.
        for _ in range(_INDIVIDUAL_TRIES):
            values = sweep.natural(held)
            impossible = ~np.isfinite(sweep.likelihood.by_individual(values))
            if not (impossible.any() and sweep.model.theta):
                break
            for part in (part for part in space.parts if part.entry.level == INDIVIDUAL):
                again = _around(sweep, space, part, held, reach, rng)
                held[part.entry.name][impossible] = again[impossible]
        if not impossible.any() and _has_prior_mass(sweep, values):
            return held
    labels = listing(sweep.design.individuals.labels[impossible]) or "the table"
    raise DataError(
        f"No values of the unknowns were found that make the rows of {labels} possible. Check that "
        "each outcome lies where its distribution allows, and that each argument stays in range."
    )


def _around(
    sweep: Sweep,
    space: Space,
    part: Part,
    held: dict[str, np.ndarray],
    reach: float,
    rng: np.random.Generator,
) -> np.ndarray:
    entry = part.entry
    law, shape = sweep.latents[entry.name].law(sweep.natural(held)), sweep.shapes[entry.name]
    if not all(np.all(check) for check in law.conditions()):
        return np.full(shape, np.nan)
    if not law.support.unconstrainable or (law.proper and entry.name not in sweep.freed):
        return law.draw(rng, shape)
    centre, spread = law.guess() or (0.0, 1.0)
    # On a log scale, a vague prior's spread reaches values from which no chain returns in time.
    spread = spread if space.linear[part.columns].all() else np.minimum(spread, 1.0)
    return centre + spread * rng.uniform(-reach, reach, shape)


def _has_prior_mass(sweep: Sweep, values: Values) -> bool:
    terms = [latent.log_density(values) for latent in sweep.latents.values()]
    for term in sweep.model.potentials:
        site = Site.of(sweep.design, sweep.model.level_of([term]))
        terms.append(Scope(sweep.model, site, values)(term).value)
    return all(np.isfinite(term).all() for term in terms)
