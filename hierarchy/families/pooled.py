"""Complete pooling: individuals have no unknowns, so the marginal is the likelihood itself."""

import numpy as np

from hierarchy import parallel
from hierarchy.data.design import Design
from hierarchy.data.likelihood import Likelihood
from hierarchy.data.scope import Values
from hierarchy.description.model import Model
from hierarchy.families.integrator import Integrator, over_draws
from hierarchy.laws import Law


class Pooled(Integrator):
    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design = model, design
        self.likelihood = Likelihood(model, design)

    def _each(self, gamma: Values, individuals: np.ndarray) -> np.ndarray:
        each = self.likelihood.by_individual(gamma)[..., individuals]
        return np.broadcast_to(each, (parallel.draw_count(gamma), len(individuals)))

    def total(self, gamma: Values, group: int | None = None) -> np.ndarray:
        members = self.members(group)
        return over_draws(
            lambda g: self._each(g, members).sum(axis=1), gamma, self.likelihood.width
        )

    def pointwise(self, gamma: Values, individuals: np.ndarray | None = None) -> np.ndarray:
        chosen = self.chosen(individuals)
        return over_draws(lambda g: self._each(g, chosen), gamma, self.likelihood.width)

    def conditional(self, gamma: Values, individuals: np.ndarray | None = None) -> dict[str, Law]:
        return {}

    def draw(
        self,
        gamma: Values,
        rng: np.random.Generator,
        count: int,
        individuals: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        return {}

    def profiles(self) -> tuple[np.ndarray, np.ndarray]:
        return self.members(None), self.members(None)

    def cost(self) -> float:
        return self.likelihood.width
