"""Exact draws of one entry, at any level, given all the other unknowns and the outcomes.

Whatever uses an entry uses one unit of it, so its units are independent given the rest and are
drawn at once. Draws are free coordinates, such as logits: Beta(1, 0.02) rounds to 1 half the time,
and the level above needs log(1 − θ).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np

from hierarchy.backend.dependence import Dependence
from hierarchy.data.design import Design
from hierarchy.data.likelihood import sum_within
from hierarchy.data.merging import Rows
from hierarchy.data.scope import Scope, Site, Values
from hierarchy.data.sequences import Sequences
from hierarchy.description.distributions import Distribution
from hierarchy.description.entries import Entry
from hierarchy.description.model import Model
from hierarchy.description.nodes import Name
from hierarchy.errors import ModelError
from hierarchy.laws.values import Value, as_value

MAX_ELEMENTS = 50
"""The work of a conjugate vector grows with the square of its length."""


class Latent:
    """An unknown, seen as the outcome of the entries that its distribution uses."""

    weights = None

    def __init__(self, model: Model, design: Design, entry: Entry) -> None:
        self.model, self.entry, self.site = model, entry, Site.of(design, entry.level)

    def law(self, values: Values) -> Any:
        return Scope(self.model, self.site, values).law(self.entry)

    def log_density(self, values: Values) -> np.ndarray:
        law = self.law(values)
        density = law.logp(as_value(values[self.entry.name], self.entry.ndim))
        return density.sum(axis=tuple(range(law.multivariate - self.entry.ndim, 0)))


type Child = Latent | Rows | Sequences


class Conditional(ABC):
    priors: ClassVar[tuple[str, ...]]

    def __init__(self, own: Latent, children: Sequence[Child]) -> None:
        self.own, self.children = own, children
        self.model, self.design, self.entry = own.model, own.site.design, own.entry
        self.shape = self.design.shape(self.entry)
        self.size = prod(self.shape[1:])
        self.on = Dependence(self.model, self.entry.name)

    def applies(self) -> bool:
        return (
            self.entry.distribution.name in self.priors
            and self.on.is_free(*self.model.potentials)
            and self.size <= MAX_ELEMENTS
            and all(self.accepts(child.entry.distribution) for child in self.children)
        )

    @abstractmethod
    def accepts(self, child: Distribution) -> bool:
        """Whether the conditional stays in the family after seeing this."""

    @abstractmethod
    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        """New free coordinates, with the axes (units, *event). Values have no axis of draws."""

    def route(self, child: Distribution) -> str | None:
        """The one argument that uses the entry."""
        keys = [key for key, node in child.arguments if not self.on.is_free(node)]
        return keys[0] if len(keys) == 1 and not child.parts else None

    def seen(self, child: Any, values: Values, probes: np.ndarray) -> tuple[Any, Value]:
        """The child's law with each probe in place of the entry, on a first axis; and its value."""
        probes = probes.reshape(-1, 1, *self.shape[1:])
        x = values[child.entry.name] if isinstance(child, Latent) else child.x
        return child.law({**values, self.entry.name: probes}), as_value(x)

    def total(self, child: Any, terms: np.ndarray, x: Value) -> np.ndarray:
        """Sums terms (..., *x's axes) within each unit of the entry, giving (units, ...)."""
        event = np.shape(x.raw)[1:]
        if event:
            terms = (terms + np.zeros(event)).sum(axis=tuple(range(-len(event), 0)))
        return self.by_unit(child, terms if child.weights is None else terms * child.weights)

    def by_unit(self, child: Child, terms: np.ndarray) -> np.ndarray:
        return sum_within(terms, child.site, self.entry.level).T


