"""Runs a `hy.Sequential` likelihood over every individual's trials at once.

Sequences lie side by side in a (trials, sequences) block, padded with their own last trial. The
user's step function sees one trial of all of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hierarchy import ops
from hierarchy.data.design import Design, distinct
from hierarchy.data.scope import Scope, Site, Values
from hierarchy.description.distributions import Pending, inside_step
from hierarchy.description.entries import INDIVIDUAL, Entry
from hierarchy.description.model import Model
from hierarchy.description.nodes import Name, Vector
from hierarchy.description.own import SequentialLikelihood
from hierarchy.errors import DataError, ModelError, listing
from hierarchy.laws import TABLE, Law
from hierarchy.laws.foreign import Foreign
from hierarchy.laws.values import Value
from hierarchy.ops import Array

GAP = -1.0
"""What the step function sees for the outcome of a trial that has none but still teaches."""


class Sequences:
    def __init__(self, model: Model, design: Design, entry: Entry, every_row: bool = False) -> None:
        dist = entry.distribution
        assert isinstance(dist, SequentialLikelihood)
        self.model, self.entry, self.dist = model, entry, dist
        present = design.present(entry.name)
        rows = np.flatnonzero(present | every_row | design.gaps_teach)
        keys = [
            design.individuals.codes,
            *([design.labels[dist.reset].codes] if dist.reset else []),
        ]
        sequence, _ = distinct([key[rows] for key in keys], len(rows))
        rows = rows[np.lexsort((design.numbers[dist.order][rows], sequence))]
        lengths = np.bincount(sequence)
        starts, steps = np.cumsum(lengths) - lengths, np.arange(lengths.max())[:, None]
        self.rows = rows[starts + np.minimum(steps, lengths - 1)]
        self.active = steps < lengths
        self.scored = self.active & present[self.rows]
        self.x = np.nan_to_num(design.outcomes[entry.name][self.rows], nan=GAP)
        self.site, self.trials = Site(design, self.rows[0]), Site(design, self.rows.ravel())
        self.own = [key for key, node in dist.arguments if node == Name(entry.name)]

    def _inputs(self, values: Values, data: Callable | None) -> tuple[list, dict, dict]:
        """The first state, the arguments that hold for a whole sequence, and those that vary."""
        start = Scope(self.model, self.site, values, data=data)
        throughout = Scope(self.model, self.trials, values, data=data)
        steady = {e.name for e in self.model.latents if e.level not in self.model.per}
        fixed, varying = {}, {}
        for key, node in self.dist.arguments:
            if self.model.sources([node]) <= steady:
                fixed[key] = start(node).value
            elif key not in self.own:
                flat = throughout(node).value
                flat = flat if ops.is_tensor(flat) else flat + np.zeros(self.rows.size)
                varying[key] = flat
        initial = self.dist.initial
        items = initial.items if isinstance(initial, Vector) else [initial]
        return [start(item).value for item in items], fixed, varying

    def _step(self, state: list, arguments: dict, x: Array) -> tuple[Law, list]:
        listed = isinstance(self.dist.initial, Vector)
        token = inside_step.set(True)
        try:
            arguments = arguments | dict.fromkeys(self.own, x)
            returned = self.dist.function(list(state) if listed else state[0], **arguments)
        finally:
            inside_step.reset(token)
        match returned:
            case Pending() as dist, list() | tuple() as after if listed and len(after) == len(
                state
            ):
                return _law(dist), list(after)
            case Pending() as dist, after if not listed and not isinstance(after, list | tuple):
                return _law(dist), [after]
        raise ModelError(
            "A step function returns this trial's distribution and the next state, as in "
            '"return hy.Bernoulli(p), state". The state keeps the length of `initial`.'
        )

    def _advance(
        self, state: list, arguments: dict, x: Array, scored: Array, active: Array
    ) -> list:
        """The trial's log density, then the next state."""
        law, after = self._step(state, arguments, x)
        outcome = Value(ops.where(scored, x, 1.0))
        density = law.guarded(law.kernel(outcome) + law.constant(outcome))
        kept = (ops.where(active, new, old) for new, old in zip(after, state, strict=True))
        return [ops.where(scored, density, 0.0), *kept]

    def _trial(self, varying: dict, step: int) -> dict:
        width = len(self.site)
        return {key: flat[..., step * width : (step + 1) * width] for key, flat in varying.items()}

    def log_density(self, values: Values, data: Callable | None = None) -> Array:
        """Each sequence's log likelihood."""
        state, fixed, varying = self._inputs(values, data)
        x, scored, active = map(data or np.asarray, (self.x, self.scored, self.active))
        if ops.is_tensor(x):
            return self._scan(state, fixed, varying, [x, scored, active])
        total = 0.0
        for step in range(len(x)):
            arguments = fixed | self._trial(varying, step)
            density, *state = self._advance(state, arguments, x[step], scored[step], active[step])
            total = total + density
        return total

    def _scan(self, state: list, fixed: dict, varying: dict, outcomes: list) -> Array:
        import pytensor
        import pytensor.tensor as pt

        x = outcomes[0]
        blocks = [(flat + x.ravel() * 0).reshape(x.shape) for flat in varying.values()]

        def advance(*inputs: Array) -> list:
            trial, before = inputs[3 : 3 + len(blocks)], list(inputs[3 + len(blocks) :])
            arguments = fixed | dict(zip(varying, trial, strict=True))
            return self._advance(before, arguments, *inputs[:3])

        first = [pt.zeros_like(x[0]) + part for part in state]
        results = pytensor.scan(advance, [*outcomes, *blocks], [None, *first], return_updates=False)
        return results[0].sum(axis=0)

    def constants(self) -> np.ndarray:
        return np.zeros(self.site.design.size(INDIVIDUAL))

    @ops.quietly
    def simulate(
        self, values: Values, rng: np.random.Generator, batch: tuple[int, ...]
    ) -> np.ndarray:
        """New outcomes for every row, each shaping the trials after it."""
        state, fixed, varying = self._inputs(values, None)
        outcomes = np.full((*batch, len(self.site.design)), np.nan)
        shape = (*batch, len(self.site))
        for step, active in enumerate(self.active):
            arguments = fixed | self._trial(varying, step)
            x = self._step(state, arguments, np.zeros(shape))[0].draw(rng, shape)
            state = self._advance(state, arguments, x, active, active)[1:]
            outcomes[..., self.rows[step, active]] = x[..., active]
        return outcomes

    @ops.quietly
    def check(self, values: Values) -> None:
        """Refuse a step whose distribution peeks at its outcome, and outcomes that it cannot give."""
        state, fixed, varying = self._inputs(values, None)
        for step, (x, scored) in enumerate(zip(self.x, self.scored, strict=True)):
            arguments = fixed | self._trial(varying, step)
            law, other = (self._step(state, arguments, seen)[0] for seen in (x, 1 - x))
            if not all(
                np.array_equal(given.value, other.given[key].value, equal_nan=True)
                for key, given in law.given.items()
            ):
                raise ModelError(
                    f'The step function\'s distribution depends on "{self.entry.name}" itself. '
                    "Work out the distribution first, and update the state after."
                )
            inside = law.support.contains(Value(x)) if law.support.discrete else None
            if inside is not None and "Categorical" in law.name:
                inside = inside & (x < law.p.value.shape[-1])  # type: ignore[attr-defined]
            if inside is not None and np.any(bad := scored & ~inside):
                raise DataError(
                    f'"{self.entry.name}" must be {law.support.words} for the step\'s {law.name}, '
                    f"counting from 0, but holds {listing(np.unique(np.broadcast_to(x, bad.shape)[bad]))}."
                )
            state = self._advance(state, arguments, x, scored, self.active[step])[1:]


def _law(dist: Pending) -> Law:
    given: dict[str, Any] = {
        key: Value(ops.stack(x), 1) if isinstance(x, list | tuple) else Value(x)
        for key, x in dist.arguments.items()
    }
    return TABLE[dist.name](**given) if dist.name in TABLE else Foreign(dist.name, 0, **given)
