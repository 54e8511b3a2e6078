"""Complete pooling: individuals have no unknowns, so the marginal is the likelihood itself."""

import numpy as np

from hierarchy import parallel
from hierarchy.data.design import Design
from hierarchy.data.likelihood import Likelihood
from hierarchy.data.scope import Values
from hierarchy.data.subsets import restricted, rows_of
from hierarchy.description.model import Model
from hierarchy.families.integrator import Integrator, over_draws
from hierarchy.laws import Law


class Pooled(Integrator):
    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design = model, design
        self.likelihood = Likelihood(model, design)
        self._of_group: dict[int | None, Likelihood] = {None: self.likelihood}

    def total(self, gamma: Values, group: int | None = None) -> np.ndarray:
        if group not in self._of_group:
            part, _ = restricted(self.design, rows_of(self.design, self.members(group)))
            self._of_group[group] = Likelihood(self.model, part)
        own = self._of_group[group]
        return over_draws(lambda some: _each(own, some).sum(axis=1), gamma, own.width)

    def pointwise(self, gamma: Values, individuals: np.ndarray | None = None) -> np.ndarray:
        chosen, everyone = self.chosen(individuals), self.likelihood
        return over_draws(lambda some: _each(everyone, some)[:, chosen], gamma, everyone.width)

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


def _each(likelihood: Likelihood, gamma: Values) -> np.ndarray:
    each = likelihood.by_individual(gamma)
    return np.broadcast_to(each, (parallel.draw_count(gamma), each.shape[-1]))