def _log_gamma(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gamma(a) is Gamma(a + 1) × U^(1/a), whose logarithm does not underflow."""
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


class NormalConditional(Conditional):
    """Each child is Normal(a + b · entry, σ), so the precision gains b bᵀ / σ²."""

    priors = ("Normal", "Flat")

    def accepts(self, child: Distribution) -> bool:
        normal = child.name in ("Normal", "LogNormal")
        return normal and self.route(child) == "mu" and self.on.is_affine(child.parameters["mu"])

    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        prior, identity = self.own.law(values), np.eye(self.size)
        own = np.zeros(self.shape) + (prior.scale.value**-2 if prior.proper else 0)
        pull = (own * prior.centre if prior.proper else own).reshape(-1, self.size)
        precision = own.reshape(-1, self.size, 1) * identity
        for child in self.children:
            # At an imaginary probe, the mean is a + bi: no difference has to cancel.
            law, x = self.seen(child, values, 1j * identity)
            law, y = (law.normal, x.log) if law.name == "LogNormal" else (law, x.value)
            slopes = law.centre.imag / law.scale.value
            scores = (y - law.centre.real) / law.scale.value
            pull = pull + self.total(child, slopes * scores, x)
            precision = precision + self.total(child, slopes * slopes[:, None], x)
        try:
            factor = np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:
            raise ModelError(
                f'The rows leave part of "{self.entry.name}" undetermined, and its prior is flat '
                "or nearly so. Give it a proper prior on the data's scale."
            ) from None
        shaken = pull[..., None] + factor @ rng.standard_normal((*pull.shape, 1))
        return np.linalg.solve(precision, shaken).reshape(self.shape)


class Counting(Conditional):
    """A pair of parameters that each child adds to, in whichever element of the entry it uses."""

    @abstractmethod
    def gains(self, law: Any, x: Value) -> tuple[Any, Any]:
        """What a child adds to alpha and to beta, from its law where the entry is 1."""

    def updated(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        prior, zeros = self.own.law(values), np.zeros(self.shape)
        alpha, beta = zeros + prior.alpha, zeros + prior.beta
        probes = 1 + np.eye(self.size + 1, self.size, -1)
        for child in self.children:
            law, x = self.seen(child, values, probes)
            argument = law.given[self.route(child.entry.distribution)].value
            uses = argument[1:] != argument[0]
            for parameter, gain in zip((alpha, beta), self.gains(law, x), strict=True):
                at_one = gain[0] if np.ndim(gain) == argument.ndim else gain
                parameter += self.total(child, np.where(uses, at_one, 0), x).reshape(self.shape)
        return alpha, beta


class BetaConditional(Counting):
    """Each child is proportional to θ^successes (1 − θ)^failures."""

    priors = ("Beta",)

    def accepts(self, child: Distribution) -> bool:
        trials = child.name in ("Bernoulli", "Binomial", "NegativeBinomial", "Geometric")
        return (
            trials and self.route(child) == "p" and self.on.power(child.parameters["p"], True) == 1
        )

    def gains(self, law: Any, x: Value) -> tuple[Any, Any]:
        if law.name == "Geometric":
            return 1.0, x.value - 1
        return (law.n, x.value) if law.name == "NegativeBinomial" else (x.value, law.n - x.value)

    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        alpha, beta = self.updated(values)
        return _log_gamma(alpha, rng) - _log_gamma(beta, rng)


class GammaConditional(Counting):
    """Each child is proportional to t^s exp(−rt), where t is the entry or its inverse."""

    priors = ("Gamma", "Exponential", "InverseGamma")
    RATES: ClassVar[dict[str, dict[str, float]]] = {
        "Poisson": {"mu": 1},
        "Exponential": {"lam": 1, "scale": -1},
        "Gamma": {"beta": 1},
        "InverseGamma": {"beta": 1},
        "Normal": {"tau": 1, "sigma": -0.5},
        "LogNormal": {"tau": 1, "sigma": -0.5},
    }
    """The power of t that each argument must be proportional to."""

    @property
    def sign(self) -> int:
        return -1 if self.entry.distribution.name == "InverseGamma" else 1

    def accepts(self, child: Distribution) -> bool:
        key, powers = str(self.route(child)), self.RATES.get(child.name, {})
        return key in powers and self.on.power(child.parameters[key]) == powers[key] * self.sign

    def gains(self, law: Any, x: Value) -> tuple[Any, Any]:
        match law.name:
            case "Poisson":
                return x.value, law.mu.value
            case "Gamma" | "Exponential":
                return law.alpha, law.beta * x.value
            case "InverseGamma":
                return law.alpha, law.beta / x.value
        law, y = (law.normal, x.log) if law.name == "LogNormal" else (law, x.value)
        return 0.5, 0.5 * ((y - law.centre) / law.scale.value) ** 2

    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        alpha, beta = self.updated(values)
        return self.sign * (_log_gamma(alpha, rng) - np.log(beta))


class DirichletConditional(Conditional):
    priors = ("Dirichlet",)

    def accepts(self, child: Distribution) -> bool:
        return (
            child.name in ("Categorical", "Multinomial")
            and self.route(child) == "p"
            and self.model.resolved(child.parameters["p"]) == Name(self.entry.name)
        )

    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        a = np.zeros(self.shape) + self.own.law(values).a
        for child in self.children:
            x = self.seen(child, values, np.ones(self.size))[1].value
            counts = x.T if child.entry.ndim else x == np.arange(self.size)[:, None]
            a += self.total(child, counts.astype(float), Value(counts[0]))
        logs = _log_gamma(a, rng)
        return logs[:, :-1] - logs[:, -1:]


class Enumeration(Conditional):
    """One of a few classes: each has the weight prior × children, whatever the children are."""

    priors = ("Bernoulli", "Categorical")

    def accepts(self, child: Distribution) -> bool:
        # One sequence of trials may run through several units of a `per` level, and link them.
        return child.name != "Sequential" or self.entry.level not in self.model.per

    def applies(self) -> bool:
        return not self.entry.ndim and super().applies()

    def draw(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        axis = self.model.categories.get(self.entry.name)
        classes = np.arange(len(self.design.coords[axis]) if axis else 2.0, dtype=float)
        probed = {**values, self.entry.name: classes[:, None]}
        logs = sum(self.by_unit(c, c.log_density(probed)) for c in (self.own, *self.children))
        noise = rng.gumbel(size=(self.shape[0], len(classes)))
        return classes[np.argmax(np.fmax(logs, -np.inf) + noise, axis=1)]


KINDS = (NormalConditional, BetaConditional, GammaConditional, DirichletConditional, Enumeration)


def conditional(own: Latent, everything: Sequence[Child]) -> Conditional | None:
    """The exact conditional of an unknown, if it has one."""
    name, model = own.entry.name, own.model
    children = [child for child in everything if name in model.unknowns(child.entry.nodes)]
    return next((each for kind in KINDS if (each := kind(own, children)).applies()), None)
