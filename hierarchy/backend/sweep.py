"""One Gibbs sweep: exact draws where a level is conjugate, and PyMC's steps for the rest."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import CompoundStep

from hierarchy import ops
from hierarchy.backend.builder import Builder, total
from hierarchy.backend.conditionals import Child, Conditional, Latent, conditional
from hierarchy.backend.steps import ConditionalStep, Point
from hierarchy.data.design import Design
from hierarchy.data.likelihood import Likelihood
from hierarchy.data.merging import placeholders
from hierarchy.data.scope import Values
from hierarchy.description.entries import Entry
from hierarchy.description.model import Model
from hierarchy.laws import TABLE
from hierarchy.laws.supports import Interval, Support
from hierarchy.ops import Array

MAX_SLICED = 30
"""Slice moves one number at a time, so an entry with more numbers than this goes to NUTS."""

_DISCRETE_STEPS = {
    "Bernoulli": pm.BinaryGibbsMetropolis,
    "Categorical": pm.CategoricalGibbsMetropolis,
}


class Sweep(Builder):
    """The PyMC model that the steps work on, and the steps.

    Where it can, a variable holds an entry's free coordinates, and a potential its density: PyMC's
    own densities go through values that round onto the edge of their support. Terms that no step
    of PyMC's needs are left out.
    """

    @ops.quietly
    def __init__(self, model: Model, design: Design) -> None:
        super().__init__(model, design)
        self.latents = {entry.name: Latent(model, design, entry) for entry in model.latents}
        self.likelihood = Likelihood(model, design)
        everything: list[Child] = [*self.latents.values(), *self.likelihood.blocks]
        found = {name: conditional(own, everything) for name, own in self.latents.items()}
        self.exact: dict[str, Conditional] = {name: each for name, each in found.items() if each}
        self.rest = found.keys() - self.exact.keys()
        stand_ins = placeholders(model, design)
        self.supports: dict[str, Support] = {
            name: own.law(stand_ins).support for name, own in self.latents.items()
        }
        self.freed = self.exact.keys() | {
            name
            for name, support in self.supports.items()
            if model.entries[name].distribution.name in TABLE
            and not (support.discrete or isinstance(support, Interval))
        }
        self.shapes = {
            entry.name: self._held(entry, design.shape(entry)) for entry in model.latents
        }

    def _held(self, entry: Entry, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of what stands for an entry: a simplex has one coordinate fewer."""
        fewer = self.supports[entry.name].fewer if entry.name in self.freed else 0
        return (*shape[:-1], shape[-1] - fewer) if fewer else shape

    def unobserved(self) -> list[Entry]:
        return list(self.model.latents)

    def dims(self, entry: Entry) -> None:
        return None

    def shape(self, entry: Entry) -> tuple[int, ...]:
        return self._held(entry, super().shape(entry))

    def _is_needed(self, entry: Entry) -> bool:
        return bool(self.rest & {entry.name, *self.model.unknowns(entry.nodes)})

    def latent(self, entry: Entry) -> Array:
        if entry.name not in self.freed:
            return super().latent(entry)
        free = pm.Flat(entry.name, shape=self.shape(entry))
        x, jacobian = self.supports[entry.name].constrain(free, entry.ndim)
        if self._is_needed(entry):
            law = self.scope(entry.level).law(entry)
            pm.Potential(f"{entry.name} density", law.guarded(law.kernel(x)) + jacobian)
        return x

    def outcome(self, entry: Entry) -> None:
        if self._is_needed(entry):
            block = self.likelihood.blocks[self.model.outcomes.index(entry)]
            density = total(partial(block.log_density, data=pt.as_tensor), self.values)
            pm.Potential(f"{entry.name} density", density)

    def natural(self, held: Mapping[str, np.ndarray]) -> Values:
        """The entries' values from the variables', which have the axes (*batch, units, *event)."""
        return {
            name: self.supports[name].constrain(x, self.model.entries[name].ndim)[0]
            if name in self.freed
            else x
            for name, x in held.items()
        }

    def as_point(self, held: Mapping[str, np.ndarray]) -> Point:
        return {name: x.reshape(self.shape(self.model.entries[name])) for name, x in held.items()}

    @ops.quietly
    def _draw(self, name: str, point: Point, rng: np.random.Generator) -> np.ndarray:
        held = {key: np.asarray(x, float).reshape(self.shapes[key]) for key, x in point.items()}
        return self.exact[name].draw(self.natural(held), rng).reshape(point[name].shape)

    def assignment(self, step: str) -> dict[str, str]:
        """The name of the step that moves each unknown. `step` is "auto", "slice" or "nuts"."""

        def choose(name: str) -> str:
            if name in self.exact:
                return "exact"
            if self.supports[name].discrete:
                return "metropolis"
            few = prod(self.shapes[name]) <= MAX_SLICED
            return step if step != "auto" else "slice" if few else "nuts"

        return {name: choose(name) for name in self.latents}

    def steps(self, built: pm.Model, assignment: Mapping[str, str]) -> list[Any]:
        """The exact steps from the lowest level up, and then PyMC's."""
        steps: list[Any] = [
            ConditionalStep(built[name], partial(self._draw, name), model=built)
            for name in reversed(self.exact)
        ]
        moved = {
            kind: [built[name] for name, step in assignment.items() if step == kind]
            for kind in ("metropolis", "nuts", "slice")
        }
        for variable in moved["metropolis"]:
            prior = self.model.entries[variable.name].distribution.name
            steps.append(_DISCRETE_STEPS.get(prior, pm.Metropolis)([variable], model=built))
        if moved["nuts"]:
            # Its step size must suit every value that the other unknowns take.
            options = {"target_accept": 0.9, "compile_kwargs": {"on_unused_input": "ignore"}}
            steps.append(pm.NUTS(moved["nuts"], model=built, **options))
        if moved["slice"]:
            steps.append(pm.Slice(moved["slice"], blocked=True, model=built))
            steps[-1].logp = partial(_never_nan, steps[-1].logp)
        return steps


def _never_nan(logp: Callable[[np.ndarray], np.ndarray], point: np.ndarray) -> float:
    """Slice would accept a point whose density is NaN, as that of Normal(log(-1), 1) is."""
    return max(-np.inf, float(logp(point)))


class Repeated(CompoundStep):
    """Makes several sweeps for each draw, so that thinning costs no memory."""

    sweeps = 1

    def step(self, point: Point) -> tuple[Point, list[dict]]:
        point, stats = super().step(point)
        for _ in range(self.sweeps - 1):
            point, later = super().step(point)
            for kept, new in zip(stats, later, strict=True):
                if "diverging" in kept:
                    kept["diverging"] |= new["diverging"]
        return point, stats
